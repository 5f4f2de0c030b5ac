/* Plain loops for the AVX-512 intrinsics that simd.h uses, so that any processor can test those kernels. */

typedef floats __m512;
typedef long long __m512i __attribute__((vector_size(64)));
typedef float __m256 __attribute__((vector_size(32)));
typedef uint16_t shorts __attribute__((vector_size(64)));
typedef union {
    __m512i all;
    uint8_t u8[64];
    int8_t i8[64];
    int16_t i16[32];
    int32_t i32[16];
} Lanes;

#define EACH(count) for (int i = 0; i < (count); i++)
#define _CMP_LE_OQ 0
#define _mm512_set1_epi16(value) ((__m512i)((shorts){0} + (value)))
#define _mm512_set1_epi32(value) ((__m512i)((ints){0} + (value)))
#define _mm512_set1_ps(value) ((floats){0} + (value))
#define _mm512_add_epi16(a, b) ((__m512i)((shorts)(a) + (shorts)(b)))
#define _mm512_cvtpd_ps(a) __builtin_convertvector(a, __m256)
#define _mm512_castps256_ps512(a) _mm512_insertf32x8((floats){0}, a, 0)

static inline __m512i _mm512_dpbusd_epi32(__m512i sums, __m512i a, __m512i b) {
    Lanes out = {sums}, x = {a}, y = {b};
    EACH(64) out.i32[i / 4] += x.u8[i] * y.i8[i];
    return out.all;
}

static inline __m512i _mm512_maddubs_epi16(__m512i a, __m512i b) {
    Lanes out, x = {a}, y = {b};
    EACH(32) {
        const int sum = x.u8[2 * i] * y.i8[2 * i] + x.u8[2 * i + 1] * y.i8[2 * i + 1];
        out.i16[i] = sum < INT16_MIN ? INT16_MIN : MIN(sum, INT16_MAX);
    }
    return out.all;
}

static inline __m512i _mm512_madd_epi16(__m512i a, __m512i b) {
    Lanes out = {0}, x = {a}, y = {b};
    EACH(32) out.i32[i / 2] += x.i16[i] * y.i16[i];
    return out.all;
}

static inline floats _mm512_insertf32x8(floats a, __m256 half, int place) {
    EACH(8) a[8 * place + i] = half[i];
    return a;
}

static inline floats _mm512_min_ps(floats a, floats b) {
    EACH(16) a[i] = MIN(a[i], b[i]);
    return a;
}

static inline uint64_t _mm512_cmp_ps_mask(floats a, floats b, __attribute__((unused)) int at_most) {
    uint64_t mask = 0;
    EACH(16) mask |= (uint64_t)(a[i] <= b[i]) << i;
    return mask;
}

static inline float _mm512_reduce_min_ps(floats a) {
    EACH(16) a[0] = MIN(a[0], a[i]);
    return a[0];
}

static inline float _mm512_reduce_add_ps(floats a) {
    EACH(15) a[0] += a[i + 1];
    return a[0];
}

static inline double _mm512_reduce_add_pd(doubles a) {
    EACH(7) a[0] += a[i + 1];
    return a[0];
}
