// What the norm and the rotary embedding share. A team of threads holds a row, or a head: a power of
// two up to a warp, or else whole warps.
#pragma once

#include "cuda/pieces.cuh"

namespace tks {

TKS_DEVICE float sum_of_squares(const Piece &x) {
    float sum = x[0] * x[0];
#pragma unroll
    for (int i = 1; i < kPiece; i++) sum = fmaf(x[i], x[i], sum);
    return sum;
}

// Every thread of the block calls this, and gets its team's sum, always added in the same order.
// `partials` has a float for each warp, and serves one call. The team starts at `first_warp`.
TKS_DEVICE float team_sum(float value, int team_threads, int first_warp, float *partials) {
    value = lanes_sum(value, team_threads);
    if (team_threads <= kWarp) return value;
    if (lane_id() == 0) partials[warp_id()] = value;
    __syncthreads();
    const int warps = team_threads / kWarp, mine = lane_id() & ((1 << ceil_log2(warps)) - 1);
    return lanes_sum(mine < warps ? partials[first_warp + mine] : 0, warps);
}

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
