/* One call of attention or of its stages: a scene, a roster and a rig brought together. */
#ifndef TKS_CLI_CHECK_ATTENTION_CALL_H
#define TKS_CLI_CHECK_ATTENTION_CALL_H

#include "check/attention/roster.h"

enum { QUERIES = CACHE_OPERANDS, SCORES, OUT, LSE, LENGTHS, OFFSETS, PAGE_TABLE, SINKS };

/* What a scene's calls have given so far, by sequence and then by token * heads + head. */
typedef struct history {
    record results[MAX_SEQUENCES], lses[MAX_SEQUENCES];
} history;

typedef struct scene_call {
    const scene *all;
    roster line;
    rig stand;
    history *seen;
    const char *name; /* lives as long as `seen` */
} scene_call;

/* Adds the operands to the rig, and runs it. */
bool call_run(scene_call *call);

/* A script's `fill` and `judge`. */
void call_fill(void *opaque, int round);
bool call_judge(void *opaque);

/* Puts into the image that was sent what tks_kv_append should have written. */
void call_expect_appended(const scene_call *call);

#endif
