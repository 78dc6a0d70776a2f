/* Stable softmax and log-softmax of each row.
 *
 * -inf is a mask and gets probability 0, also in a row of only -inf. A row with NaN or +inf gives
 * NaN throughout its length. Other rows are unaffected.
 *
 * On one back end and instruction set, a row's result has the same bits whatever the other rows,
 * its place, address or stride, or the thread count. With `lengths`, that holds at any one `width`.
 *
 * Error against exact arithmetic, in f32: 1e-5 relative for probabilities above 1e-12 (1e-17
 * absolute below that); 1e-5 * max(1, |value|) for logarithms. In 16 bits: one unit in the last
 * place, or for logarithms the f32 budget where that is larger. An element more than FLT_MAX below
 * its row's maximum counts as -inf.
 */
#ifndef TOKSTEP_SOFTMAX_H
#define TOKSTEP_SOFTMAX_H

#include <tokstep/device.h>

#define TKS_SOFTMAX_MAX_WIDTH (INT64_C(1) << 30)

/* Pointers are to device memory and need only their element's alignment. */
typedef struct tks_softmax_args {
    size_t size;
    const void *input; /* [rows, width] */
    /* [rows, width]. Either `input` itself with the same stride, or memory that shares no element
     * with it. */
    void *output;
    int64_t rows;      /* 0 to TKS_MAX_ROWS; default 1 */
    int64_t width;     /* 1 to TKS_SOFTMAX_MAX_WIDTH */
    tks_type type;     /* of input and output; default TKS_F32 */
    float temperature; /* TKS_MIN_TEMPERATURE to TKS_MAX_TEMPERATURE; default 1 */

    int64_t input_stride;  /* from row to row; default TKS_DENSE */
    int64_t output_stride; /* likewise; rows must not overlap */
    /* [rows], in place of `temperature`. A value outside the limits gives its row NaN. */
    const float *temperatures;
    /* [rows], each clamped to [0, width]; default: null, for whole rows. Elements past a row's
     * length are not read, and their outputs are 0 (-inf for logarithms). */
    const int32_t *lengths;
    int32_t log;      /* 1: natural logarithms; default 0 */
    int32_t reserved; /* 0 */
} tks_softmax_args;

TKS_API void tks_softmax_init(tks_softmax_args *args, size_t size);

/* Checks all but the pointers, which may be null. */
TKS_API tks_status tks_softmax_workspace(const tks_device *device, const tks_softmax_args *args,
                                         size_t *bytes);

TKS_API tks_status tks_softmax(const tks_exec *exec, const tks_softmax_args *args);

#endif
