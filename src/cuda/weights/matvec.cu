// Plans a product: who prepares the activations, and how the strips are shared out.
#include <cstdlib>

#include "cuda/weights/matvec_kernel.cuh"

namespace tks {
namespace {

inline int knob(const char *name, int fallback) {
    const char *text = getenv(name);
    return text ? atoi(text) : fallback;
}

constexpr int kPassTokens = 16;
// Small enough to fit beside a block of the product.
constexpr int kPrepareWarps = 4, kPrepareRegisters = 32, kPrepareSharedBytes = 1 << 10;

int shared_limit(const Gpu &gpu) { return gpu.shared_bytes - kPrepareSharedBytes - 128; }

struct PrepareParams {
    Activations x;
    void *prepared;
    bool split;
};

template <class Step>
__global__ __maxnreg__(kPrepareRegisters) void prepare_kernel(PrepareParams p) {
    prefetch_activations(p.x, static_cast<int>(blockIdx.x) * block_threads() + thread_id());
    await_predecessor();
    prepare_steps(p.x, p.split, static_cast<Step *>(p.prepared),
                     static_cast<int>(blockIdx.x) * kPrepareWarps + warp_id(),
                     static_cast<int>(gridDim.x) * kPrepareWarps);
}

int steps_of(const tks_weights &weights) {
    return ceil_div(static_cast<int>(weights.width), kStepWidth);
}

size_t matvec_workspace(const tks_device *device, const tks_matvec_args *args) {
    return TKS_WORKSPACE_HEADER_BYTES + std::min<size_t>(args->tokens, kPassTokens) *
                                            steps_of(*args->weights) *
                                            std::max(sizeof(QuantizedStep), sizeof(FloatStep));
}

Epilogue epilogue_of(const tks_matvec_args &args, int64_t first_token) {
    const auto row = [&](const void *array, int64_t stride) {
        return array ? tks_element(array, args.y_type, first_token * stride) : nullptr;
    };
    return {row(args.y, args.y_stride),
            row(args.residual, args.residual_stride),
            args.bias,
            args.gate_bias,
            args.y_stride,
            args.residual_stride,
            static_cast<unsigned>(args.weights->rows),
            args.y_type,
            args.gate_function};
}

// All but the length of a round.
Share share_of(const tks_matvec_args &args, const Packing &packing) {
    Share share = {};
    share.gated = args.gate != nullptr;
    share.matrices[0] = tks_matrix(args.weights, args.expert);
    share.matrices[1] = tks_matrix(args.gate ? args.gate : args.weights, args.expert);
    share.strip_bytes = packing.strip_bytes();
    share.steps = steps_of(*args.weights);
    share.slices = ceil_div(share.steps, ceil_div(share.steps, kMatvecWarps));
    share.teams = kMatvecWarps / share.slices;
    return share;
}

tks_status run_pass(const tks_exec *exec, const tks_matvec_args &args, int64_t first_token) {
    const Gpu &gpu = gpu_of(exec->device);
    const tks_weights &weights = *args.weights;
    const Packing packing(weights);
    const bool is_quantized = args.activation == TKS_ACTIVATION_Q8_0;
    const int tokens = static_cast<int>(std::min<int64_t>(args.tokens - first_token, kPassTokens));
    const MatvecKernel kernel =
        (is_quantized ? quantized_matvec_kernel : float_matvec_kernel)(layout_of(weights), tokens);

    MatvecParams p = {};
    p.x = Activations(args.x, args.x_type, args.x_stride, weights.width, tokens);
    p.x.x += first_token * p.x.stride;
    p.epilogue = epilogue_of(args, first_token);
    p.share = share_of(args, packing);
    p.team_multiplier = ceil_div(256, p.share.slices);
    const int blocks = std::min(packing.strips, gpu.multiprocessors);
    p.block_strips = packing.strips / blocks, p.longer_blocks = packing.strips % blocks;
    p.trigger = knob("TRIGGER", 0);

    const int strip_sums =
        (p.share.slices << p.share.gated) * kTileRows * kernel.capacity * int{sizeof(float)};
    const int warps = p.share.slices * p.share.teams; // any others have no ring
    const int most = ceil_div(packing.strips, blocks);
    const int room = shared_limit(gpu) - kernel.table_bytes - warps * kRingBarrierBytes;
    const int stage_bytes = warps * kernel.stage_bytes;
    int wanted = kernel.stage_bytes >= 2048 ? knob("BIG", 4) : knob("SMALL", 2);
    wanted = std::min(wanted, std::max((room - std::min(most, 7) * strip_sums) / stage_bytes, 2));
    p.share.stages = std::min(wanted, (room - strip_sums) / stage_bytes);
    p.ring_bytes = kRingBarrierBytes + p.share.stages * kernel.stage_bytes;
    p.sums_at = p.prepared_at = kernel.table_bytes + warps * p.ring_bytes;

    const int steps = p.share.steps * tokens;
    const int own_bytes = steps * int(is_quantized ? sizeof(QuantizedStep) : sizeof(FloatStep));
    if (kernel.may_prepare && steps <= knob("OWN", 32) &&
        p.sums_at + own_bytes + strip_sums <= shared_limit(gpu)) {
        p.sums_at += own_bytes;
    } else {
        p.prepared = past_header(exec);
        const int preparers = std::min(ceil_div(p.share.steps << p.x.token_bits, kPrepareWarps), gpu.multiprocessors * knob("PREP", 1));
        TKS_TRY(launch(exec, is_quantized ? prepare_kernel<QuantizedStep> : prepare_kernel<FloatStep>,
                       {preparers, kPrepareWarps * kWarp},
                       PrepareParams{p.x, past_header(exec), kernel.split}));
    }
    const int rounds = ceil_div(most, (shared_limit(gpu) - p.sums_at) / strip_sums);
    p.share.round_strips = ceil_div(most, rounds);
    const size_t shared_bytes = p.sums_at + p.share.round_strips * strip_sums;
    return launch(exec, kernel.function, {blocks, kMatvecThreads, shared_bytes}, p);
}

tks_status run_matvec(const tks_exec *exec, const tks_matvec_args *args) {
    for (int64_t first = 0; first < args->tokens; first += kPassTokens)
        TKS_TRY(run_pass(exec, *args, first));
    return TKS_OK;
}

// A multiprocessor cannot give shared memory more of its cache while any block runs there, so every
// kernel of a product asks for the most.
template <class Kernel> tks_status load_for_overlap(Gpu &gpu, Kernel kernel, int shared_bytes = 0) {
    TKS_TRY(load_kernel(gpu, kernel, shared_bytes));
    return checked(cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout,
                                        cudaSharedmemCarveoutMaxShared),
                   "give a kernel shared memory");
}

} // namespace

tks_status install_matvec(Gpu &gpu, tks_kernels &kernels) {
    kernels.matvec_workspace = matvec_workspace, kernels.matvec = run_matvec;
    for (const tks_type layout : kLayouts)
        for (const auto find : {quantized_matvec_kernel, float_matvec_kernel})
            for (int tokens = 1; tokens <= kPassTokens;) {
                const MatvecKernel kernel = find(layout, tokens);
                TKS_TRY(load_for_overlap(gpu, kernel.function, shared_limit(gpu)));
                tokens = kernel.capacity + 1;
            }
    TKS_TRY(load_for_overlap(gpu, prepare_kernel<QuantizedStep>));
    return load_for_overlap(gpu, prepare_kernel<FloatStep>);
}

} // namespace tks
