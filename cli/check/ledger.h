/* Remembers each distinct row's first result. That one is judged against the reference; every later
 * one must have the same bits, which is both stricter and far cheaper. */
#ifndef TKS_CLI_CHECK_LEDGER_H
#define TKS_CLI_CHECK_LEDGER_H

#include "check/problem.h"

typedef struct ledger {
    const problem *posed;
    unsigned char *results[MAX_ARRAYS];
    int64_t *batches[MAX_ARRAYS]; /* the size of the batch that each came from; 0 for none yet */
} ledger;

ledger ledger_create(const problem *posed);
void ledger_destroy(ledger *seen);

/* Whether `got`, from a batch of the given size, is right as one distinct row of one output. */
bool ledger_verify(ledger *seen, int array, int64_t row, const void *got, int64_t batch,
                   verdict *result);

#endif
