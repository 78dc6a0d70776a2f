/* The rotary embedding with its append for `bench`, beside a copy that moves as many bytes. A
 * case's type is the cache's, and token i of a call goes to slot i of that call's own cache. */
#include "check/attention/rope.h"

#include <stdlib.h>

#include "bench/data.h"
#include "check/attention/record.h"
#include "check/attention/storage.h"

enum { Q = LOGITS_ARRAY, KEYS, VALUES, POSITIONS, SLOTS, FREQUENCIES, WEIGHT };
enum { Q_OUT = WEIGHT + 1, KEPT_KEYS, KEPT_VALUES };
enum { DISTINCT_TOKENS = 17, MAX_TOKENS = 1 << 20 };

static const char *const names[] = {
    "rope/1x128/h32-kv8/f16/interleaved", /* Llama 3 8B */
    "rope/1x256/h4-kv1/f16/norm",         /* Gemma 3 1B */
    "rope/16x128/h32-kv8/q8_0/norm",      "rope/4096x128/h32-kv8/bf16-bf16", NULL,
};

static void require_fit(const char *text, const bench_case *shape) {
    require_range(text, "the number of tokens", (double)shape->rows, 1, MAX_TOKENS);
    require_head_size(text, shape);
}

static tks_rope_args arguments_for(const problem *posed, const binding *where,
                                   tks_kv_cache *cache) {
    void *const *at = where->addresses;
    tks_rope_args args = *(const tks_rope_args *)posed->own;
    tks_kv_cache_init(cache, sizeof *cache);
    cache->keys = at[KEPT_KEYS], cache->values = at[KEPT_VALUES], cache->type = posed->type;
    cache->page_slots = where->rows, cache->kv_heads = args.kv_heads;
    cache->key_dim = cache->value_dim = args.dim;
    args.tokens = where->rows, args.cache = cache, args.slots = at[SLOTS];
    args.q = at[Q], args.q_out = at[Q_OUT], args.keys = at[KEYS], args.values = at[VALUES];
    args.positions = at[POSITIONS], args.frequencies = at[FREQUENCIES];
    args.q_weight = args.keys_weight = at[WEIGHT];
    return args;
}

static tks_status workspace(const tks_device *device, const problem *posed, const binding *where,
                            size_t *bytes) {
    tks_kv_cache cache;
    const tks_rope_args args = arguments_for(posed, where, &cache);
    return tks_rope_workspace(device, &args, bytes);
}

static tks_status launch(const tks_exec *exec, const problem *posed, const binding *where) {
    tks_kv_cache cache;
    const tks_rope_args args = arguments_for(posed, where, &cache);
    return tks_rope(exec, &args);
}

static bool judge(const problem *posed, int array, const outcome *made, verdict *result) {
    tks_rope_args options = *(const tks_rope_args *)posed->own;
    const int64_t dim = options.dim, heads = array == Q_OUT ? options.heads : options.kv_heads;
    const tks_type type = array == Q_OUT ? options.type : posed->type;
    const char *input = problem_input(posed, Q + array - Q_OUT, made->key);
    if (array == KEPT_VALUES) options.rotary_dim = 0;
    for (int64_t head = 0; head < heads; head++) {
        estimate exact[TKS_MAX_HEAD_DIM];
        float got[TKS_MAX_HEAD_DIM];
        rope_exactly(&options, input + (size_t)head * blocks_bytes(options.type, dim),
                     array == KEPT_VALUES ? NULL : posed->arrays[WEIGHT].rows,
                     *(const int32_t *)problem_input(posed, POSITIONS, made->key), exact);
        for (int64_t i = 0; i < dim && type != options.type && options.type != TKS_F32; i++)
            exact[i].allowance += unit_in_last_place(options.type, (float)exact[i].value);
        if (type == TKS_Q8_0) storage_allow_for_blocks(exact, dim);
        storage_read(got, type,
                     (const char *)made->got[array] + (size_t)head * blocks_bytes(type, dim), dim);
        const expectation right = {MEASURE_ROTATION, type == TKS_Q8_0 ? TKS_F32 : type, exact, dim,
                                   .first = head * dim};
        if (!expectation_is_met(&right, got, result)) return false;
    }
    return true;
}

static const operation timed_operation = {"rope", .workspace = workspace, .launch = launch,
                                          .judge = judge, .solve = problem_solve_nothing};

static void declare_heads(problem *posed, const tks_rope_args *options, random_state *random) {
    static const char *const inputs[] = {"q", "keys", "values"};
    static const char *const outputs[] = {"q_out", "cache.keys", "cache.values"};
    for (int i = Q; i <= VALUES; i++) {
        const int64_t width = options->dim * (i == Q ? options->heads : options->kv_heads);
        const size_t bytes = blocks_bytes(i == Q ? options->type : posed->type, width);
        posed->arrays[i] = (row_array){inputs[i], tks_type_size(options->type), .length = width};
        posed->arrays[Q_OUT + i] = (row_array){outputs[i], 1, (int64_t)bytes, .is_output = true};
        problem_supply_normal(posed, i, options->type, random);
    }
}

static problem pose(const bench_case *timed, random_state *random) {
    const int64_t dim = timed->width;
    problem posed = problem_create_bare(&timed_operation, dim, DISTINCT_TOKENS);
    tks_rope_args *options = posed.own = must_allocate(1, sizeof *options);
    tks_rope_init(options, sizeof *options);
    options->heads = (int64_t)timed->terms[TERM_HEADS];
    options->kv_heads = (int64_t)timed->terms[TERM_KV_HEADS];
    options->dim = dim, options->interleaved = timed->terms[TERM_INTERLEAVED] > 0;
    options->type = timed->second_type, posed.type = timed->type;
    declare_heads(&posed, options, random);
    posed.arrays[POSITIONS] = (row_array){"positions", sizeof(int32_t), 1, .is_integer = true};
    posed.arrays[SLOTS] = (row_array){"slots", sizeof(int32_t), timed->rows, .is_shared = true};
    posed.arrays[FREQUENCIES] =
        (row_array){"frequencies", sizeof(float), dim / 2, .is_shared = true};
    posed.arrays[WEIGHT] = (row_array){"weight", sizeof(float), dim, .is_shared = true};
    if (timed->terms[TERM_NORM] > 0) problem_supply_normal(&posed, WEIGHT, TKS_F32, random);
    int32_t *positions = problem_supply(&posed, POSITIONS), *slots = problem_supply(&posed, SLOTS);
    float *frequencies = problem_supply(&posed, FREQUENCIES);
    for (int i = 0; i < DISTINCT_TOKENS; i++) positions[i] = (int32_t)random_below(random, 1 << 17);
    for (int32_t i = 0; i < timed->rows; i++) slots[i] = i;
    for (int64_t j = 0; j < dim / 2; j++)
        frequencies[j] = (float)pow(5e5, -2.0 * (double)j / (double)dim);
    options->frequencies = frequencies;
    return posed;
}

const benchmark rope_benchmark = {
    .operation = &timed_operation,
    .names = names,
    .max_width = TKS_MAX_HEAD_DIM,
    .terms = TERM_BIT(TERM_HEADS) | TERM_BIT(TERM_KV_HEADS) | TERM_BIT(TERM_NORM) |
             TERM_BIT(TERM_INTERLEAVED),
    .required_terms = TERM_BIT(TERM_HEADS) | TERM_BIT(TERM_KV_HEADS),
    .has_second_type = true,
    .has_floats_or_q8_0 = true,
    .require_fit = require_fit,
    .pose = pose,
    .outputs = 1U << Q_OUT | 1U << KEPT_KEYS | 1U << KEPT_VALUES,
    .floor = FLOOR_MOVES_AS_MUCH,
};
