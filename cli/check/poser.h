/* Poses cases ahead of their turn, on threads of their own: drawing the rows and computing the
 * reference's results takes longer than all else, and a GPU would sit idle through it. */
#ifndef TKS_CLI_CHECK_POSER_H
#define TKS_CLI_CHECK_POSER_H

#include "check/plan.h"
#include "check/problem.h"

typedef struct posed_case {
    int64_t number; /* its place in the plan */
    case_style style;
    problem posed;       /* for the caller to destroy */
    random_state random; /* for the layouts */
} posed_case;

typedef struct selection {
    int64_t seed;
    bool quick;
    const bool *is_wanted; /* for each case of the plan */
} selection;

typedef struct poser poser;

/* `cases` and `is_wanted` must outlive the poser. */
poser *poser_start(const operation *op, const plan *cases, selection wanted);

/* Gives the selected cases in the plan's order; false when there are no more. */
bool poser_next(poser *ahead, posed_case *next);

void poser_stop(poser *ahead);

#endif
