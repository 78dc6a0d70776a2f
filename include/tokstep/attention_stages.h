/* Attention in three stages, for those who need the probabilities: tks_attention_scores, then
 * tks_softmax over each row of `page_slots` scores, then tks_attention_apply.
 *
 * The cache is dense: sequence b has page b, of up to TKS_ATTENTION_MAX_SPAN slots. A field means
 * what it does in tks_attention_args, and the rules there for unseen slots, for NaN and for the
 * same bits hold for each stage.
 */
#ifndef TOKSTEP_ATTENTION_STAGES_H
#define TOKSTEP_ATTENTION_STAGES_H

#include <tokstep/attention.h>

/* A position that a query does not see gets -inf. The cache's `values` may be null.
 *
 * Error: 1e-5 * max(1, A / 8), where A is |scale| * sum of |q[j] * key[j]|, and a subnormal f16 key
 * counts as 2^-14. */
typedef struct tks_attention_scores_args {
    size_t size;
    const tks_kv_cache *cache;
    const void *q; /* [rows, heads, key_dim] */
    float *scores; /* [rows, heads, page_slots] */
    int64_t heads;
    int64_t batch;

    tks_type q_type;
    int32_t causal;
    const int32_t *lengths;
    int64_t tokens;
    const int32_t *query_offsets;
    int64_t rows;
    int64_t window;
    float scale;
    float softcap;

    int64_t q_stride;
    int64_t q_head_stride;
    int64_t scores_stride;
    int64_t scores_head_stride;
} tks_attention_scores_args;

TKS_API void tks_attention_scores_init(tks_attention_scores_args *args, size_t size);

/* Checks all but the pointers to device memory, which may be null. */
TKS_API tks_status tks_attention_scores_workspace(const tks_device *device,
                                                  const tks_attention_scores_args *args,
                                                  size_t *bytes);

TKS_API tks_status tks_attention_scores(const tks_exec *exec,
                                        const tks_attention_scores_args *args);

/* out = sum of probs[i] * value[i] over the positions that a query sees; the other `probs` may hold
 * anything. They need not be positive or sum to 1. The cache's `keys` may be null.
 *
 * Error before `out` is rounded: 1e-5 * sum of |probs[i] * value[i]|, where each of `probs` counts
 * as at least 1e-6 of the largest. That holds while the largest is from 1e-30 to 1e30. */
typedef struct tks_attention_apply_args {
    size_t size;
    const tks_kv_cache *cache;
    const float *probs; /* [rows, heads, page_slots] */
    void *out;          /* [rows, heads, value_dim] */
    int64_t heads;
    int64_t batch;

    tks_type out_type;
    int32_t causal;
    const int32_t *lengths;
    int64_t tokens;
    const int32_t *query_offsets;
    int64_t rows;
    int64_t window;

    int64_t probs_stride;
    int64_t probs_head_stride;
    int64_t out_stride;
    int64_t out_head_stride;
} tks_attention_apply_args;

TKS_API void tks_attention_apply_init(tks_attention_apply_args *args, size_t size);

/* Checks all but the pointers to device memory, which may be null. */
TKS_API tks_status tks_attention_apply_workspace(const tks_device *device,
                                                 const tks_attention_apply_args *args,
                                                 size_t *bytes);

TKS_API tks_status tks_attention_apply(const tks_exec *exec, const tks_attention_apply_args *args);

#endif
