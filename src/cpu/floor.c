/* A plain read or copy, as fast as the memory system allows. */
#include "cpu/kernels.h"
#include "cpu/schedule.h"

/* In 32-bit words. */
enum { LINE = LINE_BYTES / 4, PAGE = 1024, PIECE = 4 * PAGE };

/* Prefetchers keep more lines in flight for several streams than for one. */
enum { READ_STREAMS = 4, COPY_STREAMS = 2 };

typedef struct floor_job {
    const float *input;
    float *output;
    int64_t words;
    bool stream;
} floor_job;

/* In whole lines, and staggered within their pages so that they use different cache sets. */
INLINE int64_t stream_length(int64_t count, int64_t streams) {
    const int64_t length = count / streams / LINE * LINE;
    return length < 16 * (int64_t)PAGE ? length : length / PAGE * PAGE - PAGE / 4 - LINE;
}

static void read_words(const float *input, int64_t count) {
    const int64_t length = stream_length(count, READ_STREAMS);
    vf seen[READ_STREAMS] = {vf_set(0), vf_set(0), vf_set(0), vf_set(0)};
    for (int64_t at = 0; at < length; at += LINE) {
        UNROLL
        for (int64_t i = 0; i < READ_STREAMS; i++)
            for (int64_t j = 0; j < LINE; j += LANES)
                seen[i] = vf_max(vf_load(input + i * length + at + j, TKS_F32), seen[i]);
    }
    for (int64_t at = READ_STREAMS * length; at < count; at += LANES)
        seen[0] = vf_max(vf_load_within(input, TKS_F32, at, count), seen[0]);
    /* Keeps the reads from being optimised away. */
    volatile float sink = vf_reduce_max(vf_max(vf_max(seen[0], seen[1]), vf_max(seen[2], seen[3])));
    (void)sink;
}

/* Streaming stores save reading each output line before it is overwritten. */
static void stream_words(float *output, const float *input, int64_t count) {
    const int64_t head = min_i64(count, elements_to_line(output, TKS_F32));
    const int64_t length = stream_length(count - head, COPY_STREAMS),
                  tail = head + COPY_STREAMS * length;
    memcpy(output, input, (size_t)head * sizeof *output);
    for (int64_t at = head; at < head + length; at += LINE) {
        UNROLL
        for (int64_t i = 0; i < COPY_STREAMS; i++)
            for (int64_t j = 0; j < LINE; j += LANES)
                vf_stream(output + i * length + at + j, TKS_F32,
                          vf_load(input + i * length + at + j, TKS_F32));
    }
    memcpy(output + tail, input + tail, (size_t)(count - tail) * sizeof *output);
    stream_fence();
}

static void move_pieces(const void *opaque, int64_t first, int64_t end, int64_t worker) {
    const floor_job *job = opaque;
    const int64_t start = first * PIECE, count = min_i64(end * PIECE, job->words) - start;
    if (!job->output)
        read_words(job->input + start, count);
    else if (job->stream)
        stream_words(job->output + start, job->input + start, count);
    else
        memcpy(job->output + start, job->input + start, (size_t)count * sizeof(float));
}

tks_status PER_ISA(floor)(const tks_exec *exec, const tks_floor_args *args) {
    const floor_job job = {args->input, args->output, args->bytes / (int64_t)sizeof(float),
                           exceeds_cache(exec->device, args->bytes, 2)};
    run_ranges(exec->device, divide_up(job.words, PIECE), PIECE, move_pieces, &job);
    return TKS_OK;
}
