// Finds and opens GPUs.
#include <cstdio>
#include <cstdlib>

#include "cuda/backend.h"
#include "cuda/gpu.cuh"

namespace tks {
namespace {

constexpr int kMinComputeMajor = 8;

struct OpenGpu : Gpu {
    tks_runtime runtime;
    CUdevice handle;
    decltype(&cuDevicePrimaryCtxRelease) release_primary; // null if the context is the caller's
};

// Its attributes tell which of the embedded architectures the driver chose.
__global__ void probe_kernel() {}

// Driver functions come through the runtime, so nothing links against the driver's library.
template <class Function> tks_status find_driver_function(const char *name, Function *function) {
    void *found = nullptr;
#if CUDART_VERSION >= 12050
    const cudaError_t error =
        cudaGetDriverEntryPointByVersion(name, &found, 12000, cudaEnableDefault, nullptr);
#else
    const cudaError_t error = cudaGetDriverEntryPoint(name, &found, cudaEnableDefault, nullptr);
#endif
    TKS_TRY(checked(error, "reach the driver"));
    *function = reinterpret_cast<Function>(found);
    return found ? TKS_OK : TKS_FAIL(TKS_UNSUPPORTED, "the CUDA driver lacks %s", name);
}

tks_status acquire_context(OpenGpu &gpu, int ordinal) {
    decltype(&cuDeviceGet) get_device = nullptr;
    decltype(&cuCtxGetDevice) context_device = nullptr;
    decltype(&cuDevicePrimaryCtxGetState) primary_state = nullptr;
    decltype(&cuDevicePrimaryCtxRetain) retain = nullptr;
    decltype(&cuDevicePrimaryCtxRelease) release = nullptr;
    TKS_TRY(find_driver_function("cuDeviceGet", &get_device));
    TKS_TRY(find_driver_function("cuCtxGetDevice", &context_device));
    TKS_TRY(find_driver_function("cuDevicePrimaryCtxGetState", &primary_state));
    TKS_TRY(find_driver_function("cuDevicePrimaryCtxRetain", &retain));
    TKS_TRY(find_driver_function("cuDevicePrimaryCtxRelease", &release));
    TKS_TRY(find_driver_function("cuCtxGetCurrent", &gpu.current_context));
    TKS_TRY(find_driver_function("cuCtxPushCurrent", &gpu.push_context));
    TKS_TRY(find_driver_function("cuCtxPopCurrent", &gpu.pop_context));
    TKS_TRY(find_driver_function("cuLaunchKernelEx", &gpu.launch_kernel));

    const auto created = [](CUresult result) { return checked(result, "create a context"); };
    TKS_TRY(created(get_device(&gpu.handle, ordinal)));
    CUdevice in_use = 0;
    const bool adopted = gpu.current_context(&gpu.context) == CUDA_SUCCESS && gpu.context &&
                         context_device(&in_use) == CUDA_SUCCESS && in_use == gpu.handle;
    unsigned flags = 0;
    int primary_exists = 0;
    TKS_TRY(created(primary_state(gpu.handle, &flags, &primary_exists)));
    if (adopted && !primary_exists) return TKS_OK;

    // An adopted context may be the primary one, which then must outlast the caller's reference.
    CUcontext primary = nullptr;
    TKS_TRY(created(retain(&primary, gpu.handle)));
    if (adopted && gpu.context != primary) return created(release(gpu.handle));
    gpu.context = primary;
    gpu.release_primary = release;
    return TKS_OK;
}

void close_gpu(tks_device *device) {
    auto *gpu = static_cast<OpenGpu *>(static_cast<Gpu *>(device->state));
    if (gpu->release_primary) gpu->release_primary(gpu->handle);
    free(gpu);
}

tks_status load_kernels(tks_device *device, OpenGpu &gpu) {
    const ContextScope scope(gpu);
    TKS_TRY(scope.status());
    cudaFuncAttributes code;
    TKS_TRY(checked(cudaFuncGetAttributes(&code, probe_kernel), "load a kernel"));
    snprintf(device->info.isa, sizeof device->info.isa, "compute_%d", code.ptxVersion);
    gpu.hopper_code = code.ptxVersion >= 90;
    gpu.max_cluster_blocks = gpu.hopper_code ? kMaxClusterBlocks : 1;
    for (const auto install : {install_advance,  install_attention,  install_attention_merge,
                               install_combine,  install_compare,    install_experts,
                               install_floor,    install_kv_append,  install_logprobs,
                               install_matvec,   install_pack,       install_prepare,
                               install_quantize, install_rms_norm,   install_rope,
                               install_route,    install_sample,     install_softmax,
                               install_topk,     install_topk_merge, install_unpack})
        TKS_TRY(install(gpu, device->kernels));
    return TKS_OK;
}

tks_status describe(int ordinal, cudaDeviceProp &properties) {
    int count = 0;
    const cudaError_t error = cudaGetDeviceCount(&count);
    if (error != cudaSuccess) {
        cudaGetLastError();
        int driver = 0;
        cudaDriverGetVersion(&driver);
        return TKS_FAIL(TKS_UNSUPPORTED, "cuda:%d is not available: %s", ordinal,
                        driver == 0 ? "no NVIDIA driver was found" : cudaGetErrorString(error));
    }
    if (ordinal >= count)
        return TKS_FAIL(TKS_UNSUPPORTED, "cuda:%d is not available: the last GPU is cuda:%d",
                        ordinal, count - 1);
    TKS_TRY(checked(cudaGetDeviceProperties(&properties, ordinal), "describe the GPU"));
    if (properties.major >= kMinComputeMajor) return TKS_OK;
    return TKS_FAIL(TKS_UNSUPPORTED, "cuda:%d (%s) is sm_%d%d, but tokstep needs sm_80 or newer",
                    ordinal, properties.name, properties.major, properties.minor);
}

} // namespace
} // namespace tks

int tks_cuda_count(void) {
    int count = 0;
    if (cudaGetDeviceCount(&count) == cudaSuccess) return count;
    cudaGetLastError();
    return 0;
}

bool tks_cuda_is_supported(int ordinal) {
    int major = 0;
    cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, ordinal);
    return major >= tks::kMinComputeMajor;
}

tks_status tks_cuda_open(tks_device *device, int ordinal) {
    using namespace tks;
    cudaDeviceProp properties;
    TKS_TRY(describe(ordinal, properties));
    tks_device_info &info = device->info;
    snprintf(info.name, sizeof info.name, "cuda:%d", ordinal);
    snprintf(info.model, sizeof info.model, "%.127s", properties.name);
    info.memory_bytes = static_cast<int64_t>(properties.totalGlobalMem);
    info.cache_bytes = properties.l2CacheSize;
    info.processors = properties.multiProcessorCount;
    info.backend = TKS_BACKEND_CUDA;

    auto *gpu = static_cast<OpenGpu *>(calloc(1, sizeof(OpenGpu)));
    if (!gpu) return TKS_FAIL(TKS_DEVICE_FAILURE, "out of host memory");
    gpu->multiprocessors = properties.multiProcessorCount;
    gpu->shared_bytes = static_cast<int>(properties.sharedMemPerBlockOptin);
    gpu->runtime.close = close_gpu;
    install_runtime(gpu->runtime);
    device->runtime = &gpu->runtime;
    device->state = static_cast<Gpu *>(gpu);

    tks_status status = acquire_context(*gpu, ordinal);
    if (status == TKS_OK) status = load_kernels(device, *gpu);
    if (status != TKS_OK) close_gpu(device);
    return status;
}
