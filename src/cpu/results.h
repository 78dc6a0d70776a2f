/* From a row's mass to its probabilities or their logarithms. */
#ifndef TKS_CPU_RESULTS_H
#define TKS_CPU_RESULTS_H

#include "cpu/distribution.h"

enum { PREFETCH_DISTANCE = 1024 }; /* in elements */

/* What is written, from a source that holds logits, or else f32 exponentials that were kept. */
typedef enum result_kind { PROBABILITIES, LOGARITHMS, FROM_EXPONENTIALS } result_kind;

typedef struct result_map {
    exponent_map exponent;
    vf factor, offset;
} result_map;

/* For a row whose sum is positive. Exponentials are taken against `part_max`, the maximum of the
 * part at hand, so they have the same bits as any that were kept. */
INLINE result_map result_map_of(result_kind kind, mass row, float part_max, const scaling *scale) {
    if (kind == LOGARITHMS)
        return (result_map){exponent_map_of(scale, row.max), vf_set((float)scale->inverse),
                            vf_set(-logf((float)row.sum))};
    const double gain = PROBABILITY_GAIN / EXP_GAIN * weight_of(part_max, row.max, scale);
    return (result_map){exponent_map_of(scale, part_max), vf_set((float)(gain / row.sum)),
                        vf_set(0)};
}

/* The results for up to LANES elements at `index`. */
INLINE vf results_at(tks_type type, result_kind kind, const result_map *map, const void *source,
                     int64_t index, int64_t count) {
    vf x = vf_load_within(source, kind == FROM_EXPONENTIALS ? TKS_F32 : type, index, index + count);
    if (kind == LOGARITHMS) return vf_fma(x - map->exponent.max, map->factor, map->offset);
    if (kind == PROBABILITIES)
        x = product_of(exponential_factors(precision_for(type), &map->exponent, x));
    return probability(x, map->factor);
}

/* Writes elements [at, end) with ordinary stores. */
INLINE void store_results(tks_type type, result_kind kind, void *output, const void *source,
                          int64_t at, int64_t end, const result_map *map) {
    for (; at + LANES <= end; at += LANES)
        vf_store(tks_element(output, type, at), type,
                 results_at(type, kind, map, source, at, LANES));
    if (at < end)
        vf_store_first(tks_element(output, type, at), type,
                       results_at(type, kind, map, source, at, end - at), end - at);
}

/* The source may be the output itself. With `stream`, whole lines bypass the cache. */
INLINE void write_results(tks_type type, result_kind kind, void *output, const void *source,
                          int64_t count, result_map map, bool stream) {
    int64_t at = 0;
    if (stream) {
        at = min_i64(count, elements_to_line(output, type));
        store_results(type, kind, output, source, 0, at, &map);
    }
    for (; at + STEP <= count; at += STEP) {
        if (kind != FROM_EXPONENTIALS) prefetch(source, type, at + PREFETCH_DISTANCE, STEP);
        vf results[CHAINS];
        UNROLL
        for (int64_t i = 0; i < CHAINS; i++)
            results[i] = results_at(type, kind, &map, source, at + i * LANES, LANES);
        UNROLL
        for (int64_t i = 0; i < CHAINS; i++) {
            void *to = tks_element(output, type, at + i * LANES);
            if (stream)
                vf_stream(to, type, results[i]);
            else
                vf_store(to, type, results[i]);
        }
    }
    store_results(type, kind, output, source, at, count, &map);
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
