/* The matrix-vector product as a problem: a distinct row is a token. */
#ifndef TKS_CLI_CHECK_MATVEC_H
#define TKS_CLI_CHECK_MATVEC_H

#include "check/problem.h"

enum {
    MATVEC_X = LOGITS_ARRAY,
    MATVEC_BIAS,
    MATVEC_GATE_BIAS,
    MATVEC_RESIDUAL,
    MATVEC_Y,
    MATVEC_FLOAT_Y /* the other path's, where the gap between the two is measured */
};
enum { MATVEC_WEIGHTS, MATVEC_GATE, MATVEC_MATRICES };

typedef struct matvec_options {
    matrix weights; /* its shape */
    tks_type x_type, y_type;
    tks_activation activation;
    tks_gate_function gate_function;
    int64_t expert; /* a binding's step is added */
    bool has_gate, has_bias, has_gate_bias, has_residual;
    bool is_quantized_ahead, measures_gap;
} matvec_options;

/* A problem's own state. */
typedef struct product {
    matvec_options options;
    double *sums; /* [path][distinct token][matrix][distinct row of the matrix] */
} product;

/* Draws `tokens` distinct tokens of the first `kinds` kinds, and all other operands. */
problem matvec_pose(matvec_options options, int64_t tokens, int kinds, random_state *random);

void matvec_plan(plan *cases);
problem matvec_pose_planned(const planned_case *planned, bool quick, random_state *random);

void matvec_solve(problem *posed, target *reference);
bool matvec_judge(const problem *posed, int array, const outcome *made, verdict *result);

extern const operation matvec_operation;

#endif
