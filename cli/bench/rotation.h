/* A case's operands on the device, in enough copies (slots) that no call finds its own in a cache.
 * Slot after slot, the rows repeat the problem's distinct rows in turn.
 *
 * Calls go round the slots, and mostly there is one for each. But routing has only one slot for all
 * of them, and an expert layer uses each slot once on every copy of its stacks. */
#ifndef TKS_CLI_BENCH_ROTATION_H
#define TKS_CLI_BENCH_ROTATION_H

#include "bench/cases.h"

typedef struct rotation {
    target *on;
    const bench_case *timed;
    const problem *posed;
    int64_t count;   /* of slots */
    int64_t repeats; /* successive calls that use one slot */
    int64_t calls;   /* in a whole turn */
    /* A slot's inputs lie together, so that one call of the floor reads several. */
    tks_buffer *inputs;
    size_t input_bytes, input_offsets[MAX_ARRAYS];
    tks_buffer *outputs[MAX_ARRAYS];
    size_t output_bytes[MAX_ARRAYS]; /* of a slot; 0 for an array that is not used */
    tks_buffer *spare;
    /* One set of stacks for each repeat. Each slot has its own expert of them, unless the operation
     * gathers rows or picks experts. */
    tks_weights *(*weights)[MAX_MATRICES];
    /* What they were packed from, and then the floor's memory if that is not the inputs. */
    tks_buffer *source;
    size_t floor_bytes; /* that the floor moves in a call */
} rotation;

enum { ROTATION_BYTES = 200 << 20, WINDOW_BYTES = 4 << 20 };

/* At least ROTATION_BYTES. A server's cache may hold that many, but never a model's weights. */
size_t bytes_beyond_caches(const target *on);

/* Dies, naming a case, unless that much fits on the device. */
void require_memory(const target *on, const char *name, double bytes);

static inline size_t round_up(size_t bytes, size_t unit) {
    return (bytes + unit - 1) / unit * unit;
}

/* A few megabytes of a buffer, on the host. */
typedef struct window {
    char *bytes;
    size_t start, end;
} window;

/* Sizes the slots, for at most `max_calls` in a turn. Dies if they cannot fit on the device. */
rotation rotation_plan(target *on, const bench_case *timed, const problem *posed,
                       int64_t max_calls);

/* Allocates the slots and the workspace, fills in the inputs, and packs the weights. */
void rotation_fill(rotation *slots);
void rotation_destroy(rotation *slots);

/* One call's inputs, and the outputs whose bits are set. */
binding rotation_binding(const rotation *slots, int64_t call, unsigned outputs);

/* The operation itself, and the floor for as many bytes. */
tks_status rotation_run_operation(const rotation *slots, int64_t call);
tks_status rotation_run_floor(const tks_exec *exec, const rotation *slots, int64_t call);

/* Queues a read of that many bytes, or with an `output` a copy. */
tks_status run_floor(const tks_exec *exec, const void *input, void *output, size_t bytes);

/* The floor may need fewer calls for a turn. */
int64_t rotation_floor_calls(const rotation *slots);

/* Checks every row of every slot that the operation, or its naive form, has written. */
bool rotation_verify(const rotation *slots, bool is_naive, verdict *result);

#endif
