/* The structs of attention and its relatives: their layout, their defaults, and older callers. */
#include "attention.h"
#include "structs.h"

_Static_assert(offsetof(tks_kv_cache, pages) == 56 && offsetof(tks_kv_cache, reserved) == 68 &&
                   offsetof(tks_kv_cache, values_head_stride) == 112,
               "tks_kv_cache changed");
_Static_assert(offsetof(tks_kv_append_args, slots_type) == 52 &&
                   offsetof(tks_kv_append_args, values_head_stride) == 80,
               "tks_kv_append_args changed");
_Static_assert(offsetof(tks_attention_args, lse) == 56 &&
                   offsetof(tks_attention_args, ring) == 116 &&
                   offsetof(tks_attention_args, page_table_stride) == 184,
               "tks_attention_args changed");
_Static_assert(offsetof(tks_attention_merge_args, lse) == 64 &&
                   offsetof(tks_attention_merge_args, lse_stride) == 112,
               "tks_attention_merge_args changed");
_Static_assert(offsetof(tks_attention_scores_args, softcap) == 100 &&
                   offsetof(tks_attention_scores_args, scores_head_stride) == 128,
               "tks_attention_scores_args changed");
_Static_assert(offsetof(tks_attention_apply_args, window) == 88 &&
                   offsetof(tks_attention_apply_args, out_head_stride) == 120,
               "tks_attention_apply_args changed");

typedef tks_kv_cache tks_kv_cache_args; /* the name that the macros make */

#define QUERY_DEFAULTS .batch = 1, .tokens = 1, .rows = TKS_DENSE, .causal = 1
#define SCORE_DEFAULTS                                                                             \
    .q_type = TKS_F32, .scale = TKS_ATTENTION_DEFAULT_SCALE, .q_stride = TKS_DENSE,                \
    .q_head_stride = TKS_DENSE
#define OUT_DEFAULTS .out_type = TKS_F32, .out_stride = TKS_DENSE, .out_head_stride = TKS_DENSE

static void defaults(void) {
    EXPECT_DEFAULTS(kv_cache, .pages = 1, .type = TKS_F16, .keys_page_stride = TKS_DENSE,
                    .keys_slot_stride = TKS_DENSE, .keys_head_stride = TKS_DENSE,
                    .values_page_stride = TKS_DENSE, .values_slot_stride = TKS_DENSE,
                    .values_head_stride = TKS_DENSE);
    EXPECT_DEFAULTS(kv_append, .tokens = 1, .type = TKS_F32, .slots_type = TKS_I32,
                    .keys_stride = TKS_DENSE, .keys_head_stride = TKS_DENSE,
                    .values_stride = TKS_DENSE, .values_head_stride = TKS_DENSE);
    EXPECT_DEFAULTS(attention, QUERY_DEFAULTS, SCORE_DEFAULTS, OUT_DEFAULTS,
                    .lse_stride = TKS_DENSE, .page_table_stride = TKS_DENSE);
    EXPECT_DEFAULTS(attention_scores, QUERY_DEFAULTS, SCORE_DEFAULTS, .scores_stride = TKS_DENSE,
                    .scores_head_stride = TKS_DENSE);
    EXPECT_DEFAULTS(attention_apply, QUERY_DEFAULTS, OUT_DEFAULTS, .probs_stride = TKS_DENSE,
                    .probs_head_stride = TKS_DENSE);
    EXPECT_DEFAULTS(attention_merge, .rows = 1, .outs_type = TKS_F32, .out_type = TKS_F32,
                    .outs_part_stride = TKS_DENSE, .outs_stride = TKS_DENSE,
                    .lses_part_stride = TKS_DENSE, .lses_stride = TKS_DENSE,
                    .out_stride = TKS_DENSE, .lse_stride = TKS_DENSE);
}

enum { DIM = 16 };

/* Two slots, whose keys and values are 0 and 1 in the first KV head, and 2 and 2 in the second. */
static tks_kv_cache two_slots(void) {
    void *rows = device_rows(NUMBERS(0, 2, 1, 2), DIM, TKS_F16);
    return kv_cache(rows, rows, TKS_F16, 1, 2, 2, DIM);
}

/* With the default scale, a key's score is then its number. */
static const void *quarters(void) { return device_filled(2 * DIM, 0.25f); }

static void shorter_kv_cache(size_t size) {
    SHORTER(kv_cache, size);
    args.keys = args.values = two_slots().keys;
    args.page_slots = args.kv_heads = 2, args.key_dim = args.value_dim = DIM;
    const tks_attention_args call =
        attention_args(&args, quarters(), device_filled(2 * DIM, 0), 2, 1);
    RUN(attention, &call);
    EXPECT_ROWS(call.out, DIM, 0.73105858f, 2);
    release_memory();
}

static void shorter_kv_append(size_t size) {
    SHORTER(kv_append, size);
    const tks_kv_cache cache = two_slots();
    args.cache = &cache, args.keys = quarters(), args.slots = ON_DEVICE(int32_t, 1);
    RUN(kv_append, &args);
    EXPECT(device_value(cache.keys, 2 * DIM - 1, TKS_F16) == 2);
    EXPECT(device_value(cache.keys, 4 * DIM - 1, TKS_F16) == 0.25f);
    release_memory();
}

static void shorter_attention(size_t size) {
    SHORTER(attention, size);
    const tks_kv_cache cache = two_slots();
    args.cache = &cache, args.q = quarters(), args.out = device_filled(2 * DIM, 0), args.heads = 2;
    RUN(attention, &args);
    EXPECT_ROWS(args.out, DIM, 0.73105858f, 2);
    release_memory();
}

static void shorter_attention_scores(size_t size) {
    SHORTER(attention_scores, size);
    const tks_kv_cache cache = two_slots();
    args.cache = &cache, args.q = quarters(), args.scores = device_filled(4, -1), args.heads = 2;
    RUN(attention_scores, &args);
    EXPECT_LOGS(args.scores, 0, 1, 2, 2);
    release_memory();
}

static void shorter_attention_apply(size_t size) {
    SHORTER(attention_apply, size);
    const tks_kv_cache cache = two_slots();
    args.cache = &cache, args.probs = ON_DEVICE(float, 1, 2, 3, 4), args.heads = 2;
    args.out = device_filled(2 * DIM, 0);
    RUN(attention_apply, &args);
    EXPECT_ROWS(args.out, DIM, 2, 14);
    release_memory();
}

static void shorter_attention_merge(size_t size) {
    SHORTER(attention_merge, size);
    args.outs = ON_DEVICE(float, 0, 2, 1, 2), args.lses = ON_DEVICE(float, 0, 1);
    args.out = device_filled(3, 0), args.parts = args.dim = 2;
    RUN(attention_merge, &args);
    EXPECT_ROWS(args.out, 1, 0.73105858f, 2, 0);
    release_memory();
}

void attention_structs(void) {
    defaults();
    EVERY_SIZE(kv_cache, pages);
    EVERY_SIZE(kv_append, tokens);
    EVERY_SIZE(attention, batch);
    EVERY_SIZE(attention_scores, batch);
    EVERY_SIZE(attention_apply, batch);
    EVERY_SIZE(attention_merge, rows);
}
