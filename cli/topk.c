/* tokstep topk: the likeliest tokens in each row of a file. */
#include <inttypes.h>

#include "files/job.h"
#include "files/mirror.h"
#include "files/print.h"

enum { DEFAULT_K = 5 };

static const char usage[] =
    "Usage: tokstep topk [FILE] [-k N] [OPTIONS]\n\n"
    "Prints the k likeliest tokens in each row of logits, with their probabilities under the\n"
    "softmax of the whole row. A .npy output has a record a row, with the fields \"indices\",\n"
    "\"probs\" and \"lse\".\n\n"
    "  -k N               how many, up to 2048 (default 5)\n"
    "  --renormalize      make the k probabilities sum to 1\n" FILE_JOB_SOFTMAX_USAGE VOCAB_USAGE
        FILE_JOB_USAGE;

typedef struct batch {
    mirror logits, indices, probs, lse;
} batch;

static void emit_row(file_job *job, const batch *memory, int64_t row, int64_t k) {
    const row_result result = {.probs = (const float *)memory->probs.host + row * k,
                               .indices = (const int32_t *)memory->indices.host + row * k,
                               .lse = (const float *)memory->lse.host + row,
                               .count = k};
    if (job->output) {
        npy_output_write(job->output, result.indices, (size_t)k * sizeof *result.indices);
        npy_output_write(job->output, result.probs, (size_t)k * sizeof *result.probs);
        npy_output_write(job->output, result.lse, sizeof *result.lse);
    } else {
        print_result(job, &result);
    }
    job->rows_done++;
}

static void run_batches(file_job *job, tks_topk_args args) {
    const int64_t capacity = input_batch_rows(&job->input, &job->on);
    batch memory = {
        mirror_create(&job->on, capacity * args.logits_stride, tks_type_size(args.type)),
        mirror_create(&job->on, capacity * args.k, sizeof(int32_t)),
        mirror_create(&job->on, capacity * args.k, sizeof(float)),
        mirror_create(&job->on, capacity, sizeof(float))};
    args.logits = memory.logits.device;
    args.indices = memory.indices.device;
    args.probs = memory.probs.device;
    args.lse = memory.lse.device;
    args.rows = capacity;
    size_t bytes;
    must(tks_topk_workspace(job->on.device, &args, &bytes));
    target_reserve_workspace(&job->on, bytes);

    while ((args.rows = file_job_read_rows(job, memory.logits.host, args.type, capacity)) > 0) {
        mirror_upload(&memory.logits, args.rows * args.logits_stride);
        must(tks_topk(&job->on.exec, &args));
        mirror_download(&memory.indices, args.rows * args.k);
        mirror_download(&memory.probs, args.rows * args.k);
        mirror_download(&memory.lse, args.rows);
        for (int64_t row = 0; row < args.rows; row++) emit_row(job, &memory, row, args.k);
    }
    mirror_destroy(&memory.logits);
    mirror_destroy(&memory.indices);
    mirror_destroy(&memory.probs);
    mirror_destroy(&memory.lse);
}

int command_topk(int argc, char **argv) {
    file_job job = file_job_defaults();
    tks_topk_args topk;
    tks_topk_init(&topk, sizeof topk);
    for (arguments args = arguments_start(argc, argv, usage); arguments_next(&args);)
        if (option_value(&args, "-k"))
            topk.k = value_as_integer(&args, 1, TKS_TOPK_MAX_K);
        else if (option_flag(&args, "--renormalize"))
            topk.renormalize = 1;
        else if (!vocab_option(&job.vocab, &args) && !file_job_softmax_option(&job, &args))
            file_job_argument(&job, &args);

    file_job_open(&job);
    if (topk.k == 0) topk.k = job.vocab < DEFAULT_K ? job.vocab : DEFAULT_K;
    input_check_width(&job.input, "topk", TKS_MAX_VOCAB);
    if (topk.k > job.vocab)
        die("-k is %" PRId64 ", but the rows of %s have only %" PRId64 " values", topk.k, job.path,
            job.vocab);
    topk.type = job.input.info.type;
    topk.vocab = job.vocab;
    topk.logits_stride = job.input.info.width;
    topk.temperature = job.temperature;
    topk.log = job.log;

    char dtype[128];
    const char order = TKS_NPY_HOST_ORDER;
    snprintf(dtype, sizeof dtype,
             "[('indices', '%ci4', (%d,)), ('probs', '%cf4', (%d,)), ('lse', '%cf4')]", order,
             (int)topk.k, order, (int)topk.k, order);
    file_job_start(&job, OPERATION_LIST("topk"), dtype, true);
    run_batches(&job, topk);
    return file_job_finish(&job);
}
