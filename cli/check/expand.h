/* The two ways to expand rows of packed weights, embed and unpack, as problems. `type` is the
 * output's, and `second_type` the ids'. */
#ifndef TKS_CLI_CHECK_EXPAND_H
#define TKS_CLI_CHECK_EXPAND_H

#include "check/problem.h"

enum { EMBED_IDS = LOGITS_ARRAY, EXPANDED_OUTPUT };

/* A distinct row is an id, uniform over the matrix. */
problem embed_pose(matrix shape, tks_type output_type, int64_t distinct, random_state *random);

/* A batch is a range of rows, which its first key places. A binding's step is added to the expert.
 */
problem unpack_pose(matrix shape, tks_type output_type, random_state *random);

extern const operation embed_operation, unpack_operation;

#endif
