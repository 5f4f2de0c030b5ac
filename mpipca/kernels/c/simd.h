/* The compiler's vector types, and all that differs between instruction sets. */

#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif

#if defined(__AVX512F__) || defined(__aarch64__)
#define REGISTERS 32
#else
#define REGISTERS 16
#endif

#define VECTOR(type, bytes) type __attribute__((vector_size(bytes), aligned(1), may_alias))
typedef VECTOR(float, VECTOR_BYTES) floats;
typedef VECTOR(double, VECTOR_BYTES) doubles;
typedef VECTOR(int32_t, VECTOR_BYTES) ints;
typedef VECTOR(uint8_t, VECTOR_BYTES / 4) bytes_of_floats;

enum { LINE_BYTES = 64, LINE_VECTORS = LINE_BYTES / VECTOR_BYTES, FLOAT_LANES = VECTOR_BYTES / 4, DOUBLE_LANES = VECTOR_BYTES / 8 };

#define INLINE static inline __attribute__((always_inline))
#define OUTLINE __attribute__((noinline))
#if defined(__clang__)
#define UNROLLED /* it unrolls them itself. Told to, it does so too early, and leaves the sums in memory */
#else
#define UNROLLED _Pragma("GCC unroll 16")
#endif
#if defined(__clang__) || __GNUC__ > 8
#define CONVERTED(vector, type) __builtin_convertvector(vector, type)
#else
#define CONVERTED(vector, type) /* lane by lane */                                                  \
    ({                                                                                              \
        type to;                                                                                    \
        UNROLLED for (size_t n = 0; n < sizeof to / sizeof to[0]; n++) to[n] = (vector)[n];         \
        to;                                                                                         \
    })
#endif
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

/* Calls `function` with `count`, 1 to 4, as a constant last argument, so that its sums stay in registers. */
#define WITH_CONSTANT(count, function, ...)     \
    ((count) == 1   ? function(__VA_ARGS__, 1) \
     : (count) == 2 ? function(__VA_ARGS__, 2) \
     : (count) == 3 ? function(__VA_ARGS__, 3) \
                    : function(__VA_ARGS__, 4))

INLINE int64_t rounded_up(int64_t count, int64_t step) { return (count + step - 1) / step * step; }

/* add_dots adds to each lane the dot product of four unsigned bytes of a row and four signed ones.
 * A row's bytes are below 2 * ROW_ZERO: without VNNI, two products must fit in 16 bits.
 * With HALF_LANES, each half of a lane sums two of the four, modulo 2^16, until `widened` joins them.
 * That saves every second multiplication.
 */
#if defined(__AVX512F__)
#include <immintrin.h>

#if defined(__AVX512VNNI__)
enum { ROW_ZERO = 128, HALF_LANES = false };
INLINE ints add_dots(ints sums, int32_t row, ints centres) {
    return (ints)_mm512_dpbusd_epi32((__m512i)sums, _mm512_set1_epi32(row), (__m512i)centres);
}
INLINE ints widened(ints sums) { return sums; }
#else
enum { ROW_ZERO = 64, HALF_LANES = true };
INLINE ints add_dots(ints sums, int32_t row, ints centres) {
    return (ints)_mm512_add_epi16((__m512i)sums, _mm512_maddubs_epi16(_mm512_set1_epi32(row), (__m512i)centres));
}
INLINE ints widened(ints sums) { return (ints)_mm512_madd_epi16((__m512i)sums, _mm512_set1_epi16(1)); }
#endif
INLINE floats lesser(floats a, floats b) { return _mm512_min_ps(a, b); }
INLINE floats narrowed(doubles a, doubles b) {
    return _mm512_insertf32x8(_mm512_castps256_ps512(_mm512_cvtpd_ps(a)), _mm512_cvtpd_ps(b), 1);
}
INLINE uint64_t lanes_at_most(floats a, float b) { return _mm512_cmp_ps_mask(a, _mm512_set1_ps(b), _CMP_LE_OQ); }
INLINE float least_lane(floats a) { return _mm512_reduce_min_ps(a); }
INLINE float sum_of_floats(floats a) { return _mm512_reduce_add_ps(a); }
INLINE double sum_of_doubles(doubles a) { return _mm512_reduce_add_pd(a); }
INLINE bytes_of_floats last_bytes(ints a) { return CONVERTED(a, bytes_of_floats); }

#elif defined(__AVX2__)
#include <immintrin.h>

enum { ROW_ZERO = 64, HALF_LANES = true };
INLINE ints add_dots(ints sums, int32_t row, ints centres) {
    return (ints)_mm256_add_epi16((__m256i)sums, _mm256_maddubs_epi16(_mm256_set1_epi32(row), (__m256i)centres));
}
INLINE ints widened(ints sums) { return (ints)_mm256_madd_epi16((__m256i)sums, _mm256_set1_epi16(1)); }
INLINE floats lesser(floats a, floats b) { return _mm256_min_ps(a, b); }
INLINE floats narrowed(doubles a, doubles b) { return _mm256_set_m128(_mm256_cvtpd_ps(b), _mm256_cvtpd_ps(a)); }
INLINE uint64_t lanes_at_most(floats a, float b) { return (uint64_t)_mm256_movemask_ps((__m256)(a <= b)); }
INLINE float least_lane(floats a) {
    __m128 half = _mm_min_ps(_mm256_castps256_ps128(a), _mm256_extractf128_ps(a, 1));
    half = _mm_min_ps(half, _mm_movehl_ps(half, half));
    return MIN(half[0], half[1]);
}
INLINE float sum_of_floats(floats a) {
    __m128 half = _mm256_castps256_ps128(a) + _mm256_extractf128_ps(a, 1);
    half += _mm_movehl_ps(half, half);
    return half[0] + half[1];
}
INLINE double sum_of_doubles(doubles a) {
    const __m128d half = _mm256_castpd256_pd128(a) + _mm256_extractf128_pd(a, 1);
    return half[0] + half[1];
}
INLINE bytes_of_floats last_bytes(ints a) {
    const __m256i packed = _mm256_shuffle_epi8((__m256i)a, _mm256_set1_epi32(0x0c080400));
    return (bytes_of_floats)_mm_cvtsi128_si64(_mm_unpacklo_epi32(_mm256_castsi256_si128(packed), _mm256_extracti128_si256(packed, 1)));
}

#else
enum { ROW_ZERO = 64, HALF_LANES = false };
INLINE ints widened(ints sums) { return sums; }
INLINE ints add_dots(ints sums, int32_t row, ints centres) {
    UNROLLED for (int bit = 0; bit < 32; bit += 8)
        sums += ((((centres >> bit) & 255) ^ 128) - 128) * ((row >> bit) & 255);
    return sums;
}
INLINE floats lesser(floats a, floats b) { return (floats)(((ints)a & (a < b)) | ((ints)b & ~(a < b))); }
INLINE floats narrowed(doubles a, doubles b) { return (floats){(float)a[0], (float)a[1], (float)b[0], (float)b[1]}; }
INLINE uint64_t lanes_at_most(floats a, float b) {
    uint64_t lanes = 0;
    for (int lane = 0; lane < FLOAT_LANES; lane++) lanes |= (uint64_t)(a[lane] <= b) << lane;
    return lanes;
}
INLINE bytes_of_floats last_bytes(ints a) { return CONVERTED(a, bytes_of_floats); }
INLINE float least_lane(floats a) {
    float least = a[0];
    for (int lane = 1; lane < FLOAT_LANES; lane++) least = MIN(least, a[lane]);
    return least;
}
INLINE float sum_of_floats(floats a) {
    float sum = a[0];
    for (int lane = 1; lane < FLOAT_LANES; lane++) sum += a[lane];
    return sum;
}
INLINE double sum_of_doubles(doubles a) {
    double sum = a[0];
    for (int lane = 1; lane < DOUBLE_LANES; lane++) sum += a[lane];
    return sum;
}
#endif

INLINE doubles as_doubles_float64(const double *values) { return *(const doubles *)values; }
INLINE doubles as_doubles_float32(const float *values) {
    doubles wide;
    UNROLLED for (int lane = 0; lane < DOUBLE_LANES; lane++) wide[lane] = values[lane];
    return wide;
}

INLINE floats plus_partners(floats a, const int distance) {
    floats partners;
    UNROLLED for (int lane = 0; lane < FLOAT_LANES; lane++) partners[lane] = a[lane ^ distance];
    return a + partners;
}

int64_t float_lanes(void) { return FLOAT_LANES; }
