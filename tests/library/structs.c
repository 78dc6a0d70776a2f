/* Argument structs: their released layout and their defaults. */
#include "structs.h"

/* Fields may be added at the end; none may move. */
_Static_assert(offsetof(tks_topk_args, indices) == 48 && offsetof(tks_topk_args, row_sum) == 112,
               "tks_topk_args changed");
_Static_assert(offsetof(tks_softmax_args, type) == 40 && offsetof(tks_softmax_args, log) == 80,
               "tks_softmax_args changed");
_Static_assert(offsetof(tks_topk_merge_args, probs) == 80 &&
                   offsetof(tks_topk_merge_args, row_sum) == 160,
               "tks_topk_merge_args changed");
_Static_assert(offsetof(tks_sample_args, logprobs) == 56 &&
                   offsetof(tks_sample_args, mask) == 168 &&
                   offsetof(tks_sample_args, append_history) == 300,
               "tks_sample_args changed");
_Static_assert(offsetof(tks_logprobs_args, ranks) == 56 &&
                   offsetof(tks_logprobs_args, reserved) == 92,
               "tks_logprobs_args changed");
_Static_assert(offsetof(tks_compare_args, same_top) == 56 &&
                   offsetof(tks_compare_args, other_stride) == 72,
               "tks_compare_args changed");
_Static_assert(offsetof(tks_quantize_args, input_type) == 40 &&
                   offsetof(tks_quantize_args, output_stride) == 56,
               "tks_quantize_args changed");
_Static_assert(offsetof(tks_dequantize_args, input_type) == 40 &&
                   offsetof(tks_dequantize_args, output_stride) == 56,
               "tks_dequantize_args changed");
_Static_assert(offsetof(tks_weights_args, experts) == 40 &&
                   offsetof(tks_weights_args, memory_bytes) == 64,
               "tks_weights_args changed");
_Static_assert(offsetof(tks_weights_info, bytes) == 32 &&
                   offsetof(tks_weights_info, reserved) == 44,
               "tks_weights_info changed");
_Static_assert(offsetof(tks_embed_args, ids_type) == 40 && offsetof(tks_embed_args, reserved) == 60,
               "tks_embed_args changed");
_Static_assert(offsetof(tks_unpack_args, first_row) == 32 &&
                   offsetof(tks_unpack_args, reserved) == 60,
               "tks_unpack_args changed");
_Static_assert(offsetof(tks_matvec_args, gate) == 56 && offsetof(tks_matvec_args, width) == 120,
               "tks_matvec_args changed");
_Static_assert(offsetof(tks_route_args, bias) == 64 && offsetof(tks_route_args, scale) == 96 &&
                   offsetof(tks_route_args, logits_stride) == 112,
               "tks_route_args changed");
_Static_assert(offsetof(tks_combine_args, shared) == 72 &&
                   offsetof(tks_combine_args, first_expert) == 112 &&
                   offsetof(tks_combine_args, y_stride) == 184,
               "tks_combine_args changed");
_Static_assert(offsetof(tks_experts_args, x_type) == 80 &&
                   offsetof(tks_experts_args, shared) == 120 &&
                   offsetof(tks_experts_args, expert_width) == 208,
               "tks_experts_args changed");
_Static_assert(offsetof(tks_floor_args, bytes) == 24, "tks_floor_args changed");
_Static_assert(offsetof(tks_exec, flags) == 40, "tks_exec changed");
_Static_assert(offsetof(tks_device_options, pool) == 32, "tks_device_options changed");
_Static_assert(offsetof(tks_vulkan_args, queue_family) == 40 &&
                   offsetof(tks_vulkan_args, get_instance_proc_addr) == 48,
               "tks_vulkan_args changed");
_Static_assert(offsetof(tks_device_info, backend) == 220, "tks_device_info changed");

static void defaults(void) {
    tks_topk_args topk;
    memset(&topk, GARBAGE, sizeof topk);
    tks_topk_init(&topk, sizeof topk);
    EXPECT(topk.size == sizeof topk && topk.rows == 1 && topk.type == TKS_F32);
    EXPECT(topk.temperature == 1 && topk.logits_stride == TKS_DENSE && !topk.temperatures);
    EXPECT(!topk.log && !topk.renormalize && !topk.probs && !topk.lse && !topk.row_sum);

    tks_softmax_args softmax;
    memset(&softmax, GARBAGE, sizeof softmax);
    tks_softmax_init(&softmax, sizeof softmax);
    EXPECT(softmax.size == sizeof softmax && softmax.rows == 1 && softmax.temperature == 1);
    EXPECT(softmax.input_stride == TKS_DENSE && softmax.output_stride == TKS_DENSE);
    EXPECT(!softmax.lengths && !softmax.log && !softmax.reserved);

    tks_device_options options;
    tks_device_options_init(&options, sizeof options);
    EXPECT(options.threads == TKS_ALL_THREADS && !options.max_isa && !options.parallel_for);
}

static void sampling_defaults(void) {
    tks_sample_args sample;
    memset(&sample, GARBAGE, sizeof sample);
    tks_sample_init(&sample, sizeof sample);
    EXPECT(sample.size == sizeof sample && sample.rows == 1 && sample.temperature == 1);
    EXPECT(sample.top_k == 0 && sample.top_p == 1 && sample.min_p == 0 && sample.offset == 0);
    EXPECT(sample.repetition_penalty == 1 && sample.history_type == TKS_I32);
    EXPECT(sample.logits_stride == TKS_DENSE && sample.mask_stride == TKS_DENSE);
    EXPECT(sample.bias_stride == TKS_DENSE && sample.history_stride == TKS_DENSE);
    EXPECT(!sample.temperature_last && !sample.filtered_logprobs && !sample.append_history);
}

static void product_defaults(void) {
    EXPECT_DEFAULTS(quantize, .rows = 1, .input_type = TKS_F32, .output_type = TKS_Q8_0,
                    .input_stride = TKS_DENSE, .output_stride = TKS_DENSE);
    EXPECT_DEFAULTS(dequantize, .rows = 1, .input_type = TKS_Q8_0, .output_type = TKS_F32,
                    .input_stride = TKS_DENSE, .output_stride = TKS_DENSE);
    EXPECT_DEFAULTS(weights, .type = TKS_F32, .experts = 1);
    EXPECT_DEFAULTS(embed, .tokens = 1, .ids_type = TKS_I32, .output_type = TKS_F32,
                    .output_stride = TKS_DENSE, .scale = 1);
    EXPECT_DEFAULTS(unpack, .rows = 1, .output_stride = TKS_DENSE);
    EXPECT_DEFAULTS(matvec, .tokens = 1, .x_type = TKS_F32, .y_type = TKS_F32,
                    .activation = TKS_ACTIVATION_Q8_0, .gate_function = TKS_GATE_SILU,
                    .x_stride = TKS_DENSE, .y_stride = TKS_DENSE, .residual_stride = TKS_DENSE);
}

#define SUM_DEFAULTS                                                                               \
    .tokens = 1, .y_type = TKS_F32, .shared_type = TKS_F32, .shared_gate_type = TKS_F32,           \
    .indices_type = TKS_I32, .weights_stride = TKS_DENSE, .indices_stride = TKS_DENSE,             \
    .shared_stride = TKS_DENSE, .shared_gate_stride = TKS_DENSE, .residual_stride = TKS_DENSE,     \
    .y_stride = TKS_DENSE

static void expert_defaults(void) {
    EXPECT_DEFAULTS(route, .tokens = 1, .type = TKS_F32, .score = TKS_SCORE_SOFTMAX, .groups = 1,
                    .top_groups = 1, .group_score = TKS_GROUP_SCORE_MAX, .renormalize = 1,
                    .scale = 1, .logits_stride = TKS_DENSE);
    EXPECT_DEFAULTS(combine, SUM_DEFAULTS, .outputs_type = TKS_F32, .experts = TKS_MAX_EXPERTS,
                    .outputs_stride = TKS_DENSE, .outputs_slot_stride = TKS_DENSE);
    EXPECT_DEFAULTS(experts, SUM_DEFAULTS, .x_type = TKS_F32, .activation = TKS_ACTIVATION_Q8_0,
                    .gate_function = TKS_GATE_SILU, .x_stride = TKS_DENSE);
}

static void refuses_adoption(const tks_vulkan_args *args, tks_status status, const char *text) {
    tks_device *device = NULL;
    EXPECT_ERROR(tks_vulkan_adopt(args, &device), status, text);
    EXPECT(device == NULL);
}

/* Each is refused before a handle is used, so any pointer stands for one. */
static void vulkan_struct(void) {
    EXPECT_DEFAULTS(vulkan, .instance = NULL);
    SHORTER(vulkan, offsetof(tks_vulkan_args, queue_family));
    const tks_status invalid = TKS_INVALID_ARGUMENT;
    refuses_adoption(NULL, invalid, "tks_vulkan_args is null");
    refuses_adoption(&args, invalid, "args.instance is null");
    args.instance = &args;
    refuses_adoption(&args, invalid, "args.physical_device is null");
    args.physical_device = &args;
    refuses_adoption(&args, invalid, "args.device is null");
    args.device = &args;
    refuses_adoption(&args, invalid, "args.queue is null");
    args.queue = &args;
    EXPECT_ERROR(tks_vulkan_adopt(&args, NULL), invalid, "device is null");
    args.size -= 8;
    refuses_adoption(&args, invalid, "tks_vulkan_args.size is 32");
    args.size = sizeof args, args.features = 4;
    refuses_adoption(&args, invalid, "features is 4");
    args.size += 8;
    refuses_adoption(&args, TKS_UNSUPPORTED, "from a newer header");
}

bool test_structs(void) {
    defaults();
    sampling_defaults();
    product_defaults();
    expert_defaults();
    vulkan_struct();
    older_structs();
    attention_structs();
    layer_structs();
    return true;
}
