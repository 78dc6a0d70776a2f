/* Makes one call on operands of any shape: lays them out between guards, runs it directly, from a
 * graph or in a chain, and finds any byte that changed but should not have. */
#ifndef TKS_CLI_CHECK_ATTENTION_RIG_H
#define TKS_CLI_CHECK_ATTENTION_RIG_H

#include "check/attention/operand.h"

enum { MAX_OPERANDS = 16 };

typedef enum manner {
    MANNER_PLAIN, /* dense operands and default settings */
    MANNER_ANY,   /* any layout and variant, and now and then a graph that is replayed */
    MANNER_CHAIN  /* with waits; then between copies with none, directly and from a graph */
} manner;

typedef struct rig {
    subject *tested;
    random_state *random;
    manner how;
    tidiness tidy;
    unsigned char poison; /* NaN or huge as a float, and out of range as an index */
    operand operands[MAX_OPERANDS];
    size_t end;   /* of the operands so far */
    char *memory; /* null while the workspace is being sized */
} rig;

/* What the rig needs to know about a call. Each function gets the `call` of rig_run. */
typedef struct script {
    int steps;
    tks_status (*workspace)(const void *call, const tks_device *device, size_t *bytes);
    tks_status (*launch)(const void *call, const tks_exec *exec, int step);
    /* Writes the inputs over the poison. A graph has a second round, for other inputs. */
    void (*fill)(void *call, int round);
    /* Claims and judges every row that the call should write. */
    bool (*judge)(void *call);
} script;

rig rig_create(subject *tested, manner how, random_state *random);

void rig_add(rig *stand, int index, operand array);
void rig_add_dense(rig *stand, int index, operand array);

static inline bool rig_has(const rig *stand, int index) { return stand->operands[index].name; }

/* On the device; null for an operand that was not added. */
void *rig_address(const rig *stand, int index);

/* A row in the image that is sent. */
static inline void *rig_input(const rig *stand, int index, int64_t i, int64_t j, int64_t k) {
    return stand->tested->sent + operand_offset(&stand->operands[index], i, j, k);
}

/* Sets an element of an operand of int32 or int64 with no axes. */
void rig_set_id(const rig *stand, int index, int64_t element, int64_t value);

/* A row in the image that was received, which from now on may differ from what was sent. */
const void *rig_claim(const rig *stand, int index, int64_t i, int64_t j, int64_t k);

/* Adds to the subject's description of the call. False at a fault, with the subject's reason. */
bool rig_run(rig *stand, const script *steps, void *call);

#endif
