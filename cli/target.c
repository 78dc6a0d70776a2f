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
