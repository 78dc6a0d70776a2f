/* Attention's two products, for the queries of one KV head and a step of positions. */
#ifndef TKS_CPU_ATTENTION_TILES_H
#define TKS_CPU_ATTENTION_TILES_H

#include "core/attention.h"
#include "cpu/simd.h"

enum {
    LEAF = 64, /* positions that share a maximum. It is part of the arithmetic, as STEP is not. */
    STEP = 16,
    TILE_QUERIES = 4 /* that share a row's conversion to f32 */
};

/* Rows of f32 that the products read: a query, padded with zeros, and its scores or weights. */
typedef float query_row[TKS_MAX_HEAD_DIM];
typedef float leaf_row[LEAF];

/* STEP keys or values. Each lies `offset` bytes past its pointer. */
typedef struct step_rows {
    const char *const *starts;
    int64_t offset;
} step_rows;

/* Where prefetching has got to in a later step, whose rows each run from `first` to `end`. It goes
 * in the order of memory, which is faster than the order in which the tiles read. */
typedef struct step_cursor {
    const char *const *starts;
    int64_t first, end;
    int64_t row, at;
} step_cursor;

typedef struct kv_step {
    step_rows rows;
    step_cursor ahead;
    tks_type type;
    int64_t dim, queries;
    int64_t pace;        /* see pace_of */
    query_row *expanded; /* scratch for STEP rows */
} kv_step;

INLINE int64_t padded(int64_t dim) { return divide_up(dim, LANES) * LANES; }

/* The bytes of a row to prefetch for every 32 columns that a tile takes. The tiles of a step share
 * that work, so that memory never idles. */
INLINE int64_t pace_of(const tks_kv_side *side, int64_t queries) {
    const int64_t tiles = queries / TILE_QUERIES + __builtin_popcountll(queries % TILE_QUERIES);
    return divide_up((int64_t)side->row_bytes * 32, side->dim * tiles);
}

/* scores[query][first + i] = dot(q[query], row i) */
void PER_ISA(dot_keys)(const kv_step *step, query_row *q, leaf_row *scores, int64_t first);

/* Adds weights[query][first + i] * row i, in order of i, to each query's padded(dim) sums, or with
 * `is_fresh` to zeros in their place. */
void PER_ISA(add_values)(const kv_step *step, leaf_row *weights, int64_t first, bool is_fresh,
                         float *sums);

#endif
