#include "core/types.h"
#include "core/weights.h"
#include "ops/products.h"

static const tks_matvec_args defaults = {.tokens = 1,
                                         .x_type = TKS_F32,
                                         .y_type = TKS_F32,
                                         .activation = TKS_ACTIVATION_Q8_0,
                                         .gate_function = TKS_GATE_SILU,
                                         .x_stride = TKS_DENSE,
                                         .y_stride = TKS_DENSE,
                                         .residual_stride = TKS_DENSE};
static const tks_layout layout = {"tks_matvec_args", &defaults, sizeof defaults,
                                  offsetof(tks_matvec_args, tokens)};

void tks_matvec_init(tks_matvec_args *args, size_t size) { tks_struct_init(&layout, args, size); }

static tks_status check_gate(const tks_device *device, const tks_matvec_args *args) {
    const tks_weights *gate = args->gate, *up = args->weights;
    TKS_TRY(
        tks_check_range("gate_function", args->gate_function, TKS_GATE_SILU, TKS_GATE_GELU_TANH));
    if (!gate)
        return args->gate_bias ? TKS_FAIL(TKS_INVALID_ARGUMENT, "gate_bias needs a gate") : TKS_OK;
    TKS_TRY(tks_check_weights("gate", gate, device));
    TKS_TRY(tks_check_gate_shape(gate, "weights", up));
    if (!tks_have_one_type(gate, up))
        return TKS_FAIL(TKS_UNSUPPORTED, "gate is %s, but must have the type of weights, %s",
                        tks_weights_type_name(gate), tks_weights_type_name(up));
    return TKS_OK;
}

static tks_status check_args(const tks_device *device, tks_matvec_args *args) {
    TKS_TRY(tks_check_weights("weights", args->weights, device));
    TKS_TRY(check_gate(device, args));
    TKS_TRY(tks_check_activations(args->weights, args->activation, args->x_type));
    args->activation = tks_path_of(args->weights, args->activation);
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
    TKS_TRY(tks_check_distinct("y", args->y, "x", args->x));
    return tks_check_residual(args->y, args->y_stride, args->residual, args->residual_stride,
                              args->tokens);
}

tks_status tks_matvec_workspace(const tks_device *device, const tks_matvec_args *args,
                                size_t *bytes) {
    tks_matvec_args checked;
    TKS_TRY(tks_check_query(device, bytes));
    TKS_TRY(TKS_CHECK_KERNEL(device, matvec));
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

TKS_DEFINE_CALL(matvec)

tks_status tks_matvec(const tks_exec *exec, const tks_matvec_args *args) {
    tks_exec on;
    tks_matvec_args checked;
    TKS_TRY(tks_exec_read(exec, &on));
    TKS_TRY(TKS_CHECK_KERNEL(on.device, matvec));
    TKS_TRY(tks_struct_read(&layout, args, &checked));
    TKS_TRY(check_args(on.device, &checked));
    if (checked.tokens == 0) return TKS_OK;
    TKS_TRY(check_pointers(&checked));
    TKS_TRY(tks_check_workspace(&on, on.device->kernels.matvec_workspace(on.device, &checked)));
    return tks_submit(&on, call_matvec, &checked, sizeof checked);
}
