/* A band is the queries that go through the cache together: those of one sequence on neighbouring
 * KV heads, whose rows usually lie side by side, or some of those on one head. */
#ifndef TKS_CPU_ATTENTION_BAND_H
#define TKS_CPU_ATTENTION_BAND_H

#include "cpu/attention/tiles.h"

enum { BAND_QUERIES = 64 };

typedef enum stage_set { SCORES = 1, APPLY = 2, FUSED = SCORES | APPLY } stage_set;

/* A band's results over some leaves. A query that saw nothing has a top of -inf, and zeros. */
typedef struct partial_sums {
    float tops[BAND_QUERIES];   /* the greatest scores, which the rest is relative to */
    float totals[BAND_QUERIES]; /* of the weights */
    float sums[];               /* [queries, padded(value_dim)] */
} partial_sums;

/* A thread's own. */
typedef struct band_scratch {
    leaf_row weights[BAND_QUERIES];
    query_row expanded[STEP];
    query_row q[];
} band_scratch;

typedef struct band_query {
    int32_t row, head;
    tks_span seen;
} band_query;

/* Where a leaf's keys and values lie. A position that is absent, as no query sees it or it has no
 * page, repeats a row that is present. So the tiles need no masks, and read nothing unseen. */
typedef struct leaf_rows {
    int64_t leaf;
    uint64_t present;
    const char *keys[LEAF], *values[LEAF];
} leaf_rows;

typedef struct band {
    const tks_attention_job *job;
    stage_set stages;
    band_scratch *scratch;
    int32_t sequence;
    int64_t first_head, heads; /* of the cache */
    int64_t head_queries, queries;
    tks_span seen;
    int64_t first_leaf, end_leaf; /* this thread's share, which it takes in order */
    band_query each[BAND_QUERIES];
    leaf_rows rows[2]; /* of this leaf and the next, by parity */
} band;

/* Comes before the band's first leaf. */
void PER_ISA(begin_band)(band *of);

/* Writes the leaf's scores, for that stage alone, or else its partial results. */
void PER_ISA(score_leaf)(band *of, int64_t leaf);
void PER_ISA(sum_leaf)(band *of, int64_t leaf, partial_sums *to);

INLINE float *floats_of(const tks_heads *array, const band_query *query) {
    return (float *)array->data + tks_head_start(array, query->row, query->head);
}

#endif
