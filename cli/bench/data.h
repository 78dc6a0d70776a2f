/* The logits and other inputs that `bench` times the kernels on. */
#ifndef TKS_CLI_BENCH_DATA_H
#define TKS_CLI_BENCH_DATA_H

#include "bench/cases.h"

const char *data_order_name(data_order order);
bool data_order_from_name(const char *name, data_order *order);

/* How many distinct rows a case gets: no more than `max_calls` can use. */
int64_t data_distinct_rows(const bench_case *timed, data_order order, int64_t max_calls);

void data_fill_normal(float *values, int64_t count, double spread, random_state *random);

/* Fills as many rows as the problem has with 3 times a standard normal, as drawn or sorted, or with
 * ones. */
void data_fill(const problem *posed, float *logits, data_order order, random_state *random);

/* Returns rows as a float type or Q8_0, for the caller to free, and rounds `floats` to match. */
void *data_store_rows(tks_type type, int64_t rows, int64_t width, float *floats);

/* The same for rows drawn from a standard normal, whose values it leaves in a new `*exact`. */
void *data_draw_rows(tks_type type, int64_t rows, int64_t width, float **exact,
                     random_state *random);

/* The numbers below `count` in a random order, for the caller to free. */
int32_t *data_shuffle(int64_t count, random_state *random);

#endif
