// Plans and launches sampling. No choice made here changes a result's bits. The thresholds were
// measured on an H100.
#include <algorithm>

#include "cuda/gpu.cuh"
#include "cuda/sample_kernel.cuh"

namespace tks {
namespace {

// How many tokens a block can sort is planned as a k: about 5000 and 256 candidates.
constexpr int kLargestK = 4000, kSmallestK = 200;
constexpr int kMinThreads = kTileVectors; // an unfiltered draw gives each vector of a tile a thread
constexpr int kMaxSearchBits = 10;

int dynamic_shared_limit(const Gpu &gpu) {
    constexpr int kStaticBytes = 1024;
    static_assert(sizeof(SampleShared) <= kStaticBytes);
    return gpu.shared_bytes - kStaticBytes;
}

// Where the directories of bias and history go.
struct DirectoryPlan {
    int shared_bytes = 0;
    int spill_bytes = 0; // in the workspace for each block, if a row's may not fit

    DirectoryPlan(const Gpu &gpu, const tks_sample_args &args) {
        const int64_t entries = args.history_capacity + args.bias_count;
        if (entries == 0) return;
        const int room = dynamic_shared_limit(gpu) / 2 / kVectorBytes * kVectorBytes;
        const int most = Directory::bytes_for(args.vocab, entries);
        if (Directory::bytes_for(args.vocab, 0) < room) shared_bytes = std::min(most, room);
        if (most > room) spill_bytes = most;
    }
};

// Spills are large, so those launches have few blocks.
int most_spilling_blocks(const Gpu &gpu) { return gpu.multiprocessors; }

size_t summaries_bytes(const Gpu &gpu, int64_t rows, int tiles) {
    if (tiles < kMinSplitTiles) return 0;
    const int groups = std::min(groups_in(tiles, kMinGroupShift), kMaxGroups);
    return std::min<int64_t>(rows, most_split_rows(gpu)) *
           (2 * padded_bytes<Partial>(tiles) + padded_bytes<float>(groups));
}

size_t sample_workspace(const tks_device *device, const tks_sample_args *args) {
    const Gpu &gpu = gpu_of(device);
    const size_t spills =
        std::min<int64_t>(args->rows * kMaxClusterBlocks, most_spilling_blocks(gpu));
    const size_t bytes = summaries_bytes(gpu, args->rows, float_tiles(args->vocab)) +
                         spills * DirectoryPlan(gpu, *args).spill_bytes;
    return bytes ? TKS_WORKSPACE_HEADER_BYTES + bytes : 0;
}

// What the host can tell of every row's filters: the k that they all select directly, or else 0.
int common_k(const tks_sample_args &args) {
    if (args.temperature == 0 && !args.temperatures) return 1;
    const bool is_direct = !args.top_ks && args.top_k < args.vocab && args.top_k <= kLargestK;
    return is_direct ? static_cast<int>(args.top_k) : 0;
}

bool is_unfiltered(const tks_sample_args &args) {
    return !args.top_ks && !args.top_ps && !args.min_ps && args.top_p == 1 && args.min_p == 0 &&
           (args.top_k == 0 || args.top_k >= args.vocab);
}

// Lays out dynamic shared memory and returns its size.
int place_shared(SampleParams &p, int tiles, bool may_search) {
    p.adjusted_at = padded_bytes<Partial>(tiles);
    p.plan.maxima_at = 2 * p.adjusted_at;
    p.summary_bytes = p.plan.maxima_at + padded_bytes<float>(groups_in(tiles, p.plan.group_shift));
    p.search_bits = std::clamp(ceil_log2(p.plan.k), Histogram::kMinBits, kMaxSearchBits);
    const int search_bytes = may_search ? search_bins_bytes(p.search_bits) : 0;
    p.directory_at = p.plan.place(std::max(p.summary_bytes, search_bytes));
    return p.directory_at + p.directory_bytes;
}

// Starts from what suits the filters best, and halves the larger of the maxima and the candidates
// until all fits in `budget`, or neither can shrink. Returns the size. At the limit on vocab, the
// least is 87 kB, under the 99 kB that the smallest GPUs allow.
int plan_shared(SampleParams &p, int tiles, int threads, int budget) {
    SelectionPlan &plan = p.plan;
    const int known_k = common_k(p.args);
    const bool unfiltered = known_k == 0 && is_unfiltered(p.args);
    const int largest_k =
        static_cast<int>(std::clamp<int64_t>(p.args.vocab, kSmallestK, kLargestK));
    plan.size_for(known_k > 0 ? known_k : unfiltered ? kSmallestK : largest_k, threads);
    plan.group_shift = unfiltered ? kMaxGroupShift : kMinGroupShift;
    while (groups_in(tiles, plan.group_shift) > kMaxGroups ||
           (known_k > 0 && !plan.groups_are_few(tiles)))
        plan.group_shift++;
    for (;;) {
        const int bytes = place_shared(p, tiles, !unfiltered && plan.k != known_k);
        const bool can_merge = plan.group_shift < kMaxGroupShift;
        const bool can_halve = plan.k > kSmallestK;
        if (bytes <= budget || !(can_merge || can_halve)) return bytes;
        if (can_merge && (!can_halve || p.summary_bytes - plan.maxima_at > plan.k * 16))
            plan.group_shift++;
        else
            plan.size_for(std::max(plan.k / 2, kSmallestK), threads);
    }
}

// The leader of a large cluster streams nothing: it has the whole row's directory to build
// meanwhile, and the search to lead afterwards.
void share_tiles(SampleParams &p, int tiles) {
    const int resting = p.handoff == Handoff::kCluster && p.blocks_per_row >= 8 ? 1 : 0;
    for (int part = resting; part <= p.blocks_per_row; part++)
        p.part_starts[part] =
            static_cast<int16_t>((part - resting) * tiles / (p.blocks_per_row - resting));
}

// As for top-k, several blocks to a multiprocessor let one stream while another selects.
int choose_threads(const Gpu &gpu, const SampleParams &p, int64_t blocks, int tiles) {
    const int k = common_k(p.args);
    const bool is_light = ((k > 0 && k <= 256) || is_unfiltered(p.args)) && p.directory_bytes == 0;
    const int for_tiles = std::max(kMinThreads, kWarp << ceil_log2(tiles));
    if (blocks <= gpu.multiprocessors) {
        const bool is_brief = is_light && tiles <= 16 * p.blocks_per_row;
        return std::min(for_tiles, is_brief ? 512 : kMaxThreads);
    }
    // Half a multiprocessor's shared memory has no room for both a directory and a large nucleus.
    const int spare_bytes = k == 0 && !is_unfiltered(p.args) ? 0 : dynamic_shared_limit(gpu) / 3;
    if (p.directory_bytes > spare_bytes) return std::min(for_tiles, kMaxThreads);
    return std::min(for_tiles, is_light && blocks > 2 * gpu.multiprocessors ? 256 : 512);
}

tks_status sample(const tks_exec *exec, const tks_sample_args *args) {
    const Gpu &gpu = gpu_of(exec->device);
    const int tiles = float_tiles(args->vocab);
    const DirectoryPlan directory(gpu, *args);
    // A cluster hands over sooner, and can share a search.
    constexpr int kClusterLeadTiles = 32;
    Split split = choose_split(gpu, args->rows, tiles, kClusterLeadTiles);
    split.blocks_per_row = std::min(split.blocks_per_row, kMaxSampleParts);
    int64_t launch_rows = args->rows;
    if (directory.spill_bytes > 0) {
        split.blocks_per_row = std::min(split.blocks_per_row, kMaxClusterBlocks);
        launch_rows = std::min<int64_t>(launch_rows, most_spilling_blocks(gpu));
    }

    SampleParams p = {};
    p.args = *args;
    p.filters_vary = args->temperatures || args->top_ks || args->top_ps || args->min_ps;
    p.handoff = split.handoff, p.blocks_per_row = split.blocks_per_row;
    share_tiles(p, tiles);
    p.plan.index_bits = ceil_log2(int64_t{tiles} * kTileElements);
    p.directory_bytes = directory.shared_bytes, p.spill_bytes = directory.spill_bytes;
    if (p.handoff == Handoff::kWorkspace || p.spill_bytes > 0) {
        p.counters = static_cast<unsigned *>(exec->workspace);
        p.summaries = past_header(exec);
        p.spills = p.summaries + summaries_bytes(gpu, args->rows, tiles);
    }
    const int64_t blocks = launch_rows * p.blocks_per_row;
    const int threads = choose_threads(gpu, p, blocks, tiles);
    const int sharing = blocks <= gpu.multiprocessors ? 1 : kMaxThreads / threads;
    const int budget = dynamic_shared_limit(gpu) / sharing - (sharing > 1 ? 1024 : 0);
    const size_t shared_bytes = plan_shared(p, tiles, threads, budget);

    const bool is_adjusted = args->mask || args->history_capacity > 0 || args->bias_count > 0;
    for (; p.first_row < args->rows; p.first_row += launch_rows) {
        const int64_t rows = std::min(launch_rows, args->rows - p.first_row);
        const Grid grid = {rows * p.blocks_per_row, threads, shared_bytes,
                           p.handoff == Handoff::kCluster ? p.blocks_per_row : 1};
        TKS_TRY(launch(exec, is_adjusted ? sample_kernel<true> : sample_kernel<false>, grid, p));
    }
    return TKS_OK;
}

} // namespace

tks_status install_sample(Gpu &gpu, tks_kernels &kernels) {
    kernels.sample_workspace = sample_workspace;
    kernels.sample = sample;
    for (const auto kernel : {sample_kernel<false>, sample_kernel<true>}) {
        TKS_TRY(load_kernel(gpu, kernel, dynamic_shared_limit(gpu)));
        TKS_TRY(fit_cluster(gpu, kernel, dynamic_shared_limit(gpu)));
    }
    return TKS_OK;
}

} // namespace tks
