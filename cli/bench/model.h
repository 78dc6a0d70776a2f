/* The products that a GGUF model makes for each token, as cases for `bench`. */
#ifndef TKS_CLI_BENCH_MODEL_H
#define TKS_CLI_BENCH_MODEL_H

#include "bench/cases.h"

/* Adds a case for each distinct shape and type of the model's matrices, or dies if it has none.
 * The cases point into the file. Returns how many products per token cannot be timed. */
int64_t model_add_cases(case_list *list, const tks_gguf *file, int64_t tokens, bool is_float_path);

#endif
