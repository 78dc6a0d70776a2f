/* Writes new keys and values into a cache. */
#include "core/blocks.h"
#include "cpu/kernels.h"
#include "cpu/products/words.h"
#include "cpu/schedule.h"

enum { COPIES_PER_LOGIT = 2 /* elements that take about as long */ };

INLINE void convert_from(tks_type input_type, const void *input, tks_type type, void *row,
                         int64_t width) {
    int64_t at = 0;
    for (; at + LANES <= width; at += LANES)
        store_rounded(type, row, at, vf_load(tks_element(input, input_type, at), input_type),
                      LANES);
    if (at < width)
        store_rounded(type, row, at, vf_load_within(input, input_type, at, width), width - at);
}

INLINE void convert_row(tks_type type, void *row, tks_type input_type, const void *input,
                        int64_t width) {
    WITH_TYPE(input_type, convert_from, input, type, row, width);
}

void PER_ISA(write_row)(tks_type type, void *row, tks_type input_type, const void *input,
                        int64_t width) {
    if (type == input_type)
        memcpy(row, input, (size_t)(width * tks_element_bytes(type)));
    else if (type == TKS_Q8_0)
        PER_ISA(quantize_row)(input_type, input, width / TKS_GROUP, row);
    else
        WITH_TYPE(type, convert_row, row, input_type, input, width);
}

void PER_ISA(write_heads)(const tks_kv *cache, const tks_kv_side *side, tks_kv_place place,
                          const tks_heads *from, int64_t token) {
    for (int32_t head = 0; head < cache->kv_heads; head++) {
        const void *input = tks_head_address(from, token, head);
        PER_ISA(write_row)
        (cache->type, tks_kv_row(side, place, head), from->type, input, side->dim);
    }
}

static void append_range(const void *opaque, int64_t first, int64_t end, int64_t worker) {
    const tks_append_job *job = opaque;
    const tks_kv *cache = &job->cache;
    for (int64_t token = first; token < end; token++) {
        const tks_kv_place place = tks_place_to_append(job, token);
        if (place.page < 0) continue;
        PER_ISA(write_heads)(cache, &cache->keys, place, &job->keys, token);
        if (job->values.data)
            PER_ISA(write_heads)(cache, &cache->values, place, &job->values, token);
    }
}

tks_status PER_ISA(kv_append)(const tks_exec *exec, const tks_append_job *job) {
    const tks_kv *cache = &job->cache;
    const int64_t elements = (int64_t)cache->kv_heads * (cache->keys.dim + cache->values.dim);
    run_ranges(exec->device, job->tokens, elements / COPIES_PER_LOGIT, append_range, job);
    return TKS_OK;
}
