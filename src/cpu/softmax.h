/* What the softmax kernels for narrow and wide rows share. */
#ifndef TKS_CPU_SOFTMAX_H
#define TKS_CPU_SOFTMAX_H

#include <tokstep/softmax.h>

#include "cpu/results.h"

typedef struct softmax_job {
    const tks_softmax_args *args;
    scaling scale; /* unless each row has its own */
    bool stream;
    /* For wide rows: */
    int64_t slots;  /* the most segments in a row */
    mass *segments; /* [rows, slots], if rows are split */
    float *kept;    /* room for the exponentials of one row per worker; null if there is none */
} softmax_job;

typedef struct row_view {
    const void *input;
    void *output;
    int64_t length;
    scaling scale;
} row_view;

INLINE row_view view_row(tks_type type, const softmax_job *job, int64_t row) {
    const tks_softmax_args *args = job->args;
    return (row_view){tks_element(args->input, type, row * args->input_stride),
                      tks_element(args->output, type, row * args->output_stride),
                      args->lengths ? max_i64(min_i64(args->lengths[row], args->width), 0)
                                    : args->width,
                      args->temperatures ? scaling_of(args->temperatures[row]) : job->scale};
}

/* Rows [first, end) of a softmax_job whose width is at most a tile. */
void PER_ISA(softmax_narrow)(const void *opaque, int64_t first, int64_t end, int64_t worker);

#endif
