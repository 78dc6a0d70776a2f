/* Routing for `check` and `bench`: its arrays, and how to call it. */
#include "check/route.h"

#include <inttypes.h>

static void declare(problem *posed) {
    row_array *arrays = posed->arrays;
    router *own = posed->own = must_allocate(1, sizeof *own);
    *own = (router){TKS_SCORE_SOFTMAX, .groups = 1, .top_groups = 1, .scale = 1};
    posed->renormalize = true;
    arrays[ROUTE_BIAS] = (row_array){"bias", sizeof(float), posed->width, .is_shared = true};
    arrays[ROUTE_EXPERT_SCALES] =
        (row_array){"expert_scales", sizeof(float), posed->width, .is_shared = true};
    arrays[ROUTE_INDICES] =
        (row_array){"indices", sizeof(int32_t), posed->k, .is_integer = true, .is_output = true};
    arrays[ROUTE_WEIGHTS] = (row_array){"weights", sizeof(float), posed->k, .is_output = true};
}

static tks_route_args arguments_for(const problem *posed, const binding *where) {
    const router *own = posed->own;
    tks_route_args args;
    tks_route_init(&args, sizeof args);
    args.tokens = where->rows;
    args.experts = posed->width;
    args.k = posed->k;
    args.type = posed->type;
    args.score = own->score;
    args.groups = own->groups;
    args.top_groups = own->top_groups;
    args.group_score = own->group_score;
    args.renormalize = posed->renormalize;
    args.scale = own->scale;
    args.logits = where->addresses[LOGITS_ARRAY];
    args.logits_stride = where->strides[LOGITS_ARRAY];
    args.bias = where->addresses[ROUTE_BIAS];
    args.expert_scales = where->addresses[ROUTE_EXPERT_SCALES];
    args.indices = where->addresses[ROUTE_INDICES];
    args.weights = where->addresses[ROUTE_WEIGHTS];
    return args;
}

static tks_status workspace(const tks_device *device, const problem *posed, const binding *where,
                            size_t *bytes) {
    const tks_route_args args = arguments_for(posed, where);
    return tks_route_workspace(device, &args, bytes);
}

static tks_status launch(const tks_exec *exec, const problem *posed, const binding *where) {
    const tks_route_args args = arguments_for(posed, where);
    return tks_route(exec, &args);
}

static void describe(const problem *posed, char *text, size_t capacity) {
    static const char *const scores[] = {"softmax", "sigmoid", "sqrt-softplus"};
    const router *own = posed->own;
    snprintf(text, capacity,
             "%s, %" PRId64 " experts, k %" PRId64 ", %s%s, %" PRId64 " of %" PRId64
             " groups by %s%s, scale %.9g%s",
             tks_type_name(posed->type), posed->width, posed->k, scores[own->score],
             posed->arrays[ROUTE_BIAS].rows ? ", bias" : "", own->top_groups, own->groups,
             own->group_score == TKS_GROUP_SCORE_MAX ? "max" : "top-2 sum",
             posed->renormalize ? ", renormalize" : "", own->scale,
             posed->arrays[ROUTE_EXPERT_SCALES].rows ? " and per expert" : "");
}

const operation route_operation = {.name = "route",
                                   .plan = route_plan,
                                   .pose = route_pose_planned,
                                   .declare = declare,
                                   .workspace = workspace,
                                   .launch = launch,
                                   .judge = route_judge,
                                   .solve = problem_solve_nothing,
                                   .describe = describe};
