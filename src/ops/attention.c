#include "ops/attention.h"

#include <inttypes.h>
#include <math.h>

static const tks_attention_args defaults = {.batch = 1,
                                            .q_type = TKS_F32,
                                            .out_type = TKS_F32,
                                            .tokens = 1,
                                            .rows = TKS_DENSE,
                                            .causal = 1,
                                            .scale = TKS_ATTENTION_DEFAULT_SCALE,
                                            .q_stride = TKS_DENSE,
                                            .q_head_stride = TKS_DENSE,
                                            .out_stride = TKS_DENSE,
                                            .out_head_stride = TKS_DENSE,
                                            .lse_stride = TKS_DENSE,
                                            .page_table_stride = TKS_DENSE};
static const tks_layout layout = {"tks_attention_args", &defaults, sizeof defaults,
                                  offsetof(tks_attention_args, batch)};

void tks_attention_init(tks_attention_args *args, size_t size) {
    tks_struct_init(&layout, args, size);
}

tks_status tks_resolve_rows(int64_t batch, int64_t tokens, int64_t *rows, int64_t most) {
    TKS_TRY(tks_check_range("batch", batch, 0, TKS_ATTENTION_MAX_BATCH));
    TKS_TRY(tks_check_range("tokens", tokens, 0, TKS_ATTENTION_MAX_TOKENS));
    if (*rows == TKS_DENSE) *rows = batch * tokens;
    return tks_check_range("rows", *rows, 0, most);
}

tks_status tks_check_dense_rows(const int32_t *query_offsets, int64_t batch, int64_t tokens,
                                int64_t rows) {
    if (query_offsets || rows == batch * tokens) return TKS_OK;
    return TKS_FAIL(TKS_INVALID_ARGUMENT,
                    "rows is %" PRId64
                    ", but without query_offsets must be batch * tokens, %" PRId64,
                    rows, batch * tokens);
}

tks_status tks_resolve_page_table(int64_t batch, int64_t page_slots, int64_t width,
                                  int64_t *stride) {
    TKS_TRY(tks_check_range("page_table_width", width, 0, TKS_MAX_ROWS / page_slots));
    return tks_resolve_stride("page_table_stride", stride, batch, width);
}

tks_status tks_check_table_width(const int32_t *page_table, bool has_width) {
    if (!page_table || has_width) return TKS_OK;
    return TKS_FAIL(TKS_INVALID_ARGUMENT, "page_table is given, but page_table_width is 0");
}

static tks_status read_queries(const tks_attention_args *args, tks_attention_job *job) {
    TKS_TRY(tks_check_range("heads", args->heads, 1, TKS_MAX_HEADS));
    if (args->heads % job->cache.kv_heads)
        return TKS_FAIL(TKS_INVALID_ARGUMENT,
                        "heads is %" PRId64 ", but must be a multiple of cache.kv_heads, %d",
                        args->heads, job->cache.kv_heads);
    int64_t rows = args->rows;
    TKS_TRY(tks_resolve_rows(args->batch, args->tokens, &rows, TKS_MAX_ROWS));
    TKS_TRY(tks_check_range("causal", args->causal, 0, 1));
    job->heads = (int32_t)args->heads, job->group = job->heads / job->cache.kv_heads;
    job->batch = (int32_t)args->batch, job->tokens = (int32_t)args->tokens;
    job->rows = (int32_t)rows, job->is_causal = args->causal;
    return TKS_OK;
}

static tks_status read_capacity(const tks_device *device, const tks_attention_args *args,
                                tks_attention_job *job) {
    const int64_t width = args->page_table_width, page_slots = job->cache.page_slots;
    TKS_TRY(tks_resolve_page_table(args->batch, page_slots, width, &job->page_table_stride));
    job->is_paged = width > 0;
    const tks_axis table = {"page_table_stride", &job->page_table_stride, job->batch};
    if (job->is_paged) TKS_TRY(tks_check_stride_limit(device, table));
    job->capacity = (int32_t)(job->is_paged ? width * page_slots : page_slots);
    if (job->is_paged || job->batch <= job->cache.pages) return TKS_OK;
    return TKS_FAIL(TKS_INVALID_ARGUMENT,
                    "batch is %d, but cache.pages is %d; without a page table each sequence needs "
                    "a page",
                    job->batch, job->cache.pages);
}

static tks_status read_window(const tks_attention_args *args, tks_attention_job *job) {
    TKS_TRY(tks_check_range("window", args->window, 0, TKS_MAX_ROWS));
    TKS_TRY(tks_check_range("ring", args->ring, 0, 1));
    job->window = args->window ? (int32_t)args->window : INT32_MAX, job->is_ring = args->ring;
    if (args->ring && args->window == 0)
        return TKS_FAIL(TKS_INVALID_ARGUMENT, "ring is 1, but window is 0; a ring needs a window");
    const int64_t needed = args->window + (args->tokens > 1 ? args->tokens - 1 : 0);
    if (!args->ring || job->capacity >= needed) return TKS_OK;
    return TKS_FAIL(TKS_INVALID_ARGUMENT,
                    "the ring's capacity is %d, but must be at least window + tokens - 1, %" PRId64,
                    job->capacity, needed);
}

static tks_status read_scaling(const tks_attention_args *args, tks_attention_job *job) {
    TKS_TRY(tks_check_finite("scale", args->scale));
    if (args->softcap != 0 && !(args->softcap >= 1e-30F && args->softcap <= 1e30F))
        return TKS_FAIL(TKS_INVALID_ARGUMENT, "softcap is %g, but must be 0, or from 1e-30 to 1e30",
                        args->softcap);
    job->softcap = args->softcap;
    job->scale = args->scale == TKS_ATTENTION_DEFAULT_SCALE ? (float)(1 / sqrt(job->cache.keys.dim))
                                                            : args->scale;
    return TKS_OK;
}

static tks_status resolve_arrays(const tks_device *device, tks_attention_job *job) {
    TKS_TRY(tks_check_type("q_type", job->q.type));
    TKS_TRY(tks_check_type("out_type", job->out.type));
    const tks_axis *q = TKS_HEAD_AXES("q", job->q, job->rows, job->heads);
    const tks_axis *out = TKS_HEAD_AXES("out", job->out, job->rows, job->heads);
    TKS_TRY(tks_resolve_limited_axes(device, q, 2, job->cache.keys.dim));
    TKS_TRY(tks_resolve_limited_axes(device, out, 2, job->cache.values.dim));
    TKS_TRY(tks_check_axes_apart(out, 2, job->cache.values.dim));
    TKS_TRY(tks_resolve_output_stride("lse_stride", &job->lse.stride, job->rows, job->heads));
    return tks_check_stride_limit(device, (tks_axis){"lse_stride", &job->lse.stride, job->rows});
}

tks_status tks_make_attention_job(const tks_device *device, const tks_attention_args *args,
                                  tks_attention_job *job) {
    *job = (tks_attention_job){
        .q = {(void *)args->q, args->q_stride, args->q_head_stride, args->q_type},
        .out = {args->out, args->out_stride, args->out_head_stride, args->out_type},
        .lse = {args->lse, args->lse_stride, 1, TKS_F32},
        .lengths = args->lengths,
        .query_offsets = args->query_offsets,
        .page_table = args->page_table,
        .sinks = args->sinks,
        .page_table_stride = args->page_table_stride};
    TKS_TRY(tks_read_cache(device, args->cache, &job->cache));
    TKS_TRY(read_queries(args, job));
    TKS_TRY(read_capacity(device, args, job));
    TKS_TRY(read_window(args, job));
    TKS_TRY(read_scaling(args, job));
    return resolve_arrays(device, job);
}

tks_status tks_check_sequence_pointers(const tks_attention_job *job) {
    TKS_TRY(tks_check_dense_rows(job->query_offsets, job->batch, job->tokens, job->rows));
    TKS_TRY(tks_check_table_width(job->page_table, job->is_paged));
    const tks_operand operands[] = {
        TKS_OPERAND(job, lengths, false), TKS_OPERAND(job, query_offsets, false),
        TKS_OPERAND(job, page_table, job->is_paged && tks_has_queries(job))};
    return TKS_CHECK_OPERANDS(operands);
}

static tks_status read_args(const tks_device *device, const tks_attention_args *given,
                            tks_attention_job *job) {
    tks_attention_args args;
    TKS_TRY(tks_struct_read(&layout, given, &args));
    TKS_TRY(tks_make_attention_job(device, &args, job));
    if (tks_longest_span(job) <= TKS_ATTENTION_MAX_SPAN) return TKS_OK;
    return TKS_FAIL(TKS_INVALID_ARGUMENT,
                    "the capacity is %d and window is %" PRId64
                    ", but a query's span must be at most %" PRId64,
                    job->capacity, args.window, TKS_ATTENTION_MAX_SPAN);
}

static tks_status check_output(const char *name, const void *output, const tks_attention_job *job) {
    TKS_TRY(tks_check_distinct(name, output, "q", job->q.data));
    TKS_TRY(tks_check_distinct(name, output, "cache.keys", job->cache.keys.data));
    return tks_check_distinct(name, output, "cache.values", job->cache.values.data);
}

tks_status tks_attention_workspace(const tks_device *device, const tks_attention_args *args,
                                   size_t *bytes) {
    tks_attention_job job;
    TKS_TRY(tks_check_query(device, bytes));
    TKS_TRY(TKS_CHECK_KERNEL(device, attention));
    TKS_TRY(read_args(device, args, &job));
    *bytes = tks_has_queries(&job) ? device->kernels.attention_workspace(device, &job) : 0;
    return TKS_OK;
}

TKS_DEFINE_CALL(attention)

tks_status tks_attention(const tks_exec *exec, const tks_attention_args *args) {
    tks_exec on;
    tks_attention_job job;
    TKS_TRY(tks_exec_read(exec, &on));
    TKS_TRY(TKS_CHECK_KERNEL(on.device, attention));
    TKS_TRY(read_args(on.device, args, &job));
    TKS_TRY(tks_check_sequence_pointers(&job));
    if (!tks_has_queries(&job)) return TKS_OK;
    TKS_TRY(tks_check_heads_pointer("q", &job.q));
    TKS_TRY(tks_check_heads_pointer("out", &job.out));
    TKS_TRY(tks_check_cache_side("cache.keys", &job.cache, &job.cache.keys));
    TKS_TRY(tks_check_cache_side("cache.values", &job.cache, &job.cache.values));
    TKS_TRY(tks_check_aligned("lse", job.lse.data, sizeof(float)));
    TKS_TRY(tks_check_aligned("sinks", job.sinks, sizeof(float)));
    TKS_TRY(check_output("out", job.out.data, &job));
    TKS_TRY(check_output("lse", job.lse.data, &job));
    TKS_TRY(tks_check_distinct("lse", job.lse.data, "out", job.out.data));
    TKS_TRY(tks_check_workspace(&on, on.device->kernels.attention_workspace(on.device, &job)));
    return tks_submit(&on, call_attention, &job, sizeof job);
}
