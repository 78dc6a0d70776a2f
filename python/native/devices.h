/* The process's open devices. The GIL guards them. */
#ifndef TOKSTEP_PYTHON_DEVICES_H
#define TOKSTEP_PYTHON_DEVICES_H

#include "array.h"

#include <tokstep/tokstep.h>

bool devices_start(void);

/* Opens the device on first use. It stays open until the returned reference is dropped. `name` is
 * the argument that lives there. */
PyObject *device_take(int gpu, const char *name, const tks_device **device);

/* The same for a CPU device by the library's name, with the threads that calls now use. */
PyObject *tier_take(const char *name, const tks_device **device);

/* Later calls run on this CPU device. Calls in progress finish on the old one. */
bool choose_cpu(const char *name, int64_t threads);

/* Opens a CPU device that calls will not use. The caller closes it. */
bool open_cpu(const char *name, int64_t threads, tks_device **device);

/* Raises the library's latest error, after the name of the argument at fault unless that is null.
 * Returns false. */
bool raise_status(tks_status status, const char *name);

#endif
