/* Groups of experts: their values, and the masking of those that lose. Keys hold no NaN until then.
 */
#ifndef TKS_CPU_ROUTING_GROUPS_H
#define TKS_CPU_ROUTING_GROUPS_H

#include <tokstep/route.h>

#include "cpu/simd.h"

/* Writes the values of BUNDLE groups, from `first` on. Those past the last are -inf. */
INLINE void rate_groups(const tks_route_args *args, int64_t size, const float *keys, int64_t first,
                        float *to) {
    vf best[BUNDLE], next[BUNDLE];
    UNROLL
    for (int64_t g = 0; g < BUNDLE; g++) best[g] = next[g] = vf_set(-INFINITY);
    for (int64_t at = 0; at < size; at += LANES) {
        UNROLL
        for (int64_t g = 0; g < BUNDLE; g++) {
            if (first + g == args->groups) break;
            const vf x = vf_load_within(keys + (first + g) * size, TKS_F32, at, size);
            next[g] = vf_max(vf_min(x, best[g]), next[g]), best[g] = vf_max(x, best[g]);
        }
    }
    vf_reduce_max_each(to, best);
    if (args->group_score == TKS_GROUP_SCORE_MAX) return;
    /* The second best is any lane's second, or the best of any lane but the first winner. */
    UNROLL
    for (int64_t g = 0; g < BUNDLE; g++) {
        const uint32_t holders = vf_equal(best[g], vf_set(to[g]));
        next[g] = vf_max(vf_where_allowed(~(holders & -holders), 0, best[g]), next[g]);
    }
    float seconds[BUNDLE];
    vf_reduce_max_each(seconds, next);
    for (int64_t g = 0; g < BUNDLE; g++) {
        const float sum = to[g] + seconds[g];
        to[g] = sum > -INFINITY ? sum : -INFINITY;
    }
}

/* Copies the keys, with NaN for those of no winner. `to` may be `keys`. */
INLINE void mask_losers(const tks_route_args *args, int64_t size, const int32_t *winners,
                        const float *keys, float *to) {
    enum { WORD = 32 };
    const uint64_t experts = (uint64_t)args->experts;
    uint32_t eligible[TKS_ROUTE_MAX_EXPERTS / WORD] = {0};
    for (int64_t i = 0; i < args->top_groups; i++) {
        for (uint64_t at = (uint64_t)(winners[i] * size), left = (uint64_t)size; left;) {
            const uint64_t count = left < WORD - at % WORD ? left : WORD - at % WORD;
            eligible[at / WORD] |= UINT32_MAX >> (WORD - count) << at % WORD;
            at += count, left -= count;
        }
    }
    for (uint64_t at = 0; at < experts; at += LANES) {
        const vf zero_or_infinite =
            vf_where_allowed(eligible[at / WORD] >> at % WORD, 0, vf_set(0));
        vf_store(to + at, TKS_F32,
                 vf_fma(zero_or_infinite, vf_set(0), vf_load(keys + at, TKS_F32)));
    }
}

#endif
