/* A CPU's streams and graphs. A stream runs each call at once, unless it is recording: then it
 * keeps the checked arguments, and a replay goes straight to the kernels. */
#ifndef TKS_CORE_RECORDING_H
#define TKS_CORE_RECORDING_H

#include "core/device.h"

typedef tks_status (*tks_call)(const tks_exec *exec, const void *args);

/* Makes the call, or records it with a copy of its arguments. Those must not point to anything on
 * the caller's stack. Other devices record for themselves. */
tks_status tks_submit(const tks_exec *exec, tks_call call, const void *args, size_t bytes);

/* Defines call_NAME, a tks_call for one entry of tks_kernels. */
#define TKS_DEFINE_CALL(name)                                                                      \
    static tks_status call_##name(const tks_exec *exec, const void *args) {                        \
        return exec->device->kernels.name(exec, args);                                             \
    }

/* For whatever waits until it is done, and so cannot be recorded. */
tks_status tks_check_not_recording(const tks_exec *exec);

/* The entries of a CPU's tks_runtime. */
tks_status tks_host_stream_create(const tks_device *device, void **stream);
void tks_host_stream_destroy(const tks_device *device, void *stream);
tks_status tks_host_graph_begin(const tks_exec *exec);
tks_status tks_host_graph_end(const tks_exec *exec, void **graph);
void tks_host_graph_destroy(const tks_device *device, void *graph);
tks_status tks_host_graph_launch(const tks_exec *exec, void *graph, double *seconds);

#endif
