/* The arguments of attention and its relatives, and the arrays that their tests spell out. */
#include <inttypes.h>

#include "attention.h"

const tks_type cache_types[4] = {TKS_F32, TKS_F16, TKS_BF16, TKS_Q8_0};

tks_kv_cache kv_cache(void *keys, void *values, tks_type type, int64_t pages, int64_t page_slots,
                      int64_t kv_heads, int64_t dim) {
    tks_kv_cache cache;
    tks_kv_cache_init(&cache, sizeof cache);
    cache.keys = keys, cache.values = values, cache.type = type;
    cache.pages = pages, cache.page_slots = page_slots, cache.kv_heads = kv_heads;
    cache.key_dim = cache.value_dim = dim;
    return cache;
}

tks_kv_append_args kv_append_args(const tks_kv_cache *cache, const void *keys, const void *values,
                                  const void *slots, int64_t tokens) {
    tks_kv_append_args args;
    tks_kv_append_init(&args, sizeof args);
    args.cache = cache, args.keys = keys, args.values = values;
    args.slots = slots, args.tokens = tokens;
    return args;
}

tks_attention_args attention_args(const tks_kv_cache *cache, const void *q, void *out,
                                  int64_t heads, int64_t batch) {
    tks_attention_args args;
    tks_attention_init(&args, sizeof args);
    args.cache = cache, args.q = q, args.out = out, args.heads = heads, args.batch = batch;
    return args;
}

tks_attention_merge_args attention_merge_args(const void *outs, const float *lses, void *out,
                                              int64_t parts, int64_t rows, int64_t dim) {
    tks_attention_merge_args args;
    tks_attention_merge_init(&args, sizeof args);
    args.outs = outs, args.lses = lses, args.out = out;
    args.parts = parts, args.rows = rows, args.dim = dim;
    return args;
}

#define TAKE_QUERIES(stage, fused)                                                                 \
    ((stage).cache = (fused)->cache, (stage).heads = (fused)->heads,                               \
     (stage).batch = (fused)->batch, (stage).causal = (fused)->causal,                             \
     (stage).lengths = (fused)->lengths, (stage).tokens = (fused)->tokens,                         \
     (stage).query_offsets = (fused)->query_offsets, (stage).rows = (fused)->rows,                 \
     (stage).window = (fused)->window)

tks_attention_scores_args scores_stage(const tks_attention_args *fused, float *scores) {
    tks_attention_scores_args args;
    tks_attention_scores_init(&args, sizeof args);
    TAKE_QUERIES(args, fused);
    args.q = fused->q, args.q_type = fused->q_type, args.scores = scores;
    args.q_stride = fused->q_stride, args.q_head_stride = fused->q_head_stride;
    args.scale = fused->scale, args.softcap = fused->softcap;
    return args;
}

tks_attention_apply_args apply_stage(const tks_attention_args *fused, const float *probs) {
    tks_attention_apply_args args;
    tks_attention_apply_init(&args, sizeof args);
    TAKE_QUERIES(args, fused);
    args.probs = probs, args.out = fused->out, args.out_type = fused->out_type;
    args.out_stride = fused->out_stride, args.out_head_stride = fused->out_head_stride;
    return args;
}

void *device_rows(const float *numbers, int64_t count, int64_t width, tks_type type) {
    const size_t block_bytes = tks_block_bytes(type);
    const int64_t row_blocks = width / tks_block_width(type);
    const size_t bytes = (size_t)(count * row_blocks) * block_bytes;
    char *rows = memset(must_allocate(bytes, 1), 1, bytes);
    for (int64_t block = 0; block < count * row_blocks; block++)
        must(tks_convert(rows + (size_t)block * block_bytes, type == TKS_Q8_0 ? TKS_F16 : type,
                         &numbers[block / row_blocks], TKS_F32, 1));
    void *address = device_copy(rows, bytes);
    free(rows);
    return address;
}

float *device_filled(int64_t count, float value) { return device_rows(&value, 1, count, TKS_F32); }

static bool is_close(float got, float expected, float least) {
    if (isnan(expected)) return isnan(got);
    if (isinf(expected)) return got == expected;
    return fabsf(got - expected) <= 1e-5f * fmaxf(least, fabsf(expected));
}

bool rows_are(const void *array, int64_t width, float least, const float *expected, int64_t count) {
    float *got = must_allocate((size_t)(count * width), sizeof *got);
    device_read(got, array, (size_t)(count * width) * sizeof *got);
    int64_t i = 0;
    while (i < count * width && is_close(got[i], expected[i / width], least)) i++;
    if (i < count * width && failures < MAX_PRINTED_FAILURES)
        printf("row %" PRId64 " holds %.9g at %" PRId64 " of %" PRId64 ", not %.9g\n", i / width,
               got[i], i % width, width, expected[i / width]);
    free(got);
    return i == count * width;
}
