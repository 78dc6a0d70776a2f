/* RMSNorm as a problem. */
#ifndef TKS_CLI_CHECK_NORM_H
#define TKS_CLI_CHECK_NORM_H

#include "check/exact.h"

#define NORM_BUDGET 1e-6

enum { NORM_X = LOGITS_ARRAY, NORM_RESIDUAL, NORM_WEIGHT, NORM_NEXT_WEIGHT, NORM_SUM, NORM_Y };

typedef enum norm_form { NORM_PLAIN, NORM_BEFORE, NORM_AFTER, NORM_BETWEEN, NORM_FORMS } norm_form;

/* A problem's own state. */
typedef struct norm_options {
    norm_form form;
    tks_type x_type, y_type, residual_type, weight_type;
    float epsilon, weight_offset;
    bool has_weight;
} norm_options;

/* Draws `rows` distinct rows of ordinary values. */
problem norm_pose(norm_options options, int64_t width, int64_t rows, random_state *random);

/* Replaces the values by their norm. `weight` may be null. */
void norm_exactly(estimate *values, int64_t width, const float *weight, float epsilon,
                  float weight_offset);

extern const operation rms_norm_operation;

#endif
