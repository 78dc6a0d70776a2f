// Who multiplies what in a batched product, in which order, and the copies that run ahead of it.
//
// A row is cut into the same slices as in a plain product, so it gets the same bits. A team has a
// warp for each slice, and a run of the strips of all batches laid end to end. Teams never wait for
// each other.
#pragma once

#include "cuda/experts/batches.cuh"
#include "cuda/weights/stream.cuh"

namespace tks {

struct Schedule {
    Share share; // `matrices` are the stacks, and `round_strips` is not used
    int64_t matrix_bytes;
    int strips;                    // of a matrix
    int round_strips[kBatchSizes]; // as many as a team has room to keep sums for
    float costs[kBatchSizes], inverse_costs[kBatchSizes];
    int all_teams;
    float team_fraction; // 1 / all_teams
};

struct Position {
    int batch, strip;
};

// Where a team's run begins, if all runs cost the same. Rounding may shift the place, but the
// neighbour finds the same one, and places never go backward.
TKS_DEVICE Position start_of_team(const Schedule &s, const BatchCounts &counts, int team) {
    float total = 0, batches = 0;
#pragma unroll
    for (int size = 0; size < kBatchSizes; size++)
        total = fmaf(static_cast<float>(counts.of_size[size]), s.costs[size], total);
    float cost = team < s.all_teams ? total * s.team_fraction * static_cast<float>(team) : INFINITY;
#pragma unroll
    for (int size = 0; size < kBatchSizes; size++) {
        const auto count = static_cast<float>(counts.of_size[size]);
        batches += fminf(fmaxf(cost * s.inverse_costs[size], 0), count);
        cost = fmaf(-count, s.costs[size], cost);
    }
    const float whole = floorf(batches);
    const int strip = __float2int_rn((batches - whole) * static_cast<float>(s.strips));
    const int batch = static_cast<int>(whole);
    return strip < s.strips ? Position{batch, strip} : Position{batch + 1, 0};
}

// What is left of a team's run. It goes in rounds, each within one batch.
struct Run {
    const Batch *batch;
    int strip, strips_left;

    TKS_DEVICE int round_strips(const Schedule &s) const {
        return min(min(strips_left, s.strips - strip), s.round_strips[size_of_batch(batch->count)]);
    }
    TKS_DEVICE int64_t offset(const Schedule &s) const {
        return batch->expert * s.matrix_bytes + int64_t{strip} * s.share.strip_bytes;
    }
    // Returns whether the next round, if any, is of the same batch.
    TKS_DEVICE bool advance(const Schedule &s, int strips) {
        strips_left -= strips, strip += strips;
        if (strip < s.strips) return strips_left > 0;
        strip = 0, batch++;
        return false;
    }
};

// In a round, a warp makes a sweep over the strips for each of its steps, and a second for a gate.
template <class Layout> class BatchedStream {
    using Stage = Stages<Layout>;

  public:
    using Copies = Ring<Stage::kBytes>;

    // Starts the first copies.
    TKS_DEVICE BatchedStream(const Schedule &schedule, const Copies &ring, const Run &run,
                             int slice)
        : schedule_(schedule), ring_(ring), run_(run), slice_(slice) {
        begin_round();
#pragma unroll 1
        for (int stage = 0; stage < schedule.share.stages && strips_left_ > 0; stage++) refill();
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
    TKS_DEVICE void begin_round() {
        round_strips_ = run_.strips_left > 0 ? run_.round_strips(schedule_) : 0;
        sweep_ = strips_left_ = 0;
        if (round_strips_ > 0) begin_sweep();
    }

    TKS_DEVICE void begin_sweep() {
        const Share &share = schedule_.share;
        const int within = share.step_of(sweep_, slice_) * Stage::kStepBytes;
        from_ = share.matrix_of(sweep_) + run_.offset(schedule_) + within;
        bytes_left_ = share.strip_bytes - within;
        strips_left_ = round_strips_;
    }

    TKS_DEVICE void advance() {
        if (Stage::kPerStep > 1 && ++part_ < Stage::kPerStep) return;
        part_ = 0, from_ += schedule_.share.strip_bytes;
        if (--strips_left_ > 0) return;
        if (schedule_.share.step_of(++sweep_, slice_) < schedule_.share.steps) return begin_sweep();
        run_.advance(schedule_, round_strips_);
        begin_round();
    }

    const Schedule &schedule_;
    Copies ring_;
    // Where the next copy is:
    Run run_;
    const int slice_;
    int round_strips_, sweep_, part_ = 0, strips_left_, bytes_left_ = 0;
    const char *from_ = nullptr;
};

} // namespace tks
