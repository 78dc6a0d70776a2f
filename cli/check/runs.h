/* Runs one case on one device. Each returns false at the first fault, with the subject's reason. */
#ifndef TKS_CLI_CHECK_RUNS_H
#define TKS_CLI_CHECK_RUNS_H

#include "check/plan.h"
#include "check/problem.h"
#include "check/subject.h"

/* Puts the problem's rows into batches of several sizes and layouts. A row's first result must be
 * within budget of the reference's, and every later one must have the same bits as the first. */
bool run_batches(subject *tested, const problem *posed, case_style style, bool quick,
                 random_state random);

/* Queues calls that read and overwrite each other's operands, and share a workspace. With no wait
 * between them, and from a graph, they must give the same bits as with a wait after each. */
bool run_chain(subject *tested, const problem *posed, bool quick, random_state random);

#endif
