/* Sorting a few thousand candidates into rank order. */
#ifndef TKS_CPU_SORT_H
#define TKS_CPU_SORT_H

#include <tokstep/topk.h>

#include "cpu/simd.h"

/* An integer that orders as the float does, which is not NaN. Both zeros give 0. */
INLINE int32_t ordinal_of(float x) {
    const uint32_t bits = tks_float_bits(x);
    const int32_t magnitude = (int32_t)(bits & 0x7fffffff);
    return bits >> 31 ? -magnitude : magnitude;
}

INLINE float float_of(int32_t ordinal) {
    return tks_bits_float(ordinal < 0 ? (uint32_t)-ordinal | 0x80000000 : (uint32_t)ordinal);
}

/* How many candidates cost as much to sort as `count` do. */
INLINE int64_t sort_capacity(int64_t count) {
    int64_t capacity = 2 * (int64_t)KEY_LANES;
    while (capacity < count) capacity *= 2;
    return capacity;
}

/* Writes the indices of the k best of `count` candidates, best first, where
 * k <= count <= TKS_TOPK_MAX_K. No value is NaN. */
void PER_ISA(sort_best)(const float *values, const int32_t *indices, int64_t count, int64_t k,
                        int32_t *best);

#endif
