// Plans a product: who prepares the activations, and how the strips are shared out.
#include <type_traits>

#include "cuda/weights/matvec_kernel.cuh"

namespace tks {
namespace {

constexpr int kPassTokens = 16;
// Up to this many steps of activations, every block prepares them sooner than a second kernel can.
constexpr int kMaxOwnSteps = 64;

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

// A warp gets to its arithmetic only once its first copies are under way, and loads of activations
// queue behind those. So a ring is deep only where memory is the limit.
int wanted_stages(const MatvecKernel &kernel) {
    constexpr int kLargeStageBytes = 2048; // 4 bits a weight
    if (kernel.table_bytes > 0) return 2;
    return kernel.stage_bytes < kLargeStageBytes ? 3 : 4;
}

// Divides shared memory between the table, the rings, any activations and the sums, and returns how
// much that takes, or 0 if the activations leave a ring under two stages. Without them one stage
// always fits: that takes at most 97 kB, and the smallest GPUs allow 99.
int plan_shared(MatvecParams &p, const MatvecKernel &kernel, int limit, int own_bytes) {
    constexpr int kLongRound = 8; // strips; a longer one is not worth a stage
    Share &share = p.share;
    const int strips = p.block_strips + (p.longer_blocks > 0), warps = share.slices * share.teams;
    const int strip_sums =
        (share.slices << share.gated) * kTileRows * kernel.capacity * int{sizeof(float)};
    const int room = limit - kernel.table_bytes - warps * kRingBarrierBytes - own_bytes;
    const auto stages_beside = [&](int round_strips) {
        return (room - round_strips * strip_sums) / (warps * kernel.stage_bytes);
    };
    share.stages =
        std::min({wanted_stages(kernel), std::max(stages_beside(std::min(strips, kLongRound)), 2),
                  stages_beside(1)});
    if (own_bytes > 0 && share.stages < 2) return 0;
    p.ring_bytes = kRingBarrierBytes + share.stages * kernel.stage_bytes;
    p.prepared_at = kernel.table_bytes + warps * p.ring_bytes;
    p.sums_at = p.prepared_at + own_bytes;
    share.round_strips = ceil_div(strips, ceil_div(strips, (limit - p.sums_at) / strip_sums));
    return p.sums_at + share.round_strips * strip_sums;
}

template <class Step>
tks_status run_pass(const tks_exec *exec, const tks_matvec_args &args, int64_t first_token) {
    const Gpu &gpu = gpu_of(exec->device);
    const Packing packing(*args.weights);
    const int tokens = static_cast<int>(std::min<int64_t>(args.tokens - first_token, kPassTokens));
    const MatvecKernel kernel = (std::is_same_v<Step, FloatStep>
                                     ? float_matvec_kernel
                                     : quantized_matvec_kernel)(layout_of(*args.weights), tokens);

    MatvecParams p = {};
    p.x = Activations(args.x, args.x_type, args.x_stride, args.weights->width, tokens);
    p.x.x += first_token * p.x.stride;
    p.epilogue = epilogue_of(args, first_token);
    p.share = share_of(*args.weights, tks_matrix(args.weights, args.expert),
                       args.gate ? tks_matrix(args.gate, args.expert) : nullptr);
    const int blocks = std::min(packing.strips, gpu.multiprocessors);
    p.block_strips = packing.strips / blocks, p.longer_blocks = packing.strips % blocks;

    const int steps = p.share.steps << p.x.token_bits;
    int shared_bytes = 0;
    if (kernel.may_prepare && steps <= kMaxOwnSteps)
        shared_bytes = plan_shared(p, kernel, product_shared_bytes(gpu),
                                   p.share.steps * tokens * int{sizeof(Step)});
    if (shared_bytes == 0) {
        shared_bytes = plan_shared(p, kernel, product_shared_bytes(gpu), 0);
        p.prepared = past_header(exec);
        TKS_TRY(launch_prepare(exec, args.activation, {p.x, past_header(exec), kernel.split},
                               gpu.multiprocessors));
    }
    return launch(exec, kernel.function,
                  {blocks, kMatvecThreads, static_cast<size_t>(shared_bytes)}, p);
}

tks_status run_matvec(const tks_exec *exec, const tks_matvec_args *args) {
    const auto run =
        args->activation == TKS_ACTIVATION_Q8_0 ? run_pass<QuantizedStep> : run_pass<FloatStep>;
    for (int64_t first = 0; first < args->tokens; first += kPassTokens)
        TKS_TRY(run(exec, *args, first));
    return TKS_OK;
}

} // namespace

tks_status install_matvec(Gpu &gpu, tks_kernels &kernels) {
    kernels.matvec_workspace = matvec_workspace, kernels.matvec = run_matvec;
    for (const tks_type layout : kLayouts)
        for (const auto find : {quantized_matvec_kernel, float_matvec_kernel})
            for (int tokens = 1; tokens <= kPassTokens;) {
                const MatvecKernel kernel = find(layout, tokens);
                TKS_TRY(load_for_overlap(gpu, kernel.function, product_shared_bytes(gpu)));
                tokens = kernel.capacity + 1;
            }
    return TKS_OK;
}

} // namespace tks
