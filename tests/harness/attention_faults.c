/* Wrong kernels for attention, its stages, its merge and the cache's append. */
#include <math.h>

#include "faults.h"

static void change_attention(tks_attention_args *args) {
    if (fault_is("window_one_wider") && args->window && args->window < INT32_MAX && !args->ring)
        args->window++;
    if (fault_is("sees_later_tokens")) args->causal = 0;
    if (fault_is("drops_sinks")) args->sinks = NULL;
    if (fault_is("drops_softcap")) args->softcap = 0;
    if (fault_is("scales_by_values") && args->scale == TKS_ATTENTION_DEFAULT_SCALE)
        args->scale = 1 / sqrtf((float)args->cache->value_dim);
    if (fault_is("dense_page_table") && args->page_table_stride > args->page_table_width)
        args->page_table_stride = TKS_DENSE;
    if (fault_is("attends_early") && is_busy) args->scale = 0; /* as if on stale queries */
}

/* Only the first head of the first row, and only where that row is sure to be written. */
static void spoil_attention(const tks_attention_args *args) {
    if (args->batch == 0 || args->tokens == 0 || args->query_offsets) return;
    if (fault_is("inexact_lse") && args->lse) *args->lse += 3e-5f * fmaxf(1, fabsf(*args->lse));
    if (args->out_type != TKS_F32) return;
    float *out = args->out;
    if (fault_is("inexact_out")) *out *= 1.0001f;
    if (fault_is("empty_is_nan") && args->lengths && *args->lengths == 0) *out = NAN;
    if (fault_is("bits_follow_pages") && args->page_table) nudge(out);
    if (fault_is("bits_follow_drafts") && args->tokens > 1) nudge(out);
}

tks_status faulty_attention(const tks_exec *exec, tks_attention_args args) {
    change_attention(&args);
    const tks_status status = __real_tks_attention(exec, &args);
    spoil_attention(&args);
    return status;
}

tks_status faulty_attention_scores(const tks_exec *exec, tks_attention_scores_args args) {
    const tks_status status = __real_tks_attention_scores(exec, &args);
    if (args.batch == 0 || args.tokens == 0 || args.query_offsets) return status;
    if (fault_is("finite_mask") && *args.scores == -INFINITY) *args.scores = -1e30f;
    if (fault_is("inexact_scores")) *args.scores += 3e-5f;
    return status;
}

tks_status faulty_attention_apply(const tks_exec *exec, tks_attention_apply_args args) {
    if (fault_is("reads_unseen_probs") && args.window && args.window < INT32_MAX) args.window++;
    return __real_tks_attention_apply(exec, &args);
}

tks_status faulty_attention_merge(const tks_exec *exec, tks_attention_merge_args args) {
    if (fault_is("drops_last_part") && args.parts > 1) args.parts--;
    const tks_status status = __real_tks_attention_merge(exec, &args);
    if (fault_is("inexact_merge") && args.rows && args.out_type == TKS_F32)
        *(float *)args.out *= 1.00002f;
    return status;
}

tks_status faulty_kv_append(const tks_exec *exec, tks_kv_append_args args) {
    if (fault_is("narrow_slots")) args.slots_type = TKS_I32;
    if (fault_is("forgets_values")) args.values = NULL;
    return __real_tks_kv_append(exec, &args);
}
