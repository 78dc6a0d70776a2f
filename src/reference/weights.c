/* The reference keeps weights as they came: a matrix's blocks, and then any plane of scales. */
#include "core/weights.h"
#include "reference/backend.h"

static size_t blocks_bytes(const tks_weights *weights) {
    const int64_t row_bytes =
        weights->has_f32_scales
            ? weights->width / 4
            : tks_dense_source(weights->type, weights->width, NULL, NULL).row_bytes;
    return (size_t)(weights->rows * row_bytes);
}

static size_t scales_bytes(const tks_weights *weights) {
    return weights->has_f32_scales ? (size_t)(weights->rows * weights->width / 64) * sizeof(float)
                                   : 0;
}

size_t tks_reference_matrix_bytes(const tks_weights *weights) {
    const size_t bytes = blocks_bytes(weights) + scales_bytes(weights);
    return (bytes + TKS_WEIGHTS_ALIGNMENT - 1) / TKS_WEIGHTS_ALIGNMENT * TKS_WEIGHTS_ALIGNMENT;
}

tks_source tks_reference_matrix(const tks_weights *weights, int64_t expert) {
    const char *blocks = tks_matrix(weights, expert);
    const void *scales = weights->has_f32_scales ? blocks + blocks_bytes(weights) : NULL;
    return tks_dense_source(weights->type, weights->width, blocks, scales);
}

tks_status tks_reference_pack(const tks_exec *exec, const tks_weights *weights,
                              const tks_weights_args *source) {
    const size_t blocks = blocks_bytes(weights), scales = scales_bytes(weights);
    for (int64_t expert = 0; expert < weights->experts; expert++) {
        char *matrix = tks_matrix(weights, expert);
        memcpy(matrix, (const char *)source->blocks + (size_t)expert * blocks, blocks);
        if (scales)
            memcpy(matrix + blocks, (const char *)source->scales + (size_t)expert * scales, scales);
    }
    return TKS_OK;
}

static void embed_row(const void *opaque, int64_t token) {
    const tks_embed_args *args = opaque;
    const tks_weights *weights = args->weights;
    const tks_source matrix = tks_reference_matrix(weights, 0);
    const int64_t id = tks_load_id(args->ids, args->ids_type, token);
    void *output = tks_element(args->output, args->output_type, token * args->output_stride);
    if (id >= 0 && id < weights->rows)
        tks_reference_expand(&matrix, weights->width, id, args->scale, args->output_type, output);
    else
        memset(output, 0, (size_t)(weights->width * tks_element_bytes(args->output_type)));
}

tks_status tks_reference_embed(const tks_exec *exec, const tks_embed_args *args) {
    tks_reference_rows(exec, args->tokens, args->weights->width, embed_row, args);
    return TKS_OK;
}

static void unpack_row(const void *opaque, int64_t row) {
    const tks_unpack_args *args = opaque;
    const tks_source matrix = tks_reference_matrix(args->weights, args->expert);
    tks_reference_expand(&matrix, args->weights->width, args->first_row + row, 1, args->output_type,
                         tks_element(args->output, args->output_type, row * args->output_stride));
}

tks_status tks_reference_unpack(const tks_exec *exec, const tks_unpack_args *args) {
    tks_reference_rows(exec, args->rows, args->weights->width, unpack_row, args);
    return TKS_OK;
}
