/* Attention, its stages, its merge and what fills the cache, as `check` runs them. */
#ifndef TKS_CLI_CHECK_ATTENTION_OPERATIONS_H
#define TKS_CLI_CHECK_ATTENTION_OPERATIONS_H

#include "check/problem.h"

extern const operation kv_append_operation, attention_operation, attention_merge_operation,
    attention_scores_operation, attention_apply_operation, rope_operation, advance_operation;

#endif
