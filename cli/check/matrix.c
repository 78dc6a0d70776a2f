#include "check/matrix.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { PLANE_GROUP = 64, PLANE_CODE_BYTES = PLANE_GROUP / 4 };

/* Enough rows for steady norms of errors. No two experts in a row are alike. */
static int64_t distinct_rows(const matrix *weights) {
    const bool is_few = weights->rows <= 67 || weights->width > 8192;
    if (is_few) return weights->rows % 67 ? 67 : 71;
    return weights->rows % 131 ? 131 : 137;
}

/* No f16 holds these scales, and the small and the large ones are beyond its range. */
static void draw_planes(matrix *weights, random_state *random) {
    const int64_t groups = weights->distinct * weights->width / PLANE_GROUP;
    const scales_kind kind = weights->kind;
    weights->scales = must_allocate((size_t)groups, sizeof(float));
    for (int64_t i = 0; i < groups; i++) {
        const int exponent = kind == SCALES_ORDINARY ? -7
                             : kind == SCALES_SMALL  ? -40
                             : kind == SCALES_LARGE  ? 40
                                                     : (int)random_below(random, 200) - 100;
        const float scale = ldexpf((float)(1 + 3 * random_fraction(random)), exponent);
        weights->scales[i] = random_one_in(random, 2) ? -scale : scale;
    }
    for (int64_t i = 0; i < groups * PLANE_CODE_BYTES; i++)
        weights->blocks[i] = (unsigned char)random_bits(random);
}

void matrix_draw(matrix *weights, random_state *random) {
    const size_t groups = (size_t)weights->width / PLANE_GROUP;
    weights->distinct = distinct_rows(weights);
    weights->row_bytes = weights->has_planes ? groups * PLANE_CODE_BYTES
                                             : blocks_bytes(weights->type, weights->width);
    weights->scales_bytes = weights->has_planes ? groups * sizeof(float) : 0;
    weights->blocks = must_allocate((size_t)weights->distinct, weights->row_bytes);
    if (weights->has_planes)
        draw_planes(weights, random);
    else
        blocks_fill(weights->blocks, weights->type, weights->distinct * weights->width,
                    weights->kind, random);
}

void matrix_take_rows(matrix *weights, const void *blocks) {
    const size_t bytes = weights->row_bytes;
    for (int64_t i = 0; i < weights->distinct; i++)
        memcpy(weights->blocks + (size_t)i * bytes,
               (const char *)blocks + (size_t)(i * weights->rows / weights->distinct) * bytes,
               bytes);
}

void matrix_solve(matrix *weights, const target *reference) {
    const int64_t count = weights->distinct * weights->width;
    weights->values = must_allocate((size_t)count, sizeof(float));
    if (weights->has_planes) {
        for (int64_t i = 0; i < count; i++) {
            const int code = weights->blocks[i / 4] >> i % 4 * 2 & 3;
            weights->values[i] = (float)(code - 1) * weights->scales[i / PLANE_GROUP];
        }
        return;
    }
    tks_dequantize_args args;
    tks_dequantize_init(&args, sizeof args);
    args.input = weights->blocks;
    args.input_type = weights->type;
    args.output = weights->values;
    args.rows = weights->distinct;
    args.width = weights->width;
    must(tks_dequantize(&reference->exec, &args));
}

void matrix_destroy(matrix *weights) {
    free(weights->blocks);
    free(weights->scales);
    free(weights->values);
}

static size_t all_rows(const matrix *weights) { return (size_t)(weights->experts * weights->rows); }

size_t matrix_source_bytes(const matrix *weights) {
    return all_rows(weights) * (weights->scales_bytes + weights->row_bytes);
}

static size_t smaller(size_t a, size_t b) { return a < b ? a : b; }

static void write_repeated(char *to, size_t bytes, const void *pattern, size_t pattern_bytes) {
    for (size_t at = 0; at < bytes; at += pattern_bytes)
        memcpy(to + at, pattern, smaller(pattern_bytes, bytes - at));
}

void repeat_on_device(const tks_exec *exec, tks_buffer *to, size_t offset, size_t bytes,
                      size_t pattern_bytes) {
    for (size_t ready = pattern_bytes; ready < bytes; ready *= 2)
        must(tks_buffer_copy(exec, to, offset + ready, to, offset, smaller(ready, bytes - ready)));
}

void send_repeated(const tks_exec *exec, tks_buffer *to, size_t offset, size_t bytes,
                   const void *pattern, size_t pattern_bytes) {
    if (bytes == 0) return;
    must(tks_buffer_write(exec, to, offset, pattern, smaller(pattern_bytes, bytes)));
    repeat_on_device(exec, to, offset, bytes, pattern_bytes);
}

void matrix_write_source(const matrix *weights, void *host) {
    const size_t rows = all_rows(weights), distinct = (size_t)weights->distinct;
    const size_t scales = rows * weights->scales_bytes;
    write_repeated(host, scales, weights->scales, distinct * weights->scales_bytes);
    write_repeated((char *)host + scales, rows * weights->row_bytes, weights->blocks,
                   distinct * weights->row_bytes);
}

void matrix_send_source(const matrix *weights, const tks_exec *exec, tks_buffer *to,
                        size_t offset) {
    const size_t rows = all_rows(weights), distinct = (size_t)weights->distinct;
    const size_t scales = rows * weights->scales_bytes;
    send_repeated(exec, to, offset, scales, weights->scales, distinct * weights->scales_bytes);
    send_repeated(exec, to, offset + scales, rows * weights->row_bytes, weights->blocks,
                  distinct * weights->row_bytes);
}

tks_weights_args matrix_arguments(const matrix *weights, const void *source) {
    tks_weights_args args;
    tks_weights_init(&args, sizeof args);
    args.type = weights->type;
    args.rows = weights->rows;
    args.width = weights->width;
    args.experts = weights->experts;
    args.scales = weights->has_planes ? source : NULL;
    args.blocks = (const char *)source + all_rows(weights) * weights->scales_bytes;
    return args;
}

void matrix_describe(const matrix *weights, char *text, size_t capacity) {
    char stack[48] = "";
    if (weights->experts > 1)
        snprintf(stack, sizeof stack, " in a stack of %" PRId64, weights->experts);
    snprintf(text, capacity, "%s%s, %" PRId64 "x%" PRId64 "%s, %s scales",
             tks_type_name(weights->type), weights->has_planes ? " from planes" : "", weights->rows,
             weights->width, stack, scales_kind_name(weights->kind));
}
