// Memory, streams and graphs, each in the device's own context.
#include "cuda/gpu.cuh"

namespace tks {
namespace {

tks_status allocate(const tks_device *device, size_t bytes, void **address) {
    const ContextScope scope(device);
    TKS_TRY(scope.status());
    cudaError_t error = cudaMalloc(address, bytes);
    if (error == cudaErrorMemoryAllocation) {
        cudaGetLastError();
        return TKS_FAIL(TKS_DEVICE_FAILURE, "out of memory on %s for %zu bytes", device->info.name,
                        bytes);
    }
    TKS_TRY(checked(error, "allocate memory"));
    // On a stream of its own, since any other may be capturing. The wait keeps the caller's work
    // from overtaking it.
    cudaStream_t stream = nullptr;
    error = cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    if (error == cudaSuccess) {
        error = cudaMemsetAsync(*address, 0, bytes, stream);
        if (error == cudaSuccess) error = cudaStreamSynchronize(stream);
        cudaStreamDestroy(stream);
    }
    if (error != cudaSuccess) cudaFree(*address);
    return checked(error, "zero new memory");
}

void release(const tks_device *device, void *address) {
    const ContextScope scope(device);
    if (scope.status() == TKS_OK) cudaFree(address);
}

// The addresses tell the direction.
tks_status copy(const tks_exec *exec, void *to, const void *from, size_t bytes, tks_direction) {
    const ContextScope scope(exec->device);
    TKS_TRY(scope.status());
    return checked(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_of(exec)), "copy");
}

tks_status zero(const tks_exec *exec, void *address, size_t bytes) {
    const ContextScope scope(exec->device);
    TKS_TRY(scope.status());
    return checked(cudaMemsetAsync(address, 0, bytes, stream_of(exec)), "zero memory");
}

tks_status stream_create(const tks_device *device, void **stream) {
    const ContextScope scope(device);
    TKS_TRY(scope.status());
    cudaStream_t made = nullptr;
    TKS_TRY(checked(cudaStreamCreateWithFlags(&made, cudaStreamNonBlocking), "create a stream"));
    *stream = made;
    return TKS_OK;
}

void stream_destroy(const tks_device *device, void *stream) {
    const ContextScope scope(device);
    if (scope.status() == TKS_OK) cudaStreamDestroy(static_cast<cudaStream_t>(stream));
}

tks_status synchronize(const tks_exec *exec) {
    const ContextScope scope(exec->device);
    TKS_TRY(scope.status());
    return checked(cudaStreamSynchronize(stream_of(exec)), "finish the stream's work");
}

tks_status graph_begin(const tks_exec *exec) {
    const ContextScope scope(exec->device);
    TKS_TRY(scope.status());
    return checked(cudaStreamBeginCapture(stream_of(exec), cudaStreamCaptureModeThreadLocal),
                   "begin a graph");
}

tks_status graph_end(const tks_exec *exec, void **graph) {
    const ContextScope scope(exec->device);
    TKS_TRY(scope.status());
    cudaGraph_t recorded = nullptr;
    TKS_TRY(checked(cudaStreamEndCapture(stream_of(exec), &recorded), "end a graph"));
    cudaGraphExec_t runnable = nullptr;
    const cudaError_t error = cudaGraphInstantiateWithFlags(&runnable, recorded, 0);
    cudaGraphDestroy(recorded);
    *graph = runnable;
    return checked(error, "build a graph");
}

void graph_destroy(const tks_device *device, void *graph) {
    const ContextScope scope(device);
    if (scope.status() == TKS_OK) cudaGraphExecDestroy(static_cast<cudaGraphExec_t>(graph));
}

cudaError_t time_replay(cudaGraphExec_t graph, cudaStream_t stream, double *seconds) {
    cudaEvent_t start = nullptr, stop = nullptr;
    float milliseconds = 0;
    cudaError_t error = cudaEventCreate(&start);
    if (error == cudaSuccess) error = cudaEventCreate(&stop);
    if (error == cudaSuccess) error = cudaEventRecord(start, stream);
    if (error == cudaSuccess) error = cudaGraphLaunch(graph, stream);
    if (error == cudaSuccess) error = cudaEventRecord(stop, stream);
    if (error == cudaSuccess) error = cudaEventSynchronize(stop);
    if (error == cudaSuccess) error = cudaEventElapsedTime(&milliseconds, start, stop);
    if (start) cudaEventDestroy(start);
    if (stop) cudaEventDestroy(stop);
    if (error == cudaSuccess) *seconds = milliseconds * 1e-3;
    return error;
}

tks_status graph_launch(const tks_exec *exec, void *graph, double *seconds) {
    const ContextScope scope(exec->device);
    TKS_TRY(scope.status());
    auto *runnable = static_cast<cudaGraphExec_t>(graph);
    return checked(seconds ? time_replay(runnable, stream_of(exec), seconds)
                           : cudaGraphLaunch(runnable, stream_of(exec)),
                   "replay a graph");
}

} // namespace

void install_runtime(tks_runtime &runtime) {
    runtime.allocate = allocate;
    runtime.release = release;
    runtime.copy = copy;
    runtime.zero = zero;
    runtime.stream_create = stream_create;
    runtime.stream_destroy = stream_destroy;
    runtime.synchronize = synchronize;
    runtime.graph_begin = graph_begin;
    runtime.graph_end = graph_end;
    runtime.graph_destroy = graph_destroy;
    runtime.graph_launch = graph_launch;
}

} // namespace tks
