/* Row softmax. Exponentials are most of the arithmetic, so they are taken once and kept where there
 * is room: on the stack, or in an f32 output that stays in the cache. The next input is prefetched
 * meanwhile, so memory and arithmetic overlap. An output too large for the cache is streamed past
 * it, which saves reading its lines first.
 *
 * A few long rows are split: threads measure segments, meet, and write segments.
 */
#include "cpu/softmax.h"
#include "cpu/kernels.h"
#include "cpu/schedule.h"

enum {
    STACK_MAX_WIDTH = 4 * TILE,
    STREAM_MIN_RAGGED_BYTES = 2048, /* a row's partial lines are stored the ordinary way */
    ROW_OVERHEAD = 32               /* what a row costs beyond its elements, in elements */
};

/* Where a row's exponentials wait for its sum, or null if they are taken again. Only those of
 * one-tile segments are against their segment's maximum, as writing expects. */
static float *keeping_place(const softmax_job *job, const row_view *row, float *stack) {
    const tks_softmax_args *args = job->args;
    if (args->log) return NULL;
    if (args->width <= STACK_MAX_WIDTH) return stack;
    const bool fits = args->type == TKS_F32 && segment_length(args->width) == TILE;
    return fits && !job->stream ? row->output : NULL;
}

/* Fills in segments [first, end). `following` is the input that the thread will want next. */
INLINE void measure_segments(tks_type type, const softmax_job *job, const row_view *row,
                             float *kept, mass *segments, int64_t first, int64_t end,
                             const void *following) {
    const int shift = segment_shift(row->length);
    const int64_t stop = min_i64(end << shift, row->length);
    const scaling *scale = &row->scale;
    for (int64_t at = first << shift; at < stop; at += TILE) {
        const int64_t count = min_i64(TILE, stop - at);
        const void *logits = tks_element(row->input, type, at);
        const float max = vf_reduce_max(lane_maxima(type, logits, count));
        side_work side = {.input = at + TILE < stop ? tks_element(logits, type, TILE) : following};
        mass tile;
        if (kept) {
            side.kept = kept + at;
            side.output = job->stream ? NULL : tks_element(row->output, type, at);
            tile = tile_mass(type, precision_for(type), logits, count, max, scale, side);
        } else if (job->args->log) {
            tile = tile_mass(type, COARSE, logits, count, max, scale, side);
        } else {
            tile = tile_mass(type, precision_for(type), logits, count, max, scale, side);
        }
        add_tile(segments, shift, at, tile, scale);
    }
}

INLINE void write_segments(tks_type type, const softmax_job *job, const row_view *row,
                           const float *kept, const mass *segments, int64_t first, int64_t end) {
    const scaling *scale = &row->scale;
    const int64_t span = segment_length(row->length), stop = min_i64(end * span, row->length);
    if (first * span >= stop) return;
    const mass whole =
        finish_mass(merge_masses(segments, segment_count(row->length), scale), scale);
    if (!(whole.sum > 0)) {
        fill(type, row->output, first * span, stop, degenerate_result(whole, job->args->log));
        return;
    }
    for (int64_t i = first, at = first * span; at < stop; i++, at += span) {
        const int64_t count = min_i64(span, stop - at);
        const void *logits = tks_element(row->input, type, at);
        const void *ahead =
            span > TILE && count > TILE ? tks_element(logits, type, TILE / 4) : NULL;
        void *output = tks_element(row->output, type, at);
        const float max = segments[i].max;
        if (kept)
            write_results(type, FROM_EXPONENTIALS, output, kept + at, count,
                          result_map_of(FROM_EXPONENTIALS, whole, max, scale), job->stream, NULL);
        else if (job->args->log)
            write_results(type, LOGARITHMS, output, logits, count,
                          result_map_of(LOGARITHMS, whole, max, scale), job->stream, ahead);
        else
            write_results(type, PROBABILITIES, output, logits, count,
                          result_map_of(PROBABILITIES, whole, max, scale), job->stream, ahead);
    }
    if (job->stream) stream_fence();
}

static void measure(const softmax_job *job, const row_view *row, float *kept, mass *segments,
                    int64_t first, int64_t end, const void *following) {
    WITH_TYPE(job->args->type, measure_segments, job, row, kept, segments, first, end, following);
}

/* Writes segments [first, end) of `slots`, and that share of what lies past the row's length. */
static void finish(const softmax_job *job, const row_view *row, const float *kept,
                   const mass *segments, int64_t first, int64_t end) {
    const tks_softmax_args *args = job->args;
    WITH_TYPE(args->type, write_segments, job, row, kept, segments, first, end);
    const int64_t rest = args->width - row->length;
    if (rest > 0)
        fill(args->type, row->output, row->length + rest * first / job->slots,
             row->length + rest * end / job->slots, masked_result(args->log));
}

static void whole_rows(const void *opaque, int64_t first, int64_t end) {
    const softmax_job *job = opaque;
    const tks_softmax_args *args = job->args;
    _Alignas(LINE_BYTES) float stack[STACK_MAX_WIDTH];
    mass segments[MAX_SEGMENTS];
    for (int64_t index = first; index < end; index++) {
        const row_view row = view_row(args->type, job, index);
        float *kept = keeping_place(job, &row, stack);
        const void *following =
            index + 1 < end ? tks_element(row.input, args->type, args->input_stride) : NULL;
        measure(job, &row, kept, segments, 0, job->slots, following);
        finish(job, &row, kept, segments, 0, job->slots);
    }
}

_Static_assert((int)SPLIT_MIN_WIDTH > (int)STACK_MAX_WIDTH, "split rows share no stack");

static void visit_split(const softmax_job *job, int64_t first, int64_t end, bool is_measured) {
    for (int64_t index = first / job->slots; index * job->slots < end; index++) {
        const row_view row = view_row(job->args->type, job, index);
        float *kept = keeping_place(job, &row, NULL);
        const int64_t base = index * job->slots;
        const int64_t from = max_i64(first - base, 0), to = min_i64(end - base, job->slots);
        if (is_measured)
            finish(job, &row, kept, job->segments + base, from, to);
        else
            measure(job, &row, kept, job->segments + base, from, to, NULL);
    }
}

static void measure_split(const void *job, int64_t first, int64_t end) {
    visit_split(job, first, end, false);
}

static void finish_split(const void *job, int64_t first, int64_t end) {
    visit_split(job, first, end, true);
}

static bool should_stream(const tks_device *device, const tks_softmax_args *args) {
    const int64_t size = tks_element_bytes(args->type), row_bytes = args->width * size;
    const uintptr_t edges = (uintptr_t)args->output | (uintptr_t)(args->output_stride * size);
    const bool whole_lines = edges % LINE_BYTES == 0 && args->width % STEP == 0;
    /* In place, the output's lines have just been read anyway. */
    return args->output != args->input && exceeds_cache(device, 2 * args->rows * row_bytes) &&
           (whole_lines || row_bytes >= STREAM_MIN_RAGGED_BYTES);
}

size_t PER_ISA(softmax_workspace)(const tks_device *device, const tks_softmax_args *args) {
    return split_workspace(device, args->rows, args->width,
                           (size_t)most_segments(args->width) * sizeof(mass));
}

tks_status PER_ISA(softmax)(const tks_exec *exec, const tks_softmax_args *args) {
    const tks_device *device = exec->device;
    softmax_job job = {args, scaling_of(args->temperature), should_stream(device, args), NULL,
                       most_segments(args->width)};
    if (splits_rows(device, args->rows, args->width)) {
        const int64_t items = args->rows * job.slots, span = segment_length(args->width);
        job.segments = split_scratch(exec);
        run_ranges(device, items, span, measure_split, &job);
        run_ranges(device, items, span, finish_split, &job);
    } else {
        run_ranges(device, args->rows, args->width + ROW_OVERHEAD,
                   args->width <= TILE ? PER_ISA(softmax_narrow) : whole_rows, &job);
    }
    return TKS_OK;
}
