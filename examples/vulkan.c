/* tokstep inside a Vulkan program. The device, the memory and the command buffer are the program's,
 * and three operations go to the queue in one submission: a norm, a product and a top-k.
 *
 *     cc vulkan.c $(pkg-config --cflags --libs tokstep vulkan) -o vulkan
 *     ./vulkan
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <tokstep/tokstep.h>
#include <vulkan/vulkan.h>

enum { WIDTH = 4, VOCAB = 5, K = 3 };

/* All that the operations read and write. The workspace follows it in the same buffer. */
typedef struct operands {
    _Alignas(TKS_WORKSPACE_ALIGNMENT) float hidden[WIDTH];
    float normed[WIDTH], logits[VOCAB], probs[K];
    int32_t indices[K];
} operands;

typedef struct gpu {
    VkInstance instance;
    VkPhysicalDevice physical;
    VkDevice device;
    VkQueue queue;
    uint32_t family;
} gpu;

/* A buffer that the host sees too. */
typedef struct shared {
    VkBuffer buffer;
    VkDeviceMemory memory;
    operands *on_host, *on_device;
} shared;

static void require(int condition, const char *message) {
    if (condition) return;
    fprintf(stderr, "%s\n", message);
    exit(EXIT_FAILURE);
}

static void must(tks_status status) { require(status == TKS_OK, tks_last_error()); }

#define MUST_VK(call) require((call) == VK_SUCCESS, #call " failed")

static uint32_t compute_family(VkPhysicalDevice physical) {
    VkQueueFamilyProperties families[16];
    uint32_t count = 16, i = 0;
    vkGetPhysicalDeviceQueueFamilyProperties(physical, &count, families);
    while (i < count && !(families[i].queueFlags & VK_QUEUE_COMPUTE_BIT)) i++;
    require(i < count, "no queue can compute");
    return i;
}

/* The first device, with the features that <tokstep/vulkan.h> asks for. Vulkan 1.3 has the optional
 * ones too. */
static gpu create_gpu(void) {
    gpu own;
    const VkApplicationInfo application = {VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                           .apiVersion = VK_API_VERSION_1_3};
    const VkInstanceCreateInfo instance = {VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                           .pApplicationInfo = &application};
    MUST_VK(vkCreateInstance(&instance, NULL, &own.instance));
    uint32_t count = 1;
    require(vkEnumeratePhysicalDevices(own.instance, &count, &own.physical) >= 0 && count == 1,
            "there is no Vulkan device");
    own.family = compute_family(own.physical);

    VkPhysicalDeviceVulkan13Features of_1_3 = {
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_FEATURES, .shaderIntegerDotProduct = VK_TRUE,
        .subgroupSizeControl = VK_TRUE, .computeFullSubgroups = VK_TRUE};
    VkPhysicalDeviceVulkan12Features of_1_2 = {
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES, &of_1_3,
        .bufferDeviceAddress = VK_TRUE, .timelineSemaphore = VK_TRUE,
        .storageBuffer8BitAccess = VK_TRUE};
    const VkPhysicalDeviceVulkan11Features of_1_1 = {
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES, &of_1_2,
        .storageBuffer16BitAccess = VK_TRUE};
    const VkPhysicalDeviceFeatures of_1_0 = {.shaderInt64 = VK_TRUE};
    const VkDeviceQueueCreateInfo queue = {VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                           .queueFamilyIndex = own.family, .queueCount = 1,
                                           .pQueuePriorities = &(float){1}};
    const VkDeviceCreateInfo device = {VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO, &of_1_1,
                                       .queueCreateInfoCount = 1, .pQueueCreateInfos = &queue,
                                       .pEnabledFeatures = &of_1_0};
    MUST_VK(vkCreateDevice(own.physical, &device, NULL, &own.device));
    vkGetDeviceQueue(own.device, own.family, 0, &own.queue);
    return own;
}

static tks_device *adopt(const gpu *own) {
    tks_vulkan_args args;
    tks_vulkan_init(&args, sizeof args);
    args.instance = own->instance, args.physical_device = own->physical, args.device = own->device;
    args.queue = own->queue, args.queue_family = own->family;
    args.features = TKS_VULKAN_INTEGER_DOT_PRODUCT | TKS_VULKAN_SUBGROUP_SIZE_CONTROL;
    tks_device *device;
    must(tks_vulkan_adopt(&args, &device));
    return device;
}

static uint32_t host_memory_type(VkPhysicalDevice physical, uint32_t allowed) {
    const VkFlags wanted =
        VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
    VkPhysicalDeviceMemoryProperties all;
    vkGetPhysicalDeviceMemoryProperties(physical, &all);
    uint32_t i = 0; /* Vulkan promises that there is one */
    while (!(allowed >> i & 1) || (all.memoryTypes[i].propertyFlags & wanted) != wanted) i++;
    return i;
}

/* Zeroed, as a workspace must be. */
static shared create_shared(const gpu *own, size_t bytes) {
    shared made;
    const VkBufferCreateInfo buffer = {VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, .size = bytes,
                                       .usage = VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT};
    MUST_VK(vkCreateBuffer(own->device, &buffer, NULL, &made.buffer));
    VkMemoryRequirements needs;
    vkGetBufferMemoryRequirements(own->device, made.buffer, &needs);
    const VkMemoryAllocateFlagsInfo flags = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                             .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
    const VkMemoryAllocateInfo memory = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &flags, needs.size,
                                         host_memory_type(own->physical, needs.memoryTypeBits)};
    MUST_VK(vkAllocateMemory(own->device, &memory, NULL, &made.memory));
    MUST_VK(vkBindBufferMemory(own->device, made.buffer, made.memory, 0));
    MUST_VK(vkMapMemory(own->device, made.memory, 0, bytes, 0, (void **)&made.on_host));
    memset(made.on_host, 0, bytes);
    const VkBufferDeviceAddressInfo address = {VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                               .buffer = made.buffer};
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): tokstep takes device addresses as pointers */
    made.on_device = (operands *)vkGetBufferDeviceAddress(own->device, &address);
    return made;
}

/* Packing waits, so it takes tokstep's default stream and not a command buffer. */
static tks_weights *pack(const tks_exec *exec) {
    static const float rows[VOCAB][WIDTH] = {
        {1, 0, 0, 0}, {0, 1, 0, 0}, {1, 0, 1, 0}, {0, 0, 0, 0}, {1, -1, 1, 0}};
    tks_weights_args args;
    tks_weights_init(&args, sizeof args);
    args.blocks = rows, args.rows = VOCAB, args.width = WIDTH;
    tks_weights *weights;
    must(tks_weights_create(exec, &args, &weights));
    return weights;
}

typedef struct step {
    tks_rms_norm_args norm;
    tks_matvec_args product;
    tks_topk_args best;
} step;

/* Returns the size of a workspace that serves all three. */
static size_t describe(step *calls, const tks_device *device, const tks_weights *weights) {
    tks_rms_norm_init(&calls->norm, sizeof calls->norm);
    tks_matvec_init(&calls->product, sizeof calls->product);
    tks_topk_init(&calls->best, sizeof calls->best);
    calls->norm.width = WIDTH;
    calls->product.weights = weights;
    calls->best.vocab = VOCAB, calls->best.k = K;
    size_t bytes[3], most = 0;
    must(tks_rms_norm_workspace(device, &calls->norm, &bytes[0]));
    must(tks_matvec_workspace(device, &calls->product, &bytes[1]));
    must(tks_topk_workspace(device, &calls->best, &bytes[2]));
    for (int i = 0; i < 3; i++) most = bytes[i] > most ? bytes[i] : most;
    return most;
}

static void record(VkCommandBuffer commands, tks_exec exec, step calls, operands *at) {
    calls.norm.x = at->hidden;
    calls.product.x = calls.norm.y = at->normed;
    calls.best.logits = calls.product.y = at->logits;
    calls.best.indices = at->indices, calls.best.probs = at->probs;
    exec.stream = commands, exec.workspace = at + 1;

    const VkCommandBufferBeginInfo begin = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    MUST_VK(vkBeginCommandBuffer(commands, &begin));
    must(tks_rms_norm(&exec, &calls.norm));
    must(tks_matvec(&exec, &calls.product));
    must(tks_topk(&exec, &calls.best));
    /* Each operation waits for those before it. The barrier after the last is the caller's. */
    const VkMemoryBarrier to_host = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, NULL,
                                     VK_ACCESS_SHADER_WRITE_BIT, VK_ACCESS_HOST_READ_BIT};
    vkCmdPipelineBarrier(commands, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, VK_PIPELINE_STAGE_HOST_BIT,
                         0, 1, &to_host, 0, NULL, 0, NULL);
    MUST_VK(vkEndCommandBuffer(commands));
}

int main(void) {
    const gpu own = create_gpu();
    tks_device *device = adopt(&own);
    tks_exec exec;
    tks_exec_init(&exec, sizeof exec);
    exec.device = device;
    tks_weights *weights = pack(&exec);
    step calls;
    exec.workspace_bytes = describe(&calls, device, weights);
    const shared memory = create_shared(&own, sizeof(operands) + exec.workspace_bytes);

    VkCommandPool pool;
    VkCommandBuffer commands;
    const VkCommandPoolCreateInfo for_family = {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                                .queueFamilyIndex = own.family};
    MUST_VK(vkCreateCommandPool(own.device, &for_family, NULL, &pool));
    const VkCommandBufferAllocateInfo one = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                             .commandPool = pool, .commandBufferCount = 1};
    MUST_VK(vkAllocateCommandBuffers(own.device, &one, &commands));
    record(commands, exec, calls, memory.on_device);

    /* For every token. */
    memcpy(memory.on_host->hidden, (const float[WIDTH]){3, -3, 3, -3}, sizeof(float[WIDTH]));
    const VkSubmitInfo submit = {VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1,
                                 .pCommandBuffers = &commands};
    MUST_VK(vkQueueSubmit(own.queue, 1, &submit, VK_NULL_HANDLE));
    MUST_VK(vkQueueWaitIdle(own.queue));
    for (int i = 0; i < K; i++)
        printf("%d (%.3f)%s", memory.on_host->indices[i], memory.on_host->probs[i],
               i < K - 1 ? "  " : "\n");

    vkDestroyCommandPool(own.device, pool, NULL);
    vkDestroyBuffer(own.device, memory.buffer, NULL);
    vkFreeMemory(own.device, memory.memory, NULL);
    tks_weights_destroy(weights);
    tks_device_close(device);
    vkDestroyDevice(own.device, NULL);
    vkDestroyInstance(own.instance, NULL);
    return EXIT_SUCCESS;
}
