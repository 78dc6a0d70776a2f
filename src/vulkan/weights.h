/* What packing, rows and products share. params/weights.h has the layout. */
#ifndef TKS_VULKAN_WEIGHTS_H
#define TKS_VULKAN_WEIGHTS_H

#include "core/weights.h"
#include "vulkan/launch.h"
#include "vulkan/params/weights.h"

struct weight_format tks_vk_format_of(const tks_weights *weights);

static inline uint32_t tks_vk_units(const tks_weights *weights) {
    const struct weight_format format = tks_vk_format_of(weights);
    return ceil_div((uint32_t)weights->width, UNIT_WIDTH(format.scales, format.zero));
}

static inline int64_t tks_vk_strips(const tks_weights *weights) {
    return tks_vk_ceil_div(weights->rows, STRIP_ROWS);
}

size_t tks_vk_matrix_bytes(const tks_weights *weights);
tks_status tks_vk_pack(const tks_exec *exec, const tks_weights *weights,
                       const tks_weights_args *source);

#endif
