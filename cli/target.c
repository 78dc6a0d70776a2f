#include "cli.h"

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
    else
        snprintf(words.text, sizeof words.text, "%s (%s%s)", info->name, info->model,
                 has_dependent_launch(on) ? "" : ", no dependent launch");
    return words;
}

void target_print_json_setting(const target *on) {
    if (on->info.backend == TKS_BACKEND_CPU)
        printf(",\"threads\":%d", on->info.processors);
    else
        printf(",\"dependent_launch\":%s", has_dependent_launch(on) ? "true" : "false");
}
