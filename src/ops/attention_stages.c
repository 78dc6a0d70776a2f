/* The first and the last of attention's three stages. */
#include "ops/attention.h"

#define SHARED_DEFAULTS .batch = 1, .causal = 1, .tokens = 1, .rows = TKS_DENSE

static const tks_attention_scores_args scores_defaults = {SHARED_DEFAULTS,
                                                          .q_type = TKS_F32,
                                                          .scale = TKS_ATTENTION_DEFAULT_SCALE,
                                                          .q_stride = TKS_DENSE,
                                                          .q_head_stride = TKS_DENSE,
                                                          .scores_stride = TKS_DENSE,
                                                          .scores_head_stride = TKS_DENSE};
static const tks_layout scores_layout = {"tks_attention_scores_args", &scores_defaults,
                                         sizeof scores_defaults,
                                         offsetof(tks_attention_scores_args, batch)};

static const tks_attention_apply_args apply_defaults = {
    SHARED_DEFAULTS,           .out_type = TKS_F32,
    .probs_stride = TKS_DENSE, .probs_head_stride = TKS_DENSE,
    .out_stride = TKS_DENSE,   .out_head_stride = TKS_DENSE};
static const tks_layout apply_layout = {"tks_attention_apply_args", &apply_defaults,
                                        sizeof apply_defaults,
                                        offsetof(tks_attention_apply_args, batch)};

void tks_attention_scores_init(tks_attention_scores_args *args, size_t size) {
    tks_struct_init(&scores_layout, args, size);
}

void tks_attention_apply_init(tks_attention_apply_args *args, size_t size) {
    tks_struct_init(&apply_layout, args, size);
}

/* Makes `whole` a tks_attention_args with the fields that both stages have. */
#define TAKE_SHARED_FIELDS(whole, stage)                                                           \
    (tks_attention_init(&(whole), sizeof(whole)), (whole).cache = (stage).cache,                   \
     (whole).heads = (stage).heads, (whole).batch = (stage).batch,                                 \
     (whole).causal = (stage).causal, (whole).lengths = (stage).lengths,                           \
     (whole).tokens = (stage).tokens, (whole).query_offsets = (stage).query_offsets,               \
     (whole).rows = (stage).rows, (whole).window = (stage).window)

static tks_status make_job(const tks_device *device, const tks_attention_args *whole,
                           tks_attention_job *job) {
    TKS_TRY(tks_make_attention_job(device, whole, job));
    return tks_check_range("cache.page_slots", job->capacity, 1, TKS_ATTENTION_MAX_SPAN);
}

static tks_status read_scores(const tks_device *device, const tks_attention_scores_args *given,
                              tks_attention_job *job) {
    tks_attention_scores_args args;
    tks_attention_args whole;
    TKS_TRY(tks_struct_read(&scores_layout, given, &args));
    TAKE_SHARED_FIELDS(whole, args);
    whole.q = args.q, whole.q_type = args.q_type;
    whole.q_stride = args.q_stride, whole.q_head_stride = args.q_head_stride;
    whole.scale = args.scale, whole.softcap = args.softcap;
    TKS_TRY(make_job(device, &whole, job));
    job->scores = (tks_heads){args.scores, args.scores_stride, args.scores_head_stride, TKS_F32};
    const tks_axis *axes = TKS_HEAD_AXES("scores", job->scores, job->rows, job->heads);
    TKS_TRY(tks_resolve_limited_axes(device, axes, 2, job->capacity));
    return tks_check_axes_apart(axes, 2, job->capacity);
}

static tks_status read_apply(const tks_device *device, const tks_attention_apply_args *given,
                             tks_attention_job *job) {
    tks_attention_apply_args args;
    tks_attention_args whole;
    TKS_TRY(tks_struct_read(&apply_layout, given, &args));
    TAKE_SHARED_FIELDS(whole, args);
    whole.out = args.out, whole.out_type = args.out_type;
    whole.out_stride = args.out_stride, whole.out_head_stride = args.out_head_stride;
    TKS_TRY(make_job(device, &whole, job));
    job->scores =
        (tks_heads){(void *)args.probs, args.probs_stride, args.probs_head_stride, TKS_F32};
    return tks_resolve_limited_axes(
        device, TKS_HEAD_AXES("probs", job->scores, job->rows, job->heads), 2, job->capacity);
}

tks_status tks_attention_scores_workspace(const tks_device *device,
                                          const tks_attention_scores_args *args, size_t *bytes) {
    tks_attention_job job;
    TKS_TRY(tks_check_query(device, bytes));
    TKS_TRY(TKS_CHECK_KERNEL(device, attention_scores));
    TKS_TRY(read_scores(device, args, &job));
    *bytes = tks_has_queries(&job) ? device->kernels.attention_scores_workspace(device, &job) : 0;
    return TKS_OK;
}

tks_status tks_attention_apply_workspace(const tks_device *device,
                                         const tks_attention_apply_args *args, size_t *bytes) {
    tks_attention_job job;
    TKS_TRY(tks_check_query(device, bytes));
    TKS_TRY(TKS_CHECK_KERNEL(device, attention_apply));
    TKS_TRY(read_apply(device, args, &job));
    *bytes = tks_has_queries(&job) ? device->kernels.attention_apply_workspace(device, &job) : 0;
    return TKS_OK;
}

TKS_DEFINE_CALL(attention_scores)

tks_status tks_attention_scores(const tks_exec *exec, const tks_attention_scores_args *args) {
    tks_exec on;
    tks_attention_job job;
    TKS_TRY(tks_exec_read(exec, &on));
    TKS_TRY(TKS_CHECK_KERNEL(on.device, attention_scores));
    TKS_TRY(read_scores(on.device, args, &job));
    TKS_TRY(tks_check_sequence_pointers(&job));
    if (!tks_has_queries(&job)) return TKS_OK;
    TKS_TRY(tks_check_heads_pointer("q", &job.q));
    TKS_TRY(tks_check_heads_pointer("scores", &job.scores));
    TKS_TRY(tks_check_cache_side("cache.keys", &job.cache, &job.cache.keys));
    TKS_TRY(tks_check_distinct("scores", job.scores.data, "q", job.q.data));
    TKS_TRY(tks_check_distinct("scores", job.scores.data, "cache.keys", job.cache.keys.data));
    const tks_kernels *kernels = &on.device->kernels;
    TKS_TRY(tks_check_workspace(&on, kernels->attention_scores_workspace(on.device, &job)));
    return tks_submit(&on, call_attention_scores, &job, sizeof job);
}

TKS_DEFINE_CALL(attention_apply)

tks_status tks_attention_apply(const tks_exec *exec, const tks_attention_apply_args *args) {
    tks_exec on;
    tks_attention_job job;
    TKS_TRY(tks_exec_read(exec, &on));
    TKS_TRY(TKS_CHECK_KERNEL(on.device, attention_apply));
    TKS_TRY(read_apply(on.device, args, &job));
    TKS_TRY(tks_check_sequence_pointers(&job));
    if (!tks_has_queries(&job)) return TKS_OK;
    TKS_TRY(tks_check_heads_pointer("probs", &job.scores));
    TKS_TRY(tks_check_heads_pointer("out", &job.out));
    TKS_TRY(tks_check_cache_side("cache.values", &job.cache, &job.cache.values));
    TKS_TRY(tks_check_distinct("out", job.out.data, "probs", job.scores.data));
    TKS_TRY(tks_check_distinct("out", job.out.data, "cache.values", job.cache.values.data));
    const tks_kernels *kernels = &on.device->kernels;
    TKS_TRY(tks_check_workspace(&on, kernels->attention_apply_workspace(on.device, &job)));
    return tks_submit(&on, call_attention_apply, &job, sizeof job);
}
