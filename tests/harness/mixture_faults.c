/* Wrong kernels for routing, combine and the expert layer. */
#include <math.h>

#include "cli.h"
#include "faults.h"

/* Adding no bias ranks by scores in f32, where the logits should rank. */
static void change_routing(tks_route_args *args) {
    static const float no_bias[TKS_ROUTE_MAX_EXPERTS];
    static float coarse_bias[TKS_ROUTE_MAX_EXPERTS];
    if (fault_is("ranks_scores") && !args->bias) args->bias = no_bias;
    if (fault_is("ignores_groups")) args->top_groups = args->groups;
    if (fault_is("one_group_more") && args->top_groups < args->groups) args->top_groups++;
    if (fault_is("one_group_fewer") &&
        (args->top_groups - 1) * (args->experts / args->groups) >= args->k)
        args->top_groups--;
    if (fault_is("groups_by_max")) args->group_score = TKS_GROUP_SCORE_MAX;
    if (fault_is("always_renormalizes")) args->renormalize = 1;
    if (fault_is("drops_expert_scales")) args->expert_scales = NULL;
    if (fault_is("routes_early") && is_busy) args->scale *= 2; /* as if on stale logits */
    if (!fault_is("half_bias") || !args->bias || args->experts <= 2) return;
    uint16_t halves[TKS_ROUTE_MAX_EXPERTS];
    must(tks_convert(halves, TKS_F16, args->bias, TKS_F32, args->experts));
    must(tks_convert(coarse_bias, TKS_F32, halves, TKS_F16, args->experts));
    args->bias = coarse_bias;
}

static void spoil_choice(const tks_route_args *args, int32_t *indices, float *weights) {
    const int64_t last = args->k - 1;
    if (fault_is("biased_ties_go_up") && args->bias && last && weights[0] == weights[1] &&
        args->bias[indices[0]] == args->bias[indices[1]]) {
        const int32_t first = indices[0];
        indices[0] = indices[1];
        indices[1] = first;
    }
    if (fault_is("repeats_on_nan") && isnan(weights[0])) indices[last] = indices[0];
    if (fault_is("hides_broken_token") && isnan(weights[last])) weights[last] = 0;
    if (fault_is("divides_zeros") && args->renormalize && weights[0] == 0) weights[0] = NAN;
    if (fault_is("inexact_weights")) weights[last] *= 1.000012f;
    if (fault_is("weights_follow_tokens") && args->tokens > 1000) nudge(weights);
}

tks_status faulty_route(const tks_exec *exec, tks_route_args args) {
    change_routing(&args);
    const tks_status status = __real_tks_route(exec, &args);
    for (int64_t token = 0; token < args.tokens; token++)
        spoil_choice(&args, args.indices + token * args.k, args.weights + token * args.k);
    return status;
}

tks_status faulty_combine(const tks_exec *exec, tks_combine_args args) {
    if (fault_is("counts_every_slot"))
        args.indices = NULL, args.first_expert = 0, args.experts = TKS_MAX_EXPERTS;
    if (fault_is("counts_one_past") && args.experts < TKS_MAX_EXPERTS) args.experts++;
    if (fault_is("one_slot_for_all") && args.outputs_slot_stride < 0 &&
        args.outputs_slot_stride != TKS_DENSE)
        args.outputs_slot_stride = 0;
    if (fault_is("drops_shared_gate")) args.shared_gate = NULL;
    if (fault_is("sums_early") && is_busy) args.k = 1;
    if (fault_is("rounds_tokens_up") && args.tokens == 0) args.tokens = 1;

    const tks_status status = __real_tks_combine(exec, &args);

    if (fault_is("inexact_total") && args.y_type == TKS_F32) *(float *)args.y *= 1.000004f;
    return status;
}

static bool has_mixed_types(const tks_experts_args *args) {
    tks_weights_info gate, up;
    must(tks_weights_get_info(args->gate, &gate, sizeof gate));
    must(tks_weights_get_info(args->up, &up, sizeof up));
    return gate.type != up.type;
}

/* Where the types are mixed, only the oracle can tell. */
static void change_layer(tks_experts_args *args) {
    const tks_weights *gate = args->gate;
    if (fault_is("swaps_gate_and_up")) args->gate = args->up, args->up = gate;
    if (fault_is("ignores_first_expert")) args->first_expert = 0;
    if (fault_is("narrow_indices")) args->indices_type = TKS_I32;
    if (fault_is("stops_after_a_pass") && args->tokens > TKS_EXPERTS_PASS_TOKENS)
        args->tokens = TKS_EXPERTS_PASS_TOKENS;
    if (fault_is("reads_ids_early") && is_busy) args->first_expert ^= 1;
    if (!has_mixed_types(args)) return;
    if (fault_is("mixed_is_silu")) args->gate_function = TKS_GATE_SILU;
    if (fault_is("mixed_is_float") && args->x_type != TKS_Q8_0)
        args->activation = TKS_ACTIVATION_FLOAT;
}

tks_status faulty_experts(const tks_exec *exec, tks_experts_args args) {
    change_layer(&args);

    const tks_status status = __real_tks_experts(exec, &args);

    if (fault_is("leaves_loads") && args.tokens * args.k > 32) *(char *)exec->workspace = 1;
    if (args.y_type != TKS_F32) return status;
    tks_weights_info down;
    must(tks_weights_get_info(args.down, &down, sizeof down));
    for (int64_t token = 0; token < args.tokens; token++) {
        float *y = (float *)args.y + token * step_of(args.y_stride, down.rows);
        if (fault_is("own_order_of_sums")) nudge(y);
        if (fault_is("bits_follow_load") && args.tokens * args.k > 32 * 32) nudge(y);
        if (fault_is("spreads_nan") && token > 0 && isnan(*y)) *(float *)args.y = NAN;
    }
    return status;
}
