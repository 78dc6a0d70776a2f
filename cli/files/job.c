#include "files/job.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "files/meter.h"
#include "files/print.h"

enum { NARROW_ELEMENTS = 1 << 16 };

file_job file_job_defaults(void) {
    return (file_job){.options.threads = TKS_ALL_THREADS, .temperature = 1.0F};
}

bool file_job_softmax_option(file_job *job, arguments *args) {
    if (option_flag(args, "--log"))
        job->log = true;
    else if (option_value(args, "--temperature"))
        job->temperature = value_as_float(args, TKS_MIN_TEMPERATURE, TKS_MAX_TEMPERATURE,
                                          "positive, from 1.2e-38 to 1e30");
    else
        return false;
    return true;
}

void file_job_argument(file_job *job, arguments *args) {
    if (file_option(&job->options, args)) return;
    if (option_value(args, "--labels"))
        job->labels_path = args->value;
    else if (option_value(args, "--row-labels"))
        job->row_labels_path = args->value;
    else if (option_value(args, "-o") || option_value(args, "--output"))
        job->output_path = args->value;
    else if (!job->path)
        job->path = as_operand(args);
    else
        die("unexpected argument \"%s\": %s reads one file", as_operand(args), args->words[0]);
}

static tks_labels *load_labels(const char *path) {
    tks_labels *labels;
    if (tks_labels_load(open_or_die(path), &labels) != TKS_OK)
        die("%s: %s", path, tks_last_error());
    return labels;
}

/* Models pad their vocabulary, and tokenizers add to theirs, but only by a little. */
static void check_vocabulary(const file_job *job) {
    const int64_t count = tks_labels_count(job->labels), width = job->vocab;
    if (imaxabs(count - width) > width / 8)
        die("%s has %" PRId64 " labels, but the rows of %s have %" PRId64 " values",
            job->labels_path, count, job->path, width);
}

static void check_captions(const file_job *job, int64_t rows, bool all) {
    if (!job->row_labels) return;
    const int64_t count = tks_labels_count(job->row_labels);
    if (rows == count || (rows < count && !all)) return;
    meter_erase();
    die("%s has %" PRId64 " labels, but %s has %s%" PRId64 " row%s", job->row_labels_path, count,
        job->path, all ? "" : "at least ", rows, rows == 1 ? "" : "s");
}

void file_job_open(file_job *job) {
    if (job->output_path && (job->labels_path || job->row_labels_path))
        die("a .npy file has no place for labels; drop --output, or --labels and --row-labels");
    if (!job->path && isatty(STDIN_FILENO))
        die("no input: name a file, pipe one in, or give \"-\" and type the rows");
    if (!job->options.quiet) job->options.format.progress.report = meter_report;
    job->input = input_open(job->path ? job->path : "-", job->options.format);
    job->path = job->input.name;
    job->vocab = input_vocab(&job->input, job->vocab);

    if (job->labels_path) {
        job->labels = load_labels(job->labels_path);
        check_vocabulary(job);
        tks_labels_decode_tokens(job->labels);
    }
    if (job->row_labels_path) job->row_labels = load_labels(job->row_labels_path);
    if (job->input.info.rows != TKS_UNKNOWN) check_captions(job, job->input.info.rows, true);
}

void file_job_start(file_job *job, const char *const *operations, const char *dtype, bool per_row) {
    if (per_row && job->output_path && input_is_at(&job->input, job->output_path))
        die("--output is the input, %s, whose logits would be lost", job->path);
    job->on = target_open_for(operations, job->options.device, job->options.threads);
    tks_shape shape = job->input.info.shape;
    shape.rank -= per_row;
    if (job->output_path) job->output = npy_output_open(job->output_path, dtype, &shape);
}

int64_t file_job_read(file_job *job, void *elements, tks_type type, int64_t capacity) {
    int64_t count = 0;
    if (type == job->input.info.type) {
        input_must(&job->input, tks_tensor_read(job->input.tensor, elements, capacity, &count));
        return count;
    }
    if (!job->narrow)
        job->narrow = must_allocate(NARROW_ELEMENTS, tks_type_size(job->input.info.type));
    for (int64_t piece = 1; piece > 0 && count < capacity; count += piece) {
        piece = capacity - count < NARROW_ELEMENTS ? capacity - count : NARROW_ELEMENTS;
        input_must(&job->input, tks_tensor_read(job->input.tensor, job->narrow, piece, &piece));
        must(tks_convert((float *)elements + count, TKS_F32, job->narrow, job->input.info.type,
                         piece));
    }
    return count;
}

int64_t file_job_read_rows(file_job *job, void *elements, tks_type type, int64_t capacity) {
    const int64_t width = job->input.info.width;
    const int64_t rows = file_job_read(job, elements, type, capacity * width) / width;
    check_captions(job, job->rows_done + rows, rows < capacity);
    return rows;
}

/* What may be fine, or may have made every result wrong. */
static void remark_on_doubts(const file_job *job) {
    input_remark_on_doubts(&job->input);
    if (job->labels && tks_labels_count(job->labels) != job->vocab)
        remark("note: %s has %" PRId64 " labels for %" PRId64
               " values; they are matched from the first",
               job->labels_path, tks_labels_count(job->labels), job->vocab);
}

bool file_job_conclude(file_job *job) {
    meter_erase();
    if (!job->options.quiet) remark_on_doubts(job);
    if (job->output) {
        const bool to_stream = npy_output_close(job->output, job->rows_done);
        print_written(job, to_stream ? stderr : stdout);
        return !to_stream;
    }
    if (job->rows_done == 0 && !job->options.json) print_heading(job);
    return true;
}

void file_job_close(file_job *job) {
    target_close(&job->on);
    tks_tensor_close(job->input.tensor);
    tks_labels_free(job->labels);
    tks_labels_free(job->row_labels);
    free(job->narrow);
}

int file_job_finish(file_job *job) {
    file_job_conclude(job);
    file_job_close(job);
    return EXIT_SUCCESS;
}
