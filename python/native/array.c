/* Reads arrays by the quickest route that each library has. DLPack's exchange table (PyTorch) and
 * the array interface's struct (NumPy) run no Python code, and take about 0.1 us each. */
#include "array.h"

#include <dlpack/dlpack.h>

const char *const element_names[OTHER_ELEMENT] = {
    "float32", "float16", "bfloat16", "int32", "uint32", "int64", "uint64", "bool", "uint8"};

/* The layout and flags that NumPy's array interface protocol specifies for __array_struct__. */
typedef struct array_interface {
    int two, axes;
    char kind;
    int element_bytes, flags;
    intptr_t *shape, *strides;
    void *data;
} array_interface;
enum { NOT_SWAPPED = 0x200, WRITABLE = 0x400 };

typedef struct known_type {
    struct known_type *next;
    PyObject *type;
    library library; /* its object is null for a type that is not an array */
} known_type;

static known_type *known_types;
static PyObject *array_struct_name, *dtype_name;

bool arrays_start(void) {
    array_struct_name = PyUnicode_InternFromString("__array_struct__");
    dtype_name = PyUnicode_InternFromString("dtype");
    return array_struct_name && dtype_name;
}

static bool fill_library(library *found, PyObject *object, PyObject *array_object) {
    PyObject *exchange = NULL;
    int is_numpy = 0, is_synchronous = 0, is_traced = 0;
    PyObject *hooks = PyObject_CallMethod(object, "hooks", "(O)", array_object);
    if (!hooks ||
        !PyArg_ParseTuple(hooks, "OOOOOppp", &found->dtypes, &found->allocator, &found->describe,
                          &found->stream, &exchange, &is_numpy, &is_synchronous, &is_traced)) {
        Py_XDECREF(hooks);
        return false;
    }
    /* `hooks` and `object` are kept for good. */
    found->object = object;
    found->is_numpy = is_numpy, found->is_synchronous = is_synchronous;
    found->is_traced = is_traced;
    if (!PyCapsule_IsValid(exchange, "dlpack_exchange_api")) return true;
    const DLPackExchangeAPIHeader *table = PyCapsule_GetPointer(exchange, "dlpack_exchange_api");
    while (table && table->version.major != DLPACK_MAJOR_VERSION) table = table->prev_api;
    const DLPackExchangeAPI *api = (const DLPackExchangeAPI *)table;
    if (api && api->dltensor_from_py_object_no_sync) found->exchange = api;
    return true;
}

static known_type *learn_type(PyObject *object) {
    PyObject *module = PyImport_ImportModule("tokstep._libraries");
    PyObject *owner = module ? PyObject_CallMethod(module, "library_of", "(O)", object) : NULL;
    Py_XDECREF(module);
    if (!owner) return NULL;
    known_type *known = calloc(1, sizeof *known);
    if (!known) PyErr_NoMemory();
    if (!known || (owner != Py_None && !fill_library(&known->library, owner, object))) {
        free(known);
        Py_DECREF(owner);
        return NULL;
    }
    known->type = Py_NewRef((PyObject *)Py_TYPE(object));
    known_type **end = &known_types; /* the first types seen tend to be the most used */
    while (*end) end = &(*end)->next;
    return *end = known;
}

bool library_of(PyObject *object, const library **found) {
    known_type *known = known_types;
    while (known && known->type != (PyObject *)Py_TYPE(object)) known = known->next;
    if (!known) known = learn_type(object);
    *found = known && known->library.object ? &known->library : NULL;
    return known;
}

bool library_stream(const library *owner, int gpu, void **stream) {
    if (owner->exchange) return owner->exchange->current_work_stream(kDLCUDA, gpu, stream) == 0;
    PyObject *number = PyLong_FromLong(gpu);
    PyObject *handle = number ? PyObject_CallFunctionObjArgs(owner->stream, number, NULL) : NULL;
    Py_XDECREF(number);
    if (!handle) return false;
    *stream = PyLong_AsVoidPtr(handle);
    Py_DECREF(handle);
    return !PyErr_Occurred();
}

PyObject *library_dtype(const library *owner, element type) {
    PyObject *dtype = PyTuple_GetItem(owner->dtypes, type);
    if (dtype != Py_None) return Py_XNewRef(dtype);
    return PyObject_CallMethod(owner->object, "borrowed_dtype", "s", element_names[type]);
}

static element element_of(int code, int bits) {
    switch (code) {
    case kDLFloat:
        return bits == 32 ? FLOAT32 : bits == 16 ? FLOAT16 : OTHER_ELEMENT;
    case kDLBfloat:
        return bits == 16 ? BFLOAT16 : OTHER_ELEMENT;
    case kDLInt:
        return bits == 32 ? INT32 : bits == 64 ? INT64 : OTHER_ELEMENT;
    case kDLUInt:
        return bits == 32 ? UINT32 : bits == 64 ? UINT64 : bits == 8 ? UINT8 : OTHER_ELEMENT;
    case kDLBool:
        return bits == 8 ? BOOL : OTHER_ELEMENT;
    default:
        return OTHER_ELEMENT;
    }
}

static bool set_axes(array *view, Py_ssize_t axes) {
    const bool fits = axes >= 0 && axes <= MAX_AXES;
    view->axes = fits ? (int)axes : 0;
    if (fits) return true;
    PyErr_Format(PyExc_ValueError, "it has %zd axes, but the limit is %d", axes, MAX_AXES);
    return false;
}

static void set_dense_strides(array *view) {
    int64_t stride = 1;
    for (int i = view->axes - 1; i >= 0; i--) view->strides[i] = stride, stride *= view->shape[i];
}

static void set_byte_stride(array *view, int axis, int64_t bytes) {
    const int64_t size = element_bytes(view->type);
    if (view->shape[axis] > 1 && (bytes & (size - 1))) view->is_aligned = false;
    view->strides[axis] = bytes >> __builtin_ctzll(size);
}

static bool read_dlpack(const DLTensor *tensor, array *view) {
    const DLDeviceType place = tensor->device.device_type;
    const bool on_gpu = place == kDLCUDA || place == kDLCUDAManaged;
    if (!on_gpu && place != kDLCPU && place != kDLCUDAHost) {
        PyErr_SetString(PyExc_ValueError, "it is neither on the CPU nor on a CUDA device");
        return false;
    }
    if (!set_axes(view, tensor->ndim)) return false;
    view->gpu = on_gpu ? tensor->device.device_id : HOST;
    view->data = (char *)((uintptr_t)tensor->data + tensor->byte_offset);
    view->type = tensor->dtype.lanes == 1 ? element_of(tensor->dtype.code, tensor->dtype.bits)
                                          : OTHER_ELEMENT;
    for (int i = 0; i < view->axes; i++) view->shape[i] = tensor->shape[i];
    if (!tensor->strides) set_dense_strides(view);
    for (int i = 0; tensor->strides && i < view->axes; i++) view->strides[i] = tensor->strides[i];
    return true;
}

/* NumPy has no bfloat16 of its own, so the interface shows only two opaque bytes. */
static bool is_bfloat16(PyObject *object) {
    static PyObject *known;
    PyObject *dtype = PyObject_GetAttr(object, dtype_name);
    PyObject *name = dtype && dtype != known ? PyObject_Str(dtype) : NULL;
    if (name && PyUnicode_CompareWithASCIIString(name, "bfloat16") == 0) {
        Py_XDECREF(known);
        known = Py_NewRef(dtype);
    }
    const bool is_known = dtype && dtype == known;
    Py_XDECREF(name);
    Py_XDECREF(dtype);
    PyErr_Clear();
    return is_known;
}

static bool read_numpy(PyObject *object, array *view) {
    PyObject *capsule = PyObject_GetAttr(object, array_struct_name);
    const array_interface *given = capsule ? PyCapsule_GetPointer(capsule, NULL) : NULL;
    const bool ok = given && set_axes(view, given->axes);
    if (ok) {
        const int code = given->kind == 'f'   ? kDLFloat
                         : given->kind == 'i' ? kDLInt
                         : given->kind == 'u' ? kDLUInt
                         : given->kind == 'b' ? kDLBool
                                              : kDLOpaqueHandle;
        view->type = element_of(code, 8 * given->element_bytes);
        if (given->element_bytes == 2 && is_bfloat16(object)) view->type = BFLOAT16;
        if (!(given->flags & NOT_SWAPPED)) view->is_aligned = false; /* a copy mends both */
        view->data = given->data, view->gpu = HOST;
        view->is_writable = given->flags & WRITABLE;
        for (int i = 0; i < view->axes; i++) view->shape[i] = given->shape[i];
        if (!given->strides) set_dense_strides(view);
        for (int i = 0; given->strides && i < view->axes; i++)
            set_byte_stride(view, i, given->strides[i]);
    }
    Py_XDECREF(capsule);
    return ok;
}

/* Identity settles nearly every case, and is far quicker than equality. */
static element find_dtype(const library *owner, PyObject *dtype, PyObject *object) {
    for (element type = 0; type < OTHER_ELEMENT; type++)
        if (PyTuple_GetItem(owner->dtypes, type) == dtype) return type;
    if (is_bfloat16(object)) return BFLOAT16;
    for (element type = 0; type < OTHER_ELEMENT; type++) {
        PyObject *known = PyTuple_GetItem(owner->dtypes, type);
        if (known != Py_None && PyObject_RichCompareBool(known, dtype, Py_EQ) > 0) return type;
    }
    return OTHER_ELEMENT;
}

static bool read_description(PyObject *description, PyObject *object, array *view) {
    if (PyCapsule_IsValid(description, "dltensor")) {
        view->is_writable = false; /* this form of DLPack cannot tell */
        const DLManagedTensor *managed = PyCapsule_GetPointer(description, "dltensor");
        return read_dlpack(&managed->dl_tensor, view);
    }
    enum { ADDRESS, DTYPE, GPU, SHAPE, STRIDES };
    PyObject *strides = PyTuple_GetItem(description, STRIDES);
    if (!strides) return false;
    PyObject *shape = PyTuple_GetItem(description, SHAPE);
    if (!set_axes(view, PyTuple_Size(shape))) return false;
    view->type = find_dtype(view->library, PyTuple_GetItem(description, DTYPE), object);
    view->data = PyLong_AsVoidPtr(PyTuple_GetItem(description, ADDRESS));
    view->gpu = (int)PyLong_AsLong(PyTuple_GetItem(description, GPU));
    for (int i = 0; i < view->axes; i++) {
        view->shape[i] = PyLong_AsLongLong(PyTuple_GetItem(shape, i));
        set_byte_stride(view, i, PyLong_AsLongLong(PyTuple_GetItem(strides, i)));
    }
    return !PyErr_Occurred();
}

static bool read_any(PyObject *object, array *view) {
    if (view->library->is_numpy) return read_numpy(object, view);
    if (view->library->exchange) {
        DLTensor tensor;
        return view->library->exchange->dltensor_from_py_object_no_sync(object, &tensor) == 0 &&
               read_dlpack(&tensor, view);
    }
    PyObject *description = PyObject_CallFunctionObjArgs(view->library->describe, object, NULL);
    const bool ok = description && read_description(description, object, view);
    Py_XDECREF(description);
    return ok;
}

/* Libraries raise all sorts for sparse, sharded or storageless arrays, with a C++ stack trace. */
static void blame(const char *name) {
    if (!PyErr_ExceptionMatches(PyExc_Exception)) return;
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyObject *text = PyObject_Str(value);
    PyObject *parts = text ? PyObject_CallMethod(text, "partition", "s", "\n") : NULL;
    if (parts)
        PyErr_Format(PyExc_ValueError, "%s cannot be read: %S", name, PyTuple_GetItem(parts, 0));
    Py_XDECREF(parts);
    Py_XDECREF(text);
    Py_XDECREF(type);
    Py_XDECREF(value);
    Py_XDECREF(traceback);
}

bool array_read(PyObject *object, const char *name, array *view) {
    if (!library_of(object, &view->library)) return false;
    if (!view->library) return true;
    view->is_writable = view->is_aligned = true;
    if (!read_any(object, view)) {
        blame(name);
        return false;
    }
    if ((uintptr_t)view->data & (element_bytes(view->type) - 1)) view->is_aligned = false;
    return true;
}

bool array_is_dense(const array *view, int64_t *bytes) {
    bool is_dense = view->is_aligned;
    int64_t count = 1;
    for (int i = view->axes - 1; i >= 0; count *= view->shape[i--])
        if (view->shape[i] > 1 && view->strides[i] != count) is_dense = false;
    *bytes = count * element_bytes(view->type);
    return is_dense;
}

PyObject *tuple_of(const int64_t *numbers, int count) {
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; tuple && i < count; i++) {
        PyObject *number = PyLong_FromLongLong(numbers[i]);
        if (!number || PyTuple_SetItem(tuple, i, number) < 0) Py_CLEAR(tuple);
    }
    return tuple;
}
