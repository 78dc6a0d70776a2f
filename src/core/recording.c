#include "core/recording.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

/* A graph is a list of these. */
typedef struct recorded_call {
    struct recorded_call *next;
    tks_call call;
    tks_exec exec;
    uint64_t args[];
} recorded_call;

typedef struct host_stream {
    recorded_call *first;
    recorded_call **end; /* null unless it is recording */
} host_stream;

static host_stream *recording_stream(const tks_exec *exec) {
    host_stream *stream = exec->device->info.backend == TKS_BACKEND_CPU ? exec->stream : NULL;
    return stream && stream->end ? stream : NULL;
}

tks_status tks_submit(const tks_exec *exec, tks_call call, const void *args, size_t bytes) {
    host_stream *stream = recording_stream(exec);
    if (!stream) return call(exec, args);
    recorded_call *kept = malloc(sizeof *kept + bytes);
    if (!kept) return TKS_FAIL(TKS_DEVICE_FAILURE, "out of host memory to record a call");
    kept->next = NULL, kept->call = call, kept->exec = *exec;
    kept->exec.stream = NULL; /* the graph may outlast it */
    memcpy(kept->args, args, bytes);
    *stream->end = kept;
    stream->end = &kept->next;
    return TKS_OK;
}

tks_status tks_check_not_recording(const tks_exec *exec) {
    if (!recording_stream(exec)) return TKS_OK;
    return TKS_FAIL(TKS_INVALID_ARGUMENT,
                    "exec.stream is recording a graph, and this call cannot be recorded");
}

tks_status tks_host_stream_create(const tks_device *device, void **stream) {
    host_stream *made = calloc(1, sizeof *made);
    if (!made) return TKS_FAIL(TKS_DEVICE_FAILURE, "out of host memory for a stream");
    *stream = made;
    return TKS_OK;
}

void tks_host_stream_destroy(const tks_device *device, void *stream) {
    tks_host_graph_destroy(device, ((host_stream *)stream)->first);
    free(stream);
}

tks_status tks_host_graph_begin(const tks_exec *exec) {
    TKS_TRY(tks_check_not_recording(exec));
    host_stream *stream = exec->stream;
    stream->end = &stream->first;
    return TKS_OK;
}

tks_status tks_host_graph_end(const tks_exec *exec, void **graph) {
    host_stream *stream = recording_stream(exec);
    if (!stream) return TKS_FAIL(TKS_INVALID_ARGUMENT, "exec.stream is not recording a graph");
    *graph = stream->first;
    *stream = (host_stream){0};
    return TKS_OK;
}

void tks_host_graph_destroy(const tks_device *device, void *graph) {
    for (recorded_call *kept = graph, *next; kept; kept = next) {
        next = kept->next;
        free(kept);
    }
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

tks_status tks_host_graph_launch(const tks_exec *exec, void *graph, double *seconds) {
    TKS_TRY(tks_check_not_recording(exec));
    const double start = seconds ? now() : 0;
    for (const recorded_call *kept = graph; kept; kept = kept->next)
        TKS_TRY(kept->call(&kept->exec, kept->args));
    if (seconds) *seconds = now() - start;
    return TKS_OK;
}
