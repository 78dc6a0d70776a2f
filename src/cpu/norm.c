/* RMSNorm. A row goes by in chunks, each widened to f32 in L1, so that one copy of every loop
 * serves all types. A row of several chunks forms its sum anew in each pass. Nothing is written
 * before the last pass, which makes it safe in place. */
#include "cpu/norm.h"

#include "core/blocks.h"
#include "cpu/schedule.h"

enum { CHUNK = 4096, ELEMENTS_PER_LOGIT = 2 /* that take about as long */ };

typedef struct chunk {
    const tks_rms_norm_args *args;
    float *spare; /* a chunk's room, for an operand that is widened and used at once */
    int64_t row, first, count;
} chunk;

static bool next_chunk(chunk *part) {
    part->first += part->count;
    part->count = min_i64(CHUNK, part->args->width - part->first);
    return part->count > 0;
}

static const float *floats_of(const chunk *part, const void *array, tks_type type, int64_t stride,
                              float *buffer) {
    if (!array) return NULL;
    return as_floats(type, tks_element(array, type, part->row * stride + part->first), part->count,
                     buffer);
}

static const float *x_of(const chunk *part, float *buffer) {
    return floats_of(part, part->args->x, part->args->x_type, part->args->x_stride, buffer);
}

static const float *normalized(const chunk *part, const float *x, float inverse, const void *weight,
                               float *buffer) {
    scale_floats(buffer, x, inverse,
                 floats_of(part, weight, part->args->weight_type, 0, part->spare),
                 part->args->weight_offset, part->count);
    return buffer;
}

/* `inverse` is of x's root mean square. Without a residual, the sum is x. */
static const float *sum_of(const chunk *part, float inverse, float *buffer) {
    const tks_rms_norm_args *args = part->args;
    const float *x = x_of(part, buffer);
    if (!args->residual) return x;
    if (args->residual_after) x = normalized(part, x, inverse, args->weight, buffer);
    const float *residual =
        floats_of(part, args->residual, args->residual_type, args->residual_stride, part->spare);
    for (int64_t at = 0, count = part->count; at < count; at += LANES)
        vf_store(buffer + at, TKS_F32,
                 vf_load_within(x, TKS_F32, at, count) +
                     vf_load_within(residual, TKS_F32, at, count));
    round_floats(args->residual_type, buffer, part->count);
    return buffer;
}

static void write_chunk(const chunk *part, void *array, tks_type type, int64_t stride,
                        const float *values) {
    char *row = (char *)array + part->row * stride * tks_stride_unit(type);
    PER_ISA(write_row)
    (type, row + tks_column_offset(type, part->first), TKS_F32, values, part->count);
}

static void normalize_row(const tks_rms_norm_args *args, int64_t row) {
    const bool ends_with_norm = !args->residual_after || args->next_weight;
    const void *last_weight = args->residual_after ? args->next_weight : args->weight;
    _Alignas(vf) float buffer[CHUNK], spare[CHUNK];
    const chunk start = {args, spare, row, 0, 0};
    const float *sum = NULL;
    double x_squares = 0, sum_squares = 0;
    for (chunk part = start; args->residual_after && next_chunk(&part);)
        x_squares += sum_of_squares(x_of(&part, buffer), part.count);
    const float first =
        args->residual_after ? inverse_rms(x_squares, args->width, args->epsilon) : 1;
    for (chunk part = start; ends_with_norm && next_chunk(&part);) {
        sum = sum_of(&part, first, buffer);
        sum_squares += sum_of_squares(sum, part.count);
    }
    const float last = inverse_rms(sum_squares, args->width, args->epsilon);
    for (chunk part = start; next_chunk(&part);) {
        const float *y = sum && args->width <= CHUNK ? sum : sum_of(&part, first, buffer);
        if (args->sum) write_chunk(&part, args->sum, args->residual_type, args->sum_stride, y);
        if (ends_with_norm) y = normalized(&part, y, last, last_weight, buffer);
        write_chunk(&part, args->y, args->y_type, args->y_stride, y);
    }
}

static void normalize_range(const void *args, int64_t first, int64_t end, int64_t worker) {
    for (int64_t row = first; row < end; row++) normalize_row(args, row);
}

tks_status PER_ISA(rms_norm)(const tks_exec *exec, const tks_rms_norm_args *args) {
    run_ranges(exec->device, args->rows, divide_up(args->width, ELEMENTS_PER_LOGIT),
               normalize_range, args);
    return TKS_OK;
}
