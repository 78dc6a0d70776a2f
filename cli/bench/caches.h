/* A layer's cache and its queries on the device, in enough copies that no call finds its own in a
 * processor's cache.
 *
 * Keys and values repeat a prime number of distinct rows, so a cache of any size is made by a few
 * copies on the device, and solved by counting. All copies hold the same, and must give the same
 * bits. Where the queries see only part of a dense cache, further copies lie in the rest of it. */
#ifndef TKS_CLI_BENCH_CACHES_H
#define TKS_CLI_BENCH_CACHES_H

#include "bench/rotation.h"

enum { DISTINCT_KV_ROWS = 131 };
enum { KEYS, VALUES, SIDES };

typedef struct attention_shape {
    int64_t batch, tokens, heads, kv_heads, dims[SIDES];
    int64_t length;   /* of every sequence */
    int64_t capacity; /* 0 for as little as will do */
    int64_t window;   /* 0 for none */
    int64_t page;     /* slots in a page; 0 for a dense cache */
    bool is_ring, is_head_major;
    tks_type type, float_type; /* of the cache; of the queries and outputs */
} attention_shape;

/* Of one side, what a call's queries see between them. */
size_t shape_seen_bytes(const attention_shape *shape, int side);

/* The ways to an output, each with memory of its own. */
typedef enum attention_way { FUSED, STAGED, WAYS } attention_way;

typedef struct cache_side {
    size_t row_bytes;
    size_t offset; /* in the rotation's memory */
    float *rows;   /* what the distinct rows stand for */
} cache_side;

typedef struct cache_rotation {
    target *on;
    attention_shape shape; /* with its capacity filled in */
    int64_t copies;

    int64_t pages, page_slots, table_width;
    int32_t *table; /* on the host; null for a dense cache */
    /* In rows. The contents repeat after a `period`. A bank's copies start that far apart. */
    int64_t period, bank_rows, bank_copies;
    cache_side sides[SIDES];
    tks_buffer *memory;

    float *q;           /* on the host */
    tks_buffer *inputs; /* for each copy its queries, lengths and page table */
    size_t input_bytes, lengths_offset, table_offset;
    tks_buffer *outputs[WAYS]; /* for each copy its output and log-sum-exp */
    size_t output_bytes, lse_offset;
    /* All calls share these two, as an engine's layers would. */
    tks_buffer *scores, *probs;
} cache_rotation;

/* The copies needed for calls that each read `bytes` of the cache, up to `limit`. */
int64_t caches_needed(const target *on, const attention_shape *shape, size_t bytes, int64_t limit);

/* Dies, naming the case, if the copies cannot fit on the device. */
cache_rotation caches_create(target *on, const char *name, attention_shape shape, int64_t copies,
                             bool with_stages);
void caches_destroy(cache_rotation *caches);

tks_kv_cache caches_describe(const cache_rotation *caches, int64_t copy);

/* Which of the distinct rows a position that is seen holds. */
int caches_distinct_row(const cache_rotation *caches, int64_t sequence, int64_t kv_head,
                        int64_t position);

static inline int64_t shape_queries(const attention_shape *shape) {
    return shape->batch * shape->tokens * shape->heads;
}

/* The first position that a token sees. */
static inline int64_t shape_first_seen(const attention_shape *shape, int64_t token) {
    const int64_t end = shape->length - shape->tokens + token + 1;
    return shape->window && end > shape->window ? end - shape->window : 0;
}

/* Sets the strides of [pages, kv_heads, page_slots, dim]. */
void cache_make_head_major(tks_kv_cache *cache);

#endif
