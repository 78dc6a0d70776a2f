/* The logits that `bench` times the kernels on. */
#ifndef TKS_CLI_BENCH_DATA_H
#define TKS_CLI_BENCH_DATA_H

#include "bench/cases.h"

typedef enum data_order { DATA_RANDOM, DATA_ASCENDING, DATA_DESCENDING, DATA_EQUAL } data_order;

const char *data_order_name(data_order order);
bool data_order_from_name(const char *name, data_order *order);

/* How many distinct rows a case gets. */
int64_t data_distinct_rows(const bench_case *timed, data_order order);

/* Fills the distinct rows with 3 times a standard normal, as drawn or sorted, or with ones. */
void data_fill(problem *posed, data_order order);

#endif
