// Attention and its two stages: their workspace, and their launch.
#include "cuda/attention/kernel.cuh"
#include "cuda/attention/launch_plan.cuh"

namespace tks {
namespace attention {
namespace {

using Kernel = void (*)(Params);

template <Mode kMode> Kernel kernel_of(tks_type cache_type, int bands) {
    return with_cache_type(cache_type, [&](auto type) -> Kernel {
        constexpr tks_type kType = decltype(type)::value;
        return bands == 1 ? attention_kernel<kType, kMode, 1> : attention_kernel<kType, kMode, 2>;
    });
}

// After the header. It grows with each size, and depends on nothing else.
struct Workspace {
    size_t part_bytes, spill_bytes;
    int spilled_levels;

    Workspace(const Gpu &gpu, const tks_attention_job &job) {
        const int tiles = tiles_in_window(tks_longest_span(&job)), dim = job.cache.values.dim;
        const int columns = std::min(job.tokens * job.group, kMaxColumns);
        const int64_t blocks = most_blocks(gpu);
        const int64_t slots =
            std::min(int64_t{job.batch} * job.heads * job.tokens * tiles, kSlotsPerBlock * blocks);
        part_bytes = slots * (columns * dim / 4 + 2 * kMaxClusterBlocks) * kCellBytes;
        spilled_levels = ceil_log2(tiles);
        spill_bytes = sizeof(float4) * blocks * spilled_levels * node_vectors(columns, dim);
    }
};

size_t workspace_bytes(const tks_device *device, const tks_attention_job *job) {
    const Workspace workspace(gpu_of(device), *job);
    return TKS_WORKSPACE_HEADER_BYTES + workspace.part_bytes + workspace.spill_bytes;
}

size_t no_workspace(const tks_device *device, const tks_attention_job *job) { return 0; }

template <Mode kMode> tks_status run(const tks_exec *exec, const tks_attention_job *job) {
    const Gpu &gpu = gpu_of(exec->device);
    LaunchPlan plan(gpu, *job, kMode, launches_early(exec));
    if (!plan.choose())
        return TKS_FAIL(TKS_UNSUPPORTED,
                        "heads of %d and %d need more shared memory than this GPU has",
                        job->cache.keys.dim, job->cache.values.dim);
    Params p = plan.params();
    if (kMode != Mode::kScores) {
        const Workspace workspace(gpu, *job);
        p.counters = static_cast<unsigned *>(exec->workspace);
        p.parts = reinterpret_cast<float4 *>(past_header(exec));
        p.spills = reinterpret_cast<float4 *>(past_header(exec) + workspace.part_bytes);
        p.spilled_levels = workspace.spilled_levels;
    }
    return launch(exec, kernel_of<kMode>(job->cache.type, bands_of(p.columns)), plan.grid(), p);
}

template <Mode kMode> tks_status load(Gpu &gpu) {
    constexpr tks_type kCacheTypes[] = {TKS_F16, TKS_BF16, TKS_F32, TKS_Q8_0};
    for (const tks_type type : kCacheTypes)
        for (int bands = 1; bands <= kMaxBands; bands++)
            TKS_TRY(load_for_overlap(gpu, kernel_of<kMode>(type, bands), gpu.shared_bytes));
    return TKS_OK;
}

} // namespace
} // namespace attention

tks_status install_attention(Gpu &gpu, tks_kernels &kernels) {
    using namespace attention;
    kernels.attention = run<Mode::kFused>, kernels.attention_workspace = workspace_bytes;
    kernels.attention_scores = run<Mode::kScores>,
    kernels.attention_scores_workspace = no_workspace;
    kernels.attention_apply = run<Mode::kApply>,
    kernels.attention_apply_workspace = workspace_bytes;
    TKS_TRY(load<Mode::kFused>(gpu));
    TKS_TRY(load<Mode::kScores>(gpu));
    return load<Mode::kApply>(gpu);
}

} // namespace tks
