/* What `bench` can time: each operation's named cases, and shapes in the same notation. */
#ifndef TKS_CLI_BENCH_CASES_H
#define TKS_CLI_BENCH_CASES_H

#include "check/problem.h"

struct rotation;
struct stopwatch;
struct timing;

/* The oracle holds some hundred rows of a matrix as floats. */
enum { MAX_WEIGHTS_WIDTH = 1 << 20 };

/* What a case's name can set, in the order of its spelling: k50-p0.9-mask. */
typedef enum term {
    TERM_FF,
    FIRST_SETTING, /* a slash comes between */
    TERM_EXPERTS = FIRST_SETTING,
    TERM_K,
    TERM_P,
    TERM_M,
    TERM_T,
    TERM_MASK,
    TERM_BIAS,
    TERM_HISTORY,
    TERM_SHARDS,
    TERM_TOKENS,
    TERM_HEADS,
    TERM_KV_HEADS,
    TERM_KEY_DIM,
    TERM_VALUE_DIM,
    TERM_PARTS,
    FIRST_SUFFIX, /* these follow the type */
    TERM_FLOAT = FIRST_SUFFIX,
    TERM_AHEAD,
    TERM_GATE,
    TERM_PLANES,
    TERM_GELU,
    TERM_SHARED,
    TERM_RESIDUAL,
    TERM_AFTER,
    TERM_NEXT,
    TERM_NORM,
    TERM_INTERLEAVED,
    TERM_DOWN,
    TERM_SIGMOID,
    TERM_SQRT_SOFTPLUS,
    TERM_RANKING_BIAS,
    TERM_GROUPS,
    TERM_TOP_GROUPS,
    TERM_SUM,
    TERM_QUERY_TOKENS,
    TERM_PAGE,
    TERM_CAPACITY,
    TERM_WINDOW,
    TERM_RING,
    TERM_HEAD_MAJOR,
    TERMS
} term;

#define TERM_BIT(which) (UINT64_C(1) << (which))

typedef struct bench_case {
    const struct benchmark *of;
    char name[192];
    int64_t rows, width;
    int64_t batch;  /* the tokens, where the rows are a matrix's; else the rows */
    uint64_t given; /* one bit for each term */
    double terms[TERMS];
    tks_type type, second_type;
    /* Of a model's case: the first matrix that has its shape, and the products per token. */
    const void *blocks;
    int64_t count;
    bool is_named_in_full; /* and not by the start of its name */
} bench_case;

typedef enum data_order {
    DATA_RANDOM,
    DATA_ASCENDING,
    DATA_DESCENDING,
    DATA_EQUAL,
    DATA_SIMILAR
} data_order;

/* The choices that hold for every case of a run. */
typedef struct bench_inputs {
    data_order order;
    bool per_row;
} bench_inputs;

/* Queues the work of one of the rotation's calls. */
typedef tks_status (*bench_step)(const struct rotation *slots, int64_t call);

typedef enum floor_kind {
    FLOOR_READS_INPUTS,
    FLOOR_READS_WEIGHTS, /* in GGUF's form */
    FLOOR_MOVES_AS_MUCH  /* a copy of half of all that the call reads and writes */
} floor_kind;

typedef struct benchmark {
    const char *name; /* null for the operation's */
    const operation *operation;
    const char *const *names; /* ends with null */
    int64_t max_width;
    uint64_t terms, required_terms; /* one bit for each */
    bool has_second_type;
    bool has_only_floats;    /* for its case's type, although it has a `pose` */
    bool omits_f32;          /* from its cases' names */
    bool has_floats_or_q8_0; /* for its case's type, as in a cache; the second is the inputs' */
    bool has_span;           /* its cases are spelled bROWS/SETTINGS/WIDTH */
    /* Dies unless the shape's terms go together, k among them. May be null. */
    void (*require_fit)(const char *text, const bench_case *shape);
    /* Draws the whole problem of an operation on weights or blocks. Its case's type is theirs, and
     * the second type that of its floats. Null for one on logits. */
    problem (*pose)(const bench_case *timed, random_state *random);
    /* Sets the options, and supplies the inputs besides the logits. May be null. */
    void (*prepare)(problem *posed, const bench_case *timed, bench_inputs inputs,
                    random_state *random);
    unsigned outputs; /* one bit for each array that the timed call writes */
    floor_kind floor;
    bool gathers_rows; /* a call reads one row of the weights per token, so one matrix serves all */
    bool reuses_input; /* every call gets the same operands */
    int last_read;     /* the floor reads the inputs up to this one */
    int copied_to;     /* the array that the floor copies into; 0 if it only reads */
    /* If not null, the problem's keys are the tokens of one call after another, and those pick
     * from whole stacks. Returns the mean number of experts that a call reads. */
    double (*experts_touched)(const struct rotation *slots);

    /* The obvious way to the same result, if there is one to compare with. It may use the
     * rotation's spare block, which is as large as the logits, and more outputs. */
    bench_step naive;
    unsigned naive_outputs;
    size_t (*naive_workspace)(const struct rotation *slots);
    bool (*judge_naive)(const problem *posed, int array, const outcome *made, verdict *result);

    /* Does all the timing and verifying, for calls that wait. The slots are planned, not filled. */
    bool (*time_directly)(struct stopwatch *watch, const struct rotation *slots,
                          struct timing *times, verdict *result);

    /* Does everything, for an operation on a cache, which no problem's rows can describe. */
    bool (*measure)(struct stopwatch *watch, target *on, const bench_case *timed,
                    struct timing *times, verdict *result);
} benchmark;

extern const benchmark topk_benchmark, topk_merge_benchmark, softmax_benchmark, sample_benchmark,
    logprobs_benchmark, compare_benchmark, quantize_benchmark, dequantize_benchmark, pack_benchmark,
    embed_benchmark, unpack_benchmark, matvec_benchmark, route_benchmark, combine_benchmark,
    experts_benchmark, attention_benchmark, attention_scores_benchmark, attention_apply_benchmark,
    attention_stages_benchmark, attention_merge_benchmark, kv_append_benchmark, rms_norm_benchmark,
    rope_benchmark, advance_benchmark;

/* Dies, naming the case `text`, unless the value is in the range. */
void require_range(const char *text, const char *name, double value, double low, double high);

/* Dies unless the case's width is a size that its cache's heads can have. */
void require_head_size(const char *text, const bench_case *shape);

/* Whether a case's type may be any that weights can have. */
static inline bool is_on_weights(const benchmark *of) {
    return of->pose && !of->has_only_floats && !of->has_floats_or_q8_0;
}

/* The shape of a case's weights. */
matrix case_matrix(const bench_case *timed);

typedef struct case_list {
    bench_case *cases;
    size_t count;
} case_list;

/* Adds the case named `text`, or else those that begin with it, or else the shape that it spells,
 * or else dies. */
void case_list_add(case_list *list, const char *text);

/* Takes out the cases that the device cannot run, and says why. Dies if one was named in full, or
 * if none is left. Returns the sum of their counts. */
int64_t case_list_drop_unsupported(case_list *list, target *on);

/* Adds nothing unless `text` spells a shape of this benchmark. */
void case_list_add_shape(case_list *list, const benchmark *of, const char *text);

#endif
