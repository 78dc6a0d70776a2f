/* Lays out one call's operands in a subject's memory, with guard bytes around each, and afterwards
 * finds any byte that changed but should not have. */
#ifndef TKS_CLI_CHECK_ARENA_H
#define TKS_CLI_CHECK_ARENA_H

#include "check/problem.h"
#include "check/subject.h"

enum { GUARD_BYTES = 4096 };

typedef struct placement {
    bool is_present;
    int64_t skew;   /* elements past a multiple of 256 bytes */
    int64_t stride; /* in elements, or TKS_DENSE */
    /* Set by arena_arrange: */
    size_t first_line; /* byte offset */
    int64_t step;      /* bytes from line to line */
} placement;

typedef struct arena {
    const problem *posed;
    int64_t rows;
    /* The batch holds the keys in turn from this one, or only the draws of this one's row. */
    int64_t first_key;
    bool repeats_one_row, as_scalars;
    bool in_place;
    /* Fills guards, padding, outputs and scratch. As a logit it is NaN or huge, and as an index out
     * of range, so a stray read shows, and so does a missing write. */
    unsigned char poison;
    placement places[MAX_ARRAYS];
    size_t workspace_bytes;
    /* Set by arena_arrange: */
    size_t workspace, bytes;
    byte_gap scratch;
} arena;

/* The next multiple of 256 that leaves room for a guard after `offset`. */
static inline size_t past_guard(size_t offset) { return (offset + GUARD_BYTES + 255) / 256 * 256; }

/* Gives every array and the workspace an offset. */
void arena_arrange(arena *layout);

/* The arrays' addresses in `memory`; with no memory, just the shape. */
binding arena_binding(const arena *layout, char *memory);

int64_t arena_key(const arena *layout, int64_t row);
size_t arena_line_offset(const arena *layout, int array, int64_t line);

/* Writes what the memory holds before the call. */
void arena_fill(const arena *layout, unsigned char *image);

/* Whether only outputs and scratch differ between what was sent and what was received. */
bool arena_is_intact(const arena *layout, subject *tested);

/* How many of a workspace's first bytes are counters, which are zero between calls. */
size_t workspace_counter_bytes(size_t workspace_bytes);

/* The part of a workspace, if any, that need not travel to the host and back. */
byte_gap workspace_bulk(size_t offset, size_t workspace_bytes);

#endif
