/* What a device lacks. The library's queries tell, and leave the reason in tks_last_error. */
#include <string.h>

#include "cli.h"

#define EACH_OPERATION(apply)                                                                      \
    apply(topk) apply(topk_merge) apply(softmax) apply(sample) apply(logprobs) apply(compare)      \
        apply(quantize) apply(dequantize) apply(embed) apply(unpack) apply(matvec) apply(route)    \
            apply(combine) apply(experts) apply(kv_append) apply(attention) apply(attention_merge) \
                apply(attention_scores) apply(attention_apply) apply(rms_norm) apply(rope)         \
                    apply(advance) apply(floor)

/* A missing operation is refused before its arguments are read, so the defaults will do. */
#define DEFINE_QUERY(name)                                                                         \
    static tks_status query_##name(const tks_device *device) {                                     \
        tks_##name##_args args;                                                                    \
        tks_##name##_init(&args, sizeof args);                                                     \
        size_t bytes;                                                                              \
        return tks_##name##_workspace(device, &args, &bytes);                                      \
    }
EACH_OPERATION(DEFINE_QUERY)

#define LIST_QUERY(name) {#name, query_##name},
static const struct {
    const char *operation;
    tks_status (*ask)(const tks_device *device);
} queries[] = {EACH_OPERATION(LIST_QUERY)};

/* A CPU and CUDA have everything, so there a refusal is a fault, and must be met as one. */
static bool may_lack(const target *on) { return on->info.backend == TKS_BACKEND_VULKAN; }

bool target_lacks_operation(const target *on, const char *operation) {
    for (size_t i = 0; i < sizeof queries / sizeof *queries; i++)
        if (strcmp(operation, queries[i].operation) == 0)
            return may_lack(on) && queries[i].ask(on->device) == TKS_UNSUPPORTED;
    die("there is no operation \"%s\"", operation);
}

bool target_lacks_weight_type(const target *on, tks_type type) {
    tks_weights_args args;
    tks_weights_init(&args, sizeof args);
    args.type = type, args.rows = 1, args.width = tks_block_width(type);
    size_t bytes;
    return may_lack(on) && tks_weights_bytes(on->device, &args, &bytes) == TKS_UNSUPPORTED;
}

bool target_packs_from_device(const target *on) { return on->info.backend != TKS_BACKEND_VULKAN; }
