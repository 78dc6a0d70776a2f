/* Files of logits or ids, and the options that every command which reads them has. Every function
 * dies on failure. */
#ifndef TKS_CLI_FILES_INPUT_H
#define TKS_CLI_FILES_INPUT_H

#include <sys/types.h>

#include "cli.h"
#include "formats/ids.h"

/* The most elements of one file in memory at once. */
#define INPUT_MAX_ELEMENTS TKS_MAX_VOCAB

#define VOCAB_USAGE                                                                                \
    "  --vocab N          use only the first N values of each row: the rest is padding\n"

#define FILE_OPTIONS_USAGE                                                                         \
    "  --json             one object a line, in place of the table\n"                              \
    "  --tensor NAME      which tensor of a safetensors file; or name the file as FILE:NAME\n"     \
    "  --decimal MARK     \"point\" or \"comma\", for text that could be read both ways\n"         \
    "  --skip-lines N     ignore the first N lines of text\n"                                      \
    "  --device NAME      see tokstep devices (default: the best that has the operation)\n"        \
    "  --threads N        CPU threads (default: all)\n"                                            \
    "  --quiet            no progress and no notes on standard error\n\n"                          \
    "A file is .npy, safetensors or text, told by its content. The last dimension of logits is\n"  \
    "the vocabulary, and all others make rows.\n"

typedef struct file_options {
    const char *device;
    int64_t threads;
    bool json, quiet;
    tks_tensor_options format;
} file_options;

/* Whether the current argument is one of FILE_OPTIONS_USAGE, or of VOCAB_USAGE. */
bool file_option(file_options *options, arguments *args);
bool vocab_option(int64_t *vocab, arguments *args);

int open_or_die(const char *path);

typedef struct logits_input {
    const char *name; /* for messages */
    tks_tensor *tensor;
    tks_tensor_info info;
    dev_t file_system; /* with the next, tells the file under any name */
    ino_t file_number;
} logits_input;

/* `path` may be "-" for standard input, or FILE:NAME for a tensor of a safetensors file. */
logits_input input_open(const char *path, tks_tensor_options format);

/* Dies with the input's name and the reader's message unless the status is TKS_OK. */
void input_must(const logits_input *input, tks_status status);

void input_check_width(const logits_input *input, const char *command, int64_t limit);

/* The value of --vocab if the rows have as many, or their width if it is 0. */
int64_t input_vocab(const logits_input *input, int64_t wanted);

/* Whether writing to `path` would replace the input. */
bool input_is_at(const logits_input *input, const char *path);

/* How many rows to take at a time. */
int64_t input_batch_rows(const logits_input *input, const target *on);

/* Once all is read: a note if the file may have been cut short. */
void input_remark_on_doubts(const logits_input *input);

/* Reads a whole file of ids. Returns whether it is a column of text, and so a single list. */
bool input_read_ids(const char *path, tks_id_sink sink);

/* "standard input" for "-". */
const char *input_name(const char *path);

#endif
