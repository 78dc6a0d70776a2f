/* Attention in double, with the allowances of the headers. The library only widens the floats. */
#include <stdlib.h>

#include "check/attention/scene.h"

#define LEAST_SHARE 1e-6 /* of the largest probability, at which each one counts */

/* The queries of one KV head: each token with each head of the group. */
typedef struct column {
    int64_t query; /* token * heads + head */
    span seen;
    double *weights; /* for the sequence's span: scores, and then probabilities */
    double reach;    /* the header's A */
    double least_weight, budget;
    double q[TKS_MAX_HEAD_DIM];
    double sums[TKS_MAX_HEAD_DIM], magnitudes[TKS_MAX_HEAD_DIM];
} column;

typedef struct pass {
    const scene *all;
    sequence *one;
    int32_t kv_head;
    column *columns, *end;
} pass;

static double larger(double a, double b) { return a > b ? a : b; }

static void read_doubles(double *doubles, tks_type type, const void *row, int32_t dim) {
    float floats[TKS_MAX_HEAD_DIM];
    storage_read(floats, type, row, dim);
    for (int32_t i = 0; i < dim; i++) doubles[i] = floats[i];
}

/* The score, with A as its allowance. */
static estimate score_of(const scene *all, const double *q, const double *key) {
    double even = 0, odd = 0, even_size = 0, odd_size = 0;
    for (int32_t i = 0; i < all->shape.key_dim; i += 2) {
        const double first = q[i] * key[i], second = q[i + 1] * key[i + 1];
        even += first, odd += second;
        even_size += fabs(first), odd_size += fabs(second);
    }
    const double scale = scene_scale(all), score = scale * (even + odd);
    return (estimate){all->softcap ? all->softcap * tanh(score / all->softcap) : score,
                      fabs(scale) * (even_size + odd_size)};
}

static double budget_at(double reach) {
    return isnan(reach) ? NAN : ATTENTION_BUDGET * larger(1, reach / 8);
}

static void find_scores(const pass *head) {
    const scene *all = head->all;
    const sequence *one = head->one;
    const size_t query_bytes = blocks_bytes(all->q_type, all->shape.key_dim);
    for (column *at = head->columns; at < head->end; at++)
        read_doubles(at->q, all->q_type, (char *)one->queries + (size_t)at->query * query_bytes,
                     all->shape.key_dim);
    double key[TKS_MAX_HEAD_DIM] = {0};
    for (int32_t position = one->first; position < one->length; position++) {
        const bool is_hidden = scene_hides(all, one, position);
        const int64_t index = position - one->first;
        read_doubles(key, all->cache_type, scene_row(all, one, CACHE_KEYS, position, head->kv_head),
                     all->shape.key_dim);
        for (column *at = head->columns; at < head->end; at++) {
            const bool sees = !is_hidden && span_holds(at->seen, position);
            const estimate score = sees ? score_of(all, at->q, key) : (estimate){-INFINITY, 0};
            at->weights[index] = score.value;
            at->reach = larger(score.allowance, at->reach);
            if (all->computes == STAGE_SCORES)
                one->results[at->query * sequence_span(one) + index] =
                    (estimate){score.value, budget_at(score.allowance)};
        }
    }
}

/* The sink counts as a probability where the largest is sought. */
static void normalize(const pass *head, column *at) {
    const scene *all = head->all;
    const int64_t count = sequence_span(head->one);
    const double sink = all->sinks ? all->sinks[at->query % all->heads] : -INFINITY;
    double top = sink;
    for (int64_t i = 0; i < count; i++) top = larger(at->weights[i], top);
    double total = sink == -INFINITY ? 0 : exp(sink - top);
    for (int64_t i = 0; i < count; i++) {
        at->weights[i] = at->weights[i] == -INFINITY ? 0 : exp(at->weights[i] - top);
        total += at->weights[i];
    }
    for (int64_t i = 0; i < count && total != 0; i++) at->weights[i] /= total;
    const double lse = top + log(total);
    at->budget = budget_at(at->reach);
    at->least_weight = total == 0 ? 0 : LEAST_SHARE / total;
    head->one->lses[at->query] = (estimate){lse, larger(at->budget, ATTENTION_BUDGET * fabs(lse))};
    /* A score's error counts twice in a probability, and softmax and apply each add their own. */
    if (all->computes == STAGE_ALL) at->budget = 2 * at->budget + 2 * ATTENTION_BUDGET;
}

static void take_probabilities(const pass *head, column *at) {
    const sequence *one = head->one;
    const float *given = (const float *)one->queries + at->query * sequence_span(one);
    double largest = 0;
    for (int64_t i = at->seen.first - one->first; i < at->seen.end - one->first; i++) {
        at->weights[i] = given[i];
        largest = larger(fabsf(given[i]), largest);
    }
    at->budget = ATTENTION_BUDGET;
    at->least_weight = LEAST_SHARE * largest;
}

static void sum_values(const pass *head) {
    const scene *all = head->all;
    const sequence *one = head->one;
    const int32_t dim = all->shape.value_dim;
    double value[TKS_MAX_HEAD_DIM];
    for (int32_t position = one->first; position < one->length; position++) {
        if (scene_hides(all, one, position)) continue;
        read_doubles(value, all->cache_type,
                     scene_row(all, one, CACHE_VALUES, position, head->kv_head), dim);
        for (column *at = head->columns; at < head->end; at++) {
            if (!span_holds(at->seen, position)) continue;
            const double weight = at->weights[position - one->first];
            const double counted = larger(fabs(weight), at->least_weight);
            for (int32_t i = 0; i < dim; i++) {
                at->sums[i] += weight * value[i];
                at->magnitudes[i] += counted * fabs(value[i]);
            }
        }
    }
    for (const column *at = head->columns; at < head->end; at++)
        for (int32_t i = 0; i < dim; i++)
            one->results[at->query * dim + i] =
                (estimate){at->sums[i], at->budget * at->magnitudes[i]};
}

static void solve_head(const pass *head, double *weights) {
    const scene *all = head->all;
    const int32_t group = all->shape.group;
    for (int32_t i = 0; i < head->end - head->columns; i++) {
        column *at = &head->columns[i];
        at->query = (int64_t)(i / group) * all->heads + head->kv_head * group + i % group;
        at->seen = scene_seen(all, head->one, i / group);
        at->weights = weights + i * sequence_span(head->one);
        at->reach = 0;
        for (int32_t j = 0; j < all->shape.value_dim; j++) at->sums[j] = at->magnitudes[j] = 0;
    }
    if (all->computes != STAGE_APPLY) find_scores(head);
    if (all->computes == STAGE_SCORES) return;
    for (column *at = head->columns; at < head->end; at++)
        (all->computes == STAGE_APPLY ? take_probabilities : normalize)(head, at);
    sum_values(head);
}

void scene_solve(problem *posed, target *reference) {
    scene *all = posed->own;
    const size_t count = (size_t)all->shape.tokens * (size_t)all->shape.group;
    const size_t queries = count * (size_t)all->shape.kv_heads;
    column *columns = must_allocate(count, sizeof *columns);
    for (sequence *one = all->sequences; one < all->sequences + all->count; one++) {
        one->results =
            must_allocate(queries * (size_t)scene_result_width(all, one) + 1, sizeof(estimate));
        one->lses = must_allocate(queries, sizeof(estimate));
        double *weights = must_allocate(count * (size_t)sequence_span(one) + 1, sizeof *weights);
        for (int32_t kv_head = 0; kv_head < all->shape.kv_heads; kv_head++)
            solve_head(&(pass){all, one, kv_head, columns, columns + count}, weights);
        free(weights);
    }
    free(columns);
}
