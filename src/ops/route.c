#include <inttypes.h>

#include "ops/arguments.h"

static const tks_route_args defaults = {.tokens = 1,
                                        .type = TKS_F32,
                                        .score = TKS_SCORE_SOFTMAX,
                                        .groups = 1,
                                        .top_groups = 1,
                                        .group_score = TKS_GROUP_SCORE_MAX,
                                        .renormalize = 1,
                                        .scale = 1.0f,
                                        .logits_stride = TKS_DENSE};
static const tks_layout layout = {"tks_route_args", &defaults, sizeof defaults,
                                  offsetof(tks_route_args, tokens)};

void tks_route_init(tks_route_args *args, size_t size) { tks_struct_init(&layout, args, size); }

static tks_status check_groups(const tks_route_args *args) {
    TKS_TRY(tks_check_range("groups", args->groups, 1, args->experts));
    if (args->experts % args->groups)
        return TKS_FAIL(TKS_INVALID_ARGUMENT,
                        "groups is %" PRId64 ", which does not divide the %" PRId64 " experts",
                        args->groups, args->experts);
    TKS_TRY(tks_check_range("top_groups", args->top_groups, 1, args->groups));
    TKS_TRY(tks_check_range("group_score", args->group_score, TKS_GROUP_SCORE_MAX,
                            TKS_GROUP_SCORE_TOP2_SUM));
    if (args->group_score == TKS_GROUP_SCORE_TOP2_SUM && args->groups > 1 &&
        args->groups == args->experts)
        return TKS_FAIL(TKS_INVALID_ARGUMENT,
                        "group_score is the sum of a group's two best, but groups is %" PRId64
                        ", so each has one expert",
                        args->groups);
    return TKS_OK;
}

static tks_status check_k(const tks_route_args *args) {
    const int64_t eligible = args->experts / args->groups * args->top_groups;
    if (args->k > eligible && eligible < args->experts)
        return TKS_FAIL(TKS_INVALID_ARGUMENT,
                        "k is %" PRId64 ", but only %" PRId64 " of the %" PRId64
                        " experts are eligible: top_groups is %" PRId64 " and groups is %" PRId64,
                        args->k, eligible, args->experts, args->top_groups, args->groups);
    if (args->k > eligible)
        return TKS_FAIL(TKS_INVALID_ARGUMENT, "k is %" PRId64 ", but experts is only %" PRId64,
                        args->k, args->experts);
    return tks_check_range("k", args->k, 1, TKS_ROUTE_MAX_K);
}

static tks_status read_args(const tks_route_args *given, tks_route_args *args) {
    TKS_TRY(tks_struct_read(&layout, given, args));
    TKS_TRY(tks_check_type("type", args->type));
    TKS_TRY(tks_check_range("tokens", args->tokens, 0, TKS_MAX_ROWS));
    TKS_TRY(tks_check_range("experts", args->experts, 1, TKS_ROUTE_MAX_EXPERTS));
    TKS_TRY(check_groups(args));
    TKS_TRY(check_k(args));
    TKS_TRY(tks_check_range("score", args->score, TKS_SCORE_SOFTMAX, TKS_SCORE_SQRT_SOFTPLUS));
    TKS_TRY(tks_check_range("renormalize", args->renormalize, 0, 1));
    TKS_TRY(tks_check_range("reserved", args->reserved, 0, 0));
    TKS_TRY(tks_check_finite("scale", args->scale));
    /* To choose every group is to have none, so kernels see groups only where some lose. */
    if (args->top_groups == args->groups) args->groups = args->top_groups = 1;
    return tks_resolve_stride("logits_stride", &args->logits_stride, args->tokens, args->experts);
}

static tks_status check_pointers(const tks_route_args *args) {
    const tks_operand operands[] = {
        {"logits", args->logits, tks_type_size(args->type), true},
        TKS_OPERAND(args, indices, true),
        TKS_OPERAND(args, weights, true),
        TKS_OPERAND(args, bias, false),
        TKS_OPERAND(args, expert_scales, false),
    };
    TKS_TRY(TKS_CHECK_OPERANDS(operands));
    TKS_TRY(tks_check_distinct("weights", args->weights, "indices", args->indices));
    TKS_TRY(tks_check_distinct("indices", args->indices, "logits", args->logits));
    return tks_check_distinct("weights", args->weights, "logits", args->logits);
}

tks_status tks_route_workspace(const tks_device *device, const tks_route_args *args,
                               size_t *bytes) {
    tks_route_args checked;
    TKS_TRY(tks_check_query(device, bytes));
    TKS_TRY(TKS_CHECK_KERNEL(device, route));
    TKS_TRY(read_args(args, &checked));
    *bytes = 0;
    return TKS_OK;
}

TKS_DEFINE_CALL(route)

tks_status tks_route(const tks_exec *exec, const tks_route_args *args) {
    tks_exec on;
    tks_route_args checked;
    TKS_TRY(tks_exec_read(exec, &on));
    TKS_TRY(TKS_CHECK_KERNEL(on.device, route));
    TKS_TRY(read_args(args, &checked));
    if (checked.tokens == 0) return TKS_OK;
    TKS_TRY(check_pointers(&checked));
    return tks_submit(&on, call_route, &checked, sizeof checked);
}
