#include "vulkan/loader.h"

#include <dlfcn.h>
#include <string.h>

static const char *result_name(VkResult result) {
    switch (result) {
    case VK_ERROR_OUT_OF_HOST_MEMORY:
        return "out of host memory";
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
        return "out of device memory";
    case VK_ERROR_TOO_MANY_OBJECTS:
        return "too many objects";
    case VK_ERROR_DEVICE_LOST:
        return "the device was lost";
    case VK_ERROR_INCOMPATIBLE_DRIVER:
        return "no driver was found";
    case VK_ERROR_INITIALIZATION_FAILED:
        return "the driver did not start";
    case VK_ERROR_LAYER_NOT_PRESENT:
        return "a layer that was asked for is not installed";
    default:
        return "the driver failed";
    }
}

void tks_vk_set_error(VkResult result, const char *action) {
    tks_set_error("Vulkan could not %s: %s (VkResult %d)", action, result_name(result), result);
}

/* The library stays open for good: drivers leave threads and exit handlers behind. */
static tks_status open_loader(PFN_vkGetInstanceProcAddr *find) {
    static const char *const names[] = {"libvulkan.so.1", "libvulkan.so"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        void *library = dlopen(names[i], RTLD_NOW | RTLD_LOCAL);
        const void *symbol = library ? dlsym(library, "vkGetInstanceProcAddr") : NULL;
        if (!symbol) continue;
        memcpy((void *)find, (const void *)&symbol, sizeof *find);
        return TKS_OK;
    }
    return TKS_FAIL(TKS_UNSUPPORTED, "Vulkan is not available: its loader, %s, was not found",
                    names[0]);
}

static tks_status lacks(const char *function) {
    if (!function) return TKS_OK;
    return TKS_FAIL(TKS_UNSUPPORTED, "Vulkan lacks vk%s: tokstep needs version 1.2", function);
}

#define FIND(name)                                                                                 \
    api->name = (PFN_vk##name)find(handle, "vk" #name);                                            \
    missing = api->name ? missing : #name;

tks_status tks_vk_adopt_instance(tks_vk_api *api, VkInstance instance,
                                 PFN_vkGetInstanceProcAddr find) {
    if (!find) TKS_TRY(open_loader(&find));
    VkInstance handle = api->instance = instance;
    const char *missing = NULL;
    TKS_VK_INSTANCE_FUNCTIONS(FIND)
    return lacks(missing);
}

tks_status tks_vk_load_device(tks_vk_api *api, VkDevice device) {
    const PFN_vkGetDeviceProcAddr find = api->GetDeviceProcAddr;
    VkDevice handle = device;
    const char *missing = NULL;
    TKS_VK_DEVICE_FUNCTIONS(FIND)
    return lacks(missing);
}

tks_status tks_vk_create_instance(tks_vk_api *api) {
    PFN_vkGetInstanceProcAddr find;
    TKS_TRY(open_loader(&find));
    const VkApplicationInfo application = {.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                           .pEngineName = "tokstep",
                                           .apiVersion = VK_API_VERSION_1_2};
    const VkInstanceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                       .pApplicationInfo = &application};
    const PFN_vkCreateInstance create = (PFN_vkCreateInstance)find(NULL, "vkCreateInstance");
    VkInstance instance;
    if (tks_vk_check(create(&info, NULL, &instance), "start") != TKS_OK) return TKS_UNSUPPORTED;
    const tks_status status = tks_vk_adopt_instance(api, instance, find);
    if (status != TKS_OK) {
        api->DestroyInstance(instance, NULL);
        api->instance = NULL;
    }
    return status;
}
