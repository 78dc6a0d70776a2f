/* Finds, opens and adopts Vulkan devices. */
#include <stdio.h>
#include <stdlib.h>

#include "vulkan/backend.h"
#include "vulkan/gpu.h"
#include "vulkan/kernels.h"

/* A device's number is its place in this order. Software drivers come last. */
static int rank_of(const tks_vk_api *api, VkPhysicalDevice physical) {
    VkPhysicalDeviceProperties properties;
    api->GetPhysicalDeviceProperties(physical, &properties);
    const VkPhysicalDeviceType type = properties.deviceType;
    if (type == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU) return 0;
    return type == VK_PHYSICAL_DEVICE_TYPE_CPU ? 2 : 1;
}

static int list_devices(const tks_vk_api *api, VkPhysicalDevice ranked[TKS_VULKAN_MAX_DEVICES]) {
    VkPhysicalDevice found[TKS_VULKAN_MAX_DEVICES];
    uint32_t count = TKS_VULKAN_MAX_DEVICES;
    if (api->EnumeratePhysicalDevices(api->instance, &count, found) < VK_SUCCESS) return 0;
    int listed = 0;
    for (int rank = 0; rank <= 2; rank++)
        for (uint32_t i = 0; i < count; i++)
            if (rank_of(api, found[i]) == rank) ranked[listed++] = found[i];
    return listed;
}

uint32_t tks_vulkan_gpus(void) {
    tks_vk_api api = {0};
    if (tks_vk_create_instance(&api) != TKS_OK) return 0;
    VkPhysicalDevice devices[TKS_VULKAN_MAX_DEVICES];
    uint32_t usable = 0;
    for (int i = 0, count = list_devices(&api, devices); i < count; i++) {
        tks_vk_traits traits;
        if (tks_vk_examine(&api, devices[i], NULL, &traits) == TKS_OK && !traits.is_software)
            usable |= UINT32_C(1) << i;
    }
    api.DestroyInstance(api.instance, NULL);
    return usable;
}

const tks_vk_traits *tks_vk_traits_of(const tks_device *device) {
    return &tks_vk_gpu_of(device)->traits;
}

static void close_device(tks_device *device) {
    tks_vk_gpu *gpu = tks_vk_gpu_of(device);
    tks_vk_streams_close(gpu);
    tks_vk_memory_close(gpu);
    tks_vk_pipelines_close(gpu);
    if (!gpu->is_adopted && gpu->device) gpu->api.DestroyDevice(gpu->device, NULL);
    if (!gpu->is_adopted && gpu->api.instance) gpu->api.DestroyInstance(gpu->api.instance, NULL);
    pthread_mutex_destroy(&gpu->lock);
    pthread_mutex_destroy(&gpu->staging_lock);
    free(gpu);
}

static const tks_runtime runtime = {.close = close_device,
                                    .allocate = tks_vk_allocate,
                                    .release = tks_vk_release,
                                    .copy = tks_vk_copy,
                                    .zero = tks_vk_zero,
                                    .stream_create = tks_vk_stream_create,
                                    .stream_destroy = tks_vk_stream_destroy,
                                    .synchronize = tks_vk_synchronize,
                                    .graph_begin = tks_vk_graph_begin,
                                    .graph_end = tks_vk_graph_end,
                                    .graph_destroy = tks_vk_graph_destroy,
                                    .graph_launch = tks_vk_graph_launch};

static void describe(const tks_vk_traits *traits, int ordinal, tks_device_info *info) {
    snprintf(info->name, sizeof info->name, "vulkan:%d", ordinal);
    snprintf(info->isa, sizeof info->isa, "lanes%u%s", traits->lanes,
             traits->features & TKS_VULKAN_INTEGER_DOT_PRODUCT ? "+dot" : "");
    snprintf(info->model, sizeof info->model, "%.127s", traits->properties.deviceName);
    info->backend = TKS_BACKEND_VULKAN;
    for (uint32_t i = 0; i < traits->memory.memoryHeapCount; i++) {
        const VkMemoryHeap *heap = &traits->memory.memoryHeaps[i];
        if (heap->flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT)
            info->memory_bytes = tks_vk_max(info->memory_bytes, (int64_t)heap->size);
    }
}

static tks_status create_own(tks_vk_gpu *gpu, int ordinal) {
    TKS_TRY(tks_vk_create_instance(&gpu->api));
    VkPhysicalDevice devices[TKS_VULKAN_MAX_DEVICES];
    const int count = list_devices(&gpu->api, devices);
    if (ordinal >= count)
        return TKS_FAIL(TKS_UNSUPPORTED, "vulkan:%d is not available: Vulkan has %d device%s",
                        ordinal, count, count == 1 ? "" : "s");
    TKS_TRY(tks_vk_examine(&gpu->api, devices[ordinal], NULL, &gpu->traits));
    VkDevice device;
    TKS_TRY(tks_vk_create_device(&gpu->api, devices[ordinal], &gpu->traits, &device));
    gpu->device = device;
    TKS_TRY(tks_vk_load_device(&gpu->api, device));
    gpu->api.GetDeviceQueue(device, gpu->traits.queue_family, 0, &gpu->queue);
    return TKS_OK;
}

static tks_status adopt(tks_vk_gpu *gpu, const tks_vulkan_args *args, int *ordinal) {
    gpu->is_adopted = true, gpu->device = args->device, gpu->queue = args->queue;
    TKS_TRY(tks_vk_adopt_instance(&gpu->api, args->instance,
                                  (PFN_vkGetInstanceProcAddr)args->get_instance_proc_addr));
    VkPhysicalDevice devices[TKS_VULKAN_MAX_DEVICES];
    const int count = list_devices(&gpu->api, devices);
    while (*ordinal < count && devices[*ordinal] != args->physical_device) ++*ordinal;
    if (*ordinal == count)
        return TKS_FAIL(TKS_INVALID_ARGUMENT, "physical_device is not one of the instance's");
    TKS_TRY(tks_vk_examine(&gpu->api, args->physical_device, args, &gpu->traits));
    return tks_vk_load_device(&gpu->api, gpu->device);
}

static tks_status open_device(tks_device *device, int ordinal, const tks_vulkan_args *adopted) {
    tks_vk_gpu *gpu = device->state = calloc(1, sizeof *gpu);
    if (!gpu) return tks_vk_out_of_memory();
    pthread_mutex_init(&gpu->lock, NULL);
    pthread_mutex_init(&gpu->staging_lock, NULL);
    tks_status status = adopted ? adopt(gpu, adopted, &ordinal) : create_own(gpu, ordinal);
    if (status == TKS_OK) status = tks_vk_streams_open(gpu);
    if (status == TKS_OK) status = tks_vk_pipelines_open(gpu);
    if (status != TKS_OK) {
        close_device(device);
        return status;
    }
    describe(&gpu->traits, ordinal, &device->info);
    device->runtime = &runtime;
    tks_vk_install(&device->kernels);
    return TKS_OK;
}

tks_status tks_vulkan_open(tks_device *device, int ordinal) {
    return open_device(device, ordinal, NULL);
}

tks_status tks_vulkan_open_adopted(tks_device *device, const tks_vulkan_args *args) {
    return open_device(device, 0, args);
}
