/* What `check` prints, as text or as JSON. */
#ifndef TKS_CLI_CHECK_REPORT_H
#define TKS_CLI_CHECK_REPORT_H

#include "check/problem.h"

/* The subject's latest call failed, in the case that `repeat_command` runs. */
void report_failure(bool json, const subject *tested, const problem *posed, int64_t number,
                    const char *repeat_command);

/* The subject's record for an operation. */
void report_summary(bool json, const operation *op, const subject *tested, int64_t seed);

/* In place of that, where the subject lacks what every case needs. */
void report_unsupported(bool json, const operation *op, const subject *tested, const char *reason);

#endif
