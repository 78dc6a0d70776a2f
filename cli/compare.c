/* tokstep compare: how far other models' logits are from a base model's. The files are read side by
 * side, a batch at a time, so each is read once and any may be a pipe. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/types.h"
#include "files/meter.h"
#include "files/mirror.h"
#include "files/print.h"
#include "files/report.h"
#include "files/targets.h"

enum { MAX_FILES = 64, PROBED_ROWS = 256 };

static const char usage[] =
    "Usage: tokstep compare BASE OTHER... [--targets FILE] [OPTIONS]\n\n"
    "Says how far each OTHER file's logits are from BASE's: the KL divergence in nats, how often\n"
    "both rank the same token first, and with targets the perplexity. One file may be \"-\".\n\n"
    "  --targets FILE     a token id for each row. Row i scores target i; a row with a negative\n"
    "                     target, such as -100, is left out of every figure\n"
    "  --shift            the targets are the model's input: each row scores the next id in its\n"
    "                     sequence, and the last row is left out\n" VOCAB_USAGE FILE_OPTIONS_USAGE;

typedef struct comparison {
    file_options options;
    const char *paths[MAX_FILES], *targets_path;
    bool shift;
    int64_t vocab;
    int count;
    logits_input inputs[MAX_FILES]; /* the base is first */
    findings files[MAX_FILES];
    targets targets;
    target on;
    int64_t rows_done, ignored_rows;
    average gain_from_shift; /* in the base's log-probability, if `shift` were the opposite */
} comparison;

/* The other files take turns in `other`. */
typedef struct batch {
    int64_t capacity, rows;
    mirror base, other, kl, same_top;
    mirror targets, base_logprobs, logprobs;
} batch;

static void parse(comparison *run, int argc, char **argv) {
    for (arguments args = arguments_start(argc, argv, usage); arguments_next(&args);) {
        if (file_option(&run->options, &args) || vocab_option(&run->vocab, &args)) continue;
        if (option_value(&args, "--targets"))
            run->targets_path = args.value;
        else if (option_flag(&args, "--shift"))
            run->shift = true;
        else if (run->count < MAX_FILES)
            run->paths[run->count++] = as_operand(&args);
        else
            die("unexpected argument \"%s\": compare reads up to %d files", as_operand(&args),
                MAX_FILES);
    }
    if (run->count < 2)
        die("compare needs the base model's logits and another's; see tokstep compare --help");
    if (run->shift && !run->targets_path) die("--shift needs --targets");
}

/* The base's reading stands for all. */
static void report_preparation(void *listener, const char *stage, int64_t bytes, int64_t total) {
    if (strcmp(stage, "reading") != 0) meter_report(listener, stage, bytes, total);
}

static void check_rows(const logits_input *base, int64_t base_rows, const logits_input *other,
                       int64_t rows) {
    if (rows == base_rows || rows == TKS_UNKNOWN || base_rows == TKS_UNKNOWN) return;
    meter_erase();
    die("%s has %" PRId64 " row%s, but %s has %" PRId64 "; give the logits of the same positions",
        base->name, base_rows, plural(base_rows), other->name, rows);
}

static void check_widths(const logits_input *base, const logits_input *other) {
    const int64_t first = base->info.width, second = other->info.width;
    if (first != second)
        die("%s has a vocabulary of %" PRId64 ", but %s has %" PRId64
            "; if they share a tokenizer and the rest is padding, pass --vocab %" PRId64,
            base->name, first, other->name, second, first < second ? first : second);
}

static void open_files(comparison *run) {
    const logits_input *base = run->inputs;
    tks_tensor_options format = run->options.format;
    format.lenient = true;
    for (int i = 0; i < run->count; i++) {
        if (!run->options.quiet) format.progress.report = i ? report_preparation : meter_report;
        logits_input *input = &run->inputs[i];
        *input = input_open(run->paths[i], format);
        run->files[i].name = input->name;
        input_check_width(input, "compare", TKS_MAX_VOCAB);
        input_vocab(input, run->vocab);
        if (run->vocab == 0) check_widths(base, input);
        check_rows(base, base->info.rows, input, input->info.rows);
    }
    run->vocab = input_vocab(base, run->vocab);
    if (!run->targets_path) return;
    run->targets = targets_read(run->targets_path, base, run->vocab);
    if (base->info.rows != TKS_UNKNOWN) targets_check_count(&run->targets, base, base->info.rows);
}

static int64_t read_rows(const logits_input *input, const mirror *into, int64_t capacity) {
    int64_t count;
    input_must(input,
               tks_tensor_read(input->tensor, into->host, capacity * input->info.width, &count));
    return count / input->info.width;
}

/* The number of rows, of which `done` are read. Text must be read to its end for that. */
static int64_t count_rows(const logits_input *input, const mirror *into, int64_t done) {
    if (input->info.rows != TKS_UNKNOWN) return input->info.rows;
    while (read_rows(input, into, 1)) done++;
    return done;
}

/* Mirrors of logits count bytes, since the files' types differ. */
static int64_t bytes_of(const logits_input *input, int64_t rows) {
    return rows * input->info.width * (int64_t)tks_type_size(input->info.type);
}

static batch batch_create(const comparison *run) {
    const target *on = &run->on;
    int64_t rows = INT64_MAX, row_bytes = 0;
    for (int i = 0; i < run->count; i++) {
        const logits_input *input = &run->inputs[i];
        if (input_batch_rows(input, on) < rows) rows = input_batch_rows(input, on);
        if (i > 0 && bytes_of(input, 1) > row_bytes) row_bytes = bytes_of(input, 1);
    }
    return (batch){.capacity = rows,
                   .base = mirror_create(on, bytes_of(run->inputs, rows), 1),
                   .other = mirror_create(on, rows * row_bytes, 1),
                   .kl = mirror_create(on, rows, sizeof(float)),
                   .same_top = mirror_create(on, rows, 1),
                   .targets = mirror_create(on, rows, sizeof(int32_t)),
                   .base_logprobs = mirror_create(on, rows, sizeof(float)),
                   .logprobs = mirror_create(on, rows, sizeof(float))};
}

static void batch_destroy(batch *memory) {
    mirror *const all[] = {&memory->base,     &memory->other,   &memory->kl,
                           &memory->same_top, &memory->targets, &memory->base_logprobs,
                           &memory->logprobs};
    for (size_t i = 0; i < sizeof all / sizeof *all; i++) mirror_destroy(all[i]);
}

static void load_targets(comparison *run, const batch *memory, bool shift) {
    int32_t *ids = memory->targets.host;
    for (int64_t row = 0; row < memory->rows; row++)
        ids[row] = targets_at(&run->targets, run->rows_done + row, shift);
    mirror_upload(&memory->targets, memory->rows);
}

static const float *score(comparison *run, const batch *memory, int file, const mirror *logprobs) {
    tks_logprobs_args args;
    tks_logprobs_init(&args, sizeof args);
    args.logits = file ? memory->other.device : memory->base.device;
    args.type = run->inputs[file].info.type;
    args.logits_stride = run->inputs[file].info.width;
    args.rows = memory->rows;
    args.vocab = run->vocab;
    args.targets = memory->targets.device;
    args.logprobs = logprobs->device;
    size_t bytes;
    must(tks_logprobs_workspace(run->on.device, &args, &bytes));
    target_reserve_workspace(&run->on, bytes);
    must(tks_logprobs(&run->on.exec, &args));
    mirror_download(logprobs, memory->rows);
    return logprobs->host;
}

/* The first rows are also scored with the opposite shift, to tell if the ids are off by one. */
static void score_base(comparison *run, const batch *memory) {
    const bool probing = run->rows_done - run->ignored_rows < PROBED_ROWS;
    if (probing) {
        load_targets(run, memory, !run->shift);
        score(run, memory, 0, &memory->logprobs);
    }
    load_targets(run, memory, run->shift);
    const float *logprobs = score(run, memory, 0, &memory->base_logprobs);
    const float *opposite = memory->logprobs.host;
    const int32_t *ids = memory->targets.host;
    for (int64_t row = 0; row < memory->rows; row++) {
        run->ignored_rows += ids[row] < 0;
        if (ids[row] < 0) continue;
        average_add(&run->files->loss, -logprobs[row]);
        if (!probing || targets_at(&run->targets, run->rows_done + row, !run->shift) < 0) continue;
        const double gain = (double)opposite[row] - logprobs[row];
        if (isfinite(gain)) average_add(&run->gain_from_shift, gain);
    }
}

static void diverge(comparison *run, const batch *memory, int file) {
    const tks_tensor_info *base = &run->inputs->info, *other = &run->inputs[file].info;
    tks_compare_args args;
    tks_compare_init(&args, sizeof args);
    args.base = memory->base.device;
    args.base_type = base->type;
    args.base_stride = base->width;
    args.other = memory->other.device;
    args.other_type = other->type;
    args.other_stride = other->width;
    args.rows = memory->rows;
    args.vocab = run->vocab;
    args.kl = memory->kl.device;
    args.same_top = memory->same_top.device;
    size_t bytes;
    must(tks_compare_workspace(run->on.device, &args, &bytes));
    target_reserve_workspace(&run->on, bytes);
    must(tks_compare(&run->on.exec, &args));
    mirror_download(&memory->kl, memory->rows);
    mirror_download(&memory->same_top, memory->rows);
}

/* The kernel gives such a row a KL of 0, which would pass for a perfect match. */
static bool base_is_masked(const comparison *run, const batch *memory, int64_t row) {
    const tks_tensor_info *base = &run->inputs->info;
    for (int64_t i = 0; i < run->vocab; i++)
        if (tks_load(memory->base.host, base->type, row * base->width + i) != -INFINITY)
            return false;
    return true;
}

static void compare_file(comparison *run, const batch *memory, int file) {
    const logits_input *base = run->inputs, *input = &run->inputs[file];
    const int64_t rows = read_rows(input, &memory->other, memory->capacity);
    if (rows != memory->rows)
        check_rows(base, count_rows(base, &memory->base, run->rows_done + memory->rows), input,
                   count_rows(input, &memory->other, run->rows_done + rows));
    if (rows == 0) return;
    mirror_upload(&memory->other, bytes_of(input, rows));
    diverge(run, memory, file);
    const float *logprobs = run->targets_path ? score(run, memory, file, &memory->logprobs) : NULL;

    findings *found = &run->files[file];
    const int32_t *ids = memory->targets.host;
    const float *base_logprobs = memory->base_logprobs.host;
    const uint8_t *same_top = memory->same_top.host;
    for (int64_t row = 0; row < rows; row++) {
        if (logprobs && ids[row] < 0) continue;
        float kl = ((const float *)memory->kl.host)[row];
        if (kl == 0 && base_is_masked(run, memory, row)) kl = NAN;
        divergences_add(&found->kl, kl, run->rows_done + row);
        average_add(&found->same_top, same_top[row] && !isnan(kl));
        if (!logprobs) continue;
        average_add(&found->loss, -logprobs[row]);
        /* An infinite loss in the base would make the ratio 0, as if the other were perfect. */
        const double added = (double)base_logprobs[row] - logprobs[row];
        average_add(&found->added_loss, added == -INFINITY ? NAN : added);
    }
}

static void run_batches(comparison *run) {
    const logits_input *base = run->inputs;
    batch memory = batch_create(run);
    /* The last round has no rows, and finds any file that goes on. */
    do {
        memory.rows = read_rows(base, &memory.base, memory.capacity);
        if (memory.rows > 0) {
            mirror_upload(&memory.base, bytes_of(base, memory.rows));
            if (run->targets_path) score_base(run, &memory);
        }
        for (int file = 1; file < run->count; file++) compare_file(run, &memory, file);
        run->rows_done += memory.rows;
    } while (memory.rows > 0);
    batch_destroy(&memory);
    meter_erase();

    if (run->targets_path) targets_check_count(&run->targets, base, run->rows_done);
    if (run->rows_done == 0) die("%s has no rows to compare", base->name);
    if (run->rows_done == run->ignored_rows)
        die("%s gives no row a target, so there is nothing to compare", run->targets.name);
}

static void remark_on_doubts(const comparison *run) {
    for (int i = 0; i < run->count; i++) input_remark_on_doubts(&run->inputs[i]);
    if (!run->targets_path) return;
    targets_remark_on_doubts(&run->targets, run->inputs);
    /* A model gains several nats a token from the right alignment. Chance stays below this bar. */
    const average *gain = &run->gain_from_shift;
    if (gain->count >= 8 && average_mean(gain) > fmax(1, 4 * average_error(gain)))
        remark("note: %s predicts %s far better, so %s", run->inputs->name,
               run->shift ? "each row's own id" : "the id after each target",
               run->shift ? "the ids seem to be shifted already; drop --shift"
                          : "the ids seem to be the model's input; pass --shift");
}

int command_compare(int argc, char **argv) {
    comparison *run = must_allocate(1, sizeof *run);
    run->options.threads = TKS_ALL_THREADS;
    parse(run, argc, argv);
    open_files(run);
    run->on = target_open_for(OPERATION_LIST("compare", "logprobs"), run->options.device,
                              run->options.threads);
    run_batches(run);

    const report found = {.files = run->files,
                          .file_count = run->count,
                          .rows = run->rows_done - run->ignored_rows,
                          .ignored_rows = run->ignored_rows,
                          .vocab = run->vocab,
                          .has_targets = run->targets_path != NULL,
                          .device = &run->on.info};
    (run->options.json ? report_print_json : report_print_table)(&found);
    if (!run->options.quiet && run->options.json) report_remark_on_faults(&found);
    if (!run->options.quiet) remark_on_doubts(run);

    target_close(&run->on);
    tape_free(&run->targets.ids);
    for (int i = 0; i < run->count; i++) {
        tks_tensor_close(run->inputs[i].tensor);
        tape_free(&run->files[i].kl.all);
    }
    free(run);
    return EXIT_SUCCESS;
}
