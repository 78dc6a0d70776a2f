/* An operation as `check` and `bench` see it: arrays of rows that go in, and arrays that come out.
 *
 * A problem holds a few distinct rows and the right results for them. Batches of any size are made
 * by repeating those rows, so the oracle runs once however large they are.
 *
 * A distinct row may come with several draws of random numbers. A key names one draw of one row:
 * row + distinct * draw. */
#ifndef TKS_CLI_CHECK_PROBLEM_H
#define TKS_CLI_CHECK_PROBLEM_H

#include "check/logits.h"
#include "check/matrix.h"
#include "check/plan.h"
#include "check/subject.h"

enum { MAX_ARRAYS = 24, MAX_MATRICES = 3, LOGITS_ARRAY = 0 };

typedef struct row_array {
    const char *name;
    size_t element_bytes;
    int64_t length; /* of a row */
    /* If not 0, the array is [planes, rows, length], and its stride is from plane to plane. */
    int64_t planes;
    bool is_integer;
    bool is_output;
    bool is_strided;
    bool shares_stride;   /* with the array before it */
    bool is_optional;     /* an output that may be null */
    bool may_be_in_place; /* an output that may lie where the problem's `replaced` input does */
    bool is_updated;      /* an input that the call also writes */
    bool is_per_draw;     /* an input with a row for each key */
    bool is_shared;       /* an input with one row for the whole batch */
    bool is_withheld;     /* an input that only the oracle sees */
    /* The distinct rows of an input, or null if the problem does without it. For an output, the
     * reference's results, with floats in f32. */
    void *rows;
} row_array;

typedef struct problem {
    const struct operation *operation;
    /* Other calls that must give the same bits, or null. Only its `name`, `workspace` and `launch`
     * count, and it gets dense rows of the keys in turn. */
    const struct operation *twin;
    tks_type type;
    tks_type second_type; /* of the other logits, or of token ids */
    int64_t width, k, distinct, draws;
    float temperature;
    bool log, renormalize;
    bool follows_place;            /* a row's results depend on its place in the batch */
    row_array arrays[MAX_ARRAYS];  /* unused ones have no name */
    int replaced;                  /* the input that an output in place overwrites */
    matrix matrices[MAX_MATRICES]; /* unused ones have no blocks */
    int64_t extra_row_cost;        /* in logits, beyond reading the inputs */
    int64_t max_rows;              /* of a batch */
    float *logits;                 /* the distinct rows' exact values, in f32; null if not floats */
    const char **labels;           /* of each distinct row: what it holds, or null */
    void *own;                     /* the operation's further state */
} problem;

/* Where one call's arrays lie, and what tells it from other calls. */
typedef struct binding {
    int64_t rows;
    void *addresses[MAX_ARRAYS];
    int64_t strides[MAX_ARRAYS];
    const tks_weights *weights[MAX_MATRICES];
    int64_t first_key;
    bool as_scalars; /* the batch repeats one row, whose parameters may be passed as scalars */
    int64_t step;    /* of a generation: each has its own random numbers, or expert */
} binding;

/* What a call wrote for one row of its batch. */
typedef struct outcome {
    const binding *where;
    int64_t place, key, row;     /* in the batch; its key; its distinct row */
    const void *got[MAX_ARRAYS]; /* on the host; null for what was not written */
} outcome;

typedef struct operation {
    const char *name;
    /* Lists the cases for `check`. */
    void (*plan)(plan *cases);
    /* An operation on weights or blocks draws a whole problem, and needs neither of the next two.
     */
    problem (*pose)(const planned_case *planned, bool quick, random_state *random);
    /* Describes the arrays that follow the logits. */
    void (*declare)(problem *posed);
    /* Draws options and the other inputs; may change `logits`. */
    void (*vary)(problem *posed, case_style style, random_state *random);
    tks_status (*workspace)(const tks_device *device, const problem *posed, const binding *where,
                            size_t *bytes);
    tks_status (*launch)(const tks_exec *exec, const problem *posed, const binding *where);
    /* Whether one written array is right. Those before it have passed. */
    bool (*judge)(const problem *posed, int array, const outcome *made, verdict *result);

    /* The rest may be null. */
    /* Makes and judges all of a case's calls, where operands are not rows of a batch. It takes the
     * place of `workspace`, `launch` and `judge`. */
    bool (*run)(subject *tested, const problem *posed, case_style style, bool quick,
                random_state random);
    /* Works out what is right, where a call of the same operation on the reference will not do. */
    void (*solve)(problem *posed, target *reference);
    /* In a chain, in place of a softmax: queues work that reads a call's outputs and overwrites
     * its operands. */
    tks_status (*feed_back)(const tks_exec *exec, const problem *posed, const binding *where);
    const char *feed_back_needs; /* an operation; a device without it gets the softmax */
    /* Puts further options into words; or, with `pose`, all of them. */
    void (*describe)(const problem *posed, char *text, size_t capacity);
    /* Frees what `own` points to. */
    void (*release)(problem *posed);
} operation;

/* Allocates a problem with the default options, whose `logits` the caller then fills. */
problem problem_create(const operation *op, tks_type type, int64_t width, int64_t k,
                       int64_t distinct);

/* The same for one whose first array, if it has any, does not hold floats. */
problem problem_create_bare(const operation *op, int64_t width, int64_t distinct);

/* The first row is of an ordinary kind, and the rest are of all kinds in a random order. */
void problem_draw_logits(problem *posed, bool only_ordinary, random_state *random);

/* Makes rows of bytes, which the problem then owns, its first input. */
void problem_replace_logits(problem *posed, void *rows, size_t row_bytes);

/* Allocates an input's distinct rows, and returns them. */
void *problem_supply(problem *posed, int array);

/* Supplies an input of floats that are about a standard normal. */
void problem_supply_normal(problem *posed, int array, tks_type type, random_state *random);

/* Supplies an input of token ids, in `second_type`. */
void problem_supply_ids(problem *posed, int array, const int64_t *ids);

/* Rounds the logits to their type, and works out what is right. */
void problem_solve(problem *posed, target *reference);

/* The `solve` of an operation whose judge works from the inputs alone. */
void problem_solve_nothing(problem *posed, target *reference);

/* Has the reference compute every output of an operation on the problem's distinct rows. */
void problem_ask_reference(problem *posed, const operation *op, target *reference);

void problem_destroy(problem *posed);

/* A temperature that is mostly ordinary, and now and then at the limits. */
float some_temperature(random_state *random);

/* Draws the temperature: a scalar, or one per row into the given array. */
void problem_vary_temperature(problem *posed, int array, random_state *random);

/* Dense rows, and no addresses yet. */
binding binding_create(int64_t rows);

static inline size_t array_row_bytes(const row_array *array) {
    return (size_t)array->length * array->element_bytes;
}

static inline int64_t array_planes(const row_array *array) {
    return array->planes ? array->planes : 1;
}

static inline bool array_is_written(const row_array *array) {
    return array->is_output || array->is_updated;
}

static inline bool array_is_passed(const row_array *array) {
    return array->is_output || (array->rows && !array->is_withheld);
}

/* A batch's part of an array is made of lines: its rows, or its planes. */
static inline int64_t array_lines(const row_array *array, int64_t rows) {
    return array->planes ? array->planes : array->is_shared ? 1 : rows;
}

static inline int64_t array_line_length(const row_array *array, int64_t rows) {
    return array->planes ? rows * array->length : array->length;
}

static inline size_t array_line_bytes(const row_array *array, int64_t rows) {
    return (size_t)array_line_length(array, rows) * array->element_bytes;
}

static inline int64_t problem_keys(const problem *posed) { return posed->distinct * posed->draws; }

/* A kernel's work for one row, in logits. */
int64_t problem_row_cost(const problem *posed);

/* What an input holds for a key, plane after plane; null if the problem does without it. */
void *problem_input(const problem *posed, int array, int64_t key);

/* The reference's results for one distinct row of an output. */
const void *problem_expected(const problem *posed, int array, int64_t row);

#endif
