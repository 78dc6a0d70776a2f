/* The checks that attention shares with its stages, which are put to it in its own struct. */
#ifndef TKS_OPS_ATTENTION_H
#define TKS_OPS_ATTENTION_H

#include "ops/kv_cache.h"

/* Checks all of a whole struct but the pointers to device memory, and the limit on the span. */
tks_status tks_make_attention_job(const tks_attention_args *args, tks_attention_job *job);

/* Those that say which queries there are, and what they see. */
tks_status tks_check_sequence_pointers(const tks_attention_job *job);

static inline bool tks_has_queries(const tks_attention_job *job) {
    return job->batch > 0 && job->tokens > 0 && job->rows > 0;
}

#endif
