/* Quantizes to Q8_0, and arranges activations for the two paths of a product. */
#include <float.h>

#include "cpu/kernels.h"
#include "cpu/products/product.h"
#include "cpu/schedule.h"

enum { GROUP_VECTORS = GROUP / LANES };

/* Returns the scale's f16 bits. */
INLINE uint16_t quantize_group(tks_type type, const void *input, int8_t codes[GROUP]) {
    vf values[GROUP_VECTORS];
    vw largest = {0};
    UNROLL
    for (int64_t i = 0; i < GROUP_VECTORS; i++) {
        values[i] = vf_load(tks_element(input, type, i * LANES), type);
        largest = vw_max_signed(largest, (vw)values[i] & 0x7fffffff);
    }
    /* Compared as integers, NaN was the largest. */
    const vf magnitudes = vf_where_at_least((vf)largest, vf_set(0), (vf)largest, vf_set(INFINITY));
    const float scale = vf_reduce_max(magnitudes) / 127;
    if (scale >= 65520) { /* rounds to f16's infinity */
        memset(codes, 0, GROUP);
        return TKS_NAN_SCALE;
    }
    const float inverse = scale > 0 && 1 / scale <= FLT_MAX ? 1 / scale : 0;
    UNROLL
    for (int64_t i = 0; i < GROUP_VECTORS; i++) {
        /* Adding the float just below 1/2, away from zero, and truncating is roundf. */
        const vf unit = values[i] * vf_set(inverse);
        const vf half = (vf)(((vw)unit & 0x80000000) | tks_float_bits(0x1.fffffep-2F));
        vw_store_bytes(codes + i * LANES, (vw) __builtin_convertvector(unit + half, vw_signed));
    }
    return tks_float_to_f16(scale);
}

static void quantize_block(tks_type type, const void *input, uint8_t *block) {
    const uint16_t scale = WITH_TYPE(type, quantize_group, input, (int8_t *)block + 2);
    memcpy(block, &scale, sizeof scale);
}

/* The items are the groups of all rows. */
static void quantize_range(const void *opaque, int64_t first, int64_t end, int64_t worker) {
    const tks_quantize_args *args = opaque;
    const int64_t groups = args->width / GROUP;
    for (int64_t i = first, row = first / groups, group = first % groups; i < end; i++) {
        quantize_block(
            args->input_type,
            tks_element(args->input, args->input_type, row * args->input_stride + group * GROUP),
            (uint8_t *)args->output + row * args->output_stride + group * TKS_Q8_0_BYTES);
        if (++group == groups) group = 0, row++;
    }
}

tks_status PER_ISA(quantize_q8_0)(const tks_exec *exec, const tks_quantize_args *args) {
    run_ranges(exec->device, args->rows * (args->width / GROUP), GROUP, quantize_range, args);
    return TKS_OK;
}

static void arrange_block(const layout *form, const uint8_t *block, quantized_group *to) {
    const int8_t *codes = (const int8_t *)block + 2;
    int16_t sums[2] = {0, 0};
    for (int64_t half = 0; half < 2; half++) {
        int8_t natural[16], ordered[16];
        memcpy(natural, codes + 16 * half, sizeof natural);
        UNROLL
        for (int i = 0; i < 16; i++) ordered[i] = natural[column_order[i]];
        memcpy(to->codes + 16 * half, ordered, sizeof ordered);
        for (int i = 0; i < 16; i++) sums[half] += natural[i];
    }
    if (parts_of(form) == 1) sums[0] += sums[1];
    const float scale = tks_f16_to_float((uint16_t)tks_read_u16(block));
    to->scale = isfinite(scale) ? scale : NAN;
    /* 11 bits of scale, 13 of sum and a power of two: the products are exact. */
    const float factor = has_minimums(form) ? 1 : (float)-form->zero * to->scale;
    to->offsets[0] = factor * (float)sums[0], to->offsets[1] = factor * (float)sums[1];
}

static void prepare_quantized(const product *job, const char *x, int64_t group,
                              quantized_group *to) {
    const tks_type type = job->args->x_type;
    uint8_t made[TKS_Q8_0_BYTES];
    const uint8_t *block = made;
    if (type == TKS_Q8_0)
        block = (const uint8_t *)x + group * TKS_Q8_0_BYTES;
    else
        quantize_block(type, tks_element(x, type, group * GROUP), made);
    arrange_block(&layouts[job->number], block, to);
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
    for (int64_t group = first_group; group < end_group; group++) {
        for (int64_t i = 0; i < tokens; i++) {
            void *to = (char *)job->activations + (size_t)(group * tokens + i) * bytes;
            if (i >= job->tokens || group * GROUP >= args->weights->width) {
                memset(to, 0, bytes);
                continue;
            }
            const char *x = (const char *)args->x +
                            (job->first_token + i) * args->x_stride * tks_stride_unit(args->x_type);
            if (is_quantized)
                prepare_quantized(job, x, group, to);
            else
                prepare_floats(job, x, group, to);
        }
    }
}
