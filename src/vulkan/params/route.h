#ifndef TKS_VULKAN_PARAMS_ROUTE_H
#define TKS_VULKAN_PARAMS_ROUTE_H

#include "common.h"

#define ROUTE_WARPS 4U /* of a workgroup, each with a token */

struct route_params {
    uint64_t logits, indices, weights, bias, expert_scales;
    int64_t stride; /* in bytes */
    uint32_t tokens, experts, k, type, score, groups, top_groups, sums_two, renormalizes;
    float scale;
};

#endif
