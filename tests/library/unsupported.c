/* What a device lacks is refused by name. Any device shows that once entries are struck from a copy
 * of its table, and Vulkan shows it as it is. */
#include <inttypes.h>

#include "attention.h"
#include "check/blocks.h"
#include "core/device.h"

static tks_exec exec_on(const tks_device *device) {
    tks_exec exec = on.exec;
    exec.device = device;
    return exec;
}

typedef struct words {
    char text[160];
} words;

/* The call and its query both answer that, whatever the pointers are. */
#define UNSUPPORTED(device, name, args, text)                                                      \
    do {                                                                                           \
        const tks_exec exec = exec_on(device);                                                     \
        size_t bytes = 77;                                                                         \
        EXPECT_ERROR(tks_##name(&exec, args), TKS_UNSUPPORTED, text);                              \
        EXPECT_ERROR(tks_##name##_workspace(device, args, &bytes), TKS_UNSUPPORTED, text);         \
        EXPECT(bytes == 77);                                                                       \
    } while (0)

static words naming_device(const char *start) {
    words made;
    snprintf(made.text, sizeof made.text, "%s on %s", start, on.info.name);
    return made;
}

static bool is_absent_from_vulkan(const char *operation) {
    static const char *const absent[] = {"topk_merge", "logprobs", "compare", "dequantize",
                                         "experts"};
    for (int i = 0; i < COUNT_OF(absent); i++)
        if (strcmp(operation, absent[i]) == 0) return true;
    return false;
}

/* Other tests pass over what a device lacks, so this one holds it to having all the rest. */
#define WITHOUT(name)                                                                              \
    do {                                                                                           \
        EXPECT(!on.device->kernels.name == (on_vulkan() && is_absent_from_vulkan(#name)));         \
        EXPECT(HAS(name) == !!on.device->kernels.name);                                            \
        tks_device lacking = *on.device;                                                           \
        lacking.kernels.name = NULL;                                                               \
        tks_##name##_args args;                                                                    \
        tks_##name##_init(&args, sizeof args);                                                     \
        UNSUPPORTED(&lacking, name, &args, naming_device("tks_" #name " is not supported").text);  \
    } while (0)

static void operations_on_logits(void) {
    WITHOUT(topk);
    WITHOUT(topk_merge);
    WITHOUT(softmax);
    WITHOUT(sample);
    WITHOUT(logprobs);
    WITHOUT(compare);
    WITHOUT(floor);
}

static void operations_on_weights(void) {
    WITHOUT(quantize);
    WITHOUT(dequantize);
    WITHOUT(embed);
    WITHOUT(unpack);
    WITHOUT(matvec);
    WITHOUT(route);
    WITHOUT(combine);
    WITHOUT(experts);
}

static void operations_of_a_layer(void) {
    WITHOUT(kv_append);
    WITHOUT(attention);
    WITHOUT(attention_scores);
    WITHOUT(attention_apply);
    WITHOUT(attention_merge);
    WITHOUT(rms_norm);
    WITHOUT(rope);
    WITHOUT(advance);
}

static void refuses_weights(const tks_device *device, tks_type type, const char *text) {
    static const float zeros[256];
    const tks_weights_args args = weights_args(zeros, type, 1, COUNT_OF(zeros));
    const tks_exec exec = exec_on(device);
    tks_weights *made = NULL;
    size_t bytes = 77;
    EXPECT_ERROR(tks_weights_create(&exec, &args, &made), TKS_UNSUPPORTED, text);
    EXPECT_ERROR(tks_weights_bytes(device, &args, &bytes), TKS_UNSUPPORTED, text);
    EXPECT(!made && bytes == 77);
}

static bool is_not_codebook(tks_type type) {
    return type != TKS_MXFP4 && strncmp(tks_type_name(type), "iq", 2) != 0;
}

static void weight_types(void) {
    tks_device lacking = *on.device;
    if (!on_vulkan()) lacking.kernels.has_weight_type = is_not_codebook;
    for (int i = 0; i < WEIGHT_TYPES; i++) {
        const tks_type type = weight_type(i);
        EXPECT(has_weight_type(type) == (!on_vulkan() || is_not_codebook(type)));
        if (is_not_codebook(type)) continue;
        char start[64];
        snprintf(start, sizeof start, "type is %s, which is not supported for weights",
                 tks_type_name(type));
        refuses_weights(&lacking, type, naming_device(start).text);
        const tks_dequantize_args args = dequantize_args(NULL, NULL, type, 1, 256);
        if (HAS(dequantize)) UNSUPPORTED(&lacking, dequantize, &args, naming_device(start).text);
    }
    lacking.kernels.pack = NULL, lacking.kernels.matrix_bytes = NULL;
    refuses_weights(&lacking, TKS_F32, naming_device("tks_weights_create is not supported").text);
}

/* A call of each operation on one cache, with `count` of everything that a stride steps over. */
typedef struct strided {
    tks_kv_cache cache;
    tks_attention_args attention;
    tks_attention_scores_args attention_scores;
    tks_attention_apply_args attention_apply;
    tks_kv_append_args kv_append;
    tks_rope_args rope;
} strided;

/* Outer strides are given, as a dense one would grow with the stride under test. */
static void describe(strided *calls, int64_t count) {
    enum { DIM = 8, HEAD = DIM, SLOT = 2 * HEAD, PAGE = 2 * SLOT, ROW = SLOT };
    tks_kv_cache *cache = &calls->cache;
    *cache = kv_cache(NULL, NULL, TKS_F16, count, count, count, DIM);
    cache->keys_head_stride = cache->values_head_stride = HEAD;
    cache->keys_slot_stride = cache->values_slot_stride = SLOT;
    cache->keys_page_stride = cache->values_page_stride = PAGE;
    tks_attention_args *fused = &calls->attention;
    *fused = attention_args(cache, NULL, NULL, count, count);
    fused->q_stride = fused->out_stride = ROW, fused->page_table_width = 1;
    calls->attention_scores = scores_stage(fused, NULL);
    calls->attention_apply = apply_stage(fused, NULL);
    calls->attention_scores.scores_stride = calls->attention_apply.probs_stride = ROW;
    calls->kv_append = kv_append_args(cache, NULL, NULL, NULL, count);
    calls->kv_append.keys_stride = calls->kv_append.values_stride = ROW;
    tks_rope_args *rope = &calls->rope;
    tks_rope_init(rope, sizeof *rope);
    rope->cache = cache, rope->dim = DIM, rope->tokens = rope->heads = rope->kv_heads = count;
    rope->q_stride = rope->q_out_stride = rope->keys_stride = rope->keys_out_stride = ROW;
    rope->values_stride = ROW;
}

static words beyond_limit(const char *field, int64_t stride) {
    words made;
    snprintf(made.text, sizeof made.text,
             "%s is %" PRId64 ", but on %s must be from -2147483647 to 2147483647", field, stride,
             on.info.name);
    return made;
}

/* Fine up to the limit, and beyond it where nothing is stepped over. */
#define LIMITS(name, part, field)                                                                  \
    for (int64_t sign = -1; sign <= 1; sign += 2) {                                                \
        strided calls;                                                                             \
        size_t size;                                                                               \
        describe(&calls, 2);                                                                       \
        calls.part.field = sign * INT32_MAX;                                                       \
        EXPECT(tks_##name##_workspace(limited, &calls.name, &size) == TKS_OK);                     \
        calls.part.field += sign;                                                                  \
        UNSUPPORTED(limited, name, &calls.name, beyond_limit(#field, calls.part.field).text);      \
        describe(&calls, 1);                                                                       \
        calls.part.field = sign * (INT64_C(1) << 40);                                              \
        EXPECT(tks_##name##_workspace(limited, &calls.name, &size) == TKS_OK);                     \
    }

#define LIMITS_HEADS(name, array)                                                                  \
    LIMITS(name, name, array##_stride)                                                             \
    LIMITS(name, name, array##_head_stride)

static void cache_strides(const tks_device *limited) {
    LIMITS(attention, cache, keys_page_stride)
    LIMITS(attention, cache, values_head_stride)
    LIMITS(attention_scores, cache, keys_slot_stride)
    LIMITS(attention_apply, cache, values_page_stride)
    LIMITS(kv_append, cache, keys_head_stride)
    LIMITS(rope, cache, values_slot_stride)
}

static void attention_strides(const tks_device *limited) {
    LIMITS_HEADS(attention, q)
    LIMITS_HEADS(attention, out)
    LIMITS(attention, attention, lse_stride)
    LIMITS(attention, attention, page_table_stride)
}

static void stage_strides(const tks_device *limited) {
    LIMITS_HEADS(attention_scores, q)
    LIMITS_HEADS(attention_scores, scores)
    LIMITS_HEADS(attention_apply, probs)
    LIMITS_HEADS(attention_apply, out)
}

static void append_strides(const tks_device *limited) {
    LIMITS_HEADS(kv_append, keys)
    LIMITS_HEADS(kv_append, values)
    LIMITS_HEADS(rope, values)
}

static void rope_strides(const tks_device *limited) {
    LIMITS_HEADS(rope, q)
    LIMITS_HEADS(rope, q_out)
    LIMITS_HEADS(rope, keys)
    LIMITS_HEADS(rope, keys_out)
}

bool test_unsupported(void) {
    operations_on_logits();
    operations_on_weights();
    operations_of_a_layer();
    weight_types();

    tks_device limited = *on.device;
    EXPECT(limited.kernels.max_attention_stride == (on_vulkan() ? INT32_MAX : 0));
    limited.kernels.max_attention_stride = INT32_MAX;
    cache_strides(&limited);
    attention_strides(&limited);
    stage_strides(&limited);
    append_strides(&limited);
    rope_strides(&limited);
    return true;
}
