/* The refusals of attention, its stages, the merge and the cache's append. */
#include "attention.h"
#include "refusals.h"

enum { SLOTS = 2, KV_HEADS = 2, HEADS = 4, VALUES = 128, INPUT = 256, OUTPUT = 512, LSE = 832 };

static tks_kv_cache cache; /* each good call starts it afresh */
static const int32_t *numbers;

static tks_attention_args good_attention(void) {
    cache = kv_cache(memory, memory + VALUES, TKS_F16, ROWS, SLOTS, KV_HEADS, WIDTH);
    return attention_args(&cache, memory + INPUT, memory + OUTPUT, HEADS, ROWS);
}

static tks_attention_scores_args good_attention_scores(void) {
    const tks_attention_args fused = good_attention();
    return scores_stage(&fused, fused.out);
}

static tks_attention_apply_args good_attention_apply(void) {
    const tks_attention_args fused = good_attention();
    return apply_stage(&fused, fused.q);
}

static tks_kv_append_args good_kv_append(void) {
    return kv_append_args(good_attention().cache, memory + INPUT, memory + OUTPUT, numbers, ROWS);
}

static tks_attention_merge_args good_attention_merge(void) {
    tks_attention_merge_args args =
        attention_merge_args(memory, (float *)(memory + INPUT), memory + OUTPUT, 2, ROWS, WIDTH);
    args.lse = (float *)(memory + LSE);
    return args;
}

/* All four operations read the cache with one function, so attention tries the rest of it. */
#define BAD_CACHES(name)                                                                           \
    do {                                                                                           \
        BAD_CALLS(name);                                                                           \
        BAD_SHAPE(name, args.cache = NULL, "cache is null");                                       \
        BAD_SHAPE(name, cache.size = 0, "tks_kv_cache.size is 0");                                 \
        BAD_SHAPE(name, cache.key_dim = 12, "cache.key_dim is 12");                                \
    } while (0)

#define BAD_SIDE(name, side)                                                                       \
    do {                                                                                           \
        INVALID(name, cache.side = NULL, "cache." #side " is null");                               \
        INVALID(name, cache.side = memory + 1, "but must be aligned to 2 bytes");                  \
        INVALID(name, (cache.type = TKS_F32, cache.side = odd_address()),                          \
                "cache." #side " is 0x");                                                          \
    } while (0)

static void use_q8_0(void) { cache.type = TKS_Q8_0, cache.key_dim = cache.value_dim = 32; }

static void cache_refusals(void) {
    REFUSES(attention, cache.size += 8, TKS_UNSUPPORTED, "from a newer header");
    BAD_SHAPE(attention, cache.size = offsetof(tks_kv_cache, value_dim), "size is 48, but must");
    REFUSES(attention, cache.type = TKS_Q4_0, TKS_UNSUPPORTED,
            "cache.type is 2, but must be TKS_F32, TKS_F16, TKS_BF16 or TKS_Q8_0");
    BAD_SHAPE(attention, cache.type = 1000, "cache.type is 1000");
    BAD_SHAPE(attention, cache.pages = -1, "cache.pages is -1, but must be from 0 to 2147483647");
    BAD_SHAPE(attention, cache.page_slots = 0, "cache.page_slots is 0, but must be from 1 to 21");
    BAD_SHAPE(attention, cache.kv_heads = 0, "cache.kv_heads is 0, but must be from 1 to 1024");
    BAD_SHAPE(attention, cache.key_dim = 0,
              "cache.key_dim is 0, but for f16 must be a multiple of 8 from 8 to 576");
    BAD_SHAPE(attention, cache.value_dim = 584, "cache.value_dim is 584");
    BAD_SHAPE(attention, (use_q8_0(), cache.value_dim = 80),
              "cache.value_dim is 80, but for q8_0 must be a multiple of 32 from 32 to 576");
    BAD_SHAPE(attention, cache.reserved = 1, "cache.reserved is 1");
    BAD_SHAPE(attention, cache.pages = cache.page_slots = TKS_MAX_ROWS,
              "cache.keys_page_stride is");
#define BAD_CACHE_STRIDE(field)                                                                    \
    BAD_SHAPE(attention, cache.field = -INT64_MAX, "cache." #field " is -9223372036854775807");    \
    BAD_SHAPE(attention, (use_q8_0(), cache.field = -35),                                          \
              #field " is -35, but for q8_0 must be even")
    BAD_CACHE_STRIDE(keys_page_stride);
    BAD_CACHE_STRIDE(keys_slot_stride);
    BAD_CACHE_STRIDE(keys_head_stride);
    BAD_CACHE_STRIDE(values_page_stride);
    BAD_CACHE_STRIDE(values_slot_stride);
    BAD_CACHE_STRIDE(values_head_stride);
}

/* The fields that attention shares with both stages. */
#define BAD_QUERIES(name)                                                                          \
    do {                                                                                           \
        BAD_CACHES(name);                                                                          \
        BAD_SHAPE(name, args.heads = 0, "heads is 0, but must be from 1 to 1024");                 \
        BAD_SHAPE(name, args.heads = 3,                                                            \
                  "heads is 3, but must be a multiple of cache.kv_heads, 2");                      \
        BAD_SHAPE(name, args.batch = -1, "batch is -1, but must be from 0 to 65536");              \
        BAD_SHAPE(name, args.batch = 3, "batch is 3, but cache.pages is 2");                       \
        BAD_SHAPE(name, args.tokens = 17, "tokens is 17, but must be from 0 to 16");               \
        BAD_SHAPE(name, args.rows = -1, "rows is -1, but must be from 0 to 2147483647");           \
        BAD_SHAPE(name, args.causal = 2, "causal is 2");                                           \
        BAD_SHAPE(name, args.window = -1, "window is -1, but must be from 0 to 2147483647");       \
        INVALID(name, args.rows = 1,                                                               \
                "rows is 1, but without query_offsets must be batch * tokens, 2");                 \
        INVALID(name, args.lengths = odd_address(), "lengths is 0x");                              \
        INVALID(name, args.query_offsets = odd_address(), "query_offsets is 0x");                  \
    } while (0)

/* Those that it shares with the first. */
#define BAD_SCORING(name)                                                                          \
    do {                                                                                           \
        BAD_SHAPE(name, args.q_type = TKS_Q8_0, "q_type is 8");                                    \
        BAD_SHAPE(name, args.scale = -INFINITY, "scale is -inf, but must be finite");              \
        BAD_SHAPE(name, args.scale = NAN, "scale is nan");                                         \
        BAD_SHAPE(name, args.softcap = -1, "softcap is -1, but must be 0, or from 1e-30 to 1e30"); \
        BAD_SHAPE(name, args.softcap = 1e-31f, "softcap is 1e-31");                                \
        BAD_SHAPE(name, args.softcap = 1e31f, "softcap is 1e+31");                                 \
        BAD_SHAPE(name, args.softcap = NAN, "softcap is nan");                                     \
        BAD_STRIDE(name, q_stride);                                                                \
        BAD_STRIDE(name, q_head_stride);                                                           \
        BAD_POINTER(name, q);                                                                      \
        BAD_SIDE(name, keys);                                                                      \
    } while (0)

/* Those that it shares with the last. */
#define BAD_OUTPUT(name)                                                                           \
    do {                                                                                           \
        BAD_SHAPE(name, args.out_type = TKS_I32, "out_type is 26");                                \
        BAD_STRIDE(name, out_stride);                                                              \
        BAD_STRIDE(name, out_head_stride);                                                         \
        BAD_SHAPE(name, args.out_head_stride = 7, "out_head_stride is 7, so parts of 8 would ov"); \
        BAD_SHAPE(name, args.out_stride = -31, "out_stride is -31, so parts of 32 would overlap"); \
        BAD_SHAPE(name, (args.out_stride = 8, args.out_head_stride = 15), "so parts of 16 would"); \
        BAD_POINTER(name, out);                                                                    \
        BAD_SIDE(name, values);                                                                    \
        INVALID(name, args.out = cache.values, "out overlaps cache.values");                       \
    } while (0)

static void fused_refusals(void) {
    BAD_QUERIES(attention);
    BAD_SCORING(attention);
    BAD_OUTPUT(attention);
    BAD_SHAPE(attention, args.ring = 2, "ring is 2");
    BAD_SHAPE(attention, args.ring = 1, "ring is 1, but window is 0; a ring needs a window");
    BAD_SHAPE(attention, (args.ring = 1, args.window = args.tokens = 2),
              "the ring's capacity is 2, but must be at least window + tokens - 1, 3");
    BAD_SHAPE(attention, (args.ring = 1, args.window = 7, args.page_table_width = 3),
              "the ring's capacity is 6");
    BAD_SHAPE(
        attention, cache.page_slots = TKS_ATTENTION_MAX_SPAN + 1,
        "the capacity is 1048577 and window is 0, but a query's span must be at most 1048576");
    BAD_SHAPE(attention, args.window = args.page_table_width = TKS_ATTENTION_MAX_SPAN + 1,
              "the capacity is 2097154 and window is 1048577");
    BAD_SHAPE(attention, args.page_table_width = -1, "page_table_width is -1");
    BAD_SHAPE(attention, (args.page_table_width = 1 << 30, args.window = 1),
              "page_table_width is 1073741824, but must be from 0 to 1073741823");
    BAD_STRIDE(attention, page_table_stride);
    BAD_STRIDE(attention, lse_stride);
    BAD_SHAPE(attention, args.lse_stride = 3, "lse_stride is 3, so rows of width 4 would overlap");
    INVALID(attention, args.page_table = numbers, "page_table is given, but page_table_width is 0");
    INVALID(attention, args.page_table_width = 1, "page_table is null");
    INVALID(attention, (args.page_table_width = 1, args.page_table = odd_address()),
            "page_table is 0x");
    INVALID(attention, args.lse = odd_address(), "lse is 0x");
    INVALID(attention, args.sinks = odd_address(), "sinks is 0x");
    INVALID(attention, args.q = args.out, "out overlaps q");
    INVALID(attention, args.out = cache.keys, "out overlaps cache.keys");
    INVALID(attention, args.lse = args.out, "lse overlaps out");
    INVALID(attention, args.lse = (float *)(memory + INPUT), "lse overlaps q");
    INVALID(attention, args.lse = cache.values, "lse overlaps cache.values");
}

static const char too_long[] = "cache.page_slots is 1048577, but must be from 1 to 1048576";

static void scores_refusals(void) {
    BAD_QUERIES(attention_scores);
    BAD_SCORING(attention_scores);
    BAD_SHAPE(attention_scores, cache.page_slots = TKS_ATTENTION_MAX_SPAN + 1, too_long);
    BAD_STRIDE(attention_scores, scores_stride);
    BAD_STRIDE(attention_scores, scores_head_stride);
    BAD_SHAPE(attention_scores, args.scores_head_stride = 1, "so parts of 2 would overlap");
    BAD_SHAPE(attention_scores, args.scores_stride = 7, "scores_stride is 7, so parts of 8 would");
    BAD_POINTER(attention_scores, scores);
    INVALID(attention_scores, args.q = args.scores, "scores overlaps q");
    INVALID(attention_scores, args.scores = cache.keys, "scores overlaps cache.keys");
}

static void apply_refusals(void) {
    BAD_QUERIES(attention_apply);
    BAD_OUTPUT(attention_apply);
    BAD_SHAPE(attention_apply, (cache.page_slots = TKS_ATTENTION_MAX_SPAN + 1, args.window = 1),
              too_long);
    BAD_STRIDE(attention_apply, probs_stride);
    BAD_STRIDE(attention_apply, probs_head_stride);
    BAD_POINTER(attention_apply, probs);
    INVALID(attention_apply, args.probs = args.out, "out overlaps probs");
}

static void merge_refusals(void) {
    BAD_CALLS(attention_merge);
    BAD_SHAPE(attention_merge, args.parts = 0, "parts is 0, but must be from 1 to 1024");
    BAD_SHAPE(attention_merge, args.dim = 577, "dim is 577, but must be from 1 to 576");
    BAD_SHAPE(attention_merge, args.rows = -1, "rows is -1, but must be from 0 to 2147483647");
    BAD_SHAPE(attention_merge, args.outs_type = TKS_Q8_0, "outs_type is 8");
    BAD_SHAPE(attention_merge, args.out_type = TKS_Q8_0, "out_type is 8");
    BAD_STRIDE(attention_merge, outs_part_stride);
    BAD_STRIDE(attention_merge, outs_stride);
    BAD_STRIDE(attention_merge, lses_part_stride);
    BAD_STRIDE(attention_merge, lses_stride);
    BAD_SHAPE(attention_merge, args.out_stride = 7, "out_stride is 7, so rows of width 8 would");
    BAD_SHAPE(attention_merge, args.lse_stride = 0, "lse_stride is 0, so rows of width 1 would");
    BAD_POINTER(attention_merge, outs);
    BAD_POINTER(attention_merge, lses);
    BAD_POINTER(attention_merge, out);
    INVALID(attention_merge, args.lse = odd_address(), "lse is 0x");
    INVALID(attention_merge, args.outs = args.out, "out overlaps outs");
    INVALID(attention_merge, args.lses = args.lse, "lse overlaps lses");
    INVALID(attention_merge, args.lse = args.out, "lse overlaps out");
}

static void append_refusals(void) {
    BAD_CACHES(kv_append);
    BAD_SHAPE(kv_append, args.tokens = -1, "tokens is -1, but must be from 0 to 2147483647");
    BAD_SHAPE(kv_append, args.type = TKS_Q8_0, "type is 8");
    BAD_SHAPE(kv_append, args.slots_type = TKS_F32, "slots_type is 0");
    BAD_STRIDE(kv_append, keys_stride);
    BAD_STRIDE(kv_append, keys_head_stride);
    BAD_STRIDE(kv_append, values_stride);
    BAD_STRIDE(kv_append, values_head_stride);
    BAD_SHAPE(kv_append, cache.keys_head_stride = 7, "cache.keys_head_stride is 7, so parts of 8");
    BAD_SHAPE(kv_append, cache.keys_slot_stride = -15,
              "cache.keys_slot_stride is -15, so parts of");
    BAD_SHAPE(kv_append, cache.values_page_stride = 31, "values_page_stride is 31, so parts of 32");
    BAD_SHAPE(kv_append, cache.values_page_stride = 0, "cache.values_page_stride is 0");
    BAD_POINTER(kv_append, slots);
    BAD_POINTER(kv_append, keys);
    BAD_SIDE(kv_append, keys);
    BAD_SIDE(kv_append, values);
    INVALID(kv_append, args.values = odd_address(), "values is 0x");
    INVALID(kv_append, (args.slots = numbers + 1, args.slots_type = TKS_I64), "slots is 0x");
    INVALID(kv_append, args.keys = cache.keys, "cache.keys overlaps keys");
    INVALID(kv_append, args.values = cache.values, "cache.values overlaps values");
    for (int offset = 0; offset < 2 * WIDTH; offset += 2)
        INVALID(kv_append, cache.values = memory + offset,
                "cache.values points into cache.keys, so values must be null");
}

/* At a span that a device would split. One that needs no workspace has none to refuse. */
#define BAD_WORKSPACES(name)                                                                       \
    do {                                                                                           \
        const tks_##name##_args good = good_##name();                                              \
        size_t needed;                                                                             \
        must((cache.page_slots = 1 << 16, tks_##name##_workspace(on.device, &good, &needed)));     \
        if (needed == 0) break;                                                                    \
        target_reserve_workspace(&on, needed);                                                     \
        REFUSES(name, (cache.page_slots = 1 << 16, exec.workspace_bytes = needed - 1),             \
                TKS_WORKSPACE_TOO_SMALL, "this call needs");                                       \
        INVALID(name, (cache.page_slots = 1 << 16, exec.workspace = NULL), "workspace is null");   \
    } while (0)

#define EMPTY_OR_SHORT_OF_ROOM(name, output)                                                       \
    do {                                                                                           \
        WRITES_UNLESS_EMPTY(name, batch, output);                                                  \
        WRITES_UNLESS_EMPTY(name, tokens, output);                                                 \
        BAD_WORKSPACES(name);                                                                      \
    } while (0)

void attention_refusals(void) {
    numbers = ON_DEVICE(int32_t, 0, 1, 2, 3);
    EMPTY_OR_SHORT_OF_ROOM(attention, out);
    EMPTY_OR_SHORT_OF_ROOM(attention_scores, scores);
    EMPTY_OR_SHORT_OF_ROOM(attention_apply, out);
    WRITES_UNLESS_EMPTY(attention_merge, rows, out);
    WRITES_UNLESS_EMPTY(kv_append, tokens, keys);
    cache_refusals();
    fused_refusals();
    scores_refusals();
    apply_refusals();
    merge_refusals();
    append_refusals();
}
