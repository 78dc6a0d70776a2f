/* cpu/simd.h for NEON, as ARMv8.0-A has it. */
#ifndef TKS_CPU_SIMD_NEON_H
#define TKS_CPU_SIMD_NEON_H

#include <arm_neon.h>

typedef float32x4_t vf;
typedef int32x4_t vi;
typedef float64x2_t vd;
typedef float64x2_t vkey;
enum { LANES = 4, KEY_LANES = 2 };

INLINE vf vf_set(float x) { return vdupq_n_f32(x); }
INLINE vf vf_fma(vf a, vf b, vf c) { return vfmaq_f32(c, a, b); }
INLINE vf vf_sqrt(vf x) { return vsqrtq_f32(x); }
INLINE vf vf_in_register(vf x) { return x; } /* No arithmetic takes an operand from memory. */

/* FMAXNM passes over a quiet NaN only: a signalling one would wipe out a running maximum. FMULX by
 * 1 makes it quiet, outside the chain of maxima, and unlike FMUL is not optimised away. */
INLINE vf vf_max(vf x, vf bound) { return vmaxnmq_f32(vmulxq_f32(x, vf_set(1)), bound); }
INLINE vf vf_max_or_nan(vf x, vf bound) { return vmaxq_f32(x, bound); }
INLINE vf vf_min(vf x, vf bound) { return vminnmq_f32(x, bound); }

INLINE vf vf_bits_to_exponent(vf x) { return (vf)vshlq_n_s32((vi)x, 23); }
INLINE vf vf_subtract_bits(vf a, vf b) { return (vf)vsubq_u32((uint32x4_t)a, (uint32x4_t)b); }

INLINE uint32x4_t lane_bits(void) { return (uint32x4_t){1, 2, 4, 8}; }
INLINE uint32_t flags_of(uint32x4_t mask) { return vaddvq_u32(mask & lane_bits()); }

INLINE uint32_t vf_at_least(vf a, vf b) { return flags_of(vcgeq_f32(a, b)); }
INLINE uint32_t vf_above(vf a, vf b) { return flags_of(vcgtq_f32(a, b)); }
INLINE uint32_t vf_equal(vf a, vf b) { return flags_of(vceqq_f32(a, b)); }

INLINE vf vf_where_at_least(vf a, vf b, vf yes, vf no) {
    return vbslq_f32(vcgeq_f32(a, b), yes, no);
}

INLINE vf vf_where_allowed(uint32_t bits, int first, vf x) {
    return vbslq_f32(vtstq_u32(vdupq_n_u32(bits), lane_bits() << first), x, vf_set(-INFINITY));
}

INLINE int64_t vf_store_flagged(float *to, vf x, uint32_t flags) {
    enum { A = 0x03020100, B = 0x07060504, C = 0x0b0a0908, D = 0x0f0e0d0c }; /* each lane's bytes */
    static const uint32x4_t orders[] = {
        {0}, {A},    {B},    {A, B},    {C},    {A, C},    {B, C},    {A, B, C},
        {D}, {A, D}, {B, D}, {A, B, D}, {C, D}, {A, C, D}, {B, C, D}, {A, B, C, D}};
    /* A population count would go through the vector unit and back. */
    static const uint8_t counts[] = {0, 1, 1, 2, 1, 2, 2, 3, 1, 2, 2, 3, 2, 3, 3, 4};
    vst1q_u8((uint8_t *)to, vqtbl1q_u8((uint8x16_t)x, (uint8x16_t)orders[flags]));
    return counts[flags];
}

INLINE void vf_store_truncated(int32_t *to, vf x) { vst1q_s32(to, vcvtq_s32_f32(x)); }

INLINE vf widen(uint16x4_t x, tks_type type) {
    return type == TKS_F16 ? vcvt_f32_f16((float16x4_t)x) : (vf)vshll_n_u16(x, 16);
}

INLINE uint16x4_t narrow(vf x, tks_type type) {
    return type == TKS_F16 ? (uint16x4_t)vcvt_f16_f32(x) : vrshrn_n_u32((uint32x4_t)x, 16);
}

/* As bytes, which may alias anything and lie anywhere. */
INLINE vf vf_load(const void *from, tks_type type) {
    return type == TKS_F32 ? (vf)vld1q_u8(from) : widen((uint16x4_t)vld1_u8(from), type);
}

INLINE void vf_store(void *to, tks_type type, vf x) {
    if (type == TKS_F32)
        vst1q_u8(to, (uint8x16_t)x);
    else
        vst1_u8(to, (uint8x8_t)narrow(x, type));
}

/* The first, middle and last of one to three elements are all of them, so there is no branch. */
INLINE vf vf_load_first(const void *from, tks_type type, int64_t count) {
    const int64_t middle = count >> 1, last = count - 1;
    vf x;
    if (type == TKS_F32) {
        const float *floats = from;
        x = (vf){floats[0], floats[middle], floats[last], floats[0]};
    } else {
        const uint16_t *halves = from;
        x = widen((uint16x4_t){halves[0], halves[middle], halves[last], halves[0]}, type);
    }
    return vbslq_f32(vcltq_s32((vi){0, 1, 2, 3}, vdupq_n_s32((int32_t)count)), x,
                     vf_set(-INFINITY));
}

/* Likewise, backwards: where places coincide, the right lane is stored last. */
INLINE void vf_store_first(void *to, tks_type type, vf x, int64_t count) {
    const int64_t places[] = {0, count >> 1, count - 1};
    const uint16x4_t halves = narrow(x, type);
    UNROLL
    for (int lane = 2; lane >= 0; lane--) {
        void *at = tks_element(to, type, places[lane]);
        if (type == TKS_F32)
            memcpy(at, &(float){x[lane]}, sizeof(float));
        else
            memcpy(at, &(uint16_t){halves[lane]}, sizeof(uint16_t));
    }
}

/* Arm's cores see for themselves that whole lines are being written, and stop fetching them. */
INLINE void vf_stream(void *to, tks_type type, vf x) { vf_store(to, type, x); }
INLINE void stream_fence(void) {}

INLINE float vf_reduce_max(vf x) { return vmaxvq_f32(x); }
INLINE float vf_reduce_sum(vf x) { return vaddvq_f32(x); }

INLINE vf vf_sums_of(const vf x[LANES]) {
    return vpaddq_f32(vpaddq_f32(x[0], x[1]), vpaddq_f32(x[2], x[3]));
}

INLINE void vf_reduce_max_each(float *to, const vf *bundle) {
    UNROLL
    for (int i = 0; i < BUNDLE; i += LANES)
        vst1q_f32(to + i, vpmaxq_f32(vpmaxq_f32(bundle[i], bundle[i + 1]),
                                     vpmaxq_f32(bundle[i + 2], bundle[i + 3])));
}

INLINE void vf_reduce_sum_each(float *to, const vf *bundle) {
    UNROLL
    for (int i = 0; i < BUNDLE; i += LANES) vst1q_f32(to + i, vf_sums_of(bundle + i));
}

INLINE vi vi_zero(void) { return vdupq_n_s32(0); }
INLINE int32_t vi_reduce_sum(vi x) { return vaddvq_s32(x); }
INLINE vi vi_count_at_least(vi counts, vf a, vf b) { return counts - (vi)vcgeq_f32(a, b); }
INLINE vi vi_count_above(vi counts, vf a, vf b) { return counts - (vi)vcgtq_f32(a, b); }

INLINE vf vf_where_count_reaches(vi counts, int32_t least, vf x) {
    return vbslq_f32(vcgeq_s32(counts, vdupq_n_s32(least)), x, vf_set(-INFINITY));
}

INLINE vd vd_zero(void) { return vdupq_n_f64(0); }
INLINE double vd_reduce_sum(vd x) { return vaddvq_f64(x); }

INLINE vd vd_add_lanes(vd sums, vf x) {
    return sums + (vcvt_f64_f32(vget_low_f32(x)) + vcvt_high_f64_f32(x));
}

INLINE vkey vkey_load(const uint64_t *from) { return (vkey)vld1q_u64(from); }
INLINE void vkey_store(uint64_t *to, vkey x) { vst1q_u64(to, (uint64x2_t)x); }
INLINE vkey vkey_max(vkey a, vkey b) { return vmaxq_f64(a, b); }
INLINE vkey vkey_min(vkey a, vkey b) { return vminq_f64(a, b); }
INLINE vkey vkey_swap_lanes(vkey x, int mask) { return mask & 1 ? vextq_f64(x, x, 1) : x; }
INLINE vkey vkey_select(int bit, vkey clear, vkey set) {
    return vcopyq_laneq_f64(clear, 1, set, 1);
}

#endif
