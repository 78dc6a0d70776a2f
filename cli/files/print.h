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
    bool continues; /* another part follows */
} row_result;

/* Prints the row that `rows_done` counts up to, with the heading if it is the first. */
void print_result(const file_job *job, const row_result *result);

/* The input's shape and the device. */
void print_heading(const file_job *job);

/* What went to the output file, and from which device. */
void print_written(const file_job *job, FILE *out);

#endif
