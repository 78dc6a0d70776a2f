/* Compares results with the reference's, under the error budgets of the public headers. */
#ifndef TKS_CLI_CHECK_VERDICT_H
#define TKS_CLI_CHECK_VERDICT_H

#include "cli.h"

typedef enum measure {
    MEASURE_PROBABILITY,
    MEASURE_LOGARITHM,
    MEASURE_SUM,
    MEASURE_ULP,
    MEASURE_DRAW,
    MEASURE_DIVERGENCE,
    MEASURE_Q8_0_PATH,
    MEASURE_MINIMUM,
    MEASURE_FLOAT_PATH,
    MEASURE_GAP,
    MEASURE_COMBINE,
    MEASURE_LAYER,
    MEASURE_OUT,
    MEASURE_LSE,
    MEASURE_SCORE,
    MEASURE_NORM,
    MEASURE_BLOCKS,
    MEASURE_ROTATION,
    MEASURES
} measure;

typedef struct budget {
    const char *key, *title; /* for JSON, and for people */
    double limit;
    double minimum; /* 0 for an error, which cannot be too small */
} budget;

extern const budget budgets[MEASURES];

typedef struct verdict {
    bool measured[MEASURES];
    double worst[MEASURES], least[MEASURES];
    char reason[256]; /* why the latest comparison that failed did */
} verdict;

/* Sets the reason, and returns false. */
bool verdict_reject(verdict *result, const char *format, ...) __attribute__((format(printf, 2, 3)));

bool verdict_equal(verdict *result, int64_t got, int64_t expected);

/* Records an error, and says whether it is within budget. */
bool verdict_admits(verdict *result, measure quantity, double error);

/* The spacing of a 16-bit type's values around `value`. */
double unit_in_last_place(tks_type type, float value);

/* Whether `count` values of `type` are within the budget for `quantity`, or for 16-bit types within
 * one unit in the last place. NaN and infinities must be where the reference has them. */
bool verdict_close(verdict *result, measure quantity, tks_type type, const void *got,
                   const float *expected, int64_t count);

typedef enum zeros_rule { ZEROS_SIGNED, ZEROS_ALIKE } zeros_rule;

/* Whether two arrays of `type` have the same bits, but for the payloads of NaNs. */
bool verdict_same(verdict *result, tks_type type, const void *got, const void *expected,
                  int64_t count, zeros_rule zeros);

/* Whether each masked logit's value is exactly the reference's, which no budget excuses. */
bool verdict_masks(verdict *result, tks_type type, const void *got, const float *expected,
                   const float *logits, int64_t count);

/* The offset of the first byte that differs, or `bytes`. */
size_t first_difference(const void *one, const void *other, size_t bytes);

#endif
