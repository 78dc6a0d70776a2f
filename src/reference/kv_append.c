#include "reference/backend.h"

static void write_heads(const tks_kv *cache, const tks_kv_side *side, tks_kv_place place,
                        const tks_heads *from, int64_t token) {
    for (int32_t head = 0; head < cache->kv_heads; head++) {
        const void *input = tks_element(from->data, from->type, tks_head_start(from, token, head));
        uint8_t *row = (uint8_t *)tks_kv_row(side, place, head);
        if (cache->type == TKS_Q8_0)
            for (int64_t block = 0; block < side->dim / TKS_GROUP; block++)
                tks_reference_quantize_block(TKS_Q8_0,
                                             tks_element(input, from->type, block * TKS_GROUP),
                                             from->type, row + block * TKS_Q8_0_BYTES);
        else
            for (int i = 0; i < side->dim; i++)
                tks_store(row, cache->type, i, tks_load(input, from->type, i));
    }
}

static void append_token(const void *opaque, int64_t token) {
    const tks_append_job *job = opaque;
    const tks_kv_place place = tks_place_to_append(job, token);
    if (place.page < 0) return;
    write_heads(&job->cache, &job->cache.keys, place, &job->keys, token);
    if (job->values.data) write_heads(&job->cache, &job->cache.values, place, &job->values, token);
}

tks_status tks_reference_kv_append(const tks_exec *exec, const tks_append_job *job) {
    tks_reference_rows(exec, job->tokens, (int64_t)job->cache.kv_heads * job->cache.keys.dim,
                       append_token, job);
    return TKS_OK;
}
