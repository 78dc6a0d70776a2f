// A warp's private stream of weights: a ring in shared memory that asynchronous copies keep full.
// No warp waits for another, and no register is held for data in flight.
#pragma once

#include "cuda/weights/layouts.cuh"

namespace tks {

constexpr int kMatvecWarps = 8, kMatvecThreads = kMatvecWarps * kWarp;
#ifndef RING
#define RING 72
#endif
constexpr int kRingAndTableBytes = RING << 10;

// How a block shares out its strips. A row is cut into slices, each of every `slices`-th step, by
// its width alone. A warp takes one slice, and where the slices are few, a share of the strips.
// With a gate, its strips and the weights' alternate.
struct Share {
    const char *matrices[2]; // the same twice, unless the second is the gate
    int strip_bytes;
    int steps, slices;
    int teams;        // of `slices` warps
    int round_strips; // as many as there is room to keep sums for
    int gated;        // 0 or 1
};

// Stages are whole steps, or single records where a step is large.
template <class Layout> struct Stages {
    static constexpr int kStepRecords = kStepTiles / Layout::kTiles;
    static constexpr int kStepBytes = kStepRecords * Layout::kBytes;
    static constexpr int kPerStep = kStepBytes > 4096 ? kStepRecords : 1;
    static constexpr int kRecords = kStepRecords / kPerStep, kBytes = kRecords * Layout::kBytes;
    static constexpr int kTableBytes = Layout::kTableWords * 4;
    static constexpr int kCount = (kRingAndTableBytes - kTableBytes) / (kMatvecWarps * kBytes);
    static constexpr int kRingBytes = kCount * kBytes;
    static constexpr int kBlockBytes = kTableBytes + kMatvecWarps * kRingBytes;
    static_assert(kCount >= 2 && (kPerStep == 1 || Layout::Minimums::kParts == 0));
};

// Yields stages in the order in which the warp multiplies them: by round, by step, by strip.
template <class Layout> class WeightStream {
    using Ring = Stages<Layout>;

  public:
    // `strips` are the block's, from `first_strip` of each matrix. Starts the first copies.
    TKS_DEVICE WeightStream(const Share &share, char *ring, int first_strip, int strips, int slice,
                            int team)
        : share_(share), ring_(ring), strips_(strips), slice_(slice), team_(team),
          base_(int64_t{first_strip} * share.strip_bytes + lane_id() * kVectorBytes), strip_(team),
          round_end_(team < share.teams ? min(share.round_strips, strips) : 0), step_(slice) {
#ifdef EVICT
        asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy_));
#endif
#pragma unroll 1
        for (int stage = 0; stage < Ring::kCount; stage++) refill();
    }

    // Waits for the oldest stage.
    TKS_DEVICE const char *next() const {
        asm volatile("cp.async.wait_group %0;" ::"n"(Ring::kCount - 1) : "memory");
        __syncwarp();
        return ring_ + oldest_;
    }

    // Gives up the oldest stage to the next copy. The groups must count on when none is left.
    TKS_DEVICE void refill() {
        __syncwarp();
        if (strip_ < round_end_) {
            copy_stage();
            advance();
        }
        asm volatile("cp.async.commit_group;" ::: "memory");
        oldest_ = oldest_ + Ring::kBytes < Ring::kRingBytes ? oldest_ + Ring::kBytes : 0;
    }
    TKS_DEVICE bool drained() const { return strip_ >= round_end_; }

  private:
    // What lies past the end of the strip is filled with zeros.
    TKS_DEVICE void copy_stage() const {
        const int within = step_ * Ring::kStepBytes + part_ * Ring::kBytes;
        const char *from = (strip_ & share_.gated ? share_.matrices[1] : share_.matrices[0]) +
                           base_ + int64_t{strip_ >> share_.gated} * share_.strip_bytes + within;
        const int mine = lane_id() * kVectorBytes, left = share_.strip_bytes - within - mine;
        const auto to = static_cast<unsigned>(__cvta_generic_to_shared(ring_ + oldest_ + mine));
        constexpr int kWarpBytes = kWarp * kVectorBytes;
#pragma unroll
        for (int at = 0; at < Ring::kBytes; at += kWarpBytes) {
            if (at + kWarpBytes > Ring::kBytes && at + mine >= Ring::kBytes) break;
            const int is_past = Ring::kStepRecords > 1 && at >= left;
#ifdef EVICT
            asm volatile("{ .reg .pred past; setp.ne.b32 past, %2, 0;\n"
                         "cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, past, %3; }" ::"r"(to + at),
                         "l"(from + at), "r"(is_past), "l"(policy_)
                         : "memory");
#else
            asm volatile("{ .reg .pred past; setp.ne.b32 past, %2, 0;\n"
                         "cp.async.cg.shared.global [%0], [%1], 16, past; }" ::"r"(to + at),
                         "l"(from + at), "r"(is_past)
                         : "memory");
#endif
        }
    }

    TKS_DEVICE void advance() {
        if (Ring::kPerStep > 1 && ++part_ < Ring::kPerStep) return;
        part_ = 0, strip_ += share_.teams;
        if (strip_ < round_end_) return;
        step_ += share_.slices;
        if (step_ >= share_.steps) {
            step_ = slice_, round_ = round_end_;
            round_end_ = min(round_ + share_.round_strips, strips_);
        }
        strip_ = round_ + team_;
    }

    const Share &share_;
    char *const ring_;
    const int strips_, slice_, team_;
    const int64_t base_;
    int strip_, round_ = 0, round_end_, step_, part_ = 0; // of the next copy
    int oldest_ = 0;
    uint64_t policy_;
};

} // namespace tks
