/* A call's operands and arguments. */
#include "check/attention/call.h"

static tks_kv_cache cache_shape(const scene_call *call) {
    const head_shape *shape = &call->all->shape;
    tks_kv_cache cache;
    tks_kv_cache_init(&cache, sizeof cache);
    cache.type = call->all->cache_type;
    cache.pages = call->line.pages, cache.page_slots = call->line.page_slots;
    cache.kv_heads = shape->kv_heads;
    cache.key_dim = shape->key_dim, cache.value_dim = shape->value_dim;
    return cache;
}

static tks_kv_cache bound_cache(const scene_call *call) {
    return storage_bind(cache_shape(call), &call->stand, call->all->values_at);
}

static operand by_head(const scene_call *call, const char *name, tks_type type, int64_t width) {
    return (operand){name, tks_type_size(type), width, .axes = 2,
                     .counts = {call->line.rows, call->all->heads}};
}

static bool needs_lengths(const roster *line) {
    for (const member *one = line->members; one < line->members + line->batch; one++)
        if (one->length != line->capacity) return true;
    return false;
}

static void add_inputs(scene_call *call) {
    const scene *all = call->all;
    const roster *line = &call->line;
    rig *stand = &call->stand;
    const tks_kv_cache cache = cache_shape(call);
    for (int side = CACHE_KEYS; side <= CACHE_VALUES; side++) {
        operand rows = storage_operand(&cache, side);
        rows.repeats = line->is_shared && !line->table_width;
        if (scene_stores(all, side)) rig_add(stand, side, rows);
    }
    if (all->appends)
        storage_add_tokens(stand, &cache, line->rows, TKS_F32, TKS_I32,
                           scene_stores(all, CACHE_VALUES));
    if (all->computes != STAGE_APPLY)
        rig_add(stand, QUERIES, by_head(call, "q", all->q_type, all->shape.key_dim));
    if (needs_lengths(line) || random_one_in(stand->random, 2))
        rig_add(stand, LENGTHS, (operand){"lengths", sizeof(int32_t), .width = line->batch});
    if (line->is_ragged)
        rig_add(stand, OFFSETS,
                (operand){"query_offsets", sizeof(int32_t), .width = line->batch + 1});
    if (line->table_width)
        rig_add(stand, PAGE_TABLE,
                (operand){"page_table", sizeof(int32_t), line->table_width, .axes = 1,
                          .counts = {line->batch}});
    if (all->sinks) rig_add(stand, SINKS, (operand){"sinks", sizeof(float), .width = all->heads});
}

static void add_results(scene_call *call) {
    const scene *all = call->all;
    rig *stand = &call->stand;
    const operand scores = by_head(call, all->computes == STAGE_APPLY ? "probs" : "scores", TKS_F32,
                                   call->line.capacity);
    if (all->computes == STAGE_ALL)
        rig_add_dense(stand, SCORES, scores); /* a softmax has only one stride */
    else if (all->computes != STAGE_FUSED)
        rig_add(stand, SCORES, scores);
    if (all->computes != STAGE_SCORES)
        rig_add(stand, OUT, by_head(call, "out", all->out_type, all->shape.value_dim));
    if (all->computes == STAGE_FUSED &&
        (stand->how != MANNER_ANY || !random_one_in(stand->random, 5)))
        rig_add(
            stand, LSE,
            (operand){"lse", sizeof(float), all->heads, .axes = 1, .counts = {call->line.rows}});
}

#define STRIDE(index, axis) operand_stride(&call->stand.operands[index], axis)
#define ADDRESS(index) rig_address(&call->stand, index)

/* The fields that attention and both stages have. */
#define SET_SEQUENCES(args)                                                                        \
    ((args).cache = cache, (args).heads = call->all->heads, (args).batch = call->line.batch,       \
     (args).tokens = call->line.tokens, (args).lengths = ADDRESS(LENGTHS),                         \
     (args).query_offsets = ADDRESS(OFFSETS),                                                      \
     (args).rows = call->line.is_ragged ? call->line.rows : TKS_DENSE,                             \
     (args).window = call->all->window, (args).causal = call->all->is_causal)

#define SET_QUERIES(args)                                                                          \
    ((args).q = ADDRESS(QUERIES), (args).q_type = call->all->q_type,                               \
     (args).q_stride = STRIDE(QUERIES, 0), (args).q_head_stride = STRIDE(QUERIES, 1),              \
     (args).scale = call->all->scale, (args).softcap = call->all->softcap)

#define SET_OUT(args)                                                                              \
    ((args).out = ADDRESS(OUT), (args).out_type = call->all->out_type,                             \
     (args).out_stride = STRIDE(OUT, 0), (args).out_head_stride = STRIDE(OUT, 1))

static tks_attention_args fused_arguments(const scene_call *call, const tks_kv_cache *cache) {
    tks_attention_args args;
    tks_attention_init(&args, sizeof args);
    SET_SEQUENCES(args), SET_QUERIES(args), SET_OUT(args);
    args.lse = ADDRESS(LSE), args.lse_stride = STRIDE(LSE, 0);
    args.ring = call->line.is_ring;
    args.page_table = ADDRESS(PAGE_TABLE), args.page_table_stride = STRIDE(PAGE_TABLE, 0);
    args.page_table_width = call->line.table_width;
    args.sinks = ADDRESS(SINKS);
    return args;
}

static tks_attention_scores_args scores_arguments(const scene_call *call,
                                                  const tks_kv_cache *cache) {
    tks_attention_scores_args args;
    tks_attention_scores_init(&args, sizeof args);
    SET_SEQUENCES(args), SET_QUERIES(args);
    args.scores = ADDRESS(SCORES);
    args.scores_stride = STRIDE(SCORES, 0), args.scores_head_stride = STRIDE(SCORES, 1);
    return args;
}

static tks_softmax_args softmax_arguments(const scene_call *call) {
    tks_softmax_args args;
    tks_softmax_init(&args, sizeof args);
    args.input = args.output = ADDRESS(SCORES);
    args.rows = (int64_t)call->line.rows * call->all->heads, args.width = call->line.capacity;
    return args;
}

static tks_attention_apply_args apply_arguments(const scene_call *call, const tks_kv_cache *cache) {
    tks_attention_apply_args args;
    tks_attention_apply_init(&args, sizeof args);
    SET_SEQUENCES(args), SET_OUT(args);
    args.probs = ADDRESS(SCORES);
    args.probs_stride = STRIDE(SCORES, 0), args.probs_head_stride = STRIDE(SCORES, 1);
    return args;
}

typedef enum kernel { APPEND, FUSED, SCORE, SOFTMAX, APPLY } kernel;

static int steps_of(const scene *all) { return all->computes == STAGE_ALL ? 3 : 1 + all->appends; }

static kernel kernel_at(const scene *all, int step) {
    static const kernel last[] = {
        [STAGE_FUSED] = FUSED, [STAGE_SCORES] = SCORE, [STAGE_APPLY] = APPLY, [STAGE_ALL] = APPLY};
    return (kernel)((int)last[all->computes] - (steps_of(all) - 1 - step));
}

/* Launches a step, or if `bytes` is given, only asks for its workspace. */
static tks_status take_step(const scene_call *call, const tks_exec *exec, int step, size_t *bytes) {
    const tks_kv_cache cache = bound_cache(call);
#define TAKE(name, arguments)                                                                      \
    {                                                                                              \
        const tks_##name##_args args = arguments;                                                  \
        return bytes ? tks_##name##_workspace(exec->device, &args, bytes)                          \
                     : tks_##name(exec, &args);                                                    \
    }
    switch (kernel_at(call->all, step)) {
    case APPEND:
        TAKE(kv_append, storage_append_arguments(&call->stand, &cache, TKS_F32))
    case FUSED:
        TAKE(attention, fused_arguments(call, &cache))
    case SCORE:
        TAKE(attention_scores, scores_arguments(call, &cache))
    case SOFTMAX:
        TAKE(softmax, softmax_arguments(call))
    default:
        TAKE(attention_apply, apply_arguments(call, &cache))
    }
#undef TAKE
}

static tks_status workspace(const void *opaque, const tks_device *device, size_t *bytes) {
    const scene_call *call = opaque;
    tks_status status = TKS_OK;
    for (int step = 0; step < steps_of(call->all) && status == TKS_OK; step++) {
        size_t needed = 0;
        status = take_step(call, &(tks_exec){.device = device}, step, &needed);
        if (needed > *bytes) *bytes = needed;
    }
    return status;
}

static tks_status launch(const void *call, const tks_exec *exec, int step) {
    return take_step(call, exec, step, NULL);
}

bool call_run(scene_call *call) {
    add_inputs(call);
    add_results(call);
    const script steps = {steps_of(call->all), workspace, launch, call_fill, call_judge};
    return rig_run(&call->stand, &steps, call);
}
