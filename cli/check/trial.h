/* One call of a case on a device: lays it out, makes it, and verifies all that it wrote. Each
 * function returns false at a fault, with the subject's reason. */
#ifndef TKS_CLI_CHECK_TRIAL_H
#define TKS_CLI_CHECK_TRIAL_H

#include "check/arena.h"
#include "check/ledger.h"
#include "check/packer.h"

typedef struct trial {
    subject *tested;
    const problem *posed;
    random_state random;
    /* What one call may cost: bytes of operands to move and compare, and logits to go through. */
    int64_t max_bytes, max_logits;
    bool spares_draws; /* of all wide rows but the first */
    ledger seen;
    packed held;
} trial;

bool trial_call(trial *run, arena layout, const variant *way, bool as_graph);

/* Calls the problem's twin in the ordinary way. */
bool trial_call_twin(trial *run, arena layout);

/* Passes the layout's arrays but no rows, so nothing may be written. */
bool trial_call_empty(trial *run, arena layout);

#endif
