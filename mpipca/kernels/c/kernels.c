/* The few loops that take the time. This file is compiled once for each instruction set.
 *
 * Nothing here allocates or keeps state: kernels/compiled.py hands in every buffer.
 */
#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

#include "simd.h"

#include "rows.h"

#include "nearest.h"

#include "centres.h"
#include "sparse.h"

#define real float
#define reals floats
#define TYPED(name) name##_float32
#include "dense_products.h"
#include "sparse_products.h"
#undef real
#undef reals
#undef TYPED

#define real double
#define reals doubles
#define TYPED(name) name##_float64
#include "dense_products.h"
#include "sparse_products.h"

/* How many of the sets after "portable", in the order of sets.py, this processor can run. */
int64_t supported_sets(void) {
#if defined(__x86_64__)
    bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    bool avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                  __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    bool vnni = avx512 && __builtin_cpu_supports("avx512vnni");
    return avx2 + avx512 + vnni;
#else
    return 0;
#endif
}
