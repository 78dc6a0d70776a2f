/* What every back end's expert layer needs of its arguments. */
#ifndef TKS_CORE_EXPERTS_H
#define TKS_CORE_EXPERTS_H

#include <tokstep/experts.h>

#include "core/types.h"
#include "core/weights.h"

/* An id's place in a stack, or -1 if it has none. Unsigned, since an id may be anything. */
TKS_EVERYWHERE int32_t tks_place_in_stack(int64_t id, int64_t first_expert, int64_t experts) {
    const uint64_t place = (uint64_t)id - (uint64_t)first_expert;
    return place < (uint64_t)experts ? (int32_t)place : -1;
}

TKS_EVERYWHERE int32_t tks_expert_of_slot(const tks_experts_args *args, int64_t token,
                                          int64_t slot) {
    const int64_t id =
        tks_load_id(args->indices, args->indices_type, token * args->indices_stride + slot);
    return tks_place_in_stack(id, args->first_expert, args->up->experts);
}

TKS_EVERYWHERE bool tks_slot_counts(const tks_combine_args *args, int64_t token, int64_t slot) {
    if (!args->indices) return true;
    const int64_t id =
        tks_load_id(args->indices, args->indices_type, token * args->indices_stride + slot);
    return tks_place_in_stack(id, args->first_expert, args->experts) >= 0;
}

/* One product of a layer, without its tokens and their places. */
static inline tks_matvec_args tks_product_of(const tks_experts_args *args,
                                             const tks_weights *weights) {
    tks_matvec_args product;
    tks_matvec_init(&product, sizeof product);
    product.weights = weights;
    product.activation = tks_path_of(weights, args->activation);
    product.gate_function = args->gate_function;
    return product;
}

/* A layer's last step, given the experts' outputs as dense f32 [tokens, k, rows]. */
static inline tks_combine_args tks_combine_of(const tks_experts_args *args, const float *outputs) {
    tks_combine_args sum;
    tks_combine_init(&sum, sizeof sum);
    sum.tokens = args->tokens, sum.k = args->k, sum.width = args->down->rows;
    sum.outputs = outputs, sum.outputs_slot_stride = sum.width,
    sum.outputs_stride = sum.k * sum.width;
    sum.weights = args->weights, sum.weights_stride = args->weights_stride;
    sum.indices = args->indices, sum.indices_stride = args->indices_stride;
    sum.indices_type = args->indices_type;
    sum.first_expert = args->first_expert, sum.experts = args->up->experts;
    sum.shared = args->shared, sum.shared_stride = args->shared_stride;
    sum.shared_type = args->shared_type;
    sum.shared_gate = args->shared_gate, sum.shared_gate_stride = args->shared_gate_stride;
    sum.shared_gate_type = args->shared_gate_type;
    sum.residual = args->residual, sum.residual_stride = args->residual_stride;
    sum.y = args->y, sum.y_stride = args->y_stride, sum.y_type = args->y_type;
    return sum;
}

#endif
