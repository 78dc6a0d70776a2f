/* The sum of the experts' outputs as a problem. Its arrays are those of a mixture. */
#ifndef TKS_CLI_CHECK_COMBINE_H
#define TKS_CLI_CHECK_COMBINE_H

#include "check/mixture.h"

enum { COMBINE_OUTPUTS = LOGITS_ARRAY };

/* A problem's own state. */
typedef struct combine_options {
    mixture sum;
    tks_type outputs_type;
    int64_t slot_stride; /* within a token's row of outputs, or TKS_DENSE */
    bool is_slot_major;  /* the outputs are [k, tokens, width] instead */
} combine_options;

/* Draws `tokens` distinct tokens of ordinary values, with no ids. */
problem combine_pose(combine_options options, int64_t tokens, random_state *random);

extern const operation combine_operation;

#endif
