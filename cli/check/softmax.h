/* Softmax's arrays, by their place in a problem. */
#ifndef TKS_CLI_CHECK_SOFTMAX_H
#define TKS_CLI_CHECK_SOFTMAX_H

#include "check/problem.h"

enum { SOFTMAX_TEMPERATURES = LOGITS_ARRAY + 1, SOFTMAX_LENGTHS, SOFTMAX_OUTPUT };

extern const operation softmax_operation;

#endif
