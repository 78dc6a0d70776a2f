/* The tables of RMSNorm: with and without a residual, to floats and to blocks.
 *
 * Letters: w the width, b a row's bytes as blocks. */
#include "tables.h"

#define ARGS tks_rms_norm_args
ADAPT(rms_norm)

#define X                                                                                          \
    ARRAY("x", INPUT, "*w", ANY_FLOAT, x), .type = AT(x_type), .stride = AT(x_stride),             \
                                           .may_be_result = true
#define BLOCK_TYPE NUMBER("type", AS_TYPE, y_type)
#define Y_DTYPE NUMBER("dtype", AS_DTYPE, y_type)
#define NORM_OPTIONS                                                                               \
    {NORM_WEIGHT("weight", "w", weight)}, {EPSILON}, { WEIGHT_OFFSET }
#define ADDITION                                                                                   \
    {ARRAY("residual", INPUT, "*w", ANY_FLOAT, residual), .type = AT(residual_type),               \
     .stride = AT(residual_stride), .may_be_result = true},                                        \
        {NUMBER("after", AS_FLAG, residual_after)}, {                                              \
        NORM_WEIGHT("next_weight", "w", next_weight), .same_type_as = AT(weight)                   \
    }
#define FLOAT_Y(name_)                                                                             \
    ARRAY(name_, RESULT, "*w", 0, y), .type = AT(y_type), .stride = AT(y_stride),                  \
                                      .is_like_first = true
#define BLOCK_Y(name_) ARRAY(name_, RESULT, "*b", BIT(UINT8), y), .stride = AT(y_stride)
#define SUM                                                                                        \
    ARRAY("out.sum", RESULT, "*w", ANY_FLOAT, sum), .stride = AT(sum_stride),                      \
                                                    .same_type_as = AT(residual)

static bool derive_blocks(call_state *call) {
    if (((const ARGS *)call->args)->y_type != TKS_Q8_0)
        return RAISE(ValueError, "type must be \"q8_0\"");
    return bytes_of_row("x", TKS_Q8_0, SIZE_OF(call, 'w'), &SIZE_OF(call, 'b'));
}

static bool check_addition(const call_state *call) {
    return !IS_GIVEN(call, next_weight) || ((const ARGS *)call->args)->residual_after ||
           RAISE(ValueError, "next_weight needs after=True");
}

#define NORM_OPERATION(name, ...)                                                                  \
    OPERATION(name, rms_norm, .rows = AT(rows), .sizes = {{'w', AT(width)}}, __VA_ARGS__)

static const parameter rms_norm_parameters[] = {{X}, {Y_DTYPE}, NORM_OPTIONS, {FLOAT_Y("out")}};
NORM_OPERATION(rms_norm, .derive = NULL);

static const parameter rms_norm_blocks_parameters[] = {
    {X}, {BLOCK_TYPE}, NORM_OPTIONS, {BLOCK_Y("out")}};
NORM_OPERATION(rms_norm_blocks, .derive = derive_blocks);

static const parameter add_rms_norm_parameters[] = {{X},      {Y_DTYPE},          NORM_OPTIONS,
                                                    ADDITION, {FLOAT_Y("out.y")}, {SUM}};
NORM_OPERATION(add_rms_norm, .check = check_addition);

static const parameter add_rms_norm_blocks_parameters[] = {
    {X}, {BLOCK_TYPE}, NORM_OPTIONS, ADDITION, {BLOCK_Y("out.y")}, {SUM}};
NORM_OPERATION(add_rms_norm_blocks, .derive = derive_blocks, .check = check_addition);
#undef ARGS
