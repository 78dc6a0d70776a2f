/* The tables of the operations of a mixture of experts. */
#include "tables.h"

#include "weights.h"

#define ARGS tks_route_args
ADAPT(route)
static const parameter route_parameters[] = {
    {LOGITS_INPUT},
    {INTEGER(k)},
    {CHOICE(score, [TKS_SCORE_SOFTMAX] = "softmax", [TKS_SCORE_SIGMOID] = "sigmoid",
            [TKS_SCORE_SQRT_SOFTPLUS] = "sqrt_softplus")},
    {ARRAY("bias", SETTING, "v", BIT(FLOAT32), bias), .is_optional = true},
    {INTEGER(groups)},
    {INTEGER(top_groups)},
    {CHOICE(group_score, [TKS_GROUP_SCORE_MAX] = "max", [TKS_GROUP_SCORE_TOP2_SUM] = "top2_sum")},
    {FLAG(renormalize)},
    {ARRAY("scale", SETTING, "v", BIT(FLOAT32), expert_scales), .scalar = AT(scale),
     .scalar_type = AS_FLOAT},
    {OUT("weights", "*k", FLOAT32, weights)},
    {OUT("indices", "*k", INT32, indices)},
};
OPERATION(route, route, .rows = AT(tokens), .sizes = {{'v', AT(experts)}, {'k', AT(k)}});
#undef ARGS

/* What `combine` and `experts` take alike. */
#define PER_TOKEN(member, shape_, elements_)                                                       \
    ARRAY(#member, SETTING, shape_, elements_, member), .stride = AT(member##_stride),             \
                                                        .is_exact = true
#define SLOT_WEIGHTS PER_TOKEN(weights, "*k", BIT(FLOAT32))
#define SLOT_INDICES PER_TOKEN(indices, "*k", TOKENS), .type = AT(indices_type)
#define SHARED                                                                                     \
    ARRAY("shared", INPUT, "*r", ANY_FLOAT, shared),                                               \
        .type = AT(shared_type), .stride = AT(shared_stride), .is_optional = true
#define SHARED_GATE                                                                                \
    PER_TOKEN(shared_gate, "*", ANY_FLOAT), .type = AT(shared_gate_type), .is_optional = true

#define CHECK_SHARED_GATE(call)                                                                    \
    (!IS_GIVEN(call, shared_gate) || IS_GIVEN(call, shared) ||                                     \
     RAISE(ValueError, "shared_gate is given, but shared is not"))

#define ARGS tks_combine_args
ADAPT(combine)
static const parameter combine_parameters[] = {
    {ARRAY("outputs", INPUT, "*kr", ANY_FLOAT, outputs), .type = AT(outputs_type),
     .stride = AT(outputs_stride), .outer_stride = AT(outputs_slot_stride)},
    {INTEGER(first_expert)},
    {INTEGER(experts), .is_optional = true},
    {NUMBER("dtype", AS_DTYPE, y_type)},
    {SLOT_WEIGHTS},
    {SLOT_INDICES, .is_optional = true},
    {SHARED},
    {SHARED_GATE},
    {RESIDUAL},
    {FLOAT_OUT("*r", y, y_type), .stride = AT(y_stride)},
};

static bool check_sum(const call_state *call) {
    const ARGS *args = (const ARGS *)call->args;
    const char *range = args->first_expert != 0            ? "first_expert"
                        : args->experts != TKS_MAX_EXPERTS ? "experts"
                                                           : NULL;
    if (range && !IS_GIVEN(call, indices))
        return RAISE(ValueError, "%s is given, but indices is not", range);
    return CHECK_SHARED_GATE(call);
}

OPERATION(combine, combine, .rows = AT(tokens), .check = check_sum,
          .sizes = {{'k', AT(k)}, {'r', AT(width)}});
#undef ARGS

#define ARGS tks_experts_args
ADAPT(experts)
enum { GATE, UP, DOWN }; /* places in `call->weights` */
static const parameter experts_parameters[] = {
    {ACTIVATIONS_INPUT},
    {WEIGHTS(gate)},
    {WEIGHTS(up)},
    {WEIGHTS(down)},
    {ACTIVATION},
    {GATE_FUNCTION},
    {INTEGER(first_expert)},
    {NUMBER("dtype", AS_DTYPE, y_type)},
    {SLOT_WEIGHTS},
    {SLOT_INDICES},
    {SHARED},
    {SHARED_GATE},
    {RESIDUAL},
    {FLOAT_OUT("*r", y, y_type), .stride = AT(y_stride)},
};

static bool derive_layer(call_state *call) {
    if (!derive_product(call)) return false;
    SIZE_OF(call, 'r') = weights_in(call->weights[DOWN])->info.rows;
    return true;
}

static bool check_layer(const call_state *call) {
    const tks_activation activation = ((const ARGS *)call->args)->activation;
    return check_activations(call, GATE, activation) && check_activations(call, UP, activation) &&
           CHECK_SHARED_GATE(call);
}

OPERATION(experts, experts, .rows = AT(tokens), .derive = derive_layer, .check = check_layer,
          .sizes = {{'k', AT(k)}});
#undef ARGS
