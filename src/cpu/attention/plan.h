/* How attention is shared among threads. Nothing here changes a result's bits. */
#ifndef TKS_CPU_ATTENTION_PLAN_H
#define TKS_CPU_ATTENTION_PLAN_H

#include <stdatomic.h>

#include "core/device.h"
#include "cpu/attention/band.h"

/* The tree over all of a band's leaves. Threads divide it at multiples of 2^piece_shift leaves,
 * and each such piece has a slot, through which the subtrees that begin there are handed over. */
typedef struct band_tree {
    int64_t first_leaf, end_leaf;
    int piece_shift;
    size_t partial_bytes;
    char *own;             /* this thread's partials: one for the root, and one for each level */
    char *slots;           /* partials, from the first piece on */
    atomic_bool *arrivals; /* by slot, all false at first */
} band_tree;

typedef void (*band_task)(band *of, const band_tree *tree);

/* Calls `task` for shares that cover every band's leaves, of which it has at least one. */
void PER_ISA(run_bands)(const tks_exec *exec, const tks_attention_job *job, stage_set stages,
                        band_task task);

#endif
