/* Device memory, and copies to, from and within it. A shader makes every copy, since that takes
 * addresses where a transfer command needs buffers, and so serves the caller's memory too. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "vulkan/gpu.h"
#include "vulkan/params/copy.h"

extern const tks_vk_shader tks_shader_copy;

enum { ALIGNMENT = 256, STAGING_BYTES = 16 << 20 };

typedef struct tks_vk_allocation {
    struct tks_vk_allocation *next;
    VkBuffer buffer;
    VkDeviceMemory memory;
    uint64_t address; /* aligned */
    char *host;       /* the same bytes, if the host can see them */
} tks_vk_allocation;

static void destroy(const tks_vk_gpu *gpu, tks_vk_allocation *allocation) {
    gpu->api.DestroyBuffer(gpu->device, allocation->buffer, NULL);
    gpu->api.FreeMemory(gpu->device, allocation->memory, NULL);
    free(allocation);
}

/* A device lists its types of memory best first. -1 if none fits. */
static int find_type(const tks_vk_gpu *gpu, const VkMemoryRequirements *needs,
                     VkMemoryPropertyFlags flags) {
    const VkPhysicalDeviceMemoryProperties *memory = &gpu->traits.memory;
    for (uint32_t i = 0; i < memory->memoryTypeCount; i++) {
        const VkMemoryType *type = &memory->memoryTypes[i];
        if (needs->memoryTypeBits >> i & 1 && (type->propertyFlags & flags) == flags &&
            memory->memoryHeaps[type->heapIndex].size >= needs->size)
            return (int)i;
    }
    return -1;
}

static VkResult bind_memory(const tks_vk_gpu *gpu, bool is_staging, tks_vk_allocation *made) {
    const VkMemoryPropertyFlags flags =
        is_staging ? VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT
                   : VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
    VkMemoryRequirements needs;
    gpu->api.GetBufferMemoryRequirements(gpu->device, made->buffer, &needs);
    int type = is_staging ? find_type(gpu, &needs, flags | VK_MEMORY_PROPERTY_HOST_CACHED_BIT) : -1;
    if (type < 0) type = find_type(gpu, &needs, flags);
    if (type < 0) return VK_ERROR_OUT_OF_DEVICE_MEMORY;
    const VkMemoryAllocateFlagsInfo addressed = {.sType =
                                                     VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                                 .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
    const VkMemoryAllocateInfo info = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &addressed,
                                       needs.size, (uint32_t)type};
    VkDeviceMemory memory;
    const VkResult result = gpu->api.AllocateMemory(gpu->device, &info, NULL, &memory);
    if (result != VK_SUCCESS) return result;
    made->memory = memory;
    return gpu->api.BindBufferMemory(gpu->device, made->buffer, memory, 0);
}

static tks_status fill_in(const tks_vk_gpu *gpu, size_t bytes, bool is_staging,
                          tks_vk_allocation *made) {
    if (bytes > gpu->traits.max_allocation - ALIGNMENT)
        return TKS_FAIL(
            TKS_DEVICE_FAILURE,
            "out of device memory: %zu bytes were asked for, but it gives at most %" PRIu64
            " at a time",
            bytes, gpu->traits.max_allocation - ALIGNMENT);
    const VkBufferCreateInfo info = {.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                                     .size = bytes + ALIGNMENT,
                                     .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT |
                                              VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT};
    char action[48];
    snprintf(action, sizeof action, "allocate %zu bytes", bytes);
    VkBuffer buffer;
    TKS_TRY(tks_vk_check(gpu->api.CreateBuffer(gpu->device, &info, NULL, &buffer), action));
    made->buffer = buffer;
    TKS_TRY(tks_vk_check(bind_memory(gpu, is_staging, made), action));
    const VkBufferDeviceAddressInfo whose = {.sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                             .buffer = buffer};
    const uint64_t start = gpu->api.GetBufferDeviceAddress(gpu->device, &whose);
    made->address = (start + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    if (!is_staging) return TKS_OK;
    void *host;
    TKS_TRY(tks_vk_check(gpu->api.MapMemory(gpu->device, made->memory, 0, VK_WHOLE_SIZE, 0, &host),
                         "map memory"));
    made->host = (char *)host + (made->address - start);
    return TKS_OK;
}

static tks_status create(const tks_vk_gpu *gpu, size_t bytes, bool is_staging,
                         tks_vk_allocation **allocation) {
    tks_vk_allocation *made = calloc(1, sizeof *made);
    if (!made) return tks_vk_out_of_memory();
    const tks_status status = fill_in(gpu, bytes, is_staging, made);
    if (status == TKS_OK)
        *allocation = made;
    else
        destroy(gpu, made);
    return status;
}

void tks_vk_memory_close(tks_vk_gpu *gpu) {
    for (tks_vk_allocation *left = gpu->allocations, *next; left; left = next)
        next = left->next, destroy(gpu, left);
    if (gpu->staging) destroy(gpu, gpu->staging);
}

/* A `from` of 0 stands for zeros. */
static tks_status queue_copy(const tks_exec *exec, uint64_t to, uint64_t from, size_t bytes) {
    if (bytes == 0) return TKS_OK;
    const struct copy_params params = {to, from, bytes};
    const tks_vk_kernel kernel = {.shader = &tks_shader_copy, .threads = TKS_VK_THREADS};
    const int64_t span = (int64_t)(to % VECTOR_BYTES + bytes);
    const tks_vk_grid grid = {
        1, tks_vk_ceil_div(span, (int64_t)TKS_VK_THREADS * COPY_VECTORS * VECTOR_BYTES), false};
    return tks_vk_dispatch(exec, &kernel, grid, TKS_VK_PARAMS(params));
}

tks_status tks_vk_zero(const tks_exec *exec, void *address, size_t bytes) {
    return queue_copy(exec, tks_vk_address(address), 0, bytes);
}

tks_status tks_vk_allocate(const tks_device *device, size_t bytes, void **address) {
    tks_vk_gpu *gpu = tks_vk_gpu_of(device);
    tks_vk_allocation *made;
    TKS_TRY(create(gpu, bytes, false, &made));
    const tks_exec exec = {.device = device};
    tks_status status = queue_copy(&exec, made->address, 0, bytes);
    if (status == TKS_OK) status = tks_vk_synchronize(&exec);
    if (status != TKS_OK) {
        destroy(gpu, made);
        return status;
    }
    memcpy((void *)address, &made->address, sizeof *address);
    pthread_mutex_lock(&gpu->lock);
    made->next = gpu->allocations, gpu->allocations = made;
    pthread_mutex_unlock(&gpu->lock);
    return TKS_OK;
}

void tks_vk_release(const tks_device *device, void *address) {
    tks_vk_gpu *gpu = tks_vk_gpu_of(device);
    tks_vk_finish_all(gpu);
    pthread_mutex_lock(&gpu->lock);
    tks_vk_allocation **link = &gpu->allocations;
    while ((*link)->address != tks_vk_address(address)) link = &(*link)->next;
    tks_vk_allocation *found = *link;
    *link = found->next;
    pthread_mutex_unlock(&gpu->lock);
    destroy(gpu, found);
}

/* Staged bytes get the alignment that they have on the device, so that they move as vectors. */
static tks_status transfer(const tks_exec *exec, char *host, uint64_t address, size_t bytes,
                           bool is_upload) {
    tks_vk_gpu *gpu = tks_vk_gpu_of(exec->device);
    if (!gpu->staging) TKS_TRY(create(gpu, STAGING_BYTES + VECTOR_BYTES, true, &gpu->staging));
    char *staged = gpu->staging->host + address % VECTOR_BYTES;
    const uint64_t near = gpu->staging->address + address % VECTOR_BYTES;
    for (size_t at = 0; at < bytes; at += STAGING_BYTES) {
        const size_t count = bytes - at < STAGING_BYTES ? bytes - at : STAGING_BYTES;
        const uint64_t far = address + at;
        if (is_upload) memcpy(staged, host + at, count);
        TKS_TRY(queue_copy(exec, is_upload ? far : near, is_upload ? near : far, count));
        TKS_TRY(tks_vk_synchronize(exec));
        if (!is_upload) memcpy(host + at, staged, count);
    }
    return TKS_OK;
}

tks_status tks_vk_copy(const tks_exec *exec, void *to, const void *from, size_t bytes,
                       tks_direction direction) {
    if (direction == TKS_ON_DEVICE)
        return queue_copy(exec, tks_vk_address(to), tks_vk_address(from), bytes);
    TKS_TRY(tks_vk_check_can_wait(exec));
    tks_vk_gpu *gpu = tks_vk_gpu_of(exec->device);
    const bool is_upload = direction == TKS_TO_DEVICE;
    pthread_mutex_lock(&gpu->staging_lock);
    const tks_status status = transfer(exec, is_upload ? (char *)from : to,
                                       tks_vk_address(is_upload ? to : from), bytes, is_upload);
    pthread_mutex_unlock(&gpu->staging_lock);
    return status;
}
