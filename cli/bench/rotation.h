/* A case's operands on the device, in enough copies (slots) that no call finds its own in a cache.
 * Slot after slot, the rows repeat the problem's distinct rows in turn. */
#ifndef TKS_CLI_BENCH_ROTATION_H
#define TKS_CLI_BENCH_ROTATION_H

#include "bench/cases.h"

typedef struct rotation {
    target *on;
    const bench_case *timed;
    const problem *posed;
    int64_t count; /* of slots */
    /* A slot's inputs lie together, so that one call of the floor reads several. */
    tks_buffer *inputs;
    size_t input_bytes, input_offsets[MAX_ARRAYS];
    tks_buffer *outputs[MAX_ARRAYS];
    size_t output_bytes[MAX_ARRAYS]; /* of a slot; 0 for an array that is not used */
    tks_buffer *spare;
    /* Each slot has its own expert of these stacks, unless the operation gathers rows. */
    tks_weights *weights[MAX_MATRICES];
    /* What they were packed from, and then the floor's memory if that is not the inputs. */
    tks_buffer *source;
    size_t floor_bytes; /* that the floor moves in a call */
} rotation;

/* Sizes the slots, at most `max_count` of them. Dies if they cannot fit on the device. */
rotation rotation_plan(target *on, const bench_case *timed, const problem *posed,
                       int64_t max_count);

/* Allocates the slots and the workspace, fills in the inputs, and packs the weights. */
void rotation_fill(rotation *slots);
void rotation_destroy(rotation *slots);

/* One slot's inputs, and the outputs whose bits are set. */
binding rotation_binding(const rotation *slots, int64_t slot, unsigned outputs);

/* The operation itself, and the floor for as many bytes. */
tks_status rotation_run_operation(const rotation *slots, int64_t slot);
tks_status rotation_run_floor(const rotation *slots, int64_t slot);

/* Checks every row of every slot that the operation, or its naive form, has written. */
bool rotation_verify(const rotation *slots, bool is_naive, verdict *result);

#endif
