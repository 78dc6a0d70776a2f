/* Quantizing and dequantizing as problems. `type` is the floats', and `second_type` the blocks'. */
#ifndef TKS_CLI_CHECK_QUANTIZE_H
#define TKS_CLI_CHECK_QUANTIZE_H

#include "check/problem.h"

enum { CONVERTED_INPUT = LOGITS_ARRAY, CONVERTED_OUTPUT };

/* The rows are tokens of the first `kinds` kinds. */
problem quantize_pose(tks_type block_type, tks_type float_type, int64_t width, int64_t distinct,
                      int kinds, random_state *random);

/* The rows' scales are of every kind up to `wildest`. */
problem dequantize_pose(tks_type block_type, tks_type float_type, int64_t width, int64_t distinct,
                        scales_kind wildest, random_state *random);

extern const operation quantize_operation, dequantize_operation;

#endif
