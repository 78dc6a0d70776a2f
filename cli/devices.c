#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "cli.h"

static const char usage[] =
    "Usage: tokstep devices [--json]\n\n"
    "Lists the devices found, best first. The first is the default, and\n"
    "each name is a value for --device. So is that of a Vulkan driver that\n"
    "runs on the CPU, which is not listed.\n\n"
    "  --json   one object per device\n";

static void print_json(const tks_device_info *info) {
    printf("{\"device\":\"%s\",\"isa\":\"%s\",\"model\":", info->name, info->isa);
    json_print_string(stdout, info->model, strlen(info->model));
    printf(",\"processors\":%d,\"memory_bytes\":%" PRId64 ",\"cache_bytes\":%" PRId64 "}\n",
           info->processors, info->memory_bytes, info->cache_bytes);
}

static void print_line(const tks_device_info *info) {
    printf("%-14s %s, ", info->name, info->model);
    if (info->backend == TKS_BACKEND_CPU)
        printf("%d thread%s", info->processors, info->processors == 1 ? "" : "s");
    else if (info->backend == TKS_BACKEND_VULKAN)
        printf("%s code", info->isa);
    else
        printf("%d multiprocessors, %s code", info->processors, info->isa);
    printf(", %.1f GiB\n", (double)info->memory_bytes / (1 << 30));
}

/* Says why the list has no GPU of this kind, if it has none. */
static void explain_absence(const device_list *all, const char *kind) {
    for (size_t i = 0; i < all->count; i++)
        if (strncmp(all->names[i], kind, strlen(kind)) == 0) return;
    fflush(stdout);
    tks_device *unlisted = NULL;
    tks_device_info info;
    if (tks_device_open(kind, NULL, &unlisted) || tks_device_get_info(unlisted, &info, sizeof info))
        fprintf(stderr, "%s\n", tks_last_error());
    else
        fprintf(stderr, "%s is used only if it is named: %s runs on the CPU\n", info.name,
                info.model);
    tks_device_close(unlisted);
}

int command_devices(int argc, char **argv) {
    bool json = false;
    for (arguments args = arguments_start(argc, argv, usage); arguments_next(&args);)
        if (option_flag(&args, "--json"))
            json = true;
        else
            die("unexpected argument \"%s\"; see tokstep devices --help", as_operand(&args));

    const device_list all = list_devices();
    for (size_t i = 0; i < all.count; i++) {
        target on = target_open(all.names[i], TKS_ALL_THREADS);
        if (json)
            print_json(&on.info);
        else
            print_line(&on.info);
        target_close(&on);
    }
    explain_absence(&all, "cuda");
    explain_absence(&all, "vulkan");
    free(all.names);
    return EXIT_SUCCESS;
}
