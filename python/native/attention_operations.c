/* The tables of attention, and of what fills its cache.
 *
 * Letters: n sequences, o query offsets, h heads; the cache's p pages, s slots, g KV heads, d key
 * size and e value size; w the page table's width; f frequencies; r a step's rows. A call's rows
 * are its new tokens. */
#include "tables.h"

/* The cache's struct lies behind the operation's, so that tables can name its fields too. */
enum { CACHE_OFFSET = MAX_ARGS_BYTES / 2 };
_Static_assert(sizeof(tks_attention_args) <= CACHE_OFFSET &&
                   sizeof(tks_rope_args) <= CACHE_OFFSET && sizeof(tks_kv_cache) <= CACHE_OFFSET,
               "raise MAX_ARGS_BYTES");

#define IN_CACHE(member)                                                                           \
    { CACHE_OFFSET + offsetof(tks_kv_cache, member), "cache." #member }
#define CACHE_SIDE(name_, shape_, side)                                                            \
    .name = (name_), .role = CACHE, .shape = (shape_), .elements = ANY_FLOAT | BIT(UINT8),         \
    .pointer = IN_CACHE(side), .type = IN_CACHE(type),                                             \
    .axis_strides = {IN_CACHE(side##_page_stride), IN_CACHE(side##_slot_stride),                   \
                     IN_CACHE(side##_head_stride)}
#define KEYS CACHE_SIDE("k", "psgd", keys)
#define VALUES CACHE_SIDE("v", "psge", values)
#define CACHE_SIZES                                                                                \
    {'p', IN_CACHE(pages)}, {'s', IN_CACHE(page_slots)}, {'g', IN_CACHE(kv_heads)},                \
        {'d', IN_CACHE(key_dim)}, {                                                                \
        'e', IN_CACHE(value_dim)                                                                   \
    }

#define HEAD_STRIDES(member) .stride = AT(member##_stride), .outer_stride = AT(member##_head_stride)
#define QUERIES ARRAY("q", INPUT, "*hd", ANY_FLOAT, q), .type = AT(q_type), HEAD_STRIDES(q)
#define QUERY_OFFSETS                                                                              \
    ARRAY("query_offsets", SETTING, "o", BIT(INT32), query_offsets), .is_optional = true,          \
                                                                     .is_early = true
#define LENGTHS                                                                                    \
    ARRAY("lengths", SETTING, "n", BIT(INT32), lengths), .is_optional = true, .may_be_one = true
#define PAGE_TABLE                                                                                 \
    ARRAY("page_table", SETTING, "nw", BIT(INT32), page_table),                                    \
        .axis_strides = {AT(page_table_stride)}, .is_optional = true
#define MAX_TOKENS NUMBER("max_tokens", AS_INTEGER, tokens), .is_optional = true
#define SCALE NUMBER("scale", AS_FLOAT, scale), .is_optional = true
#define SOFTCAP NUMBER("softcap", AS_FLOAT, softcap)
#define DTYPE NUMBER("dtype", AS_DTYPE, out_type)
#define MEAN_OUT(name_, shape_)                                                                    \
    ARRAY(name_, RESULT, shape_, 0, out), .type = AT(out_type), .is_like_first = true
#define QUERY_SIZES {'h', AT(heads)}, {'n', AT(batch)}, CACHE_SIZES

/* A side that the call does without keeps a head size that suits every type. */
static const tks_kv_cache *start_cache(call_state *call) {
    tks_kv_cache *cache = (tks_kv_cache *)(call->args + CACHE_OFFSET);
    tks_kv_cache_init(cache, sizeof *cache);
    cache->key_dim = cache->value_dim = tks_block_width(TKS_Q8_0);
    return cache;
}

static const operand *cache_side(const call_state *call, size_t member) {
    return operand_at(call, CACHE_OFFSET + member);
}

static bool check_same_type(const call_state *call) {
    const operand *k = cache_side(call, offsetof(tks_kv_cache, keys));
    const operand *v = cache_side(call, offsetof(tks_kv_cache, values));
    return !k || !v || k->view.type == v->view.type ||
           RAISE(TypeError, "v has dtype %s, but k has %s", element_names[v->view.type],
                 element_names[k->view.type]);
}

static bool has_offsets(const call_state *call) { return SIZE_OF(call, 'o') >= 0; }

static int64_t tokens_by_shape(const call_state *call) {
    return call->axes == 2 ? call->batch[1] : 1;
}

/* Finds the sequences, and the most tokens that one has. */
static bool derive_sequences(call_state *call, int64_t *tokens) {
    const char *name = call->operands->parameter->name;
    if (has_offsets(call)) {
        if (call->axes != 1)
            return RAISE(ValueError, "%s has %d axes, but with query_offsets needs 3", name,
                         call->axes + 2);
        SIZE_OF(call, 'n') = SIZE_OF(call, 'o') - 1;
        *tokens = call->rows < TKS_ATTENTION_MAX_TOKENS ? call->rows : TKS_ATTENTION_MAX_TOKENS;
        return SIZE_OF(call, 'n') >= 0 ||
               RAISE(ValueError, "query_offsets is empty, but needs batch + 1 entries");
    }
    if (call->axes != 1 && call->axes != 2)
        return RAISE(ValueError, "%s has %d axes, but needs 3, or 4 with tokens", name,
                     call->axes + 2);
    SIZE_OF(call, 'n') = call->batch[0];
    *tokens = tokens_by_shape(call);
    return *tokens <= TKS_ATTENTION_MAX_TOKENS ||
           RAISE(ValueError, "%s has %lld tokens per sequence, but the limit is %d", name,
                 (long long)*tokens, TKS_ATTENTION_MAX_TOKENS);
}

static bool check_page_table(const call_state *call) {
    return SIZE_OF(call, 'w') != 0 || RAISE(ValueError, "page_table has no columns");
}

static bool check_sequences(const call_state *call, int64_t tokens) {
    if (!has_offsets(call) && tokens != tokens_by_shape(call))
        return RAISE(ValueError, "max_tokens is given, but query_offsets is not");
    if (!check_page_table(call)) return false;
    if (SIZE_OF(call, 'w') < 0 && SIZE_OF(call, 'p') != SIZE_OF(call, 'n'))
        return RAISE(ValueError, "%s holds %lld sequences, but the batch has %lld",
                     cache_side(call, offsetof(tks_kv_cache, keys)) ? "k" : "v",
                     (long long)SIZE_OF(call, 'p'), (long long)SIZE_OF(call, 'n'));
    return check_same_type(call);
}

#define OPERATION_ON_SEQUENCES(name, ...)                                                          \
    static bool derive_##name(call_state *call) {                                                  \
        ARGS *args = (ARGS *)call->args;                                                           \
        args->cache = start_cache(call);                                                           \
        return derive_sequences(call, &args->tokens);                                              \
    }                                                                                              \
    static bool check_##name(const call_state *call) {                                             \
        return check_sequences(call, ((const ARGS *)call->args)->tokens);                          \
    }                                                                                              \
    OPERATION(name, name, .rows = AT(rows), .is_one_call = true, .derive = derive_##name,          \
              .check = check_##name, .sizes = {__VA_ARGS__})

#define ARGS tks_attention_args
ADAPT(attention)
static const parameter attention_parameters[] = {
    {QUERIES},
    {QUERY_OFFSETS},
    {KEYS},
    {VALUES},
    {LENGTHS},
    {MAX_TOKENS},
    {INTEGER(window)},
    {FLAG(causal)},
    {SCALE},
    {SOFTCAP},
    {ARRAY("sinks", SETTING, "h", BIT(FLOAT32), sinks), .is_optional = true},
    {PAGE_TABLE},
    {FLAG(ring)},
    {DTYPE},
    {MEAN_OUT("out.out", "*he"), HEAD_STRIDES(out)},
    {OUT("lse", "*h", FLOAT32, lse), .stride = AT(lse_stride)},
};
OPERATION_ON_SEQUENCES(attention, QUERY_SIZES, {'w', AT(page_table_width)});
#undef ARGS

#define ARGS tks_attention_scores_args
ADAPT(attention_scores)
static const parameter attention_scores_parameters[] = {
    {QUERIES},      {QUERY_OFFSETS},
    {KEYS},         {LENGTHS},
    {MAX_TOKENS},   {INTEGER(window)},
    {FLAG(causal)}, {SCALE},
    {SOFTCAP},      {ARRAY("out", RESULT, "*hs", BIT(FLOAT32), scores), HEAD_STRIDES(scores)},
};
OPERATION_ON_SEQUENCES(attention_scores, QUERY_SIZES);
#undef ARGS

#define ARGS tks_attention_apply_args
ADAPT(attention_apply)
static const parameter attention_apply_parameters[] = {
    {ARRAY("probs", INPUT, "*hs", BIT(FLOAT32), probs), HEAD_STRIDES(probs)},
    {QUERY_OFFSETS},
    {VALUES},
    {LENGTHS},
    {MAX_TOKENS},
    {INTEGER(window)},
    {FLAG(causal)},
    {DTYPE},
    {MEAN_OUT("out", "*he"), HEAD_STRIDES(out)},
};
OPERATION_ON_SEQUENCES(attention_apply, QUERY_SIZES);
#undef ARGS

#define ARGS tks_attention_merge_args
ADAPT(attention_merge)
static const parameter attention_merge_parameters[] = {
    {ARRAY("outs", INPUT, "p*e", ANY_FLOAT, outs), .type = AT(outs_type), .stride = AT(outs_stride),
     .outer_stride = AT(outs_part_stride)},
    {ARRAY("lses", INPUT, "p*", BIT(FLOAT32), lses), .stride = AT(lses_stride),
     .outer_stride = AT(lses_part_stride)},
    {DTYPE},
    {MEAN_OUT("out.out", "*e"), .stride = AT(out_stride)},
    {OUT("lse", "*", FLOAT32, lse), .stride = AT(lse_stride)},
};
OPERATION(attention_merge, attention_merge, .rows = AT(rows),
          .sizes = {{'p', AT(parts)}, {'e', AT(dim)}});
#undef ARGS

#define APPENDED(elements_)                                                                        \
    {ARRAY("new_k", INPUT, "*gd", elements_, keys), .type = AT(type), HEAD_STRIDES(keys)},         \
        {ARRAY("new_v", INPUT, "*ge", 0, values), HEAD_STRIDES(values), .is_optional = true},      \
        {ARRAY("slots", SETTING, "*", TOKENS, slots), .type = AT(slots_type), .is_exact = true},   \
        {KEYS, .is_updated = true}, {                                                              \
        VALUES, .is_updated = true, .is_optional = true                                            \
    }

static bool check_values(const call_state *call, bool has_new_values) {
    const bool has_cache = cache_side(call, offsetof(tks_kv_cache, values)) != NULL;
    if (has_cache == has_new_values) return check_same_type(call);
    return RAISE(ValueError, "%s is given, but %s is not", has_cache ? "v" : "new_v",
                 has_cache ? "new_v" : "v");
}

#define ARGS tks_kv_append_args
ADAPT(kv_append)
static const parameter kv_append_parameters[] = {APPENDED(ANY_FLOAT)};

static bool derive_append(call_state *call) {
    ((ARGS *)call->args)->cache = start_cache(call);
    return true;
}

static bool check_append(const call_state *call) {
    return check_values(call, IS_GIVEN(call, values));
}

OPERATION(kv_append, kv_append, .rows = AT(tokens), .derive = derive_append, .check = check_append,
          .sizes = {CACHE_SIZES});
#undef ARGS

#define ARGS tks_rope_args
ADAPT(rope)
#define ROTATION(name_, weight_name)                                                               \
    {ARRAY(name_, INPUT, "*hd", ANY_FLOAT, q), .type = AT(type), HEAD_STRIDES(q),                  \
     .may_be_result = true},                                                                       \
        {ARRAY("frequencies", SETTING, "f", BIT(FLOAT32), frequencies), .is_early = true},         \
        {ARRAY("positions", SETTING, "*", TOKENS, positions), .type = AT(positions_type)},         \
        {FLAG(interleaved)}, {NUMBER("scale", AS_FLOAT, scale)},                                   \
        {NORM_WEIGHT(weight_name, "d", q_weight)}, {EPSILON}, {                                    \
        WEIGHT_OFFSET                                                                              \
    }
#define TURNED ARRAY("out", RESULT, "*hd", 0, q_out), HEAD_STRIDES(q_out)

static bool derive_rope(call_state *call) {
    const int64_t pairs = SIZE_OF(call, 'f'), dim = SIZE_OF(call, 'd');
    ((ARGS *)call->args)->rotary_dim = 2 * pairs;
    return 2 * pairs <= dim ||
           RAISE(ValueError, "frequencies has %lld entries, but a head of %lld has only %lld pairs",
                 (long long)pairs, (long long)dim, (long long)dim / 2);
}

static const parameter rope_parameters[] = {ROTATION("x", "weight"), {TURNED}};
OPERATION(rope, rope, .rows = AT(tokens), .derive = derive_rope,
          .sizes = {{'h', AT(heads)}, {'d', AT(dim)}});

static bool derive_rope_append(call_state *call) {
    ((ARGS *)call->args)->cache = start_cache(call);
    return derive_rope(call);
}

static bool check_rope_append(const call_state *call) {
    return check_values(call, IS_GIVEN(call, values));
}

static const parameter rope_append_parameters[] = {
    ROTATION("q", "q_weight"),
    {NORM_WEIGHT("k_weight", "d", keys_weight), .same_type_as = AT(q_weight)},
    APPENDED(0),
    {TURNED}};
OPERATION(rope_append, rope, .rows = AT(tokens), .derive = derive_rope_append,
          .check = check_rope_append,
          .sizes = {{'h', AT(heads)}, {'d', AT(dim)}, {'g', AT(kv_heads)}, CACHE_SIZES});
#undef ARGS

#define ARGS tks_advance_args
ADAPT(advance)
static const parameter advance_parameters[] = {
    {ARRAY("lengths", INPUT, "n", BIT(INT32), lengths), .may_be_result = true},
    {INTEGER(page_slots)},
    {INTEGER(tokens)},
    {INTEGER(rows), .is_optional = true},
    {FLAG(ring)},
    {QUERY_OFFSETS},
    {PAGE_TABLE},
    {OUT("lengths", "n", INT32, new_lengths)},
    {OUT("positions", "r", INT32, positions)},
    {ARRAY("out.slots", RESULT, "r", TOKENS, slots), .type = AT(slots_type)},
};

/* The workspace query refuses the counts for which this would be wrong. */
static bool derive_rows(call_state *call) {
    const ARGS *args = (const ARGS *)call->args;
    const int64_t batch = SIZE_OF(call, 'n');
    if (has_offsets(call) && SIZE_OF(call, 'o') != batch + 1)
        return RAISE(ValueError, "query_offsets has %lld entries, but needs batch + 1, %lld",
                     (long long)SIZE_OF(call, 'o'), (long long)batch + 1);
    SIZE_OF(call, 'r') = args->rows;
    if (args->rows == TKS_DENSE) __builtin_mul_overflow(batch, args->tokens, &SIZE_OF(call, 'r'));
    return true;
}

OPERATION(advance, advance, .derive = derive_rows, .check = check_page_table,
          .sizes = {{'n', AT(batch)}, {'w', AT(page_table_width)}});
#undef ARGS
