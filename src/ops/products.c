#include "ops/products.h"

#include <inttypes.h>

#include "core/weights.h"

const char *tks_weights_type_name(const tks_weights *weights) {
    return weights->has_f32_scales ? "q2_0 with f32 scales" : tks_type_name(weights->type);
}

tks_status tks_check_gate_shape(const tks_weights *gate, const char *up_name,
                                const tks_weights *up) {
    if (gate->rows == up->rows && gate->width == up->width && gate->experts == up->experts)
        return TKS_OK;
    return TKS_FAIL(TKS_INVALID_ARGUMENT,
                    "gate is %" PRId64 " x %" PRId64 " x %" PRId64 ", but %s is %" PRId64
                    " x %" PRId64 " x %" PRId64 " (experts x rows x width)",
                    gate->experts, gate->rows, gate->width, up_name, up->experts, up->rows,
                    up->width);
}

tks_status tks_check_activations(const tks_weights *weights, tks_activation asked,
                                 tks_type x_type) {
    TKS_TRY(tks_check_range("activation", asked, TKS_ACTIVATION_Q8_0, TKS_ACTIVATION_FLOAT));
    if (tks_type_is_float(x_type)) return TKS_OK;
    if (x_type != TKS_Q8_0)
        return TKS_FAIL(TKS_INVALID_ARGUMENT,
                        "x_type is %d, but must be TKS_F32, TKS_F16, TKS_BF16 or TKS_Q8_0", x_type);
    if (tks_path_of(weights, asked) == TKS_ACTIVATION_Q8_0) return TKS_OK;
    return TKS_FAIL(TKS_INVALID_ARGUMENT,
                    "x_type is q8_0, but this product of %s weights takes the float path",
                    tks_weights_type_name(weights));
}

tks_status tks_check_residual(const void *y, int64_t y_stride, const void *residual,
                              int64_t residual_stride, int64_t tokens) {
    if (y != residual || tokens <= 1 || y_stride == residual_stride) return TKS_OK;
    return TKS_FAIL(TKS_INVALID_ARGUMENT,
                    "residual is y, but residual_stride is %" PRId64 " and y_stride is %" PRId64,
                    residual_stride, y_stride);
}

tks_status tks_check_combine(tks_combine_args *args) {
    TKS_TRY(tks_check_range("tokens", args->tokens, 0, TKS_MAX_ROWS));
    TKS_TRY(tks_check_range("k", args->k, 1, TKS_ROUTE_MAX_K));
    TKS_TRY(tks_check_range("width", args->width, 1, TKS_MAX_WIDTH));
    TKS_TRY(tks_check_type("outputs_type", args->outputs_type));
    TKS_TRY(tks_check_type("y_type", args->y_type));
    TKS_TRY(tks_check_type("shared_type", args->shared_type));
    TKS_TRY(tks_check_type("shared_gate_type", args->shared_gate_type));
    TKS_TRY(tks_check_id_type("indices_type", args->indices_type));
    TKS_TRY(tks_check_range("reserved", args->reserved, 0, 0));
    TKS_TRY(tks_check_range("first_expert", args->first_expert, 0, TKS_MAX_EXPERTS - 1));
    TKS_TRY(tks_check_range("experts", args->experts, 1, TKS_MAX_EXPERTS));

    const int64_t tokens = args->tokens, k = args->k, width = args->width;
    TKS_TRY(tks_resolve_stride("outputs_slot_stride", &args->outputs_slot_stride, k, width));
    TKS_TRY(tks_resolve_stride("outputs_stride", &args->outputs_stride, tokens,
                               k * args->outputs_slot_stride));
    TKS_TRY(tks_resolve_stride("weights_stride", &args->weights_stride, tokens, k));
    TKS_TRY(tks_resolve_stride("indices_stride", &args->indices_stride, tokens, k));
    TKS_TRY(tks_resolve_stride("shared_stride", &args->shared_stride, tokens, width));
    TKS_TRY(tks_resolve_stride("shared_gate_stride", &args->shared_gate_stride, tokens, 1));
    TKS_TRY(tks_resolve_stride("residual_stride", &args->residual_stride, tokens, width));
    return tks_resolve_output_stride("y_stride", &args->y_stride, tokens, width);
}

tks_status tks_check_combine_pointers(const tks_combine_args *args) {
    const tks_operand operands[] = {
        TKS_OPERAND(args, weights, true),
        {"y", args->y, tks_type_size(args->y_type), true},
        {"indices", args->indices, tks_type_size(args->indices_type), false},
        {"shared", args->shared, tks_type_size(args->shared_type), false},
        {"shared_gate", args->shared_gate, tks_type_size(args->shared_gate_type), false},
        {"residual", args->residual, tks_type_size(args->y_type), false},
    };
    TKS_TRY(TKS_CHECK_OPERANDS(operands));
    if (!args->indices && (args->first_expert != 0 || args->experts != TKS_MAX_EXPERTS))
        return TKS_FAIL(TKS_INVALID_ARGUMENT, "%s needs indices",
                        args->first_expert != 0 ? "first_expert" : "experts");
    if (args->shared_gate && !args->shared)
        return TKS_FAIL(TKS_INVALID_ARGUMENT, "shared_gate needs shared");
    TKS_TRY(tks_check_distinct("y", args->y, "shared", args->shared));
    return tks_check_residual(args->y, args->y_stride, args->residual, args->residual_stride,
                              args->tokens);
}
