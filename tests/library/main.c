/* library_tests DEVICE [SUITE...]: runs the named suites, or all. Exits with 77 if none could run.
 */
#include "testing.h"

enum { EXIT_SKIPPED = 77, MAX_DEVICES = 64 };

static const struct {
    const char *name;
    bool (*run)(void);
} suites[] = {
    {"attention", test_attention},
    {"attention_parts", test_attention_parts},
    {"attention_workspace", test_attention_workspace},
    {"cases", test_cases},
    {"contexts", test_contexts},
    {"convert", test_convert},
    {"devices", test_devices},
    {"draws", test_draws},
    {"experts", test_experts},
    {"kv_append", test_kv_append},
    {"pages", test_pages},
    {"products", test_products},
    {"refusals", test_refusals},
    {"routing", test_routing},
    {"runtime", test_runtime},
    {"sampling", test_sampling},
    {"scores", test_scores},
    {"serving", test_serving},
    {"shards", test_shards},
    {"structs", test_structs},
    {"threads", test_threads},
    {"types", test_types},
    {"unsupported", test_unsupported},
    {"without_driver", test_without_driver},
    {"workspace", test_workspace},
    {"huge_topk", test_huge_topk},
    {"huge_strides", test_huge_strides},
    {"huge_sampling", test_huge_sampling},
    {"huge_softmax", test_huge_softmax},
    {"huge_tokens", test_huge_tokens},
    {"huge_experts", test_huge_experts},
    {"huge_attention", test_huge_attention},
    {"huge_weights", test_huge_weights},
};

static bool is_present(const char *device) {
    if (strncmp(device, "vulkan", strlen("vulkan")) == 0) { /* a software driver is not listed */
        tks_device *opened = NULL;
        const tks_status status = tks_device_open(device, NULL, &opened);
        tks_device_close(opened);
        return status != TKS_UNSUPPORTED;
    }
    char names[MAX_DEVICES][TKS_DEVICE_NAME_BYTES] = {""};
    tks_device_list(names, MAX_DEVICES);
    for (int i = 0; i < MAX_DEVICES; i++)
        if (strncmp(names[i], device, strlen(device)) == 0) return true;
    return false;
}

static bool run_suite(const char *device, const char *name) {
    for (int i = 0; i < COUNT_OF(suites); i++) {
        if (strcmp(name, suites[i].name) != 0) continue;
        const int before = failures;
        on = target_open(device, TKS_ALL_THREADS);
        const bool ran = suites[i].run();
        printf("%s on %s: %s\n", name, on.info.name,
               failures > before ? "FAILED"
               : ran             ? "passed"
                                 : "skipped");
        fflush(stdout);
        release_memory();
        target_close(&on);
        return ran;
    }
    die("there is no suite \"%s\"", name);
}

int main(int argc, char **argv) {
    if (argc < 2) die("usage: library_tests DEVICE [SUITE...]");
    if (!is_present(argv[1])) {
        printf("skipped: there is no %s\n", argv[1]);
        return EXIT_SKIPPED;
    }
    int ran = 0;
    for (int i = 2; i < argc; i++) ran += run_suite(argv[1], argv[i]);
    for (int i = 0; i < COUNT_OF(suites) && argc == 2; i++)
        ran += run_suite(argv[1], suites[i].name);
    return failures ? EXIT_FAILURE : ran ? EXIT_SUCCESS : EXIT_SKIPPED;
}
