#include "core/host.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#ifdef __x86_64__
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#define IS_ARM_LINUX
#endif

#include "core/recording.h"

enum { BUFFER_ALIGNMENT = 256 };

static tks_status host_allocate(const tks_device *device, size_t bytes, void **address) {
    /* Overcommit would grant a request that the zeroing below could not survive. */
    const int64_t memory = device->info.memory_bytes;
    if ((memory > 0 && bytes > (size_t)memory) || posix_memalign(address, BUFFER_ALIGNMENT, bytes))
        return TKS_FAIL(TKS_DEVICE_FAILURE, "out of host memory for %zu bytes", bytes);
    memset(*address, 0, bytes);
    return TKS_OK;
}

static void host_release(const tks_device *device, void *address) { free(address); }

typedef struct transfer {
    void *to;
    const void *from; /* null for zeros */
    size_t bytes;
} transfer;

static tks_status call_transfer(const tks_exec *exec, const void *args) {
    const transfer *span = args;
    if (span->from)
        memcpy(span->to, span->from, span->bytes);
    else
        memset(span->to, 0, span->bytes);
    return TKS_OK;
}

static tks_status host_copy(const tks_exec *exec, void *to, const void *from, size_t bytes,
                            tks_direction direction) {
    return tks_submit(exec, call_transfer, &(transfer){to, from, bytes}, sizeof(transfer));
}

static tks_status host_zero(const tks_exec *exec, void *address, size_t bytes) {
    return host_copy(exec, address, NULL, bytes, TKS_ON_DEVICE);
}

static void host_close(tks_device *device) {}

static const tks_runtime host_runtime = {
    .close = host_close,
    .allocate = host_allocate,
    .release = host_release,
    .copy = host_copy,
    .zero = host_zero,
    .stream_create = tks_host_stream_create,
    .stream_destroy = tks_host_stream_destroy,
    .synchronize = tks_check_not_recording,
    .graph_begin = tks_host_graph_begin,
    .graph_end = tks_host_graph_end,
    .graph_destroy = tks_host_graph_destroy,
    .graph_launch = tks_host_graph_launch,
};

#ifdef IS_ARM_LINUX
/* An Arm core has no name, only the numbers that /proc/cpuinfo also shows. */
static void name_arm_core(tks_device_info *info) {
    if (!(getauxval(AT_HWCAP) & HWCAP_CPUID)) return; /* or Linux would not answer the read */
    uint64_t id;
    __asm__ volatile("mrs %0, midr_el1" : "=r"(id));
    snprintf(info->model, sizeof info->model, "AArch64 implementer 0x%02x part 0x%03x",
             (unsigned)(id >> 24 & 0xff), (unsigned)(id >> 4 & 0xfff));
}

/* The C library does not know Arm's caches. Linux lists those that the firmware describes. */
static int64_t largest_listed_cache(void) {
    int64_t largest = 0;
    for (int index = 0;; index++) {
        char path[64], kibibytes[32];
        snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu0/cache/index%d/size", index);
        FILE *file = fopen(path, "re");
        if (!file) return largest;
        if (fgets(kibibytes, sizeof kibibytes, file)) {
            const int64_t bytes = strtoll(kibibytes, NULL, 10) * 1024;
            if (bytes > largest) largest = bytes;
        }
        fclose(file);
    }
}
#endif

static void describe_processor(tks_device_info *info) {
    snprintf(info->model, sizeof info->model, "CPU");
#ifdef __x86_64__
    unsigned brand[13] = {0};
    for (unsigned leaf = 0, *word = brand; leaf < 3; leaf++, word += 4)
        __get_cpuid(0x80000002 + leaf, word, word + 1, word + 2, word + 3);
    const char *text = (const char *)brand + strspn((const char *)brand, " ");
    int length = (int)strlen(text);
    while (length > 0 && text[length - 1] == ' ') length--;
    if (length > 0) snprintf(info->model, sizeof info->model, "%.*s", length, text);
#endif
#ifdef IS_ARM_LINUX
    name_arm_core(info);
    info->cache_bytes = largest_listed_cache();
#elif defined(_SC_LEVEL3_CACHE_SIZE)
    const long cache = sysconf(_SC_LEVEL3_CACHE_SIZE);
    info->cache_bytes = cache > 0 ? cache : 0;
#endif
    const long pages = sysconf(_SC_PHYS_PAGES);
    info->memory_bytes = pages > 0 ? pages * sysconf(_SC_PAGESIZE) : 0;
}

void tks_host_open(tks_device *device, const tks_device_options *options) {
    describe_processor(&device->info);
    device->info.backend = TKS_BACKEND_CPU;
    device->info.processors = options->threads == TKS_ALL_THREADS ? tks_default_threads(options)
                                                                  : (int32_t)options->threads;
    device->runtime = &host_runtime;
    device->parallel_for = options->parallel_for;
    device->pool = options->pool;
}
