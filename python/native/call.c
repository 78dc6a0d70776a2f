/* Runs an operation: reads its arguments, then makes as few C calls as their strides allow. */
#include "call.h"

#include <string.h>

#include "devices.h"
#include "weights.h"
#include "workspace.h"

static bool begins_with_field(const char *message, field member) {
    const size_t length = member.name ? strlen(member.name) : 0;
    return length && strncmp(message, member.name, length) == 0 && message[length] == ' ';
}

static bool is_about_memory(const char *message, const parameter *spec) {
    for (size_t i = 0; i < sizeof spec->axis_strides / sizeof(field); i++)
        if (begins_with_field(message, spec->axis_strides[i])) return true;
    return begins_with_field(message, spec->pointer);
}

/* The Python argument behind the field that a message of the library's begins with, if its name is
 * not the field's. */
static const char *culprit(const operation *op, const char *message) {
    const parameter *const end = op->parameters + op->count;
    for (const parameter *spec = op->parameters; spec < end; spec++) {
        if (begins_with_field(message, spec->scalar))
            return strcmp(spec->name, spec->scalar.name) != 0 ? spec->name : NULL;
        if (spec->role == CACHE && is_about_memory(message, spec)) return spec->name;
    }
    for (const named_size *size = op->sizes; size < op->sizes + MAX_SIZES; size++) {
        if (!begins_with_field(message, size->field)) continue;
        for (const parameter *spec = op->parameters; spec < end; spec++)
            if (spec->shape && strchr(spec->shape, size->letter))
                return spec->role == RESULT ? op->parameters->name : spec->name;
    }
    return begins_with_field(message, op->rows) ? op->parameters->name : NULL;
}

static bool succeeded(const call_state *call, tks_status status) {
    return status == TKS_OK || raise_status(status, culprit(call->operation, tks_last_error()));
}

const operand *operand_at(const call_state *call, size_t pointer) {
    for (const operand *one = call->operands; one < call->operands + call->count; one++)
        if (one->parameter->pointer.offset == pointer) return one;
    return NULL;
}

static void set_type(call_state *call, const operand *one) {
    if (one->parameter->type.offset)
        FIELD_OF(call, tks_type, one->parameter->type) = type_of_element(one->view.type);
}

static void set_sizes_and_types(call_state *call) {
    const operation *op = call->operation;
    if (op->rows.offset) FIELD_OF(call, int64_t, op->rows) = call->rows;
    for (const named_size *size = op->sizes; size < op->sizes + MAX_SIZES && size->letter; size++)
        if (SIZE_OF(call, size->letter) >= 0)
            FIELD_OF(call, int64_t, size->field) = SIZE_OF(call, size->letter);
    for (const operand *one = call->operands; one < call->operands + call->count; one++) {
        set_type(call, one);
        if (one->parameter->pointer.offset)
            FIELD_OF(call, void *, one->parameter->pointer) = one->view.data;
    }
}

static bool take_results(call_state *call, const parameter *spec, PyObject *out) {
    const int count = (int)(call->operation->parameters + call->operation->count - spec);
    const bool is_list = count > 1 && out != Py_None;
    if (is_list && !PyTuple_Check(out) && !PyList_Check(out))
        return RAISE(TypeError, "out must be a tuple of %d arrays", count);
    if (is_list && Py_SIZE(out) != count)
        return RAISE(ValueError, "out has %zd entries, but must have %d", Py_SIZE(out), count);
    const bool is_tuple = is_list && PyTuple_Check(out);
    for (int i = 0; i < count; i++) {
        PyObject *given = is_tuple  ? PyTuple_GetItem(out, i)
                          : is_list ? PyList_GetItem(out, i)
                                    : out;
        if (!given) return false;
        if (given == Py_None ? !make_result(call, spec + i) : !take_argument(call, spec + i, given))
            return false;
        set_type(call, &call->operands[call->count - 1]);
    }
    return true;
}

/* Returns the rows of each part, whose first axis is `joined`. */
static int64_t set_strides(call_state *call, int joined) {
    int64_t rows = 1;
    int last = -1;
    for (int axis = joined; axis < call->axes; axis++) {
        rows *= call->batch[axis];
        if (call->batch[axis] > 1) last = axis;
    }
    if (call->operation->rows.offset) FIELD_OF(call, int64_t, call->operation->rows) = rows;
    for (const operand *one = call->operands; one < call->operands + call->count; one++) {
        const parameter *spec = one->parameter;
        if (spec->stride.offset && last >= 0 && one->width > 0)
            FIELD_OF(call, int64_t, spec->stride) = one->strides[last];
        if (spec->outer_stride.offset)
            FIELD_OF(call, int64_t, spec->outer_stride) = one->outer_stride;
        if (!spec->axis_strides->offset || one->low == one->high) continue;
        for (int i = 0; i < one->view.axes - 1; i++)
            FIELD_OF(call, int64_t, spec->axis_strides[i]) =
                one->view.shape[i] > 1 ? one->view.strides[i] : 0;
    }
    return rows;
}

/* Runs without the GIL. */
static tks_status run_parts(call_state *call, const tks_exec *exec) {
    const operation *op = call->operation;
    const int joined = first_joined_axis(call);
    const int64_t rows = set_strides(call, joined);
    int64_t index[MAX_AXES];
    memset(index, 0, joined * sizeof *index);
    for (int64_t row = 0; row < call->rows; row += rows) {
        for (const operand *one = call->operands; one < call->operands + call->count; one++) {
            if (!one->parameter->pointer.offset) continue;
            int64_t offset = 0;
            for (int axis = 0; axis < joined; axis++) offset += index[axis] * one->strides[axis];
            FIELD_OF(call, char *, one->parameter->pointer) =
                one->width ? one->view.data + offset * element_bytes(one->view.type) : NULL;
        }
        if (op->first_row.offset) FIELD_OF(call, int64_t, op->first_row) = row;
        const tks_status status = op->run(exec, call->args);
        if (status != TKS_OK) return status;
        for (int axis = joined - 1; axis >= 0 && ++index[axis] == call->batch[axis]; axis--)
            index[axis] = 0;
    }
    return TKS_OK;
}

static bool launch(call_state *call, const tks_device *device, size_t workspace_bytes) {
    const array *first = &call->operands->view;
    tks_exec exec = {.size = sizeof exec, .device = device};
    if (first->gpu != HOST && !library_stream(first->library, first->gpu, &exec.stream))
        return false;
    if (exec.stream && !weights_hold(call->weights, call->weights_count, exec.stream)) return false;
    workspace *scratch =
        workspace_bytes ? workspace_take(&exec, first->gpu, workspace_bytes) : NULL;
    if (workspace_bytes && !scratch) return false;
    PyThreadState *thread = PyEval_SaveThread();
    tks_status status = run_parts(call, &exec);
    if (status == TKS_OK && first->library->is_synchronous) status = tks_synchronize(&exec);
    PyEval_RestoreThread(thread);
    /* A call that was cut short may leave the counters set, so its workspace is never used again.
     */
    if (scratch && status != TKS_DEVICE_FAILURE) workspace_return(scratch);
    return succeeded(call, status);
}

static bool run(call_state *call, PyObject *const *values, PyObject *out) {
    const operation *op = call->operation;
    const parameter *spec = op->parameters;
    do {
        if (!take_argument(call, spec++, *values++)) return false;
    } while (!spec->shape || spec->is_early);
    if (op->derive && !op->derive(call)) return false;
    while (spec < op->parameters + op->count && spec->role != RESULT)
        if (!take_argument(call, spec++, *values++)) return false;
    set_sizes_and_types(call);
    if (op->check && !op->check(call)) return false;

    const tks_device *device = NULL;
    PyObject *owner = call->weights_count
                          ? weights_take_device(call->weights[0], &device)
                          : device_take(call->operands->view.gpu, op->parameters->name, &device);
    if (!owner) return false;
    /* The query checks every size and scalar, so nothing is allocated for a bad call. */
    size_t bytes = 0;
    const bool ok = succeeded(call, op->workspace(device, call->args, &bytes)) &&
                    take_results(call, spec, out) && check_overlaps(call) &&
                    (call->rows == 0 || launch(call, device, bytes));
    Py_DECREF(owner);
    return ok;
}

static PyObject *pack_results(const call_state *call, PyObject *type, PyObject *out) {
    const operand *const end = call->operands + call->count, *first = call->operands;
    while (first < end && first->parameter->role != RESULT) first++;
    if (first == end) return Py_NewRef(Py_None);
    if (end - first == 1) return Py_NewRef(first->object);
    if ((PyObject *)Py_TYPE(out) == type && !call->allocate) return Py_NewRef(out);

    /* tuple.__new__(type, items), which skips the named tuple's constructor in Python. */
    const union {
        void *slot;
        newfunc function;
    } create = {PyType_GetSlot(&PyTuple_Type, Py_tp_new)};
    PyObject *items = PyTuple_New(end - first);
    if (!items) return NULL;
    for (const operand *one = first; one < end; one++)
        PyTuple_SetItem(items, one - first, Py_NewRef(one->object));
    PyObject *arguments = PyTuple_Pack(1, items);
    PyObject *result = arguments ? create.function((PyTypeObject *)type, arguments, NULL) : NULL;
    Py_XDECREF(arguments);
    Py_DECREF(items);
    return result;
}

PyObject *call_operation(const operation *op, PyObject *result_type, PyObject *const *values,
                         PyObject *out) {
    call_state call; /* tens of kB, of which a call touches little, so it is not cleared */
    call.operation = op, call.count = call.weights_count = 0;
    call.allocate = call.shape = call.strides = NULL;
    op->init(call.args, op->args_bytes);
    memset(call.sizes, -1, sizeof call.sizes);
    PyObject *result = run(&call, values, out) ? pack_results(&call, result_type, out) : NULL;
    for (int i = 0; i < call.count; i++) Py_XDECREF(call.operands[i].object);
    for (int i = 0; i < call.weights_count; i++) Py_DECREF(call.weights[i]);
    Py_XDECREF(call.allocate);
    Py_XDECREF(call.shape);
    Py_XDECREF(call.strides);
    return result;
}
