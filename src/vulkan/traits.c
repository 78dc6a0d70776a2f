#include "vulkan/traits.h"

#include <stdlib.h>
#include <string.h>

enum { MIN_LANES = 8, MAX_LANES = 32, MAX_SUBGROUP = 128, MAX_FAMILIES = 32 };

/* With more, what top-k and sampling keep for each warp would pass 32 kB of shared memory. */
enum { MAX_WARPS = 32 };

typedef struct feature_chain {
    VkPhysicalDeviceFeatures2 core;
    VkPhysicalDeviceVulkan11Features v11;
    VkPhysicalDeviceVulkan12Features v12;
    VkPhysicalDeviceShaderIntegerDotProductFeatures dot;
    VkPhysicalDeviceSubgroupSizeControlFeatures sizes;
} feature_chain;

/* Clears the features, and links those of the extensions among `optional` too. */
static void link_features(feature_chain *chain, uint32_t optional) {
    *chain = (feature_chain){
        .core = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, .pNext = &chain->v11},
        .v11 = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES,
                .pNext = &chain->v12},
        .v12.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES,
        .dot.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_FEATURES,
        .sizes.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES};
    if (optional & TKS_VULKAN_INTEGER_DOT_PRODUCT) chain->v12.pNext = &chain->dot;
    if (optional & TKS_VULKAN_SUBGROUP_SIZE_CONTROL)
        chain->sizes.pNext = chain->v12.pNext, chain->v12.pNext = &chain->sizes;
}

static tks_status find_extensions(const tks_vk_api *api, VkPhysicalDevice physical,
                                  uint32_t *optional) {
    uint32_t count = 0;
    api->EnumerateDeviceExtensionProperties(physical, NULL, &count, NULL);
    VkExtensionProperties *all = calloc(count + 1, sizeof *all);
    if (!all) return TKS_FAIL(TKS_DEVICE_FAILURE, "out of host memory");
    api->EnumerateDeviceExtensionProperties(physical, NULL, &count, all);
    *optional = 0;
    for (uint32_t i = 0; i < count; i++) {
        if (strcmp(all[i].extensionName, VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME) == 0)
            *optional |= TKS_VULKAN_INTEGER_DOT_PRODUCT;
        if (strcmp(all[i].extensionName, VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME) == 0)
            *optional |= TKS_VULKAN_SUBGROUP_SIZE_CONTROL;
    }
    free(all);
    return TKS_OK;
}

static tks_status require(const tks_vk_traits *traits, bool has, const char *what) {
    if (has) return TKS_OK;
    return TKS_FAIL(TKS_UNSUPPORTED, "the Vulkan device %.80s lacks %s",
                    traits->properties.deviceName, what);
}

static tks_status examine_features(const tks_vk_api *api, VkPhysicalDevice physical,
                                   uint32_t extensions, tks_vk_traits *traits) {
    feature_chain has;
    link_features(&has, extensions);
    api->GetPhysicalDeviceFeatures2(physical, &has.core);
    if (has.dot.shaderIntegerDotProduct) traits->features |= TKS_VULKAN_INTEGER_DOT_PRODUCT;
    if (has.sizes.subgroupSizeControl && has.sizes.computeFullSubgroups)
        traits->features |= TKS_VULKAN_SUBGROUP_SIZE_CONTROL;
    TKS_TRY(require(traits, has.v12.bufferDeviceAddress, "bufferDeviceAddress"));
    TKS_TRY(require(traits, has.v12.timelineSemaphore, "timelineSemaphore"));
    TKS_TRY(require(traits, has.v12.storageBuffer8BitAccess, "storageBuffer8BitAccess"));
    TKS_TRY(require(traits, has.v11.storageBuffer16BitAccess, "storageBuffer16BitAccess"));
    return require(traits, has.core.features.shaderInt64, "shaderInt64");
}

static uint32_t least(uint32_t a, uint32_t b) { return a < b ? a : b; }

/* Shaders need full subgroups of one known size. Where sizes vary, that takes the extension. */
static tks_status choose_subgroup(const VkPhysicalDeviceSubgroupSizeControlProperties *sizes,
                                  tks_vk_traits *traits) {
    const VkPhysicalDeviceLimits *limits = &traits->properties.limits;
    uint32_t threads =
        least(limits->maxComputeWorkGroupInvocations, limits->maxComputeWorkGroupSize[0]);
    if (!(sizes->requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT))
        traits->features &= ~TKS_VULKAN_SUBGROUP_SIZE_CONTROL;
    if (traits->features & TKS_VULKAN_SUBGROUP_SIZE_CONTROL) {
        traits->subgroup_size = sizes->minSubgroupSize > MAX_LANES
                                    ? sizes->minSubgroupSize
                                    : least(sizes->maxSubgroupSize, MAX_LANES);
        if (sizes->maxComputeWorkgroupSubgroups < MAX_WARPS)
            threads = least(threads, sizes->maxComputeWorkgroupSubgroups * traits->subgroup_size);
    } else {
        TKS_TRY(require(traits, sizes->minSubgroupSize == sizes->maxSubgroupSize,
                        "subgroupSizeControl, which its varying subgroup size calls for (if "
                        "adopted, see TKS_VULKAN_SUBGROUP_SIZE_CONTROL)"));
    }
    const uint32_t size = traits->subgroup_size;
    TKS_TRY(require(traits, size >= MIN_LANES && size <= MAX_SUBGROUP, "subgroups of 8 to 128"));
    TKS_TRY(require(traits, threads >= TKS_VK_THREADS, "workgroups of 256 threads"));
    traits->lanes = least(size, MAX_LANES);
    traits->threads = traits->is_software ? least(4 * size, TKS_VK_THREADS) : TKS_VK_THREADS;
    traits->max_threads = MAX_WARPS * traits->lanes;
    while (traits->max_threads > threads) traits->max_threads /= 2;
    return TKS_OK;
}

static tks_status examine_limits(const tks_vk_api *api, VkPhysicalDevice physical,
                                 uint32_t extensions, tks_vk_traits *traits) {
    VkPhysicalDeviceSubgroupSizeControlProperties sizes = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES};
    traits->floats = (VkPhysicalDeviceFloatControlsProperties){
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FLOAT_CONTROLS_PROPERTIES,
        .pNext = extensions & TKS_VULKAN_SUBGROUP_SIZE_CONTROL ? &sizes : NULL};
    VkPhysicalDeviceVulkan11Properties v11 = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES, .pNext = &traits->floats};
    VkPhysicalDeviceProperties2 all = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2,
                                       .pNext = &v11};
    api->GetPhysicalDeviceProperties2(physical, &all);
    api->GetPhysicalDeviceMemoryProperties(physical, &traits->memory);
    traits->floats.pNext = NULL;
    traits->max_allocation = v11.maxMemoryAllocationSize;
    traits->subgroup_size = v11.subgroupSize;
    TKS_TRY(require(traits, v11.subgroupSupportedOperations & VK_SUBGROUP_FEATURE_SHUFFLE_BIT,
                    "subgroup shuffles"));
    TKS_TRY(require(traits, v11.subgroupSupportedOperations & VK_SUBGROUP_FEATURE_BALLOT_BIT,
                    "subgroup ballots"));
    TKS_TRY(require(traits, all.properties.limits.maxComputeSharedMemorySize >= TKS_VK_SHARED_BYTES,
                    "32 kB of shared memory"));
    return choose_subgroup(&sizes, traits);
}

static tks_status choose_queue(const tks_vk_api *api, VkPhysicalDevice physical,
                               const tks_vulkan_args *adopted, tks_vk_traits *traits) {
    VkQueueFamilyProperties families[MAX_FAMILIES];
    uint32_t count = MAX_FAMILIES;
    api->GetPhysicalDeviceQueueFamilyProperties(physical, &count, families);
    for (uint32_t i = 0; i < count; i++) {
        if (adopted && i != adopted->queue_family) continue;
        if (!(families[i].queueFlags & VK_QUEUE_COMPUTE_BIT)) continue;
        traits->queue_family = i, traits->timestamp_bits = families[i].timestampValidBits;
        return TKS_OK;
    }
    if (!adopted) return require(traits, false, "a queue that can compute");
    return TKS_FAIL(TKS_INVALID_ARGUMENT,
                    "queue_family is %u, which is not one of the device's that can compute",
                    adopted->queue_family);
}

tks_status tks_vk_examine(const tks_vk_api *api, VkPhysicalDevice physical,
                          const tks_vulkan_args *adopted, tks_vk_traits *traits) {
    *traits = (tks_vk_traits){0};
    api->GetPhysicalDeviceProperties(physical, &traits->properties);
    TKS_TRY(require(traits, traits->properties.apiVersion >= VK_API_VERSION_1_2, "Vulkan 1.2"));
    traits->is_software = traits->properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
    uint32_t extensions;
    TKS_TRY(find_extensions(api, physical, &extensions));
    TKS_TRY(examine_features(api, physical, extensions, traits));
    if (adopted) traits->features &= adopted->features;
    TKS_TRY(examine_limits(api, physical, extensions, traits));
    return choose_queue(api, physical, adopted, traits);
}

tks_status tks_vk_create_device(const tks_vk_api *api, VkPhysicalDevice physical,
                                const tks_vk_traits *traits, VkDevice *device) {
    feature_chain wanted;
    link_features(&wanted, traits->features);
    wanted.core.features.shaderInt64 = wanted.v11.storageBuffer16BitAccess = VK_TRUE;
    wanted.v12.bufferDeviceAddress = wanted.v12.timelineSemaphore = VK_TRUE;
    wanted.v12.storageBuffer8BitAccess = wanted.dot.shaderIntegerDotProduct = VK_TRUE;
    wanted.sizes.subgroupSizeControl = wanted.sizes.computeFullSubgroups = VK_TRUE;
    const char *extensions[2];
    uint32_t count = 0;
    if (traits->features & TKS_VULKAN_INTEGER_DOT_PRODUCT)
        extensions[count++] = VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME;
    if (traits->features & TKS_VULKAN_SUBGROUP_SIZE_CONTROL)
        extensions[count++] = VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME;
    const float priority = 1;
    const VkDeviceQueueCreateInfo queue = {.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                           .queueFamilyIndex = traits->queue_family,
                                           .queueCount = 1,
                                           .pQueuePriorities = &priority};
    const VkDeviceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                     .pNext = &wanted.core,
                                     .queueCreateInfoCount = 1,
                                     .pQueueCreateInfos = &queue,
                                     .enabledExtensionCount = count,
                                     .ppEnabledExtensionNames = extensions};
    return tks_vk_check(api->CreateDevice(physical, &info, NULL, device), "create a device");
}
