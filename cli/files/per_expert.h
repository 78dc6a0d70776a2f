/* A file with one number for each expert, such as a router's bias. */
#ifndef TKS_CLI_FILES_PER_EXPERT_H
#define TKS_CLI_FILES_PER_EXPERT_H

#include "files/job.h"
#include "files/mirror.h"

typedef struct per_expert {
    const char *option, *path; /* null unless it was given */
    bool may_be_infinite;
    float values[TKS_ROUTE_MAX_EXPERTS];
    mirror memory;
} per_expert;

/* Whether the current argument is `option`. */
bool per_expert_option(per_expert *file, arguments *args, const char *option);

/* After file_job_open. Dies unless the file holds one row, as wide as the job's. */
void per_expert_load(per_expert *file, const file_job *job);

/* After file_job_start. Returns the values' address on the device, or null if there is no file. */
const float *per_expert_upload(per_expert *file, const file_job *job);

#endif
