/* The description of an operation: how its Python arguments fill its C struct. */
#ifndef TOKSTEP_PYTHON_OPERATION_H
#define TOKSTEP_PYTHON_OPERATION_H

#include "array.h"

#include <tokstep/tokstep.h>

enum { MAX_PARAMETERS = 24, MAX_SIZES = 8, MAX_WEIGHTS = 3, MAX_ARGS_BYTES = 640 };

/* A member of the operation's struct. Offset 0 is the struct's size, so it stands for none. */
typedef struct field {
    size_t offset;
    const char *name;
} field;

typedef enum role {
    SETTING, /* a number or a list, or an array of any suitable type; broadcast over the batch */
    INPUT,   /* an array of the stated type and exactly the batch's shape */
    CACHE,   /* like an input, but never copied; bytes are Q8_0 blocks, whose floats count */
    RESULT
} role;

typedef enum scalar_type {
    AS_FLOAT,
    AS_INTEGER, /* int64_t */
    AS_COUNTER, /* uint64_t */
    AS_SEED,    /* uint64_t; a negative number wraps, as it does in an int64 array */
    AS_FLAG,    /* int32_t */
    AS_CHOICE,  /* int32_t: a string's place in `choices` */
    AS_TYPE,    /* tks_type, by its name */
    AS_DTYPE,   /* the float type of the arrays that list no elements; None lets them choose */
    AS_WEIGHTS  /* const tks_weights *, from a tokstep.Weights */
} scalar_type;

typedef struct parameter {
    const char *name;
    role role;
    /* A letter for each axis, and * for the batch's: "*v", or with two letters "s*k" or "*kw".
     * Without a batch there may be up to four. The first array with a letter sets its size. Null
     * for a plain value, and empty for an array that only tells the results' library and device. */
    const char *shape;
    /* A bit for each element that C takes. Others are converted to the lowest. Arrays with none
     * share one: the first input's, unless the operation has an AS_DTYPE parameter. */
    unsigned elements;
    field pointer, type;
    field stride;          /* between rows; without it they must be dense */
    field outer_stride;    /* of the s in "s*k", or the k in "*kw" */
    field axis_strides[3]; /* of each axis but the last, in a shape without a batch */
    field scalar;          /* takes a number in place of the array */
    scalar_type scalar_type;
    const char *const *choices; /* ends in null */
    field written_if;           /* a flag, earlier in the table, that makes C update this array */
    field same_type_as;         /* an earlier array: if that is given, this has its element */
    bool is_updated;            /* always */
    bool is_optional;           /* None leaves the field's default */
    bool is_exact;              /* a setting that is never broadcast */
    bool may_be_one;            /* a setting without a batch, for which one value may stand */
    bool is_early;              /* an array that `derive` needs */
    bool is_like_first;         /* a result whose type is by default the first input's */
    bool is_verbatim;           /* its elements are bits, which no conversion would keep */
    bool shares_strides;        /* with the parameter before it */
    bool may_be_result;         /* an input that may be the result itself */
} parameter;

typedef struct named_size {
    char letter;
    field field;
} named_size;

struct call_state;

typedef struct operation {
    const char *name;
    size_t args_bytes;
    void (*init)(void *args, size_t size);
    tks_status (*workspace)(const tks_device *device, const void *args, size_t *bytes);
    tks_status (*run)(const tks_exec *exec, const void *args);
    /* In the order of the call, results last. The first is an input, and decides the batch's shape,
     * the device, the stream and the results' library. */
    const parameter *parameters;
    int count;
    field rows;
    bool is_one_call;            /* the batch cannot be split, so one stride must cover it */
    field first_row;             /* is told where each part of a split batch begins */
    named_size sizes[MAX_SIZES]; /* a number given for one of these fields sets its letter too */
    /* Sets the letters that follow from the first input and the plain or early values right after
     * it. */
    bool (*derive)(struct call_state *call);
    bool (*check)(const struct call_state *call); /* rules that span several arguments */
} operation;

extern const operation *const operations[]; /* ends in null */

#endif
