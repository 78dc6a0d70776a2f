/* What the norm and the rotary embedding share. */
#ifndef TKS_CPU_NORM_H
#define TKS_CPU_NORM_H

#include "cpu/kernels.h"
#include "cpu/products/words.h"

/* `count` elements as f32: where they are, or else widened into `buffer`. */
INLINE const float *as_floats(tks_type type, const void *row, int64_t count, float *buffer) {
    if (type == TKS_F32) return row;
    PER_ISA(write_row)(TKS_F32, buffer, type, row, count);
    return buffer;
}

/* Rounds whole vectors in place, to the values that a type holds. */
INLINE void round_floats(tks_type type, float *values, int64_t count) {
    for (int64_t at = 0; at < count && type != TKS_F32; at += LANES) {
        uint16_t halves[LANES];
        vf x = vf_round_for(type, vf_load(values + at, TKS_F32));
        if (type == TKS_F16) vf_store(halves, TKS_F16, x), x = vf_load(halves, TKS_F16);
        vf_store(values + at, TKS_F32, x);
    }
}

/* In short f32 sums that meet in double. */
INLINE double sum_of_squares(const float *x, int64_t count) {
    enum { SUMS = 4, STEP = SUMS * LANES, RUN = 4 * STEP };
    static const uint32_t lane_numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    vd total = vd_zero();
    int64_t at = 0;
    while (at + STEP <= count) {
        vf sums[SUMS] = {0};
        for (const int64_t end = min_i64(at + RUN, count); at + STEP <= end; at += STEP) {
            UNROLL
            for (int64_t i = 0; i < SUMS; i++) {
                const vf values = vf_load(x + at + i * LANES, TKS_F32);
                sums[i] = vf_fma(values, values, sums[i]);
            }
        }
        total = vd_add_lanes(total, (sums[0] + sums[1]) + (sums[2] + sums[3]));
    }
    for (; at < count; at += LANES) {
        const vf lanes = vf_load_within(x, TKS_F32, at, count);
        const vf values = (vf)((vw)lanes & (vw)(vw_load(lane_numbers) < (uint32_t)(count - at)));
        total = vd_add_lanes(total, values * values);
    }
    return vd_reduce_sum(total);
}

INLINE float inverse_rms(double squares, int64_t width, float epsilon) {
    return isfinite(squares) ? (float)(1 / sqrt(squares / (double)width + epsilon)) : NAN;
}

/* y = x * inverse * (weight + offset), in whole vectors. The weight may be null. */
INLINE void scale_floats(float *y, const float *x, float inverse, const float *weight, float offset,
                         int64_t count) {
    for (int64_t at = 0; at < count; at += LANES) {
        vf values = vf_load_within(x, TKS_F32, at, count) * inverse;
        if (weight) values *= vf_load_within(weight, TKS_F32, at, count) + offset;
        vf_store(y + at, TKS_F32, values);
    }
}

#endif
