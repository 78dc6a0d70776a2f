/* Lays each array over the call's axes, and finds how many of them one row stride can cover. */
#include "call.h"

#include <string.h>

/* The letters of the axis before the batch, of the last, and of one between the two; 0 for none. A
 * shape without a batch has only its last here. */
typedef struct pattern {
    char outer, middle, inner;
    bool has_batch;
} pattern;

static pattern pattern_of(const char *shape) {
    if (shape[0] == '*' && shape[1] && shape[2]) return (pattern){0, shape[1], shape[2], true};
    if (shape[0] == '*') return (pattern){0, 0, shape[1], true};
    if (!shape[0]) return (pattern){0, 0, 0, false};
    if (shape[1] == '*') return (pattern){shape[0], 0, shape[2], true};
    return (pattern){0, 0, shape[strlen(shape) - 1], false};
}

int full_shape(const call_state *call, const parameter *spec, int64_t *shape) {
    int axes = 0;
    for (const char *letter = spec->shape; *letter; letter++) {
        if (*letter != '*') shape[axes++] = SIZE_OF(call, *letter);
        for (int i = 0; *letter == '*' && i < call->axes; i++) shape[axes++] = call->batch[i];
    }
    return axes;
}

static bool refuse_shape(const call_state *call, const operand *one, bool broadcasts) {
    int64_t shape[MAX_AXES];
    const int axes = full_shape(call, one->parameter, shape);
    if (one->parameter->role == CACHE) shape[axes - 1] = one->width; /* as stored */
    PyObject *wanted = tuple_of(shape, axes);
    PyObject *given = tuple_of(one->view.shape, one->view.axes);
    if (wanted && given && one->parameter->scalar_type == AS_SEED)
        PyErr_Format(PyExc_ValueError,
                     "%s has shape %S, but must have exactly one seed per row, %S; for one seed "
                     "from which all rows draw independently, pass a Python integer",
                     one->parameter->name, given, wanted);
    else if (wanted && given)
        PyErr_Format(PyExc_ValueError, "%s has shape %S, but must %s %S", one->parameter->name,
                     given, broadcasts ? "broadcast to" : "have shape", wanted);
    Py_XDECREF(wanted);
    Py_XDECREF(given);
    return false;
}

static bool fit_letter(call_state *call, char letter, int64_t size) {
    if (SIZE_OF(call, letter) < 0) SIZE_OF(call, letter) = size;
    return SIZE_OF(call, letter) == size;
}

static bool fit_outer(call_state *call, operand *one, char letter, int axis) {
    one->outer_stride = one->view.shape[axis] > 1 ? one->view.strides[axis] : 0;
    return fit_letter(call, letter, one->view.shape[axis]);
}

static void set_batch(call_state *call, const int64_t *shape, int axes) {
    call->axes = axes, call->rows = 1;
    for (int i = 0; i < axes; i++) {
        call->batch[i] = shape[i];
        if (__builtin_mul_overflow(call->rows, shape[i], &call->rows)) call->rows = INT64_MAX;
    }
}

static bool fit_head_size(call_state *call, const operand *one, char letter) {
    const char *name = one->parameter->name;
    int64_t size = one->width;
    if (one->view.type == UINT8 &&
        !width_of_blocks(name, one->width, TKS_Q8_0, (int64_t)tks_block_bytes(TKS_Q8_0), &size))
        return false;
    if (fit_letter(call, letter, size)) return true;
    const operand *source = call->operands;
    while (!strchr(source->parameter->shape, letter)) source++;
    return RAISE(ValueError, "%s has a head size of %lld, but %s has %lld", name, (long long)size,
                 source->parameter->name, (long long)SIZE_OF(call, letter));
}

/* For a shape of several letters and no batch. */
static bool fit_axes(call_state *call, operand *one) {
    const parameter *spec = one->parameter;
    const int last = (int)strlen(spec->shape) - 1;
    if (one->view.axes != last + 1)
        return RAISE(ValueError, "%s has %d axes, but needs %d", spec->name, one->view.axes,
                     last + 1);
    one->width = one->view.shape[last];
    if (spec->role == CACHE && !fit_head_size(call, one, spec->shape[last])) return false;
    bool fits = spec->role == CACHE || fit_letter(call, spec->shape[last], one->width);
    for (int i = 0; i < last; i++)
        if (!fit_letter(call, spec->shape[i], one->view.shape[i])) fits = false;
    return fits || refuse_shape(call, one, false);
}

static bool stands_for_all(const operand *one) {
    return one->parameter->may_be_one && one->view.axes == 0;
}

bool fit_shape(call_state *call, operand *one) {
    const parameter *spec = one->parameter;
    const array *view = &one->view;
    const pattern form = pattern_of(spec->shape);
    if (!form.has_batch && (spec->shape[1] || stands_for_all(one))) {
        memset(one->strides, 0, call->axes * sizeof *one->strides);
        one->outer_stride = 0, one->width = 1;
        return stands_for_all(one) || fit_axes(call, one);
    }
    const bool broadcasts =
        spec->role == SETTING && !spec->is_exact && !one->is_written && form.has_batch;
    /* Rows that shared an entry of an array of seeds would draw the same random numbers. */
    const bool repeats = broadcasts && spec->scalar_type != AS_SEED;
    const int first = form.outer != 0, named = first + (form.middle != 0) + (form.inner != 0);
    int axes = view->axes - named;
    if (axes < 0)
        return RAISE(ValueError, "%s has %d axes, but needs at least %d", spec->name, view->axes,
                     named);
    if (one == call->operands) set_batch(call, view->shape + first, axes);

    /* A value for each row may come as a column, the way it would to divide the logits. */
    if (spec->role != INPUT && !named && axes == call->axes + 1 && view->shape[axes - 1] == 1)
        axes--;
    one->width = form.inner ? view->shape[view->axes - 1] : 1;
    one->outer_stride = 0;
    bool fits = !form.inner || fit_letter(call, form.inner, one->width);
    if (form.outer && !fit_outer(call, one, form.outer, 0)) fits = false;
    if (form.middle && !fit_outer(call, one, form.middle, view->axes - 2)) fits = false;
    const int missing = call->axes - axes;
    if (form.has_batch ? missing < 0 || (missing > 0 && !broadcasts) : axes > 0) fits = false;
    for (int i = 0; fits && i < call->axes; i++) {
        const int axis = first + i - missing;
        const int64_t size = i < missing ? 1 : view->shape[axis];
        fits = size == call->batch[i] || (size == 1 && (repeats || !form.has_batch));
        one->strides[i] = size > 1 ? view->strides[axis] : 0;
    }
    return fits || refuse_shape(call, one, broadcasts);
}

bool has_even_rows(const call_state *call, const operand *one) {
    if (one->low == one->high) return true;
    int inner = -1;
    for (int axis = call->axes - 1; axis >= 0; axis--) {
        if (call->batch[axis] == 1) continue;
        if (inner >= 0 && one->strides[axis] != one->strides[inner] * call->batch[inner])
            return false;
        inner = axis;
    }
    return true;
}

bool has_usable_strides(const call_state *call, const operand *one) {
    const pattern form = pattern_of(one->parameter->shape);
    /* NumPy gives an empty array strides of 0. */
    if (call->rows == 0 || one->low == one->high) return true;
    if (call->operation->is_one_call && !has_even_rows(call, one)) return false;
    if (form.inner && stands_for_all(one)) return SIZE_OF(call, form.inner) == 1;
    if (form.inner) return one->width <= 1 || one->view.strides[one->view.axes - 1] == 1;
    if (one->parameter->stride.offset) return true;
    /* What C writes cannot be copied, so scattered values cost a call for each row. */
    int last = call->axes - 1;
    while (last >= 0 && call->batch[last] == 1) last--;
    return one->is_written || last < 0 || one->strides[last] == 1;
}

int first_joined_axis(const call_state *call) {
    int64_t rows = 1;
    int last = -1;
    for (int axis = call->axes - 1; axis >= 0; axis--) {
        if (call->batch[axis] == 1) continue;
        if (last < 0) last = axis;
        for (const operand *one = call->operands; one < call->operands + call->count; one++) {
            const parameter *spec = one->parameter;
            if (one->width == 0 || !pattern_of(spec->shape).has_batch) continue;
            const int64_t stride = spec->stride.offset ? one->strides[last] : one->width;
            if (one->strides[axis] != stride * rows) return axis + 1;
        }
        rows *= call->batch[axis];
    }
    return 0;
}
