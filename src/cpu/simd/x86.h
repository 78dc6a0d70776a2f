/* What the AVX2 and AVX-512 headers share: mostly reductions of 256-bit vectors. */
#ifndef TKS_CPU_SIMD_X86_H
#define TKS_CPU_SIMD_X86_H

#include <immintrin.h>

typedef enum reduction { REDUCE_MAX, REDUCE_SUM } reduction;

INLINE __m256 combine(reduction kind, __m256 a, __m256 b) {
    return kind == REDUCE_MAX ? _mm256_max_ps(a, b) : _mm256_add_ps(a, b);
}

INLINE float reduce_256(reduction kind, __m256 x) {
    x = combine(kind, x, _mm256_permute2f128_ps(x, x, 1));
    x = combine(kind, x, _mm256_shuffle_ps(x, x, 0x4e));
    return _mm256_cvtss_f32(combine(kind, x, _mm256_shuffle_ps(x, x, 0xb1)));
}

/* A transpose that halves its data at each step: 21 operations for eight vectors, not 48. */
INLINE __m256 reduce_each_256(reduction kind, const __m256 *x) {
    __m256 pairs[4], quads[2];
    UNROLL
    for (int64_t i = 0; i < 4; i++)
        pairs[i] = combine(kind, _mm256_unpacklo_ps(x[2 * i], x[2 * i + 1]),
                           _mm256_unpackhi_ps(x[2 * i], x[2 * i + 1]));
    UNROLL
    for (int64_t i = 0; i < 2; i++)
        quads[i] = combine(kind, _mm256_shuffle_ps(pairs[2 * i], pairs[2 * i + 1], 0x44),
                           _mm256_shuffle_ps(pairs[2 * i], pairs[2 * i + 1], 0xee));
    return combine(kind, _mm256_blend_ps(quads[0], quads[1], 0xf0),
                   _mm256_permute2f128_ps(quads[0], quads[1], 0x21));
}

INLINE int32_t sum_integers_256(__m256i x) {
    __m128i sum = _mm_add_epi32(_mm256_castsi256_si128(x), _mm256_extracti128_si256(x, 1));
    sum = _mm_add_epi32(sum, _mm_shuffle_epi32(sum, 0x4e));
    return _mm_cvtsi128_si32(_mm_add_epi32(sum, _mm_shuffle_epi32(sum, 0xb1)));
}

INLINE double sum_doubles_256(__m256d x) {
    const __m128d sum = _mm256_castpd256_pd128(x) + _mm256_extractf128_pd(x, 1);
    return _mm_cvtsd_f64(sum + _mm_unpackhi_pd(sum, sum));
}

INLINE uint32_t load_quad(const int8_t *bytes, int64_t quad) {
    uint32_t four;
    memcpy(&four, bytes + 4 * quad, sizeof four);
    return four;
}

INLINE void stream_fence(void) { _mm_sfence(); }

#endif
