/* The refusals of routing, the weighted sum and the expert layer. */
#include "refusals.h"

enum { BLOCK = 32, EXPERTS = 2, OUTPUT = 512 };

static const unsigned char zeros[EXPERTS * BLOCK * BLOCK * sizeof(float)];
static const tks_weights *square, *flat, *lone, *floats, *too_many;

static tks_route_args good_route(void) {
    tks_route_args args = route_args(memory, TKS_F32, ROWS, WIDTH, K);
    args.indices = (int32_t *)(memory + 256);
    args.weights = (float *)(memory + OUTPUT);
    return args;
}

static tks_combine_args good_combine(void) {
    return combine_args(memory, (float *)(memory + 256), memory + OUTPUT, ROWS, K, WIDTH);
}

static tks_experts_args good_experts(void) {
    tks_experts_args args = experts_args(square, square, flat, ROWS, K);
    args.x = memory;
    args.weights = (float *)(memory + 256);
    args.indices = memory + 320;
    args.y = memory + OUTPUT;
    return args;
}

static void route_refusals(void) {
    BAD_CALLS(route);
    BAD_SHAPE(route, args.type = TKS_Q8_0, "type is 8");
    BAD_SHAPE(route, args.tokens = -1, "tokens is -1");
    BAD_SHAPE(route, args.experts = 0, "experts is 0, but must be from 1 to 1024");
    BAD_SHAPE(route, args.experts = 1025, "experts is 1025");
    BAD_SHAPE(route, args.k = args.tokens = 0, "k is 0, but must be from 1 to 32");
    BAD_SHAPE(route, args.k = args.experts = 33, "k is 33, but must be from 1 to 32");
    BAD_SHAPE(route, args.k = 9, "k is 9, but experts is only 8");
    BAD_SHAPE(route, (args.k = 5, args.groups = 4, args.top_groups = 2),
              "k is 5, but only 4 of the 8 experts are eligible");
    BAD_SHAPE(route, args.groups = 0, "groups is 0");
    BAD_SHAPE(route, args.groups = 3, "groups is 3, which does not divide the 8 experts");
    BAD_SHAPE(route, args.top_groups = 0, "top_groups is 0");
    BAD_SHAPE(route, (args.groups = 2, args.top_groups = 3), "top_groups is 3");
    BAD_SHAPE(route, args.group_score = 2, "group_score is 2");
    BAD_SHAPE(route,
              (args.groups = 8, args.top_groups = 4, args.group_score = TKS_GROUP_SCORE_TOP2_SUM),
              "groups is 8, so each has one expert");
    BAD_SHAPE(route, args.score = 3, "score is 3");
    BAD_SHAPE(route, args.renormalize = 2, "renormalize is 2");
    BAD_SHAPE(route, args.scale = INFINITY, "scale is inf");
    BAD_SHAPE(route, args.scale = NAN, "scale is nan");
    BAD_SHAPE(route, args.reserved = 1, "reserved is 1");
    BAD_SHAPE(route, args.logits_stride = INT64_MAX, "logits_stride is 9223372036854775807");
    INVALID(route, args.logits = NULL, "logits is null");
    INVALID(route, args.indices = NULL, "indices is null");
    INVALID(route, args.weights = NULL, "weights is null");
    INVALID(route, args.logits = odd_address(), "logits is 0x");
    INVALID(route, args.indices = odd_address(), "indices is 0x");
    INVALID(route, args.weights = odd_address(), "weights is 0x");
    INVALID(route, args.logits = args.indices, "indices overlaps logits");
    INVALID(route, args.logits = args.weights, "weights overlaps logits");
    INVALID(route, args.weights = (float *)args.indices, "weights overlaps indices");
    INVALID(route, args.bias = odd_address(), "bias is 0x");
    INVALID(route, args.expert_scales = odd_address(), "expert_scales is 0x");
}

/* The fields that tks_combine and tks_experts share. */
#define BAD_SUMS(name)                                                                             \
    do {                                                                                           \
        BAD_CALLS(name);                                                                           \
        BAD_SHAPE(name, args.tokens = -1, "tokens is -1");                                         \
        BAD_SHAPE(name, args.k = 0, "k is 0, but must be from 1 to 32");                           \
        BAD_SHAPE(name, args.k = INT64_MAX, "k is 9223372036854775807");                           \
        BAD_SHAPE(name, args.y_type = TKS_Q8_0, "y_type is 8");                                    \
        BAD_SHAPE(name, args.shared_type = TKS_Q8_0, "shared_type is 8");                          \
        BAD_SHAPE(name, args.shared_gate_type = TKS_I32, "shared_gate_type is 26");                \
        BAD_SHAPE(name, args.indices_type = TKS_F32, "indices_type is 0");                         \
        BAD_SHAPE(name, args.reserved = 1, "reserved is 1");                                       \
        BAD_SHAPE(name, args.first_expert = -1, "first_expert is -1");                             \
        BAD_SHAPE(name, args.first_expert = TKS_MAX_EXPERTS, "first_expert is 65536");             \
        BAD_SHAPE(name, args.weights_stride = INT64_MAX, "weights_stride is 9");                   \
        BAD_SHAPE(name, args.indices_stride = INT64_MAX, "indices_stride is 9");                   \
        BAD_SHAPE(name, args.shared_stride = INT64_MAX, "shared_stride is 9");                     \
        BAD_SHAPE(name, args.shared_gate_stride = INT64_MAX, "shared_gate_stride is 9");           \
        BAD_SHAPE(name, args.residual_stride = INT64_MAX, "residual_stride is 9");                 \
        BAD_SHAPE(name, args.y_stride = -7, "y_stride is -7, so rows of width 8 would overlap");   \
        INVALID(name, args.weights = NULL, "weights is null");                                     \
        INVALID(name, args.y = NULL, "y is null");                                                 \
        INVALID(name, args.weights = odd_address(), "weights is 0x");                              \
        INVALID(name, args.y = odd_address(), "y is 0x");                                          \
        INVALID(name, (args.indices = memory + 4, args.indices_type = TKS_I64), "indices is 0x");  \
        INVALID(name, args.shared = odd_address(), "shared is 0x");                                \
        INVALID(name, (args.shared = memory, args.shared_gate = odd_address()),                    \
                "shared_gate is 0x");                                                              \
        INVALID(name, args.residual = odd_address(), "residual is 0x");                            \
        INVALID(name, args.shared_gate = memory, "shared_gate needs shared");                      \
        INVALID(name, args.shared = args.y, "y overlaps shared");                                  \
        INVALID(name, (args.residual = args.y, args.residual_stride = 9), "residual is y, but");   \
    } while (0)

static void combine_refusals(void) {
    BAD_SUMS(combine);
    BAD_SHAPE(combine, args.width = 0, "width is 0, but must be from 1 to 16777216");
    BAD_SHAPE(combine, args.outputs_type = TKS_Q8_0, "outputs_type is 8");
    BAD_SHAPE(combine, args.experts = 0, "experts is 0");
    BAD_SHAPE(combine, args.outputs_stride = INT64_MAX, "outputs_stride is 9");
    BAD_SHAPE(combine, args.outputs_slot_stride = INT64_MAX, "outputs_slot_stride is 9");
    INVALID(combine, args.outputs = NULL, "outputs is null");
    INVALID(combine, args.outputs = odd_address(), "outputs is 0x");
    INVALID(combine, args.first_expert = 1, "first_expert needs indices");
    INVALID(combine, args.experts = 4, "experts needs indices");
    INVALID(combine, args.y = memory, "y overlaps outputs");
}

static void experts_refusals(void) {
    BAD_SUMS(experts);
    BAD_SHAPE(experts, args.gate = NULL, "gate is null");
    BAD_SHAPE(experts, args.up = NULL, "up is null");
    BAD_SHAPE(experts, args.down = NULL, "down is null");
    BAD_SHAPE(experts, args.gate = args.up = args.down = NULL, "gate is null");
    BAD_SHAPE(experts, args.gate = flat, "gate is 2 x 8 x 32, but up is 2 x 32 x 32");
    BAD_SHAPE(experts, args.up = lone, "gate is 2 x 32 x 32, but up is 1 x 32 x 32");
    BAD_SHAPE(experts, args.down = lone, "down has 1 experts of width 32, but up has 2");
    BAD_SHAPE(experts, args.gate = args.up = flat, "of width 32, but up has 2 experts of 8 rows");
    BAD_SHAPE(experts, args.gate = args.up = args.down = too_many, "experts is 1025");
    BAD_SHAPE(experts, args.activation = 2, "activation is 2");
    BAD_SHAPE(experts, args.gate_function = 2, "gate_function is 2");
    BAD_SHAPE(experts, args.x_type = TKS_Q4_0, "x_type is 2");
    BAD_SHAPE(experts, (args.x_type = TKS_Q8_0, args.activation = TKS_ACTIVATION_FLOAT),
              "float path");
    BAD_SHAPE(experts, (args.x_type = TKS_Q8_0, args.gate = floats), "f32 weights takes the float");
    BAD_SHAPE(experts, (args.x_type = TKS_Q8_0, args.up = floats), "f32 weights takes the float");
    BAD_SHAPE(experts, args.x_stride = INT64_MAX, "x_stride is 9");
    INVALID(experts, args.x = NULL, "x is null");
    INVALID(experts, args.x = odd_address(), "x is 0x");
    INVALID(experts, args.indices = NULL, "indices is null");
    INVALID(experts, args.y = memory, "y overlaps x");
}

static void experts_workspace_refusals(void) {
    const tks_experts_args good = good_experts();
    size_t bytes;
    must(tks_experts_workspace(on.device, &good, &bytes));
    REFUSES(experts, exec.workspace_bytes = bytes - 1, TKS_WORKSPACE_TOO_SMALL, "this call needs");
    INVALID(experts, exec.workspace = NULL, "exec.workspace is null");

    static const struct {
        int64_t tokens, k, width, expert_width;
        const char *text;
    } early[] = {{-1, 1, 1, 1, "tokens is -1"},
                 {1, 33, 1, 1, "k is 33"},
                 {1, 1, TKS_MAX_WIDTH + 1, 1, "width is 16777217"},
                 {1, 1, 1, 0, "expert_width is 0"},
                 {1, 1, 0, 0, "give them, or width and expert_width"}};
    for (int i = 0; i < COUNT_OF(early); i++) {
        tks_experts_args args = experts_args(NULL, NULL, NULL, early[i].tokens, early[i].k);
        args.width = early[i].width, args.expert_width = early[i].expert_width;
        EXPECT_ERROR(tks_experts_workspace(on.device, &args, &bytes), TKS_INVALID_ARGUMENT,
                     early[i].text);
    }
}

void refuses_foreign_stacks(const tks_weights *foreign) {
    BAD_SHAPE(experts, args.gate = foreign, "gate was made on another device");
    BAD_SHAPE(experts, args.up = foreign, "up was made on another device");
    BAD_SHAPE(experts, args.down = foreign, "down was made on another device");
}

void expert_refusals(void) {
    square = device_stack(zeros, TKS_Q4_0, EXPERTS, BLOCK, BLOCK);
    flat = device_stack(zeros, TKS_Q8_0, EXPERTS, WIDTH, BLOCK);
    lone = device_stack(zeros, TKS_Q4_0, 1, BLOCK, BLOCK);
    floats = device_stack(zeros, TKS_F32, EXPERTS, BLOCK, BLOCK);
    too_many = device_stack(zeros, TKS_F32, TKS_ROUTE_MAX_EXPERTS + 1, 1, 1);

    WRITES_UNLESS_EMPTY(route, tokens, indices);
    WRITES_UNLESS_EMPTY(combine, tokens, y);
    route_refusals();
    combine_refusals();
    if (!HAS(experts)) return;
    WRITES_UNLESS_EMPTY(experts, tokens, y);
    experts_refusals();
    experts_workspace_refusals();
}
