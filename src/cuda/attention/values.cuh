// Weights times values. A warp takes a quarter of a panel, in slabs of 16 dimensions. A lane ends
// up with two of a slab's in two columns of each band.
#pragma once

#include "cuda/attention/scorer.cuh"

namespace tks::attention {

constexpr int kSlabDims = 16;

template <tks_type kType, int kBands> class Values : Worker {
  public:
    static constexpr int kWarpDims = Panel<kType>::kDims / kTeamWarps,
                         kSlabs = kWarpDims / kSlabDims;
    static constexpr bool kHasHalves = kType == TKS_F16 || kType == TKS_BF16;

    using Weights = BandWeights<kType>;
    using Sums = float[kSlabs][kBands][4];

    TKS_DEVICE Values(const Params &p, Block &block)
        : panels_(p.job.cache.values, p.values, block) {
#pragma unroll
        for (int slab = 0; slab < kSlabs && kHasHalves; slab++)
            slabs_[slab] =
                pinned_shared(panels_.ring() +
                              Panel<kType>::offset(matrix_row(), 2 * (team_warp() * kSlabs + slab) +
                                                                     matrix_vector()));
    }

    template <class Visit> static TKS_DEVICE void for_each_vector(Visit visit) {
#pragma unroll
        for (int n = 0; n < kSlabs * kBands; n++) visit(n / kBands, n % kBands);
    }

    // `stage` is where the panel lies in its ring, and `sums` start at 0. A weight's small terms
    // add up apart, or the tensor cores' truncation would lose them.
    TKS_DEVICE void weigh(int stage, int panel, const Weights *weights, bool has_columns,
                          Sums &sums) const {
        Sums small = {};
#pragma unroll
        for (int strip = 0; strip < kTileStrips; strip++) {
            const int rows = stage + strip * kStripBytes;
            if constexpr (kHasHalves)
                add_halves(rows, weights, strip, sums, small);
            else
                add_floats(panels_.ring() + rows, panels_.lead(panel), weights, strip, sums, small);
        }
        float least = kFaint;
        for_each_sum([&](int slab, int band, int i) {
            sums[slab][band][i] += small[slab][band][i];
            least = fminf(least, fabsf(sums[slab][band][i]));
        });
        if constexpr (kType == TKS_F16)
            if (__any_sync(kAllLanes, has_columns && least < kFaint))
                redo_faint(stage, weights, small, sums);
    }

  private:
    static constexpr int kStripBytes = kStripSlots * Panel<kType>::kPitch;

    // Tensor cores align a subnormal f16 as if it were 2^-14, which can cost a tile's sum 2^-19.
    // That matters only if its terms' magnitudes add up to less than this.
    static constexpr float kFaint = 1;

    template <class Visit> static TKS_DEVICE void for_each_sum(Visit visit) {
#pragma unroll
        for (int n = 0; n < kSlabs * kBands * 4; n++) visit(n / 4 / kBands, n / 4 % kBands, n % 4);
    }

    // Such sums are done again in f32's range. A sum that is small by chance is told from them by
    // its small terms, which are a second sample of the same values.
    TKS_DEVICE void redo_faint(int stage, const Weights *weights, const Sums &small,
                               Sums &sums) const {
        unsigned faint = 0;
        for_each_sum([&](int slab, int band, int i) {
            const float size =
                fmaf(fabsf(small[slab][band][i]), 0x1p10f, fabsf(sums[slab][band][i]));
            faint |= unsigned{size > 0 && size < kFaint} << ((slab * kBands + band) * 4 + i);
        });
        if (!__any_sync(kAllLanes, faint)) return;
        const auto lows = [](unsigned a, unsigned b) {
            return float2{F16Word::low(a), F16Word::low(b)};
        };
        const auto highs = [&](unsigned a, unsigned b) { return lows(a >> 16, b >> 16); };
        // One rolled loop, on addresses of its own, takes no registers from the usual path.
        const int lane = pinned(lane_id());
#pragma unroll 1
        for (int vector = 0; vector < kSlabs * kBands; vector++) {
            const char *rows = (vector < kBands ? slabs_[0] : slabs_[kSlabs - 1]) + stage;
            float again[4] = {};
#pragma unroll 1
            for (int step = 0; step < 2 * kTileStrips; step++) { // the small terms first
                const int strip = step % kTileStrips;
                const uint4 v = load_transposed(rows + strip * kStripBytes);
                const uint2 term = reinterpret_cast<const uint2 *>(
                    &weights[vector % kBands].terms[strip][lane])[step < kTileStrips];
                mma_tf32(again, lows(v.x, v.y), highs(v.x, v.y), lows(term.x, term.x >> 16));
                mma_tf32(again, lows(v.z, v.w), highs(v.z, v.w), lows(term.y, term.y >> 16));
            }
            const unsigned own = faint & 15u << 4 * vector;
            for_each_sum([&](int slab, int band, int i) {
                if (own >> ((slab * kBands + band) * 4 + i) & 1) sums[slab][band][i] = again[i];
            });
        }
    }

    TKS_DEVICE void add_halves(int rows, const Weights *weights, int strip, Sums &sums,
                               Sums &small) const {
        uint4 values[kSlabs];
#pragma unroll
        for (int slab = 0; slab < kSlabs; slab++)
            values[slab] = load_transposed(slabs_[slab] + rows);
#pragma unroll
        for (int band = 0; band < kBands; band++) {
            const uint4 terms = weights[band].terms[strip][lane_id()];
#pragma unroll
            for (int slab = 0; slab < kSlabs; slab++) {
                if constexpr (kType == TKS_BF16)
                    mma_bfloats(small[slab][band], values[slab],
                                weights[band].third_terms[strip][lane_id()]);
                mma_16_bits<kType>(small[slab][band], values[slab], {terms.z, terms.w});
                mma_16_bits<kType>(sums[slab][band], values[slab], {terms.x, terms.y});
            }
        }
    }

    // Q8_0's codes are exact as they are, so their scale goes with the weight.
    TKS_DEVICE void add_floats(const char *rows, int lead, const Weights *weights, int strip,
                               Sums &sums, Sums &small) const {
        float2 values[kSlabs][4];
        float scales[4];
#pragma unroll
        for (int i = 0; i < 4; i++) {
            if constexpr (kType == TKS_F32) {
                values[0][i] = read<float2>(
                    rows + quad_id() % 2 * sizeof(float2) +
                    Panel<kType>::offset(own_position(i), 4 * team_warp() + quad_id() / 2));
                scales[i] = 1;
            } else {
                const char *block = rows + own_position(i) * Panel<kType>::kPitch + lead +
                                    team_warp() * TKS_Q8_0_BYTES;
                scales[i] = F16::widen(read<uint16_t>(block));
#pragma unroll
                for (int slab = 0; slab < kSlabs; slab++) {
                    const unsigned codes =
                        read<uint16_t>(block + 2 + slab * kSlabDims + 2 * quad_id()) ^ 0x8080;
                    values[slab][i] = {byte_as_float(codes, 0, 128), byte_as_float(codes, 1, 128)};
                }
            }
        }
        for_each_vector([&](int slab, int band) {
            float x[4];
            F32::unpack(weights[band].terms[strip][lane_id()], x);
#pragma unroll
            for (int i = 0; i < 4; i += 2) { // the instruction takes an operand's leading bits
                const float2 pair = {x[i] * scales[i], x[i + 1] * scales[i + 1]};
                const float2 first = values[slab][i], second = values[slab][i + 1];
                if constexpr (kType == TKS_F32)
                    mma_tf32(small[slab][band], trailing_bits(first), trailing_bits(second), pair);
                mma_tf32(small[slab][band], first, second, trailing_bits(pair));
                mma_tf32(sums[slab][band], first, second, pair);
            }
        });
    }

    const Panels<kType> panels_;
    const char *slabs_[kSlabs] = {}; // what this lane names to load them, in the first stage
};

} // namespace tks::attention
