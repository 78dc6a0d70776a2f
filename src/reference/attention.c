/* Attention and its two stages, one query at a time. */
#include <math.h>

#include "reference/backend.h"

typedef struct query {
    const tks_attention_job *job;
    int32_t sequence, row, head;
    tks_span seen;
} query;

/* Counts through heads, then tokens, then sequences. False if the sequence has no such token. */
static bool find_query(const tks_attention_job *job, int64_t index, query *found) {
    const int32_t number = (int32_t)(index / job->heads / job->tokens);
    const int32_t token = (int32_t)(index / job->heads % job->tokens);
    const tks_sequence sequence = tks_sequence_of(job, number);
    if (token >= sequence.tokens) return false;
    *found = (query){job, number, sequence.first_row + token, (int32_t)(index % job->heads),
                     tks_seen_by(job, sequence, token)};
    return true;
}

/* False if the position has no page. */
static bool read_row(const query *of, const tks_kv_side *side, int32_t position, float *floats) {
    const tks_kv_place place = tks_place_of(of->job, of->sequence, position);
    if (place.page < 0) return false;
    const char *row = tks_kv_row(side, place, of->head / of->job->group);
    const tks_source source = {(const uint8_t *)row, NULL, side->row_bytes, of->job->cache.type};
    tks_reference_expand(&source, side->dim, 0, 1, TKS_F32, floats);
    return true;
}

static double score_of(const query *of, int32_t position) {
    const tks_attention_job *job = of->job;
    float key[TKS_MAX_HEAD_DIM];
    if (!read_row(of, &job->cache.keys, position, key)) return -INFINITY;
    const int64_t start = tks_head_start(&job->q, of->row, of->head);
    double dot = 0;
    for (int i = 0; i < job->cache.keys.dim; i++)
        dot += (double)tks_load(job->q.data, job->q.type, start + i) * key[i];
    const double score = dot * job->scale;
    return job->softcap > 0 ? job->softcap * tanh(score / job->softcap) : score;
}

static void add_value(const query *of, int32_t position, double weight, double *sums) {
    float value[TKS_MAX_HEAD_DIM];
    if (!read_row(of, &of->job->cache.values, position, value)) return;
    for (int i = 0; i < of->job->cache.values.dim; i++) sums[i] += weight * value[i];
}

static void write_out(const query *of, const double *sums, double divisor) {
    const tks_heads *out = &of->job->out;
    const int64_t start = tks_head_start(out, of->row, of->head);
    for (int i = 0; i < of->job->cache.values.dim; i++)
        tks_store(out->data, out->type, start + i, divisor == 0 ? 0 : (float)(sums[i] / divisor));
}

static float *floats_of(const query *of, const tks_heads *array) {
    return (float *)array->data + tks_head_start(array, of->row, of->head);
}

static void attend(const void *opaque, int64_t index) {
    const tks_attention_job *job = opaque;
    query one;
    if (!find_query(job, index, &one)) return;
    /* The sums are relative to the greatest score so far, which starts as the sink. */
    double top = job->sinks ? job->sinks[one.head] : -INFINITY;
    double total = top == -INFINITY ? 0 : isfinite(top) ? 1 : NAN, sums[TKS_MAX_HEAD_DIM] = {0};
    for (int32_t position = one.seen.first; position < one.seen.end; position++) {
        const double score = score_of(&one, position);
        if (score > top) {
            const double shrink = exp(top - score);
            for (int i = 0; i < job->cache.values.dim; i++) sums[i] *= shrink;
            total *= shrink, top = score;
        }
        const double weight = score == -INFINITY ? 0 : exp(score - top);
        total += weight;
        add_value(&one, position, weight, sums);
    }
    write_out(&one, sums, total);
    if (job->lse.data) *floats_of(&one, &job->lse) = (float)(top + log(total));
}

static void score(const void *opaque, int64_t index) {
    const tks_attention_job *job = opaque;
    query one;
    if (!find_query(job, index, &one)) return;
    float *scores = floats_of(&one, &job->scores);
    for (int32_t i = 0; i < job->capacity; i++)
        scores[i] = i >= one.seen.first && i < one.seen.end ? (float)score_of(&one, i) : -INFINITY;
}

static void apply(const void *opaque, int64_t index) {
    const tks_attention_job *job = opaque;
    query one;
    if (!find_query(job, index, &one)) return;
    const float *probs = floats_of(&one, &job->scores);
    double sums[TKS_MAX_HEAD_DIM] = {0};
    for (int32_t i = one.seen.first; i < one.seen.end; i++) add_value(&one, i, probs[i], sums);
    write_out(&one, sums, 1);
}

static tks_status for_each_query(const tks_exec *exec, const tks_attention_job *job,
                                 void (*compute)(const void *job, int64_t index)) {
    tks_reference_rows(exec, (int64_t)job->batch * job->tokens * job->heads,
                       (int64_t)tks_longest_span(job) * job->cache.keys.dim, compute, job);
    return TKS_OK;
}

tks_status tks_reference_attention(const tks_exec *exec, const tks_attention_job *job) {
    return for_each_query(exec, job, attend);
}

tks_status tks_reference_attention_scores(const tks_exec *exec, const tks_attention_job *job) {
    return for_each_query(exec, job, score);
}

tks_status tks_reference_attention_apply(const tks_exec *exec, const tks_attention_job *job) {
    return for_each_query(exec, job, apply);
}
