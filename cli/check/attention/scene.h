/* A problem of attention or of one of its stages: options, a few distinct sequences, and what each
 * of their queries should give. It says nothing about how a call batches or stores them. */
#ifndef TKS_CLI_CHECK_ATTENTION_SCENE_H
#define TKS_CLI_CHECK_ATTENTION_SCENE_H

#include "check/attention/record.h"
#include "check/attention/storage.h"

enum { MAX_SEQUENCES = 24 };

/* STAGE_ALL is scores, softmax and apply in a row. */
typedef enum stage { STAGE_FUSED, STAGE_SCORES, STAGE_APPLY, STAGE_ALL } stage;

typedef enum flaw_place { FLAW_NONE, FLAW_QUERY, FLAW_KEY, FLAW_VALUE } flaw_place;

/* One element that is NaN, infinite or above 1e30. For apply, a query is its probabilities. */
typedef struct flaw {
    flaw_place place;
    float value;
    int32_t token, head; /* its KV head is that of `head` */
    int32_t position;
} flaw;

/* The positions from `first` up to `end`. */
typedef struct span {
    int32_t first, end;
} span;

typedef struct sequence {
    int32_t length;
    int32_t first;  /* the earliest position that a query sees, where the rows below start */
    uint64_t holes; /* the seed of its missing pages; 0 for none */
    flaw spoiled;
    char label[112];
    unsigned char *rows[2];   /* keys and values: [length - first, kv_heads, bytes], or null */
    void *queries;            /* [tokens, heads, key_dim], or probabilities for [length - first] */
    const char **query_kinds; /* [tokens, heads] */
    estimate *results;        /* [tokens, heads, scene_result_width] */
    estimate *lses;           /* [tokens, heads] */
} sequence;

typedef struct scene {
    stage computes;
    head_shape shape; /* every sequence has `tokens`, of which a call may take any run */
    int32_t heads;
    tks_type cache_type, q_type, out_type;
    size_t row_bytes[2];
    int64_t values_at; /* in the keys, or -1 */
    int32_t window;
    bool is_causal;
    bool is_far;  /* lengths are so great that only a ring holds them */
    bool appends; /* tks_kv_append writes the new tokens just before */
    float scale, softcap;
    float *sinks;
    int32_t hole_slots; /* pages go missing in runs of this many positions; 0 for never */
    int count;
    sequence sequences[MAX_SEQUENCES]; /* the first is the longest, and the second very short */
} scene;

/* Fills a sequence that has its length. Unless it is awkward, all is about a standard normal. */
void scene_draw_sequence(const scene *all, sequence *one, bool is_awkward, flaw_place place,
                         random_state *random);

void scene_plan(plan *cases, stage computes);
problem scene_pose(const operation *op, const planned_case *planned, bool quick,
                   random_state *random);
void scene_describe(const problem *posed, char *text, size_t capacity);
void scene_release(problem *posed);
void scene_solve(problem *posed, target *reference);

static inline double scene_scale(const scene *all) {
    return all->scale == TKS_ATTENTION_DEFAULT_SCALE ? 1 / sqrt(all->shape.key_dim) : all->scale;
}

static inline span scene_seen(const scene *all, const sequence *one, int32_t token) {
    int32_t end = one->length - (all->is_causal ? all->shape.tokens - 1 - token : 0);
    if (end < 0) end = 0;
    return (span){all->window && end > all->window ? end - all->window : 0, end};
}

static inline bool span_holds(span range, int32_t position) {
    return position >= range.first && position < range.end;
}

static inline bool scene_hides(const scene *all, const sequence *one, int32_t position) {
    if (!one->holes) return false;
    random_state run = random_stream(one->holes, (uint64_t)(position / all->hole_slots));
    return random_below(&run, 4) <= (int64_t)(one->holes % 4);
}

static inline int64_t sequence_span(const sequence *one) { return one->length - one->first; }

static inline int64_t scene_result_width(const scene *all, const sequence *one) {
    return all->computes == STAGE_SCORES ? sequence_span(one) : all->shape.value_dim;
}

/* `side` is CACHE_KEYS or CACHE_VALUES. */
static inline unsigned char *scene_row(const scene *all, const sequence *one, int side,
                                       int32_t position, int32_t kv_head) {
    const size_t row = (size_t)(position - one->first) * (size_t)all->shape.kv_heads + kv_head;
    if (side == CACHE_KEYS || all->values_at < 0)
        return one->rows[side] + row * all->row_bytes[side];
    return one->rows[CACHE_KEYS] + row * all->row_bytes[CACHE_KEYS] +
           blocks_bytes(all->cache_type, all->values_at);
}

/* Whether keys or values are read, and have memory of their own. */
static inline bool scene_stores(const scene *all, int side) {
    if (side == CACHE_KEYS) return all->computes != STAGE_APPLY;
    return all->computes != STAGE_SCORES && all->values_at < 0;
}

#endif
