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

static tks_status find_tier(const char *source, const char *isa, int *tier) {
    char known[64] = "";
    for (int i = 0, used = 0; i < TIERS; i++) {
        *tier = i;
        if (strcmp(isa, tiers[i].isa) == 0) return TKS_OK;
        used += snprintf(known + used, sizeof known - (size_t)used, "%s%s", i ? ", " : "",
                         tiers[i].isa);
    }
    return TKS_FAIL(TKS_INVALID_ARGUMENT, "%s is \"%.40s\", but must be one of: %s", source, isa,
                    known);
}

/* The best tier that the processor has and that the option, or else the environment, allows. */
static tks_status best_tier(const char *max_isa, int *tier) {
    const char *variable = getenv("TOKSTEP_ISA");
    *tier = TIERS - 1;
    if (max_isa)
        TKS_TRY(find_tier("max_isa", max_isa, tier));
    else if (variable && *variable)
        TKS_TRY(find_tier("TOKSTEP_ISA", variable, tier));
    while (*tier > 0 && !tiers[*tier].is_present()) --*tier;
    return TKS_OK;
}

static tks_status open_cpu(tks_device *device, const char *isa, const tks_device_options *options) {
    if (options->threads != TKS_ALL_THREADS)
        TKS_TRY(tks_check_range("threads", options->threads, 1, TKS_MAX_THREADS));
    int best;
    TKS_TRY(best_tier(options->max_isa, &best));
    int tier = best;
    if (isa) TKS_TRY(find_tier("the instruction set", isa, &tier));
    if (tier > best)
        return TKS_FAIL(TKS_UNSUPPORTED, "cpu:%s is not available: %s stops at %s", tiers[tier].isa,
                        tiers[tier].is_present() ? "max_isa or TOKSTEP_ISA" : "this processor",
                        tiers[best].isa);
    tks_host_open(device, options);
    for (int i = 0; i <= tier; i++) tiers[i].install(&device->kernels);
    snprintf(device->info.name, sizeof device->info.name, "cpu:%s", tiers[tier].isa);
    snprintf(device->info.isa, sizeof device->info.isa, "%s", tiers[tier].isa);
    return TKS_OK;
}

static tks_status open_named(tks_device *device, const char *name,
                             const tks_device_options *options) {
    if (strcmp(name, "cpu") == 0) return open_cpu(device, NULL, options);
    if (strncmp(name, "cpu:", 4) == 0) return open_cpu(device, name + 4, options);
    if (strcmp(name, "cuda") == 0) return tks_cuda_open(device, 0);
    if (strncmp(name, "cuda:", 5) == 0) {
        const size_t digits = strspn(name + 5, "0123456789");
        if (digits >= 1 && digits <= 4 && name[5 + digits] == '\0')
            return tks_cuda_open(device, (int)strtol(name + 5, NULL, 10));
    }
    return TKS_FAIL(TKS_INVALID_ARGUMENT,
                    "the device name is \"%.40s\", but must be cpu, cpu:ISA, cuda or cuda:N", name);
}

tks_status tks_device_open(const char *name, const tks_device_options *options,
                           tks_device **device) {
    TKS_TRY(tks_check_present("name", name));
    TKS_TRY(tks_check_present("device", device));
    tks_device_options checked = option_defaults;
    if (options) TKS_TRY(tks_struct_read(&option_layout, options, &checked));
    tks_device *opened = calloc(1, sizeof *opened);
    if (!opened) return TKS_FAIL(TKS_DEVICE_FAILURE, "out of host memory");
    const tks_status status = open_named(opened, name, &checked);
    if (status == TKS_OK)
        *device = opened;
    else
        free(opened);
    return status;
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
    int best;
    /* A mistyped TOKSTEP_ISA is reported when the device is opened. */
    if (best_tier(NULL, &best) != TKS_OK) best = 0;
    for (int tier = best; tier >= 0; tier--, count++)
        if (count < capacity) snprintf(names[count], sizeof *names, "cpu:%s", tiers[tier].isa);
    return count;
}
