/* The checked form in which every back end gets the rotary embedding. */
#ifndef TKS_CORE_ROPE_H
#define TKS_CORE_ROPE_H

#include "core/attention.h"

#define TKS_TURNS_PER_RADIAN 0.15915494309189535

/* The queries, or the keys. */
typedef struct tks_rope_side {
    tks_heads from, to; /* the latter's data may be null for the keys */
    const void *weight;
    int32_t heads;
} tks_rope_side;

typedef struct tks_rope_job {
    tks_rope_side q, keys;
    tks_append_job append; /* its `slots` are null without a cache, and its `keys` go unused */
    const void *positions;
    const float *frequencies;
    int32_t tokens, dim, rotary_dim;
    tks_type type, weight_type, positions_type;
    float scale, epsilon, weight_offset;
    bool is_interleaved;
} tks_rope_job;

#endif
