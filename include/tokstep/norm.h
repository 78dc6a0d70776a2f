/* RMSNorm, with the residual add that stands before or after it. For each row of n elements:
 *
 *     norm(x, w) = x / sqrt(sum of x^2 / n + epsilon) * (w + weight_offset)
 *
 *     y = norm(x, weight)                                           without a residual
 *     y = norm(sum, weight),       sum = x + residual               with one
 *     y = sum,                     sum = norm(x, weight) + residual and `residual_after`
 *     y = norm(sum, next_weight),  sum likewise                     and `next_weight` too
 *
 * The last is all that lies between two blocks of a model with norms on both sides, such as Gemma.
 * `sum` is rounded to the residual's type before it is used, so that form has the bits of two
 * calls. All else is f32 until y is rounded to its type. Q8_0 has the bytes that tks_quantize makes
 * of the f32 result.
 *
 * On one back end and instruction set, a row's results have the same bits whatever the batch, the
 * row's place, address or stride, or the thread count.
 *
 * Error of a norm against exact arithmetic: 1e-6 relative, for results above 1e-30. A NaN or an
 * infinity in its input makes the whole row NaN, and a magnitude above 1e15 may do the same.
 *
 * Pointers are to device memory and need only their element's alignment. An output may be `x` or
 * `residual` itself, with its type and stride. Otherwise it overlaps nothing.
 */
#ifndef TOKSTEP_NORM_H
#define TOKSTEP_NORM_H

#include <tokstep/device.h>

#define TKS_MIN_EPSILON 1e-30f
#define TKS_MAX_EPSILON 1e30f

typedef struct tks_rms_norm_args {
    size_t size;
    const void *x;      /* [rows, width] */
    void *y;            /* [rows, width] */
    int64_t width;      /* 1 to TKS_MAX_WIDTH; for TKS_Q8_0, a multiple of 32 */
    int64_t rows;       /* 0 to TKS_MAX_ROWS; default 1 */
    const void *weight; /* [width]; default null, for a factor of 1 whatever the offset */

    tks_type x_type;      /* a float type; default TKS_F32 */
    tks_type y_type;      /* likewise, or TKS_Q8_0 */
    tks_type weight_type; /* of both weights: a float type; default TKS_F32 */
    float epsilon;        /* TKS_MIN_EPSILON to TKS_MAX_EPSILON; default 1e-6 */
    /* Finite; default 0. Gemma's checkpoints need 1, but its GGUF files have that added already. */
    float weight_offset;

    tks_type residual_type;  /* the sum's too: a float type; default TKS_F32 */
    const void *residual;    /* [rows, width]; default null, and then so are the next two */
    void *sum;               /* [rows, width]; default null, to not keep it */
    const void *next_weight; /* [width]; needs `residual_after`; default null */
    int32_t residual_after;  /* 0, the default, or 1, which needs a residual */
    int32_t reserved;        /* 0 */

    /* From row to row; default TKS_DENSE. An output's rows must not overlap. */
    int64_t x_stride;
    int64_t y_stride;
    int64_t residual_stride;
    int64_t sum_stride;
} tks_rms_norm_args;

TKS_API void tks_rms_norm_init(tks_rms_norm_args *args, size_t size);

/* Checks all but the pointers, which may be null. */
TKS_API tks_status tks_rms_norm_workspace(const tks_device *device, const tks_rms_norm_args *args,
                                          size_t *bytes);

TKS_API tks_status tks_rms_norm(const tks_exec *exec, const tks_rms_norm_args *args);

#endif
