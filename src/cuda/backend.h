/* The CUDA back end as the rest of the library sees it. A build without nvcc links absent.c. */
#ifndef TKS_CUDA_BACKEND_H
#define TKS_CUDA_BACKEND_H

#include <stdbool.h>

#include "core/device.h"

/* 0 on a machine without a driver. */
TKS_C_LINKAGE int tks_cuda_count(void);
TKS_C_LINKAGE bool tks_cuda_is_supported(int ordinal);
TKS_C_LINKAGE tks_status tks_cuda_open(tks_device *device, int ordinal);

#endif
