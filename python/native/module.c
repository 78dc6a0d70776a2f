/* tokstep._native, on Python's stable ABI. _native.pyi documents its functions. */
#include "call.h"
#include "devices.h"
#include "weights.h"

#include <string.h>

static const operation *find_operation(const char *name) {
    for (const operation *const *op = operations; *op; op++)
        if (strcmp((*op)->name, name) == 0) return *op;
    PyErr_Format(PyExc_ValueError, "there is no operation named %s", name);
    return NULL;
}

/* For tensors that have no memory of their own, such as those that torch.export traces with. */
static PyObject *redirect(const library *owner, const operation *op, PyObject *const *values,
                          Py_ssize_t count) {
    PyObject *arguments = PyTuple_New(count);
    if (!arguments) return NULL;
    for (Py_ssize_t i = 0; i < count; i++) PyTuple_SetItem(arguments, i, Py_NewRef(values[i]));
    return PyObject_CallMethod(owner->object, "trace", "sN", op->name, arguments);
}

/* `self` is a capsule of the operation, whose context is the type of its results. */
static PyObject *run(PyObject *self, PyObject *const *values, Py_ssize_t count) {
    const operation *op = PyCapsule_GetPointer(self, NULL);
    if (count < 2 || count > op->count + 1 || op->parameters[count - 2].role == RESULT ||
        (count <= op->count && op->parameters[count - 1].role != RESULT))
        return PyErr_Format(PyExc_TypeError, "%s was given %zd values", op->name, count);
    const library *owner = NULL;
    if (!library_of(values[0], &owner)) return NULL;
    if (owner && owner->is_traced) return redirect(owner, op, values, count);
    return call_operation(op, PyCapsule_GetContext(self), values, values[count - 1]);
}

static void drop_result_type(PyObject *self) { Py_XDECREF((PyObject *)PyCapsule_GetContext(self)); }

static PyObject *bind(PyObject *module, PyObject *arguments) {
    static PyMethodDef method = {"run", (PyCFunction)(void (*)(void))run, METH_FASTCALL, NULL};
    const char *name = NULL;
    PyObject *type = NULL;
    if (!PyArg_ParseTuple(arguments, "sO!", &name, &PyType_Type, &type)) return NULL;
    if (!PyType_IsSubtype((PyTypeObject *)type, &PyTuple_Type))
        return PyErr_Format(PyExc_TypeError, "results must be a kind of tuple");
    const operation *op = find_operation(name);
    PyObject *self = op ? PyCapsule_New((void *)op, NULL, drop_result_type) : NULL;
    if (!self) return NULL;
    PyCapsule_SetContext(self, Py_NewRef(type));
    PyObject *function = PyCFunction_NewEx(&method, self, NULL);
    Py_DECREF(self);
    return function;
}

static PyObject *describe_parameter(const operation *op, const parameter *spec) {
    static const char *const scalars[] = {
        [AS_FLOAT] = "float", [AS_INTEGER] = "integer", [AS_COUNTER] = "integer",
        [AS_SEED] = "seed",   [AS_FLAG] = "flag",       [AS_CHOICE] = "name",
        [AS_TYPE] = "name",   [AS_DTYPE] = "dtype",     [AS_WEIGHTS] = "weights"};
    int flag = -1;
    for (int i = 0; spec->written_if.offset && i < op->count; i++)
        if (op->parameters[i].scalar.offset == spec->written_if.offset) flag = i;
    int model = -1;
    for (int i = 0; spec->same_type_as.offset && i < op->count; i++)
        if (op->parameters[i].pointer.offset == spec->same_type_as.offset) model = i;
    char letter[2] = "";
    for (int i = 0; spec->scalar.offset && i < MAX_SIZES; i++)
        if (op->sizes[i].field.offset == spec->scalar.offset) letter[0] = op->sizes[i].letter;
    return Py_BuildValue(
        "sNzzzsiNNi", spec->name, PyBool_FromLong(spec->role == RESULT), spec->shape,
        spec->elements ? element_names[__builtin_ctz(spec->elements)] : NULL,
        spec->scalar.offset ? scalars[spec->scalar_type] : NULL, letter, flag,
        PyBool_FromLong(spec->is_updated), PyBool_FromLong(spec->is_like_first), model);
}

static PyObject *parameters(PyObject *module, PyObject *arguments) {
    const char *name = NULL;
    const operation *op = PyArg_ParseTuple(arguments, "s", &name) ? find_operation(name) : NULL;
    PyObject *list = op ? PyList_New(op->count) : NULL;
    for (int i = 0; list && i < op->count; i++) {
        PyObject *item = describe_parameter(op, &op->parameters[i]);
        if (!item || PyList_SetItem(list, i, item) < 0) Py_CLEAR(list);
    }
    return list;
}

static PyObject *devices(PyObject *module, PyObject *unused) {
    enum { CAPACITY = 300 };
    char names[CAPACITY][TKS_DEVICE_NAME_BYTES];
    PyThreadState *thread = PyEval_SaveThread();
    const size_t count = tks_device_list(names, CAPACITY);
    PyEval_RestoreThread(thread);
    PyObject *list = PyList_New(count < CAPACITY ? (Py_ssize_t)count : CAPACITY);
    for (Py_ssize_t i = 0; list && i < PyList_Size(list); i++) {
        PyObject *name = PyUnicode_FromString(names[i]);
        if (!name || PyList_SetItem(list, i, name) < 0) Py_CLEAR(list);
    }
    return list;
}

static PyObject *describe_device(const tks_device *device) {
    tks_device_info info;
    tks_device_get_info(device, &info, sizeof info);
    return Py_BuildValue("sssiLL", info.name, info.isa, info.model, info.processors,
                         (long long)info.memory_bytes, (long long)info.cache_bytes);
}

static PyObject *device_info(PyObject *module, PyObject *arguments) {
    int gpu = HOST;
    if (!PyArg_ParseTuple(arguments, "i", &gpu)) return NULL;
    const tks_device *device = NULL;
    PyObject *owner = device_take(gpu, "the device", &device);
    if (!owner) return NULL;
    PyObject *info = describe_device(device);
    Py_DECREF(owner);
    return info;
}

static PyObject *cpu_info(PyObject *module, PyObject *arguments) {
    const char *name = NULL;
    long long threads = 0;
    tks_device *device = NULL;
    if (!PyArg_ParseTuple(arguments, "sL", &name, &threads) || !open_cpu(name, threads, &device))
        return NULL;
    PyObject *info = describe_device(device);
    tks_device_close(device);
    return info;
}

static PyObject *set_cpu(PyObject *module, PyObject *arguments) {
    const char *name = NULL;
    long long threads = 0;
    if (!PyArg_ParseTuple(arguments, "sL", &name, &threads) || !choose_cpu(name, threads))
        return NULL;
    return Py_NewRef(Py_None);
}

static PyObject *weight_types(void) {
    enum { PAST_EVERY_TYPE = 256 };
    PyObject *types = PyDict_New();
    for (tks_type type = 0; types && type < PAST_EVERY_TYPE; type++) {
        if (!tks_is_weight_type(type)) continue;
        PyObject *block = Py_BuildValue("Ln", (long long)tks_block_width(type),
                                        (Py_ssize_t)tks_block_bytes(type));
        if (!block || PyDict_SetItemString(types, tks_type_name(type), block) < 0) Py_CLEAR(types);
        Py_XDECREF(block);
    }
    return types;
}

static bool add_constants(PyObject *module) {
    PyObject *names = PyTuple_New(OTHER_ELEMENT);
    for (int i = 0; names && i < OTHER_ELEMENT; i++) {
        PyObject *name = PyUnicode_FromString(element_names[i]);
        if (!name || PyTuple_SetItem(names, i, name) < 0) Py_CLEAR(names);
    }
    PyObject *types = names ? weight_types() : NULL;
    const bool ok = PyModule_AddObjectRef(module, "ELEMENTS", names) == 0 &&
                    PyModule_AddObjectRef(module, "TYPES", types) == 0 &&
                    PyModule_AddIntConstant(module, "MAX_K", TKS_TOPK_MAX_K) == 0 &&
                    PyModule_AddStringConstant(module, "VERSION", tks_version()) == 0;
    Py_XDECREF(names);
    Py_XDECREF(types);
    return ok;
}

PyMODINIT_FUNC PyInit__native(void) {
    static PyMethodDef methods[] = {{"bind", bind, METH_VARARGS, NULL},
                                    {"parameters", parameters, METH_VARARGS, NULL},
                                    {"devices", devices, METH_NOARGS, NULL},
                                    {"device_info", device_info, METH_VARARGS, NULL},
                                    {"cpu_info", cpu_info, METH_VARARGS, NULL},
                                    {"floor", call_floor, METH_VARARGS, NULL},
                                    {"pack", weights_pack, METH_VARARGS, NULL},
                                    {"memory_needed", weights_memory_needed, METH_VARARGS, NULL},
                                    {"open_gguf", open_gguf, METH_VARARGS, NULL},
                                    {"set_cpu", set_cpu, METH_VARARGS, NULL},
                                    {NULL, NULL, 0, NULL}};
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "tokstep._native",
                                     .m_size = -1, .m_methods = methods};
    PyObject *module = arrays_start() && devices_start() ? PyModule_Create(&definition) : NULL;
    if (module && !add_constants(module)) Py_CLEAR(module);
    return module;
}
