/* The checks that the operations on a cache share. */
#ifndef TKS_OPS_KV_CACHE_H
#define TKS_OPS_KV_CACHE_H

#include "ops/arguments.h"

/* Checks all of a caller's tks_kv_cache but its pointers. */
tks_status tks_read_cache(const tks_device *device, const tks_kv_cache *given, tks_kv *cache);

tks_status tks_check_head_dim(const char *name, int64_t dim, tks_type type);

/* All of a whole struct but the pointers to device memory; and those. */
tks_status tks_make_append_job(const tks_device *device, const tks_kv_append_args *args,
                               tks_append_job *job);
tks_status tks_check_append_pointers(const tks_append_job *job);

/* The pointer of the "keys" or the "values". */
tks_status tks_check_cache_side(const char *name, const tks_kv *cache, const tks_kv_side *side);

/* One dimension of an array, with its stride's name. */
typedef struct tks_axis {
    const char *name;
    int64_t *stride;
    int64_t count;
} tks_axis;

/* Resolves the strides of up to three axes, innermost first, over runs of `width`. */
tks_status tks_resolve_axes(const tks_axis *axes, int count, int64_t width);

/* Refuses a resolved stride that is used, and is beyond the device's max_attention_stride. */
tks_status tks_check_stride_limit(const tks_device *device, tks_axis axis);

/* Both of those, for the axes of a tks_heads or of a cache. */
tks_status tks_resolve_limited_axes(const tks_device *device, const tks_axis *axes, int count,
                                    int64_t width);

/* Refuses resolved strides unless each steps over all that the smaller ones reach. */
tks_status tks_check_axes_apart(const tks_axis *axes, int count, int64_t width);

/* For an array of [rows, heads, width], whose fields are named NAME_stride and NAME_head_stride. */
#define TKS_HEAD_AXES(name, array, rows, heads)                                                    \
    ((const tks_axis[]){{name "_head_stride", &(array).head_stride, heads},                        \
                        {name "_stride", &(array).stride, rows}})

tks_status tks_check_heads_pointer(const char *name, const tks_heads *array);

#endif
