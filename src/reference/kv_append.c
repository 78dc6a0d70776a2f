#include "reference/backend.h"

void tks_reference_write_row(tks_type type, void *row, tks_type input_type, const void *input,
                             int64_t width) {
    if (type == TKS_Q8_0)
        for (int64_t at = 0; at < width; at += TKS_GROUP)
            tks_reference_quantize_block(type, tks_element(input, input_type, at), input_type,
                                         (uint8_t *)row + tks_column_offset(type, at));
    else
        for (int64_t i = 0; i < width; i++) tks_store(row, type, i, tks_load(input, input_type, i));
}

void tks_reference_write_heads(const tks_kv *cache, const tks_kv_side *side, tks_kv_place place,
                               const tks_heads *from, int64_t token) {
    for (int32_t head = 0; head < cache->kv_heads; head++)
        tks_reference_write_row(cache->type, tks_kv_row(side, place, head), from->type,
                                tks_head_address(from, token, head), side->dim);
}

static void append_token(const void *opaque, int64_t token) {
    const tks_append_job *job = opaque;
    const tks_kv_place place = tks_place_to_append(job, token);
    if (place.page < 0) return;
    tks_reference_write_heads(&job->cache, &job->cache.keys, place, &job->keys, token);
    if (job->values.data)
        tks_reference_write_heads(&job->cache, &job->cache.values, place, &job->values, token);
}

tks_status tks_reference_kv_append(const tks_exec *exec, const tks_append_job *job) {
    tks_reference_rows(exec, job->tokens, (int64_t)job->cache.kv_heads * job->cache.keys.dim,
                       append_token, job);
    return TKS_OK;
}
