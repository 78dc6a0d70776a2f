/* Row softmax. Exponentials are most of the arithmetic, so they are taken once and kept, in an f32
 * output or else in the workspace, unless the row is too long for the cache. The next input is
 * prefetched meanwhile, so memory and arithmetic overlap. An output too large for the cache is
 * streamed past it, which saves reading its lines first.
 *
 * A few long rows are split: threads measure segments, meet, and write segments.
 */
#include "cpu/softmax.h"
#include "cpu/kernels.h"
#include "cpu/schedule.h"

enum {
    KEPT_MAX_WIDTH = 1 << 18,    /* in the workspace: 1 MB for each thread */
    STREAM_MIN_ROW_BYTES = 2048, /* the partial lines at a row's ends cannot be streamed */
    ROW_OVERHEAD = 32            /* what a row costs beyond its elements, in elements */
};
_Static_assert(KEPT_MAX_WIDTH <= TILE * MAX_SEGMENTS, "a kept tile is a whole segment");

INLINE int64_t kept_pitch(int64_t width) {
    return min_i64(divide_up(width, TILE) * TILE, KEPT_MAX_WIDTH);
}

/* Where a row's exponentials wait for its sum, or null to take them again, for the same bits. */
static float *keeping_place(const softmax_job *job, const row_view *row, int64_t worker) {
    const tks_softmax_args *args = job->args;
    if (args->log || segment_length(args->width) > TILE) return NULL;
    if (args->type == TKS_F32 && !job->stream) return row->output;
    return job->kept ? job->kept + worker * kept_pitch(args->width) : NULL;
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
        void *output = tks_element(row->output, type, at);
        const float max = segments[i].max;
        if (kept)
            write_results(type, FROM_EXPONENTIALS, output, kept + at, count,
                          result_map_of(FROM_EXPONENTIALS, whole, max, scale), job->stream);
        else if (job->args->log)
            write_results(type, LOGARITHMS, output, logits, count,
                          result_map_of(LOGARITHMS, whole, max, scale), job->stream);
        else
            write_results(type, PROBABILITIES, output, logits, count,
                          result_map_of(PROBABILITIES, whole, max, scale), job->stream);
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

static void whole_rows(const void *opaque, int64_t first, int64_t end, int64_t worker) {
    const softmax_job *job = opaque;
    const tks_softmax_args *args = job->args;
    mass segments[MAX_SEGMENTS] = {0};
    for (int64_t index = first; index < end; index++) {
        const row_view row = view_row(args->type, job, index);
        float *kept = keeping_place(job, &row, worker);
        const void *following =
            index + 1 < end ? tks_element(row.input, args->type, args->input_stride) : NULL;
        measure(job, &row, kept, segments, 0, job->slots, following);
        finish(job, &row, kept, segments, 0, job->slots);
    }
}

static void visit_split(const softmax_job *job, int64_t first, int64_t end, bool is_measured) {
    for (int64_t index = first / job->slots; index * job->slots < end; index++) {
        const row_view row = view_row(job->args->type, job, index);
        float *kept = keeping_place(job, &row, index);
        const int64_t base = index * job->slots;
        const int64_t from = max_i64(first - base, 0), to = min_i64(end - base, job->slots);
        if (is_measured)
            finish(job, &row, kept, job->segments + base, from, to);
        else
            measure(job, &row, kept, job->segments + base, from, to, NULL);
    }
}

static void measure_split(const void *job, int64_t first, int64_t end, int64_t worker) {
    visit_split(job, first, end, false);
}

static void finish_split(const void *job, int64_t first, int64_t end, int64_t worker) {
    visit_split(job, first, end, true);
}

static bool should_stream(const tks_device *device, const tks_softmax_args *args) {
    const int64_t row_bytes = args->width * tks_element_bytes(args->type);
    /* In place, the output's lines have just been read anyway. */
    return args->output != args->input && row_bytes >= STREAM_MIN_ROW_BYTES &&
           exceeds_cache(device, args->rows * row_bytes, 2);
}

static size_t kept_bytes(const tks_device *device, const tks_softmax_args *args) {
    if (args->width <= TILE) return 0;
    return (size_t)(min_i64(args->rows, device->info.processors) * kept_pitch(args->width)) *
           sizeof(float);
}

size_t PER_ISA(softmax_workspace)(const tks_device *device, const tks_softmax_args *args) {
    const int64_t segments =
        most_split_rows(device, args->rows, args->width) * most_segments(args->width);
    return workspace_for(kept_bytes(device, args) + (size_t)segments * sizeof(mass));
}

tks_status PER_ISA(softmax)(const tks_exec *exec, const tks_softmax_args *args) {
    const tks_device *device = exec->device;
    softmax_job job = {.args = args,
                       .scale = scaling_of(args->temperature),
                       .stream = should_stream(device, args)};
    if (args->width <= TILE) {
        run_ranges(device, args->rows, args->width + ROW_OVERHEAD, PER_ISA(softmax_narrow), &job);
        return TKS_OK;
    }
    job.slots = most_segments(args->width);
    if (args->width <= KEPT_MAX_WIDTH) job.kept = (void *)scratch_of(exec);
    if (!splits_rows(device, args->rows, args->width)) {
        run_ranges(device, args->rows, args->width, whole_rows, &job);
        return TKS_OK;
    }
    /* Each split row takes a worker's room until all are measured. */
    if (args->rows > device->info.processors) job.kept = NULL;
    job.segments = (void *)(scratch_of(exec) + kept_bytes(device, args));
    const int64_t items = args->rows * job.slots, span = divide_up(args->width, job.slots);
    run_ranges(device, items, span, measure_split, &job);
    run_ranges(device, items, span, finish_split, &job);
    return TKS_OK;
}
