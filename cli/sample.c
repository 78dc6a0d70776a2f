/* tokstep sample: draws tokens from each row of a file. Row i has stream i and draw j has offset j
 * past --offset, so no result depends on how the file is cut into batches. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "files/adjustments.h"
#include "files/draws.h"
#include "files/meter.h"
#include "files/print.h"

enum { MAX_DRAWS = 1 << 20 }; /* of a row, and of a batch */

static const char usage[] =
    "Usage: tokstep sample [FILE] [OPTIONS]\n\n"
    "Draws a token from each row of logits, after bias, penalties, --allow, temperature, top-k,\n"
    "top-p and min-p, in that order. IDS is a list such as 7,20-29, or a file with one list, or\n"
    "with one for each row. A .npy output has a record a row: \"token\", \"logprob\" and "
    "\"valid\".\n\n"
    "  --seed N           default: a fresh one, which is printed\n"
    "  --offset N         the step: another gives other draws (default 0)\n"
    "  -n, --draws N      independent draws from each row (default 1)\n"
    "  --temperature T    0 takes the best token (default 1)\n"
    "  --top-k N          keep the N likeliest tokens (default 0: all)\n"
    "  --top-p P          keep the fewest tokens whose probabilities reach P (default 1)\n"
    "  --min-p P          keep tokens at least P times as likely as the best (default 0)\n"
    "  --temperature-last llama.cpp's order: the filters see temperature 1\n"
    "  --filtered-logprobs\n"
    "                     log-probabilities under what was drawn from, not the raw "
    "logits\n" ADJUSTMENTS_USAGE VOCAB_USAGE FILE_JOB_USAGE;

typedef struct sampling {
    file_job job;
    tks_sample_args args;
    adjustments adjustments;
    int64_t draws; /* 0 unless given */
    bool has_seed;
    int64_t invalid_rows, first_invalid_row;
} sampling;

/* Tokens and log-probabilities are [draws, capacity]. */
typedef struct batch {
    int64_t capacity, draws;
    mirror logits, tokens, logprobs, valid;
} batch;

static uint64_t value_as_word(const arguments *args) {
    errno = 0;
    const uint64_t value = strtoull(args->value, NULL, 10);
    if (!args->value[0] || args->value[strspn(args->value, "0123456789")] || errno)
        die("%s is \"%s\", but must be a whole number from 0 to %" PRIu64, args->option,
            args->value, UINT64_MAX);
    return value;
}

static float value_as_temperature(const arguments *args) {
    if (value_as_number(args) == 0) return 0;
    return value_as_float(args, TKS_MIN_TEMPERATURE, TKS_MAX_TEMPERATURE,
                          "0, or from 1.2e-38 to 1e30");
}

static void take_argument(sampling *run, arguments *args) {
    tks_sample_args *sample = &run->args;
    if (option_value(args, "--seed")) {
        sample->seed = value_as_word(args);
        run->has_seed = true;
    } else if (option_value(args, "--offset"))
        sample->offset = value_as_word(args);
    else if (option_value(args, "-n") || option_value(args, "--draws"))
        run->draws = value_as_integer(args, 1, MAX_DRAWS);
    else if (option_value(args, "--temperature"))
        run->job.temperature = sample->temperature = value_as_temperature(args);
    else if (option_value(args, "--top-k"))
        sample->top_k = value_as_integer(args, 0, INT32_MAX);
    else if (option_value(args, "--top-p"))
        sample->top_p = value_as_float(args, 0, 1, "from 0 to 1");
    else if (option_value(args, "--min-p"))
        sample->min_p = value_as_float(args, 0, 1, "from 0 to 1");
    else if (option_flag(args, "--temperature-last"))
        sample->temperature_last = 1;
    else if (option_flag(args, "--filtered-logprobs"))
        sample->filtered_logprobs = 1;
    else if (!adjustments_option(&run->adjustments, sample, args) &&
             !vocab_option(&run->job.vocab, args))
        file_job_argument(&run->job, args);
}

/* 32 bits are short to type again, and survive a JSON reader's doubles. Greedy draws need none. */
static void choose_seed(sampling *run) {
    run->job.seed = &run->args.seed;
    run->job.seed_is_fresh = !run->has_seed && run->args.temperature != 0;
    if (!run->job.seed_is_fresh) return;
    uint32_t seed;
    if (getentropy(&seed, sizeof seed) != 0)
        die("cannot get a random seed: %s; pass --seed", strerror(errno));
    run->args.seed = seed;
}

static batch batch_create(const sampling *run) {
    const file_job *job = &run->job;
    const int64_t draws = run->draws ? run->draws : 1;
    int64_t rows = input_batch_rows(&job->input, &job->on);
    if (rows > MAX_DRAWS / draws) rows = MAX_DRAWS / draws;
    if (rows > adjustments_batch_rows(&run->adjustments))
        rows = adjustments_batch_rows(&run->adjustments);
    return (batch){
        rows,
        draws,
        mirror_create(&job->on, rows * job->input.info.width, tks_type_size(run->args.type)),
        mirror_create(&job->on, rows * draws, sizeof(int32_t)),
        mirror_create(&job->on, rows * draws, sizeof(float)),
        mirror_create(&job->on, rows, 1)};
}

static void draw_batch(sampling *run, const batch *memory) {
    tks_sample_args args = run->args;
    args.first_stream = (uint64_t)run->job.rows_done;
    mirror_upload(&memory->logits, args.rows * args.logits_stride);
    adjustments_upload(&run->adjustments, &args, run->job.rows_done);
    for (int64_t draw = 0; draw < memory->draws; draw++, args.offset++) {
        args.tokens = (int32_t *)memory->tokens.device + draw * memory->capacity;
        args.logprobs = (float *)memory->logprobs.device + draw * memory->capacity;
        must(tks_sample(&run->job.on.exec, &args));
    }
    mirror_download(&memory->tokens, memory->draws * memory->capacity);
    mirror_download(&memory->logprobs, memory->draws * memory->capacity);
    mirror_download(&memory->valid, args.rows);
}

static void emit_row(sampling *run, const batch *memory, int64_t row) {
    const size_t row_bytes = (size_t)run->args.logits_stride * tks_type_size(run->args.type);
    const row_draws result = {.tokens = (const int32_t *)memory->tokens.host + row,
                              .logprobs = (const float *)memory->logprobs.host + row,
                              .count = memory->draws,
                              .stride = memory->capacity,
                              .valid = ((const uint8_t *)memory->valid.host)[row],
                              .logits =
                                  (const char *)memory->logits.host + (size_t)row * row_bytes};
    draws_emit(&run->job, &result);
    if (!result.valid && run->invalid_rows++ == 0) run->first_invalid_row = run->job.rows_done;
    run->job.rows_done++;
}

static void run_batches(sampling *run) {
    file_job *job = &run->job;
    tks_sample_args *args = &run->args;
    batch memory = batch_create(run);
    args->logits = memory.logits.device;
    args->valid = memory.valid.device;
    args->rows = memory.capacity;
    adjustments_start(&run->adjustments, args, &job->on);
    size_t bytes;
    must(tks_sample_workspace(job->on.device, args, &bytes));
    target_reserve_workspace(&job->on, bytes);

    for (;;) {
        args->rows = file_job_read_rows(job, memory.logits.host, args->type, memory.capacity);
        adjustments_check_rows(&run->adjustments, job->path, job->rows_done + args->rows,
                               args->rows < memory.capacity);
        if (args->rows == 0) break;
        draw_batch(run, &memory);
        for (int64_t row = 0; row < args->rows; row++) emit_row(run, &memory, row);
    }
    mirror_destroy(&memory.logits);
    mirror_destroy(&memory.tokens);
    mirror_destroy(&memory.logprobs);
    mirror_destroy(&memory.valid);
}

int command_sample(int argc, char **argv) {
    sampling run = {.job = file_job_defaults()};
    file_job *job = &run.job;
    tks_sample_init(&run.args, sizeof run.args);
    for (arguments args = arguments_start(argc, argv, usage); arguments_next(&args);)
        take_argument(&run, &args);
    choose_seed(&run);

    file_job_open(job);
    input_check_width(&job->input, "sample", TKS_MAX_VOCAB);
    run.args.type = job->input.info.type;
    run.args.vocab = job->vocab;
    run.args.logits_stride = job->input.info.width;
    adjustments_load(&run.adjustments, &run.args, &job->input);

    const draws_dtype dtype = draws_npy_dtype(run.draws);
    file_job_start(job, OPERATION_LIST("sample"), dtype.text, true);
    run_batches(&run);
    adjustments_free(&run.adjustments);
    meter_erase();
    if (run.invalid_rows && !job->options.quiet && (job->options.json || job->output))
        remark("note: %" PRId64 " row%s had nothing to draw, first row %" PRId64
               "; \"valid\" is false there",
               run.invalid_rows, plural(run.invalid_rows), run.first_invalid_row);
    return file_job_finish(job);
}
