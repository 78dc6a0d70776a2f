/* adoption_tests TEST: tokstep on a Vulkan device and in a command buffer of the caller's. */
#include "check/blocks.h"
#include "own_device.h"

#define ALL_FEATURES (TKS_VULKAN_INTEGER_DOT_PRODUCT | TKS_VULKAN_SUBGROUP_SIZE_CONTROL)

enum { EXIT_SKIPPED = 77 };

static const char *hidden_feature;
static PFN_vkGetPhysicalDeviceFeatures2 get_true_features;

#define HIDE(type, features, name)                                                                 \
    if (strcmp(hidden_feature, #name) == 0) ((type *)(features))->name = VK_FALSE

static void VKAPI_CALL get_fewer_features(VkPhysicalDevice physical,
                                          VkPhysicalDeviceFeatures2 *features) {
    get_true_features(physical, features);
    HIDE(VkPhysicalDeviceFeatures, &features->features, shaderInt64);
    for (VkBaseOutStructure *next = features->pNext; next; next = next->pNext) {
        if (next->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES)
            HIDE(VkPhysicalDeviceVulkan11Features, next, storageBuffer16BitAccess);
        if (next->sType != VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES) continue;
        HIDE(VkPhysicalDeviceVulkan12Features, next, bufferDeviceAddress);
        HIDE(VkPhysicalDeviceVulkan12Features, next, timelineSemaphore);
        HIDE(VkPhysicalDeviceVulkan12Features, next, storageBuffer8BitAccess);
    }
}

static PFN_vkVoidFunction VKAPI_CALL find_with_fewer_features(VkInstance instance,
                                                              const char *name) {
    const PFN_vkVoidFunction found = vkGetInstanceProcAddr(instance, name);
    if (strcmp(name, "vkGetPhysicalDeviceFeatures2") != 0) return found;
    get_true_features = (PFN_vkGetPhysicalDeviceFeatures2)found;
    return (PFN_vkVoidFunction)get_fewer_features;
}

static bool missing_features(void) {
    static const char *const required[] = {"shaderInt64", "storageBuffer16BitAccess",
                                           "bufferDeviceAddress", "timelineSemaphore",
                                           "storageBuffer8BitAccess"};
    own_device own = own_device_create(ALL_FEATURES);
    own.handles.get_instance_proc_addr = (PFN_vkVoidFunction)find_with_fewer_features;
    for (int i = 0; i < COUNT_OF(required); i++) {
        tks_device *device = NULL;
        hidden_feature = required[i];
        EXPECT_ERROR(tks_vulkan_adopt(&own.handles, &device), TKS_UNSUPPORTED, hidden_feature);
        EXPECT(device == NULL);
    }
    hidden_feature = "none";
    adopt_for_test(&own.handles);
    EXPECT(on.info.backend == TKS_BACKEND_VULKAN);
    close_after_test();
    own_device_destroy(&own);
    return true;
}

static bool refuses_submits;

static VkResult VKAPI_CALL submit_or_refuse(VkQueue queue, uint32_t count,
                                            const VkSubmitInfo *submits, VkFence fence) {
    return refuses_submits ? VK_ERROR_OUT_OF_DEVICE_MEMORY
                           : vkQueueSubmit(queue, count, submits, fence);
}

static PFN_vkVoidFunction VKAPI_CALL find_on_device(VkDevice device, const char *name) {
    return strcmp(name, "vkQueueSubmit") == 0 ? (PFN_vkVoidFunction)submit_or_refuse
                                              : vkGetDeviceProcAddr(device, name);
}

static PFN_vkVoidFunction VKAPI_CALL find_with_refusals(VkInstance instance, const char *name) {
    return strcmp(name, "vkGetDeviceProcAddr") == 0 ? (PFN_vkVoidFunction)find_on_device
                                                    : vkGetInstanceProcAddr(instance, name);
}

/* Destroying a buffer submits every stream's calls, and cannot report that they were lost. */
static bool lost_submit(void) {
    own_device own = own_device_create(ALL_FEATURES);
    own.handles.get_instance_proc_addr = (PFN_vkVoidFunction)find_with_refusals;
    adopt_for_test(&own.handles);
    tks_buffer *kept, *destroyed;
    must(tks_buffer_create(on.device, 8, &kept));
    must(tks_buffer_create(on.device, 8, &destroyed));
    must(tks_buffer_copy(&on.exec, kept, 0, kept, 4, 4));
    refuses_submits = true;
    tks_buffer_destroy(destroyed);
    refuses_submits = false;
    EXPECT_ERROR(tks_synchronize(&on.exec), TKS_DEVICE_FAILURE, "submit the stream's calls");
    EXPECT(HOLDS(ON_DEVICE(int32_t, 4, 5), int32_t, 4, 5));
    tks_buffer_destroy(kept);
    close_after_test();
    own_device_destroy(&own);
    return true;
}

static bool foreign_stream(void) {
    const own_device own = own_device_create(ALL_FEATURES);
    adopt_for_test(&own.handles);
    tks_device *other;
    tks_buffer *buffer;
    tks_exec mixed = on.exec;
    must(tks_vulkan_adopt(&own.handles, &other));
    must(tks_stream_create(other, &mixed.stream));
    must(tks_buffer_create(on.device, 8, &buffer));
    EXPECT_ERROR(tks_buffer_copy(&mixed, buffer, 0, buffer, 4, 4), TKS_INVALID_ARGUMENT,
                 "another device");
    EXPECT_ERROR(tks_synchronize(&mixed), TKS_INVALID_ARGUMENT, "another device");
    tks_buffer_destroy(buffer);
    tks_stream_destroy(other, mixed.stream);
    tks_device_close(other);
    close_after_test();
    own_device_destroy(&own);
    return true;
}

static bool has_one_subgroup_size(const own_device *own) {
    VkPhysicalDeviceSubgroupSizeControlProperties sizes = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES};
    VkPhysicalDeviceProperties2 properties = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2,
                                              .pNext = &sizes};
    vkGetPhysicalDeviceProperties2(own->handles.physical_device, &properties);
    return sizes.minSubgroupSize == sizes.maxSubgroupSize;
}

static void VKAPI_CALL get_varying_sizes(VkPhysicalDevice physical,
                                         VkPhysicalDeviceProperties2 *properties) {
    vkGetPhysicalDeviceProperties2(physical, properties);
    for (VkBaseOutStructure *next = properties->pNext; next; next = next->pNext)
        if (next->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES)
            ((VkPhysicalDeviceSubgroupSizeControlProperties *)next)->maxSubgroupSize *= 2;
}

static PFN_vkVoidFunction VKAPI_CALL find_with_varying_sizes(VkInstance instance,
                                                             const char *name) {
    return strcmp(name, "vkGetPhysicalDeviceProperties2") == 0
               ? (PFN_vkVoidFunction)get_varying_sizes
               : vkGetInstanceProcAddr(instance, name);
}

/* Without the feature, no limit of the driver's keeps a workgroup's warps few. The validation
 * layers stop this test if they outgrow shared memory. */
static bool without_size_control(void) {
    enum { VOCAB = 151936, BEST = 150000 };
    own_device own = own_device_create(0);
    if (has_one_subgroup_size(&own)) {
        adopt_for_test(&own.handles);
        float *logits = device_zeros(VOCAB * sizeof *logits);
        device_write(logits + BEST, (const float[]){20}, sizeof *logits);
        tks_sample_args args = sample_args(logits, TKS_F32, 1, VOCAB);
        args.top_p = 0.9F, args.tokens = device_zeros(sizeof *args.tokens);
        RUN(sample, &args);
        EXPECT(HOLDS(args.tokens, int32_t, BEST));
        close_after_test();
    }
    tks_device *device = NULL;
    own.handles.get_instance_proc_addr = (PFN_vkVoidFunction)find_with_varying_sizes;
    EXPECT_ERROR(tks_vulkan_adopt(&own.handles, &device), TKS_UNSUPPORTED,
                 "TKS_VULKAN_SUBGROUP_SIZE_CONTROL");
    own_device_destroy(&own);
    return true;
}

/* Leaves out tks_vulkan_args' optional fields, as a caller with the first header may. */
static bool shortest_struct(void) {
    own_device own = own_device_create(0);
    const bool defaults_serve = own.handles.queue_family == 0 && has_one_subgroup_size(&own);
    if (defaults_serve) {
        tks_vulkan_args args = own.handles;
        args.size = offsetof(tks_vulkan_args, queue_family);
        memset((char *)&args + args.size, 0xa5, sizeof args - args.size);
        adopt_for_test(&args);
        EXPECT(HOLDS(ON_DEVICE(int32_t, 4, 5), int32_t, 4, 5));
        close_after_test();
    }
    own_device_destroy(&own);
    return defaults_serve;
}

static void refuses_to_wait(const tks_exec *recording, tks_buffer *buffer) {
    const tks_status invalid = TKS_INVALID_ARGUMENT;
    const char *const reason = "command buffer";
    const tks_weights_args source = weights_args((const float[]){1}, TKS_F32, 1, 1);
    tks_weights *weights = NULL;
    tks_graph *graph;
    char byte = 'a';
    double seconds;
    must(tks_graph_begin(&on.exec));
    must(tks_graph_end(&on.exec, &graph));
    EXPECT_ERROR(tks_synchronize(recording), invalid, reason);
    EXPECT_ERROR(tks_buffer_write(recording, buffer, 0, &byte, 1), invalid, reason);
    EXPECT_ERROR(tks_buffer_read(recording, buffer, 0, &byte, 1), invalid, reason);
    EXPECT_ERROR(tks_weights_create(recording, &source, &weights), invalid, reason);
    EXPECT_ERROR(tks_graph_begin(recording), invalid, reason);
    EXPECT_ERROR(tks_graph_launch(recording, graph), invalid, reason);
    EXPECT_ERROR(tks_graph_time(recording, graph, &seconds), invalid, reason);
    EXPECT(byte == 'a' && !weights);
    tks_graph_destroy(graph);
}

/* Calls run in their order each time that the caller submits them, and never before. */
static bool command_buffer(void) {
    const own_device own = own_device_create(ALL_FEATURES);
    adopt_for_test(&own.handles);
    must(tks_stream_create(on.device, &on.exec.stream));
    tks_buffer *buffer;
    float values[4] = {0, 1, 7, 7};
    must(tks_buffer_create(on.device, sizeof values, &buffer));
    must(tks_buffer_write(&on.exec, buffer, 0, values, sizeof values));
    float *row = tks_buffer_address(buffer);
    const tks_softmax_args softmax = softmax_args(row, row, TKS_F32, 1, 2);
    RESERVE(softmax, &softmax);

    tks_exec recording = on.exec;
    recording.stream = own.commands;
    own_device_begin(&own);
    must(tks_softmax(&recording, &softmax));
    refuses_to_wait(&recording, buffer);
    must(tks_buffer_copy(&recording, buffer, 2 * sizeof *row, buffer, 0, 2 * sizeof *row));
    must(tks_softmax(&recording, &softmax));
    own_device_end(&own);

    static const double expected[][2] = {{1, 7}, {0.613516, 0.731059}, {0.528228, 0.556516}};
    for (int runs = 0; runs < COUNT_OF(expected); runs++) {
        if (runs > 0) own_device_run(&own);
        must(tks_buffer_read(&on.exec, buffer, 0, values, sizeof values));
        EXPECT_NEAR(values[1], expected[runs][0]);
        EXPECT_NEAR(values[3], expected[runs][1]);
    }
    tks_buffer_destroy(buffer);
    close_after_test();
    own_device_destroy(&own);
    return true;
}

enum { ROWS = 35, WIDTH = 768, TOKENS = 3 };
static const tks_type multiplied[] = {TKS_Q8_0, TKS_Q4_K, TKS_Q2_0};
typedef float products[COUNT_OF(multiplied)][TOKENS * ROWS];

/* Returns whether the code that ran has the instruction. */
static bool multiply_with(uint32_t features, products y) {
    const own_device own = own_device_create(features);
    adopt_for_test(&own.handles);
    float *x = random_logits(TOKENS * WIDTH, 1);
    for (int i = 0; i < COUNT_OF(multiplied); i++) {
        random_state random = {0};
        void *blocks = must_allocate(ROWS, blocks_bytes(multiplied[i], WIDTH));
        blocks_fill(blocks, multiplied[i], ROWS * WIDTH, SCALES_ORDINARY, &random);
        const tks_matvec_args args = matvec_args(device_weights(blocks, multiplied[i], ROWS, WIDTH),
                                                 device_values(x, TOKENS * WIDTH, TKS_F32),
                                                 device_zeros(sizeof y[i]), TOKENS);
        RUN(matvec, &args);
        device_read(y[i], args.y, sizeof y[i]);
        EXPECT(isnormal(y[i][TOKENS * ROWS - 1]));
        free(blocks);
    }
    free(x);
    const bool has_dot = strstr(on.info.isa, "+dot") != NULL;
    close_after_test();
    own_device_destroy(&own);
    return has_dot;
}

static bool without_dot_product(void) {
    products with, without;
    if (!multiply_with(ALL_FEATURES, with)) return false;
    EXPECT(!multiply_with(TKS_VULKAN_SUBGROUP_SIZE_CONTROL, without));
    EXPECT(memcmp((const void *)with, (const void *)without, sizeof with) == 0);
    return true;
}

/* Breaks a rule on purpose, to show that the validation layers would stop any other test. */
static bool leak(void) {
    own_device own = own_device_create(0);
    own.pool = VK_NULL_HANDLE;
    own_device_destroy(&own);
    return true;
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        bool (*run)(void); /* false if it cannot run on this device */
    } tests[] = {{"missing_features", missing_features},
                 {"lost_submit", lost_submit},
                 {"foreign_stream", foreign_stream},
                 {"shortest_struct", shortest_struct},
                 {"command_buffer", command_buffer},
                 {"without_dot_product", without_dot_product},
                 {"without_size_control", without_size_control},
                 {"leak", leak}};
    for (int i = 0; i < COUNT_OF(tests) && argc == 2; i++) {
        if (strcmp(argv[1], tests[i].name) != 0) continue;
        const bool ran = tests[i].run();
        return failures ? EXIT_FAILURE : ran ? EXIT_SUCCESS : EXIT_SKIPPED;
    }
    die("usage: adoption_tests TEST");
}
