// What both paths share of multiplying one step of one strip. A warp keeps the step's activations
// in registers while the strips go by.
//
// Tokens are the columns of a matrix instruction, in one or two sets of eight. Every token goes
// through the same operations whatever the capacity, so its bits do not depend on that.
#pragma once

#include "cuda/weights/activations.cuh"
#include "cuda/weights/layouts.cuh"
#include "cuda/weights/mma.cuh"

namespace tks {

// Where the tokens sit. Four take only the even columns, which halves the work on the results.
template <int kCapacity> struct Columns {
    static constexpr int kSets = kCapacity > 8 ? 2 : 1;
    static constexpr int kPerSet = kCapacity > 4 ? 2 : 1; // of a lane's results
    static constexpr int kPerLane = kSets * kPerSet;

    // The token whose activations this lane feeds in, and those whose results it gets.
    static TKS_DEVICE int fed(int set) { return set * 8 + lane_id() / 4 * kPerSet / 2; }
    static TKS_DEVICE int got(int set, int c) { return set * 8 + lane_id() % 4 * kPerSet + c; }
};

TKS_DEVICE float side_of(float2 rows, int result) { return result < 2 ? rows.x : rows.y; }

// The sums of a step, and its minimums.
template <class Layout, int kCapacity> class Product {
  public:
    static constexpr int kTokens = kCapacity;
    using Seats = Columns<kCapacity>;

    TKS_DEVICE void clear() {
#pragma unroll
        for (auto &set : sums_) set[0] = set[1] = set[2] = set[3] = 0;
    }

  protected:
    static constexpr int kSets = Seats::kSets, kMinimumParts = Layout::Minimums::kParts;
    // Even results are the even column's.
    static constexpr int kResultStride = 2 / Seats::kPerSet;

    TKS_DEVICE void load_totals(int set, const float (&sums)[kStepTiles][2]) {
        if constexpr (kMinimumParts > 0) {
            const float4 halves = reinterpret_cast<const float4 *>(sums)[lane_id() % 4];
            if constexpr (kMinimumParts == 2)
                totals_[set][0] = {halves.x + halves.y, halves.z + halves.w};
            else
                totals_[set][0] = {halves.x, halves.y}, totals_[set][1] = {halves.z, halves.w};
        }
    }

    // Applies the outer scale, and subtracts the minimums times the activations' totals.
    TKS_DEVICE void close(const Layout &record, const char *step, float unit) {
        const float2 outer = record.scales.outer();
#pragma unroll
        for (int set = 0; set < kSets; set++) {
#pragma unroll
            for (int i = 0; i < 4; i += kResultStride) sums_[set][i] *= side_of(outer, i) * unit;
            if constexpr (kMinimumParts > 0) {
                const auto minimums = Layout::minimums(step, lane_id(), lane_id() % 4);
                float c[4] = {};
#pragma unroll
                for (int n = 0; n < kMinimumParts / 2; n++) {
                    const float2 first = minimums.inner(2 * n), second = minimums.inner(2 * n + 1);
                    mma_tf32(c, first, second, trailing_bits(totals_[set][n]));
                    mma_tf32(c, first, second, leading_bits(totals_[set][n]));
                }
#pragma unroll
                for (int i = 0; i < 4; i += kResultStride)
                    sums_[set][i] = fmaf(-side_of(minimums.outer(), i), c[i], sums_[set][i]);
            }
        }
    }

    float sums_[kSets][4];
    float2 totals_[kSets][2];
};

} // namespace tks
