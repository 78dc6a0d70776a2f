/* Routing in double precision. Scores are kept as logarithms, which do not underflow. */
#include "reference/backend.h"
#include "reference/order.h"

typedef struct token {
    double log_scores[TKS_ROUTE_MAX_EXPERTS]; /* for the softmax, before the division by its sum */
    double top, sum;                          /* of the softmax; 0 and 1 for other scores */
    bool is_broken;                           /* by NaN or +inf */
} token;

static double softplus(double x) { return fmax(x, 0) + log1p(exp(-fabs(x))); }

static double log_score(tks_score_function score, double logit) {
    if (score == TKS_SCORE_SOFTMAX || isnan(logit)) return logit;
    if (score == TKS_SCORE_SIGMOID) return -softplus(-logit);
    /* Far enough below 0, softplus is the exponential to all of double's digits. */
    return (logit < -40 ? logit : log(softplus(logit))) / 2;
}

static void read_token(const tks_route_args *args, const void *logits, token *row) {
    double top = -INFINITY, sum = 0;
    row->is_broken = false;
    for (int64_t e = 0; e < args->experts; e++) {
        const double logit = tks_load(logits, args->type, e);
        row->is_broken |= !(logit < INFINITY);
        row->log_scores[e] = log_score(args->score, logit);
        top = fmax(top, logit);
    }
    row->top = 0, row->sum = 1;
    if (args->score != TKS_SCORE_SOFTMAX) return;
    if (top > -INFINITY) {
        for (int64_t e = 0; e < args->experts; e++) sum += exp(row->log_scores[e] - top);
        row->top = top, row->sum = sum;
    }
    if (row->is_broken) row->sum = NAN;
}

static double score_of(const token *row, int64_t expert) {
    return exp(row->log_scores[expert] - row->top) / row->sum;
}

/* Puts the `best` first in order, and leaves the others behind them. */
static void sort_best(candidate *list, int64_t count, int64_t best) {
    for (int64_t place = 0; place < best; place++) {
        for (int64_t i = place + 1; i < count; i++) {
            if (!ranks_before(list[i], list[place])) continue;
            const candidate worse = list[place];
            list[place] = list[i], list[i] = worse;
        }
    }
}

static float group_value(const tks_route_args *args, const token *row, const candidate *members,
                         int64_t size) {
    const bool sums_two = args->group_score == TKS_GROUP_SCORE_TOP2_SUM;
    float best = -INFINITY, second = -INFINITY;
    for (int64_t i = 0; i < size; i++) {
        const candidate *one = &members[i];
        const bool is_logit = sums_two && !args->bias;
        const float value =
            is_logit ? candidate_of((float)score_of(row, one->index), 0).value : one->value;
        second = fmaxf(second, fminf(best, value)), best = fmaxf(best, value);
    }
    return sums_two ? best + second : best;
}

/* Moves the experts of the best groups to the front, and returns their number. */
static int64_t keep_best_groups(const tks_route_args *args, const token *row, candidate *experts) {
    const int64_t size = args->experts / args->groups;
    candidate groups[TKS_ROUTE_MAX_EXPERTS];
    for (int64_t g = 0; g < args->groups; g++)
        groups[g] = candidate_of(group_value(args, row, experts + g * size, size), g);
    int64_t kept = 0;
    for (int64_t g = 0; g < args->groups; g++) {
        int64_t better = 0;
        for (int64_t other = 0; other < args->groups; other++)
            better += ranks_before(groups[other], groups[g]);
        if (better >= args->top_groups) continue;
        memmove(experts + kept, experts + g * size, (size_t)size * sizeof *experts);
        kept += size;
    }
    return kept;
}

static double weight_of(const tks_route_args *args, const token *row, const candidate *chosen,
                        int64_t slot) {
    const int32_t expert = chosen[slot].index;
    if (row->is_broken) return NAN;
    if (row->log_scores[expert] == -INFINITY) return 0;
    if (!args->renormalize) return score_of(row, expert);
    double sum = 0;
    for (int64_t i = 0; i < args->k; i++)
        sum += exp(row->log_scores[chosen[i].index] - row->log_scores[expert]);
    return 1 / sum;
}

static void route_token(const void *opaque, int64_t index) {
    const tks_route_args *args = opaque;
    const void *logits = tks_element(args->logits, args->type, index * args->logits_stride);
    token row = {0};
    read_token(args, logits, &row);

    candidate experts[TKS_ROUTE_MAX_EXPERTS] = {{0}};
    for (int64_t e = 0; e < args->experts; e++)
        experts[e] = args->bias ? candidate_of((float)score_of(&row, e) + args->bias[e], e)
                                : candidate_at(logits, args->type, e);
    const int64_t eligible =
        args->groups > 1 ? keep_best_groups(args, &row, experts) : args->experts;
    sort_best(experts, eligible, args->k);

    for (int64_t slot = 0; slot < args->k; slot++) {
        const int32_t expert = experts[slot].index;
        double weight = weight_of(args, &row, experts, slot) * args->scale;
        if (args->expert_scales) weight *= args->expert_scales[expert];
        args->indices[index * args->k + slot] = expert;
        args->weights[index * args->k + slot] = (float)weight;
    }
}

tks_status tks_reference_route(const tks_exec *exec, const tks_route_args *args) {
    tks_reference_rows(exec, args->tokens, args->experts, route_token, args);
    return TKS_OK;
}
