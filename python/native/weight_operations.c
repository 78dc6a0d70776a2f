/* The tables of the operations on blocks and packed weights. */
#include "tables.h"

#include "weights.h"

bool bytes_of_row(const char *name, tks_type type, int64_t width, int64_t *bytes) {
    size_t found = 0;
    const tks_status status = tks_row_bytes(type, width, &found);
    *bytes = (int64_t)found;
    return status == TKS_OK || raise_status(status, name);
}

/* Names the weights' sizes: r for the rows, and w for the width. */
static bool derive_matrix(call_state *call) {
    const tks_weights_info *info = &weights_in(call->weights[0])->info;
    SIZE_OF(call, 'r') = info->rows, SIZE_OF(call, 'w') = info->width;
    return true;
}

#define ARGS tks_quantize_args
ADAPT(quantize)
static const parameter quantize_parameters[] = {
    {ARRAY("x", INPUT, "*w", ANY_FLOAT, input), .type = AT(input_type), .stride = AT(input_stride)},
    {NUMBER("type", AS_TYPE, output_type)},
    {ARRAY("out", RESULT, "*b", BIT(UINT8), output), .stride = AT(output_stride)},
};

static bool derive_bytes(call_state *call) {
    const tks_type type = ((const ARGS *)call->args)->output_type;
    return bytes_of_row("x", type, SIZE_OF(call, 'w'), &SIZE_OF(call, 'b'));
}

OPERATION(quantize, quantize, .rows = AT(rows), .derive = derive_bytes,
          .sizes = {{'w', AT(width)}});
#undef ARGS

#define ARGS tks_dequantize_args
ADAPT(dequantize)
static const parameter dequantize_parameters[] = {
    {ARRAY("blocks", INPUT, "*b", BIT(UINT8) | ANY_FLOAT, input), .stride = AT(input_stride)},
    {NUMBER("type", AS_TYPE, input_type)},
    {NUMBER("dtype", AS_DTYPE, output_type)},
    {FLOAT_OUT("*w", output, output_type), .stride = AT(output_stride)},
};

static bool derive_width(call_state *call) {
    const tks_type type = ((const ARGS *)call->args)->input_type;
    const element given = call->operands->view.type, held = element_of_type(type);
    if (given != UINT8 && given != held)
        return RAISE(TypeError, "blocks has dtype %s, which does not hold %s", element_names[given],
                     tks_type_name(type));
    return width_of_blocks("blocks", SIZE_OF(call, 'b') * element_bytes(given), type,
                           (int64_t)tks_block_bytes(type), &SIZE_OF(call, 'w')) &&
           (given == held || view_as_floats(call, call->operands, held));
}

OPERATION(dequantize, dequantize, .rows = AT(rows), .derive = derive_width,
          .sizes = {{'w', AT(width)}});
#undef ARGS

#define ARGS tks_embed_args
ADAPT(embed)
static const parameter embed_parameters[] = {
    {ARRAY("ids", INPUT, "*", TOKENS, ids), .type = AT(ids_type)},
    {WEIGHTS(weights)},
    {NUMBER("scale", AS_FLOAT, scale)},
    {NUMBER("dtype", AS_DTYPE, output_type)},
    {FLOAT_OUT("*w", output, output_type), .stride = AT(output_stride)},
};
OPERATION(embed, embed, .rows = AT(tokens), .derive = derive_matrix);
#undef ARGS

#define ARGS tks_unpack_args
ADAPT(unpack)
static const parameter unpack_parameters[] = {
    {.name = "like", .role = INPUT, .shape = ""},
    {WEIGHTS(weights)},
    {INTEGER(first_row)},
    {INTEGER(rows)},
    {INTEGER(expert)},
    {NUMBER("dtype", AS_DTYPE, output_type)},
    {FLOAT_OUT("n*w", output, output_type), .outer_stride = AT(output_stride)},
};
OPERATION(unpack, unpack, .derive = derive_matrix, .sizes = {{'n', AT(rows)}});
#undef ARGS

#define ARGS tks_matvec_args
ADAPT(matvec)
static const parameter matvec_parameters[] = {
    {ACTIVATIONS_INPUT},
    {WEIGHTS(weights)},
    {ACTIVATION},
    {WEIGHTS(gate), .is_optional = true},
    {GATE_FUNCTION},
    {INTEGER(expert)},
    {NUMBER("dtype", AS_DTYPE, y_type)},
    {ARRAY("bias", SETTING, "r", BIT(FLOAT32), bias), .is_optional = true},
    {ARRAY("gate_bias", SETTING, "r", BIT(FLOAT32), gate_bias), .is_optional = true},
    {RESIDUAL},
    {FLOAT_OUT("*r", y, y_type), .stride = AT(y_stride)},
};

bool derive_product(call_state *call) {
    derive_matrix(call);
    const bool is_quantized = call->operands->view.type == UINT8;
    const int64_t width = SIZE_OF(call, 'w');
    int64_t wanted = width;
    if (is_quantized && !bytes_of_row("x", TKS_Q8_0, width, &wanted)) return false;
    return SIZE_OF(call, 'x') == wanted ||
           RAISE(ValueError, "x has rows of %lld %s, but weights of width %lld take %lld",
                 (long long)SIZE_OF(call, 'x'), is_quantized ? "bytes of q8_0" : "elements",
                 (long long)width, (long long)wanted);
}

bool check_activations(const call_state *call, int weights, tks_activation activation) {
    if (call->operands->view.type != UINT8) return true;
    const tks_type type = weights_in(call->weights[weights])->info.type;
    if (activation == TKS_ACTIVATION_FLOAT)
        return RAISE(ValueError, "x holds q8_0 blocks, but activation=\"float\" takes floats");
    return tks_block_width(type) > 1 ||
           RAISE(ValueError, "x holds q8_0 blocks, but %s weights take floats",
                 tks_type_name(type));
}

static bool check_product(const call_state *call) {
    const ARGS *args = (const ARGS *)call->args;
    if (!check_activations(call, 0, args->activation)) return false;
    return args->gate || !args->gate_bias ||
           RAISE(ValueError, "gate_bias is given, but gate is not");
}

OPERATION(matvec, matvec, .rows = AT(tokens), .derive = derive_product, .check = check_product);
#undef ARGS
