// Plans and launches top-k. No choice made here changes a result's bits. The thresholds were
// measured on an H100.
#include <algorithm>

#include "cuda/gpu.cuh"
#include "cuda/topk_kernel.cuh"

namespace tks {
namespace {

using Kernel = void (*)(TopkParams);

template <class E>
constexpr Kernel kKernels[] = {topk_kernel<E, Handoff::kNone>, topk_kernel<E, Handoff::kCluster>,
                               topk_kernel<E, Handoff::kWorkspace>};

constexpr int kMinSplitTiles = 8; // shorter rows are quicker in one block
constexpr int kMaxGroups = 16448; // a power of two, and the tile that a misaligned row adds
// A cluster hands over about 1 us sooner than the workspace, but has fewer blocks. In that time a
// block reads this many tiles.
constexpr int kClusterLeadTiles = 24;
constexpr int kMaxBinBits = 11;

// Blocks share a row only while rows are too few to fill the GPU.
int most_split_rows(const Gpu &gpu) {
    return std::min<int>(gpu.multiprocessors / 2, TKS_WORKSPACE_HEADER_BYTES / sizeof(unsigned));
}

int dynamic_shared_limit(const Gpu &gpu) {
    constexpr int kStaticBytes = 256;
    static_assert(sizeof(TopkShared) <= kStaticBytes);
    return gpu.shared_bytes - kStaticBytes;
}

int groups_in(int tiles, int group_shift) { return tiles * kTileVectors >> group_shift; }

template <class Item> int padded_bytes(int count) {
    return ceil_div(count * static_cast<int>(sizeof(Item)), kVectorBytes) * kVectorBytes;
}

// A bound for all shapes up to this one, whatever k and whichever handoff they get.
size_t topk_workspace(const tks_device *device, const tks_topk_args *args) {
    const int tiles = with_element(
        args->type, [&](auto e) { return tiles_for<decltype(e)>(args->vocab, kGroupAlignment); });
    if (tiles < kMinSplitTiles) return 0;
    const int groups = std::min(groups_in(tiles, kMinGroupShift), kMaxGroups);
    const int64_t rows = std::min<int64_t>(args->rows, most_split_rows(gpu_of(device)));
    return TKS_WORKSPACE_HEADER_BYTES +
           rows * (padded_bytes<Partial>(tiles) + padded_bytes<float>(groups));
}

struct Split {
    Handoff handoff;
    int blocks_per_row;
};

Split choose_split(const Gpu &gpu, int64_t rows, int tiles) {
    if (tiles < kMinSplitTiles || rows > most_split_rows(gpu)) return {Handoff::kNone, 1};
    const int spread = std::min(gpu.multiprocessors / static_cast<int>(rows), tiles);
    int cluster = std::min(spread, gpu.max_cluster_blocks);
    while (cluster > 1 && gpu.resident_clusters[cluster] < rows) cluster--;
    if (cluster > 1 && tiles / cluster - tiles / spread <= kClusterLeadTiles)
        return {Handoff::kCluster, cluster};
    return {Handoff::kWorkspace, spread};
}

// A multiprocessor runs 1024 of these threads, in one block or several. With several, one streams
// while another selects. More warps stream a row sooner, but make every barrier's step longer.
int choose_threads(const Gpu &gpu, int64_t rows, int blocks_per_row, int tiles, int k) {
    const int64_t blocks = rows * blocks_per_row;
    const int64_t blocks_each = ceil_div<int64_t>(blocks, gpu.multiprocessors);
    const int for_k = 1 << ceil_log2(k), for_tiles = kWarp << ceil_log2(tiles);
    if (blocks_each == 1) {
        const bool is_light =
            4 * blocks <= gpu.multiprocessors && tiles <= 8 * blocks_per_row && k <= 256;
        return std::min(is_light ? 512 : kMaxThreads, std::max({128, for_k, 2 * for_tiles}));
    }
    // Five or six blocks each would leave a second wave of 256 mostly empty.
    const bool is_large = blocks_each == 2 || blocks_each == 5 || blocks_each == 6 || k > 256;
    return std::min(is_large ? 512 : 256, std::max({64, for_k, for_tiles / 2}));
}

// Lays out dynamic shared memory and returns its size.
int place_shared(TopkParams &p, int tiles) {
    p.maxima_at = padded_bytes<Partial>(tiles);
    p.summary_bytes = p.maxima_at + padded_bytes<float>(groups_in(tiles, p.group_shift));
    p.bins_at = p.summary_bytes;
    p.chosen_at = p.bins_at + padded_bytes<int>((1 << p.bin_bits) + 1);
    p.candidates_at = p.chosen_at + padded_bytes<Candidate>(p.most_candidates);
    return p.candidates_at + padded_bytes<Candidate>(p.most_candidates);
}

// Sizes steps 2 and 3, and returns the shared memory that they need.
int plan_selection(TopkParams &p, const Gpu &gpu, int tiles, int threads) {
    const int k = static_cast<int>(p.args.k);
    p.most_groups = k + k / 4 + 16; // slack, so that one histogram finds the cut
    p.most_candidates = std::max(p.most_groups + 16, kMostToRankDirectly);
    p.sets = std::clamp(1 << ceil_log2(k), kWarp, threads);
    const int most_bin_bits = std::min(kMaxBinBits, ceil_log2(threads * Histogram::kBinsPerThread));
    p.bin_bits = std::clamp(ceil_log2(2 * k), Histogram::kMinBits, most_bin_bits);

    // Larger groups are fewer to rank, but more to read again. At the limits on vocab and k, the
    // largest need 97 kB, just under the 99 kB that the smallest GPUs allow.
    for (p.group_shift = kMinGroupShift;; p.group_shift++) {
        const int groups = groups_in(tiles, p.group_shift), bytes = place_shared(p, tiles);
        const bool fits = groups <= kMaxGroups && bytes <= dynamic_shared_limit(gpu);
        if ((fits && groups <= (8 * k << p.group_shift)) || p.group_shift == kMaxGroupShift)
            return bytes;
    }
}

template <class E> tks_status run_topk(const tks_exec *exec, const tks_topk_args &args) {
    const Gpu &gpu = gpu_of(exec->device);
    const int tiles = tiles_for<E>(args.vocab, kGroupAlignment);
    const auto [handoff, blocks_per_row] = choose_split(gpu, args.rows, tiles);
    const int threads =
        choose_threads(gpu, args.rows, blocks_per_row, tiles, static_cast<int>(args.k));

    TopkParams p = {};
    p.args = args;
    p.blocks_per_row = blocks_per_row;
    p.index_bits = ceil_log2(int64_t{tiles} * kTileVectors * E::kPerVector);
    if (handoff == Handoff::kWorkspace) {
        p.counters = static_cast<unsigned *>(exec->workspace);
        p.summaries = static_cast<char *>(exec->workspace) + TKS_WORKSPACE_HEADER_BYTES;
    }
    const size_t shared_bytes = plan_selection(p, gpu, tiles, threads);
    const Grid grid = {args.rows * blocks_per_row, threads, shared_bytes,
                       handoff == Handoff::kCluster ? blocks_per_row : 1};
    return launch(exec, kKernels<E>[static_cast<int>(handoff)], grid, p);
}

tks_status topk(const tks_exec *exec, const tks_topk_args *args) {
    return with_element(args->type, [&](auto e) { return run_topk<decltype(e)>(exec, *args); });
}

template <class E> tks_status load_kernels(Gpu &gpu) {
    for (const Kernel kernel : kKernels<E>)
        TKS_TRY(checked(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                             dynamic_shared_limit(gpu)),
                        "load a kernel"));
    return fit_cluster(gpu, topk_kernel<E, Handoff::kCluster>, dynamic_shared_limit(gpu));
}

// A cluster must fit in one of the GPU's partitions, and those differ in size from chip to chip.
tks_status count_resident_clusters(Gpu &gpu) {
    for (int blocks = 2; blocks <= gpu.max_cluster_blocks; blocks++) {
        cudaLaunchAttribute cluster = cluster_attribute(blocks);
        const cudaLaunchConfig_t config = {dim3(blocks), dim3(kMaxThreads), 0,
                                           nullptr,      &cluster,          1};
        TKS_TRY(
            checked(cudaOccupancyMaxActiveClusters(&gpu.resident_clusters[blocks],
                                                   topk_kernel<F32, Handoff::kCluster>, &config),
                    "count clusters"));
    }
    return TKS_OK;
}

} // namespace

tks_status install_topk(Gpu &gpu, tks_kernels &kernels) {
    kernels.topk_workspace = topk_workspace;
    kernels.topk = topk;
    for (const tks_type type : kFloatTypes)
        TKS_TRY(with_element(type, [&](auto e) { return load_kernels<decltype(e)>(gpu); }));
    return count_resident_clusters(gpu);
}

} // namespace tks
