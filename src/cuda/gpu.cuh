// The host side of an open GPU: its limits, its context, and how a kernel is launched.
#pragma once

#include <cuda.h>
#include <cuda_runtime.h>

#include <algorithm>

#include "core/device.h"
#include "cuda/primitives.cuh"

namespace tks {

constexpr int kMaxClusterBlocks = 16;

// The driver's handles for the loaded kernels. Launching by those spares the runtime's own lookup.
class KernelTable {
  public:
    CUfunction &operator[](const void *kernel) {
        const size_t slot = slot_of(kernel);
        kernels_[slot] = kernel;
        return functions_[slot];
    }
    CUfunction operator[](const void *kernel) const { return functions_[slot_of(kernel)]; }

  private:
    static constexpr size_t kSlots = 1021; // a prime, well above the number of kernels

    size_t slot_of(const void *kernel) const {
        size_t slot = reinterpret_cast<uintptr_t>(kernel) % kSlots;
        while (kernels_[slot] && kernels_[slot] != kernel) slot = (slot + 1) % kSlots;
        return slot;
    }

    const void *kernels_[kSlots];
    CUfunction functions_[kSlots];
};

struct Gpu {
    CUcontext context;
    int multiprocessors;
    int shared_bytes; // the most that one block may ask for
    // The loaded code has clusters and dependent launch. That is a fact about the code, not the
    // chip: an H100 that compiled compute_80 PTX has neither.
    bool hopper_code;
    int max_cluster_blocks; // 1 without clusters
    // How many clusters of each size run at once, with a multiprocessor for every block.
    int resident_clusters[kMaxClusterBlocks + 1];

    KernelTable functions;

    decltype(&cuLaunchKernelEx) launch_kernel;
    decltype(&cuCtxGetCurrent) current_context;
    decltype(&cuCtxPushCurrent) push_context;
    decltype(&cuCtxPopCurrent) pop_context;
};

inline const Gpu &gpu_of(const tks_device *device) { return *static_cast<Gpu *>(device->state); }

inline cudaStream_t stream_of(const tks_exec *exec) {
    return static_cast<cudaStream_t>(exec->stream);
}

// The workspace after its counters.
inline char *past_header(const tks_exec *exec) {
    return static_cast<char *>(exec->workspace) + TKS_WORKSPACE_HEADER_BYTES;
}

// Makes the GPU's context current for a scope. cudaSetDevice would replace a caller's own context,
// and switching back would create one on a GPU that the caller never used.
class ContextScope {
  public:
    explicit ContextScope(const Gpu &gpu) : gpu_(gpu) {
        CUcontext current = nullptr;
        gpu.current_context(&current);
        pushed_ = current != gpu.context && gpu.push_context(gpu.context) == CUDA_SUCCESS;
        entered_ = pushed_ || current == gpu.context;
    }
    explicit ContextScope(const tks_device *device) : ContextScope(gpu_of(device)) {}
    ~ContextScope() {
        CUcontext popped = nullptr;
        if (pushed_) gpu_.pop_context(&popped);
    }
    ContextScope(const ContextScope &) = delete;
    ContextScope &operator=(const ContextScope &) = delete;

    // After a failure, a call would run in whichever context is current.
    tks_status status() const {
        return entered_ ? TKS_OK
                        : TKS_FAIL(TKS_DEVICE_FAILURE, "the device's CUDA context is gone");
    }

  private:
    const Gpu &gpu_;
    bool pushed_, entered_;
};

inline tks_status checked(cudaError_t error, const char *action) {
    if (error == cudaSuccess) return TKS_OK;
    cudaGetLastError(); // reported here, so the caller's next check must not find it
    return TKS_FAIL(TKS_DEVICE_FAILURE, "CUDA could not %s: %s", action, cudaGetErrorString(error));
}

inline tks_status checked(CUresult result, const char *action) {
    return checked(static_cast<cudaError_t>(result), action); // the codes agree
}

// Loads a kernel now, with that much dynamic shared memory if it is above the default. Left to its
// first launch, loading may allocate and synchronise.
template <class Kernel> tks_status load_kernel(Gpu &gpu, Kernel kernel, int shared_bytes = 0) {
    const auto *symbol = reinterpret_cast<const void *>(kernel);
    cudaFuncAttributes unused;
    TKS_TRY(checked(cudaFuncGetAttributes(&unused, symbol), "load a kernel"));
    if (shared_bytes > 0)
        TKS_TRY(checked(
            cudaFuncSetAttribute(symbol, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes),
            "give a kernel shared memory"));
    return checked(cudaGetFuncBySymbol(&gpu.functions[symbol], symbol), "find a kernel");
}

// A multiprocessor cannot give shared memory more of its cache while any block runs there, so every
// kernel of a product, and those around it, ask for the most.
template <class Kernel> tks_status load_for_overlap(Gpu &gpu, Kernel kernel, int shared_bytes = 0) {
    TKS_TRY(load_kernel(gpu, kernel, shared_bytes));
    return checked(cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout,
                                        cudaSharedmemCarveoutMaxShared),
                   "give a kernel shared memory");
}

// Lowers gpu.max_cluster_blocks to what a loaded kernel can have with full blocks.
template <class Kernel> tks_status fit_cluster(Gpu &gpu, Kernel kernel, size_t shared_bytes = 0) {
    if (!gpu.hopper_code) return TKS_OK;
    TKS_TRY(checked(cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1),
                    "allow large clusters"));
    cudaLaunchConfig_t config = {};
    config.gridDim = dim3(kMaxClusterBlocks), config.blockDim = dim3(kMaxThreads);
    config.dynamicSmemBytes = shared_bytes;
    int blocks = 0;
    TKS_TRY(
        checked(cudaOccupancyMaxPotentialClusterSize(&blocks, kernel, &config), "size a cluster"));
    gpu.max_cluster_blocks = std::clamp(blocks, 1, gpu.max_cluster_blocks);
    return TKS_OK;
}

// Whether a kernel may start up while the one before it runs.
inline bool launches_early(const tks_exec *exec) {
    return gpu_of(exec->device).hopper_code && !(exec->flags & TKS_NO_DEPENDENT_LAUNCH);
}

struct Grid {
    int64_t blocks;
    int threads;
    size_t shared_bytes = 0;
    int cluster_blocks = 1;
};

// Every kernel launched here must be loaded, and call await_predecessor() before it touches any
// global memory but what that function excepts.
template <class Params>
tks_status launch(const tks_exec *exec, void (*kernel)(Params), Grid grid, const Params &params) {
    if (grid.blocks > INT32_MAX)
        return TKS_FAIL(TKS_UNSUPPORTED, "this shape needs %lld blocks, but CUDA allows %d",
                        static_cast<long long>(grid.blocks), INT32_MAX);
    const Gpu &gpu = gpu_of(exec->device);
    CUlaunchAttribute attributes[2];
    unsigned count = 0;
    if (launches_early(exec)) {
        attributes[count].id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
        attributes[count++].value.programmaticStreamSerializationAllowed = 1;
    }
    if (grid.cluster_blocks > 1) {
        attributes[count].id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
        attributes[count++].value.clusterDim = {static_cast<unsigned>(grid.cluster_blocks), 1, 1};
    }
    CUlaunchConfig config = {};
    config.gridDimX = static_cast<unsigned>(grid.blocks), config.blockDimX = grid.threads;
    config.gridDimY = config.gridDimZ = config.blockDimY = config.blockDimZ = 1;
    config.sharedMemBytes = static_cast<unsigned>(grid.shared_bytes);
    config.hStream = stream_of(exec), config.attrs = attributes, config.numAttrs = count;
    void *arguments[] = {const_cast<Params *>(&params)};
    const ContextScope scope(gpu);
    TKS_TRY(scope.status());
    CUfunction function = gpu.functions[reinterpret_cast<const void *>(kernel)];
    return checked(gpu.launch_kernel(&config, function, arguments, nullptr), "launch a kernel");
}

// Each operation loads its kernels, notes what they can do here, and enters them in the table.
tks_status install_advance(Gpu &gpu, tks_kernels &kernels);
tks_status install_attention(Gpu &gpu, tks_kernels &kernels);
tks_status install_attention_merge(Gpu &gpu, tks_kernels &kernels);
tks_status install_combine(Gpu &gpu, tks_kernels &kernels);
tks_status install_compare(Gpu &gpu, tks_kernels &kernels);
tks_status install_experts(Gpu &gpu, tks_kernels &kernels);
tks_status install_floor(Gpu &gpu, tks_kernels &kernels);
tks_status install_kv_append(Gpu &gpu, tks_kernels &kernels);
tks_status install_logprobs(Gpu &gpu, tks_kernels &kernels);
tks_status install_matvec(Gpu &gpu, tks_kernels &kernels);
tks_status install_pack(Gpu &gpu, tks_kernels &kernels);
tks_status install_prepare(Gpu &gpu, tks_kernels &kernels);
tks_status install_quantize(Gpu &gpu, tks_kernels &kernels);
tks_status install_rms_norm(Gpu &gpu, tks_kernels &kernels);
tks_status install_rope(Gpu &gpu, tks_kernels &kernels);
tks_status install_route(Gpu &gpu, tks_kernels &kernels);
tks_status install_sample(Gpu &gpu, tks_kernels &kernels);
tks_status install_softmax(Gpu &gpu, tks_kernels &kernels);
tks_status install_topk(Gpu &gpu, tks_kernels &kernels);
tks_status install_topk_merge(Gpu &gpu, tks_kernels &kernels);
tks_status install_unpack(Gpu &gpu, tks_kernels &kernels);

void install_runtime(tks_runtime &runtime);

} // namespace tks
