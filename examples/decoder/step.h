/* The forward pass. All that changes from token to token lives on the device, so one recording of a
 * step serves a whole generation. */
#ifndef DECODER_STEP_H
#define DECODER_STEP_H

#include "model.h"

/* A product reads its weights once for this many rows, be they one prompt's or many sequences'. */
enum { MAX_ROWS = 16, MAX_SEQUENCES = MAX_ROWS, HISTORY = 16 };

typedef struct settings {
    int64_t sequences, context;
    tks_type cache_type;
    tks_activation activation;
    float temperature, top_p, min_p;
    int64_t top_k;
    uint64_t seed; /* of the first sequence; the next has the next */
} settings;

/* On the device. */
typedef struct state {
    /* The host writes these two ahead of a prompt's pass. Sampling overwrites the tokens. */
    int32_t tokens[MAX_ROWS];
    int32_t query_offsets[MAX_SEQUENCES + 1];

    int32_t lengths[MAX_SEQUENCES];
    int32_t positions[MAX_ROWS];
    int32_t slots[2][MAX_ROWS]; /* in the global layers' caches, and in the local ones' rings */
    int32_t expert_ids[MAX_ROWS * TKS_ROUTE_MAX_K];
    float expert_weights[MAX_ROWS * TKS_ROUTE_MAX_K];

    uint64_t seeds[MAX_SEQUENCES], draws[MAX_SEQUENCES];
    int32_t history[MAX_SEQUENCES][HISTORY]; /* a ring of the latest tokens drawn */
    int32_t history_lengths[MAX_SEQUENCES];
} state;

typedef struct engine {
    machine *on;
    const model *net;
    settings with;
    tks_buffer *state, *logits; /* the latter is [MAX_ROWS, vocab] */
    tks_buffer *cache_memory[MAX_LAYERS];
    tks_kv_cache caches[MAX_LAYERS];
    /* Each has MAX_ROWS rows. `hidden` is the residual stream. */
    float *hidden, *normed, *qkv, *attended, *gated, *branch, *router_logits;
} engine;

/* The parts of a step, in order. */
typedef enum operation {
    ADVANCE,
    EMBED,
    NORM,
    QKV,
    ROPE,
    ATTENTION,
    OUTPUT,
    GATE_UP,
    DOWN,
    ROUTE,
    EXPERTS,
    LOGITS,
    SAMPLE,
    OPERATIONS
} operation;

enum { WHOLE_STEP = (1 << OPERATIONS) - 1 };

/* What one pass over the weights takes in. */
typedef struct pass {
    int64_t rows, most_tokens; /* of all sequences, and of any one */
    bool is_ragged;            /* `query_offsets` says whose rows they are; else each has one */
    unsigned operations;       /* a bit for each that is run */
} pass;

/* Of a token's keys in one layer; of all the keys that a layer has room for; and of every cache. */
size_t cache_slot_bytes(const config *shape, const settings *with);
size_t cache_side_bytes(const config *shape, const settings *with, int index);
double cache_bytes(const config *shape, const settings *with);

/* The caller frees the result. */
engine *engine_create(machine *on, const model *net, settings with);

void engine_run(const engine *self, pass input);

/* Records a step in which every sequence takes one token. */
tks_graph *engine_record(const engine *self, unsigned operations);

#endif
