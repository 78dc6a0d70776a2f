#include "ops/kv_cache.h"

#include <inttypes.h>

static const tks_kv_cache defaults = {.pages = 1,
                                      .type = TKS_F16,
                                      .keys_page_stride = TKS_DENSE,
                                      .keys_slot_stride = TKS_DENSE,
                                      .keys_head_stride = TKS_DENSE,
                                      .values_page_stride = TKS_DENSE,
                                      .values_slot_stride = TKS_DENSE,
                                      .values_head_stride = TKS_DENSE};
static const tks_layout layout = {"tks_kv_cache", &defaults, sizeof defaults,
                                  offsetof(tks_kv_cache, pages)};

void tks_kv_cache_init(tks_kv_cache *cache, size_t size) { tks_struct_init(&layout, cache, size); }

tks_status tks_resolve_axes(const tks_axis *axes, int count, int64_t width) {
    for (const tks_axis *axis = axes; axis < axes + count; axis++) {
        /* Three offsets, in bytes, must fit in an address together. */
        const int64_t counted = axis->count > 1 ? axis->count : 1;
        TKS_TRY(tks_resolve_stride(axis->name, axis->stride, 2 * counted, width));
        width = *axis->stride * counted;
    }
    return TKS_OK;
}

tks_status tks_check_stride_limit(const tks_device *device, tks_axis axis) {
    const int64_t limit = device->kernels.max_attention_stride;
    if (limit == 0 || axis.count <= 1 || imaxabs(*axis.stride) <= limit) return TKS_OK;
    return TKS_FAIL(TKS_UNSUPPORTED,
                    "%s is %" PRId64 ", but on %s must be from %" PRId64 " to %" PRId64, axis.name,
                    *axis.stride, device->info.name, -limit, limit);
}

tks_status tks_resolve_limited_axes(const tks_device *device, const tks_axis *axes, int count,
                                    int64_t width) {
    TKS_TRY(tks_resolve_axes(axes, count, width));
    for (int i = 0; i < count; i++) TKS_TRY(tks_check_stride_limit(device, axes[i]));
    return TKS_OK;
}

tks_status tks_check_axes_apart(const tks_axis *axes, int count, int64_t width) {
    for (const tks_axis *axis = axes; axis < axes + count; axis++) {
        const int64_t step = imaxabs(*axis->stride);
        int64_t reach = width;
        for (const tks_axis *inner = axes; inner < axes + count; inner++)
            if (inner != axis && inner->count > 1 && imaxabs(*inner->stride) <= step)
                reach += (inner->count - 1) * imaxabs(*inner->stride);
        if (axis->count > 1 && step < reach)
            return TKS_FAIL(TKS_INVALID_ARGUMENT,
                            "%s is %" PRId64 ", so parts of %" PRId64 " would overlap", axis->name,
                            *axis->stride, reach);
    }
    return TKS_OK;
}

tks_status tks_check_heads_pointer(const char *name, const tks_heads *array) {
    return tks_check_array(name, array->data, tks_type_size(array->type));
}

tks_status tks_check_head_dim(const char *name, int64_t dim, tks_type type) {
    const int step = type == TKS_Q8_0 ? 32 : 8;
    if (dim >= step && dim <= TKS_MAX_HEAD_DIM && dim % step == 0) return TKS_OK;
    return TKS_FAIL(TKS_INVALID_ARGUMENT,
                    "%s is %" PRId64 ", but for %s must be a multiple of %d from %d to %d", name,
                    dim, tks_type_name(type), step, step, TKS_MAX_HEAD_DIM);
}

static tks_status read_side(const tks_device *device, tks_type type, void *data, int64_t dim,
                            const tks_axis axes[3], tks_kv_side *side) {
    const int64_t length = tks_row_length(type, dim), unit = tks_stride_unit(type);
    TKS_TRY(tks_resolve_limited_axes(device, axes, 3, length));
    for (int i = 0; i < 3; i++)
        if (*axes[i].stride * unit % 2)
            return TKS_FAIL(TKS_INVALID_ARGUMENT, "%s is %" PRId64 ", but for q8_0 must be even",
                            axes[i].name, *axes[i].stride);
    *side = (tks_kv_side){.data = data,
                          .head_bytes = *axes[0].stride * unit,
                          .slot_bytes = *axes[1].stride * unit,
                          .page_bytes = *axes[2].stride * unit,
                          .dim = (int32_t)dim,
                          .row_bytes = (int32_t)(length * unit)};
    return TKS_OK;
}

tks_status tks_read_cache(const tks_device *device, const tks_kv_cache *given, tks_kv *cache) {
    tks_kv_cache c;
    TKS_TRY(tks_check_present("cache", given));
    TKS_TRY(tks_struct_read(&layout, given, &c));
    TKS_TRY(tks_check_float_or_q8_0("cache.type", c.type));
    TKS_TRY(tks_check_range("cache.pages", c.pages, 0, TKS_MAX_ROWS));
    TKS_TRY(tks_check_range("cache.page_slots", c.page_slots, 1, TKS_MAX_ROWS));
    TKS_TRY(tks_check_range("cache.kv_heads", c.kv_heads, 1, TKS_MAX_HEADS));
    TKS_TRY(tks_check_head_dim("cache.key_dim", c.key_dim, c.type));
    TKS_TRY(tks_check_head_dim("cache.value_dim", c.value_dim, c.type));
    TKS_TRY(tks_check_range("cache.reserved", c.reserved, 0, 0));
    *cache = (tks_kv){.pages = (int32_t)c.pages,
                      .page_slots = (int32_t)c.page_slots,
                      .kv_heads = (int32_t)c.kv_heads,
                      .type = c.type};
    const tks_axis key_axes[] = {{"cache.keys_head_stride", &c.keys_head_stride, c.kv_heads},
                                 {"cache.keys_slot_stride", &c.keys_slot_stride, c.page_slots},
                                 {"cache.keys_page_stride", &c.keys_page_stride, c.pages}};
    const tks_axis value_axes[] = {
        {"cache.values_head_stride", &c.values_head_stride, c.kv_heads},
        {"cache.values_slot_stride", &c.values_slot_stride, c.page_slots},
        {"cache.values_page_stride", &c.values_page_stride, c.pages}};
    TKS_TRY(read_side(device, c.type, c.keys, c.key_dim, key_axes, &cache->keys));
    return read_side(device, c.type, c.values, c.value_dim, value_axes, &cache->values);
}

tks_status tks_check_cache_side(const char *name, const tks_kv *cache, const tks_kv_side *side) {
    if (cache->pages == 0) return TKS_OK;
    return tks_check_array(name, side->data, cache->type == TKS_F32 ? 4 : 2);
}
