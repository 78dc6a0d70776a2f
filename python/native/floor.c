/* tks_floor, the benchmarks' yardstick. It takes bytes, not rows, so it has no table. */
#include "call.h"
#include "devices.h"

static bool read_dense(PyObject *object, const char *name, array *view, int64_t *bytes) {
    if (!array_read(object, name, view)) return false;
    if (!view->library || view->type == OTHER_ELEMENT)
        return RAISE(TypeError, "%s must be an array of floats or integers", name);
    return array_is_dense(view, bytes) || RAISE(ValueError, "%s must be contiguous", name);
}

PyObject *call_floor(PyObject *module, PyObject *arguments) {
    PyObject *source = NULL, *target = Py_None;
    array input, output;
    tks_floor_args args;
    tks_floor_init(&args, sizeof args);
    if (!PyArg_ParseTuple(arguments, "O|O", &source, &target) ||
        !read_dense(source, "x", &input, &args.bytes))
        return NULL;
    args.input = input.data;
    if (target != Py_None) {
        int64_t bytes = 0;
        if (!read_dense(target, "out", &output, &bytes)) return NULL;
        if (bytes != args.bytes || output.gpu != input.gpu || !output.is_writable)
            return PyErr_Format(PyExc_ValueError, "out must be writable, with x's size and device");
        args.output = output.data;
    }
    tks_exec exec = {.size = sizeof exec};
    if (input.gpu != HOST && !library_stream(input.library, input.gpu, &exec.stream)) return NULL;
    PyObject *owner = device_take(input.gpu, "x", &exec.device);
    if (!owner) return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    const tks_status status = tks_floor(&exec, &args);
    PyEval_RestoreThread(thread);
    Py_DECREF(owner);
    return status == TKS_OK || raise_status(status, NULL) ? Py_NewRef(Py_None) : NULL;
}
