// The target's log-probability and rank, and the row's entropy, from one read of the row.
//
// The target's logit is fetched first, so its rank is a count of the elements above a bar. With
// t = (x - max) / temperature, the entropy is log(sum e^t) - sum(t e^t) / sum(e^t): two terms that
// are never negative, so nothing cancels.
#include "core/types.h"
#include "cuda/reduction.cuh"

namespace tks {
namespace {

class Logprobs {
  public:
    using Args = tks_logprobs_args;
    struct alignas(16) Record {
        Partial partial;
        float moment; // the sum of t * 2^t, with t in bits
        int ahead;    // of the target
    };
    static constexpr int kThreads = 256, kResidentBlocks = 4;

    TKS_DEVICE Logprobs(const Args &args, int64_t index, int first_tile)
        : args_(args), index_(index),
          row_(args.logits, args.type, index * args.logits_stride, args.vocab) {
        row_.prefetch_tile(first_tile);
        const Temperature temperature(args.temperatures, args.temperature, index);
        const int64_t target = tks_load_id(args.targets, args.targets_type, index);
        target_ = target < 0            ? kIgnored
                  : target < args.vocab ? static_cast<int>(target)
                                        : kTooLarge;
        logit_ = target_ >= 0 ? ranked_value(row_[target_]) : NAN;
        inverse_temperature_ = temperature.inverse();
    }

    TKS_DEVICE Record record(int tile, int next) const {
        FloatTile v;
        row_.request_tile(tile, v);
        row_.widen(v);
        const float top = tile_max(v);
        const Exponential exponential(top, inverse_temperature_);
        TileSum sum, moment;
        for_each_element(v, [&](int, int i, float x) {
            const float bits = exponential.exponent(x), mass = fast_exp2(bits);
            sum.add(i, mass);
            moment.add_product(i, mass, fmaxf(bits, kMassless));
        });
        return {{top, sum.total()}, moment.total(), count_ahead(v, tile)};
    }

    TKS_DEVICE void finish(const Record *records, int tiles) const {
        if (warp_id() != 0) return;
        const float top = warp_largest(tiles, [&](int i) { return records[i].partial.max; });
        const Exponential exponential(top, inverse_temperature_);
        double lane_sum = 0, lane_moment = 0;
        int ahead = 0;
#pragma unroll 2
        for (int i = lane_id(); i < tiles; i += kWarp) {
            const Record own = records[i];
            const float bits = exponential.exponent(own.partial.max), weight = fast_exp2(bits);
            lane_sum += weight * own.partial.sum;
            lane_moment += weight * fmaf(own.partial.sum, fmaxf(bits, kMassless), own.moment);
            ahead += own.ahead;
        }
        const float sum = lanes_sum(static_cast<float>(lane_sum));
        const float moment = lanes_sum(static_cast<float>(lane_moment));
        ahead = __reduce_add_sync(kAllLanes, ahead);
        if (lane_id() == 0) write({top, sum}, moment, ahead);
    }

  private:
    static constexpr int kIgnored = -1, kTooLarge = -2;
    // Stands in for exponents so low that the mass is 0, since 0 * -inf would be NaN.
    static constexpr float kMassless = -1000;

    // Before the target, a tie is ahead too: there the bar is the next float down.
    TKS_DEVICE int count_ahead(const FloatTile &v, int tile) const {
        const int place = target_ - tile * kTileElements;
        const float early_bar = logit_ == -INFINITY ? INFINITY // write() counts these
                                                    : value_of<F32>(key_of<F32>(logit_) - 1);
        TileSum ahead; // in floats, where a comparison gives 0 or 1 in one instruction
        if (place > 0 && place < kTileElements) {
            for_each_element(v, [&](int j, int i, float x) {
                ahead.add(i, x > (place_in_tile(j, i) < place ? early_bar : logit_) ? 1 : 0);
            });
        } else {
            const float bar = place > 0 ? early_bar : logit_;
            for_each_element(v, [&](int, int i, float x) { ahead.add(i, x > bar ? 1 : 0); });
        }
        return __reduce_add_sync(kAllLanes, static_cast<int>(ahead.lane_total()));
    }

    TKS_DEVICE void write(Partial whole, float moment, int ahead) const {
        const Distribution distribution(whole, inverse_temperature_, true);
        if (args_.logprobs)
            args_.logprobs[index_] = target_ == kIgnored ? 0 : distribution.log_probability(logit_);
        if (args_.ranks)
            args_.ranks[index_] = target_ < 0 ? 0 : 1 + ahead + (logit_ == -INFINITY ? target_ : 0);
        if (args_.entropies)
            args_.entropies[index_] =
                whole.sum == 0 ? 0 : fmaf(moment / whole.sum, -kLn2, logf(whole.sum));
    }

    const Args &args_;
    int64_t index_;
    FloatRow row_;
    int target_;
    float logit_, inverse_temperature_;
};

} // namespace

tks_status install_logprobs(Gpu &gpu, tks_kernels &kernels) {
    kernels.logprobs_workspace = Reduction<Logprobs>::workspace;
    kernels.logprobs = Reduction<Logprobs>::run;
    return load_kernel(gpu, reduction_kernel<Logprobs>);
}

} // namespace tks
