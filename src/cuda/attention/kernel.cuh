// Attention and its two stages: a block plans, its teams stream the tiles, and all of it finishes.
#pragma once

#include "cuda/attention/finish.cuh"
#include "cuda/attention/loader.cuh"

namespace tks::attention {

// By the first warp. Items past each block's first are drawn from a queue, which the last draw sets
// back to 0. Those of the scores are all alike, and need none.
template <Mode kMode> TKS_DEVICE void plan(const Params &p, Block &block, bool is_first) {
    const int lane = pinned(lane_id());
    const tks_stated stated = read_stated(p.job, lane);
    Progress progress = {0, 0, static_cast<int>(blockIdx.x) >> p.cluster_bits, 0, 0, 0};
    if (!is_first) {
        progress = block.progress;
        int drawn = progress.number;
        if (kMode != Mode::kScores && lane_id() == 0)
            drawn = static_cast<int>(atomicInc(p.counters, progress.items - 1));
        progress.number = p.clusters + uniform(drawn);
    }
    Schedule<kMode> schedule(p, stated, progress);
    if (is_first) schedule.begin();
    if (progress.number < progress.items)
        schedule.find(block.item);
    else if (lane_id() == 0)
        block.item.columns = block.item.tiles.count = 0;
    block.stated[lane] = stated;
    if (lane_id() == 0) block.progress = progress;
}

// A launch's parameters start in no cache. Each warp fetches a line, so the misses overlap.
TKS_DEVICE void touch_parameters(const Params &p) {
    constexpr int kLineWords = 16, kWords = sizeof p / sizeof(int);
    static_assert(kWords <= kLineWords * (kThreads / kWarp - 1));
    const int word = min(warp_id() * kLineWords, kWords - 1);
    if (reinterpret_cast<const int *>(&p)[word] == thread_id() - INT32_MAX)
        __nanosleep(0); // keeps the load
}

// Does nothing if the plan was a wrong guess.
template <tks_type kType, Mode kMode, int kBands>
TKS_DEVICE void stream_tiles(const Params &p, Block &block, bool is_guess) {
    Gate gate(p, block, is_guess);
    if (block.item.tiles.count == 0) return release_successor(), gate.open(), void(gate.holds());
    if (is_guess) prefetch_tiles(p, block.item);
    const int warp = uniform(pinned(thread_id())) >> 5;
    if (warp / kTeamWarps == kScorers) return Scorer<kType, kMode, kBands>(p, block).run(gate);
    if (warp / kTeamWarps == kWeighers) return Weigher<kType, kMode, kBands>(p, block).run(gate);
    return Loader<kType, kMode>(p, block, warp & kSideWarps).run(gate);
}

template <tks_type kType, Mode kMode, int kBands>
__global__ __launch_bounds__(kThreads, 2) void attention_kernel(const __grid_constant__ Params p) {
    extern __shared__ __align__(alignof(Block)) char shared[];
    Block &block = *reinterpret_cast<Block *>(pinned_shared(shared));
    touch_parameters(p);
    if (p.cluster_bits > 0) ClusterMail(block.mail).open();

#pragma unroll 1
    for (bool is_first = true, is_guess = p.guesses;; is_guess = false) {
        if (!is_guess) await_predecessor<Release::kLater>();
        const int warp = uniform(pinned(thread_id())) / kWarp;
        if (warp == 0) plan<kMode>(p, block, is_first);
        if (warp == 1 && lane_id() == 0) {
            block.keys.open(p.keys.stages, kPanelArrivals);
            block.values.open(p.values.stages, kPanelArrivals);
            block.weights.open(kWeightStages, kTeamArrivals);
        }
        __syncthreads();

        stream_tiles<kType, kMode, kBands>(p, block, is_guess);
        __syncwarp();
        const bool holds = uniform(block.holds[pinned(thread_id()) >> 5]);
        if (holds && kMode != Mode::kScores) Finisher<kType, kMode>(p, block).run();
        const Progress &progress = block.progress;
        if (holds && (progress.number >= progress.items || progress.items <= p.clusters)) return;
        __syncthreads();
        if (thread_id() == kWarp) {
            block.keys.close(p.keys.stages), block.values.close(p.values.stages);
            block.weights.close(kWeightStages);
        }
        is_first = !holds;
    }
}

} // namespace tks::attention
