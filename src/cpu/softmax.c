/* Row softmax. The exponentials are most of the arithmetic, so they are taken once and kept where
 * there is room: on the stack, or in an f32 output while the row fits the cache. Meanwhile the next
 * input is prefetched, so memory and arithmetic overlap.
 *
 * Narrow rows are bound by the latency of their two reductions, so they go in bundles that share
 * them. A few long rows are split: threads measure segments, meet, and write segments.
 */
#include "cpu/distribution.h"
#include "cpu/kernels.h"
#include "cpu/schedule.h"

enum {
    NARROW_MAX_WIDTH = 256,
    STACK_MAX_LENGTH = 4 * TILE,
    ROW_OVERHEAD = 32 /* what a row costs beyond its elements, in elements */
};

typedef struct softmax_job {
    const tks_softmax_args *args;
    scaling scale;  /* unless each row has its own */
    mass *segments; /* of split rows: [rows, slots] */
    int64_t slots;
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

INLINE void narrow_bundle(tks_type type, bool as_log, const softmax_job *job, int64_t first,
                          int64_t count) {
    const tks_softmax_args *args = job->args;
    _Alignas(LINE_BYTES) float kept[BUNDLE][NARROW_MAX_WIDTH];
    float maxima[BUNDLE], sums[BUNDLE];
    row_view rows[BUNDLE];
    vf lanes[BUNDLE];
    for (int64_t i = count; i < BUNDLE; i++) lanes[i] = vf_set(0);
    for (int64_t i = 0; i < count; i++) {
        rows[i] = view_row(type, job, first + i);
        lanes[i] = lane_maxima(type, rows[i].input, rows[i].length);
    }
    vf_reduce_max_each(maxima, lanes);
    for (int64_t i = 0; i < count; i++) {
        const int64_t next = min_i64(first + i + 2 * (int64_t)BUNDLE, args->rows - 1);
        const side_work side = {as_log ? NULL : kept[i], true,
                                tks_element(args->input, type, next * args->input_stride),
                                tks_element(args->output, type, next * args->output_stride)};
        lanes[i] = lane_sums(type, rows[i].input, rows[i].length,
                             exponent_map_of(&rows[i].scale, maxima[i]), side);
    }
    vf_reduce_sum_each(sums, lanes);
    for (int64_t i = 0; i < count; i++) {
        const row_view *row = &rows[i];
        const mass whole = finish_mass((mass){sums[i] * (1.0 / EXP_GAIN), maxima[i]}, &row->scale);
        const result_kind kind = as_log ? LOGARITHMS : FROM_EXPONENTIALS;
        if (whole.sum > 0)
            write_results(type, kind, row->output, as_log ? row->input : kept[i], row->length,
                          result_map_of(kind, whole, 1, &row->scale));
        else
            fill(type, row->output, 0, row->length, degenerate_result(whole, as_log));
        if (row->length < args->width)
            fill(type, row->output, row->length, args->width, masked_result(as_log));
    }
}

static void narrow_rows(const void *opaque, int64_t first, int64_t end) {
    const softmax_job *job = opaque;
    for (int64_t row = first; row < end; row += BUNDLE) {
        if (job->args->log)
            WITH_TYPE(job->args->type, narrow_bundle, true, job, row, min_i64(BUNDLE, end - row));
        else
            WITH_TYPE(job->args->type, narrow_bundle, false, job, row, min_i64(BUNDLE, end - row));
    }
}

/* Where a row's exponentials wait for its sum, or null if they are taken again. Whether they are
 * kept affects the bits, so it depends only on the type and the width. */
static float *keeping_place(const tks_softmax_args *args, const row_view *row, float *stack) {
    if (args->log) return NULL;
    if (args->width <= STACK_MAX_LENGTH) return stack;
    return args->type == TKS_F32 && segment_length(args->width) == TILE ? row->output : NULL;
}

/* Fills in segments [first, end). `following` is the input that the thread will want next. */
INLINE void measure_segments(tks_type type, const row_view *row, float *kept, mass *segments,
                             int64_t first, int64_t end, const void *following) {
    const int64_t span = segment_length(row->length), stop = min_i64(end * span, row->length);
    for (int64_t at = first * span; at < stop; at += TILE) {
        const int64_t count = min_i64(TILE, stop - at);
        const void *logits = tks_element(row->input, type, at);
        const void *next = at + TILE < stop ? tks_element(logits, type, TILE) : following;
        const float max = vf_reduce_max(lane_maxima(type, logits, count));
        const side_work side = {kept ? kept + at : NULL, false, next,
                                kept ? tks_element(row->output, type, at) : NULL};
        extend_mass(&segments[at / span], tile_mass(type, logits, count, max, &row->scale, side),
                    at % span == 0, &row->scale);
    }
}

INLINE void write_segments(tks_type type, bool as_log, const row_view *row, const float *kept,
                           const mass *segments, int64_t first, int64_t end) {
    const scaling *scale = &row->scale;
    const int64_t span = segment_length(row->length);
    const int64_t start = first * span, stop = min_i64(end * span, row->length);
    if (start >= stop) return;
    const mass whole =
        finish_mass(merge_masses(segments, divide_up(row->length, span), scale), scale);
    const void *logits = tks_element(row->input, type, start);
    void *output = tks_element(row->output, type, start);
    if (!(whole.sum > 0)) {
        fill(type, row->output, start, stop, degenerate_result(whole, as_log));
    } else if (as_log) {
        write_results(type, LOGARITHMS, output, logits, stop - start,
                      result_map_of(LOGARITHMS, whole, 1, scale));
    } else if (!kept) {
        write_results(type, PROBABILITIES, output, logits, stop - start,
                      result_map_of(PROBABILITIES, whole, 1, scale));
    } else {
        /* Last first: the latest tiles are still in the nearest caches. */
        for (int64_t tile = (stop - 1) / TILE; tile >= first; tile--) {
            const int64_t at = tile * TILE;
            const double weight = weight_of(segments[tile].max, whole.max, scale);
            write_results(type, FROM_EXPONENTIALS, tks_element(row->output, type, at), kept + at,
                          min_i64(TILE, stop - at),
                          result_map_of(FROM_EXPONENTIALS, whole, weight, scale));
        }
    }
}

static void measure(const tks_softmax_args *args, const row_view *row, float *kept, mass *segments,
                    int64_t first, int64_t end, const void *following) {
    WITH_TYPE(args->type, measure_segments, row, kept, segments, first, end, following);
}

/* Writes segments [first, end) of `slots`, and that share of what lies past the row's length. */
static void finish(const softmax_job *job, const row_view *row, const float *kept,
                   const mass *segments, int64_t first, int64_t end) {
    const tks_softmax_args *args = job->args;
    WITH_TYPE(args->type, write_segments, args->log, row, kept, segments, first, end);
    const int64_t rest = args->width - row->length;
    if (rest > 0)
        fill(args->type, row->output, row->length + rest * first / job->slots,
             row->length + rest * end / job->slots, masked_result(args->log));
}

static void whole_rows(const void *opaque, int64_t first, int64_t end) {
    const softmax_job *job = opaque;
    const tks_softmax_args *args = job->args;
    _Alignas(LINE_BYTES) float stack[STACK_MAX_LENGTH];
    mass segments[MAX_SEGMENTS];
    for (int64_t index = first; index < end; index++) {
        const row_view row = view_row(args->type, job, index);
        float *kept = keeping_place(args, &row, stack);
        const void *following =
            index + 1 < end ? tks_element(row.input, args->type, args->input_stride) : NULL;
        measure(args, &row, kept, segments, 0, job->slots, following);
        finish(job, &row, kept, segments, 0, job->slots);
    }
}

_Static_assert((int)SPLIT_MIN_WIDTH > (int)STACK_MAX_LENGTH, "split rows share no stack");

static void visit_split(const softmax_job *job, int64_t first, int64_t end, bool is_measured) {
    for (int64_t index = first / job->slots; index * job->slots < end; index++) {
        const row_view row = view_row(job->args->type, job, index);
        float *kept = keeping_place(job->args, &row, NULL);
        const int64_t base = index * job->slots;
        const int64_t from = max_i64(first - base, 0), to = min_i64(end - base, job->slots);
        if (is_measured)
            finish(job, &row, kept, job->segments + base, from, to);
        else
            measure(job->args, &row, kept, job->segments + base, from, to, NULL);
    }
}

static void measure_split(const void *job, int64_t first, int64_t end) {
    visit_split(job, first, end, false);
}

static void finish_split(const void *job, int64_t first, int64_t end) {
    visit_split(job, first, end, true);
}

size_t PER_ISA(softmax_workspace)(const tks_device *device, const tks_softmax_args *args) {
    return split_workspace(device, args->rows, args->width,
                           (size_t)most_segments(args->width) * sizeof(mass));
}

tks_status PER_ISA(softmax)(const tks_exec *exec, const tks_softmax_args *args) {
    const tks_device *device = exec->device;
    softmax_job job = {args, scaling_of(args->temperature), NULL, most_segments(args->width)};
    if (splits_rows(device, args->rows, args->width)) {
        const int64_t items = args->rows * job.slots, span = segment_length(args->width);
        job.segments = split_scratch(exec);
        run_ranges(device, items, span, measure_split, &job);
        run_ranges(device, items, span, finish_split, &job);
    } else {
        run_ranges(device, args->rows, args->width + ROW_OVERHEAD,
                   args->width <= NARROW_MAX_WIDTH ? narrow_rows : whole_rows, &job);
    }
    return TKS_OK;
}
