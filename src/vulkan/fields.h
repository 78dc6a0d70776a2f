/* What attention and the writers of its cache share: packed fields, and strides of 32 bits. */
#ifndef TKS_VULKAN_FIELDS_H
#define TKS_VULKAN_FIELDS_H

#include "vulkan/launch.h"
#include "vulkan/params/attention.h"

/* Takes a _FIELD macro as its last two arguments. */
static inline uint32_t tks_vk_field(int64_t value, int first_bit, int bits) {
    return (uint32_t)value << first_bit;
}

static inline int32_t tks_vk_cache_stride(const tks_kv *cache, int64_t bytes) {
    return (int32_t)(bytes / tks_stride_unit(cache->type));
}

#endif
