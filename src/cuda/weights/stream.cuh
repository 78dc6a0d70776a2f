// The order in which a warp goes through its weights, and the copies that run ahead of it.
#pragma once

#include "cuda/weights/layouts.cuh"
#include "cuda/weights/ring.cuh"

namespace tks {

constexpr int kMatvecWarps = 16, kMatvecThreads = kMatvecWarps * kWarp;

// How a block shares out its strips. A row is cut into slices, each of every `slices`-th step, by
// its width alone. A warp takes one slice, and where the slices are few, a share of the strips.
//
// The block works in rounds of as many strips as there is room to keep sums for. In a round, a warp
// makes a sweep over its strips for each of its steps, and a second one for a gate.
struct Share {
    const char *matrices[2]; // the second is the gate
    int strip_bytes;
    int steps, slices;
    int teams;           // of `slices` warps
    int team_multiplier; // a warp's team is its number times this, over 256
    int round_strips;
    int gated;  // 0 or 1
    int stages; // in each warp's ring

    TKS_DEVICE int step_of(int sweep, int slice) const { return (sweep >> gated) * slices + slice; }
    TKS_DEVICE const char *matrix_of(int sweep) const {
        return sweep & gated ? matrices[1] : matrices[0];
    }
    TKS_DEVICE int team_of(int warp) const { return warp * team_multiplier >> 8; }
};

inline int steps_of(const tks_weights &weights) {
    return ceil_div(static_cast<int>(weights.width), kStepWidth);
}

// All that does not depend on shared memory. The slices are as many as give each the same number
// of steps, to within one. `gate` may be null.
inline Share share_of(const tks_weights &weights, const char *matrix, const char *gate) {
    Share share = {};
    share.gated = gate != nullptr;
    share.matrices[0] = matrix, share.matrices[1] = gate;
    share.strip_bytes = Packing(weights).strip_bytes();
    share.steps = steps_of(weights);
    share.slices = ceil_div(share.steps, ceil_div(share.steps, kMatvecWarps));
    share.teams = kMatvecWarps / share.slices;
    share.team_multiplier = ceil_div(256, share.slices);
    return share;
}

// A stage is a step, or a part of a large one.
template <class Layout> struct Stages {
    static constexpr int kStepRecords = kStepTiles / Layout::kTiles;
    static constexpr int kStepBytes = kStepRecords * Layout::kBytes;
    static constexpr int kPerStep = ceil_div(kStepBytes, kMaxStageBytes);
    static constexpr int kRecords = kStepRecords / kPerStep, kBytes = kRecords * Layout::kBytes;
    static_assert(kBytes * kPerStep == kStepBytes);
    static_assert(kPerStep == 1 || Layout::Minimums::kParts == 0, "minimums need the whole step");

    // Starts on a part of the step at `from`. Only a step of several records can be short.
    static TKS_DEVICE void copy(const Ring<kBytes> &ring, const char *from, int bytes_left,
                                int part) {
        const int before = part * kBytes;
        ring.copy(from + before,
                  kStepRecords == 1 ? kBytes : max(min(bytes_left - before, kBytes), 0));
    }
};

template <class Layout> class WeightStream {
    using Stage = Stages<Layout>;

  public:
    // The block has `strips` from `first_strip` on. Starts the first copies. Paced, each
    // waits for the one before, so that the loads of a kernel ahead do not queue behind them all.
    TKS_DEVICE WeightStream(const Share &share, char *ring, int first_strip, int strips, int slice,
                            int team, bool is_paced)
        : share_(share), ring_(ring, team < share.teams ? share.stages : 0), slice_(slice),
          end_(first_strip + strips), round_share_(share.round_strips - team),
          first_(team < share.teams ? first_strip + team : end_) {
        begin_sweep();
#pragma unroll 1
        for (int stage = 0; stage < share.stages && strips_left_ > 0; stage++) {
            if (is_paced && stage > 0) ring_.await(stage - 1, 0);
            refill();
        }
        ring_.rewind();
    }

    TKS_DEVICE const char *next() const { return ring_.await(); }

    // Gives up the stage that next() returned.
    TKS_DEVICE void refill() {
        if (strips_left_ > 0) {
            Stage::copy(ring_, from_, bytes_left_, part_);
            advance();
        }
        ring_.turn();
    }

  private:
    TKS_DEVICE void begin_sweep() {
        const int within = share_.step_of(sweep_, slice_) * Stage::kStepBytes;
        from_ = share_.matrix_of(sweep_) + int64_t{first_} * share_.strip_bytes + within;
        bytes_left_ = share_.strip_bytes - within;
        strips_left_ = min(round_share_, end_ - first_);
    }

    TKS_DEVICE void advance() {
        if (Stage::kPerStep > 1 && ++part_ < Stage::kPerStep) return;
        part_ = 0, strips_left_ -= share_.teams;
        from_ += share_.teams * share_.strip_bytes; // there are several only if strips are short
        if (strips_left_ > 0) return;
        if (share_.step_of(++sweep_, slice_) >= share_.steps)
            sweep_ = 0, first_ += share_.round_strips;
        begin_sweep();
    }

    const Share &share_;
    Ring<Stage::kBytes> ring_;
    const int slice_, end_, round_share_;
    // Where the next copy is:
    int first_; // this warp's first strip of the round
    int sweep_ = 0, part_ = 0, strips_left_, bytes_left_;
    const char *from_;
};

} // namespace tks
