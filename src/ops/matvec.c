#include <inttypes.h>

#include "core/types.h"
#include "core/weights.h"
#include "ops/arguments.h"

static const tks_matvec_args defaults = {.tokens = 1,
                                         .x_type = TKS_F32,
                                         .y_type = TKS_F32,
                                         .activation = TKS_ACTIVATION_Q8_0,
                                         .gate_function = TKS_SILU,
                                         .x_stride = TKS_DENSE,
                                         .y_stride = TKS_DENSE,
                                         .residual_stride = TKS_DENSE};
static const tks_layout layout = {"tks_matvec_args", &defaults, sizeof defaults,
                                  offsetof(tks_matvec_args, tokens)};

void tks_matvec_init(tks_matvec_args *args, size_t size) { tks_struct_init(&layout, args, size); }

static const char *type_of(const tks_weights *weights) {
    return weights->has_f32_scales ? "q2_0 with f32 scales" : tks_type_name(weights->type);
}

static tks_status check_gate(const tks_device *device, const tks_matvec_args *args) {
    const tks_weights *gate = args->gate, *up = args->weights;
    TKS_TRY(tks_check_range("gate_function", args->gate_function, TKS_SILU, TKS_GELU_TANH));
    if (!gate)
        return args->gate_bias ? TKS_FAIL(TKS_INVALID_ARGUMENT, "gate_bias needs a gate") : TKS_OK;
    TKS_TRY(tks_check_weights("gate", gate, device));
    if (gate->rows != up->rows || gate->width != up->width || gate->experts != up->experts)
        return TKS_FAIL(TKS_INVALID_ARGUMENT,
                        "gate is %" PRId64 " x %" PRId64 " x %" PRId64 ", but weights is %" PRId64
                        " x %" PRId64 " x %" PRId64 " (experts x rows x width)",
                        gate->experts, gate->rows, gate->width, up->experts, up->rows, up->width);
    if (gate->type != up->type || gate->has_f32_scales != up->has_f32_scales)
        return TKS_FAIL(TKS_UNSUPPORTED, "gate is %s, but must have the type of weights, %s",
                        type_of(gate), type_of(up));
    return TKS_OK;
}

static tks_status choose_path(tks_matvec_args *args) {
    TKS_TRY(
        tks_check_range("activation", args->activation, TKS_ACTIVATION_Q8_0, TKS_ACTIVATION_FLOAT));
    if (tks_type_is_float(args->weights->type)) args->activation = TKS_ACTIVATION_FLOAT;
    if (tks_type_is_float(args->x_type)) return TKS_OK;
    if (args->x_type != TKS_Q8_0)
        return TKS_FAIL(TKS_INVALID_ARGUMENT,
                        "x_type is %d, but must be TKS_F32, TKS_F16, TKS_BF16 or TKS_Q8_0",
                        args->x_type);
    if (args->activation == TKS_ACTIVATION_Q8_0) return TKS_OK;
    return TKS_FAIL(TKS_INVALID_ARGUMENT,
                    "x_type is q8_0, but this product of %s weights takes the float path",
                    type_of(args->weights));
}

static tks_status check_args(const tks_device *device, tks_matvec_args *args) {
    TKS_TRY(tks_check_weights("weights", args->weights, device));
    TKS_TRY(check_gate(device, args));
    TKS_TRY(choose_path(args));
    TKS_TRY(tks_check_type("y_type", args->y_type));
    TKS_TRY(tks_check_range("tokens", args->tokens, 0, TKS_MAX_ROWS));
    TKS_TRY(tks_check_range("expert", args->expert, 0, args->weights->experts - 1));
    const int64_t rows = args->weights->rows;
    TKS_TRY(tks_resolve_stride("x_stride", &args->x_stride, args->tokens,
                               tks_row_length(args->x_type, args->weights->width)));
    TKS_TRY(tks_resolve_stride("residual_stride", &args->residual_stride, args->tokens, rows));
    return tks_resolve_output_stride("y_stride", &args->y_stride, args->tokens, rows);
}

static tks_status check_pointers(const tks_matvec_args *args) {
    const tks_operand operands[] = {
        {"x", args->x, (size_t)tks_stride_unit(args->x_type), true},
        {"y", args->y, tks_type_size(args->y_type), true},
        {"residual", args->residual, tks_type_size(args->y_type), false},
        TKS_OPERAND(args, bias, false),
        TKS_OPERAND(args, gate_bias, false),
    };
    TKS_TRY(TKS_CHECK_OPERANDS(operands));
    if (args->y == args->x) return TKS_FAIL(TKS_INVALID_ARGUMENT, "y overlaps x");
    if (args->y == args->residual && args->tokens > 1 && args->y_stride != args->residual_stride)
        return TKS_FAIL(TKS_INVALID_ARGUMENT,
                        "residual is y, but residual_stride is %" PRId64
                        " and y_stride is %" PRId64,
                        args->residual_stride, args->y_stride);
    return TKS_OK;
}

tks_status tks_matvec_workspace(const tks_device *device, const tks_matvec_args *args,
                                size_t *bytes) {
    tks_matvec_args checked;
    TKS_TRY(tks_check_query(device, bytes));
    TKS_TRY(tks_struct_read(&layout, args, &checked));
    const tks_weights to_come = {
        .device = device, .rows = 1, .width = checked.width, .experts = 1, .type = TKS_F32};
    if (checked.weights) {
        TKS_TRY(check_args(device, &checked));
    } else {
        if (checked.width == 0) return TKS_FAIL(TKS_INVALID_ARGUMENT, "weights is null");
        TKS_TRY(tks_check_range("width", checked.width, 1, TKS_MAX_WIDTH));
        TKS_TRY(tks_check_range("tokens", checked.tokens, 0, TKS_MAX_ROWS));
        checked.weights = &to_come;
    }
    *bytes = checked.tokens ? device->kernels.matvec_workspace(device, &checked) : 0;
    return TKS_OK;
}

tks_status tks_matvec(const tks_exec *exec, const tks_matvec_args *args) {
    tks_exec on;
    tks_matvec_args checked;
    TKS_TRY(tks_exec_read(exec, &on));
    TKS_TRY(tks_struct_read(&layout, args, &checked));
    TKS_TRY(check_args(on.device, &checked));
    if (checked.tokens == 0) return TKS_OK;
    TKS_TRY(check_pointers(&checked));
    TKS_TRY(tks_check_workspace(&on, on.device->kernels.matvec_workspace(on.device, &checked)));
    return on.device->kernels.matvec(&on, &checked);
}
