/* The layer as its definition: a token at a time, the products of each slot, and then their sum. */
#include "core/experts.h"

#include "reference/backend.h"

/* The products' own workspace comes first, and the results between them follow it. */
static size_t product_bytes(const tks_device *device, const tks_experts_args *args) {
    const bool is_up_wider = args->up->width > args->down->width;
    const tks_matvec_args wider = tks_product_of(args, is_up_wider ? args->up : args->down);
    return tks_reference_matvec_workspace(device, &wider);
}

size_t tks_reference_experts_workspace(const tks_device *device, const tks_experts_args *args) {
    const int64_t floats = 2 * args->up->rows + args->tokens * args->k * args->down->rows;
    return product_bytes(device, args) + (size_t)floats * sizeof(float);
}

static tks_matvec_args product_of(const tks_experts_args *args, const tks_weights *weights,
                                  int64_t expert, const void *x, tks_type x_type, float *y) {
    tks_matvec_args product = tks_product_of(args, weights);
    product.expert = expert, product.x = x, product.x_type = x_type, product.y = y;
    product.x_stride = product.y_stride = 0;
    return product;
}

/* `hidden` has room for the gate's products too. */
static tks_status open_hidden(const tks_exec *exec, const tks_experts_args *args, int64_t token,
                              int64_t expert, float *hidden) {
    const char *x = (const char *)args->x + token * args->x_stride * tks_stride_unit(args->x_type);
    tks_matvec_args up = product_of(args, args->up, expert, x, args->x_type, hidden);
    if (tks_have_one_type(args->gate, args->up)) {
        up.gate = args->gate;
        return tks_reference_matvec(exec, &up);
    }
    float *gates = hidden + args->up->rows;
    const tks_matvec_args gate = product_of(args, args->gate, expert, x, args->x_type, gates);
    TKS_TRY(tks_reference_matvec(exec, &gate));
    TKS_TRY(tks_reference_matvec(exec, &up));
    for (int64_t i = 0; i < args->up->rows; i++)
        hidden[i] = (float)(hidden[i] * tks_reference_open_gate(args->gate_function, gates[i]));
    return TKS_OK;
}

tks_status tks_reference_experts(const tks_exec *exec, const tks_experts_args *args) {
    float *hidden = (void *)((char *)exec->workspace + product_bytes(exec->device, args));
    float *outputs = hidden + 2 * args->up->rows;
    for (int64_t token = 0; token < args->tokens; token++) {
        for (int64_t slot = 0; slot < args->k; slot++) {
            const int64_t expert = tks_expert_of_slot(args, token, slot);
            if (expert < 0) continue;
            float *output = outputs + (token * args->k + slot) * args->down->rows;
            const tks_matvec_args down =
                product_of(args, args->down, expert, hidden, TKS_F32, output);
            TKS_TRY(open_hidden(exec, args, token, expert, hidden));
            TKS_TRY(tks_reference_matvec(exec, &down));
        }
    }
    const tks_combine_args sum = tks_combine_of(args, outputs);
    return tks_reference_combine(exec, &sum);
}
