/* The softmax of a row, in the steps that every operation on logits shares.
 *
 * A row is cut by position into tiles that fit the first-level cache. Each tile is fetched from
 * memory once, for its maximum, and read again from the cache for its sum, while the next tile is
 * prefetched. Runs of tiles form at most MAX_SEGMENTS segments, which are what threads share out.
 * Tiles and segments are merged in order, in double. So the bits depend on the row alone.
 */
#ifndef TKS_CPU_DISTRIBUTION_H
#define TKS_CPU_DISTRIBUTION_H

#include "cpu/exponential.h"

enum {
    TILE = 4096,
    MAX_SEGMENTS = 256,
    CHAINS = 4, /* independent vectors in flight */
    STEP = CHAINS * LANES,
    SUM_BLOCK = 8 * STEP /* so that no f32 sum runs over more than 16 terms, or 32 with NEON */
};

/* Part or all of a row: its largest logit, and the sum of exp((x - max) / temperature). */
typedef struct mass {
    double sum;
    float max;
} mass;

/* The logarithm of a segment's length. */
INLINE int segment_shift(int64_t length) {
    int shift = __builtin_ctz(TILE);
    while (((int64_t)MAX_SEGMENTS << shift) < length) shift++;
    return shift;
}

INLINE int64_t segment_length(int64_t length) { return INT64_C(1) << segment_shift(length); }
INLINE int64_t segment_count(int64_t length) { return ((length - 1) >> segment_shift(length)) + 1; }

INLINE bool begins_segment(int64_t at, int shift) { return at >> shift << shift == at; }

/* The most segments in a row of up to `width` elements. */
INLINE int64_t most_segments(int64_t width) {
    return min_i64(divide_up(width, TILE), MAX_SEGMENTS);
}

/* The largest in each lane. NaN counts as -inf. */
INLINE vf lane_maxima(tks_type type, const void *logits, int64_t count) {
    vf best = vf_set(-INFINITY);
    int64_t at = 0;
    if (count >= STEP) {
        vf chains[CHAINS] = {best, best, best, best};
        for (; at + STEP <= count; at += STEP) {
            UNROLL
            for (int64_t i = 0; i < CHAINS; i++)
                chains[i] =
                    vf_max(vf_load(tks_element(logits, type, at + i * LANES), type), chains[i]);
        }
        best = vf_max(vf_max(chains[0], chains[1]), vf_max(chains[2], chains[3]));
    }
    for (; at < count; at += LANES) best = vf_max(vf_load_within(logits, type, at, count), best);
    return best;
}

/* What a sum does on the side. Any pointer may be null. */
typedef struct side_work {
    float *kept;         /* gets the exponentials */
    bool kept_is_padded; /* to whole vectors */
    const void *input;   /* as many elements are prefetched from here, */
    const void *output;  /* and from here */
} side_work;

/* One step's share of prefetching `count` elements. Two streams fetch faster than one, where each
 * has pages of its own and whole lines per step. */
INLINE void prefetch_step(const void *array, tks_type type, int64_t at, int64_t count) {
    if (count == TILE && STEP * tks_element_bytes(type) > LINE_BYTES) {
        prefetch(array, type, at >> 1, STEP / 2);
        prefetch(array, type, (at >> 1) + TILE / 2, STEP / 2);
    } else {
        prefetch(array, type, at, STEP);
    }
}

/* The sum of the exponentials in each lane, over at most a tile. */
INLINE vf lane_sums(tks_type type, precision degree, const void *logits, int64_t count,
                    exponent_map map, side_work side) {
    vf total = vf_set(0);
    int64_t at = 0;
    while (at + STEP <= count) {
        vf sums[2] = {vf_set(0), vf_set(0)};
        for (const int64_t end = min_i64(at + SUM_BLOCK, count); at + STEP <= end; at += STEP) {
            if (side.input) prefetch_step(side.input, type, at, count);
            if (side.output) prefetch(side.output, type, at, STEP);
            UNROLL
            for (int64_t i = 0; i < CHAINS; i++) {
                const vf x = vf_load(tks_element(logits, type, at + i * LANES), type);
                const factors term = exponential_factors(degree, &map, x);
                if (side.kept) {
                    vf_store(side.kept + at + i * LANES, TKS_F32, product_of(term));
                    sums[i % 2] += product_of(term);
                } else {
                    sums[i % 2] = vf_fma(term.mantissa, term.power_of_two, sums[i % 2]);
                }
            }
        }
        total += sums[0] + sums[1];
    }
    for (; at < count; at += LANES) {
        const vf x = vf_load_within(logits, type, at, count);
        const vf term = product_of(exponential_factors(degree, &map, x));
        if (side.kept && (side.kept_is_padded || at + LANES <= count))
            vf_store(side.kept + at, TKS_F32, term);
        else if (side.kept)
            vf_store_first(side.kept + at, TKS_F32, term, count - at);
        total += term;
    }
    return total;
}

INLINE mass tile_mass(tks_type type, precision degree, const void *logits, int64_t count, float max,
                      const scaling *scale, side_work side) {
    const vf sums = lane_sums(type, degree, logits, count, exponent_map_of(scale, max), side);
    return (mass){vf_reduce_sum(sums) * (1.0 / EXP_GAIN), max};
}

/* exp((max - higher) / temperature), or 0 where no f32 probability could show it. */
INLINE double weight_of(float max, float higher, const scaling *scale) {
    if (max == higher) return 1;
    const double exponent = ((double)max - higher) * scale->inverse;
    return exponent < -110 ? 0 : exp(exponent);
}

INLINE mass merge_masses(const mass *parts, int64_t count, const scaling *scale) {
    mass whole = {0, -INFINITY};
    for (int64_t i = 0; i < count; i++)
        if (parts[i].max > whole.max) whole.max = parts[i].max;
    for (int64_t i = 0; i < count; i++)
        whole.sum += parts[i].sum * weight_of(parts[i].max, whole.max, scale);
    return whole;
}

/* Adds the tile that begins at `start` to its segment. */
INLINE void add_tile(mass *segments, int shift, int64_t start, mass tile, const scaling *scale) {
    const int64_t index = start >> shift;
    if (!begins_segment(start, shift))
        tile = merge_masses((const mass[]){segments[index], tile}, 2, scale);
    segments[index] = tile;
}

/* Applies the rules for whole rows: a sum of 0 for masks alone, and NaN for no softmax at all. */
INLINE mass finish_mass(mass row, const scaling *scale) {
    if (row.max == -INFINITY) row.sum *= 0;
    if (!scale->valid) row.sum = NAN;
    return row;
}

/* One logit's log-probability, given its row's maximum and the logarithm of its sum. */
INLINE float log_probability(float x, float max, double log_sum, const scaling *scale) {
    if (isnan(log_sum)) return NAN;
    if (!(x - max > -INFINITY)) return -INFINITY;
    return (float)(((double)x - max) * scale->inverse - log_sum);
}

#endif
