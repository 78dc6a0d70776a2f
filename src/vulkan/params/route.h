#ifndef TKS_VULKAN_PARAMS_ROUTE_H
#define TKS_VULKAN_PARAMS_ROUTE_H

#include "common.h"

#define ROUTE_WARPS 4U /* of a workgroup, each with a token */

/* Of the options. */
#define TYPE_FIELD 0, 2
#define SCORE_FIELD 2, 2
#define K_FIELD 4, 6
#define EXPERTS_FIELD 10, 11
#define SUMS_TWO (1U << 21)
#define RENORMALIZES (1U << 22)
#define HAS_BIAS (1U << 23)
#define HAS_GROUPS (1U << 24)

struct route_params {
    uint64_t logits, indices, weights, bias, expert_scales;
    int64_t stride; /* in bytes */
    uint32_t tokens, groups, top_groups, options;
    float scale;
};

#endif
