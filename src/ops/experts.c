#include "core/experts.h"

#include <inttypes.h>

#include "ops/products.h"

static const tks_experts_args defaults = {.tokens = 1,
                                          .x_type = TKS_F32,
                                          .y_type = TKS_F32,
                                          .activation = TKS_ACTIVATION_Q8_0,
                                          .gate_function = TKS_GATE_SILU,
                                          .indices_type = TKS_I32,
                                          .shared_type = TKS_F32,
                                          .shared_gate_type = TKS_F32,
                                          .x_stride = TKS_DENSE,
                                          .weights_stride = TKS_DENSE,
                                          .indices_stride = TKS_DENSE,
                                          .shared_stride = TKS_DENSE,
                                          .shared_gate_stride = TKS_DENSE,
                                          .residual_stride = TKS_DENSE,
                                          .y_stride = TKS_DENSE};
static const tks_layout layout = {"tks_experts_args", &defaults, sizeof defaults,
                                  offsetof(tks_experts_args, tokens)};

void tks_experts_init(tks_experts_args *args, size_t size) { tks_struct_init(&layout, args, size); }

static tks_status check_stacks(const tks_device *device, const tks_experts_args *args) {
    const tks_weights *up = args->up, *down = args->down;
    TKS_TRY(tks_check_weights("gate", args->gate, device));
    TKS_TRY(tks_check_weights("up", up, device));
    TKS_TRY(tks_check_weights("down", down, device));
    TKS_TRY(tks_check_gate_shape(args->gate, "up", up));
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): tks_check_weights refuses null */
    if (down->experts != up->experts || down->width != up->rows)
        return TKS_FAIL(TKS_INVALID_ARGUMENT,
                        "down has %" PRId64 " experts of width %" PRId64 ", but up has %" PRId64
                        " experts of %" PRId64 " rows",
                        down->experts, down->width, up->experts, up->rows);
    TKS_TRY(tks_check_range("up.experts", up->experts, 1, TKS_ROUTE_MAX_EXPERTS));
    return tks_check_range("down.rows", down->rows, 1, TKS_MAX_WIDTH);
}

/* The arguments that go on to tks_combine have its names, so its checks serve. */
static tks_status check_sum(tks_experts_args *args) {
    TKS_TRY(tks_check_range("k", args->k, 1, TKS_ROUTE_MAX_K));
    tks_combine_args sum = tks_combine_of(args, NULL);
    sum.reserved = args->reserved;
    sum.outputs_stride = 0; /* only a pass's outputs exist at a time */
    TKS_TRY(tks_check_combine(&sum));
    args->weights_stride = sum.weights_stride, args->indices_stride = sum.indices_stride;
    args->shared_stride = sum.shared_stride, args->shared_gate_stride = sum.shared_gate_stride;
    args->residual_stride = sum.residual_stride, args->y_stride = sum.y_stride;
    return TKS_OK;
}

static tks_status check_args(const tks_device *device, tks_experts_args *args) {
    TKS_TRY(check_stacks(device, args));
    TKS_TRY(
        tks_check_range("gate_function", args->gate_function, TKS_GATE_SILU, TKS_GATE_GELU_TANH));
    TKS_TRY(tks_check_activations(args->gate, args->activation, args->x_type));
    TKS_TRY(tks_check_activations(args->up, args->activation, args->x_type));
    TKS_TRY(check_sum(args));
    return tks_resolve_stride("x_stride", &args->x_stride, args->tokens,
                              tks_row_length(args->x_type, args->up->width));
}

static tks_status check_pointers(const tks_experts_args *args) {
    const tks_combine_args sum = tks_combine_of(args, NULL);
    TKS_TRY(tks_check_array("x", args->x, (size_t)tks_stride_unit(args->x_type)));
    TKS_TRY(tks_check_present("indices", args->indices));
    TKS_TRY(tks_check_combine_pointers(&sum));
    return tks_check_distinct("y", args->y, "x", args->x);
}

static void *row_of(const void *array, int64_t unit, int64_t stride, int64_t token) {
    return array ? (char *)array + token * stride * unit : NULL;
}

static tks_experts_args pass_from(const tks_experts_args *args, int64_t token) {
    const int64_t left = args->tokens - token, y_unit = tks_element_bytes(args->y_type);
    tks_experts_args pass = *args;
    pass.tokens = left < TKS_EXPERTS_PASS_TOKENS ? left : TKS_EXPERTS_PASS_TOKENS;
    pass.x = row_of(args->x, tks_stride_unit(args->x_type), args->x_stride, token);
    pass.indices = row_of(args->indices, (int64_t)tks_type_size(args->indices_type),
                          args->indices_stride, token);
    pass.weights = row_of(args->weights, sizeof(float), args->weights_stride, token);
    pass.shared =
        row_of(args->shared, tks_element_bytes(args->shared_type), args->shared_stride, token);
    pass.shared_gate = row_of(args->shared_gate, tks_element_bytes(args->shared_gate_type),
                              args->shared_gate_stride, token);
    pass.residual = row_of(args->residual, y_unit, args->residual_stride, token);
    pass.y = row_of(args->y, y_unit, args->y_stride, token);
    return pass;
}

/* A back end sizes a layer of one expert and float weights, which must do for any other. */
static size_t workspace_of(const tks_device *device, int64_t tokens, int64_t k, int64_t width,
                           int64_t expert_width, int64_t rows) {
    const tks_weights up = {
        .device = device, .rows = expert_width, .width = width, .experts = 1, .type = TKS_F32};
    const tks_weights down = {
        .device = device, .rows = rows, .width = expert_width, .experts = 1, .type = TKS_F32};
    tks_experts_args layer = defaults;
    layer.gate = layer.up = &up, layer.down = &down, layer.k = k;
    layer.tokens = tokens < TKS_EXPERTS_PASS_TOKENS ? tokens : TKS_EXPERTS_PASS_TOKENS;
    return tokens ? device->kernels.experts_workspace(device, &layer) : 0;
}

static size_t workspace_for(const tks_device *device, const tks_experts_args *args) {
    return workspace_of(device, args->tokens, args->k, args->up->width, args->up->rows,
                        args->down->rows);
}

tks_status tks_experts_workspace(const tks_device *device, const tks_experts_args *args,
                                 size_t *bytes) {
    tks_experts_args checked;
    TKS_TRY(tks_check_query(device, bytes));
    TKS_TRY(TKS_CHECK_KERNEL(device, experts));
    TKS_TRY(tks_struct_read(&layout, args, &checked));
    if (checked.gate || checked.up || checked.down) {
        TKS_TRY(check_args(device, &checked));
        *bytes = workspace_for(device, &checked);
        return TKS_OK;
    }
    if (!checked.width && !checked.expert_width)
        return TKS_FAIL(TKS_INVALID_ARGUMENT,
                        "gate is null, as are up and down: give them, or width and expert_width");
    TKS_TRY(tks_check_range("width", checked.width, 1, TKS_MAX_WIDTH));
    TKS_TRY(tks_check_range("expert_width", checked.expert_width, 1, TKS_MAX_WIDTH));
    TKS_TRY(tks_check_range("tokens", checked.tokens, 0, TKS_MAX_ROWS));
    TKS_TRY(tks_check_range("k", checked.k, 1, TKS_ROUTE_MAX_K));
    *bytes = workspace_of(device, checked.tokens, checked.k, checked.width, checked.expert_width,
                          checked.width);
    return TKS_OK;
}

TKS_DEFINE_CALL(experts)

tks_status tks_experts(const tks_exec *exec, const tks_experts_args *args) {
    tks_exec on;
    tks_experts_args checked;
    TKS_TRY(tks_exec_read(exec, &on));
    TKS_TRY(TKS_CHECK_KERNEL(on.device, experts));
    TKS_TRY(tks_struct_read(&layout, args, &checked));
    TKS_TRY(check_args(on.device, &checked));
    if (checked.tokens == 0) return TKS_OK;
    TKS_TRY(check_pointers(&checked));
    TKS_TRY(tks_check_workspace(&on, workspace_for(on.device, &checked)));
    for (int64_t token = 0; token < checked.tokens; token += TKS_EXPERTS_PASS_TOKENS) {
        const tks_experts_args pass = pass_from(&checked, token);
        TKS_TRY(tks_submit(&on, call_experts, &pass, sizeof pass));
    }
    return TKS_OK;
}
