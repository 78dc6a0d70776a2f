/* Attention and its relatives, with every operand against a forbidden page. A dense cache holds
 * only the slots that are seen, so reading any other faults too. */
#include "attention.h"
#include "check/blocks.h"
#include "pages.h"

typedef struct shape {
    tks_type type, float_type;
    int64_t kv_heads, heads, key_dim, value_dim, tokens;
    int32_t length, window;
} shape;

/* A cache's memory starts at slot `first`, and tks_kv_append fills it. */
static tks_kv_cache filled_cache(const float *values, const shape *of, int64_t first, int64_t end) {
    const int64_t slots = end - first, rows = slots * of->kv_heads;
    const void *keys = start_with(values, rows * of->key_dim, of->float_type);
    const size_t key_bytes = blocks_bytes(of->type, of->key_dim);
    const size_t value_bytes = blocks_bytes(of->type, of->value_dim);
    tks_kv_cache cache = kv_cache(operand_of(rows, key_bytes), operand_of(rows, value_bytes),
                                  of->type, 1, slots, of->kv_heads, of->key_dim);
    cache.value_dim = of->value_dim;
    tks_kv_append_args args =
        kv_append_args(&cache, keys, values_of(values + 1, rows * of->value_dim, of->float_type),
                       integers_of(slots, 0, 1), slots);
    args.type = of->float_type;
    EXPECT_RUNS(kv_append, &args);
    args.slots = integers_of(2, -1, (int32_t)slots + 1), args.tokens = slots > 1 ? 2 : 1;
    EXPECT_RUNS(kv_append, &args);
    cache.keys = (char *)cache.keys - (size_t)(first * of->kv_heads) * key_bytes;
    cache.values = (char *)cache.values - (size_t)(first * of->kv_heads) * value_bytes;
    return cache;
}

static tks_attention_args queries(const float *values, const shape *of, const tks_kv_cache *cache) {
    const int64_t count = of->tokens * of->heads;
    tks_attention_args args = attention_args(
        cache, values_of(values + 2, count * of->key_dim, of->float_type),
        operand_of(count * of->value_dim, tks_type_size(of->float_type)), of->heads, 1);
    args.q_type = args.out_type = of->float_type;
    args.lse = floats_of(count, NAN), args.sinks = floats_of(of->heads, 0);
    args.lengths = integers_of(1, of->length, 0), args.window = of->window;
    args.tokens = args.rows = of->tokens;
    args.query_offsets = integers_of(2, 0, (int32_t)of->tokens);
    if (of->length % 2) args.tokens = TKS_ATTENTION_MAX_TOKENS;
    return args;
}

static void dense(const float *values, const shape *of) {
    const int64_t span = of->window + of->tokens - 1, count = of->tokens * of->heads;
    const int64_t first = of->window && of->length > span ? of->length - span : 0;
    tks_kv_cache cache = filled_cache(values, of, first, of->length);
    cache.page_slots = of->length + of->length % 3 * 50;
    const tks_attention_args fused = queries(values, of, &cache);
    EXPECT_RUNS(attention, &fused);
    EXPECT(fused.lse[count - 1] >= 0);
    const tks_attention_scores_args scores =
        scores_stage(&fused, floats_of(count * cache.page_slots, NAN));
    EXPECT_RUNS(attention_scores, &scores);
    EXPECT(isfinite(scores.scores[(count - 1) * cache.page_slots + of->length - 1]));
    const tks_attention_apply_args apply = apply_stage(&fused, scores.scores);
    EXPECT_RUNS(attention_apply, &apply);
}

/* The table runs from one past the last page down to -1, and the length fills it or passes it. */
static void paged(const float *values, const shape *of, int64_t page_slots) {
    const int32_t pages = (int32_t)(of->length / page_slots + 1);
    tks_kv_cache cache = filled_cache(values, of, 0, pages * page_slots);
    cache.pages = pages, cache.page_slots = page_slots;
    tks_attention_args args = queries(values, of, &cache);
    args.page_table = integers_of(pages + 2, pages, -1), args.page_table_width = pages + 2;
    args.lengths = integers_of(1, (int32_t)((pages + 2) * page_slots + of->length), 0);
    args.ring = of->window > 0 && of->window + args.tokens <= pages * page_slots;
    EXPECT_RUNS(attention, &args);
    EXPECT(args.lse[0] >= 0);
}

static void merge(const float *values, int64_t dim, tks_type type) {
    const int64_t parts = 1 + dim % 7, rows = 1 + dim % 3;
    const void *outs = start_with(values, parts * rows * dim, type);
    tks_attention_merge_args args =
        attention_merge_args(outs, floats_of(parts * rows, 0),
                             operand_of(rows * dim, tks_type_size(type)), parts, rows, dim);
    args.outs_type = args.out_type = type, args.lse = floats_of(rows, NAN);
    EXPECT_RUNS(attention_merge, &args);
    EXPECT(args.lse[rows - 1] >= 0);
}

void attention_pages(const float *values) {
    static const int64_t dims[] = {8, 24, 40, 64, 80, 96, 128, 256, 576};
    static const int64_t page_slots[] = {1, 3, 16, 17};
    random_state random = {7};
    for (int turn = 0; turn < 160; turn++) {
        shape of = {.type = cache_types[turn % COUNT_OF(cache_types)]};
        of.float_type = all_types[turn % COUNT_OF(all_types)];
        const int64_t block = tks_block_width(of.type);
        of.key_dim = (RANDOM_CHOICE(&random, dims) + block - 1) / block * block;
        of.value_dim = (RANDOM_CHOICE(&random, dims) + block - 1) / block * block;
        if (random_one_in(&random, 2)) of.value_dim = of.key_dim;
        of.kv_heads = random_size(&random, 2);
        of.heads = of.kv_heads * random_size(&random, 9);
        of.tokens = random_size(&random, 5);
        of.length = (int32_t)random_size(&random, 40000 / (of.key_dim + of.value_dim));
        if (random_one_in(&random, 2)) of.window = (int32_t)random_size(&random, of.length);
        dense(values, &of);
        paged(values, &of, RANDOM_CHOICE(&random, page_slots));
        merge(values, turn + 1, of.float_type);
    }
}
