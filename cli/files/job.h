/* One run of a command that takes rows of logits from a file. Every function dies on failure. */
#ifndef TKS_CLI_FILES_JOB_H
#define TKS_CLI_FILES_JOB_H

#include "files/input.h"
#include "files/npy_output.h"
#include "formats/labels.h"

#define FILE_JOB_SOFTMAX_USAGE                                                                     \
    "  --temperature T    divide the logits by T first (default 1)\n"                              \
    "  --log              natural logarithms of the probabilities\n"

#define FILE_JOB_USAGE                                                                             \
    "  --labels FILE      the vocabulary: one token a line, a JSON list, vocab.json or\n"          \
    "                     tokenizer.json\n" FILE_JOB_ROWS_USAGE

#define FILE_JOB_ROWS_USAGE                                                                        \
    "  --row-labels FILE  a caption for each row: one a line, or a JSON list\n"                    \
    "  -o, --output FILE  write the results as .npy; \"-\" is standard "                           \
    "output\n" FILE_OPTIONS_USAGE "With no FILE, or \"-\", standard input is read.\n"

typedef struct file_job {
    const char *path, *labels_path, *row_labels_path, *output_path;
    file_options options;
    int64_t vocab; /* the values of each row that count; 0 stands for all until the input is open */
    float temperature;
    bool log;
    const uint64_t *seed; /* null unless the results depend on one */
    bool seed_is_fresh;   /* so only the output can tell it */

    /* From file_job_open on */
    logits_input input;
    tks_labels *labels, *row_labels; /* null if not given */
    void *narrow;                    /* 16-bit elements on their way to f32 */

    /* From file_job_start on */
    target on;
    npy_output *output; /* null if results are printed */
    int64_t rows_done;
} file_job;

file_job file_job_defaults(void);

/* Whether the current argument is one of FILE_JOB_SOFTMAX_USAGE. */
bool file_job_softmax_option(file_job *job, arguments *args);

/* Takes the current argument as one of FILE_JOB_USAGE, or as the file. */
void file_job_argument(file_job *job, arguments *args);

/* Reads the input's header and the labels. */
void file_job_open(file_job *job);

/* Opens a device that has the operations, and the output if there is one: an element of `dtype` for
 * each logit, or with `per_row` for each row. */
void file_job_start(file_job *job, const char *const *operations, const char *dtype, bool per_row);

/* Reads the next `capacity` elements, or all that are left, as the input's type or as f32. */
int64_t file_job_read(file_job *job, void *elements, tks_type type, int64_t capacity);

/* Reads whole rows, and makes sure that each has its caption. Returns 0 at the end. */
int64_t file_job_read_rows(file_job *job, void *elements, tks_type type, int64_t capacity);

/* Puts the output in place. Returns false if that was a stream, which no text may follow. */
bool file_job_conclude(file_job *job);

/* Frees everything. Destroy buffers on the device first. */
void file_job_close(file_job *job);

/* Those two, for a command with nothing more to say. Returns the exit status. */
int file_job_finish(file_job *job);

#endif
