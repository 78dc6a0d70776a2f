/* cpu/simd.h for AVX2 with FMA and F16C. */
#ifndef TKS_CPU_SIMD_AVX2_H
#define TKS_CPU_SIMD_AVX2_H

#include "cpu/simd/x86.h"

typedef __m256 vf;
typedef __m256i vi;
typedef __m256d vd;
typedef __m256d vkey;
enum { LANES = 8, KEY_LANES = 4 };

INLINE vf vf_set(float x) { return _mm256_set1_ps(x); }
INLINE vf vf_fma(vf a, vf b, vf c) { return _mm256_fmadd_ps(a, b, c); }
INLINE vf vf_sqrt(vf x) { return _mm256_sqrt_ps(x); }

INLINE vf vf_in_register(vf x) {
    __asm__("" : "+v"(x));
    return x;
}

/* The instruction returns its second operand if either is NaN. */
INLINE vf vf_max(vf x, vf bound) { return _mm256_max_ps(x, bound); }
INLINE vf vf_max_or_nan(vf x, vf bound) { return _mm256_max_ps(bound, x); }
INLINE vf vf_min(vf x, vf bound) { return _mm256_min_ps(x, bound); }

INLINE vf vf_bits_to_exponent(vf x) { return (vf)_mm256_slli_epi32((vi)x, 23); }
INLINE vf vf_subtract_bits(vf a, vf b) { return (vf)_mm256_sub_epi32((vi)a, (vi)b); }

INLINE uint32_t vf_at_least(vf a, vf b) {
    return (uint32_t)_mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_GE_OQ));
}

INLINE uint32_t vf_above(vf a, vf b) {
    return (uint32_t)_mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_GT_OQ));
}

INLINE uint32_t vf_equal(vf a, vf b) {
    return (uint32_t)_mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_EQ_OQ));
}

INLINE vf vf_where_at_least(vf a, vf b, vf yes, vf no) {
    return _mm256_blendv_ps(no, yes, _mm256_cmp_ps(a, b, _CMP_GE_OQ));
}

INLINE vf vf_where_allowed(uint32_t bits, int first, vf x) {
    const vi to_sign = _mm256_sub_epi32(_mm256_setr_epi32(31, 30, 29, 28, 27, 26, 25, 24),
                                        _mm256_set1_epi32(first));
    return _mm256_blendv_ps(vf_set(-INFINITY), x,
                            (vf)_mm256_sllv_epi32(_mm256_set1_epi32((int)bits), to_sign));
}

/* Each value of the low four flags, under the lanes that the high four name. */
#define UNDER(high)                                                                                \
    (high), (high) << 4, (high) << 4 | 0x1, (high) << 8 | 0x10, (high) << 4 | 0x2,                 \
        (high) << 8 | 0x20, (high) << 8 | 0x21, (high) << 12 | 0x210, (high) << 4 | 0x3,           \
        (high) << 8 | 0x30, (high) << 8 | 0x31, (high) << 12 | 0x310, (high) << 8 | 0x32,          \
        (high) << 12 | 0x320, (high) << 12 | 0x321, (high) << 16 | 0x3210

INLINE int64_t vf_store_flagged(float *to, vf x, uint32_t flags) {
    /* The flagged lanes' numbers, lowest first, in four bits each. */
    static const int32_t orders[] = {UNDER(0x0),  UNDER(0x4),   UNDER(0x5),   UNDER(0x54),
                                     UNDER(0x6),  UNDER(0x64),  UNDER(0x65),  UNDER(0x654),
                                     UNDER(0x7),  UNDER(0x74),  UNDER(0x75),  UNDER(0x754),
                                     UNDER(0x76), UNDER(0x764), UNDER(0x765), UNDER(0x7654)};
    const vi order = _mm256_srlv_epi32(_mm256_set1_epi32(orders[flags]),
                                       _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28));
    _mm256_storeu_ps(to, _mm256_permutevar8x32_ps(x, order));
    return __builtin_popcount(flags);
}

INLINE void vf_store_truncated(int32_t *to, vf x) {
    _mm256_storeu_si256((void *)to, _mm256_cvttps_epi32(x));
}

INLINE vf widen(__m128i x, tks_type type) {
    if (type == TKS_F16) return _mm256_cvtph_ps(x);
    /* The broadcast is free as part of a load, which leaves one shuffle. */
    const vi spread = _mm256_setr_epi32(0x01008080, 0x03028080, 0x05048080, 0x07068080, 0x09088080,
                                        0x0b0a8080, 0x0d0c8080, 0x0f0e8080);
    return (vf)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(x), spread);
}

INLINE __m128i narrow(vf x, tks_type type) {
    if (type == TKS_F16) return _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT);
    const vi rounded = _mm256_add_epi32((vi)x, _mm256_set1_epi32(0x8000));
    const vi upper = _mm256_shuffle_epi8(rounded, _mm256_set1_epi64x(0x0f0e0b0a07060302));
    return _mm_blend_epi32(_mm256_castsi256_si128(upper), _mm256_extracti128_si256(upper, 1), 0xc);
}

INLINE vi first_lanes(int64_t count) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32((int)count),
                              _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

INLINE vf vf_load(const void *from, tks_type type) {
    return type == TKS_F32 ? _mm256_loadu_ps(from) : widen(_mm_loadu_si128(from), type);
}

INLINE vf vf_load_first(const void *from, tks_type type, int64_t count) {
    vf x;
    if (type == TKS_F32) {
        x = _mm256_maskload_ps(from, first_lanes(count));
    } else {
        /* Masks are 32 bits wide: load whole pairs, and put the last element everywhere else. */
        const __m128i pairs = _mm256_castsi256_si128(first_lanes(count / 2));
        const __m128i last = _mm_set1_epi16(((const int16_t *)from)[count - 1]);
        x = widen(_mm_blendv_epi8(last, _mm_maskload_epi32(from, pairs), pairs), type);
    }
    return _mm256_blendv_ps(vf_set(-INFINITY), x, (vf)first_lanes(count));
}

INLINE void vf_store(void *to, tks_type type, vf x) {
    if (type == TKS_F32)
        _mm256_storeu_ps(to, x);
    else
        _mm_storeu_si128(to, narrow(x, type));
}

/* In pieces of 16, 8, 4 and 2 bytes: masked stores are microcoded on AMD's processors. */
INLINE void vf_store_first(void *to, tks_type type, vf x, int64_t count) {
    const int64_t bytes = count * tks_element_bytes(type);
    __m128i rest = type == TKS_F32 ? _mm256_castsi256_si128((vi)x) : narrow(x, type);
    if (type == TKS_F32 && (bytes & 16)) {
        _mm_storeu_si128(to, rest);
        to = (char *)to + 16, rest = _mm256_extracti128_si256((vi)x, 1);
    }
    uint64_t word = (uint64_t)_mm_cvtsi128_si64(rest);
    if (bytes & 8) {
        memcpy(to, &word, 8);
        to = (char *)to + 8, word = (uint64_t)_mm_extract_epi64(rest, 1);
    }
    if (bytes & 4) {
        memcpy(to, &word, 4);
        to = (char *)to + 4, word >>= 32;
    }
    if (bytes & 2) memcpy(to, &word, 2);
}

INLINE void vf_stream(void *to, tks_type type, vf x) {
    if (type == TKS_F32)
        _mm256_stream_ps(to, x);
    else
        _mm_stream_si128(to, narrow(x, type));
}

INLINE float vf_reduce_max(vf x) { return reduce_256(REDUCE_MAX, x); }
INLINE float vf_reduce_sum(vf x) { return reduce_256(REDUCE_SUM, x); }

INLINE void vf_reduce_max_each(float *to, const vf *bundle) {
    _mm256_storeu_ps(to, reduce_each_256(REDUCE_MAX, bundle));
}

INLINE void vf_reduce_sum_each(float *to, const vf *bundle) {
    _mm256_storeu_ps(to, reduce_each_256(REDUCE_SUM, bundle));
}

INLINE vf vf_sums_of(const vf x[LANES]) { return reduce_each_256(REDUCE_SUM, x); }

INLINE vi vi_zero(void) { return _mm256_setzero_si256(); }
INLINE int32_t vi_reduce_sum(vi x) { return sum_integers_256(x); }

INLINE vi vi_count_at_least(vi counts, vf a, vf b) {
    return _mm256_sub_epi32(counts, (vi)_mm256_cmp_ps(a, b, _CMP_GE_OQ));
}

INLINE vi vi_count_above(vi counts, vf a, vf b) {
    return _mm256_sub_epi32(counts, (vi)_mm256_cmp_ps(a, b, _CMP_GT_OQ));
}

INLINE vf vf_where_count_reaches(vi counts, int32_t least, vf x) {
    const vi short_of = _mm256_cmpgt_epi32(_mm256_set1_epi32(least), counts);
    return _mm256_blendv_ps(x, vf_set(-INFINITY), (vf)short_of);
}

INLINE vd vd_zero(void) { return _mm256_setzero_pd(); }
INLINE double vd_reduce_sum(vd x) { return sum_doubles_256(x); }

INLINE vd vd_add_lanes(vd sums, vf x) {
    return sums + (_mm256_cvtps_pd(_mm256_castps256_ps128(x)) +
                   _mm256_cvtps_pd(_mm256_extractf128_ps(x, 1)));
}

INLINE vkey vkey_load(const uint64_t *from) { return (vkey)_mm256_loadu_si256((const void *)from); }
INLINE void vkey_store(uint64_t *to, vkey x) { _mm256_storeu_si256((void *)to, (vi)x); }
INLINE vkey vkey_max(vkey a, vkey b) { return _mm256_max_pd(a, b); }
INLINE vkey vkey_min(vkey a, vkey b) { return _mm256_min_pd(a, b); }

INLINE vkey vkey_swap_lanes(vkey x, int mask) {
    if (mask & 1) x = _mm256_permute_pd(x, 5);
    return mask & 2 ? _mm256_permute2f128_pd(x, x, 1) : x;
}

INLINE vkey vkey_select(int bit, vkey clear, vkey set) {
    return bit == 1 ? _mm256_blend_pd(clear, set, 0xa) : _mm256_blend_pd(clear, set, 0xc);
}

#endif
