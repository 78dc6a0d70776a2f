/* Packs a problem's matrices for a subject, each time in another of the ways that a caller can, and
 * checks what packing itself promises: the size, the description, and no write out of bounds. */
#ifndef TKS_CLI_CHECK_PACKER_H
#define TKS_CLI_CHECK_PACKER_H

#include "check/problem.h"
#include "check/subject.h"

/* A problem's matrices on one device. */
typedef struct packed {
    tks_weights *weights[MAX_MATRICES];
    tks_buffer *memory[MAX_MATRICES]; /* null where the library allocated */
    char how[MAX_MATRICES][112];
} packed;

/* Uses the subject's memory, whose contents are lost. Destroy the result even if this fails. */
bool packed_create(packed *held, subject *tested, const problem *posed, random_state *random);
void packed_bind(const packed *held, binding *where);
void packed_describe(const packed *held, subject *tested);
void packed_destroy(packed *held);

#endif
