/* The softmax of one row, defined once for every operation that needs it. */
#ifndef TKS_REFERENCE_DISTRIBUTION_H
#define TKS_REFERENCE_DISTRIBUTION_H

#include <math.h>

#include "core/types.h"

typedef struct distribution {
    double temperature;
    float max;  /* NaN counts as -inf */
    double sum; /* 0 for a row of only -inf; NaN if the row has no softmax */
} distribution;

/* (x - max) / temperature. A mask stays -inf even where the maximum is -inf too. */
static inline double distribution_exponent(const distribution *row, float x) {
    if (x == -INFINITY || x - row->max == -INFINITY) return -INFINITY;
    return ((double)x - row->max) / row->temperature;
}

static inline distribution distribution_of(const void *logits, tks_type type, int64_t count,
                                           float temperature) {
    distribution row = {temperature, -INFINITY, 0};
    for (int64_t i = 0; i < count; i++) {
        const float x = tks_load(logits, type, i);
        if (x > row.max) row.max = x;
    }
    /* NaN, and +inf through inf - inf, make the sum NaN by themselves. */
    for (int64_t i = 0; i < count; i++)
        row.sum += exp(distribution_exponent(&row, tks_load(logits, type, i)));
    if (!tks_temperature_is_valid(temperature)) row.sum = NAN;
    return row;
}

static inline float distribution_probability(const distribution *row, float x, bool as_log) {
    if (isnan(row->sum)) return NAN;
    if (row->sum == 0) return as_log ? -INFINITY : 0;
    const double exponent = distribution_exponent(row, x);
    return (float)(as_log ? exponent - log(row->sum) : exp(exponent) / row->sum);
}

#endif
