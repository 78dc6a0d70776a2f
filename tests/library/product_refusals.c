/* The refusals of quantizing, packing, and the operations on packed weights. */
#include "refusals.h"

enum { BLOCK = 32, UNKNOWN_TYPE = 99, Q8_1 = 9 };

static const unsigned char zeros[1024];
static const tks_weights *weights, *stack, *taller, *floats, *other_type;

static tks_quantize_args good_quantize(void) {
    return quantize_args(memory, memory + 512, TKS_Q8_0, ROWS, BLOCK);
}

static tks_dequantize_args good_dequantize(void) {
    return dequantize_args(memory, memory + 512, TKS_Q4_0, ROWS, BLOCK);
}

static tks_embed_args good_embed(void) { return embed_args(weights, memory, memory + 512, ROWS); }

static tks_unpack_args good_unpack(void) {
    return unpack_args(weights, memory + 512, TKS_F32, ROWS);
}

static tks_matvec_args good_matvec(void) {
    return matvec_args(weights, memory, memory + 512, ROWS);
}

static void quantize_refusals(void) {
    BAD_CALLS(quantize);
    BAD_SHAPE(quantize, args.width = 40,
              "width is 40, but must be a multiple of 32, the block of q8_0");
    BAD_SHAPE(quantize, args.width = 0, "width is 0, but must be from 1 to 16777216");
    BAD_SHAPE(quantize, args.rows = -1, "rows is -1");
    BAD_SHAPE(quantize, args.input_type = TKS_Q8_0, "input_type is 8");
    BAD_SHAPE(quantize, args.output_type = UNKNOWN_TYPE, "output_type is 99, which is an unknown");
    BAD_SHAPE(quantize, args.input_stride = INT64_MAX, "input_stride is 9223372036854775807");
    BAD_SHAPE(quantize, args.output_stride = 33, "output_stride is 33");
    REFUSES(quantize, args.output_type = TKS_Q5_0, TKS_UNSUPPORTED, "output_type is q5_0");
    if (!on_cpu())
        REFUSES(quantize, args.output_type = TKS_Q4_0, TKS_UNSUPPORTED, "output_type is q4_0");
    INVALID(quantize, args.input = NULL, "input is null");
    INVALID(quantize, args.output = NULL, "output is null");
    INVALID(quantize, args.input = odd_address(), "input is 0x");
    INVALID(quantize, args.output = memory, "output overlaps input");
}

static void dequantize_refusals(void) {
    BAD_CALLS(dequantize);
    BAD_SHAPE(dequantize, args.input_type = TKS_Q4_K, "a multiple of 256, the block of q4_k");
    BAD_SHAPE(dequantize, args.input_type = -1, "input_type is -1, which is an unknown type");
    BAD_SHAPE(dequantize, args.width = TKS_MAX_WIDTH + BLOCK, "width is 16777248");
    BAD_SHAPE(dequantize, args.output_type = TKS_I32, "output_type is 26");
    BAD_SHAPE(dequantize, args.output_stride = -31, "output_stride is -31");
    REFUSES(dequantize, args.input_type = Q8_1, TKS_UNSUPPORTED, "input_type is q8_1");
    INVALID(dequantize, args.input = NULL, "input is null");
    INVALID(dequantize, args.output = odd_address(), "output is 0x");
}

/* A fault of the pointers is one that tks_weights_bytes does not look for. */
static void refuses_weights(const tks_weights_args *args, bool is_of_pointers, tks_status status,
                            const char *text) {
    tks_weights *made = NULL;
    size_t bytes = 77;
    EXPECT_ERROR(tks_weights_create(&on.exec, args, &made), status, text);
    if (!is_of_pointers) EXPECT_ERROR(tks_weights_bytes(on.device, args, &bytes), status, text);
    EXPECT(!made && bytes == 77 && is_untouched());
}

#define BAD_WEIGHTS(change, is_of_pointers, status, text)                                          \
    do {                                                                                           \
        tks_weights_args args = good;                                                              \
        change;                                                                                    \
        refuses_weights(&args, is_of_pointers, status, text);                                      \
    } while (0)

static void weights_refusals(void) {
    const tks_status invalid = TKS_INVALID_ARGUMENT;
    tks_weights_args good = weights_args(zeros, TKS_Q2_0, ROWS, 64);
    good.memory = memory;
    must(tks_weights_bytes(on.device, &good, &good.memory_bytes));
    BAD_WEIGHTS(args.size = 8, false, invalid, "tks_weights_args.size is 8");
    BAD_WEIGHTS(args.width = 96, false, invalid, "a multiple of 64, the block of q2_0");
    BAD_WEIGHTS(args.type = UNKNOWN_TYPE, false, invalid, "type is 99, which is an unknown type");
    BAD_WEIGHTS(args.type = Q8_1, false, TKS_UNSUPPORTED, "type is q8_1");
    BAD_WEIGHTS(args.type = TKS_I32, false, TKS_UNSUPPORTED, "type is i32");
    BAD_WEIGHTS(args.rows = 0, false, invalid, "rows is 0");
    BAD_WEIGHTS(args.experts = TKS_MAX_EXPERTS + 1, false, invalid, "experts is 65537");
    BAD_WEIGHTS(args.reserved = 1, false, invalid, "reserved is 1");
    BAD_WEIGHTS((args.rows = TKS_MAX_ROWS, args.width = TKS_MAX_WIDTH, args.experts = 65536), false,
                invalid, "must be at most 2^48");
    BAD_WEIGHTS((args.scales = &(float){1}, args.type = TKS_Q4_0), false, invalid, "q2_0 alone");
    BAD_WEIGHTS(args.blocks = NULL, true, invalid, "blocks is null");
    BAD_WEIGHTS(args.scales = odd_address(), true, invalid, "scales is 0x");
    BAD_WEIGHTS(args.memory = memory + 16, true, invalid, "must be aligned to 64 bytes");
    BAD_WEIGHTS(args.memory_bytes--, true, invalid, "but these weights need");
    if (!on_vulkan()) { /* where the source is never in device memory */
        BAD_WEIGHTS(args.blocks = memory + 8, true, invalid, "memory overlaps blocks");
        BAD_WEIGHTS((args.scales = (float *)memory, args.memory_bytes = 1024), true, invalid,
                    "memory overlaps scales");
    }
    BAD_WEIGHTS((args.memory = NULL, args.rows = TKS_MAX_ROWS, args.width = 1 << 16), true,
                TKS_DEVICE_FAILURE, "out of");
    tks_weights_info info;
    EXPECT_ERROR(tks_weights_create(&on.exec, &good, NULL), invalid, "weights is null");
    EXPECT_ERROR(tks_weights_get_info(NULL, &info, sizeof info), invalid, "weights is null");
    EXPECT_ERROR(tks_weights_get_info(weights, NULL, sizeof info), invalid, "info is null");
    tks_weights_destroy(NULL);
}

static void embed_refusals(void) {
    BAD_CALLS(embed);
    BAD_SHAPE(embed, args.weights = NULL, "weights is null");
    BAD_SHAPE(embed, args.weights = stack, "a stack of 2 experts");
    BAD_SHAPE(embed, args.tokens = -1, "tokens is -1");
    BAD_SHAPE(embed, args.ids_type = TKS_F32, "ids_type is 0");
    BAD_SHAPE(embed, args.output_type = TKS_Q8_0, "output_type is 8");
    BAD_SHAPE(embed, args.output_stride = 31, "output_stride is 31");
    BAD_SHAPE(embed, args.scale = INFINITY, "scale is inf");
    BAD_SHAPE(embed, args.reserved = 1, "reserved is 1");
    INVALID(embed, args.ids = NULL, "ids is null");
    INVALID(embed, (args.ids = memory + 4, args.ids_type = TKS_I64), "aligned to 8 bytes");
    INVALID(embed, args.output = odd_address(), "output is 0x");
}

static void unpack_refusals(void) {
    BAD_CALLS(unpack);
    BAD_SHAPE(unpack, args.weights = NULL, "weights is null");
    BAD_SHAPE(unpack, args.first_row = -1, "first_row is -1");
    BAD_SHAPE(unpack, args.first_row = 1, "rows is 2, but must be from 0 to 1");
    BAD_SHAPE(unpack, args.expert = 1, "expert is 1, but must be from 0 to 0");
    BAD_SHAPE(unpack, args.output_type = TKS_Q8_0, "output_type is 8");
    BAD_SHAPE(unpack, args.output_stride = 0, "output_stride is 0");
    BAD_SHAPE(unpack, args.reserved = 1, "reserved is 1");
    INVALID(unpack, args.output = NULL, "output is null");
}

static void matvec_refusals(void) {
    BAD_CALLS(matvec);
    BAD_SHAPE(matvec, args.weights = NULL, "weights is null");
    BAD_SHAPE(matvec, args.tokens = -1, "tokens is -1");
    BAD_SHAPE(matvec, args.x_type = TKS_Q4_0, "x_type is 2");
    BAD_SHAPE(matvec, args.y_type = TKS_Q8_0, "y_type is 8");
    BAD_SHAPE(matvec, args.activation = 2, "activation is 2");
    BAD_SHAPE(matvec, args.gate_function = 2, "gate_function is 2");
    BAD_SHAPE(matvec, (args.x_type = TKS_Q8_0, args.activation = TKS_ACTIVATION_FLOAT),
              "float path");
    BAD_SHAPE(matvec, (args.x_type = TKS_Q8_0, args.weights = floats),
              "f32 weights takes the float");
    BAD_SHAPE(matvec, args.gate = taller, "gate is 1 x 3 x 32, but weights is 1 x 2 x 32");
    BAD_SHAPE(matvec, args.gate = stack, "gate is 2 x 2 x 32");
    BAD_SHAPE(matvec, args.gate_bias = (float *)memory, "gate_bias needs a gate");
    BAD_SHAPE(matvec, (args.weights = stack, args.expert = 2), "expert is 2");
    BAD_SHAPE(matvec, args.x_stride = INT64_MAX, "x_stride is 9223372036854775807");
    BAD_SHAPE(matvec, args.y_stride = 1, "y_stride is 1");
    REFUSES(matvec, args.gate = other_type, TKS_UNSUPPORTED, "gate is q5_0");
    INVALID(matvec, args.x = NULL, "x is null");
    INVALID(matvec, args.y = NULL, "y is null");
    INVALID(matvec, args.x = odd_address(), "x is 0x");
    INVALID(matvec, args.bias = odd_address(), "bias is 0x");
    INVALID(matvec, args.residual = odd_address(), "residual is 0x");
    INVALID(matvec, args.y = memory, "y overlaps x");
    INVALID(matvec, (args.residual = args.y, args.residual_stride = 3), "residual is y, but");
    const tks_matvec_args good = good_matvec();
    size_t needed;
    must(tks_matvec_workspace(on.device, &good, &needed));
    if (needed > 0)
        REFUSES(matvec, exec.workspace_bytes = needed - 1, TKS_WORKSPACE_TOO_SMALL,
                "this call needs");
}

/* Each back end and instruction set has its own packed form. */
static void foreign_weights(void) {
    if (strcmp(on.info.name, "cpu:reference") == 0) return;
    target other = target_open("cpu:reference", 1);
    const tks_weights_args source = weights_args(zeros, TKS_Q4_0, ROWS, BLOCK);
    tks_weights *foreign;
    must(tks_weights_create(&other.exec, &source, &foreign));
    BAD_SHAPE(matvec, args.weights = foreign, "cpu:reference");
    BAD_SHAPE(matvec, args.gate = foreign, "cpu:reference");
    BAD_SHAPE(embed, args.weights = foreign, "cpu:reference");
    BAD_SHAPE(unpack, args.weights = foreign, "cpu:reference");
    if (HAS(experts)) refuses_foreign_stacks(foreign);
    tks_weights_destroy(foreign);
    target_close(&other);
}

void product_refusals(void) {
    weights = device_weights(zeros, TKS_Q4_0, ROWS, BLOCK);
    taller = device_weights(zeros, TKS_Q4_0, ROWS + 1, BLOCK);
    floats = device_weights(zeros, TKS_F32, ROWS, BLOCK);
    other_type = device_weights(zeros, TKS_Q5_0, ROWS, BLOCK);
    stack = device_stack(zeros, TKS_Q4_0, 2, ROWS, BLOCK);

    WRITES_UNLESS_EMPTY(quantize, rows, output);
    if (HAS(dequantize)) WRITES_UNLESS_EMPTY(dequantize, rows, output);
    WRITES_UNLESS_EMPTY(embed, tokens, output);
    WRITES_UNLESS_EMPTY(unpack, rows, output);
    WRITES_UNLESS_EMPTY(matvec, tokens, y);
    quantize_refusals();
    if (HAS(dequantize)) dequantize_refusals();
    weights_refusals();
    embed_refusals();
    unpack_refusals();
    matvec_refusals();
    foreign_weights();
}
