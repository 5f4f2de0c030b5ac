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

#if defined(__FAST_MATH__) || __FINITE_MATH_ONLY__
#error "The compiler overrides -fno-fast-math, and would give wrong results. Name another one in CC."
#endif
#if SET_NUMBER != defined(__AVX__) + defined(__AVX512F__) + defined(__AVX512VNNI__)
#error "The compiler overrides -march, so this set would not run on other nodes. Name another one in CC."
#endif

#include "simd.h"

#include "rows.h"

#include "nearest.h"

#include "centres.h"
#include "genotypes.h"
#include "sparse.h"

#define real float
#define reals floats
#define SUM_OF sum_of_floats
#define TYPED(name) name##_float32
#include "dense_products.h"
#include "genotype_products.h"
#include "sparse_products.h"
#undef real
#undef reals
#undef SUM_OF
#undef TYPED

#define real double
#define reals doubles
#define SUM_OF sum_of_doubles
#define TYPED(name) name##_float64
#include "dense_products.h"
#include "genotype_products.h"
#include "sparse_products.h"

/* Whether the compiler has kept what the kernels rely on: rounding by addition, NaN and subnormal numbers. */
int64_t is_exact(void) {
    volatile float given = 0.25f, zero = 0, least = FLT_MIN;
    float in_units[FLOAT_LANES] = {given};
    uint8_t codes[FLOAT_LANES];
    const float error = encode(&(Centres){.width = FLOAT_LANES}, in_units, 1, codes, ROW_ZERO);
    const float gap = zero / zero;
    return error >= given && codes[0] == ROW_ZERO && gap != gap && least / 2 > 0;
}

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
