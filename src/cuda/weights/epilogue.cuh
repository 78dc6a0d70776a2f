// From a round's sums to the outputs: the slices are added up, then come bias, gate and residual.
#pragma once

#include "cuda/weights/float_rows.cuh"
#include "cuda/weights/product.cuh"
#include "cuda/weights/stream.cuh"

namespace tks {

struct Epilogue {
    void *y;
    const void *residual;
    const float *bias, *gate_bias;
    int64_t y_stride, residual_stride;
    unsigned rows;
    tks_type y_type;
    tks_gate_function gate_function;
};

// (1 + tanh(u)) / 2 is the sigmoid of 2u.
TKS_DEVICE float open_gate(tks_gate_function function, float g) {
    constexpr float kSqrt8OverPi = 1.5957691216f;
    const float u = function == TKS_GATE_SILU ? g : kSqrt8OverPi * g * fmaf(0.044715f * g, g, 1);
    return g * sigmoid(u);
}

// A lane's two rows of the output, or of an array like it.
struct RowPair {
    unsigned upper;
    bool has_upper, has_lower;

    TKS_DEVICE float2 load(const void *array, tks_type type, int64_t offset) const {
        if (!array) return {};
        return {has_upper ? load_float(array, type, offset + upper) : 0,
                has_lower ? load_float(array, type, offset + upper + kQuads) : 0};
    }
    TKS_DEVICE void store(void *array, tks_type type, int64_t offset, float2 values) const {
        if (type == TKS_F32) {
            float *at = static_cast<float *>(array) + offset + upper;
            if (has_upper) at[0] = values.x;
            if (has_lower) at[kQuads] = values.y;
        } else {
            const unsigned bits = type == TKS_F16 ? F16Word::join(values.x, values.y)
                                                  : BF16Word::join(values.x, values.y);
            uint16_t *at = static_cast<uint16_t *>(array) + offset + upper;
            if (has_upper) at[0] = static_cast<uint16_t>(bits);
            if (has_lower) at[kQuads] = static_cast<uint16_t>(bits >> 16);
        }
    }
};

// Neighbouring tokens' sums for a lane's two rows, over the slices in order.
template <class Seats, int kTokens>
TKS_DEVICE void add_slices(const float2 *first, int slices, float2 (&totals)[kTokens]) {
#pragma unroll
    for (float2 &total : totals) total = {};
    const auto add = [&](int slice) {
#pragma unroll
        for (int n = 0; n < kTokens; n++) {
            const float2 part = first[(slice * Seats::kPerLane + n) * kWarp];
            totals[n].x += part.x, totals[n].y += part.y;
        }
    };
    int slice = 0;
#pragma unroll 1
    for (; slice + 8 <= slices; slice += 8) {
#pragma unroll
        for (int i = 0; i < 8; i++) add(slice + i);
    }
#pragma unroll 1
    for (; slice < slices; slice++) add(slice);
}

template <class Seats> TKS_DEVICE float2 add_slices(const float2 *first, int slices) {
    float2 total[1];
    add_slices<Seats>(first, slices, total);
    return total[0];
}

// Waits for the round's sums, and writes the outputs. A lane takes rows and a token like those that
// it multiplied, and loads what is added to them ahead of the barrier. The last warps go first, as
// a narrow matrix leaves them idle.
template <class Seats>
TKS_DEVICE void finish_round(const Epilogue &e, const Share &share, int tokens, const float2 *sums,
                             int first_strip, int strips, int warp) {
    const int matrix_sums = share.slices * Seats::kPerLane * kWarp;
    const int first = kMatvecWarps - 1 - warp, count = strips * Seats::kPerLane;
#pragma unroll 1
    for (int n = first; n == first || n < count; n += kMatvecWarps) {
        const int strip = n / Seats::kPerLane, result = n % Seats::kPerLane;
        const int token = Seats::got(result / Seats::kPerSet, result % Seats::kPerSet);
        RowPair rows = {};
        float2 bias = {}, gate_bias = {}, residual = {};
        if (n < count) {
            const unsigned row =
                static_cast<unsigned>(first_strip + strip) * kTileRows + lane_id() / 4;
            rows = {row, token < tokens && row < e.rows, token < tokens && row + kQuads < e.rows};
            bias = rows.load(e.bias, TKS_F32, 0), gate_bias = rows.load(e.gate_bias, TKS_F32, 0);
            residual = rows.load(e.residual, e.y_type, token * e.residual_stride);
        }
        if (n == first) __syncthreads();
        if (n >= count) break;
        const float2 *mine =
            sums + (strip << share.gated) * matrix_sums + result * kWarp + lane_id();
        float2 y = add_slices<Seats>(mine, share.slices);
        y = {y.x + bias.x, y.y + bias.y};
        if (share.gated) {
            const float2 gate = add_slices<Seats>(mine + matrix_sums, share.slices);
            y.x *= open_gate(e.gate_function, gate.x + gate_bias.x);
            y.y *= open_gate(e.gate_function, gate.y + gate_bias.y);
        }
        rows.store(e.y, e.y_type, token * e.y_stride, {y.x + residual.x, y.y + residual.y});
    }
}

} // namespace tks
