/* Softmax of rows of at most one tile. One such row is bound by latency: a reduction, an
 * exponential, a reduction and a division in a chain. So rows go in bundles, each step for all of
 * them before the next, and share their reductions and their division.
 */
#include "cpu/softmax.h"

enum { BUNDLE_ELEMENTS = TILE / 2 }; /* so that input and exponentials stay in the first cache */

/* Up to BUNDLE rows, whose exponentials are kept `pitch` apart. */
INLINE void run_bundle(tks_type type, result_kind kind, const softmax_job *job, int64_t first,
                       int64_t count, int64_t pitch, float *kept) {
    const tks_softmax_args *args = job->args;
    const bool as_log = kind == LOGARITHMS;
    float maxima[BUNDLE], sums[BUNDLE];
    vf lanes[BUNDLE];
    for (int64_t i = count; i < BUNDLE; i++) lanes[i] = vf_set(1);
    for (int64_t i = 0; i < count; i++) {
        const row_view row = view_row(type, job, first + i);
        lanes[i] = lane_maxima(type, row.input, row.length);
    }
    vf_reduce_max_each(maxima, lanes);

    for (int64_t i = 0; i < count; i++) {
        const row_view row = view_row(type, job, first + i);
        const row_view next = view_row(type, job, min_i64(first + i + count, args->rows - 1));
        const side_work side = {as_log ? NULL : kept + i * pitch, true, next.input,
                                job->stream ? NULL : next.output};
        lanes[i] = lane_sums(type, as_log ? COARSE : precision_for(type), row.input, row.length,
                             exponent_map_of(&row.scale, maxima[i]), side);
    }
    vf_reduce_sum_each(sums, lanes);

    float scales[BUNDLE];
    for (int64_t i = 0; i < BUNDLE; i++) scales[i] = PROBABILITY_GAIN / sums[i];
    for (int64_t i = 0; i < count; i++) {
        const row_view row = view_row(type, job, first + i);
        const mass whole = {sums[i] * (1 / EXP_GAIN), maxima[i]};
        if (!(sums[i] >= EXP_GAIN && row.scale.valid)) /* which the maximum's own term reaches */
            fill(type, row.output, 0, row.length,
                 degenerate_result(finish_mass(whole, &row.scale), as_log));
        else if (as_log)
            write_results(type, kind, row.output, row.input, row.length,
                          result_map_of(kind, whole, whole.max, &row.scale), job->stream);
        else
            write_results(type, kind, row.output, kept + i * pitch, row.length,
                          (result_map){.factor = vf_set(scales[i])}, job->stream);
        if (row.length < args->width)
            fill(type, row.output, row.length, args->width, masked_result(as_log));
    }
}

INLINE void run_rows(tks_type type, const softmax_job *job, int64_t first, int64_t end,
                     float *kept) {
    const int64_t pitch = divide_up(job->args->width, LANES) * LANES;
    const int64_t step = min_i64(max_i64(BUNDLE_ELEMENTS / pitch, 1), BUNDLE);
    for (int64_t row = first; row < end; row += step) {
        if (job->args->log)
            run_bundle(type, LOGARITHMS, job, row, min_i64(step, end - row), pitch, kept);
        else
            run_bundle(type, FROM_EXPONENTIALS, job, row, min_i64(step, end - row), pitch, kept);
    }
}

/* The same code with what is known spelt out, so that the compiler drops the tests and loops that
 * would outweigh a row of a vector or two. */
static void run_short_rows(const softmax_job *given, int64_t first, int64_t end, float *kept) {
    tks_softmax_args args = *given->args;
    args.lengths = NULL, args.temperatures = NULL;
    args.width = max_i64(min_i64(args.width, STEP - 1), 1);
    const softmax_job job = {.args = &args, .scale = given->scale};
    WITH_TYPE(args.type, run_rows, &job, first, end, kept);
}

void PER_ISA(softmax_narrow)(const void *opaque, int64_t first, int64_t end, int64_t worker) {
    /* Copies, which no store to the output can alias. */
    softmax_job job = *(const softmax_job *)opaque;
    const tks_softmax_args args = *job.args;
    job.args = &args;
    _Alignas(LINE_BYTES) float kept[TILE];
    if (args.width < STEP && !args.lengths && !args.temperatures)
        run_short_rows(opaque, first, end, kept);
    else
        WITH_TYPE(args.type, run_rows, &job, first, end, kept);
    if (job.stream) stream_fence();
}
