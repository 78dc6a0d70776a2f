#include <inttypes.h>

#include "ops/kv_cache.h"

static const tks_rope_args defaults = {.tokens = 1,
                                       .rotary_dim = TKS_ROPE_WHOLE_HEAD,
                                       .scale = 1,
                                       .epsilon = 1e-6F,
                                       .type = TKS_F32,
                                       .weight_type = TKS_F32,
                                       .positions_type = TKS_I32,
                                       .slots_type = TKS_I32,
                                       .q_stride = TKS_DENSE,
                                       .q_head_stride = TKS_DENSE,
                                       .q_out_stride = TKS_DENSE,
                                       .q_out_head_stride = TKS_DENSE,
                                       .keys_stride = TKS_DENSE,
                                       .keys_head_stride = TKS_DENSE,
                                       .keys_out_stride = TKS_DENSE,
                                       .keys_out_head_stride = TKS_DENSE,
                                       .values_stride = TKS_DENSE,
                                       .values_head_stride = TKS_DENSE};
static const tks_layout layout = {"tks_rope_args", &defaults, sizeof defaults,
                                  offsetof(tks_rope_args, tokens)};

void tks_rope_init(tks_rope_args *args, size_t size) { tks_struct_init(&layout, args, size); }

static tks_status check_options(tks_rope_args *args) {
    TKS_TRY(tks_check_range("tokens", args->tokens, 0, TKS_MAX_ROWS));
    TKS_TRY(tks_check_range("heads", args->heads, 0, TKS_MAX_HEADS));
    TKS_TRY(tks_check_range("kv_heads", args->kv_heads, 0, TKS_MAX_HEADS));
    TKS_TRY(tks_check_type("type", args->type));
    TKS_TRY(tks_check_head_dim("dim", args->dim, args->type));
    if (args->rotary_dim == TKS_ROPE_WHOLE_HEAD) args->rotary_dim = args->dim;
    TKS_TRY(tks_check_range("rotary_dim", args->rotary_dim, 0, args->dim));
    if (args->rotary_dim % 2)
        return TKS_FAIL(TKS_INVALID_ARGUMENT, "rotary_dim is %" PRId64 ", but must be even",
                        args->rotary_dim);
    TKS_TRY(tks_check_range("interleaved", args->interleaved, 0, 1));
    TKS_TRY(tks_check_finite("scale", args->scale));
    TKS_TRY(tks_check_norm(args->weight_type, args->epsilon, args->weight_offset));
    TKS_TRY(tks_check_id_type("positions_type", args->positions_type));
    return tks_check_id_type("slots_type", args->slots_type);
}

static tks_status resolve_side(const tks_device *device, const tks_axis *from, const tks_axis *to,
                               int64_t dim) {
    TKS_TRY(tks_resolve_limited_axes(device, from, 2, dim));
    TKS_TRY(tks_resolve_limited_axes(device, to, 2, dim));
    return tks_check_axes_apart(to, 2, dim);
}

static tks_status read_cache(const tks_device *device, const tks_rope_args *args,
                             tks_append_job *append) {
    tks_kv_append_args part;
    tks_kv_append_init(&part, sizeof part);
    part.cache = args->cache, part.tokens = args->tokens, part.type = args->type;
    part.keys = args->keys, part.values = args->values;
    part.values_stride = args->values_stride, part.values_head_stride = args->values_head_stride;
    part.slots = args->slots, part.slots_type = args->slots_type;
    TKS_TRY(tks_make_append_job(device, &part, append));
    if (append->cache.kv_heads == args->kv_heads && append->cache.keys.dim == args->dim)
        return TKS_OK;
    return TKS_FAIL(TKS_INVALID_ARGUMENT,
                    "kv_heads is %" PRId64 " and dim %" PRId64
                    ", but cache.kv_heads is %d and cache.key_dim %d",
                    args->kv_heads, args->dim, append->cache.kv_heads, append->cache.keys.dim);
}

static tks_status read_args(const tks_device *device, const tks_rope_args *given,
                            tks_rope_args *args, tks_rope_job *job) {
    TKS_TRY(tks_struct_read(&layout, given, args));
    TKS_TRY(check_options(args));
    const tks_type type = args->type;
    const int64_t tokens = args->tokens;
    *job = (tks_rope_job){
        .q = {{(void *)args->q, args->q_stride, args->q_head_stride, type},
              {args->q_out, args->q_out_stride, args->q_out_head_stride, type},
              args->q_weight,
              (int32_t)args->heads},
        .keys = {{(void *)args->keys, args->keys_stride, args->keys_head_stride, type},
                 {args->keys_out, args->keys_out_stride, args->keys_out_head_stride, type},
                 args->keys_weight,
                 (int32_t)args->kv_heads},
        .positions = args->positions,
        .frequencies = args->frequencies,
        .tokens = (int32_t)tokens,
        .dim = (int32_t)args->dim,
        .rotary_dim = (int32_t)args->rotary_dim,
        .type = type,
        .weight_type = args->weight_type,
        .positions_type = args->positions_type,
        .scale = args->scale,
        .epsilon = args->epsilon,
        .weight_offset = args->weight_offset,
        .is_interleaved = args->interleaved};
    TKS_TRY(resolve_side(device, TKS_HEAD_AXES("q", job->q.from, tokens, args->heads),
                         TKS_HEAD_AXES("q_out", job->q.to, tokens, args->heads), args->dim));
    TKS_TRY(resolve_side(device, TKS_HEAD_AXES("keys", job->keys.from, tokens, args->kv_heads),
                         TKS_HEAD_AXES("keys_out", job->keys.to, tokens, args->kv_heads),
                         args->dim));
    return args->cache ? read_cache(device, args, &job->append) : TKS_OK;
}

/* `names` are of the input, the output, the weight and the count of heads. */
static tks_status check_side(const char *const names[4], const tks_rope_job *job,
                             const tks_rope_side *side, bool needs_output) {
    const tks_heads *from = &side->from, *to = &side->to;
    if (side->heads == 0 && from->data)
        return TKS_FAIL(TKS_INVALID_ARGUMENT, "%s is given, but %s is 0", names[0], names[3]);
    if (side->heads == 0) return TKS_OK;
    const tks_operand operands[] = {
        {names[0], from->data, tks_type_size(job->type), true},
        {names[1], to->data, tks_type_size(job->type), needs_output},
        {names[2], side->weight, tks_type_size(job->weight_type), false}};
    TKS_TRY(TKS_CHECK_OPERANDS(operands));
    const bool has_same_strides = (job->tokens == 1 || from->stride == to->stride) &&
                                  (side->heads == 1 || from->head_stride == to->head_stride);
    if (from->data != to->data || has_same_strides) return TKS_OK;
    return TKS_FAIL(TKS_INVALID_ARGUMENT, "%s is %s itself, but has other strides", names[1],
                    names[0]);
}

static tks_status check_pointers(const tks_rope_args *args, const tks_rope_job *job) {
    static const char *const q_names[] = {"q", "q_out", "q_weight", "heads"};
    static const char *const key_names[] = {"keys", "keys_out", "keys_weight", "kv_heads"};
    const tks_operand operands[] = {
        {"positions", job->positions, tks_type_size(job->positions_type), true},
        TKS_OPERAND(job, frequencies, job->rotary_dim > 0)};
    TKS_TRY(TKS_CHECK_OPERANDS(operands));
    TKS_TRY(check_side(q_names, job, &job->q, true));
    TKS_TRY(check_side(key_names, job, &job->keys, !args->cache));
    TKS_TRY(tks_check_distinct("q_out", args->q_out, "keys", args->keys));
    TKS_TRY(tks_check_distinct("keys_out", args->keys_out, "q", args->q));
    TKS_TRY(tks_check_distinct("keys_out", args->keys_out, "q_out", args->q_out));
    if (args->cache) return tks_check_append_pointers(&job->append);
    if (!args->values && !args->slots) return TKS_OK;
    return TKS_FAIL(TKS_INVALID_ARGUMENT, "%s needs a cache", args->values ? "values" : "slots");
}

tks_status tks_rope_workspace(const tks_device *device, const tks_rope_args *args, size_t *bytes) {
    tks_rope_args checked;
    tks_rope_job job;
    TKS_TRY(tks_check_query(device, bytes));
    TKS_TRY(TKS_CHECK_KERNEL(device, rope));
    TKS_TRY(read_args(device, args, &checked, &job));
    *bytes = 0;
    return TKS_OK;
}

TKS_DEFINE_CALL(rope)

tks_status tks_rope(const tks_exec *exec, const tks_rope_args *args) {
    tks_exec on;
    tks_rope_args checked;
    tks_rope_job job;
    TKS_TRY(tks_exec_read(exec, &on));
    TKS_TRY(TKS_CHECK_KERNEL(on.device, rope));
    TKS_TRY(read_args(on.device, args, &checked, &job));
    if (job.tokens == 0) return TKS_OK;
    TKS_TRY(check_pointers(&checked, &job));
    if (job.q.heads + job.keys.heads == 0) return TKS_OK;
    return tks_submit(&on, call_rope, &job, sizeof job);
}
