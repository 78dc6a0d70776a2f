/* An operation as `check` and `bench` see it: arrays of rows that go in, and arrays that come out.
 *
 * A problem holds a few distinct rows and the reference's results for them. Batches of any size are
 * made by repeating those rows, so the reference runs once however large they are. */
#ifndef TKS_CLI_CHECK_PROBLEM_H
#define TKS_CLI_CHECK_PROBLEM_H

#include "check/logits.h"
#include "check/verdict.h"

enum { MAX_ARRAYS = 8, LOGITS_ARRAY = 0 };

typedef struct row_array {
    const char *name;
    size_t element_bytes;
    int64_t length; /* of a row */
    bool is_integer;
    bool is_output;
    bool is_strided;
    bool is_optional;        /* an output that may be null */
    bool may_replace_logits; /* an output that may be computed in place */
    /* The distinct rows of an input, or null if the problem does without it. For an output, the
     * reference's results, in elements of 4 bytes. */
    void *rows;
} row_array;

typedef struct problem {
    const struct operation *operation;
    tks_type type;
    int64_t width, k, distinct;
    float temperature;
    bool log, renormalize;
    row_array arrays[MAX_ARRAYS]; /* unused ones have no name */
    float *logits;                /* the distinct rows' exact values, in f32 */
    logits_kind *kinds;           /* of each distinct row */
} problem;

/* Where one call's arrays lie. */
typedef struct binding {
    int64_t rows;
    void *addresses[MAX_ARRAYS];
    int64_t strides[MAX_ARRAYS];
} binding;

struct plan;

typedef struct operation {
    const char *name;
    /* Lists the cases for `check`. */
    void (*plan)(struct plan *cases);
    /* Describes the arrays that follow the logits. */
    void (*declare)(problem *posed);
    /* Draws options and per-row parameters; may change `logits`. */
    void (*vary)(problem *posed, random_state *random);
    tks_status (*workspace)(const tks_device *device, const problem *posed, const binding *where,
                            size_t *bytes);
    tks_status (*launch)(const tks_exec *exec, const problem *posed, const binding *where);
    /* Whether `got` is right as one distinct row of one output. */
    bool (*judge)(const problem *posed, int array, int64_t row, const void *got, verdict *result);
} operation;

/* Allocates a problem with the default options, whose `logits` the caller then fills. */
problem problem_create(const operation *op, tks_type type, int64_t width, int64_t k,
                       int64_t distinct);

/* Rounds the logits to their type, and has the reference compute every output. */
void problem_solve(problem *posed, target *reference);

void problem_destroy(problem *posed);

/* Draws the temperature: a scalar, or one per row into the given array. */
void problem_vary_temperature(problem *posed, int array, random_state *random);

/* Dense rows, and no addresses yet. */
binding binding_create(int64_t rows);

static inline size_t array_row_bytes(const row_array *array) {
    return (size_t)array->length * array->element_bytes;
}

/* The reference's results for one distinct row of an output. */
static inline const void *problem_expected(const problem *posed, int array, int64_t row) {
    return (const float *)posed->arrays[array].rows + row * posed->arrays[array].length;
}

#endif
