// A warp's private stream of weights: a ring in shared memory that asynchronous copies keep full.
// No warp waits for another, and no register is held for data in flight.
#pragma once

#include <algorithm>

#include "cuda/weights/layouts.cuh"

namespace tks {

constexpr int kMatvecWarps = 8, kMatvecThreads = kMatvecWarps * kWarp;
#ifndef RING
#define RING 72
#endif
constexpr int kRingAndTableBytes = RING << 10;

// How a block shares out its strips. A row is cut into slices, each of every `slices`-th step, by
// its width alone. A warp takes one slice, and where the slices are few, a share of the strips.
//
// The block works in rounds of as many strips as there is room to keep sums for. In a round, a warp
// makes a sweep over its strips for each of its steps, and a second one for a gate.
struct Share {
    const char *matrices[2]; // the second is the gate
    int strip_bytes;
    int steps, slices;
    int teams; // of `slices` warps
    int round_strips;
    int gated; // 0 or 1

    TKS_DEVICE int step_of(int sweep, int slice) const { return (sweep >> gated) * slices + slice; }
};

#ifndef STAGE
#define STAGE 4400
#endif
// A stage is a step, or a part of one where that would leave the ring under two.
template <class Layout> struct Stages {
    static constexpr int kStepRecords = kStepTiles / Layout::kTiles;
    static constexpr int kStepBytes = kStepRecords * Layout::kBytes;
    static constexpr int kPerStep = kStepRecords == 1 || Layout::Minimums::kParts ? 1 : std::min(1 << (kStepBytes > STAGE) + (kStepBytes > 2 * STAGE), 4);
    static constexpr int kRecords = kStepRecords / kPerStep, kBytes = kRecords * Layout::kBytes;
    static constexpr int kTableBytes = Layout::kTableWords * 4;
    static constexpr int kCount = (kRingAndTableBytes - kTableBytes) / (kMatvecWarps * kBytes);
    static constexpr int kRingBytes = kCount * kBytes;
    static constexpr int kBlockBytes = kTableBytes + kMatvecWarps * kRingBytes;
    static_assert(kCount >= 2 && (kPerStep == 1 || Layout::Minimums::kParts == 0));
};

// Yields stages in the order in which the warp multiplies them.
template <class Layout> class WeightStream {
    using Ring = Stages<Layout>;

  public:
    // The block has `strips` from `first_strip` on. Starts the first copies.
    TKS_DEVICE WeightStream(const Share &share, char *ring, int first_strip, int strips, int slice,
                            int team)
        : share_(share), ring_(ring), slice_(slice), end_(first_strip + strips),
          first_(team < share.teams ? first_strip + team : end_),
          round_share_(share.round_strips - team) {
#ifdef EVICT
        asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy_));
#endif
        begin_sweep();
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
        const bool has_more = strips_left_ > 0;
        if (has_more) copy_stage();
        asm volatile("cp.async.commit_group;" ::: "memory");
        oldest_ = oldest_ + Ring::kBytes < Ring::kRingBytes ? oldest_ + Ring::kBytes : 0;
        if (Ring::kPerStep > 1 && ++part_ < Ring::kPerStep) return;
        part_ = 0, strips_left_ -= share_.teams;
        from_ += int64_t{share_.teams} * share_.strip_bytes;
        if (strips_left_ > 0 || !has_more) return;
        if (share_.step_of(++sweep_, slice_) >= share_.steps)
            sweep_ = 0, first_ += share_.round_strips;
        begin_sweep();
    }

  private:
    TKS_DEVICE void begin_sweep() {
        const int within = share_.step_of(sweep_, slice_) * Ring::kStepBytes + lane_offset();
        from_ = share_.matrices[sweep_ & share_.gated] + int64_t{first_} * share_.strip_bytes + within;
        bytes_left_ = share_.strip_bytes - within;
        strips_left_ = min(round_share_, end_ - first_);
    }

    static TKS_DEVICE int lane_offset() { return lane_id() * kVectorBytes; }

    // What lies past the end of the strip is filled with zeros.
    TKS_DEVICE void copy_stage() const {
        const char *from = from_ + part_ * Ring::kBytes;
        const int left = bytes_left_ - part_ * Ring::kBytes;
        const auto to =
            static_cast<unsigned>(__cvta_generic_to_shared(ring_ + oldest_ + lane_offset()));
        constexpr int kWarpBytes = kWarp * kVectorBytes;
#pragma unroll
        for (int at = 0; at < Ring::kBytes; at += kWarpBytes) {
            if (at + kWarpBytes > Ring::kBytes && at + lane_offset() >= Ring::kBytes) break;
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

    const Share &share_;
    char *const ring_;
    int oldest_ = 0;
    const int slice_, end_;
    // Of the next copy:
    int first_; // this warp's first strip of the round
    const int round_share_;
    int sweep_ = 0, part_ = 0, strips_left_, bytes_left_;
    const char *from_;
    uint64_t policy_;
};

} // namespace tks
