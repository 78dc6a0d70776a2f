#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "cli.h"

static const char usage[] = "Usage: tokstep devices [--json]\n\n"
                            "Lists the devices found, best first. The first is the default, and\n"
                            "each name is a value for --device.\n\n"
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
    else
        printf("%d multiprocessors, %s code", info->processors, info->isa);
    printf(", %.1f GiB\n", (double)info->memory_bytes / (1 << 30));
}

int command_devices(int argc, char **argv) {
    bool json = false;
    for (arguments args = arguments_start(argc, argv, usage); arguments_next(&args);)
        if (option_flag(&args, "--json"))
            json = true;
        else
            die("unexpected argument \"%s\"; see tokstep devices --help", as_operand(&args));

    const size_t count = tks_device_list(NULL, 0);
    char(*names)[TKS_DEVICE_NAME_BYTES] = must_allocate(count, sizeof *names);
    tks_device_list(names, count);
    for (size_t i = 0; i < count; i++) {
        target on = target_open(names[i], TKS_ALL_THREADS);
        if (json)
            print_json(&on.info);
        else
            print_line(&on.info);
        target_close(&on);
    }

    tks_device *gpu = NULL;
    if (strncmp(names[0], "cuda", 4) != 0 && tks_device_open("cuda", NULL, &gpu) != TKS_OK) {
        fflush(stdout);
        fprintf(stderr, "%s\n", tks_last_error());
    }
    tks_device_close(gpu);
    free(names);
    return EXIT_SUCCESS;
}
