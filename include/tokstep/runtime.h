/* Memory, streams and graphs, so that a program needs no vendor header. All of it is optional:
 * operations take the caller's own pointers and streams just as well. */
#ifndef TOKSTEP_RUNTIME_H
#define TOKSTEP_RUNTIME_H

#include <tokstep/device.h>

typedef struct tks_buffer tks_buffer;
typedef struct tks_graph tks_graph;

/* Allocates zeroed device memory, aligned to 256 bytes. `bytes` may be 0. */
TKS_API tks_status tks_buffer_create(const tks_device *device, size_t bytes, tks_buffer **buffer);

/* Waits for the queued work that may use it, except in the caller's own command buffers. Null is
 * ignored. */
TKS_API void tks_buffer_destroy(tks_buffer *buffer);

/* The pointer to give to operations. Only a CPU's can be dereferenced on the host. */
TKS_API void *tks_buffer_address(const tks_buffer *buffer);

/* These two copy from and to the host, after the work queued on the stream, and wait until done. */
TKS_API tks_status tks_buffer_write(const tks_exec *exec, tks_buffer *buffer, size_t offset,
                                    const void *host, size_t bytes);
TKS_API tks_status tks_buffer_read(const tks_exec *exec, const tks_buffer *buffer, size_t offset,
                                   void *host, size_t bytes);

/* Queues a copy between two ranges on the device, which must not overlap. */
TKS_API tks_status tks_buffer_copy(const tks_exec *exec, tks_buffer *to, size_t to_offset,
                                   const tks_buffer *from, size_t from_offset, size_t bytes);

/* Makes a value for tks_exec.stream. A CPU runs each call at once, and needs a stream only to
 * record a graph. Vulkan collects calls, and submits them together when one waits or replays a
 * graph, or when there are many. */
TKS_API tks_status tks_stream_create(const tks_device *device, void **stream);
TKS_API void tks_stream_destroy(const tks_device *device, void *stream); /* null is ignored */

/* Waits for the work queued on the stream, and reports a kernel's failure. */
TKS_API tks_status tks_synchronize(const tks_exec *exec);

/* Between begin and end, calls on the stream are checked and recorded instead of run, on every
 * device. It must not be the default stream. Operations, tks_buffer_copy and tks_workspace_reset
 * can be recorded; a call that waits cannot.
 *
 * A graph keeps its own copy of the argument structs. The device, the weights, the workspace and
 * the memory that they name must outlast its replays. */
TKS_API tks_status tks_graph_begin(const tks_exec *exec);
TKS_API tks_status tks_graph_end(const tks_exec *exec, tks_graph **graph);
TKS_API void tks_graph_destroy(tks_graph *graph); /* null is ignored */

/* Queues one replay, which reads whatever the recorded pointers then hold. */
TKS_API tks_status tks_graph_launch(const tks_exec *exec, const tks_graph *graph);

/* Replays once, waits, and gives the time that it took by the device's clock. */
TKS_API tks_status tks_graph_time(const tks_exec *exec, const tks_graph *graph, double *seconds);

#endif
