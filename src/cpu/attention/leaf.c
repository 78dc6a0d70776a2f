/* One leaf of a band: its keys, a softmax against its own maximum, and its values. */
#include "cpu/attention/band.h"
#include "cpu/attention/weights.h"

enum { LEAF_VECTORS = LEAF / LANES };

/* A bit for each of the leaf's positions that lies in the span. */
INLINE uint64_t bits_within(tks_span span, int64_t leaf) {
    const int64_t first = max_i64(span.first - leaf * LEAF, 0);
    const int64_t end = min_i64(span.end - leaf * LEAF, LEAF);
    return first < end ? UINT64_MAX >> (LEAF - (end - first)) << first : 0;
}

INLINE void point_at(const tks_kv_side *side, tks_kv_place place, int64_t count, const char **to) {
    const char *first = tks_kv_row(side, place, 0);
    const int64_t stride = side->slot_bytes;
    for (int64_t i = 0; i < count; i++) to[i] = first + i * stride;
}

static void find_rows(const band *of, int64_t leaf, leaf_rows *to) {
    const tks_kv *cache = &of->job->cache;
    const int64_t start = leaf * LEAF, end = min_i64(of->seen.end, start + LEAF);
    to->leaf = leaf, to->present = 0;
    for (int64_t at = max_i64(of->seen.first, start), run; at < end; at += run) {
        const tks_kv_place place = tks_place_of(of->job, of->sequence, (int32_t)at);
        run = min_i64(end - at, cache->page_slots - place.slot);
        if (place.page < 0) continue;
        to->present |= bits_within((tks_span){(int32_t)at, (int32_t)(at + run)}, leaf);
        if (of->stages & SCORES) point_at(&cache->keys, place, run, to->keys + (at - start));
        if (of->stages & APPLY) point_at(&cache->values, place, run, to->values + (at - start));
    }
    if (!to->present) return;
    const int stand_in = __builtin_ctzll(to->present);
    for (uint64_t absent = ~to->present; absent; absent &= absent - 1) {
        const int i = __builtin_ctzll(absent);
        if (of->stages & SCORES) to->keys[i] = to->keys[stand_in];
        if (of->stages & APPLY) to->values[i] = to->values[stand_in];
    }
}

void PER_ISA(begin_band)(band *of) {
    const tks_heads *q = &of->job->q;
    const int64_t dim = of->job->cache.keys.dim;
    find_rows(of, of->first_leaf, &of->rows[of->first_leaf & 1]);
    for (int64_t i = 0; of->stages & SCORES && i < of->queries; i++) {
        const void *from = tks_head_address(q, of->each[i].row, of->each[i].head);
        float *to = of->scratch->q[i];
        for (int64_t at = 0; at < dim; at += LANES)
            vf_store(to + at, TKS_F32, WITH_TYPE(q->type, load_within, from, at, dim));
        memset(to + dim, 0, (size_t)(padded(dim) - dim) * sizeof *to);
    }
}

/* A leaf's keys, or its values. */
typedef struct leaf_side {
    const tks_kv_side *side;
    const char *const *starts;
} leaf_side;

INLINE leaf_side side_of(const band *of, const leaf_rows *rows, stage_set stage) {
    const tks_kv *cache = &of->job->cache;
    return stage == SCORES ? (leaf_side){&cache->keys, rows->keys}
                           : (leaf_side){&cache->values, rows->values};
}

/* Finds the rows of the leaf after this one. Returns them, or if there are none, this one's. */
static const leaf_rows *look_ahead(band *of, int64_t leaf) {
    leaf_rows *next = &of->rows[(leaf + 1) & 1];
    if (leaf + 1 == of->end_leaf) return &of->rows[leaf & 1];
    find_rows(of, leaf + 1, next);
    return next->present ? next : &of->rows[leaf & 1];
}

/* For the band's i-th head. Where heads lie side by side, they share out whole slots. */
INLINE step_cursor share_to_prefetch(const band *of, leaf_side ahead, int64_t position, int64_t i) {
    const int64_t bytes = ahead.side->row_bytes;
    const bool is_joined = ahead.side->head_bytes == bytes;
    const uint32_t heads = is_joined ? (uint32_t)of->heads : 1;
    const uint32_t before = is_joined ? (uint32_t)i * STEP : 0;
    const int64_t first = (of->first_head + (is_joined ? 0 : i)) * ahead.side->head_bytes;
    return (step_cursor){ahead.starts + position, first, first + heads * bytes, before / heads,
                         first + before % heads * bytes};
}

/* Takes each step through all heads before the next, which is the order of most caches' memory.
 * `then` is what will be read after this side. */
INLINE void multiply_side(stage_set stage, const band *of, const leaf_rows *rows, leaf_side then,
                          float *sums) {
    const leaf_side now = side_of(of, rows, stage);
    band_scratch *scratch = of->scratch;
    kv_step step = {.type = of->job->cache.type,
                    .dim = now.side->dim,
                    .queries = of->head_queries,
                    .pace = pace_of(now.side, of->head_queries),
                    .expanded = scratch->expanded};
    bool is_fresh = true;
    for (int64_t first = 0; first < LEAF; first += STEP) {
        if (!(rows->present >> first & ((1U << STEP) - 1))) continue;
        const leaf_side ahead = first + STEP < LEAF ? now : then;
        for (int64_t i = 0; i < of->heads; i++) {
            const int64_t head = of->first_head + i, query = i * of->head_queries;
            step.rows = (step_rows){now.starts + first, head * now.side->head_bytes};
            step.ahead = share_to_prefetch(of, ahead, (first + STEP) % LEAF, i);
            if (stage == SCORES)
                PER_ISA(dot_keys)(&step, scratch->q + query, scratch->weights + query, first);
            else
                PER_ISA(add_values)
            (&step, scratch->weights + query, first, is_fresh, sums + query * padded(step.dim));
        }
        is_fresh = false;
    }
}

/* Turns dot products into scores, which are -inf where a bit of `seen` is clear. */
INLINE void finish_scores(const tks_attention_job *job, const float *dots, uint64_t seen,
                          vf scores[LEAF_VECTORS]) {
    UNROLL
    for (int64_t v = 0; v < LEAF_VECTORS; v++)
        scores[v] = vf_load(dots + v * LANES, TKS_F32) * job->scale;
    if (job->softcap > 0) {
        UNROLL
        for (int64_t v = 0; v < LEAF_VECTORS; v++) scores[v] = soft_capped(scores[v], job->softcap);
    }
    if (seen == UINT64_MAX) return;
    UNROLL
    for (int64_t v = 0; v < LEAF_VECTORS; v++)
        scores[v] = vf_where_allowed((uint32_t)(seen >> v * LANES), 0, scores[v]);
}

void PER_ISA(score_leaf)(band *of, int64_t leaf) {
    const leaf_rows *rows = &of->rows[leaf & 1];
    multiply_side(SCORES, of, rows, side_of(of, look_ahead(of, leaf), SCORES), NULL);
    const int64_t count = of->job->capacity - leaf * LEAF;
    for (int64_t i = 0; i < of->queries; i++) {
        vf scores[LEAF_VECTORS];
        finish_scores(of->job, of->scratch->weights[i], bits_within(of->each[i].seen, leaf),
                      scores);
        float *to = floats_of(&of->job->scores, &of->each[i]) + leaf * LEAF;
        if (count >= LEAF)
            memcpy(to, scores, sizeof scores);
        else
            memcpy(to, scores, (size_t)count * sizeof *to);
    }
}

/* In two passes, since each query's is a chain of latencies. */
static void weigh_scores(const band *of, const leaf_rows *rows, partial_sums *to) {
    for (int64_t i = 0; i < of->queries; i++) {
        float *row = of->scratch->weights[i];
        vf scores[LEAF_VECTORS], top = vf_set(-INFINITY);
        finish_scores(of->job, row, rows->present & bits_within(of->each[i].seen, rows->leaf),
                      scores);
        UNROLL
        for (int64_t v = 0; v < LEAF_VECTORS; v++) {
            top = vf_max(scores[v], top);
            vf_store(row + v * LANES, TKS_F32, scores[v]);
        }
        to->tops[i] = vf_reduce_max(top);
    }
    for (int64_t i = 0; i < of->queries; i++) {
        float *row = of->scratch->weights[i];
        const vf top = vf_set(finite_max(to->tops[i]));
        vf total = vf_set(0);
        UNROLL
        for (int64_t at = 0; at < LEAF; at += LANES) {
            const vf weights = weight_of(vf_load(row + at, TKS_F32) - top);
            vf_store(row + at, TKS_F32, weights);
            total += weights;
        }
        to->totals[i] = vf_reduce_sum(total);
    }
}

static void copy_probabilities(const band *of, int64_t leaf) {
    for (int64_t i = 0; i < of->queries; i++) {
        const float *from = floats_of(&of->job->scores, &of->each[i]) + leaf * LEAF;
        float *to = of->scratch->weights[i];
        const uint64_t seen = bits_within(of->each[i].seen, leaf);
        prefetch(from, TKS_F32, LEAF, LEAF);
        if (seen == UINT64_MAX)
            memcpy(to, from, sizeof(leaf_row));
        else
            for (int at = 0; at < LEAF; at++) to[at] = seen >> at & 1 ? from[at] : 0;
    }
}

void PER_ISA(sum_leaf)(band *of, int64_t leaf, partial_sums *to) {
    const leaf_rows *rows = &of->rows[leaf & 1], *next = look_ahead(of, leaf);
    const bool is_fused = of->stages == FUSED;
    /* Given probabilities share a top of 0, so that merging them only adds. */
    for (int64_t i = 0; i < of->queries; i += LANES) {
        vf_store(to->tops + i, TKS_F32, vf_set(is_fused ? -INFINITY : 0));
        vf_store(to->totals + i, TKS_F32, vf_set(0));
    }
    if (!rows->present) {
        memset(to->sums, 0, of->queries * padded(of->job->cache.values.dim) * sizeof(float));
        return;
    }
    if (is_fused) {
        multiply_side(SCORES, of, rows, side_of(of, rows, APPLY), NULL);
        weigh_scores(of, rows, to);
    } else {
        copy_probabilities(of, leaf);
    }
    multiply_side(APPLY, of, rows, side_of(of, next, is_fused ? SCORES : APPLY), to->sums);
}
