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
    SUM_BLOCK = 16 * STEP /* no f32 sum runs over more than 16 terms */
};

/* Part or all of a row: its largest logit, and the sum of exp((x - max) / temperature). */
typedef struct mass {
    double sum;
    float max;
} mass;

INLINE int64_t segment_length(int64_t length) {
    return TILE * max_i64(divide_up(length, (int64_t)TILE * MAX_SEGMENTS), 1);
}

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

/* What a sum does on the side. Each may be null, and is best a constant where it is. */
typedef struct side_work {
    float *kept;         /* gets the exponentials */
    bool kept_is_padded; /* to whole vectors */
    const void *input;   /* as many elements are prefetched from here, */
    const void *output;  /* and from here */
} side_work;

/* The sum of exponential() in each lane, over at most a tile. */
INLINE vf lane_sums(tks_type type, const void *logits, int64_t count, exponent_map map,
                    side_work side) {
    vf total = vf_set(0);
    int64_t at = 0;
    while (at + STEP <= count) {
        vf block = vf_set(0);
        for (const int64_t end = min_i64(at + SUM_BLOCK, count); at + STEP <= end; at += STEP) {
            if (side.input) prefetch(side.input, type, at, STEP);
            if (side.output) prefetch(side.output, type, at, STEP);
            vf terms[CHAINS];
            UNROLL
            for (int64_t i = 0; i < CHAINS; i++)
                terms[i] =
                    exponential(&map, vf_load(tks_element(logits, type, at + i * LANES), type));
            if (side.kept) {
                UNROLL
                for (int64_t i = 0; i < CHAINS; i++)
                    vf_store(side.kept + at + i * LANES, TKS_F32, terms[i]);
            }
            block += (terms[0] + terms[1]) + (terms[2] + terms[3]);
        }
        total += block;
    }
    for (; at < count; at += LANES) {
        const vf term = exponential(&map, vf_load_within(logits, type, at, count));
        if (side.kept && (side.kept_is_padded || at + LANES <= count))
            vf_store(side.kept + at, TKS_F32, term);
        else if (side.kept)
            vf_store_first(side.kept + at, TKS_F32, term, count - at);
        total += term;
    }
    return total;
}

INLINE mass tile_mass(tks_type type, const void *logits, int64_t count, float max,
                      const scaling *scale, side_work side) {
    const vf sums = lane_sums(type, logits, count, exponent_map_of(scale, max), side);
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

/* Adds the next tile to its segment. */
INLINE void extend_mass(mass *segment, mass tile, bool is_first, const scaling *scale) {
    *segment = is_first ? tile : merge_masses((const mass[]){*segment, tile}, 2, scale);
}

/* Applies the rules for whole rows: a sum of 0 for masks alone, and NaN for no softmax at all. */
INLINE mass finish_mass(mass row, const scaling *scale) {
    if (row.max == -INFINITY) row.sum *= 0;
    if (!scale->valid) row.sum = NAN;
    return row;
}

/* How results are made from a source, which is logits unless they are FROM_EXPONENTIALS. */
typedef enum result_kind { FROM_EXPONENTIALS, PROBABILITIES, LOGARITHMS } result_kind;

typedef struct result_map {
    exponent_map exponent;
    vf factor, offset;
} result_map;

/* For a row whose sum is positive. `weight` is that of the maximum that exponentials were taken
 * against. */
INLINE result_map result_map_of(result_kind kind, mass row, double weight, const scaling *scale) {
    result_map map = {exponent_map_of(scale, row.max), vf_set((float)scale->inverse), vf_set(0)};
    if (kind == LOGARITHMS)
        map.offset = vf_set(-logf((float)row.sum));
    else
        map.factor = vf_set((float)(PROBABILITY_GAIN / EXP_GAIN * weight / row.sum));
    return map;
}

INLINE vf result_of(result_kind kind, const result_map *map, vf x) {
    if (kind == LOGARITHMS) return vf_fma(x - map->exponent.max, map->factor, map->offset);
    return probability(kind == PROBABILITIES ? exponential(&map->exponent, x) : x, map->factor);
}

/* The source may be the output itself. */
INLINE void write_results(tks_type type, result_kind kind, void *output, const void *source,
                          int64_t count, result_map map) {
    const tks_type from = kind == FROM_EXPONENTIALS ? TKS_F32 : type;
    int64_t at = 0;
    for (; at + STEP <= count; at += STEP) {
        vf results[CHAINS];
        UNROLL
        for (int64_t i = 0; i < CHAINS; i++)
            results[i] =
                result_of(kind, &map, vf_load(tks_element(source, from, at + i * LANES), from));
        UNROLL
        for (int64_t i = 0; i < CHAINS; i++)
            vf_store(tks_element(output, type, at + i * LANES), type, results[i]);
    }
    for (; at + LANES <= count; at += LANES)
        vf_store(tks_element(output, type, at), type,
                 result_of(kind, &map, vf_load(tks_element(source, from, at), from)));
    if (at == count) return;
    /* The lanes past the end hold -inf, whose results are not stored. */
    const vf last = vf_load_first(tks_element(source, from, at), from, count - at);
    vf_store_first(tks_element(output, type, at), type, result_of(kind, &map, last), count - at);
}

/* What a mask gets. */
INLINE float masked_result(bool as_log) { return as_log ? -INFINITY : 0; }

/* The result throughout a row whose sum is 0 or NaN. */
INLINE float degenerate_result(mass row, bool as_log) {
    return isnan(row.sum) ? NAN : masked_result(as_log);
}

static inline void fill(tks_type type, void *output, int64_t first, int64_t end, float value) {
    if (type == TKS_F32) {
        for (int64_t i = first; i < end; i++) ((float *)output)[i] = value;
    } else {
        const uint16_t bits = type == TKS_F16 ? tks_float_to_f16(value) : tks_float_to_bf16(value);
        for (int64_t i = first; i < end; i++) ((uint16_t *)output)[i] = bits;
    }
}

#endif
