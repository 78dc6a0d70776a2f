/* The list of an operation's cases. It is the same for every seed, device and level of effort, so a
 * case's place in it names the case. */
#ifndef TKS_CLI_CHECK_PLAN_H
#define TKS_CLI_CHECK_PLAN_H

#include "cli.h"

typedef enum case_style {
    STYLE_SAMPLE,      /* a few calls with random batch sizes and layouts */
    STYLE_ONE_ROW,     /* a row so long that two calls must do */
    STYLE_KINDS,       /* as STYLE_SAMPLE, on every kind of row however wide */
    STYLE_BATCHES,     /* every batch size of the ladder */
    STYLE_ALIGNMENTS,  /* every element alignment */
    STYLE_CHAIN,       /* calls that feed each other with no wait between */
    STYLE_TOKENS,      /* 1 row, and one batch each of up to 4, 8, 16 and 40 */
    STYLE_TOKEN_COUNTS /* every batch size up to 17, and then 32 and 33 */
} case_style;

/* Of attention. What is 0 is drawn at random. */
typedef struct head_shape {
    int32_t key_dim, value_dim, kv_heads, group, tokens, span;
} head_shape;

typedef struct planned_case {
    case_style style;
    tks_type type;
    int64_t width, k; /* k is 0 where the operation has none */
    bool is_quick;    /* part of --quick */
    bool needs_cpu;   /* as the interface promises it of no other device */
    int64_t outputs;  /* the rows of its weights, whose type `type` then is */
    unsigned options; /* the operation's own */
    head_shape heads;
} planned_case;

typedef struct plan {
    planned_case *cases;
    int64_t count, capacity;
} plan;

enum { TYPES = 3, MAX_RUNGS = 160 };

/* f32, bf16 and f16, round and round. */
tks_type plan_type(int64_t turn);

void plan_add(plan *cases, planned_case added);

/* A size next to which a kernel may change its method. */
typedef struct rung {
    int64_t size;
    bool is_quick; /* a power of two, or one more */
} rung;

/* Lists 2^n and 3 * 2^n, each with its two neighbours, from 1 to `limit`. Returns the count. */
int plan_ladder(rung rungs[MAX_RUNGS], int64_t limit);

/* Lists every rung up to the largest vocabulary, `turns` times while rows are cheap. */
void plan_vocabulary_ladder(plan *cases, int turns);

typedef struct plan_shape {
    int64_t vocab, k;
    bool is_quick;
} plan_shape;

/* Lists each shape in the styles from STYLE_KINDS on, in every type unless its rows are costly. */
void plan_styles(plan *cases, const plan_shape *shapes, int64_t count);

#endif
