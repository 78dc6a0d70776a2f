/* What a physical device can do, and whether that is enough. */
#ifndef TKS_VULKAN_TRAITS_H
#define TKS_VULKAN_TRAITS_H

#include "vulkan/loader.h"

/* What every shader may count on. */
enum {
    TKS_VK_THREADS = 256,
    TKS_VK_SHARED_BYTES = 32768,
    TKS_VK_PARAMS_BYTES = 128,
    TKS_VK_GRID = 65535 /* workgroups along one axis */
};

typedef struct tks_vk_traits {
    VkPhysicalDeviceProperties properties;
    VkPhysicalDeviceFloatControlsProperties floats;
    VkPhysicalDeviceMemoryProperties memory;
    uint64_t max_allocation;
    uint32_t features; /* the TKS_VULKAN_ flags in use */
    uint32_t queue_family, timestamp_bits;
    uint32_t subgroup_size; /* pipelines ask for it, if the device lets them */
    uint32_t lanes;         /* threads that trade values by shuffles: a subgroup, or 32 of one */
    uint32_t threads;     /* of a usual workgroup. A CPU pays for idle ones too, and so gets few. */
    uint32_t max_threads; /* 256, 512 or 1024 */
    bool is_software;     /* it runs on a CPU */
} tks_vk_traits;

/* Fails with the name of what the device lacks. `adopted` is null for one yet to be created. */
tks_status tks_vk_examine(const tks_vk_api *api, VkPhysicalDevice physical,
                          const tks_vulkan_args *adopted, tks_vk_traits *traits);

/* With the features that tks_vk_examine settled on, and one queue. */
tks_status tks_vk_create_device(const tks_vk_api *api, VkPhysicalDevice physical,
                                const tks_vk_traits *traits, VkDevice *device);

#endif
