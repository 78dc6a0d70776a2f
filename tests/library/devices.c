/* Finding and opening devices, capping the instruction set, and a caller's own thread pool. */
#include "testing.h"

enum { MAX_DEVICES = 64 };

static tks_device_options default_options(void) {
    tks_device_options options;
    tks_device_options_init(&options, sizeof options);
    return options;
}

static tks_status try_open(const char *name, const tks_device_options *options) {
    tks_device *device = NULL;
    const tks_status status = tks_device_open(name, options, &device);
    EXPECT((status == TKS_OK) == (device != NULL));
    tks_device_close(device);
    return status;
}

static bool opens_as(const char *name, const char *max_isa, const char *expected) {
    tks_device_options options = default_options();
    options.max_isa = max_isa;
    tks_device *device;
    tks_device_info info;
    must(tks_device_open(name, &options, &device));
    must(tks_device_get_info(device, &info, sizeof info));
    tks_device_close(device);
    return strcmp(info.name, expected) == 0;
}

static void listing_and_capping(void) {
    unsetenv("TOKSTEP_ISA");
    char names[MAX_DEVICES][TKS_DEVICE_NAME_BYTES] = {""};
    const size_t count = tks_device_list(NULL, 0);
    if (count < 1 || count > MAX_DEVICES) die("%zu devices are listed", count);
    EXPECT(tks_device_list(names, 1) == count && names[0][0] && !names[1][0]);
    tks_device_list(names, count);
    EXPECT(strcmp(names[count - 1], "cpu:reference") == 0);
    size_t gpus = 0;
    while (gpus < count - 1 && strncmp(names[gpus], "cpu:", 4) != 0) gpus++;
    EXPECT(opens_as("cpu", NULL, names[gpus]));
    if (strncmp(names[0], "cuda:", 5) != 0)
        EXPECT_ERROR(try_open("cuda", NULL), TKS_UNSUPPORTED, "cuda:0");

    for (size_t i = gpus; i < count; i++) {
        const char *isa = names[i] + strlen("cpu:");
        setenv("TOKSTEP_ISA", isa, 1);
        EXPECT(opens_as("cpu", NULL, names[i]) && opens_as(names[i], NULL, names[i]));
        EXPECT(tks_device_list(NULL, 0) == gpus + count - i);
        if (i > gpus) EXPECT_ERROR(try_open(names[gpus], NULL), TKS_UNSUPPORTED, "TOKSTEP_ISA");
        setenv("TOKSTEP_ISA", "reference", 1);
        EXPECT(opens_as("cpu", isa, names[i])); /* the option wins */
    }
    setenv("TOKSTEP_ISA", "", 1);
    EXPECT(opens_as("cpu", NULL, names[gpus]));
    setenv("TOKSTEP_ISA", "mmx", 1);
    EXPECT_ERROR(try_open("cpu", NULL), TKS_INVALID_ARGUMENT,
                 "TOKSTEP_ISA is \"mmx\", but must be");
    unsetenv("TOKSTEP_ISA");
}

/* Tests for an absent instruction set are skipped, so a fault in detection would hide them all. */
static void detection(void) {
#ifdef __x86_64__
    const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    const bool avx512 = __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                        __builtin_cpu_supports("avx512vl");
    EXPECT(opens_as("cpu", NULL, avx512 ? "cpu:avx512" : avx2 ? "cpu:avx2" : "cpu:reference"));
    EXPECT_ERROR(try_open("cpu:neon", NULL), TKS_UNSUPPORTED, "cpu:neon is not in this build");
    EXPECT(opens_as("cpu", "neon", avx512 ? "cpu:avx512" : avx2 ? "cpu:avx2" : "cpu:reference"));
#endif
#ifdef __aarch64__
    EXPECT(opens_as("cpu", NULL, "cpu:neon"));
    EXPECT_ERROR(try_open("cpu:avx2", NULL), TKS_UNSUPPORTED, "cpu:avx2 is not in this build");
#endif
}

static void refusals(void) {
    const tks_status invalid = TKS_INVALID_ARGUMENT;
    const char *const wrong[] = {"",        "gpu",         "cpux",    "cuda:",  "cuda:-1",
                                 "cuda:0x", "cuda:123456", "vulkan:", "vulkan0"};
    for (int i = 0; i < COUNT_OF(wrong); i++)
        EXPECT_ERROR(try_open(wrong[i], NULL), invalid, "the device name is");
    EXPECT_ERROR(try_open("cpu:mmx", NULL), invalid, "is \"mmx\", but must be one of: reference");
    EXPECT_ERROR(try_open(NULL, NULL), invalid, "name is null");
    EXPECT_ERROR(tks_device_open("cpu", NULL, NULL), invalid, "device is null");
    EXPECT(try_open("cuda:9999", NULL) != TKS_OK && strstr(tks_last_error(), "9999"));
    EXPECT_ERROR(try_open("vulkan:9999", NULL), TKS_UNSUPPORTED, "vulkan:9999");

    tks_device_options options = default_options();
    options.threads = 0;
    EXPECT_ERROR(try_open("cpu", &options), invalid, "threads is 0, but must be from 1 to 1024");
    options = default_options();
    options.max_isa = "mmx";
    EXPECT_ERROR(try_open("cpu", &options), invalid, "max_isa is \"mmx\"");
    options.size = 0;
    EXPECT_ERROR(try_open("cpu", &options), invalid, "tks_device_options.size is 0");
}

static void count_tasks(void *pool, int64_t count, tks_task task, void *job) {
    *(int64_t *)pool += count;
    for (int64_t i = 0; i < count; i++) task(job, i);
}

/* Large work goes to the caller's pool, and small work stays on the calling thread. */
static void own_pool(int64_t rows, int64_t width, bool is_large) {
    int64_t tasks = 0;
    tks_device_options options = default_options();
    options.threads = 4;
    options.parallel_for = count_tasks;
    options.pool = &tasks;
    target pooled = {0};
    must(tks_device_open("cpu", &options, &pooled.device));
    tks_exec_init(&pooled.exec, sizeof pooled.exec);
    pooled.exec.device = pooled.device;

    float *values = must_allocate((size_t)(rows * width), sizeof *values);
    const tks_softmax_args args = softmax_args(values, values, TKS_F32, rows, width);
    size_t bytes;
    must(tks_softmax_workspace(pooled.device, &args, &bytes));
    target_reserve_workspace(&pooled, bytes);
    must(tks_softmax(&pooled.exec, &args));
    EXPECT(is_large ? tasks > 1 : tasks == 0);
    EXPECT_NEAR(values[rows * width - 1], 1 / (double)width);
    free(values);
    target_close(&pooled);
}

static void descriptions(void) {
    char version[32];
    snprintf(version, sizeof version, "%d.%d.%d", TKS_VERSION_MAJOR, TKS_VERSION_MINOR,
             TKS_VERSION_PATCH);
    EXPECT(strcmp(tks_version(), version) == 0);
    EXPECT(strcmp(tks_status_name(TKS_WORKSPACE_TOO_SMALL), "workspace too small") == 0);
    EXPECT(strcmp(tks_status_name(-1), "unknown status") == 0);
    EXPECT(strcmp(tks_type_name(TKS_BF16), "bf16") == 0 && tks_type_size(TKS_F16) == 2);
    EXPECT(tks_type_name(4) == NULL && tks_type_size(4) == 0);
}

/* The loader reads these each time that an instance is created. */
bool test_without_driver(void) {
    static const char *const variables[] = {"VK_ICD_FILENAMES", "VK_DRIVER_FILES"};
    char *earlier[COUNT_OF(variables)];
    for (int i = 0; i < COUNT_OF(variables); i++) {
        const char *value = getenv(variables[i]);
        earlier[i] = value ? strdup(value) : NULL;
        setenv(variables[i], "/nonexistent", 1);
    }
    EXPECT_ERROR(try_open("vulkan", NULL), TKS_UNSUPPORTED, "Vulkan");
    const char *const reason = tks_last_error();
    EXPECT(strstr(reason, "no driver") || strstr(reason, "its loader") ||
           strstr(reason, "built without"));
    const device_list all = list_devices();
    for (size_t i = 0; i < all.count; i++) EXPECT(strncmp(all.names[i], "vulkan", 6) != 0);
    free(all.names);
    own_pool(2, 8, false);
    for (int i = 0; i < COUNT_OF(variables); i++) {
        if (earlier[i])
            setenv(variables[i], earlier[i], 1);
        else
            unsetenv(variables[i]);
        free(earlier[i]);
    }
    return true;
}

bool test_devices(void) {
    listing_and_capping();
    detection();
    refusals();
    own_pool(64, 32000, true);
    own_pool(2, 8, false);
    descriptions();
    return true;
}
