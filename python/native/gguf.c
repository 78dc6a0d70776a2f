/* Opens a GGUF file and lists what it holds. _gguf.py makes arrays and values of the addresses. */
#include "call.h"
#include "devices.h"

typedef PyObject *(*describer)(const tks_gguf *file, int64_t index);

static void close_file(PyObject *owner) { tks_gguf_close(PyCapsule_GetPointer(owner, NULL)); }

static PyObject *describe_tensor(const tks_gguf *file, int64_t index) {
    tks_gguf_tensor tensor;
    const tks_status status = tks_gguf_tensor_at(file, index, &tensor, sizeof tensor);
    if (status != TKS_OK && !raise_status(status, NULL)) return NULL;
    return Py_BuildValue("yzLNNn", tensor.name, tks_type_name(tensor.type), (long long)tensor.type,
                         tuple_of(tensor.shape, tensor.dims),
                         PyLong_FromVoidPtr((void *)tensor.data), (Py_ssize_t)tensor.bytes);
}

static PyObject *describe_key(const tks_gguf *file, int64_t index) {
    tks_gguf_key key;
    const tks_status status = tks_gguf_key_at(file, index, &key, sizeof key);
    if (status != TKS_OK && !raise_status(status, NULL)) return NULL;
    return Py_BuildValue("yiLNn", key.name, key.type, key.is_array ? (long long)key.count : -1,
                         PyLong_FromVoidPtr((void *)key.data), (Py_ssize_t)key.bytes);
}

static PyObject *list_of(const tks_gguf *file, int64_t count, describer describe) {
    PyObject *list = PyList_New(count);
    for (int64_t i = 0; list && i < count; i++) {
        PyObject *item = describe(file, i);
        if (!item || PyList_SetItem(list, i, item) < 0) Py_CLEAR(list);
    }
    return list;
}

PyObject *open_gguf(PyObject *module, PyObject *arguments) {
    const char *path = NULL;
    if (!PyArg_ParseTuple(arguments, "y", &path)) return NULL;
    tks_gguf *file = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    const tks_status status = tks_gguf_open(path, &file);
    PyEval_RestoreThread(thread);
    if (status != TKS_OK && !raise_status(status, NULL)) return NULL;
    PyObject *owner = PyCapsule_New(file, NULL, close_file);
    if (!owner) {
        tks_gguf_close(file);
        return NULL;
    }
    tks_gguf_info info;
    tks_gguf_get_info(file, &info, sizeof info);
    PyObject *tensors = list_of(file, info.tensors, describe_tensor);
    return Py_BuildValue("NNN", owner, tensors,
                         tensors ? list_of(file, info.keys, describe_key) : NULL);
}
