/* Where a Python array's elements are, whichever library owns it. */
#ifndef TOKSTEP_PYTHON_ARRAY_H
#define TOKSTEP_PYTHON_ARRAY_H

#include <Python.h>
#include <stdbool.h>
#include <stdint.h>

enum { MAX_AXES = 64, HOST = -1 };

typedef enum element {
    FLOAT32,
    FLOAT16,
    BFLOAT16,
    INT32,
    UINT32,
    INT64,
    UINT64,
    BOOL,
    UINT8,
    OTHER_ELEMENT
} element;

#define BIT(element) (1U << (element))
#define ANY_FLOAT (BIT(FLOAT32) | BIT(FLOAT16) | BIT(BFLOAT16))

extern const char *const element_names[OTHER_ELEMENT];

static inline int64_t element_bytes(element type) {
    static const int8_t bytes[] = {4, 2, 2, 4, 4, 8, 8, 1, 1, 1};
    return bytes[type];
}

/* What the hot path needs of a tokstep._libraries.Library, found once for each type of array. */
typedef struct library {
    PyObject *object, *dtypes, *allocator, *describe, *stream;
    const struct DLPackExchangeAPI *exchange; /* null if the type has none */
    bool is_numpy, is_synchronous, is_traced;
} library;

typedef struct array {
    const library *library; /* null: not an array, and nothing else is set */
    char *data;
    element type;
    int gpu; /* or HOST */
    int axes;
    bool is_writable;
    bool is_aligned; /* if not, the strides mean nothing */
    int64_t shape[MAX_AXES];
    int64_t strides[MAX_AXES]; /* in elements */
} array;

/* Here and throughout the module, false or null means that a Python exception is set. */
bool arrays_start(void);

/* `*found` is null for an object that is not an array. */
bool library_of(PyObject *object, const library **found);
bool library_stream(const library *owner, int gpu, void **stream);

/* The result is valid while `object` lives. `name` is for messages. */
bool array_read(PyObject *object, const char *name, array *view);

/* Whether the array is aligned and row-major, with no gaps. Gives its bytes in any case. */
bool array_is_dense(const array *view, int64_t *bytes);

PyObject *library_dtype(const library *owner, element type);

PyObject *tuple_of(const int64_t *numbers, int count);

#endif
