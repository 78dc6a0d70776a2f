#include <math.h>

#include "reference/backend.h"

double tks_reference_inverse_rms(double squares, int64_t width, float epsilon) {
    return isfinite(squares) ? 1 / sqrt(squares / (double)width + epsilon) : NAN;
}

static double factor(const tks_rms_norm_args *args, const void *weight, int64_t i) {
    return weight ? (double)tks_load(weight, args->weight_type, i) + args->weight_offset : 1;
}

static float x_at(const tks_rms_norm_args *args, int64_t row, int64_t i) {
    return tks_load(args->x, args->x_type, row * args->x_stride + i);
}

/* `inverse` is of x's root mean square. Without a residual, the sum is x. */
static float sum_at(const tks_rms_norm_args *args, int64_t row, int64_t i, double inverse) {
    float x = x_at(args, row, i);
    if (!args->residual) return x;
    if (args->residual_after) x = (float)(x * inverse * factor(args, args->weight, i));
    const tks_type type = args->residual_type;
    return tks_round(type, x + tks_load(args->residual, type, row * args->residual_stride + i));
}

/* Nothing is written until the last pass, which reads each element before it writes there. */
static void normalize_row(const void *opaque, int64_t row) {
    const tks_rms_norm_args *args = opaque;
    const int64_t width = args->width;
    double x_squares = 0, sum_squares = 0;
    for (int64_t i = 0; i < width; i++) x_squares += pow(x_at(args, row, i), 2);
    const double first = tks_reference_inverse_rms(x_squares, width, args->epsilon);
    for (int64_t i = 0; i < width; i++) sum_squares += pow(sum_at(args, row, i, first), 2);
    const double last = tks_reference_inverse_rms(sum_squares, width, args->epsilon);
    const void *last_weight = args->residual_after ? args->next_weight : args->weight;
    const bool ends_with_norm = !args->residual_after || args->next_weight;

    char *y = (char *)args->y + row * args->y_stride * tks_stride_unit(args->y_type);
    for (int64_t at = 0; at < width; at += TKS_GROUP) {
        float results[TKS_GROUP];
        const int64_t count = width - at < TKS_GROUP ? width - at : TKS_GROUP;
        for (int64_t i = at; i < at + count; i++) {
            const float sum = sum_at(args, row, i, first);
            if (args->sum)
                tks_store(args->sum, args->residual_type, row * args->sum_stride + i, sum);
            results[i - at] =
                ends_with_norm ? (float)(sum * last * factor(args, last_weight, i)) : sum;
        }
        tks_reference_write_row(args->y_type, y + tks_column_offset(args->y_type, at), TKS_F32,
                                results, count);
    }
}

tks_status tks_reference_rms_norm(const tks_exec *exec, const tks_rms_norm_args *args) {
    tks_reference_rows(exec, args->rows, args->width, normalize_row, args);
    return TKS_OK;
}
