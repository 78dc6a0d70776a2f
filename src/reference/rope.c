#include <math.h>

#include "reference/backend.h"

static void normalize(const tks_rope_job *job, const void *weight, double *x) {
    double squares = 0;
    for (int i = 0; i < job->dim; i++) squares += x[i] * x[i];
    const double inverse = tks_reference_inverse_rms(squares, job->dim, job->epsilon);
    for (int i = 0; i < job->dim; i++)
        x[i] *= inverse * ((double)tks_load(weight, job->weight_type, i) + job->weight_offset);
}

static void rotate(const tks_rope_job *job, int64_t position, double *x) {
    const int pairs = job->rotary_dim / 2;
    for (int64_t j = 0; j < pairs; j++) {
        double *first = x + (job->is_interleaved ? 2 * j : j);
        double *second = first + (job->is_interleaved ? 1 : pairs);
        const double angle = (double)position * job->frequencies[j], a = *first, b = *second;
        *first = (a * cos(angle) - b * sin(angle)) * job->scale;
        *second = (b * cos(angle) + a * sin(angle)) * job->scale;
    }
}

/* The page of `place` is -1 unless the side is appended. */
static void rotate_side(const tks_rope_job *job, const tks_rope_side *side, int64_t token,
                        tks_kv_place place) {
    const tks_kv *cache = &job->append.cache;
    for (int32_t head = 0; head < side->heads; head++) {
        double x[TKS_MAX_HEAD_DIM] = {0};
        float results[TKS_MAX_HEAD_DIM];
        const void *input = tks_head_address(&side->from, token, head);
        for (int i = 0; i < job->dim; i++) x[i] = tks_load(input, job->type, i);
        if (side->weight) normalize(job, side->weight, x);
        rotate(job, tks_load_id(job->positions, job->positions_type, token), x);
        for (int i = 0; i < job->dim; i++) results[i] = tks_round(job->type, (float)x[i]);
        if (side->to.data)
            tks_reference_write_row(job->type, tks_head_address(&side->to, token, head), TKS_F32,
                                    results, job->dim);
        if (place.page >= 0)
            tks_reference_write_row(cache->type, tks_kv_row(&cache->keys, place, head), TKS_F32,
                                    results, job->dim);
    }
}

static void rotate_token(const void *opaque, int64_t token) {
    const tks_rope_job *job = opaque;
    const tks_append_job *append = &job->append;
    const tks_kv_place nowhere = {-1, 0};
    const tks_kv_place place = append->slots ? tks_place_to_append(append, token) : nowhere;
    rotate_side(job, &job->q, token, nowhere);
    rotate_side(job, &job->keys, token, place);
    if (place.page >= 0 && append->values.data)
        tks_reference_write_heads(&append->cache, &append->cache.values, place, &append->values,
                                  token);
}

tks_status tks_reference_rope(const tks_exec *exec, const tks_rope_job *job) {
    tks_reference_rows(exec, job->tokens, (int64_t)(job->q.heads + job->keys.heads) * job->dim,
                       rotate_token, job);
    return TKS_OK;
}
