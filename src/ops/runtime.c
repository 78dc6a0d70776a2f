/* Buffers, streams and graphs: the checks in front of a back end's runtime table. */
#include <stdlib.h>

#include "ops/arguments.h"

struct tks_buffer {
    const tks_device *device;
    char *address;
    size_t bytes;
};

struct tks_graph {
    const tks_device *device;
    void *native;
};

static tks_status out_of_memory(void) { return TKS_FAIL(TKS_DEVICE_FAILURE, "out of host memory"); }

static tks_status check_span(const char *name, const tks_exec *exec, const tks_buffer *buffer,
                             size_t offset, size_t bytes) {
    TKS_TRY(tks_check_present(name, buffer));
    TKS_TRY(tks_check_owner(name, buffer->device, exec->device));
    if (offset <= buffer->bytes && bytes <= buffer->bytes - offset) return TKS_OK;
    return TKS_FAIL(TKS_INVALID_ARGUMENT,
                    "%zu bytes at offset %zu pass the end of %s, which has %zu", bytes, offset,
                    name, buffer->bytes);
}

tks_status tks_buffer_create(const tks_device *device, size_t bytes, tks_buffer **buffer) {
    TKS_TRY(tks_check_present("device", device));
    TKS_TRY(tks_check_present("buffer", buffer));
    void *address;
    TKS_TRY(device->runtime->allocate(device, bytes ? bytes : 1, &address));
    tks_buffer *made = malloc(sizeof *made);
    if (!made) {
        device->runtime->release(device, address);
        return out_of_memory();
    }
    *made = (tks_buffer){device, address, bytes};
    *buffer = made;
    return TKS_OK;
}

void tks_buffer_destroy(tks_buffer *buffer) {
    if (buffer) buffer->device->runtime->release(buffer->device, buffer->address);
    free(buffer);
}

void *tks_buffer_address(const tks_buffer *buffer) { return buffer ? buffer->address : NULL; }

static tks_status copy_and_wait(const tks_exec *exec, void *to, const void *from, size_t bytes,
                                tks_direction direction) {
    TKS_TRY(tks_check_not_recording(exec));
    if (bytes > 0) {
        TKS_TRY(tks_check_present("host", to && from ? to : NULL));
        TKS_TRY(exec->device->runtime->copy(exec, to, from, bytes, direction));
    }
    return exec->device->runtime->synchronize(exec);
}

tks_status tks_buffer_write(const tks_exec *exec, tks_buffer *buffer, size_t offset,
                            const void *host, size_t bytes) {
    tks_exec on;
    TKS_TRY(tks_exec_read(exec, &on));
    TKS_TRY(check_span("buffer", &on, buffer, offset, bytes));
    return copy_and_wait(&on, buffer->address + offset, host, bytes, TKS_TO_DEVICE);
}

tks_status tks_buffer_read(const tks_exec *exec, const tks_buffer *buffer, size_t offset,
                           void *host, size_t bytes) {
    tks_exec on;
    TKS_TRY(tks_exec_read(exec, &on));
    TKS_TRY(check_span("buffer", &on, buffer, offset, bytes));
    return copy_and_wait(&on, host, buffer->address + offset, bytes, TKS_TO_HOST);
}

tks_status tks_buffer_copy(const tks_exec *exec, tks_buffer *to, size_t to_offset,
                           const tks_buffer *from, size_t from_offset, size_t bytes) {
    tks_exec on;
    TKS_TRY(tks_exec_read(exec, &on));
    TKS_TRY(check_span("to", &on, to, to_offset, bytes));
    TKS_TRY(check_span("from", &on, from, from_offset, bytes));
    if (to == from && to_offset < from_offset + bytes && from_offset < to_offset + bytes)
        return TKS_FAIL(TKS_INVALID_ARGUMENT,
                        "%zu bytes at to_offset %zu and from_offset %zu overlap", bytes, to_offset,
                        from_offset);
    return on.device->runtime->copy(&on, to->address + to_offset, from->address + from_offset,
                                    bytes, TKS_ON_DEVICE);
}

tks_status tks_workspace_reset(const tks_exec *exec) {
    tks_exec on;
    TKS_TRY(tks_exec_read(exec, &on));
    if (on.workspace_bytes == 0) return TKS_OK;
    TKS_TRY(tks_check_workspace(&on, on.workspace_bytes));
    const size_t header = TKS_WORKSPACE_HEADER_BYTES;
    return on.device->runtime->zero(&on, on.workspace,
                                    on.workspace_bytes < header ? on.workspace_bytes : header);
}

tks_status tks_stream_create(const tks_device *device, void **stream) {
    TKS_TRY(tks_check_present("device", device));
    TKS_TRY(tks_check_present("stream", stream));
    return device->runtime->stream_create(device, stream);
}

void tks_stream_destroy(const tks_device *device, void *stream) {
    if (device && stream) device->runtime->stream_destroy(device, stream);
}

tks_status tks_synchronize(const tks_exec *exec) {
    tks_exec on;
    TKS_TRY(tks_exec_read(exec, &on));
    return on.device->runtime->synchronize(&on);
}

static tks_status read_recording_exec(const tks_exec *given, tks_exec *exec) {
    TKS_TRY(tks_exec_read(given, exec));
    return tks_check_present("exec.stream", exec->stream);
}

tks_status tks_graph_begin(const tks_exec *exec) {
    tks_exec on;
    TKS_TRY(read_recording_exec(exec, &on));
    return on.device->runtime->graph_begin(&on);
}

tks_status tks_graph_end(const tks_exec *exec, tks_graph **graph) {
    tks_exec on;
    TKS_TRY(read_recording_exec(exec, &on));
    TKS_TRY(tks_check_present("graph", graph));
    void *native;
    TKS_TRY(on.device->runtime->graph_end(&on, &native));
    tks_graph *made = malloc(sizeof *made);
    if (!made) {
        on.device->runtime->graph_destroy(on.device, native);
        return out_of_memory();
    }
    *made = (tks_graph){on.device, native};
    *graph = made;
    return TKS_OK;
}

void tks_graph_destroy(tks_graph *graph) {
    if (graph) graph->device->runtime->graph_destroy(graph->device, graph->native);
    free(graph);
}

static tks_status replay(const tks_exec *exec, const tks_graph *graph, double *seconds) {
    tks_exec on;
    TKS_TRY(tks_exec_read(exec, &on));
    TKS_TRY(tks_check_present("graph", graph));
    TKS_TRY(tks_check_owner("graph", graph->device, on.device));
    return on.device->runtime->graph_launch(&on, graph->native, seconds);
}

tks_status tks_graph_launch(const tks_exec *exec, const tks_graph *graph) {
    return replay(exec, graph, NULL);
}

tks_status tks_graph_time(const tks_exec *exec, const tks_graph *graph, double *seconds) {
    TKS_TRY(tks_check_present("seconds", seconds));
    return replay(exec, graph, seconds);
}
