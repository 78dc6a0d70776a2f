/* Packed weights. A tokstep.Weights holds them in a capsule, as do calls and graphs that use them.
 */
#ifndef TOKSTEP_PYTHON_WEIGHTS_H
#define TOKSTEP_PYTHON_WEIGHTS_H

#include "devices.h"

typedef struct packed_weights {
    tks_weights *weights;
    tks_weights_info info;
    int gpu; /* or HOST */
    char device_name[TKS_DEVICE_NAME_BYTES];
    PyObject *device; /* owned, so that it stays open */
    PyObject *memory; /* owned: the caller's array, or None */
} packed_weights;

/* Takes over `packed->weights`, even if it fails, and adds references to the two objects. */
PyObject *weights_wrap(const packed_weights *packed);

/* Null, with no exception, for anything but a tokstep.Weights. */
PyObject *weights_capsule(PyObject *object);
const packed_weights *weights_in(PyObject *capsule);

/* As device_take, for a call on these weights. */
PyObject *weights_take_device(PyObject *capsule, const tks_device **device);

/* If the stream is being captured, keeps the weights for as long as that graph can run. */
bool weights_hold(PyObject *const *capsules, int count, void *stream);

/* Lets go of what graphs held that are now destroyed. */
void weights_sweep(void);

/* packing.c: functions of the module. */
PyObject *weights_pack(PyObject *module, PyObject *arguments);
PyObject *weights_memory_needed(PyObject *module, PyObject *arguments);

#endif
