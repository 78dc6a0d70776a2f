/* Routing for `bench`, beside a read of the logits. A router has just written them, so every call
 * gets the same ones. */
#include "check/route.h"
#include "bench/data.h"

static const char *const names[] = {
    "route/1x256/k8",
    "route/64x256/k8",
    "route/4096x256/k8",
    "route/1x256/k8/sigmoid-bias-groups8-top4-sum", /* DeepSeek-V3 */
    "route/4096x256/k8/sigmoid-bias-groups8-top4-sum",
    "route/1x384/k8/sigmoid-bias", /* Kimi K2 */
    "route/4096x384/k8/sigmoid-bias",
    NULL,
};

static router router_of(const bench_case *timed) {
    const double *terms = timed->terms;
    return (router){terms[TERM_SIGMOID] > 0         ? TKS_SCORE_SIGMOID
                    : terms[TERM_SQRT_SOFTPLUS] > 0 ? TKS_SCORE_SQRT_SOFTPLUS
                                                    : TKS_SCORE_SOFTMAX,
                    (int64_t)terms[TERM_GROUPS], (int64_t)terms[TERM_TOP_GROUPS],
                    terms[TERM_SUM] > 0 ? TKS_GROUP_SCORE_TOP2_SUM : TKS_GROUP_SCORE_MAX, 1};
}

static void require_fit(const char *text, const bench_case *shape) {
    const router options = router_of(shape);
    const int64_t size = shape->width / options.groups;
    if (shape->terms[TERM_SIGMOID] + shape->terms[TERM_SQRT_SOFTPLUS] > 1)
        die("in %s, the score is either sigmoid or sqrt_softplus", text);
    if (shape->width % options.groups) die("in %s, groups must divide the experts", text);
    if (shape->terms[TERM_SUM] > 0 && size < 2) die("in %s, sum needs groups of two or more", text);
    require_range(text, "top", (double)options.top_groups, 1, (double)options.groups);
    require_range(text, "k", shape->terms[TERM_K], 1,
                  fmin((double)(size * options.top_groups), TKS_ROUTE_MAX_K));
}

static void prepare(problem *posed, const bench_case *timed, bench_inputs inputs,
                    random_state *random) {
    *(router *)posed->own = router_of(timed);
    if (timed->terms[TERM_RANKING_BIAS] > 0)
        data_fill_normal(problem_supply(posed, ROUTE_BIAS), posed->width, 0.1, random);
}

const benchmark route_benchmark = {
    .operation = &route_operation,
    .names = names,
    .max_width = TKS_ROUTE_MAX_EXPERTS,
    .terms = TERM_BIT(TERM_K) | TERM_BIT(TERM_SIGMOID) | TERM_BIT(TERM_SQRT_SOFTPLUS) |
             TERM_BIT(TERM_RANKING_BIAS) | TERM_BIT(TERM_GROUPS) | TERM_BIT(TERM_TOP_GROUPS) |
             TERM_BIT(TERM_SUM),
    .required_terms = TERM_BIT(TERM_K),
    .omits_f32 = true,
    .require_fit = require_fit,
    .prepare = prepare,
    .outputs = 1U << ROUTE_INDICES | 1U << ROUTE_WEIGHTS,
    .reuses_input = true,
};
