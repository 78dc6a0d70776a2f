/* The checks that attention shares with its stages, which are put to it in its own struct. */
#ifndef TKS_OPS_ATTENTION_H
#define TKS_OPS_ATTENTION_H

#include "ops/kv_cache.h"

/* Checks all of a whole struct but the pointers to device memory, and the limit on the span. */
tks_status tks_make_attention_job(const tks_device *device, const tks_attention_args *args,
                                  tks_attention_job *job);

/* Those that say which queries there are, and what they see. */
tks_status tks_check_sequence_pointers(const tks_attention_job *job);

/* The fields that tks_advance shares. A workspace query makes only the checks without pointers. */
tks_status tks_resolve_rows(int64_t batch, int64_t tokens, int64_t *rows, int64_t most);
tks_status tks_resolve_page_table(int64_t batch, int64_t page_slots, int64_t width,
                                  int64_t *stride);
tks_status tks_check_dense_rows(const int32_t *query_offsets, int64_t batch, int64_t tokens,
                                int64_t rows);
tks_status tks_check_table_width(const int32_t *page_table, bool has_width);

static inline bool tks_has_queries(const tks_attention_job *job) {
    return job->batch > 0 && job->tokens > 0 && job->rows > 0;
}

#endif
