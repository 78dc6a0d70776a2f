/* Turns Python values into fields and operands. Python code does any conversion or allocation, but
 * what it returns is checked like the caller's own arrays, so these checks alone keep C in bounds.
 */
#include "call.h"

#include <stdio.h>
#include <string.h>

bool refuse_type(const char *name, const char *wanted, PyObject *value) {
    PyObject *type = PyObject_GetAttrString((PyObject *)Py_TYPE(value), "__name__");
    if (type) PyErr_Format(PyExc_TypeError, "%s must be %s, not %S", name, wanted, type);
    Py_XDECREF(type);
    return false;
}

static bool take_integer(call_state *call, const parameter *spec, PyObject *integer) {
    int overflow = 0;
    const int64_t value = PyLong_AsLongLongAndOverflow(integer, &overflow);
    uint64_t bits = (uint64_t)value;
    if (overflow > 0 && spec->scalar_type != AS_INTEGER) {
        bits = PyLong_AsUnsignedLongLong(integer);
        overflow = PyErr_Occurred() != NULL;
        PyErr_Clear();
    } else if (!overflow && value < 0 && spec->scalar_type == AS_COUNTER) {
        return RAISE(ValueError, "%s is %S, but must be 0 or more", spec->name, integer);
    }
    if (overflow) return RAISE(ValueError, "%s does not fit in 64 bits", spec->name);
    FIELD_OF(call, uint64_t, spec->scalar) = bits;
    const named_size *sizes = call->operation->sizes;
    for (int i = 0; i < MAX_SIZES; i++)
        if (sizes[i].field.offset == spec->scalar.offset) SIZE_OF(call, sizes[i].letter) = value;
    return true;
}

static bool take_scalar(call_state *call, const parameter *spec, PyObject *value) {
    const char *wanted = "an integer";
    if (spec->scalar_type > AS_FLAG) return take_option(call, spec, value);
    if (spec->scalar_type == AS_FLAG) {
        const int truth = PyBool_Check(value)      ? value == Py_True
                          : PyUnicode_Check(value) ? -1
                                                   : PyObject_IsTrue(value);
        FIELD_OF(call, int32_t, spec->scalar) = truth;
        if (truth >= 0) return true;
        wanted = "True or False";
    } else if (spec->scalar_type == AS_FLOAT) {
        const double number = PyFloat_AsDouble(value);
        FIELD_OF(call, float, spec->scalar) = (float)number;
        if (number != -1 || !PyErr_Occurred()) return true;
        if (PyErr_ExceptionMatches(PyExc_OverflowError))
            return RAISE(ValueError, "%s does not fit in a float", spec->name);
        wanted = "a number";
    } else if (PyLong_CheckExact(value)) {
        return take_integer(call, spec, value);
    } else if (!PyBool_Check(value)) {
        PyObject *integer = PyNumber_Index(value);
        if (integer) {
            const bool ok = take_integer(call, spec, integer);
            Py_DECREF(integer);
            return ok;
        }
        if (!PyErr_ExceptionMatches(PyExc_TypeError)) return false;
    }
    PyErr_Clear();
    return refuse_type(spec->name, wanted, value);
}

static unsigned accepted_elements(const call_state *call, const parameter *spec) {
    const operand *model =
        spec->same_type_as.offset ? operand_at(call, spec->same_type_as.offset) : NULL;
    if (model) return BIT(model->view.type);
    return spec->elements ? spec->elements : call->shared_elements;
}

static bool refuse_elements(const operand *one, unsigned accepted) {
    char list[128] = "";
    for (int used = 0; accepted; accepted &= accepted - 1) {
        const char *joint = !used ? "" : accepted & (accepted - 1) ? ", " : " or ";
        used += snprintf(list + used, sizeof list - used, "%s%s", joint,
                         element_names[__builtin_ctz(accepted)]);
    }
    PyObject *dtype = PyObject_GetAttrString(one->object, "dtype");
    if (dtype)
        PyErr_Format(PyExc_TypeError, "%s has dtype %S, but must be %s%s", one->parameter->name,
                     dtype, list,
                     one->is_written && one->parameter->role == SETTING ? " to be updated" : "");
    Py_XDECREF(dtype);
    return false;
}

static const char *place_name(int gpu, char buffer[static TKS_DEVICE_NAME_BYTES]) {
    snprintf(buffer, TKS_DEVICE_NAME_BYTES, gpu == HOST ? "the CPU" : "cuda:%d", gpu);
    return buffer;
}

bool check_same_place(const char *name, int gpu, const char *other_name, int other_gpu) {
    char here[TKS_DEVICE_NAME_BYTES], there[TKS_DEVICE_NAME_BYTES];
    return gpu == other_gpu ||
           RAISE(ValueError, "%s is on %s, but %s is on %s", name, place_name(gpu, here),
                 other_name, place_name(other_gpu, there));
}

static bool check_place(const call_state *call, const operand *one) {
    const operand *first = call->operands;
    if (!check_same_place(one->parameter->name, one->view.gpu, first->parameter->name,
                          first->view.gpu))
        return false;
    /* Each library has a current stream of its own. */
    if (one->view.gpu != HOST && one->view.library->object != first->view.library->object)
        return RAISE(TypeError, "%s is on a GPU, so it must be from the same library as %s",
                     one->parameter->name, first->parameter->name);
    return true;
}

static bool check_array(call_state *call, operand *one) {
    const char *name = one->parameter->name;
    if (!one->view.library)
        return refuse_type(name, "a NumPy, PyTorch, CuPy or JAX array", one->object);
    if (!check_place(call, one)) return false;
    const unsigned accepted = accepted_elements(call, one->parameter);
    if (!(accepted >> one->view.type & 1)) return refuse_elements(one, accepted);
    if (one == call->operands || !one->parameter->elements)
        call->shared_elements = BIT(one->view.type);
    if (!fit_shape(call, one)) return false;
    measure_extent(one);
    if (!one->view.data && one->low != one->high)
        return RAISE(ValueError, "%s has no memory behind it", name);
    return true;
}

/* Steals `object`. */
static bool replace(call_state *call, operand *one, PyObject *object) {
    if (!object) return false;
    Py_XDECREF(one->object);
    one->object = object;
    return array_read(object, one->parameter->name, &one->view) && check_array(call, one);
}

static bool check_layout(const call_state *call, const operand *one) {
    if (!one->view.is_aligned)
        return RAISE(ValueError, "%s must be aligned and in native byte order",
                     one->parameter->name);
    if (call->operation->is_one_call && !has_even_rows(call, one))
        return RAISE(ValueError,
                     "%s must have one stride from token to token, across sequences too",
                     one->parameter->name);
    return has_usable_strides(call, one) ||
           RAISE(ValueError, "%s must have stride 1 on its last axis", one->parameter->name);
}

static bool make_dense(call_state *call, operand *one) {
    int64_t shape[MAX_AXES];
    PyObject *sizes = tuple_of(shape, full_shape(call, one->parameter, shape));
    return replace(
               call, one,
               PyObject_CallMethod(one->view.library->object, "dense", "ON", one->object, sizes)) &&
           check_layout(call, one);
}

static bool is_aligned_to(const array *view, int64_t bytes) {
    for (int i = 0; i < view->axes - 1; i++)
        if (view->shape[i] > 1 && view->strides[i] % bytes) return false;
    return (uintptr_t)view->data % bytes == 0;
}

bool view_as_floats(call_state *call, operand *one, element type) {
    const int64_t bytes = element_bytes(type);
    const unsigned shared = call->shared_elements;
    array *view = &one->view;
    if (!is_aligned_to(view, bytes) && !make_dense(call, one)) return false;
    call->shared_elements = shared;
    view->type = type, view->shape[view->axes - 1] = one->width /= bytes;
    for (int i = 0; i < call->axes; i++) view->strides[i] /= bytes, one->strides[i] /= bytes;
    return true;
}

static bool have_same_strides(const call_state *call, const operand *a, const operand *b) {
    return a->outer_stride == b->outer_stride &&
           (!a->parameter->stride.offset || a->width == 0 ||
            memcmp(a->strides, b->strides, call->axes * sizeof *a->strides) == 0);
}

static bool needs_conversion(const call_state *call, const operand *one) {
    const parameter *spec = one->parameter;
    if (spec->role != SETTING || one->is_written) return false;
    if (!one->view.library) return true;
    if (one->view.gpu != HOST && one->view.library->object != call->operands->view.library->object)
        return false; /* refused next */
    if (!(spec->elements >> one->view.type & 1)) return !spec->is_verbatim;
    return one->view.gpu == HOST && call->operands->view.gpu != HOST;
}

static PyObject *convert(const call_state *call, const operand *one) {
    const operand *first = call->operands;
    const parameter *spec = one->parameter;
    return PyObject_CallMethod(first->view.library->object, "convert", "OsiOi", one->object,
                               spec->name, __builtin_ctz(spec->elements), first->object,
                               spec->is_verbatim);
}

/* A lone number on the GPU stays there: reading it would make the host wait. */
static bool is_scalar(const operand *one) {
    const parameter *spec = one->parameter;
    if (!spec->scalar.offset || one->is_written) return false;
    if (!one->view.library) return !PySequence_Check(one->object) || PyUnicode_Check(one->object);
    return one->view.axes == 0 && one->view.gpu == HOST;
}

static bool is_updated(const call_state *call, const parameter *spec) {
    return spec->written_if.offset && FIELD_OF(call, int32_t, spec->written_if);
}

static operand *add_operand(call_state *call, const parameter *spec, PyObject *value) {
    operand *one = &call->operands[call->count++];
    one->parameter = spec, one->object = Py_XNewRef(value);
    one->is_written = spec->role == RESULT || spec->is_updated || is_updated(call, spec);
    return one;
}

static bool take_array(call_state *call, const parameter *spec, PyObject *value) {
    operand *one = add_operand(call, spec, value);
    if (!array_read(value, spec->name, &one->view)) return false;
    if (is_scalar(one)) {
        call->count--;
        Py_DECREF(value);
        return take_scalar(call, spec, value);
    }
    if (one->is_written && spec->role != RESULT && !one->view.library)
        return refuse_type(spec->name, "an array to be updated in place", value);
    if (needs_conversion(call, one) ? !replace(call, one, convert(call, one))
                                    : !check_array(call, one))
        return false;
    if (one->is_written && !one->view.is_writable)
        return RAISE(ValueError, "%s is read-only", spec->name);
    if (one->is_written || spec->role == CACHE) return check_layout(call, one);
    if ((!one->view.is_aligned || !has_usable_strides(call, one)) && !make_dense(call, one))
        return false;
    if (!spec->shares_strides || one[-1].parameter != spec - 1 || call->rows == 0 ||
        have_same_strides(call, one - 1, one))
        return true;
    return make_dense(call, one - 1) && make_dense(call, one) &&
           (have_same_strides(call, one - 1, one) ||
            RAISE(ValueError, "%s must have the strides of %s", spec->name, spec[-1].name));
}

/* None of its elements is touched, so the call has no batch. */
static bool take_example(call_state *call, const parameter *spec, PyObject *value) {
    operand *one = add_operand(call, spec, value);
    if (!array_read(value, spec->name, &one->view)) return false;
    call->axes = 0, call->rows = 1;
    one->width = 0, one->low = one->high = 0;
    return one->view.library || refuse_type(spec->name, "an array", value);
}

bool take_argument(call_state *call, const parameter *spec, PyObject *value) {
    if (is_updated(call, spec)) return take_array(call, spec, value);
    if (value == Py_None && spec->is_optional) return true;
    if (spec->scalar.offset &&
        (!spec->shape || PyFloat_CheckExact(value) || PyLong_CheckExact(value)))
        return take_scalar(call, spec, value);
    return *spec->shape ? take_array(call, spec, value) : take_example(call, spec, value);
}

static bool prepare_allocation(call_state *call, const parameter *spec) {
    const operand *first = call->operands;
    if (!call->allocate) {
        PyObject *gpu = PyLong_FromLong(first->view.gpu);
        if (!gpu) return false;
        call->allocate =
            PyObject_CallFunctionObjArgs(first->view.library->allocator, first->object, gpu, NULL);
        Py_DECREF(gpu);
        if (!call->allocate) return false;
    }
    if (call->shape && strcmp(call->letters, spec->shape) == 0) return true;
    call->letters = spec->shape;
    int64_t shape[MAX_AXES], strides[MAX_AXES], stride = 1;
    const int axes = full_shape(call, spec, shape);
    for (int i = axes - 1; i >= 0; i--) strides[i] = stride, stride *= shape[i] ? shape[i] : 1;
    Py_XDECREF(call->shape);
    Py_XDECREF(call->strides);
    call->shape = tuple_of(shape, axes), call->strides = tuple_of(strides, axes);
    return call->shape && call->strides;
}

bool make_result(call_state *call, const parameter *spec) {
    const operand *first = call->operands;
    if (!prepare_allocation(call, spec)) return false;
    const unsigned accepted = accepted_elements(call, spec);
    const bool is_like_first = spec->is_like_first && (accepted & BIT(first->view.type));
    PyObject *dtype = library_dtype(
        first->view.library, is_like_first ? first->view.type : (element)__builtin_ctz(accepted));
    if (!dtype) return false;
    PyObject *made =
        PyObject_CallFunctionObjArgs(call->allocate, call->shape, call->strides, dtype, NULL);
    Py_DECREF(dtype);
    operand *one = add_operand(call, spec, NULL);
    return replace(call, one, made) && check_layout(call, one);
}
