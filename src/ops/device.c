/* Finds devices and builds their kernel tables. The one file that knows every back end. */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/host.h"
#include "cpu/backend.h"
#include "cuda/backend.h"
#include "ops/arguments.h"
#include "reference/backend.h"
#include "vulkan/backend.h"

typedef struct cpu_tier {
    const char *isa;
    bool (*is_present)(void);
    void (*install)(tks_kernels *kernels);
} cpu_tier;

static bool always(void) { return true; }

/* Lowest first. Each tier overwrites the entries that it has. */
static const cpu_tier tiers[] = {
    {"reference", always, tks_reference_install},
#ifdef TKS_WITH_X86
    {"avx2", tks_cpu_has_avx2, tks_cpu_install_avx2},
    {"avx512", tks_cpu_has_avx512, tks_cpu_install_avx512},
#endif
#ifdef TKS_WITH_NEON
    {"neon", always, tks_cpu_install_neon},
#endif
};
enum { TIERS = sizeof tiers / sizeof *tiers };

static const tks_device_options option_defaults = {.threads = TKS_ALL_THREADS};
static const tks_layout option_layout = {"tks_device_options", &option_defaults,
                                         sizeof option_defaults, sizeof(size_t)};

void tks_device_options_init(tks_device_options *options, size_t size) {
    tks_struct_init(&option_layout, options, size);
}

/* Gives TIERS for an instruction set that only other builds have. */
static tks_status find_tier(const char *source, const char *isa, unsigned *tier) {
    static const char *const known[] = {"reference", "avx2", "avx512", "neon"};
    _Static_assert(sizeof known / sizeof *known == 4, "the message below names each");
    *tier = 0;
    while (*tier < TIERS && strcmp(isa, tiers[*tier].isa) != 0) ++*tier;
    for (size_t i = 0; i < sizeof known / sizeof *known; i++)
        if (strcmp(isa, known[i]) == 0) return TKS_OK;
    return TKS_FAIL(TKS_INVALID_ARGUMENT, "%s is \"%.40s\", but must be one of: %s, %s, %s, %s",
                    source, isa, known[0], known[1], known[2], known[3]);
}

/* The best tier that the processor has and that the option, or else the environment, allows. */
static tks_status best_tier(const char *max_isa, unsigned *tier) {
    const char *variable = getenv("TOKSTEP_ISA");
    *tier = TIERS;
    if (max_isa)
        TKS_TRY(find_tier("max_isa", max_isa, tier));
    else if (variable && *variable)
        TKS_TRY(find_tier("TOKSTEP_ISA", variable, tier));
    if (*tier >= TIERS) *tier = TIERS - 1;
    while (*tier > 0 && !tiers[*tier].is_present()) --*tier;
    return TKS_OK;
}

static tks_status open_cpu(tks_device *device, const char *isa, const tks_device_options *options) {
    if (options->threads != TKS_ALL_THREADS)
        TKS_TRY(tks_check_range("threads", options->threads, 1, TKS_MAX_THREADS));
    unsigned best;
    TKS_TRY(best_tier(options->max_isa, &best));
    unsigned tier = best;
    if (isa) TKS_TRY(find_tier("the instruction set", isa, &tier));
    if (tier >= TIERS) return TKS_FAIL(TKS_UNSUPPORTED, "cpu:%s is not in this build", isa);
    if (tier > best)
        return TKS_FAIL(TKS_UNSUPPORTED, "cpu:%s is not available: %s stops at %s", tiers[tier].isa,
                        tiers[tier].is_present() ? "max_isa or TOKSTEP_ISA" : "this processor",
                        tiers[best].isa);
    tks_host_open(device, options);
    for (unsigned i = 0; i <= tier; i++) tiers[i].install(&device->kernels);
    snprintf(device->info.name, sizeof device->info.name, "cpu:%s", tiers[tier].isa);
    snprintf(device->info.isa, sizeof device->info.isa, "%s", tiers[tier].isa);
    return TKS_OK;
}

/* Whether the name is that of a GPU of this kind, with a number or without. */
static bool names_gpu(const char *name, const char *kind, int *ordinal) {
    if (strncmp(name, kind, strlen(kind)) != 0) return false;
    const char *rest = name + strlen(kind);
    *ordinal = 0;
    if (*rest != ':') return *rest == '\0';
    const size_t digits = strspn(rest + 1, "0123456789");
    if (digits < 1 || digits > 4 || rest[1 + digits] != '\0') return false;
    *ordinal = (int)strtol(rest + 1, NULL, 10);
    return true;
}

static tks_status open_named(tks_device *device, const char *name,
                             const tks_device_options *options) {
    if (strcmp(name, "cpu") == 0) return open_cpu(device, NULL, options);
    if (strncmp(name, "cpu:", 4) == 0) return open_cpu(device, name + 4, options);
    int ordinal;
    if (names_gpu(name, "cuda", &ordinal)) return tks_cuda_open(device, ordinal);
    if (names_gpu(name, "vulkan", &ordinal)) return tks_vulkan_open(device, ordinal);
    return TKS_FAIL(TKS_INVALID_ARGUMENT,
                    "the device name is \"%.40s\", but must be cpu, cpu:ISA, cuda, cuda:N, vulkan "
                    "or vulkan:N",
                    name);
}

static tks_status hand_over(tks_status status, tks_device *opened, tks_device **device) {
    if (status == TKS_OK)
        *device = opened;
    else
        free(opened);
    return status;
}

tks_status tks_device_open(const char *name, const tks_device_options *options,
                           tks_device **device) {
    TKS_TRY(tks_check_present("name", name));
    TKS_TRY(tks_check_present("device", device));
    tks_device_options checked = option_defaults;
    if (options) TKS_TRY(tks_struct_read(&option_layout, options, &checked));
    tks_device *opened = calloc(1, sizeof *opened);
    if (!opened) return TKS_FAIL(TKS_DEVICE_FAILURE, "out of host memory");
    return hand_over(open_named(opened, name, &checked), opened, device);
}

static const tks_vulkan_args vulkan_defaults = {0};
static const tks_layout vulkan_layout = {"tks_vulkan_args", &vulkan_defaults,
                                         sizeof vulkan_defaults,
                                         offsetof(tks_vulkan_args, queue_family)};

void tks_vulkan_init(tks_vulkan_args *args, size_t size) {
    tks_struct_init(&vulkan_layout, args, size);
}

tks_status tks_vulkan_adopt(const tks_vulkan_args *args, tks_device **device) {
    tks_vulkan_args checked;
    TKS_TRY(tks_struct_read(&vulkan_layout, args, &checked));
    TKS_TRY(tks_check_present("device", device));
    TKS_TRY(tks_check_present("args.instance", checked.instance));
    TKS_TRY(tks_check_present("args.physical_device", checked.physical_device));
    TKS_TRY(tks_check_present("args.device", checked.device));
    TKS_TRY(tks_check_present("args.queue", checked.queue));
    TKS_TRY(tks_check_range("features", checked.features, 0,
                            TKS_VULKAN_INTEGER_DOT_PRODUCT | TKS_VULKAN_SUBGROUP_SIZE_CONTROL));
    tks_device *opened = calloc(1, sizeof *opened);
    if (!opened) return TKS_FAIL(TKS_DEVICE_FAILURE, "out of host memory");
    return hand_over(tks_vulkan_open_adopted(opened, &checked), opened, device);
}

void tks_device_close(tks_device *device) {
    if (device) device->runtime->close(device);
    free(device);
}

tks_status tks_device_get_info(const tks_device *device, tks_device_info *info, size_t size) {
    TKS_TRY(tks_check_present("device", device));
    return tks_struct_report(&device->info, sizeof device->info, info, size);
}

size_t tks_device_list(char (*names)[TKS_DEVICE_NAME_BYTES], size_t capacity) {
    size_t count = 0;
    if (!names) capacity = 0;
    for (int ordinal = 0, gpus = tks_cuda_count(); ordinal < gpus; ordinal++) {
        if (!tks_cuda_is_supported(ordinal)) continue;
        if (count < capacity) snprintf(names[count], sizeof *names, "cuda:%d", ordinal);
        count++;
    }
    const uint32_t vulkan_gpus = tks_vulkan_gpus();
    for (int ordinal = 0; ordinal < TKS_VULKAN_MAX_DEVICES; ordinal++) {
        if (!(vulkan_gpus >> ordinal & 1)) continue;
        if (count < capacity) snprintf(names[count], sizeof *names, "vulkan:%d", ordinal);
        count++;
    }
    unsigned best;
    /* A mistyped TOKSTEP_ISA is reported when the device is opened. */
    if (best_tier(NULL, &best) != TKS_OK) best = 0;
    for (int tier = (int)best; tier >= 0; tier--, count++)
        if (count < capacity) snprintf(names[count], sizeof *names, "cpu:%s", tiers[tier].isa);
    return count;
}
