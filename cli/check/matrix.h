/* A random matrix of weights, or a stack of them, on the host.
 *
 * It repeats a prime number of distinct rows, so a matrix of any height is as quick to draw and to
 * solve as a low one, and no kernel's tiles line up with the repeats. */
#ifndef TKS_CLI_CHECK_MATRIX_H
#define TKS_CLI_CHECK_MATRIX_H

#include "check/blocks.h"

typedef struct matrix {
    tks_type type;
    int64_t rows, width, experts;
    bool has_planes; /* Q2_0, as separate codes and f32 scales */
    scales_kind kind;

    /* Set by matrix_draw: */
    int64_t distinct;
    size_t row_bytes, scales_bytes; /* of a row, in `blocks` and in `scales` */
    unsigned char *blocks;
    float *scales;
    float *values; /* set by matrix_solve: what the distinct rows stand for */
} matrix;

void matrix_draw(matrix *weights, random_state *random);
/* Replaces the drawn rows with some that are spread over a real matrix of this shape. */
void matrix_take_rows(matrix *weights, const void *blocks);
void matrix_solve(matrix *weights, const target *reference);
void matrix_destroy(matrix *weights);

static inline int64_t matrix_distinct_row(const matrix *weights, int64_t expert, int64_t row) {
    return (expert * weights->rows + row) % weights->distinct;
}

/* The whole stack, as tks_weights_create takes it: its scales, if separate, and then its blocks. */
size_t matrix_source_bytes(const matrix *weights);
void matrix_write_source(const matrix *weights, void *host);
void matrix_send_source(const matrix *weights, const tks_exec *exec, tks_buffer *to, size_t offset);
tks_weights_args matrix_arguments(const matrix *weights, const void *source);

/* Fills a range of a buffer with copies of a pattern, most of them made on the device. */
void send_repeated(const tks_exec *exec, tks_buffer *to, size_t offset, size_t bytes,
                   const void *pattern, size_t pattern_bytes);
/* The same, where the range already starts with the pattern. */
void repeat_on_device(const tks_exec *exec, tks_buffer *to, size_t offset, size_t bytes,
                      size_t pattern_bytes);

void matrix_describe(const matrix *weights, char *text, size_t capacity);

#endif
