/* cpu/simd.h for AVX-512 F, BW, DQ and VL. */
#ifndef TKS_CPU_SIMD_AVX512_H
#define TKS_CPU_SIMD_AVX512_H

#include "cpu/simd/x86.h"

typedef __m512 vf;
typedef __m512i vi;
typedef __m512d vd;
typedef __m512d vkey;
enum { LANES = 16, KEY_LANES = 8 };

INLINE vf vf_set(float x) { return _mm512_set1_ps(x); }
INLINE vf vf_fma(vf a, vf b, vf c) { return _mm512_fmadd_ps(a, b, c); }
INLINE vf vf_sqrt(vf x) { return _mm512_sqrt_ps(x); }

INLINE vf vf_in_register(vf x) {
    __asm__("" : "+v"(x));
    return x;
}

/* The instruction returns its second operand if either is NaN. */
INLINE vf vf_max(vf x, vf bound) { return _mm512_max_ps(x, bound); }
INLINE vf vf_max_or_nan(vf x, vf bound) { return _mm512_max_ps(bound, x); }
INLINE vf vf_min(vf x, vf bound) { return _mm512_min_ps(x, bound); }

INLINE vf vf_bits_to_exponent(vf x) { return (vf)_mm512_slli_epi32((vi)x, 23); }
INLINE vf vf_subtract_bits(vf a, vf b) { return (vf)_mm512_sub_epi32((vi)a, (vi)b); }
INLINE uint32_t vf_at_least(vf a, vf b) { return _mm512_cmp_ps_mask(a, b, _CMP_GE_OQ); }
INLINE uint32_t vf_above(vf a, vf b) { return _mm512_cmp_ps_mask(a, b, _CMP_GT_OQ); }
INLINE uint32_t vf_equal(vf a, vf b) { return _mm512_cmp_ps_mask(a, b, _CMP_EQ_OQ); }

INLINE vf vf_where_at_least(vf a, vf b, vf yes, vf no) {
    return _mm512_mask_mov_ps(no, (__mmask16)vf_at_least(a, b), yes);
}

INLINE vf vf_where_allowed(uint32_t bits, int first, vf x) {
    return _mm512_mask_mov_ps(vf_set(-INFINITY), (__mmask16)(bits >> first), x);
}

/* Not the compressing store, which is microcoded on AMD's processors. */
INLINE int64_t vf_store_flagged(float *to, vf x, uint32_t flags) {
    _mm512_storeu_ps(to, _mm512_mask_compress_ps(x, (__mmask16)flags, x));
    return __builtin_popcount(flags);
}

INLINE void vf_store_truncated(int32_t *to, vf x) {
    _mm512_storeu_si512(to, _mm512_cvttps_epi32(x));
}

INLINE vf widen(__m256i x, tks_type type) {
    if (type == TKS_F16) return _mm512_cvtph_ps(x);
    return (vf)_mm512_slli_epi32(_mm512_cvtepu16_epi32(x), 16);
}

INLINE __m256i narrow(vf x, tks_type type) {
    if (type == TKS_F16) return _mm512_maskz_cvtps_ph(0xffff, x, _MM_FROUND_TO_NEAREST_INT);
    const vi rounded = _mm512_add_epi32((vi)x, _mm512_set1_epi32(0x8000));
    return _mm512_cvtepi32_epi16(_mm512_srli_epi32(rounded, 16));
}

INLINE __mmask16 first_lanes(int64_t count) { return (__mmask16)((1u << count) - 1); }

INLINE vf vf_load(const void *from, tks_type type) {
    return type == TKS_F32 ? _mm512_loadu_ps(from) : widen(_mm256_loadu_si256(from), type);
}

INLINE vf vf_load_first(const void *from, tks_type type, int64_t count) {
    const __mmask16 lanes = first_lanes(count);
    if (type == TKS_F32) return _mm512_mask_loadu_ps(vf_set(-INFINITY), lanes, from);
    const vf x = widen(_mm256_maskz_loadu_epi16(lanes, from), type);
    return _mm512_mask_mov_ps(vf_set(-INFINITY), lanes, x);
}

INLINE void vf_store(void *to, tks_type type, vf x) {
    if (type == TKS_F32)
        _mm512_storeu_ps(to, x);
    else
        _mm256_storeu_si256(to, narrow(x, type));
}

INLINE void vf_store_first(void *to, tks_type type, vf x, int64_t count) {
    if (type == TKS_F32)
        _mm512_mask_storeu_ps(to, first_lanes(count), x);
    else
        _mm256_mask_storeu_epi16(to, first_lanes(count), narrow(x, type));
}

INLINE void vf_stream(void *to, tks_type type, vf x) {
    if (type == TKS_F32)
        _mm512_stream_ps(to, x);
    else
        _mm256_stream_si256(to, narrow(x, type));
}

INLINE __m256 fold(reduction kind, vf x) {
    return combine(kind, _mm512_castps512_ps256(x), _mm512_extractf32x8_ps(x, 1));
}

INLINE void reduce_each(reduction kind, float *to, const vf *bundle) {
    __m256 folded[BUNDLE];
    UNROLL
    for (int i = 0; i < BUNDLE; i++) folded[i] = fold(kind, bundle[i]);
    _mm256_storeu_ps(to, reduce_each_256(kind, folded));
}

INLINE float vf_reduce_max(vf x) { return reduce_256(REDUCE_MAX, fold(REDUCE_MAX, x)); }
INLINE float vf_reduce_sum(vf x) { return reduce_256(REDUCE_SUM, fold(REDUCE_SUM, x)); }
INLINE void vf_reduce_max_each(float *to, const vf *bundle) { reduce_each(REDUCE_MAX, to, bundle); }
INLINE void vf_reduce_sum_each(float *to, const vf *bundle) { reduce_each(REDUCE_SUM, to, bundle); }

/* The sums of neighbouring quarters: a's two, then b's. */
INLINE vf add_quarters(vf a, vf b) {
    return _mm512_shuffle_f32x4(a, b, 0x88) + _mm512_shuffle_f32x4(a, b, 0xdd);
}

INLINE vf vf_sums_of(const vf x[LANES]) {
    vf quads[4];
    UNROLL
    for (int i = 0; i < 4; i++, x += 4) {
        const vf low = _mm512_unpacklo_ps(x[0], x[1]) + _mm512_unpackhi_ps(x[0], x[1]);
        const vf high = _mm512_unpacklo_ps(x[2], x[3]) + _mm512_unpackhi_ps(x[2], x[3]);
        quads[i] = _mm512_shuffle_ps(low, high, 0x44) + _mm512_shuffle_ps(low, high, 0xee);
    }
    return add_quarters(add_quarters(quads[0], quads[1]), add_quarters(quads[2], quads[3]));
}

INLINE vi vi_zero(void) { return _mm512_setzero_si512(); }

INLINE int32_t vi_reduce_sum(vi x) {
    return sum_integers_256(
        _mm256_add_epi32(_mm512_castsi512_si256(x), _mm512_extracti64x4_epi64(x, 1)));
}

INLINE vi vi_count_at_least(vi counts, vf a, vf b) {
    return _mm512_mask_add_epi32(counts, (__mmask16)vf_at_least(a, b), counts,
                                 _mm512_set1_epi32(1));
}

INLINE vi vi_count_above(vi counts, vf a, vf b) {
    return _mm512_mask_add_epi32(counts, (__mmask16)vf_above(a, b), counts, _mm512_set1_epi32(1));
}

INLINE vf vf_where_count_reaches(vi counts, int32_t least, vf x) {
    const __mmask16 reached = _mm512_cmpge_epi32_mask(counts, _mm512_set1_epi32(least));
    return _mm512_mask_mov_ps(vf_set(-INFINITY), reached, x);
}

INLINE vd vd_zero(void) { return _mm512_setzero_pd(); }

INLINE vd vd_add_lanes(vd sums, vf x) {
    return sums + (_mm512_cvtps_pd(_mm512_castps512_ps256(x)) +
                   _mm512_cvtps_pd(_mm512_extractf32x8_ps(x, 1)));
}

INLINE double vd_reduce_sum(vd x) {
    return sum_doubles_256(_mm512_castpd512_pd256(x) + _mm512_extractf64x4_pd(x, 1));
}

INLINE vkey vkey_load(const uint64_t *from) { return (vkey)_mm512_loadu_si512(from); }
INLINE void vkey_store(uint64_t *to, vkey x) { _mm512_storeu_si512(to, (vi)x); }
INLINE vkey vkey_max(vkey a, vkey b) { return _mm512_max_pd(a, b); }
INLINE vkey vkey_min(vkey a, vkey b) { return _mm512_min_pd(a, b); }

INLINE vkey vkey_swap_lanes(vkey x, int mask) {
    const vi lanes = _mm512_set_epi64(7, 6, 5, 4, 3, 2, 1, 0);
    return _mm512_permutexvar_pd(_mm512_xor_si512(lanes, _mm512_set1_epi64(mask)), x);
}

INLINE vkey vkey_select(int bit, vkey clear, vkey set) {
    return _mm512_mask_mov_pd(clear, bit == 1 ? 0xaa : bit == 2 ? 0xcc : 0xf0, set);
}

#endif
