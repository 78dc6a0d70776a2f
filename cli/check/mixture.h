/* What tks_combine and tks_experts share as problems: each token's slots, and the sum over them. A
 * distinct row is a token, and each of its draws another choice of experts. */
#ifndef TKS_CLI_CHECK_MIXTURE_H
#define TKS_CLI_CHECK_MIXTURE_H

#include "check/problem.h"

/* The first array is the operation's own. */
enum {
    MIXTURE_INDICES = LOGITS_ARRAY + 1,
    MIXTURE_WEIGHTS,
    MIXTURE_SHARED,
    MIXTURE_SHARED_GATE,
    MIXTURE_RESIDUAL,
    MIXTURE_Y
};

typedef struct mixture {
    int64_t k, width; /* the width is y's */
    int64_t experts, first_expert;
    tks_type y_type, shared_type, shared_gate_type, indices_type;
    bool has_shared, has_shared_gate, has_residual;
} mixture;

/* With the library's defaults. */
mixture mixture_create(int64_t k, int64_t width, int64_t experts);

/* Draws the types, the first expert, and what is added to the slots' sum. */
void mixture_vary(mixture *sum, random_state *random);

/* Declares the arrays, and supplies all but the ids with ordinary values. Set the draws first. */
void mixture_supply(problem *posed, const mixture *sum, random_state *random);

/* Draws k different experts from 0, or as many as there are and then repeats. */
void mixture_choose(const mixture *sum, int64_t *experts, random_state *random);

/* Supplies ids, some repeated and some outside the experts, with weights that would show those. It
 * also makes some of the shared expert's gates extreme. */
void mixture_supply_awkward_ids(problem *posed, const mixture *sum, random_state *random);

/* A slot's place among the experts at hand, or -1. With no ids, it is 0. */
int64_t mixture_expert(const problem *posed, const mixture *sum, int64_t key, int64_t slot);

/* All but the experts' outputs. */
tks_combine_args mixture_arguments(const mixture *sum, const binding *where);

/* One output's exact sum. */
typedef struct total {
    double value;
    double magnitudes; /* of its terms */
    double allowance;  /* for errors in the terms */
} total;

/* A token's totals before any slot, for the caller to free. */
total *mixture_start_totals(const problem *posed, const mixture *sum, int64_t row);

void mixture_describe(const problem *posed, const mixture *sum, char *text, size_t capacity);

#endif
