/* Routing as a problem: a distinct row is a token, and the width is the number of experts. */
#ifndef TKS_CLI_CHECK_ROUTE_H
#define TKS_CLI_CHECK_ROUTE_H

#include "check/problem.h"

enum { ROUTE_BIAS = LOGITS_ARRAY + 1, ROUTE_EXPERT_SCALES, ROUTE_INDICES, ROUTE_WEIGHTS };

/* A problem's own state. */
typedef struct router {
    tks_score_function score;
    int64_t groups, top_groups;
    tks_group_score group_score;
    float scale;
} router;

void route_plan(plan *cases);
problem route_pose_planned(const planned_case *planned, bool quick, random_state *random);

bool route_judge(const problem *posed, int array, const outcome *made, verdict *result);

extern const operation route_operation;

#endif
