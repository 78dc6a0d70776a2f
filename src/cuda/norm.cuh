// What the norm and the rotary embedding share. A team of threads holds a row, or a head: a power
// of two up to a warp, or else whole warps.
#pragma once

#include "cuda/pieces.cuh"

namespace tks {

TKS_DEVICE float sum_of_squares(const Piece &x) {
    float sum = x[0] * x[0];
#pragma unroll
    for (int i = 1; i < kPiece; i++) sum = fmaf(x[i], x[i], sum);
    return sum;
}

// A team's shared memory for one sum.
struct alignas(16) Partials {
    float of_runs[kWarp];
};

// Adds up a value for each piece, of which a thread has kCount: n * team_threads + its own number.
// Each run of 32 pieces is added up, and then the runs, in trees that depend on the pieces' numbers
// alone. So from a warp up, the team's size changes no bit.
//
// Make it ahead of the wait, since it works out its addresses at once.
template <int kCount> class TeamSum {
    static_assert(kCount <= 2);

  public:
    TKS_DEVICE TeamSum(Partials &partials, int team_threads, int member) : threads_(team_threads) {
        if (threads_ > kWarp && member >= kCount * (threads_ / kWarp) && member < kWarp)
            partials.of_runs[member] = 0;
        own_ = pinned(shared_address(partials.of_runs + member / kWarp));
        four_ = pinned(shared_address(partials.of_runs + lane_id() % 8 * 4));
    }

    // Every thread of the block calls this, and gets its team's sum.
    TKS_DEVICE float operator()(float (&values)[kCount]) const {
        const auto joined = [&] {
            return kCount == 1 ? values[0] : values[0] + values[kCount - 1];
        };
        if (threads_ < kWarp) return lanes_sum(joined(), threads_);
#pragma unroll
        for (float &value : values) value = lanes_sum(value);
        if (threads_ == kWarp) return joined();
#pragma unroll
        for (int n = 0; n < kCount; n++)
            if (lane_id() == 0)
                asm volatile("st.shared.f32 [%0], %1;" ::"r"(own_ + n * (threads_ / kWarp) * 4),
                             "f"(values[n])
                             : "memory");
        __syncthreads();
        float4 v;
        asm volatile("ld.shared.v4.f32 {%0, %1, %2, %3}, [%4];"
                     : "=f"(v.x), "=f"(v.y), "=f"(v.z), "=f"(v.w)
                     : "r"(four_)
                     : "memory");
        return lanes_sum((v.x + v.y) + (v.z + v.w), 8);
    }

  private:
    const int threads_;
    unsigned own_, four_;
};

// NaN if the squares are not finite.
TKS_DEVICE float inverse_rms(float squares, float inverse_width, float epsilon) {
    return fmaf(squares, 0, rsqrtf(fmaf(squares, inverse_width, epsilon)));
}

// x = x * inverse * (weight + offset). Without a weight, `raw` holds zeros and the offset is 1.
TKS_DEVICE void scale_piece(Piece &x, float inverse, const RawPiece &raw, tks_type type,
                            float offset) {
    Piece weight;
    raw.widen(type, weight);
#pragma unroll
    for (int i = 0; i < kPiece; i++) x[i] = x[i] * inverse * (weight[i] + offset);
}

} // namespace tks
