/* The k best of up to a thousand keys, in order, with no branch on their values in the usual case.
 *
 * Keys are dealt into at least 2k columns. The k-th largest of the columns' maxima is a bound that
 * k keys reach, and seldom many more. Those few are ranked by counting the ones that beat each.
 *
 * Keys come in whole vectors. A NaN is never chosen, and at least k are not NaN.
 */
#ifndef TKS_CPU_ROUTING_CHOICE_H
#define TKS_CPU_ROUTING_CHOICE_H

#include <tokstep/route.h>

#include "cpu/products/words.h"
#include "cpu/sort.h"

enum {
    FEW = 16,                          /* columns or candidates, for which loops are unrolled */
    MOST_COUNTED = 2 * TKS_ROUTE_MAX_K /* more candidates, as from ties, go to a sorting network */
};

/* The indices of the keys that reach the bound, rising, and then FEW zeros. */
typedef struct candidates {
    int32_t indices[TKS_ROUTE_MAX_EXPERTS + FEW];
    int64_t count;
} candidates;

INLINE vw_signed lane_numbers(void) {
    vw_signed numbers = {0};
    UNROLL
    for (int lane = 0; lane < LANES; lane++) numbers[lane] = lane;
    return numbers;
}

INLINE float bound_from_columns(int64_t columns, const float *keys, int64_t count, int64_t k) {
    _Alignas(LINE_BYTES) float maxima[MOST_COUNTED];
    for (int64_t first = 0; first < columns; first += LANES) {
        vf even = vf_set(-INFINITY), odd = even;
        int64_t at = first;
        for (; at + columns < count; at += 2 * columns) {
            even = vf_max(vf_load(keys + at, TKS_F32), even);
            odd = vf_max(vf_load(keys + at + columns, TKS_F32), odd);
        }
        if (at < count) even = vf_max(vf_load(keys + at, TKS_F32), even);
        vf_store(maxima + first, TKS_F32, vf_max(even, odd));
    }
    const float *stored = in_memory(maxima);
    vf bound = vf_set(-INFINITY);
    for (int64_t first = 0; first < columns; first += LANES) {
        const vf own = vf_load(maxima + first, TKS_F32);
        vi as_large = vi_zero();
        UNROLL
        for (int64_t other = 0; other < columns; other++)
            as_large = vi_count_at_least(as_large, vf_set(stored[other]), own);
        bound = vf_max(vf_where_count_reaches(as_large, (int32_t)k, own), bound);
    }
    return vf_reduce_max(bound);
}

INLINE float find_bound(const float *keys, int64_t count, int64_t k) {
    const int64_t columns = divide_up(2 * k, FEW) * FEW;
    if (count <= columns || columns > MOST_COUNTED) return -INFINITY;
    return columns == FEW ? bound_from_columns(FEW, keys, count, k)
                          : bound_from_columns(columns, keys, count, k);
}

INLINE void find_candidates(const float *keys, int64_t count, float bound, candidates *to) {
    int32_t *next = to->indices;
    vw_signed indices = lane_numbers();
    for (int64_t at = 0; at < count; at += LANES, indices += LANES) {
        const uint32_t flags = vf_at_least(vf_load(keys + at, TKS_F32), vf_set(bound));
        next += vf_store_flagged((float *)next, (vf)indices, flags);
    }
    memset(next, 0, FEW * sizeof *next);
    to->count = next - to->indices;
}

/* `places` is the candidates' count, rounded up. A key ranks by an integer that orders as it does,
 * and counts as one less against an earlier candidate, which so wins a tie. */
INLINE void rank_by_counting(int64_t places, const float *keys, const candidates *from,
                             int32_t *best) {
    _Alignas(LINE_BYTES) int32_t ordinals[MOST_COUNTED], ranks[MOST_COUNTED];
    for (int32_t first = 0; first < places; first += LANES) {
        vf values = {0};
        UNROLL
        for (int lane = 0; lane < LANES; lane++) values[lane] = keys[from->indices[first + lane]];
        const vw_signed bits = (vw_signed)(values + 0); /* -0 becomes +0 */
        vw_store(ordinals + first,
                 vw_select(lane_numbers() + first < (int32_t)from->count,
                           (vw)(bits ^ (bits >> 31 & INT32_MAX)), vw_set(0x80000001)));
    }
    const int32_t *stored = in_memory(ordinals);
    for (int32_t first = 0; first < places; first += LANES) {
        const vw_signed own = (vw_signed)vw_load(ordinals + first);
        vw_signed better = {0};
        UNROLL
        for (int32_t other = 0; other < places; other++)
            better -= stored[other] > own + (lane_numbers() + first > other);
        vw_store(ranks + first, (vw)better);
    }
    const int32_t *stored_ranks = in_memory(ranks);
    UNROLL
    for (int64_t i = 0; i < places; i++) best[stored_ranks[i]] = from->indices[i];
}

/* Writes the indices of the k best, best first. `best` has room for MOST_COUNTED at least. */
INLINE void rank_candidates(const float *keys, const candidates *from, int64_t k, int32_t *best) {
    if (from->count <= FEW) {
        rank_by_counting(FEW, keys, from, best);
    } else if (from->count <= MOST_COUNTED) {
        rank_by_counting(divide_up(from->count, LANES) * LANES, keys, from, best);
    } else {
        float values[TKS_ROUTE_MAX_EXPERTS];
        for (int64_t i = 0; i < from->count; i++) values[i] = keys[from->indices[i]];
        PER_ISA(sort_best)(values, from->indices, from->count, k, best);
    }
}

#endif
