/* How many tokens chose each expert, and its report. */
#ifndef TKS_CLI_FILES_LOAD_H
#define TKS_CLI_FILES_LOAD_H

#include "files/print.h"

typedef struct expert_load {
    int64_t counts[TKS_ROUTE_MAX_EXPERTS];
    int64_t choices;  /* the counts' sum */
    int64_t nan_rows; /* their choices count too, as an engine would run them */
} expert_load;

void load_add(expert_load *load, const row_result *token);

/* A histogram and its summary, or one JSON object. */
void load_print(const expert_load *load, const file_job *job);

#endif
