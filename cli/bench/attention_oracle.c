/* Attention in double over a cache of few distinct rows: each is weighted by how often it is seen.
 * It shares no code with the library. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "bench/attention.h"
#include "check/exact.h"

#define BUDGET 1e-5

/* A score's error moves a probability twice, and the softmax and the sum each add theirs. */
static const double budgets_of[WAYS] = {[FUSED] = BUDGET, [STAGED] = 4 * BUDGET};
static const char *const way_names[WAYS] = {[FUSED] = "fused", [STAGED] = "staged"};

/* One query at a time, with those that see the same rows in a run. */
typedef struct query {
    const cache_rotation *caches;
    int64_t index;      /* among [batch, tokens, heads] */
    int64_t first, end; /* the positions that it sees */
    uint8_t *rows;      /* the distinct row at each of those */
    int64_t counts[DISTINCT_KV_ROWS];
    double scores[DISTINCT_KV_ROWS];
    double leeway; /* the headers' r */
    /* Set by `solve`. A magnitude is the sum of p[i] * |value[i]|. */
    double lse, out[TKS_MAX_HEAD_DIM], magnitudes[TKS_MAX_HEAD_DIM];
} query;

typedef bool (*query_judge)(query *one, const void *got, verdict *result);

static void count_rows(query *one) {
    const attention_shape *shape = &one->caches->shape;
    const int64_t row = one->index / shape->heads, token = row % shape->tokens;
    const int64_t kv_head = one->index % shape->heads / (shape->heads / shape->kv_heads);
    one->first = shape_first_seen(shape, token);
    one->end = shape->length - shape->tokens + token + 1;
    memset(one->counts, 0, sizeof one->counts);
    for (int64_t i = one->first; i < one->end; i++) {
        one->rows[i] = (uint8_t)caches_distinct_row(one->caches, row / shape->tokens, kv_head, i);
        one->counts[one->rows[i]]++;
    }
}

static void score_rows(query *one) {
    const int64_t dim = one->caches->shape.dims[KEYS];
    const float *q = one->caches->q + one->index * dim;
    const double scale = 1 / sqrt((double)dim);
    one->leeway = 1;
    for (int row = 0; row < DISTINCT_KV_ROWS; row++) {
        if (!one->counts[row]) continue;
        const float *key = one->caches->sides[KEYS].rows + row * dim;
        double dot = 0, magnitude = 0;
        for (int64_t i = 0; i < dim; i++) {
            const double product = (double)q[i] * key[i];
            dot += product, magnitude += fabs(product);
        }
        one->scores[row] = scale * dot;
        one->leeway = fmax(one->leeway, scale * magnitude / 8);
    }
}

/* Scores are about a standard normal, so no maximum need be subtracted. */
static void solve(query *one) {
    const int64_t dim = one->caches->shape.dims[VALUES];
    double total = 0;
    for (int row = 0; row < DISTINCT_KV_ROWS; row++)
        total += (double)one->counts[row] * exp(one->scores[row]);
    one->lse = log(total);
    memset(one->out, 0, sizeof one->out);
    memset(one->magnitudes, 0, sizeof one->magnitudes);
    for (int row = 0; row < DISTINCT_KV_ROWS; row++) {
        const double share = (double)one->counts[row] * exp(one->scores[row]) / total;
        const float *value = one->caches->sides[VALUES].rows + row * dim;
        for (int64_t i = 0; i < dim; i++)
            one->out[i] += share * value[i], one->magnitudes[i] += share * fabsf(value[i]);
    }
}

static bool judge_queries(const cache_rotation *caches, query_judge judge, const void *got,
                          verdict *result) {
    const attention_shape *shape = &caches->shape;
    query one = {caches, .rows = must_allocate((size_t)shape->length, 1)};
    verdict own = {0};
    bool passed = true;
    for (; one.index < shape_queries(shape) && passed; one.index++) {
        if (one.index % (shape->heads / shape->kv_heads) == 0) count_rows(&one);
        score_rows(&one);
        if (!judge(&one, got, &own))
            passed = verdict_reject(result, "head %" PRId64 " of row %" PRId64 ": %s",
                                    one.index % shape->heads, one.index / shape->heads, own.reason);
    }
    free(one.rows);
    return passed;
}

static void *read_back(const cache_rotation *caches, const tks_buffer *from, size_t bytes) {
    void *host = must_allocate(bytes, 1);
    must(tks_buffer_read(&caches->on->exec, from, 0, host, bytes));
    return host;
}

static float *read_matrix(const cache_rotation *caches, const tks_buffer *from) {
    const attention_shape *shape = &caches->shape;
    return read_back(caches, from,
                     (size_t)(shape_queries(shape) * shape->capacity) * sizeof(float));
}

static bool judge_scores(query *one, const void *scores, verdict *result) {
    const int64_t width = one->caches->shape.capacity;
    const float *got = (const float *)scores + one->index * width;
    for (int64_t i = 0; i < width; i++) {
        const bool is_seen = i >= one->first && i < one->end;
        const double expected = is_seen ? one->scores[one->rows[i]] : -INFINITY;
        if (got[i] != expected && !(fabs(got[i] - expected) <= BUDGET * one->leeway))
            return verdict_reject(result, "score %" PRId64 " is %.9g, not %.9g", i, got[i],
                                  expected);
    }
    return true;
}

bool verify_scores(const cache_rotation *caches, verdict *result) {
    float *scores = read_matrix(caches, caches->scores);
    const bool passed = judge_queries(caches, judge_scores, scores, result);
    free(scores);
    return passed;
}

typedef struct outputs {
    attention_way way;
    char *bytes;
    float *out;
} outputs;

static outputs read_outputs(const cache_rotation *caches, attention_way way, int64_t copies) {
    const attention_shape *shape = &caches->shape;
    char *bytes = read_back(caches, caches->outputs[way], (size_t)copies * caches->output_bytes);
    return (outputs){way, bytes,
                     widened(bytes, shape->float_type, shape_queries(shape) * shape->dims[VALUES])};
}

static void free_outputs(outputs *got) {
    free(got->bytes);
    free(got->out);
}

static bool judge_output(query *one, const void *opaque, verdict *result) {
    const outputs *got = opaque;
    const attention_shape *shape = &one->caches->shape;
    const float *out = got->out + one->index * shape->dims[VALUES];
    solve(one);
    for (int64_t i = 0; i < shape->dims[VALUES]; i++) {
        const double allowed = budgets_of[got->way] * one->leeway * one->magnitudes[i];
        if (excess(out[i], one->out[i], allowed, shape->float_type) > 0)
            return verdict_reject(result,
                                  "element %" PRId64 " of the %s output is %.9g, not %.9g: "
                                  "budget %.3g",
                                  i, way_names[got->way], out[i], one->out[i], allowed);
    }
    const float lse = ((const float *)(got->bytes + one->caches->lse_offset))[one->index];
    return got->way != FUSED ||
           fabs(lse - one->lse) <= BUDGET * fmax(one->leeway, fabs(one->lse)) ||
           verdict_reject(result, "the log-sum-exp is %.9g, not %.9g", lse, one->lse);
}

bool verify_outputs(const cache_rotation *caches, attention_way way, int64_t copies,
                    verdict *result) {
    outputs got = read_outputs(caches, way, copies);
    bool passed = judge_queries(caches, judge_output, &got, result);
    for (int64_t copy = 1; copy < copies && passed; copy++)
        if (memcmp(got.bytes, got.bytes + (size_t)copy * caches->output_bytes,
                   caches->output_bytes) != 0)
            passed = verdict_reject(
                result, "the %s output of call %" PRId64 " has not the same bits as that of call 0",
                way_names[way], copy);
    free_outputs(&got);
    return passed;
}

typedef struct both_ways {
    float *probs;
    outputs got[WAYS];
} both_ways;

static bool is_plausible(const float *out, int64_t dim, attention_way way, verdict *result) {
    double magnitude = 0;
    for (int64_t i = 0; i < dim; i++) magnitude += fabsf(out[i]);
    return (isfinite(magnitude) && magnitude > 0) ||
           verdict_reject(result, "the %s output is %s", way_names[way],
                          magnitude == 0 ? "zero" : "not finite");
}

static bool judge_agreement(query *one, const void *opaque, verdict *result) {
    const both_ways *both = opaque;
    const attention_shape *shape = &one->caches->shape;
    double total = 0;
    for (int64_t i = 0; i < shape->capacity; i++)
        total += both->probs[one->index * shape->capacity + i];
    if (!(fabs(total - 1) <= BUDGET))
        return verdict_reject(result, "the probabilities sum to %.9g, not 1", total);

    const int64_t dim = shape->dims[VALUES];
    const float *fused = both->got[FUSED].out + one->index * dim;
    const float *staged = both->got[STAGED].out + one->index * dim;
    if (!is_plausible(fused, dim, FUSED, result) || !is_plausible(staged, dim, STAGED, result))
        return false;
    solve(one);
    for (int64_t i = 0; i < dim; i++) {
        const double allowed =
            (budgets_of[FUSED] + budgets_of[STAGED]) * one->leeway * one->magnitudes[i];
        if (fabs((double)fused[i] - staged[i]) > allowed)
            return verdict_reject(result, "element %" PRId64 " is %.9g fused, but %.9g staged", i,
                                  fused[i], staged[i]);
    }
    return true;
}

bool verify_ways_agree(const cache_rotation *caches, verdict *result) {
    both_ways both = {read_matrix(caches, caches->probs),
                      {read_outputs(caches, FUSED, 1), read_outputs(caches, STAGED, 1)}};
    const bool passed = judge_queries(caches, judge_agreement, &both, result);
    for (int way = 0; way < WAYS; way++) free_outputs(&both.got[way]);
    free(both.probs);
    return passed;
}
