/* Arithmetic in double that the oracles of products and sums share. */
#ifndef TKS_CLI_CHECK_EXACT_H
#define TKS_CLI_CHECK_EXACT_H

#include "check/problem.h"

/* Fewer outputs may all be near zero by chance, so they are judged as part of this many. */
enum { STEADY_OUTPUTS = 64 };

/* What an output should be, and how far from that it may lie. */
typedef struct estimate {
    double value, allowance;
} estimate;

/* A NaN or an infinity among the activations gives NaN. */
double exact_dot(const float *weights, const float *x, int64_t width);

double root_mean_square(const double *values, int64_t count);

/* Both gate functions are g times a logistic function, the `share`. */
typedef struct opening {
    double share, slope; /* the slope is the whole function's */
} opening;

opening open_gate(tks_gate_function function, double g);

/* A copy in f32, for the caller to free; null for null. */
float *widened(const void *array, tks_type type, int64_t count);

/* How far a value is from the expected one, beyond `allowed` and its rounding to `type`. */
double excess(float got, double expected, double allowed, tks_type type);

/* The problem's distinct rows as Q8_0 blocks, and the values that those stand for. */
matrix quantized_rows(const problem *posed, const target *reference);

#endif
