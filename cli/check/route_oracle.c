/* Judges a routing. Back ends may order near ties differently, so there is no one answer: each
 * expert and group gets the range of values that the budget allows it, and an order is wrong only
 * if no values in those ranges give it. Logits have no range, so where they rank, one order is
 * right. It shares no code with the library. */
#include <inttypes.h>
#include <string.h>

#include "check/route.h"

#define LEAST_RELATIVE_SCORE 1e-12

typedef struct range {
    float low, high;
} range;

typedef struct token {
    const problem *posed;
    const router *options;
    const float *logits, *bias;
    bool is_broken;          /* by NaN or +inf */
    double largest, log_sum; /* of the softmax */
    int64_t group_size;
    range experts[TKS_ROUTE_MAX_EXPERTS], groups[TKS_ROUTE_MAX_EXPERTS];
    range best_logits[TKS_ROUTE_MAX_EXPERTS]; /* of each group: the second, and the first */
} token;

static void read_token(token *row, const problem *posed, int64_t distinct_row) {
    row->posed = posed;
    row->options = posed->own;
    row->logits = posed->logits + distinct_row * posed->width;
    row->bias = problem_input(posed, ROUTE_BIAS, 0);
    row->group_size = posed->width / row->options->groups;
    row->largest = -INFINITY;
    for (int64_t e = 0; e < posed->width; e++) {
        row->is_broken |= isnan(row->logits[e]) || row->logits[e] == INFINITY;
        if (row->logits[e] > row->largest) row->largest = row->logits[e];
    }
    double sum = 0;
    for (int64_t e = 0; e < posed->width && row->options->score == TKS_SCORE_SOFTMAX; e++)
        sum += exp(row->logits[e] - row->largest);
    row->log_sum = log(sum);
}

/* Unlike a score, its logarithm never underflows. */
static double log_score(const token *row, int64_t expert) {
    const double x = row->logits[expert];
    if (x == -INFINITY) return x;
    if (row->options->score == TKS_SCORE_SOFTMAX) return x - row->largest - row->log_sum;
    if (row->options->score == TKS_SCORE_SIGMOID)
        return x < 0 ? x - log1p(exp(x)) : -log1p(exp(-x));
    return 0.5 * (x < -700 ? x : x > 700 ? log(x) : log(log1p(exp(x))));
}

static float ranked(double value) { return isnan(value) ? -INFINITY : (float)value; }

static range score_range(const token *row, int64_t expert, double bias) {
    /* Such a softmax has no value to be near. */
    if (row->is_broken && row->options->score == TKS_SCORE_SOFTMAX)
        return (range){-INFINITY, INFINITY};
    const double score = exp(log_score(row, expert));
    const bool is_exact = isinf(row->logits[expert]);
    const double error =
        is_exact ? 0 : budgets[MEASURE_PROBABILITY].limit * fmax(score, LEAST_RELATIVE_SCORE);
    return (range){ranked(fmax(-error, -score) + score + bias), ranked(score + error + bias)};
}

/* Keeps the two greatest values. */
static void admit(range *best, float value) {
    if (value > best->high)
        *best = (range){best->high, value};
    else if (value > best->low)
        best->low = value;
}

static void rate_group(token *row, int64_t group) {
    const bool is_sum = row->options->group_score == TKS_GROUP_SCORE_TOP2_SUM;
    range lows = {-INFINITY, -INFINITY}, highs = lows, logits = lows;
    for (int64_t i = 0; i < row->group_size; i++) {
        const int64_t e = group * row->group_size + i;
        const range own = is_sum && !row->bias ? score_range(row, e, 0) : row->experts[e];
        admit(&lows, own.low);
        admit(&highs, own.high);
        admit(&logits, ranked(row->logits[e]));
    }
    row->best_logits[group] = logits;
    row->groups[group] = is_sum
                             ? (range){ranked(lows.high + lows.low), ranked(highs.high + highs.low)}
                             : (range){lows.high, highs.high};
}

static bool have_same_inputs(const token *row, int64_t one, int64_t other, int64_t count) {
    const size_t bytes = (size_t)count * sizeof(float);
    return memcmp(row->logits + one, row->logits + other, bytes) == 0 &&
           (!row->bias || memcmp(row->bias + one, row->bias + other, bytes) == 0);
}

/* Equal inputs give equal values, however inexact, and so are a true tie. */
static bool expert_must_precede(const token *row, int64_t one, int64_t other) {
    const range a = row->experts[one], b = row->experts[other];
    if (one >= other || a.high < b.low) return a.low > b.high;
    return a.low >= b.high || have_same_inputs(row, one, other, 1);
}

static bool group_must_precede(const token *row, int64_t one, int64_t other) {
    const range a = row->groups[one], b = row->groups[other];
    if (one >= other || a.high < b.low) return a.low > b.high;
    if (a.low >= b.high) return true;
    if (row->bias || row->is_broken)
        return have_same_inputs(row, one * row->group_size, other * row->group_size,
                                row->group_size);
    return row->best_logits[one].high == row->best_logits[other].high &&
           row->best_logits[one].low == row->best_logits[other].low;
}

/* Marks the groups that must have been kept: those of the chosen experts, those that precede them,
 * and those that precede as many as are dropped. Returns their number. */
static int64_t find_kept_groups(token *row, const int32_t *chosen, bool *is_kept) {
    const int64_t groups = row->options->groups, dropped = groups - row->options->top_groups;
    for (int64_t g = 0; g < groups && dropped; g++) rate_group(row, g);
    int64_t kept = 0;
    for (int64_t g = 0; g < groups; g++) {
        int64_t beaten = 0, unbeaten = 0;
        for (int64_t other = 0; beaten < dropped && unbeaten <= groups - dropped; other++)
            ++*(group_must_precede(row, g, other) ? &beaten : &unbeaten);
        is_kept[g] = beaten == dropped;
        for (int64_t slot = 0; slot < row->posed->k && !is_kept[g]; slot++) {
            const int64_t used = chosen[slot] / row->group_size;
            is_kept[g] = g == used || group_must_precede(row, g, used);
        }
        kept += is_kept[g];
    }
    return kept;
}

static bool judge_indices(token *row, const int32_t *chosen, verdict *result) {
    const int64_t experts = row->posed->width, k = row->posed->k;
    int64_t slots[TKS_ROUTE_MAX_EXPERTS]; /* of each expert; k for one that was not chosen */
    for (int64_t e = 0; e < experts; e++) {
        const float logit = ranked(row->logits[e]);
        row->experts[e] = row->bias ? score_range(row, e, row->bias[e]) : (range){logit, logit};
        slots[e] = k;
    }
    for (int64_t slot = 0; slot < k; slot++) {
        if (chosen[slot] < 0 || chosen[slot] >= experts || slots[chosen[slot]] != k)
            return verdict_reject(result, "element %" PRId64 " is %d, out of range or repeated",
                                  slot, chosen[slot]);
        slots[chosen[slot]] = slot;
    }
    bool is_kept[TKS_ROUTE_MAX_EXPERTS] = {0};
    const int64_t kept = find_kept_groups(row, chosen, is_kept);
    if (kept > row->options->top_groups)
        return verdict_reject(result,
                              "the chosen experts' groups and better ones are %" PRId64
                              ", but only %" PRId64 " are kept",
                              kept, row->options->top_groups);
    for (int64_t e = 0; e < experts; e++) {
        if (!is_kept[e / row->group_size]) continue;
        for (int64_t slot = 0; slot < slots[e]; slot++)
            if (expert_must_precede(row, e, chosen[slot]))
                return verdict_reject(
                    result,
                    "element %" PRId64 " is %d (ranked by %.9g), but expert %" PRId64
                    " (%.9g) comes before it",
                    slot, chosen[slot], row->experts[chosen[slot]].high, e, row->experts[e].low);
    }
    return true;
}

/* The budget holds before the scales, so they are taken out again. */
static bool judge_weights(const token *row, const int32_t *chosen, const float *got,
                          verdict *result) {
    const int64_t k = row->posed->k;
    const float *expert_scales = problem_input(row->posed, ROUTE_EXPERT_SCALES, 0);
    double logs[TKS_ROUTE_MAX_K];
    for (int64_t slot = 0; slot < k; slot++)
        logs[slot] = row->posed->renormalize && row->options->score == TKS_SCORE_SOFTMAX
                         ? row->logits[chosen[slot]] /* a far greater one would round them away */
                         : log_score(row, chosen[slot]);
    double top = 0, sum = 1;
    if (row->posed->renormalize) {
        top = -INFINITY, sum = 0;
        for (int64_t slot = 0; slot < k; slot++) top = fmax(top, logs[slot]);
        for (int64_t slot = 0; slot < k; slot++) sum += exp(logs[slot] - top);
    }
    float unscaled[TKS_ROUTE_MAX_K], expected[TKS_ROUTE_MAX_K];
    for (int64_t slot = 0; slot < k; slot++) {
        const double scale =
            (double)row->options->scale * (expert_scales ? expert_scales[chosen[slot]] : 1);
        const bool is_zero = !row->is_broken && (logs[slot] == -INFINITY || scale == 0);
        if (is_zero && got[slot] != 0)
            return verdict_reject(result, "element %" PRId64 " is %.9g, not exactly 0", slot,
                                  got[slot]);
        expected[slot] = row->is_broken ? NAN : is_zero ? 0 : (float)(exp(logs[slot] - top) / sum);
        unscaled[slot] = scale == 0 ? got[slot] : (float)(got[slot] / scale);
    }
    return verdict_close(result, MEASURE_PROBABILITY, TKS_F32, unscaled, expected, k);
}

bool route_judge(const problem *posed, int array, const outcome *made, verdict *result) {
    token row = {0};
    read_token(&row, posed, made->row);
    const int32_t *chosen = made->got[ROUTE_INDICES];
    return array == ROUTE_INDICES ? judge_indices(&row, chosen, result)
                                  : judge_weights(&row, chosen, made->got[array], result);
}
