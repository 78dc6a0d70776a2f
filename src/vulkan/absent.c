/* Stands in for the Vulkan back end in a build without glslang or Vulkan's headers. */
#include "vulkan/backend.h"

uint32_t tks_vulkan_gpus(void) { return 0; }

tks_status tks_vulkan_open(tks_device *device, int ordinal) {
    return TKS_FAIL(TKS_UNSUPPORTED, "vulkan:%d is not available: tokstep was built without Vulkan",
                    ordinal);
}

tks_status tks_vulkan_open_adopted(tks_device *device, const tks_vulkan_args *args) {
    return TKS_FAIL(TKS_UNSUPPORTED, "tokstep was built without Vulkan");
}
