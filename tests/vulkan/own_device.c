#include "own_device.h"

#define MUST_VK(call) ((call) == VK_SUCCESS ? (void)0 : die("%s failed", #call))

static void choose_device(tks_vulkan_args *handles) {
    const VkApplicationInfo application = {VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                           .apiVersion = VK_API_VERSION_1_3};
    const VkInstanceCreateInfo create = {VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                         .pApplicationInfo = &application};
    VkInstance instance;
    MUST_VK(vkCreateInstance(&create, NULL, &instance));
    VkPhysicalDevice physical;
    uint32_t count = 1;
    if (vkEnumeratePhysicalDevices(instance, &count, &physical) < 0 || count == 0)
        die("there is no Vulkan device");
    VkQueueFamilyProperties families[16];
    count = COUNT_OF(families);
    vkGetPhysicalDeviceQueueFamilyProperties(physical, &count, families);
    while (!(families[handles->queue_family].queueFlags & VK_QUEUE_COMPUTE_BIT))
        if (++handles->queue_family == count) die("no queue can compute");
    handles->instance = instance, handles->physical_device = physical;
}

static void create_device(tks_vulkan_args *handles) {
    const VkBool32 controls = !!(handles->features & TKS_VULKAN_SUBGROUP_SIZE_CONTROL);
    VkPhysicalDeviceVulkan13Features of_1_3 = {
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_FEATURES,
        .shaderIntegerDotProduct = !!(handles->features & TKS_VULKAN_INTEGER_DOT_PRODUCT),
        .subgroupSizeControl = controls, .computeFullSubgroups = controls};
    VkPhysicalDeviceVulkan12Features of_1_2 = {
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES, handles->features ? &of_1_3 : NULL,
        .bufferDeviceAddress = VK_TRUE, .timelineSemaphore = VK_TRUE,
        .storageBuffer8BitAccess = VK_TRUE};
    const VkPhysicalDeviceVulkan11Features of_1_1 = {
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES, &of_1_2,
        .storageBuffer16BitAccess = VK_TRUE};
    const VkPhysicalDeviceFeatures of_1_0 = {.shaderInt64 = VK_TRUE};
    const VkDeviceQueueCreateInfo one_queue = {VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                               .queueFamilyIndex = handles->queue_family,
                                               .queueCount = 1, .pQueuePriorities = &(float){1}};
    const VkDeviceCreateInfo create = {VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO, &of_1_1,
                                       .queueCreateInfoCount = 1, .pQueueCreateInfos = &one_queue,
                                       .pEnabledFeatures = &of_1_0};
    VkDevice device;
    VkQueue queue;
    MUST_VK(vkCreateDevice(handles->physical_device, &create, NULL, &device));
    vkGetDeviceQueue(device, handles->queue_family, 0, &queue);
    handles->device = device, handles->queue = queue;
}

own_device own_device_create(uint32_t features) {
    own_device own;
    tks_vulkan_init(&own.handles, sizeof own.handles);
    choose_device(&own.handles);
    VkPhysicalDeviceProperties properties;
    vkGetPhysicalDeviceProperties(own.handles.physical_device, &properties);
    if (properties.apiVersion >= VK_API_VERSION_1_3) own.handles.features = features;
    create_device(&own.handles);

    const VkCommandPoolCreateInfo pool = {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                          .queueFamilyIndex = own.handles.queue_family};
    MUST_VK(vkCreateCommandPool(own.handles.device, &pool, NULL, &own.pool));
    const VkCommandBufferAllocateInfo one = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                             .commandPool = own.pool, .commandBufferCount = 1};
    MUST_VK(vkAllocateCommandBuffers(own.handles.device, &one, &own.commands));
    return own;
}

void own_device_destroy(const own_device *own) {
    vkDestroyCommandPool(own->handles.device, own->pool, NULL);
    vkDestroyDevice(own->handles.device, NULL);
    vkDestroyInstance(own->handles.instance, NULL);
}

void own_device_begin(const own_device *own) {
    const VkCommandBufferBeginInfo begin = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    MUST_VK(vkBeginCommandBuffer(own->commands, &begin));
}

void own_device_end(const own_device *own) { MUST_VK(vkEndCommandBuffer(own->commands)); }

void own_device_run(const own_device *own) {
    const VkSubmitInfo submit = {VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1,
                                 .pCommandBuffers = &own->commands};
    MUST_VK(vkQueueSubmit(own->handles.queue, 1, &submit, VK_NULL_HANDLE));
    MUST_VK(vkQueueWaitIdle(own->handles.queue));
}

void adopt_for_test(const tks_vulkan_args *handles) {
    on = (target){0};
    must(tks_vulkan_adopt(handles, &on.device));
    must(tks_device_get_info(on.device, &on.info, sizeof on.info));
    tks_exec_init(&on.exec, sizeof on.exec);
    on.exec.device = on.device;
}

void close_after_test(void) {
    release_memory();
    target_close(&on);
}
