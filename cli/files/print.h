/* Results on standard output, as a table with bars or as JSON. */
#ifndef TKS_CLI_FILES_PRINT_H
#define TKS_CLI_FILES_PRINT_H

#include "files/job.h"

/* A row's results, or for a very long row a part of them. */
typedef struct row_result {
    const float *probs;
    const int32_t *indices; /* null: they count up from `first` */
    const float *lse;       /* may be null */
    int64_t first, count;
    bool continues;   /* another part follows */
    bool are_weights; /* `probs` are the weights of experts */
} row_result;

/* Prints the row that `rows_done` counts up to, with the heading if it is the first. */
void print_result(const file_job *job, const row_result *result);

/* The input's shape and the device. */
void print_heading(const file_job *job);

/* What went to the output file, and from which device. */
void print_written(const file_job *job, FILE *out);

/* The parts of tables and objects. A label that the vocabulary lacks has null bytes: nothing in a
 * table, and null in JSON. */
void print_quoted(FILE *out, tks_span text);
int quoted_columns(tks_span text);
void print_json_label(const tks_labels *labels, int64_t index);

/* The keys that end the current row's object, and its brace. */
void print_json_close(const file_job *job);

/* Each starts with the gap between two columns. The bar returns the columns that it took. */
void print_cell(tks_span text, int columns);
void print_probability(double value);
int print_bar(double columns);

/* Not "-nan", which the sign of a NaN would make. */
double plain(double value);
const char *plural(int64_t count);

#endif
