/* Writes new keys and values into a cache. */
#include "core/blocks.h"
#include "cpu/kernels.h"
#include "cpu/products/words.h"
#include "cpu/schedule.h"

enum { COPIES_PER_LOGIT = 2 /* elements that take about as long */ };

INLINE void convert_row(tks_type type, void *row, tks_type input_type, const void *input,
                        int64_t dim) {
    for (int64_t at = 0; at < dim; at += LANES)
        store_rounded(type, row, at, WITH_TYPE(input_type, load_within, input, at, dim),
                      min_i64(LANES, dim - at));
}

static void write_heads(const tks_kv *cache, const tks_kv_side *side, tks_kv_place place,
                        const tks_heads *from, int64_t token) {
    for (int32_t head = 0; head < cache->kv_heads; head++) {
        const void *input = tks_element(from->data, from->type, tks_head_start(from, token, head));
        void *row = tks_kv_row(side, place, head);
        if (cache->type == from->type)
            memcpy(row, input, (size_t)side->row_bytes);
        else if (cache->type == TKS_Q8_0)
            PER_ISA(quantize_row)(from->type, input, side->dim / TKS_GROUP, row);
        else
            WITH_TYPE(cache->type, convert_row, row, from->type, input, side->dim);
    }
}

static void append_range(const void *opaque, int64_t first, int64_t end, int64_t worker) {
    const tks_append_job *job = opaque;
    const tks_kv *cache = &job->cache;
    for (int64_t token = first; token < end; token++) {
        const tks_kv_place place = tks_place_to_append(job, token);
        if (place.page < 0) continue;
        write_heads(cache, &cache->keys, place, &job->keys, token);
        if (job->values.data) write_heads(cache, &cache->values, place, &job->values, token);
    }
}

tks_status PER_ISA(kv_append)(const tks_exec *exec, const tks_append_job *job) {
    const tks_kv *cache = &job->cache;
    const int64_t elements = (int64_t)cache->kv_heads * (cache->keys.dim + cache->values.dim);
    run_ranges(exec->device, job->tokens, elements / COPIES_PER_LOGIT, append_range, job);
    return TKS_OK;
}
