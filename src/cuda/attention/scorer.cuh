// The scorers turn each tile's keys into weights.
#pragma once

#include "cuda/attention/dots.cuh"

namespace tks::attention {

// f16 weights are raised, to keep the small ones out of its subnormals.
template <tks_type kType> constexpr float kWeightScale = kType == TKS_F16 ? 0x1p14f : 1;

constexpr int kWeightStages = 2;

// One band's weights over a tile.
template <tks_type kType> struct alignas(16) BandWeights {
    uint4 terms[kTileStrips][kWarp]; // four floats, or two 16-bit terms of each
    float exponents[kBandColumns];
    float totals[kBandColumns][kTileStrips];
    uint2 third_terms[kTileStrips][kType == TKS_BF16 ? kWarp : 1];
};

template <tks_type kType, Mode kMode, int kBands> class Scorer : Worker {
  public:
    TKS_DEVICE Scorer(const Params &p, Block &block)
        : p_(p), block_(block), tiles_(block.item.tiles), ring_(block.weights, kWeightStages) {
        const Item &item = block.item;
#pragma unroll
        for (int band = 0; band < kBands;
             band++) { // lanes past the last column repeat it, and see nothing
            const int own = band * kBandColumns + quad_id();
            columns_[band] = min(own, item.columns - 1);
            const Column column(p, item, columns_[band]);
            seen_[band] =
                own < item.columns ? tks_seen_by(&p.job, item.sequence, column.token) : tks_span{};
            scores_[band] =
                own < item.columns && kMode != Mode::kFused
                    ? static_cast<float *>(p.job.scores.data) + column.start(p.job.scores, item)
                    : nullptr;
        }
    }

    TKS_DEVICE void run(Gate gate) {
        if constexpr (kMode == Mode::kApply) {
            Sums next;
            gate.open();
            load_probs(tiles_.first, next);
            if (!gate.holds()) return;
#pragma unroll 1
            for (int tile = tiles_.first; tile < tiles_.end(); tile++) {
                Sums probs;
                memcpy(probs, next, sizeof probs);
                if (tile + 1 < tiles_.end()) load_probs(tile + 1, next);
                weigh(tile, probs);
            }
        } else {
            Dots<kType, kBands> dots(p_, block_, columns_);
            if (!QueryLoader<kType, kBands>(p_, block_).run(gate)) return;
#pragma unroll 1
            for (int tile = tiles_.first; tile < tiles_.end(); tile++) {
                Sums scores = {};
                const unsigned present = dots.compute(scores);
                finish_scores(tile, present, scores);
                kMode == Mode::kScores ? write_scores(tile, scores) : weigh(tile, scores);
            }
        }
    }

  private:
    using Sums = float[kBands][4];

    TKS_DEVICE int position_of(int tile, int i) const {
        return tile * kTileSlots + team_warp() * kStripSlots + own_position(i);
    }
    // Which of a strip's positions a column sees, as bits from this lane's first.
    TKS_DEVICE unsigned seen_bits(int tile, int band) const {
        const auto from = [first = position_of(tile, 0)](int position) {
            return __funnelshift_lc(0, ~0u, max(position - first, 0));
        };
        return from(seen_[band].first) & ~from(seen_[band].end);
    }
    static TKS_DEVICE bool has(unsigned bits, int i) { return bits & 1u << (i % 2 + i / 2 * 8); }

    template <class Visit> static TKS_DEVICE void for_each_sum(Visit visit) {
#pragma unroll
        for (int n = 0; n < kBands * 4; n++) visit(n / 4, n % 4);
    }

    TKS_DEVICE void load_probs(int tile, Sums &probs) const {
        for_each_sum([&](int band, int i) {
            probs[band][i] =
                has(seen_bits(tile, band), i) ? scores_[band][position_of(tile, i)] : 0;
        });
    }

    // Fused, they are in units of ln 2.
    TKS_DEVICE void finish_scores(int tile, unsigned present, Sums &x) const {
        const float softcap = p_.job.softcap;
        for_each_sum([&](int band, int i) { x[band][i] *= p_.job.scale; });
        if (softcap > 0)
            for_each_sum([&](int band, int i) {
                x[band][i] = softcap * tanhf(x[band][i] * p_.inverse_softcap);
            });
        for_each_sum([&](int band, int i) {
            if (kMode == Mode::kFused) x[band][i] *= kLog2E;
            x[band][i] =
                has(seen_bits(tile, band) & present >> own_position(0), i) ? x[band][i] : -INFINITY;
        });
    }

    TKS_DEVICE void write_scores(int tile, const Sums &scores) const {
        for_each_sum([&](int band, int i) {
            if (scores_[band] && position_of(tile, i) < p_.job.capacity)
                scores_[band][position_of(tile, i)] = scores[band][i];
        });
    }

    static TKS_DEVICE float largest(float4 x) {
        if (kMode == Mode::kApply) x = {fabsf(x.x), fabsf(x.y), fabsf(x.z), fabsf(x.w)};
        return fmaxf(fmaxf(x.x, x.y), fmaxf(x.z, x.w));
    }

    // Of a column in a tile. For probabilities, it and its negative are those of normal numbers.
    TKS_DEVICE float exponent_of(int tile, int column) const {
        const float most =
            largest(*reinterpret_cast<const float4 *>(block_.maxima[tile & 1][column]));
        if (kMode == Mode::kFused) return fmaxf(ceilf(most), kNoExponent);
        return static_cast<float>(min(max(__float_as_int(most) >> 23, 1), 253) - 127);
    }

    TKS_DEVICE void weigh(int tile, Sums &x) {
#pragma unroll
        for (int band = 0; band < kBands; band++) {
            float most = largest({x[band][0], x[band][1], x[band][2], x[band][3]});
            most = fmaxf(most, __shfl_xor_sync(kAllLanes, most, 1));
            most = fmaxf(most, __shfl_xor_sync(kAllLanes, most, 2));
            if (quad_lane() == 0)
                block_.maxima[tile & 1][band * kBandColumns + quad_id()][team_warp()] = most;
        }
        BandWeights<kType> *weights =
            block_.at<BandWeights<kType>>(p_.shared.weights) + ring_.stage() * kBands;
        ring_.begin_writing();
        meet<kMaximaReady, kTeamThreads>();
#pragma unroll
        for (int band = 0; band < kBands; band++) {
            const float exponent = exponent_of(tile, band * kBandColumns + quad_id());
#pragma unroll
            for (float &value : x[band])
                value = kMode == Mode::kFused ? fast_exp2(value - exponent)
                                              : value * fast_exp2(-exponent);
            if (kMode == Mode::kFused) {
                const float total =
                    lanes_sum((x[band][0] + x[band][1]) + (x[band][2] + x[band][3]), 4);
                if (quad_lane() == 0) weights[band].totals[quad_id()][team_warp()] = total;
            }
            if (team_warp() == 0 && quad_lane() == 0) weights[band].exponents[quad_id()] = exponent;
            store(x[band], weights[band]);
        }
        ring_.end_writing();
    }

    TKS_DEVICE void store(float (&x)[4], BandWeights<kType> &to) const {
        if constexpr (kType == TKS_F32 || kType == TKS_Q8_0) {
            to.terms[team_warp()][lane_id()] = F32::pack(x);
        } else {
#pragma unroll
            for (float &value : x) value *= kWeightScale<kType>;
            const uint2 first = take_terms<kType>(x), second = take_terms<kType>(x);
            to.terms[team_warp()][lane_id()] = {first.x, first.y, second.x, second.y};
            if constexpr (kType == TKS_BF16)
                to.third_terms[team_warp()][lane_id()] = take_terms<kType>(x);
        }
    }

    const Params &p_;
    Block &block_;
    const Run tiles_;
    Ring ring_;
    int columns_[kBands];
    tks_span seen_[kBands];
    float *scores_[kBands]; // of a stage
};

} // namespace tks::attention
