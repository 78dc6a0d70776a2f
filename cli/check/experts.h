/* The expert layer as a problem. Its arrays are those of a mixture. */
#ifndef TKS_CLI_CHECK_EXPERTS_H
#define TKS_CLI_CHECK_EXPERTS_H

#include "check/exact.h"
#include "check/mixture.h"

enum { EXPERTS_X = LOGITS_ARRAY };
enum { EXPERTS_GATE, EXPERTS_UP, EXPERTS_DOWN, EXPERTS_STACKS };

typedef struct experts_options {
    mixture sum;
    int64_t width, expert_width;
    tks_type types[EXPERTS_STACKS];
    bool has_planes[EXPERTS_STACKS];
    tks_type x_type;
    tks_activation activation;
    tks_gate_function gate_function;
    bool is_quantized_ahead;
    /* A call starts with tks_route, whose logits are the first of x. Only for chains. */
    bool is_routed;
} experts_options;

/* A problem's own state. */
typedef struct layer {
    experts_options options;
    /* [distinct token][the distinct row at which an expert's `up` starts]; null where unused */
    estimate **outputs;
} layer;

/* Draws `tokens` distinct tokens of the first `kinds` kinds, and all operands but the ids. */
problem experts_pose(experts_options options, int64_t tokens, int64_t draws, int kinds,
                     random_state *random);

void experts_plan(plan *cases);
problem experts_pose_planned(const planned_case *planned, bool quick, random_state *random);

void experts_solve(problem *posed, target *reference);
bool experts_judge(const problem *posed, int array, const outcome *made, verdict *result);
void experts_release(problem *posed);

extern const operation experts_operation;

#endif
