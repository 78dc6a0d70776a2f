/* Runs tokstep on a Vulkan device that the caller created. To let tokstep create the device, open
 * "vulkan" by name instead. docs/vulkan.md has more.
 *
 * On any Vulkan device, a pointer to device memory is a buffer device address. An operand lies
 * within one buffer. The first call with new types or a new kind of shape compiles a pipeline.
 *
 * These give TKS_UNSUPPORTED: tks_topk_merge, tks_logprobs, tks_compare, tks_dequantize,
 * tks_experts, weights of the IQ types and MXFP4, and strides beyond 2^31 - 1 in attention, its
 * cache and tks_rope.
 *
 * tokstep's own streams, the default one too, collect calls: tks_synchronize submits and waits.
 *
 * A stream may be the caller's VkCommandBuffer, recording and outside a render pass. All work is
 * done by compute shaders, tks_buffer_copy and tks_workspace_reset too. A call first records a
 * barrier that waits for earlier compute shaders and transfers. It leaves its own pipeline and push
 * constants bound, and no barrier behind it. Calls that wait, and graphs, need a stream of
 * tokstep's.
 */
#ifndef TOKSTEP_VULKAN_H
#define TOKSTEP_VULKAN_H

#include <tokstep/device.h>

/* Features that tokstep uses if the caller says that they are enabled. */
#define TKS_VULKAN_INTEGER_DOT_PRODUCT UINT32_C(1) /* shaderIntegerDotProduct */
/* subgroupSizeControl and computeFullSubgroups. A device whose subgroup size varies needs them. */
#define TKS_VULKAN_SUBGROUP_SIZE_CONTROL UINT32_C(2)

/* The instance and the device are of Vulkan 1.2 or later. These features must be enabled:
 * bufferDeviceAddress, timelineSemaphore, storageBuffer8BitAccess, storageBuffer16BitAccess and
 * shaderInt64. */
typedef struct tks_vulkan_args {
    size_t size;
    void *instance;        /* VkInstance */
    void *physical_device; /* VkPhysicalDevice */
    void *device;          /* VkDevice */
    /* A VkQueue that can compute. Operations on the caller's command buffers never use it. Other
     * calls may submit to it, so no other thread may use it during one. */
    void *queue;
    uint32_t queue_family; /* that queue's; default 0 */
    uint32_t features;     /* TKS_VULKAN_ flags; default 0 */
    /* vkGetInstanceProcAddr. Default null: that of the system's loader. */
    void (*get_instance_proc_addr)(void);
} tks_vulkan_args;

TKS_API void tks_vulkan_init(tks_vulkan_args *args, size_t size);

/* The handles stay the caller's, and must outlast the device. Close that with tks_device_close,
 * once no command buffer with its operations will run again. */
TKS_API tks_status tks_vulkan_adopt(const tks_vulkan_args *args, tks_device **device);

#endif
