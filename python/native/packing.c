/* Makes weights from Python's arrays. tokstep.Weights has already brought them to the host or the
 * device, but these checks alone keep C in bounds. */
#include "call.h"

#include <string.h>

#include "capture.h"
#include "weights.h"

enum { CODES_PER_BYTE = 4 }; /* in Q2_0's plane of codes */

typedef struct source {
    PyObject *object; /* owned */
    array view;
} source;

typedef struct request {
    source blocks, scales, memory;
    int gpu;
    tks_weights_args args;
    tks_exec exec;
    PyObject *device; /* owned */
} request;

static bool read_source(source *one, const char *name) {
    one->view.library = NULL;
    if (!array_read(one->object, name, &one->view)) return false;
    return one->view.library ||
           refuse_type(name, "a NumPy, PyTorch, CuPy or JAX array", one->object);
}

static bool refuse_dtype(const source *one, const char *name, const char *wanted) {
    PyObject *dtype = PyObject_GetAttrString(one->object, "dtype");
    if (dtype)
        PyErr_Format(PyExc_TypeError, "%s has dtype %S, but must be %s", name, dtype, wanted);
    Py_XDECREF(dtype);
    return false;
}

static bool take_type(request *job, PyObject *name) {
    const element given = job->blocks.view.type;
    const bool is_float = ANY_FLOAT >> given & 1;
    if (!is_float && given != UINT8)
        return refuse_dtype(&job->blocks, "blocks", "uint8, float32, float16 or bfloat16");
    if (is_float && name == Py_None)
        job->args.type = type_of_element(given);
    else if (!type_from_name(name, &job->args.type))
        return false;
    return !is_float || given == element_of_type(job->args.type) ||
           RAISE(TypeError,
                 "blocks has dtype %s, which does not hold %s; convert or quantize it first",
                 element_names[given], tks_type_name(job->args.type));
}

static bool take_shape(request *job) {
    const array *view = &job->blocks.view;
    tks_weights_args *args = &job->args;
    if (view->axes != 2 && view->axes != 3)
        return RAISE(ValueError,
                     "blocks has %d axes, but must be [rows, bytes] or [experts, rows, bytes]",
                     view->axes);
    args->experts = view->axes == 3 ? view->shape[0] : 1;
    args->rows = view->shape[view->axes - 2];
    const int64_t bytes = view->shape[view->axes - 1] * element_bytes(view->type);
    const bool has_planes = job->scales.object != Py_None;
    if (has_planes && args->type != TKS_Q2_0)
        return RAISE(ValueError, "scales is given, but type is %s, not q2_0",
                     tks_type_name(args->type));
    const int64_t block_bytes = has_planes ? tks_block_width(args->type) / CODES_PER_BYTE
                                           : (int64_t)tks_block_bytes(args->type);
    return width_of_blocks("blocks", bytes, args->type, block_bytes, &args->width);
}

static bool take_scales(request *job) {
    const array *view = &job->scales.view, *codes = &job->blocks.view;
    if (!read_source(&job->scales, "scales")) return false;
    if (view->type != FLOAT32) return refuse_dtype(&job->scales, "scales", "float32");
    int64_t shape[] = {job->args.experts, job->args.rows,
                       job->args.width / tks_block_width(TKS_Q2_0)};
    PyObject *wanted = tuple_of(shape + 3 - codes->axes, codes->axes);
    PyObject *given = wanted ? tuple_of(view->shape, view->axes) : NULL;
    const int fits = given ? PyObject_RichCompareBool(wanted, given, Py_EQ) : -1;
    if (fits == 0)
        PyErr_Format(PyExc_ValueError, "scales has shape %S, but must have shape %S", given,
                     wanted);
    Py_XDECREF(wanted);
    Py_XDECREF(given);
    job->args.scales =
        (const float *)&job->scales; /* until it is dense, only says that it is there */
    return fits > 0;
}

/* Reads all that the packed size depends on, and gives that size. */
static bool plan(request *job, PyObject *type, const char *tier, size_t *bytes) {
    tks_weights_init(&job->args, sizeof job->args);
    tks_exec_init(&job->exec, sizeof job->exec);
    if (!read_source(&job->blocks, "blocks") || !take_type(job, type) || !take_shape(job) ||
        (job->scales.object != Py_None && !take_scales(job)))
        return false;
    job->device = tier ? tier_take(tier, &job->exec.device)
                       : device_take(job->gpu, "device", &job->exec.device);
    if (!job->device) return false;
    const tks_status status = tks_weights_bytes(job->exec.device, &job->args, bytes);
    return status == TKS_OK || raise_status(status, "blocks");
}

/* Packing follows the stream of whichever arrays are on the GPU. */
static bool follow_stream(request *job, const source *one, const char *name, const library **seen) {
    if (one->view.gpu == HOST) return true;
    if (!check_same_place(name, one->view.gpu, "device", job->gpu)) return false;
    if (*seen && (*seen)->object != one->view.library->object)
        return RAISE(
            TypeError,
            "%s is on a GPU, so it must be from the same library as the other arrays there", name);
    *seen = one->view.library;
    if (!library_stream(*seen, job->gpu, &job->exec.stream)) return false;
    return !capture_of(job->exec.stream).graph ||
           RAISE(ValueError, "weights cannot be packed while a graph is captured");
}

static bool make_dense(source *one, const char *name) {
    int64_t bytes = 0;
    if (!array_is_dense(&one->view, &bytes)) {
        PyObject *copy = PyObject_CallMethod(one->view.library->object, "dense", "ON", one->object,
                                             tuple_of(one->view.shape, one->view.axes));
        if (!copy) return false;
        Py_DECREF(one->object);
        one->object = copy;
        const int64_t expected = bytes;
        if (!read_source(one, name)) return false;
        if (!array_is_dense(&one->view, &bytes) || bytes != expected)
            return RAISE(ValueError, "%s must be contiguous", name);
    }
    return one->view.data || RAISE(ValueError, "%s has no memory behind it", name);
}

static bool overlaps(const source *one, const void *start, size_t length) {
    int64_t bytes = 0;
    if (one->object == Py_None) return false;
    array_is_dense(&one->view, &bytes);
    const uintptr_t low = (uintptr_t)one->view.data;
    return low < (uintptr_t)start + length && (uintptr_t)start < low + bytes;
}

static bool take_memory(request *job, size_t needed, const library **seen) {
    const array *view = &job->memory.view;
    int64_t bytes = 0;
    if (!read_source(&job->memory, "memory")) return false;
    if (view->type != UINT8) return refuse_dtype(&job->memory, "memory", "uint8");
    if (!check_same_place("memory", view->gpu, "device", job->gpu)) return false;
    if (!array_is_dense(view, &bytes) || !view->is_writable || !view->data)
        return RAISE(ValueError, "memory must be contiguous and writable");
    const size_t skipped = -(uintptr_t)view->data % TKS_WEIGHTS_ALIGNMENT;
    if ((size_t)bytes < skipped + needed)
        return RAISE(ValueError, "memory has %lld bytes, but must have %zu", (long long)bytes,
                     skipped + needed);
    job->args.memory = view->data + skipped, job->args.memory_bytes = needed;
    if (overlaps(&job->blocks, job->args.memory, needed) ||
        overlaps(&job->scales, job->args.memory, needed))
        return RAISE(ValueError, "memory is written, but overlaps blocks or scales");
    return follow_stream(job, &job->memory, "memory", seen);
}

static bool take_sources(request *job, size_t needed) {
    const library *seen = NULL;
    if (!follow_stream(job, &job->blocks, "blocks", &seen) || !make_dense(&job->blocks, "blocks"))
        return false;
    job->args.blocks = job->blocks.view.data;
    if (job->scales.object != Py_None) {
        if (!follow_stream(job, &job->scales, "scales", &seen) ||
            !make_dense(&job->scales, "scales"))
            return false;
        job->args.scales = (const float *)job->scales.view.data;
    }
    return job->memory.object == Py_None || take_memory(job, needed, &seen);
}

static PyObject *create(const request *job) {
    packed_weights packed = {.gpu = job->gpu, .device = job->device, .memory = job->memory.object};
    PyThreadState *thread = PyEval_SaveThread();
    const int mode = job->gpu == HOST ? -1 : capture_relax(); /* for other threads' captures */
    const tks_status status = tks_weights_create(&job->exec, &job->args, &packed.weights);
    capture_restore(mode);
    PyEval_RestoreThread(thread);
    if (status != TKS_OK) {
        raise_status(status, NULL);
        return NULL;
    }
    tks_device_info device;
    tks_device_get_info(job->exec.device, &device, sizeof device);
    memcpy(packed.device_name, device.name, sizeof device.name);
    tks_weights_get_info(packed.weights, &packed.info, sizeof packed.info);
    return Py_BuildValue("NsLn", weights_wrap(&packed), tks_type_name(packed.info.type),
                         (long long)packed.info.width, (Py_ssize_t)packed.info.bytes);
}

static PyObject *serve(PyObject *arguments, bool packs) {
    request job = {.memory.object = Py_None};
    PyObject *type = NULL, *result = NULL;
    const char *tier = NULL;
    if (!PyArg_ParseTuple(arguments, "OOOiz|O", &job.blocks.object, &type, &job.scales.object,
                          &job.gpu, &tier, &job.memory.object))
        return NULL;
    if (tier) job.gpu = HOST;
    Py_INCREF(job.blocks.object);
    Py_INCREF(job.scales.object);
    size_t bytes = 0;
    if (plan(&job, type, tier, &bytes)) {
        if (!packs)
            result = PyLong_FromSize_t(bytes + TKS_WEIGHTS_ALIGNMENT);
        else if (take_sources(&job, bytes))
            result = create(&job);
    }
    Py_DECREF(job.blocks.object);
    Py_DECREF(job.scales.object);
    Py_XDECREF(job.device);
    return result;
}

PyObject *weights_pack(PyObject *module, PyObject *arguments) {
    weights_sweep();
    return serve(arguments, true);
}

PyObject *weights_memory_needed(PyObject *module, PyObject *arguments) {
    return serve(arguments, false);
}
