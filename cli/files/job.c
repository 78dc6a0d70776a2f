#include "files/job.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "files/meter.h"
#include "files/print.h"

/* A batch that stays in a CPU's last cache between its read and its kernel. */
enum { BATCH_ELEMENTS = 1 << 20, NARROW_ELEMENTS = 1 << 16 };

file_job file_job_defaults(void) {
    return (file_job){.threads = TKS_ALL_THREADS, .temperature = 1.0F};
}

static float value_as_temperature(const arguments *args) {
    const float value = (float)value_as_number(args);
    if (!(value >= TKS_MIN_TEMPERATURE && value <= TKS_MAX_TEMPERATURE))
        die("%s is %s, but must be positive, from %.9g to %g", args->option, args->value,
            TKS_MIN_TEMPERATURE, TKS_MAX_TEMPERATURE);
    return value;
}

static char value_as_decimal_mark(const arguments *args) {
    if (strcmp(args->value, "point") == 0) return '.';
    if (strcmp(args->value, "comma") == 0) return ',';
    die("%s is \"%s\", but must be point or comma", args->option, args->value);
}

void file_job_argument(file_job *job, arguments *args) {
    if (option_flag(args, "--json"))
        job->json = true;
    else if (option_flag(args, "--log"))
        job->log = true;
    else if (option_flag(args, "--quiet"))
        job->quiet = true;
    else if (option_value(args, "--temperature"))
        job->temperature = value_as_temperature(args);
    else if (option_value(args, "--labels"))
        job->labels_path = args->value;
    else if (option_value(args, "--row-labels"))
        job->row_labels_path = args->value;
    else if (option_value(args, "-o") || option_value(args, "--output"))
        job->output_path = args->value;
    else if (option_value(args, "--tensor"))
        job->format.name = args->value;
    else if (option_value(args, "--decimal"))
        job->format.decimal_mark = value_as_decimal_mark(args);
    else if (option_value(args, "--skip-lines"))
        job->format.first_line = value_as_integer(args, 0, INT32_MAX) + 1;
    else if (option_value(args, "--device"))
        job->device = args->value;
    else if (option_value(args, "--threads"))
        job->threads = value_as_integer(args, 1, 1024);
    else if (!job->path)
        job->path = operand(args);
    else
        die("unexpected argument \"%s\": %s reads one file", operand(args), args->words[0]);
}

static int open_or_die(const char *path) {
    const int descriptor = open(path, O_RDONLY);
    if (descriptor < 0) die("%s: cannot open: %s", path, strerror(errno));
    return descriptor;
}

void file_job_must(const file_job *job, tks_status status) {
    if (status == TKS_OK) return;
    meter_erase();
    die("%s: %s", job->path, tks_last_error());
}

static tks_labels *load_labels(const char *path) {
    tks_labels *labels;
    if (tks_labels_load(open_or_die(path), &labels) != TKS_OK)
        die("%s: %s", path, tks_last_error());
    return labels;
}

/* Models pad their vocabulary, and tokenizers add to theirs, but only by a little. */
static void check_vocabulary(const file_job *job) {
    const int64_t count = tks_labels_count(job->labels), width = job->input.width;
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
    const bool piped = !job->path || strcmp(job->path, "-") == 0;
    if (piped) job->path = "standard input";
    if (!job->quiet) job->format.progress.report = meter_report;
    /* A copy, since the reader closes it and no later file should become standard input. */
    const int descriptor = piped ? dup(STDIN_FILENO) : open_or_die(job->path);
    file_job_must(job, tks_tensor_open(descriptor, &job->format, &job->tensor, &job->input));

    if (job->labels_path) {
        job->labels = load_labels(job->labels_path);
        check_vocabulary(job);
        tks_labels_decode_tokens(job->labels);
    }
    if (job->row_labels_path) job->row_labels = load_labels(job->row_labels_path);
    if (job->input.rows != TKS_UNKNOWN) check_captions(job, job->input.rows, true);
}

static bool is_same_file(const char *path, const char *other) {
    struct stat first, second;
    return stat(path, &first) == 0 && stat(other, &second) == 0 && S_ISREG(first.st_mode) &&
           first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

void file_job_start(file_job *job, const char *dtype, bool per_row) {
    if (per_row && job->output_path && is_same_file(job->path, job->output_path))
        die("--output is the input, %s, whose logits would be lost", job->path);
    job->on = target_open(job->device, job->threads);
    tks_shape shape = job->input.shape;
    shape.rank -= per_row;
    if (job->output_path) job->output = npy_output_open(job->output_path, dtype, &shape);
}

int64_t file_job_batch_rows(const file_job *job) {
    /* A GPU has no such cache, and pays for every copy's start. */
    const bool cpu = job->on.info.backend == TKS_BACKEND_CPU;
    int64_t rows = (cpu ? BATCH_ELEMENTS : FILE_JOB_MAX_ELEMENTS) / job->input.width;
    if (rows > BATCH_ELEMENTS) rows = BATCH_ELEMENTS;
    if (job->input.rows != TKS_UNKNOWN && rows > job->input.rows) rows = job->input.rows;
    return rows > 1 ? rows : 1;
}

int64_t file_job_read(file_job *job, void *elements, tks_type type, int64_t capacity) {
    int64_t count = 0;
    if (type == job->input.type) {
        file_job_must(job, tks_tensor_read(job->tensor, elements, capacity, &count));
        return count;
    }
    if (!job->narrow) job->narrow = must_allocate(NARROW_ELEMENTS, tks_type_size(job->input.type));
    for (int64_t piece = 1; piece > 0 && count < capacity; count += piece) {
        piece = capacity - count < NARROW_ELEMENTS ? capacity - count : NARROW_ELEMENTS;
        file_job_must(job, tks_tensor_read(job->tensor, job->narrow, piece, &piece));
        must(tks_convert((float *)elements + count, TKS_F32, job->narrow, job->input.type, piece));
    }
    return count;
}

int64_t file_job_read_rows(file_job *job, void *elements, tks_type type, int64_t capacity) {
    const int64_t width = job->input.width;
    const int64_t rows = file_job_read(job, elements, type, capacity * width) / width;
    check_captions(job, job->rows_done + rows, rows < capacity);
    return rows;
}

/* What may be fine, or may have made every result wrong. */
static void remark_on_doubts(const file_job *job) {
    if (tks_tensor_ends_abruptly(job->tensor))
        remark("note: %s has no final line break; if it was cut short, its last value is wrong",
               job->path);
    if (job->labels && tks_labels_count(job->labels) != job->input.width)
        remark("note: %s has %" PRId64 " labels for %" PRId64
               " values; they are matched from the first",
               job->labels_path, tks_labels_count(job->labels), job->input.width);
}

int file_job_finish(file_job *job) {
    meter_erase();
    if (!job->quiet) remark_on_doubts(job);
    if (job->output) {
        const bool to_stream = npy_output_close(job->output, job->rows_done);
        print_written(job, to_stream ? stderr : stdout);
    } else if (job->rows_done == 0 && !job->json) {
        print_heading(job);
    }
    target_close(&job->on);
    tks_tensor_close(job->tensor);
    tks_labels_free(job->labels);
    tks_labels_free(job->row_labels);
    free(job->narrow);
    return EXIT_SUCCESS;
}
