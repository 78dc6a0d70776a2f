#include <math.h>

#include "core/experts.h"
#include "reference/backend.h"

static double shared_factor(const tks_combine_args *args, int64_t token) {
    if (!args->shared_gate) return 1;
    const double logit =
        tks_load(args->shared_gate, args->shared_gate_type, token * args->shared_gate_stride);
    return 1 / (1 + exp(-logit));
}

static void combine_row(const void *opaque, int64_t token) {
    const tks_combine_args *args = opaque;
    const double factor = shared_factor(args, token);
    for (int64_t i = 0; i < args->width; i++) {
        double y = 0;
        for (int64_t slot = 0; slot < args->k; slot++) {
            if (!tks_slot_counts(args, token, slot)) continue;
            const int64_t place =
                token * args->outputs_stride + slot * args->outputs_slot_stride + i;
            y += (double)args->weights[token * args->weights_stride + slot] *
                 tks_load(args->outputs, args->outputs_type, place);
        }
        if (args->shared)
            y +=
                factor * tks_load(args->shared, args->shared_type, token * args->shared_stride + i);
        if (args->residual)
            y += tks_load(args->residual, args->y_type, token * args->residual_stride + i);
        tks_store(args->y, args->y_type, token * args->y_stride + i, (float)y);
    }
}

tks_status tks_reference_combine(const tks_exec *exec, const tks_combine_args *args) {
    tks_reference_rows(exec, args->tokens, args->width * args->k, combine_row, args);
    return TKS_OK;
}
