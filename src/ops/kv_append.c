#include "ops/kv_cache.h"

static const tks_kv_append_args defaults = {.tokens = 1,
                                            .type = TKS_F32,
                                            .slots_type = TKS_I32,
                                            .keys_stride = TKS_DENSE,
                                            .keys_head_stride = TKS_DENSE,
                                            .values_stride = TKS_DENSE,
                                            .values_head_stride = TKS_DENSE};
static const tks_layout layout = {"tks_kv_append_args", &defaults, sizeof defaults,
                                  offsetof(tks_kv_append_args, tokens)};

void tks_kv_append_init(tks_kv_append_args *args, size_t size) {
    tks_struct_init(&layout, args, size);
}

/* A cache that is only read may repeat its rows; one that is written may not. */
static tks_status check_rows_apart(const char *const names[3], const tks_kv *cache,
                                   const tks_kv_side *side) {
    const int64_t unit = tks_stride_unit(cache->type);
    int64_t strides[] = {side->head_bytes / unit, side->slot_bytes / unit, side->page_bytes / unit};
    const tks_axis axes[] = {{names[0], &strides[0], cache->kv_heads},
                             {names[1], &strides[1], cache->page_slots},
                             {names[2], &strides[2], cache->pages}};
    return tks_check_axes_apart(axes, 3, side->row_bytes / unit);
}

tks_status tks_make_append_job(const tks_device *device, const tks_kv_append_args *args,
                               tks_append_job *job) {
    static const char *const key_names[] = {"cache.keys_head_stride", "cache.keys_slot_stride",
                                            "cache.keys_page_stride"};
    static const char *const value_names[] = {
        "cache.values_head_stride", "cache.values_slot_stride", "cache.values_page_stride"};
    TKS_TRY(tks_check_range("tokens", args->tokens, 0, TKS_MAX_ROWS));
    TKS_TRY(tks_check_type("type", args->type));
    TKS_TRY(tks_check_id_type("slots_type", args->slots_type));
    *job = (tks_append_job){
        .keys = {(void *)args->keys, args->keys_stride, args->keys_head_stride, args->type},
        .values = {(void *)args->values, args->values_stride, args->values_head_stride, args->type},
        .slots = args->slots,
        .slots_type = args->slots_type,
        .tokens = (int32_t)args->tokens};
    const tks_kv *cache = &job->cache;
    TKS_TRY(tks_read_cache(device, args->cache, &job->cache));
    TKS_TRY(check_rows_apart(key_names, cache, &cache->keys));
    TKS_TRY(check_rows_apart(value_names, cache, &cache->values));
    TKS_TRY(tks_resolve_limited_axes(
        device, TKS_HEAD_AXES("keys", job->keys, args->tokens, cache->kv_heads), 2,
        cache->keys.dim));
    return tks_resolve_limited_axes(
        device, TKS_HEAD_AXES("values", job->values, args->tokens, cache->kv_heads), 2,
        cache->values.dim);
}

static tks_status read_args(const tks_device *device, const tks_kv_append_args *given,
                            tks_append_job *job) {
    tks_kv_append_args args;
    TKS_TRY(tks_struct_read(&layout, given, &args));
    return tks_make_append_job(device, &args, job);
}

static tks_status check_values(const tks_append_job *job) {
    const tks_kv_side *keys = &job->cache.keys, *values = &job->cache.values;
    TKS_TRY(tks_check_heads_pointer("values", &job->values));
    TKS_TRY(tks_check_cache_side("cache.values", &job->cache, values));
    TKS_TRY(tks_check_distinct("cache.values", values->data, "values", job->values.data));
    const uintptr_t into_first_key = (uintptr_t)values->data - (uintptr_t)keys->data;
    if (job->cache.pages == 0 || into_first_key >= (uintptr_t)keys->row_bytes) return TKS_OK;
    return TKS_FAIL(TKS_INVALID_ARGUMENT,
                    "cache.values points into cache.keys, so values must be null");
}

tks_status tks_check_append_pointers(const tks_append_job *job) {
    TKS_TRY(tks_check_array("slots", job->slots, tks_type_size(job->slots_type)));
    TKS_TRY(tks_check_heads_pointer("keys", &job->keys));
    TKS_TRY(tks_check_cache_side("cache.keys", &job->cache, &job->cache.keys));
    TKS_TRY(tks_check_distinct("cache.keys", job->cache.keys.data, "keys", job->keys.data));
    return job->values.data ? check_values(job) : TKS_OK;
}

tks_status tks_kv_append_workspace(const tks_device *device, const tks_kv_append_args *args,
                                   size_t *bytes) {
    tks_append_job job;
    TKS_TRY(tks_check_query(device, bytes));
    TKS_TRY(TKS_CHECK_KERNEL(device, kv_append));
    TKS_TRY(read_args(device, args, &job));
    *bytes = 0;
    return TKS_OK;
}

TKS_DEFINE_CALL(kv_append)

tks_status tks_kv_append(const tks_exec *exec, const tks_kv_append_args *args) {
    tks_exec on;
    tks_append_job job;
    TKS_TRY(tks_exec_read(exec, &on));
    TKS_TRY(TKS_CHECK_KERNEL(on.device, kv_append));
    TKS_TRY(read_args(on.device, args, &job));
    if (job.tokens == 0) return TKS_OK;
    TKS_TRY(tks_check_append_pointers(&job));
    return tks_submit(&on, call_kv_append, &job, sizeof job);
}
