/* One call in progress: its arguments as read so far. */
#ifndef TOKSTEP_PYTHON_CALL_H
#define TOKSTEP_PYTHON_CALL_H

#include "operation.h"

/* An array, laid over the call's axes. */
typedef struct operand {
    const parameter *parameter;
    PyObject *object; /* owned */
    array view;
    int64_t strides[MAX_AXES]; /* over the batch; 0 where broadcast or of size 1 */
    int64_t outer_stride;
    int64_t width;       /* of a row; 1 if it has no axis of its own */
    uintptr_t low, high; /* its bytes lie in [low, high) */
    bool is_written;
} operand;

typedef struct call_state {
    const operation *operation;
    _Alignas(8) char args[MAX_ARGS_BYTES];
    int axes; /* of the batch */
    int64_t batch[MAX_AXES];
    int64_t rows;
    int64_t sizes['z' - 'a' + 1]; /* by letter; -1 until known */
    PyObject *allocate;           /* owned; null until a result is made */
    PyObject *shape, *strides;    /* owned; those of the last result made */
    const char *letters;          /* and its entry in the table */
    unsigned shared_elements;     /* those still open to the parameters that list none */
    int weights_count;
    PyObject *weights[MAX_WEIGHTS]; /* owned: capsules of weights.h */
    int count;
    operand operands[MAX_PARAMETERS];
} call_state;

#define FIELD_OF(call, type, field) (*(type *)((call)->args + (field).offset))
#define SIZE_OF(call, letter) ((call)->sizes[(letter) - 'a'])

#define RAISE(type, ...) (PyErr_Format(PyExc_##type, __VA_ARGS__), false)

/* call.c: `values` has one entry for each parameter but the results. */
PyObject *call_operation(const operation *op, PyObject *result_type, PyObject *const *values,
                         PyObject *out);

/* floor.c */
PyObject *call_floor(PyObject *module, PyObject *arguments);

/* gguf.c */
PyObject *open_gguf(PyObject *module, PyObject *arguments);

/* Null unless an array was given for the field at that offset. The field itself cannot tell, since
 * an empty array's pointer may be null. */
const operand *operand_at(const call_state *call, size_t pointer);

/* arguments.c: checks a value, converts it if need be, and enters it in the call. */
bool take_argument(call_state *call, const parameter *spec, PyObject *value);
bool make_result(call_state *call, const parameter *spec);
/* Makes an input of bytes one of the floats that they hold, in whole rows. */
bool view_as_floats(call_state *call, operand *one, element type);
bool refuse_type(const char *name, const char *wanted, PyObject *value);
bool check_same_place(const char *name, int gpu, const char *other_name, int other_gpu);

/* options.c: the plain values that are not numbers. */
bool take_option(call_state *call, const parameter *spec, PyObject *value);
bool type_from_name(PyObject *name, tks_type *type);
tks_type type_of_element(element type);
/* Refuses a row that is no whole number of blocks. */
bool width_of_blocks(const char *name, int64_t bytes, tks_type type, int64_t block_bytes,
                     int64_t *width);
/* Blocks are bytes. */
element element_of_type(tks_type type);

/* shapes.c */
bool fit_shape(call_state *call, operand *one);
bool has_usable_strides(const call_state *call, const operand *one);
/* Whether one stride leads from each of the array's rows to the next. */
bool has_even_rows(const call_state *call, const operand *one);
int full_shape(const call_state *call, const parameter *spec, int64_t *shape);
/* The first axis of the longest run of last axes that one C call can take as its rows. */
int first_joined_axis(const call_state *call);

/* overlap.c */
void measure_extent(operand *one);
bool check_overlaps(const call_state *call);

#endif
