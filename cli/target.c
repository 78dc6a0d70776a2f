#include <stdlib.h>
#include <string.h>

#include "cli.h"

device_list list_devices(void) {
    const size_t count = tks_device_list(NULL, 0);
    const device_list all = {must_allocate(count, sizeof *all.names), count};
    tks_device_list(all.names, count);
    return all;
}

target target_open(const char *name, int64_t threads) {
    char best[1][TKS_DEVICE_NAME_BYTES];
    if (!name) {
        tks_device_list(best, 1);
        name = best[0];
    }
    tks_device_options options;
    tks_device_options_init(&options, sizeof options);
    options.threads = threads;

    target on = {0};
    must(tks_device_open(name, &options, &on.device));
    must(tks_device_get_info(on.device, &on.info, sizeof on.info));
    tks_exec_init(&on.exec, sizeof on.exec);
    on.exec.device = on.device;
    must(tks_stream_create(on.device, &on.exec.stream));
    return on;
}

static bool lacks_any(const target *on, const char *const *operations) {
    for (; *operations; operations++)
        if (target_lacks_operation(on, *operations)) return true;
    return false;
}

target target_open_for(const char *const *operations, const char *name, int64_t threads) {
    if (name) {
        target on = target_open(name, threads);
        if (lacks_any(&on, operations)) target_give_up(&on, NULL);
        return on;
    }
    const device_list all = list_devices();
    target on = target_open(all.names[0], threads);
    for (size_t i = 1; lacks_any(&on, operations); i++) { /* a CPU is listed, and lacks nothing */
        target_close(&on);
        on = target_open(all.names[i], threads);
    }
    free(all.names);
    return on;
}

void target_reserve_workspace(target *on, size_t bytes) {
    if (bytes <= on->exec.workspace_bytes) return;
    must(tks_synchronize(&on->exec));
    tks_buffer_destroy(on->workspace);
    must(tks_buffer_create(on->device, bytes, &on->workspace));
    on->exec.workspace = tks_buffer_address(on->workspace);
    on->exec.workspace_bytes = bytes;
}

void target_close(target *on) {
    must(tks_synchronize(&on->exec));
    tks_buffer_destroy(on->workspace);
    tks_stream_destroy(on->device, on->exec.stream);
    tks_device_close(on->device);
    *on = (target){0};
}

void target_give_up(target *on, const char *context) {
    char reason[256];
    snprintf(reason, sizeof reason, "%s", tks_last_error());
    target_close(on);
    die("%s%s%s", context ? context : "", context ? ": " : "", reason);
}

bool target_runs_on_cpu(const target *on) {
    if (on->info.backend != TKS_BACKEND_VULKAN) return on->info.backend == TKS_BACKEND_CPU;
    /* The list leaves out the Vulkan drivers that do. */
    const device_list all = list_devices();
    bool is_listed = false;
    for (size_t i = 0; i < all.count; i++) is_listed |= strcmp(all.names[i], on->info.name) == 0;
    free(all.names);
    return !is_listed;
}

bool target_runs_at_once(const target *on) { return on->info.backend == TKS_BACKEND_CPU; }

static bool has_dependent_launch(const target *on) {
    return !(on->exec.flags & TKS_NO_DEPENDENT_LAUNCH);
}

target_words target_describe(const target *on) {
    const tks_device_info *info = &on->info;
    target_words words;
    if (info->backend == TKS_BACKEND_CPU)
        snprintf(words.text, sizeof words.text, "%s (%s, %d thread%s)", info->name, info->model,
                 info->processors, info->processors == 1 ? "" : "s");
    else if (info->backend == TKS_BACKEND_VULKAN)
        snprintf(words.text, sizeof words.text, "%s (%s, %s code)", info->name, info->model,
                 info->isa);
    else
        snprintf(words.text, sizeof words.text, "%s (%s%s)", info->name, info->model,
                 has_dependent_launch(on) ? "" : ", no dependent launch");
    return words;
}

void target_print_json_setting(const target *on) {
    if (on->info.backend == TKS_BACKEND_CPU)
        printf(",\"threads\":%d", on->info.processors);
    else if (on->info.backend == TKS_BACKEND_CUDA)
        printf(",\"dependent_launch\":%s", has_dependent_launch(on) ? "true" : "false");
}
