/* Routing. A token's steps form one long chain of latencies, so a few tokens take each step in
 * turn, which lets the processor overlap them. No token's arithmetic involves another's. */
#include "cpu/distribution.h"
#include "cpu/kernels.h"
#include "cpu/routing/choice.h"
#include "cpu/routing/groups.h"
#include "cpu/routing/scores.h"
#include "cpu/schedule.h"

enum {
    TOKENS_TOGETHER = 4,
    TOKEN_OVERHEAD = 256 /* in logits */
};

/* Its logits and keys are filled up to whole vectors with -inf. */
typedef struct token {
    _Alignas(LINE_BYTES) float widened[TKS_ROUTE_MAX_EXPERTS], own_keys[TKS_ROUTE_MAX_EXPERTS];
    float groups[TKS_ROUTE_MAX_EXPERTS + LANES]; /* their values */
    const float *logits;                         /* the caller's, or `widened` */
    const float *keys; /* what experts rank by: the logits, or `own_keys` */
    float top, total;  /* of the softmax, where all of it is needed */
    bool is_broken;    /* by NaN or +inf */
    float bound;
    candidates found;
    int32_t chosen[TKS_ROUTE_MAX_EXPERTS]; /* groups, and later experts */
} token;

INLINE void widen_row(tks_type type, const void *logits, int64_t count, float *to) {
    for (int64_t at = 0; at < count; at += LANES)
        vf_store(to + at, TKS_F32, vf_load_within(logits, type, at, count));
}

INLINE void read_token(const tks_route_args *args, int64_t index, token *row) {
    const int64_t experts = args->experts;
    const void *logits = tks_element(args->logits, args->type, index * args->logits_stride);
    row->logits = logits;
    if (args->type != TKS_F32 || experts % LANES) {
        WITH_TYPE(args->type, widen_row, logits, experts, row->widened);
        row->logits = row->widened;
    }
    const float *values = row->keys = row->logits;
    vi sound = vi_zero();
    int64_t at = 0;
    for (; at < experts; at += LANES)
        sound = vi_count_above(sound, vf_set(INFINITY), vf_load(values + at, TKS_F32));
    row->is_broken = vi_reduce_sum(sound) != at;
}

/* Stores x, with -inf for NaN. */
INLINE void store_keys(float *to, vf x) { vf_store(to, TKS_F32, vf_max(x, vf_set(-INFINITY))); }

/* Leaves the exponentials in `kept`. */
static void sum_softmax(int64_t experts, token *row, float *kept) {
    const float *logits = row->logits;
    const float top = finite_max(vf_reduce_max(lane_maxima(TKS_F32, logits, experts)));
    vd sums = vd_zero();
    for (int64_t at = 0; at < experts; at += LANES) {
        const vf exponentials = decay(vf_load(logits + at, TKS_F32), top, 1);
        vf_store(kept + at, TKS_F32, exponentials);
        sums = vd_add_lanes(sums, exponentials);
    }
    const float total = (float)vd_reduce_sum(sums);
    row->top = top, row->total = total == 0 ? 1 : total;
}

/* For the softmax, `to` holds the exponentials. */
INLINE void store_scores(tks_score_function score, const tks_route_args *args, const token *row,
                         float *to) {
    const float *logits = row->logits, *bias = args->bias;
    const int64_t experts = args->experts;
    const float share = score == TKS_SCORE_SOFTMAX ? 1 / row->total : 1;
    for (int64_t at = 0; at < experts; at += LANES) {
        vf scores = vf_load((score == TKS_SCORE_SOFTMAX ? to : logits) + at, TKS_F32);
        if (score == TKS_SCORE_SOFTMAX)
            scores *= share;
        else
            scores = scores_of(score, false, scores, 0);
        if (bias) scores += vf_load_within(bias, TKS_F32, at, experts);
        store_keys(to + at, scores);
    }
}

/* Every expert's score, plus any bias. */
static void score_all(const tks_route_args *args, token *row, float *to) {
    if (args->score == TKS_SCORE_SOFTMAX) {
        sum_softmax(args->experts, row, to);
        store_scores(TKS_SCORE_SOFTMAX, args, row, to);
    } else if (args->score == TKS_SCORE_SIGMOID) {
        store_scores(TKS_SCORE_SIGMOID, args, row, to);
    } else {
        store_scores(TKS_SCORE_SQRT_SOFTPLUS, args, row, to);
    }
}

INLINE void make_keys(const tks_route_args *args, token *row) {
    if (args->bias) {
        score_all(args, row, row->own_keys), row->keys = row->own_keys;
    } else {
        if (args->score == TKS_SCORE_SOFTMAX && !args->renormalize)
            sum_softmax(args->experts, row, row->own_keys);
        for (int64_t at = 0; row->is_broken && at < args->experts; at += LANES)
            store_keys(row->own_keys + at, vf_load(row->logits + at, TKS_F32));
        if (row->is_broken) row->keys = row->own_keys;
    }
}

static void keep_best_groups(const tks_route_args *args, token *rows, const token *stop) {
    const int64_t groups = args->groups, size = args->experts / groups;
    for (token *row = rows; row < stop; row++) {
        _Alignas(LINE_BYTES) float scores[TKS_ROUTE_MAX_EXPERTS];
        const bool sums_scores = args->group_score == TKS_GROUP_SCORE_TOP2_SUM && !args->bias;
        if (sums_scores) score_all(args, row, scores);
        for (int64_t first = 0; first < groups; first += BUNDLE)
            rate_groups(args, size, sums_scores ? scores : row->keys, first, row->groups + first);
        vf_store(row->groups + groups, TKS_F32, vf_set(NAN));
    }
    for (token *row = rows; row < stop; row++)
        find_candidates(row->groups, groups, find_bound(row->groups, groups, args->top_groups),
                        &row->found);
    for (token *row = rows; row < stop; row++)
        rank_candidates(row->groups, &row->found, args->top_groups, row->chosen);
    for (token *row = rows; row < stop; row++)
        mask_losers(args, size, row->chosen, row->keys, row->own_keys), row->keys = row->own_keys;
}

/* The entries of `array` for the chosen from `first` on, and -inf past the last. */
INLINE vf gather_chosen(const float *array, const token *row, int64_t first, int64_t k) {
    vf values = vf_set(-INFINITY);
    UNROLL
    for (int lane = 0; lane < LANES; lane++) {
        if (first + lane == k) break;
        values[lane] = array[row->chosen[first + lane]];
    }
    return values;
}

INLINE void write_token(const tks_route_args *args, int64_t index, const token *row) {
    const int64_t k = args->k, vectors = divide_up(k, LANES);
    const bool is_softmax = args->score == TKS_SCORE_SOFTMAX;
    vf scores[TKS_ROUTE_MAX_K / LANES], best = vf_set(-FLT_MAX), sums = vf_set(0);
    for (int64_t i = 0; i < vectors; i++) {
        scores[i] = gather_chosen(row->logits, row, i * LANES, k);
        best = vf_max(scores[i], best);
    }
    const float top = args->renormalize ? vf_reduce_max(best) : is_softmax ? row->top : 0;
    for (int64_t i = 0; i < vectors; i++)
        sums += scores[i] = scores_of(args->score, true, scores[i], top);
    float total = args->renormalize ? vf_reduce_sum(sums) : is_softmax ? row->total : 1;
    total = row->is_broken ? NAN : total == 0 ? 1 : total;
    for (int64_t i = 0, at = 0; i < vectors; i++, at += LANES) {
        vf weights = scores[i] / total * args->scale;
        if (args->expert_scales) weights *= gather_chosen(args->expert_scales, row, at, k);
        const int64_t count = min_i64(k - at, LANES);
        store_rounded(TKS_F32, args->weights, index * k + at, weights, count);
        store_rounded(TKS_F32, args->indices, index * k + at, (vf)vw_load(row->chosen + at), count);
    }
}

static void route_range(const void *opaque, int64_t first, int64_t end, int64_t worker) {
    const tks_route_args *args = opaque;
    token rows[TOKENS_TOGETHER];
    for (; first < end; first += TOKENS_TOGETHER) {
        const int64_t count = min_i64(end - first, TOKENS_TOGETHER);
        token *const stop = rows + count;
        for (int64_t i = 0; i < count; i++) read_token(args, first + i, &rows[i]);
        for (token *row = rows; row < stop; row++) make_keys(args, row);
        if (args->groups > 1) keep_best_groups(args, rows, stop);
        for (token *row = rows; row < stop; row++)
            row->bound = find_bound(row->keys, args->experts, args->k);
        for (token *row = rows; row < stop; row++)
            find_candidates(row->keys, args->experts, row->bound, &row->found);
        for (token *row = rows; row < stop; row++)
            rank_candidates(row->keys, &row->found, args->k, row->chosen);
        for (int64_t i = 0; i < count; i++) write_token(args, first + i, &rows[i]);
    }
}

tks_status PER_ISA(route)(const tks_exec *exec, const tks_route_args *args) {
    run_ranges(exec->device, args->tokens, args->experts * (args->bias ? 2 : 1) + TOKEN_OVERHEAD,
               route_range, args);
    return TKS_OK;
}
