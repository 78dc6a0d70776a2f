#include "cuda/weights/prepare.cuh"

namespace tks {
namespace {

constexpr int kWarps = 4, kThreads = kWarps * kWarp;
constexpr int kRegisters = ((64 << 10) - kMatvecThreads * kMatvecRegisters) / kThreads;

template <class Step>
__global__ TKS_MAX_REGISTERS(kThreads, kRegisters) void prepare_kernel(PrepareParams p) {
    prefetch_activations(p.x, static_cast<int>(blockIdx.x) * block_threads() + thread_id());
    prepare_steps(p.x, p.split, static_cast<Step *>(p.prepared),
                  static_cast<int>(blockIdx.x) * kWarps + warp_id(),
                  static_cast<int>(gridDim.x) * kWarps);
    await_predecessor(); // for a warp with no step
}

} // namespace

tks_status launch_prepare(const tks_exec *exec, tks_activation path, const PrepareParams &params,
                          int most_blocks) {
    const int blocks =
        std::min(ceil_div(params.x.steps() << params.x.token_bits, kWarps), most_blocks);
    return launch(exec,
                  path == TKS_ACTIVATION_Q8_0 ? prepare_kernel<QuantizedStep>
                                              : prepare_kernel<FloatStep>,
                  {blocks, kThreads}, params);
}

tks_status install_prepare(Gpu &gpu, tks_kernels &kernels) {
    TKS_TRY(load_for_overlap(gpu, prepare_kernel<QuantizedStep>));
    return load_for_overlap(gpu, prepare_kernel<FloatStep>);
}

} // namespace tks
