/* Floats to blocks, with the arithmetic of ggml's scalar reference, and back. */
#include <math.h>

#include "reference/backend.h"

enum { WIDEST_BLOCK = 256 };

/* The codes start as zeros. `unit` is each value over the scale. */
static void write_codes(tks_type type, const float *unit, int width, uint8_t *codes) {
    for (int i = 0; i < width; i++) {
        const int nearest = (int)roundf(unit[i]);
        if (type == TKS_Q8_0)
            codes[i] = (uint8_t)nearest;
        else if (type == TKS_Q4_0)
            codes[i % 16] |= (uint8_t)((int)fminf(unit[i] + 8.5F, 15) << i / 16 * 4);
        else if (type == TKS_Q2_0)
            codes[i / 4] |= (uint8_t)((nearest + 1) << i % 4 * 2);
        else
            codes[i / 128 * 32 + i % 32] |= (uint8_t)((nearest + 1) << i / 32 % 4 * 2);
    }
}

void tks_reference_quantize_block(tks_type type, const void *input, tks_type input_type,
                                  uint8_t *block) {
    const int width = (int)tks_block_width(type);
    float values[WIDEST_BLOCK], extreme = 0;
    bool is_finite = true;
    for (int i = 0; i < width; i++) {
        values[i] = tks_load(input, input_type, i);
        is_finite &= isfinite(values[i]) != 0;
        if (fabsf(values[i]) > fabsf(extreme)) extreme = values[i];
    }
    const float scale =
        type == TKS_Q4_0 ? extreme / -8 : fabsf(extreme) / (type == TKS_Q8_0 ? 127.0F : 1.0F);
    uint16_t scale_bits = tks_float_to_f16(scale);
    const size_t bytes = tks_block_bytes(type);
    const bool scale_is_last = type == TKS_TQ2_0;
    memset(block, 0, bytes);
    if (is_finite && isfinite(tks_f16_to_float(scale_bits))) {
        const float inverse = scale != 0 && isfinite(1 / scale) ? 1 / scale : 0;
        for (int i = 0; i < width; i++) values[i] *= inverse;
        write_codes(type, values, width, scale_is_last ? block : block + 2);
    } else {
        scale_bits = TKS_NAN_SCALE;
    }
    uint8_t *scale_at = scale_is_last ? block + bytes - 2 : block;
    scale_at[0] = (uint8_t)scale_bits, scale_at[1] = (uint8_t)(scale_bits >> 8);
}

static void quantize_row(const void *opaque, int64_t row) {
    const tks_quantize_args *args = opaque;
    const void *input = tks_element(args->input, args->input_type, row * args->input_stride);
    uint8_t *block = (uint8_t *)args->output + row * args->output_stride;
    for (int64_t first = 0; first < args->width; first += tks_block_width(args->output_type)) {
        tks_reference_quantize_block(args->output_type, tks_element(input, args->input_type, first),
                                     args->input_type, block);
        block += tks_block_bytes(args->output_type);
    }
}

tks_status tks_reference_quantize(const tks_exec *exec, const tks_quantize_args *args) {
    tks_reference_rows(exec, args->rows, args->width, quantize_row, args);
    return TKS_OK;
}

static void dequantize_row(const void *opaque, int64_t row) {
    const tks_dequantize_args *args = opaque;
    const tks_source source = {args->input, NULL,
                               args->input_stride * tks_stride_unit(args->input_type),
                               args->input_type};
    tks_reference_expand(&source, args->width, row, 1, args->output_type,
                         tks_element(args->output, args->output_type, row * args->output_stride));
}

void tks_reference_expand(const tks_source *source, int64_t width, int64_t row, float scale,
                          tks_type output_type, void *output) {
    for (int64_t first = 0; first < width; first += TKS_GROUP) {
        float weights[TKS_GROUP];
        const int count = tks_read_weights(weights, source, width, row, first / TKS_GROUP);
        for (int i = 0; i < count; i++)
            tks_store(output, output_type, first + i, weights[i] * scale);
    }
}

tks_status tks_reference_dequantize(const tks_exec *exec, const tks_dequantize_args *args) {
    tks_reference_rows(exec, args->rows, args->width, dequantize_row, args);
    return TKS_OK;
}
