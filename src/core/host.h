/* The host as a device: its description and its memory. */
#ifndef TKS_CORE_HOST_H
#define TKS_CORE_HOST_H

#include "core/device.h"

/* Fills in all of a CPU device but its name, instruction set and kernels. */
void tks_host_open(tks_device *device, const tks_device_options *options);

#endif
