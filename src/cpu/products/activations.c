/* Quantizes to Q8_0, and arranges activations for the two paths of a product. */
#include <float.h>

#include "cpu/kernels.h"
#include "cpu/products/product.h"
#include "cpu/schedule.h"

enum { GROUP_VECTORS = GROUP / LANES, BUNDLE_VECTORS = (BUNDLE + LANES - 1) / LANES };

/* Infinity for a group with a NaN, which is the largest when compared as integers. */
INLINE vf largest_magnitudes(const vf *values) {
    vw largest = {0};
    UNROLL
    for (int i = 0; i < GROUP_VECTORS; i++)
        largest = vw_max_signed(largest, (vw)values[i] & 0x7fffffff);
    return vf_where_at_least((vf)largest, vf_set(0), (vf)largest, vf_set(INFINITY));
}

INLINE void widen_groups(tks_type type, const void *input, int64_t count, vf *values) {
    for (int64_t i = 0; i < count * GROUP_VECTORS; i++)
        values[i] = vf_load(tks_element(input, type, i * LANES), type);
}

/* Makes up to BUNDLE blocks, which share their reductions and divisions. */
static void quantize_blocks(tks_type type, const void *input, int64_t count, uint8_t *blocks) {
    vf values[BUNDLE * GROUP_VECTORS], magnitudes[BUNDLE];
    WITH_TYPE(type, widen_groups, input, count, values);
    UNROLL
    for (int64_t g = 0; g < BUNDLE; g++)
        magnitudes[g] = largest_magnitudes(values + min_i64(g, count - 1) * GROUP_VECTORS);
    float largest[BUNDLE_VECTORS * LANES] = {0}, inverses[BUNDLE_VECTORS * LANES];
    uint16_t scale_bits[BUNDLE_VECTORS * LANES];
    vf_reduce_max_each(largest, magnitudes);
    UNROLL
    for (int64_t g = 0; g < BUNDLE; g += LANES) {
        const vf scales = vf_load(largest + g, TKS_F32) / 127, reciprocals = 1 / scales;
        vf_store(inverses + g, TKS_F32,
                 vf_where_at_least(vf_set(FLT_MAX), reciprocals, reciprocals, vf_set(0)));
        vf_store(scale_bits + g, TKS_F16, scales);
    }
    for (int64_t g = 0; g < count; g++, blocks += TKS_Q8_0_BYTES) {
        const bool is_finite = scale_bits[g] < 0x7c00;
        memcpy(blocks, &(uint16_t){is_finite ? scale_bits[g] : TKS_NAN_SCALE}, sizeof *scale_bits);
        if (!is_finite) memset(blocks + 2, 0, GROUP);
        UNROLL
        for (int64_t i = 0; i < GROUP_VECTORS; i++) {
            /* Adding the float just below 1/2, away from zero, and truncating is roundf. */
            const vf unit = values[g * GROUP_VECTORS + i] * vf_set(inverses[g]);
            const vf half = (vf)(((vw)unit & 0x80000000) | tks_float_bits(0x1.fffffep-2F));
            if (is_finite)
                vw_store_bytes(blocks + 2 + i * LANES,
                               (vw) __builtin_convertvector(unit + half, vw_signed));
        }
    }
}

void PER_ISA(quantize_row)(tks_type type, const void *input, int64_t groups, uint8_t *blocks) {
    for (int64_t first = 0; first < groups; first += BUNDLE)
        quantize_blocks(type, tks_element(input, type, first * GROUP),
                        min_i64(BUNDLE, groups - first), blocks + first * TKS_Q8_0_BYTES);
}

/* The items are the groups of all rows. */
static void quantize_range(const void *opaque, int64_t first, int64_t end, int64_t worker) {
    const tks_quantize_args *args = opaque;
    const int64_t groups = args->width / GROUP;
    for (int64_t row = first / groups, group = first % groups; first < end; row++, group = 0) {
        const int64_t count = min_i64(end - first, groups - group);
        PER_ISA(quantize_row)
        (args->input_type,
         tks_element(args->input, args->input_type, row * args->input_stride + group * GROUP),
         count, (uint8_t *)args->output + row * args->output_stride + group * TKS_Q8_0_BYTES);
        first += count;
    }
}

tks_status PER_ISA(quantize_q8_0)(const tks_exec *exec, const tks_quantize_args *args) {
    run_ranges(exec->device, args->rows * (args->width / GROUP), GROUP, quantize_range, args);
    return TKS_OK;
}

static void arrange_block(const layout *form, float gain, const uint8_t *block,
                          quantized_group *to) {
    const int8_t *codes = (const int8_t *)block + 2;
    vw halves[2] = {{0}};
    UNROLL
    for (int64_t at = 0; at < GROUP; at += LANES)
        halves[at / 16] += vw_load_signed_bytes(codes + at);
    vw ordered[2] = {reorder_columns(vw_load_table(codes)),
                     reorder_columns(vw_load_table(codes + 16))};
    exchange_halves(form, &ordered[0], &ordered[1]);
    memcpy(to->codes, &ordered[0], 16), memcpy(to->codes + 16, &ordered[1], 16);
    const int32_t both = vi_reduce_sum((vi)(halves[0] + (halves[1] << 16))); /* 13 bits each */
    const int32_t first = (int16_t)both, second = (both - first) / 65536;
    const int32_t sums[2] = {parts_of(form) == 1 ? first + second : first, second};
    const float scale = tks_f16_to_float((uint16_t)tks_read_u16(block));
    to->scale = isfinite(scale) ? scale * (1 / gain) : NAN;
    /* 11 bits of scale, 13 of sum and powers of two: the products are exact. */
    const float factor = gain * (has_minimums(form) ? 1 : (float)-form->zero * to->scale);
    to->offsets[0] = factor * (float)sums[0], to->offsets[1] = factor * (float)sums[1];
}

static void prepare_quantized(const product *job, const char *x, int64_t first, int64_t end,
                              quantized_group *to) {
    const tks_type type = job->args->x_type;
    const layout *form = &layouts[job->number];
    const float gain = (float)(1 << lift_of(form, job->tokens == 1)); /* of the dot products */
    for (; first < end; first += BUNDLE) {
        const int64_t count = min_i64(BUNDLE, end - first);
        uint8_t made[BUNDLE * TKS_Q8_0_BYTES];
        const uint8_t *blocks = made;
        if (type == TKS_Q8_0)
            blocks = (const uint8_t *)x + first * TKS_Q8_0_BYTES;
        else
            quantize_blocks(type, tks_element(x, type, first * GROUP), count, made);
        for (int64_t g = 0; g < count; g++)
            arrange_block(form, gain, blocks + g * TKS_Q8_0_BYTES, to + (first + g) * job->tokens);
    }
}

static void prepare_floats(const product *job, const char *x, int64_t group, float_group *to) {
    const int64_t first = group * GROUP, count = min_i64(GROUP, job->args->weights->width - first);
    for (int64_t at = 0; at < count; at += LANES) {
        const vf values = WITH_TYPE(job->args->x_type, load_within, x, first + at, first + count);
        vf_store(to->values + at, TKS_F32, vf_fma(values, vf_set(0), values)); /* inf becomes NaN */
    }
    for (int64_t i = count; i < GROUP; i++) to->values[i] = 0;
}

void PER_ISA(prepare_activations)(const product *job, int64_t first_group, int64_t end_group) {
    const tks_matvec_args *args = job->args;
    const bool is_quantized = args->activation == TKS_ACTIVATION_Q8_0;
    const int64_t tokens = stored_tokens(args->activation, job->tokens);
    const size_t bytes = is_quantized ? sizeof(quantized_group) : sizeof(float_group);
    const int64_t end = min_i64(end_group, divide_up(args->weights->width, GROUP));
    for (int64_t i = 0; i < job->tokens; i++) {
        const char *x =
            (const char *)args->x + job->x_rows[i] * args->x_stride * tks_stride_unit(args->x_type);
        if (is_quantized)
            prepare_quantized(job, x, first_group, end, (quantized_group *)job->activations + i);
        for (int64_t group = first_group; group < end && !is_quantized; group++)
            prepare_floats(job, x, group, (float_group *)job->activations + group * tokens + i);
    }
    for (int64_t group = first_group; group < end_group; group++) {
        const int64_t filled = group < end ? job->tokens : 0;
        if (filled < tokens)
            memset((char *)job->activations + (size_t)(group * tokens + filled) * bytes, 0,
                   (size_t)(tokens - filled) * bytes);
    }
}
