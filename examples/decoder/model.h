/* A model's weights on the device. Nothing here changes once it is loaded. */
#ifndef DECODER_MODEL_H
#define DECODER_MODEL_H

#include "source.h"

/* One with no rows is absent. */
typedef struct matrix {
    const tks_weights *weights;
    const float *bias; /* or null */
    int64_t rows;
    size_t bytes; /* in the file */
    tks_type type;
} matrix;

/* What an architecture lacks is null. */
typedef struct layer {
    /* Queries, keys and values. Neighbours of one type are joined, so that one launch serves them.
     */
    matrix qkv[3];
    matrix output, router, gate, up, down; /* with a router, the last three are stacks */
    const float *attention_norm, *q_norm, *k_norm, *post_attention_norm;
    const float *ffn_norm, *post_ffn_norm;
} layer;

typedef struct model {
    config shape;
    matrix embeddings, logits;
    layer layers[MAX_LAYERS];
    const float *final_norm;
    const float *frequencies[2]; /* of global layers, and of local ones */
} model;

/* Why a device cannot run a model. Empty if it can. */
typedef struct obstacle {
    char text[512];
} obstacle;

/* Checks every tensor, that the device has what they need, and that `other_bytes` fit beside them,
 * before it loads any. Returns null if there is an obstacle. The caller frees the result. */
model *model_load(machine *on, source *from, double other_bytes, obstacle *found);

#endif
