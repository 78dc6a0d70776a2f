/* A plain read or copy, as fast as the memory system allows. */
#include "cpu/kernels.h"
#include "cpu/schedule.h"

enum { STEP = 4 * LANES, PIECE = 4096, PREFETCH_DISTANCE = 1024 }; /* in 32-bit words */

typedef struct floor_job {
    const float *input;
    float *output;
    int64_t words;
    bool stream;
} floor_job;

static void read_words(const float *input, int64_t count) {
    vf seen[4] = {vf_set(0), vf_set(0), vf_set(0), vf_set(0)};
    int64_t at = 0;
    for (; at + STEP <= count; at += STEP) {
        prefetch(input, TKS_F32, at + PREFETCH_DISTANCE, STEP);
        UNROLL
        for (int64_t i = 0; i < 4; i++)
            seen[i] = vf_max(vf_load(input + at + i * LANES, TKS_F32), seen[i]);
    }
    for (; at < count; at += LANES)
        seen[0] = vf_max(vf_load_within(input, TKS_F32, at, count), seen[0]);
    /* Keeps the reads from being optimised away. */
    volatile float sink = vf_reduce_max(vf_max(vf_max(seen[0], seen[1]), vf_max(seen[2], seen[3])));
    (void)sink;
}

/* Streaming stores save reading each output line before it is overwritten. */
static void stream_words(float *output, const float *input, int64_t count) {
    int64_t at = min_i64(count, (int64_t)(-(uintptr_t)output % LINE_BYTES / sizeof *output));
    memcpy(output, input, (size_t)at * sizeof *output);
    for (; at + STEP <= count; at += STEP) {
        prefetch(input, TKS_F32, at + PREFETCH_DISTANCE, STEP);
        UNROLL
        for (int64_t i = 0; i < STEP; i += LANES)
            vf_stream(output + at + i, TKS_F32, vf_load(input + at + i, TKS_F32));
    }
    memcpy(output + at, input + at, (size_t)(count - at) * sizeof *output);
    stream_fence();
}

static void move_pieces(const void *opaque, int64_t first, int64_t end) {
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
                           exceeds_cache(exec->device, 2 * args->bytes)};
    run_ranges(exec->device, divide_up(job.words, PIECE), PIECE, move_pieces, &job);
    return TKS_OK;
}
