/* Vulkan's functions, found at run time, so that the library loads where there is no Vulkan. */
#ifndef TKS_VULKAN_LOADER_H
#define TKS_VULKAN_LOADER_H

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include "core/device.h"

/* clang-format off */
#define TKS_VK_INSTANCE_FUNCTIONS(X)                                                               \
    X(CreateDevice) X(DestroyInstance) X(EnumerateDeviceExtensionProperties)                       \
    X(EnumeratePhysicalDevices) X(GetDeviceProcAddr) X(GetPhysicalDeviceFeatures2)                 \
    X(GetPhysicalDeviceMemoryProperties) X(GetPhysicalDeviceProperties)                            \
    X(GetPhysicalDeviceProperties2) X(GetPhysicalDeviceQueueFamilyProperties)

#define TKS_VK_DEVICE_FUNCTIONS(X)                                                                 \
    X(DestroyDevice) X(AllocateCommandBuffers) X(AllocateMemory) X(BeginCommandBuffer)             \
    X(BindBufferMemory) X(CmdBindPipeline) X(CmdDispatch) X(CmdPipelineBarrier)                    \
    X(CmdPushConstants) X(CmdResetQueryPool) X(CmdWriteTimestamp) X(CreateBuffer)                  \
    X(CreateCommandPool) X(CreateComputePipelines) X(CreatePipelineLayout) X(CreateQueryPool)      \
    X(CreateSemaphore) X(CreateShaderModule) X(DestroyBuffer) X(DestroyCommandPool)                \
    X(DestroyPipeline) X(DestroyPipelineLayout) X(DestroyQueryPool) X(DestroySemaphore)            \
    X(DestroyShaderModule) X(EndCommandBuffer) X(FreeCommandBuffers) X(FreeMemory)                 \
    X(GetBufferDeviceAddress) X(GetBufferMemoryRequirements) X(GetDeviceQueue)                     \
    X(GetQueryPoolResults) X(GetSemaphoreCounterValue) X(MapMemory) X(QueueSubmit)                 \
    X(WaitSemaphores)
/* clang-format on */

#define TKS_VK_DECLARE(name) PFN_vk##name name;

typedef struct tks_vk_api {
    VkInstance instance;
    TKS_VK_INSTANCE_FUNCTIONS(TKS_VK_DECLARE)
    TKS_VK_DEVICE_FUNCTIONS(TKS_VK_DECLARE)
} tks_vk_api;

/* Each fills in the instance and its functions. A null `find` stands for the system's loader. */
tks_status tks_vk_create_instance(tks_vk_api *api);
tks_status tks_vk_adopt_instance(tks_vk_api *api, VkInstance instance,
                                 PFN_vkGetInstanceProcAddr find);

tks_status tks_vk_load_device(tks_vk_api *api, VkDevice device);

/* `action` completes "Vulkan could not". */
void tks_vk_set_error(VkResult result, const char *action);

static inline tks_status tks_vk_check(VkResult result, const char *action) {
    if (result == VK_SUCCESS) return TKS_OK;
    tks_vk_set_error(result, action);
    return TKS_DEVICE_FAILURE;
}

#endif
