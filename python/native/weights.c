/* Keeps weights alive for as long as any work can read them.
 *
 * Freeing GPU memory waits for the work that is queued, so streams need nothing more. A graph can
 * be replayed at any later time, so it holds a reference until CUDA says that it is destroyed. That
 * word comes on a thread of the driver's, which must not touch Python, and so only sets a flag. */
#include "weights.h"

#include "capture.h"

typedef struct graph_hold {
    struct graph_hold *next;
    unsigned long long capture_id;
    PyObject *capsules; /* a set */
    atomic_bool is_over;
} graph_hold;

static const char capsule_name[] = "tokstep.weights";
static graph_hold *holds;

/* The garbage collector can get here in the middle of a capture. */
static void destroy(tks_weights *weights, int gpu) {
    PyThreadState *thread = PyEval_SaveThread();
    const int mode = gpu == HOST ? -1 : capture_relax();
    tks_weights_destroy(weights);
    capture_restore(mode);
    PyEval_RestoreThread(thread);
}

static void drop(PyObject *capsule) {
    packed_weights *packed = PyCapsule_GetPointer(capsule, capsule_name);
    destroy(packed->weights, packed->gpu);
    Py_DECREF(packed->memory);
    Py_DECREF(packed->device);
    free(packed);
    weights_sweep();
}

PyObject *weights_wrap(const packed_weights *packed) {
    packed_weights *kept = malloc(sizeof *kept);
    PyObject *capsule = kept ? PyCapsule_New(kept, capsule_name, drop) : PyErr_NoMemory();
    if (!kept || !capsule) {
        destroy(packed->weights, packed->gpu);
        free(kept);
        return NULL;
    }
    *kept = *packed;
    Py_INCREF(kept->device);
    Py_INCREF(kept->memory);
    return capsule;
}

PyObject *weights_capsule(PyObject *object) {
    static PyObject *attribute;
    if (!attribute) attribute = PyUnicode_InternFromString("_packed");
    PyObject *capsule = attribute ? PyObject_GetAttr(object, attribute) : NULL;
    if (PyCapsule_IsValid(capsule, capsule_name)) return capsule;
    Py_XDECREF(capsule);
    PyErr_Clear();
    return NULL;
}

const packed_weights *weights_in(PyObject *capsule) {
    return PyCapsule_GetPointer(capsule, capsule_name);
}

PyObject *weights_take_device(PyObject *capsule, const tks_device **device) {
    const packed_weights *packed = weights_in(capsule);
    return packed->gpu == HOST ? tier_take(packed->device_name, device)
                               : device_take(packed->gpu, "weights", device);
}

void weights_sweep(void) {
    for (graph_hold **link = &holds; *link;) {
        graph_hold *hold = *link;
        if (!atomic_load(&hold->is_over)) {
            link = &hold->next;
            continue;
        }
        *link = hold->next;
        Py_DECREF(hold->capsules);
        free(hold);
        link = &holds; /* dropping weights gives up the GIL, so the list may have changed */
    }
}

static graph_hold *hold_of(const capture *recording) {
    graph_hold *hold = holds;
    while (hold && hold->capture_id != recording->id) hold = hold->next;
    if (hold) return hold;
    PyObject *capsules = PySet_New(NULL);
    hold = capsules ? calloc(1, sizeof *hold) : NULL;
    if (!hold) {
        Py_XDECREF(capsules);
        return (graph_hold *)PyErr_NoMemory();
    }
    hold->capture_id = recording->id, hold->capsules = capsules;
    hold->next = holds, holds = hold;
    capture_watch(recording, &hold->is_over);
    return hold;
}

bool weights_hold(PyObject *const *capsules, int count, void *stream) {
    if (count == 0) return true;
    const capture recording = capture_of(stream);
    if (!recording.graph) return true;
    const graph_hold *hold = hold_of(&recording);
    for (int i = 0; hold && i < count; i++)
        if (PySet_Add(hold->capsules, capsules[i]) < 0) return false;
    return hold;
}
