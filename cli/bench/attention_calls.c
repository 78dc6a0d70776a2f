/* The calls on a rotation of caches. */
#include "bench/attention.h"

typedef struct plan_of_calls {
    const cache_rotation *caches;
    unsigned parts;
    size_t floor_bytes;
} plan_of_calls;

/* It points into itself, so it stays where it is filled. */
typedef struct call_arguments {
    tks_kv_cache cache;
    tks_attention_args fused;
    tks_attention_scores_args scores;
    tks_softmax_args softmax;
    tks_attention_apply_args apply;
} call_arguments;

static char *output_of(const cache_rotation *caches, attention_way way, int64_t copy) {
    return (char *)tks_buffer_address(caches->outputs[way]) + (size_t)copy * caches->output_bytes;
}

static void fill_fused(const cache_rotation *caches, int64_t copy, call_arguments *all) {
    const attention_shape *shape = &caches->shape;
    const char *inputs =
        (const char *)tks_buffer_address(caches->inputs) + (size_t)copy * caches->input_bytes;
    tks_attention_args *args = &all->fused;
    tks_attention_init(args, sizeof *args);
    all->cache = caches_describe(caches, copy);
    args->cache = &all->cache;
    args->q = inputs, args->lengths = (const int32_t *)(inputs + caches->lengths_offset);
    args->out = output_of(caches, FUSED, copy);
    args->lse = (float *)(output_of(caches, FUSED, copy) + caches->lse_offset);
    args->batch = shape->batch, args->tokens = shape->tokens, args->heads = shape->heads;
    args->q_type = args->out_type = shape->float_type;
    args->window = shape->window, args->ring = shape->is_ring;
    args->page_table_width = caches->table_width;
    if (caches->table) args->page_table = (const int32_t *)(inputs + caches->table_offset);
}

static void fill_stages(const cache_rotation *caches, int64_t copy, call_arguments *all) {
    const tks_attention_args *fused = &all->fused;
    tks_attention_scores_args *scores = &all->scores;
    tks_attention_scores_init(scores, sizeof *scores);
    scores->q = fused->q, scores->q_type = fused->q_type;
    scores->scores = tks_buffer_address(caches->scores);

    tks_softmax_args *softmax = &all->softmax;
    tks_softmax_init(softmax, sizeof *softmax);
    softmax->input = scores->scores, softmax->output = tks_buffer_address(caches->probs);
    softmax->rows = shape_queries(&caches->shape), softmax->width = caches->shape.capacity;

    tks_attention_apply_args *apply = &all->apply;
    tks_attention_apply_init(apply, sizeof *apply);
    apply->probs = softmax->output;
    apply->out = output_of(caches, STAGED, copy), apply->out_type = fused->out_type;

    scores->cache = apply->cache = fused->cache;
    scores->lengths = apply->lengths = fused->lengths;
    scores->batch = apply->batch = fused->batch;
    scores->tokens = apply->tokens = fused->tokens;
    scores->heads = apply->heads = fused->heads;
    scores->window = apply->window = fused->window;
}

static void fill_arguments(const plan_of_calls *planned, int64_t copy, call_arguments *all) {
    fill_fused(planned->caches, copy, all);
    if (planned->parts & CALL_STAGES) fill_stages(planned->caches, copy, all);
}

static void reserve_workspace(const plan_of_calls *planned) {
    target *on = planned->caches->on;
    call_arguments all;
    fill_arguments(planned, 0, &all);
    size_t bytes[4] = {0};
    if (planned->parts & CALL_SCORES)
        must(tks_attention_scores_workspace(on->device, &all.scores, &bytes[0]));
    if (planned->parts & CALL_SOFTMAX)
        must(tks_softmax_workspace(on->device, &all.softmax, &bytes[1]));
    if (planned->parts & CALL_APPLY)
        must(tks_attention_apply_workspace(on->device, &all.apply, &bytes[2]));
    if (planned->parts & CALL_FUSED)
        must(tks_attention_workspace(on->device, &all.fused, &bytes[3]));
    for (int i = 0; i < COUNT_OF(bytes); i++) target_reserve_workspace(on, bytes[i]);
}

static tks_status queue_parts(const tks_exec *exec, const void *operands, int64_t copy) {
    const plan_of_calls *planned = operands;
    call_arguments all;
    fill_arguments(planned, copy, &all);
    if (planned->parts & CALL_SCORES) must(tks_attention_scores(exec, &all.scores));
    if (planned->parts & CALL_SOFTMAX) must(tks_softmax(exec, &all.softmax));
    if (planned->parts & CALL_APPLY) must(tks_attention_apply(exec, &all.apply));
    return planned->parts & CALL_FUSED ? tks_attention(exec, &all.fused) : TKS_OK;
}

size_t attention_bytes(const attention_shape *shape, unsigned parts) {
    return (parts & (CALL_SCORES | CALL_FUSED) ? shape_seen_bytes(shape, KEYS) : 0) +
           (parts & (CALL_APPLY | CALL_FUSED) ? shape_seen_bytes(shape, VALUES) : 0);
}

void run_attention(const cache_rotation *caches, unsigned parts) {
    const plan_of_calls planned = {caches, .parts = parts};
    reserve_workspace(&planned);
    must(queue_parts(&caches->on->exec, &planned, 0));
}

double time_attention(stopwatch *watch, const cache_rotation *caches, int64_t copies,
                      unsigned parts) {
    const plan_of_calls planned = {caches, .parts = parts};
    reserve_workspace(&planned);
    return time_turn(watch, (turn){caches->on, copies, queue_parts, .operands = &planned});
}

static tks_status queue_floor(const tks_exec *exec, const void *operands, int64_t copy) {
    const plan_of_calls *planned = operands;
    const char *memory = tks_buffer_address(planned->caches->memory);
    return run_floor(exec, memory + (size_t)copy * round_up(planned->floor_bytes, 256), NULL,
                     planned->floor_bytes);
}

double time_cache_floor(stopwatch *watch, const cache_rotation *caches, int64_t copies,
                        size_t bytes) {
    const plan_of_calls planned = {caches, .floor_bytes = bytes};
    return time_floor_turn(watch, (turn){caches->on, copies, queue_floor, .operands = &planned});
}
