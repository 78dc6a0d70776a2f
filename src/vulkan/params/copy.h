/* For copy.comp and floor.comp. */
#ifndef TKS_VULKAN_PARAMS_COPY_H
#define TKS_VULKAN_PARAMS_COPY_H

#include "common.h"

#define COPY_VECTORS 4U /* for each thread */
#define FLOOR_VECTORS 2U

struct copy_params {
    uint64_t to, from, bytes;
};

#endif
