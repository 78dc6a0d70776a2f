/* The Vulkan back end as the rest of the library sees it. A build without it links absent.c. */
#ifndef TKS_VULKAN_BACKEND_H
#define TKS_VULKAN_BACKEND_H

#include "core/device.h"

enum { TKS_VULKAN_MAX_DEVICES = 32 };

/* Bit N is set if vulkan:N is a GPU that has all that tokstep needs. */
uint32_t tks_vulkan_gpus(void);

tks_status tks_vulkan_open(tks_device *device, int ordinal);
tks_status tks_vulkan_open_adopted(tks_device *device, const tks_vulkan_args *args);

#endif
