// Prepares activations for the product. A warp takes one step of one token, and each lane the eight
// columns that it would have of tile lane / 4.
#pragma once

#include <cfloat>

#include "cuda/weights/record.cuh"

namespace tks {

struct Activations {
    const char *x;
    int64_t stride; // in bytes
    int width, row_bytes, tile_bytes;
    int tokens, token_bits; // of a pass: tokens <= 2^token_bits
    int aligned_width;      // how much of every row wide loads can take
    tks_type type;
    bool is_quantized; // a third test of the type would compile to a slow jump table

    Activations() = default;
    Activations(const void *first, tks_type x_type, int64_t x_stride, int64_t x_width, int count)
        : x(static_cast<const char *>(first)), stride(x_stride * tks_stride_unit(x_type)),
          width(static_cast<int>(x_width)),
          row_bytes(
              static_cast<int>(tks_dense_source(x_type, x_width, nullptr, nullptr).row_bytes)),
          tile_bytes(
              static_cast<int>(tks_dense_source(x_type, kTileWidth, nullptr, nullptr).row_bytes)),
          tokens(count), token_bits(ceil_log2(count)), type(x_type),
          is_quantized(x_type == TKS_Q8_0) {
        const int64_t alignment = type == TKS_Q8_0 ? 2 : 4 * tks_element_bytes(type);
        const bool is_aligned = (reinterpret_cast<int64_t>(first) | stride) % alignment == 0;
        aligned_width = is_aligned ? width / 4 * 4 : 0;
    }
    int steps() const { return ceil_div(width, kStepWidth); }
};

// A lane's eight, as loaded.
struct RawActivations {
    uint4
        halves[2]; // 16-bit elements fill x and y. Q8_0 has two codes in each, and its scale in z.
};

// Four elements, at any alignment. Columns past the width are zeros.
TKS_DEVICE uint4 fetch_slowly(const Activations &from, const char *row, int column) {
    if (from.is_quantized) {
        if (column >= from.width) return {};
        const auto *block =
            reinterpret_cast<const uint8_t *>(row) + column / TKS_GROUP * TKS_Q8_0_BYTES;
        const uint8_t *codes = block + 2 + column % TKS_GROUP;
        return {tks_read_u16(codes), tks_read_u16(codes + 2), tks_read_u16(block), 0};
    }
    uint4 v = {};
#pragma unroll 1
    for (int i = min(column + 3, from.width - 1); i >= column; i--) {
        if (from.type == TKS_F32)
            v = {reinterpret_cast<const unsigned *>(row)[i], v.x, v.y, v.z};
        else
            v = {v.x << 16 | reinterpret_cast<const uint16_t *>(row)[i], v.y << 16 | v.x >> 16, 0,
                 0};
    }
    return v;
}

// Waits for the kernel ahead, but only once the addresses are ready.
template <Release kRelease = Release::kAtOnce>
TKS_DEVICE RawActivations fetch_activations(const Activations &from, int64_t token, int step,
                                            bool split) {
    const char *row = from.x + token * from.stride;
    const int tile = step * kStepTiles + lane_id() / 4, apart = split ? 16 : 4;
    const int within = first_column(lane_id(), 0, split), column = tile * kTileWidth + within;
    const int element_bytes = from.tile_bytes >> 5;
    const char *at = pinned(row + (tile * from.tile_bytes + within * element_bytes));
    __builtin_assume(__isGlobal(at));
    await_predecessor<kRelease>();
    RawActivations raw = {};
    if (column + apart >= from.aligned_width) {
#pragma unroll 1
        for (int half = 0; half < 2; half++)
            raw = {{raw.halves[1], fetch_slowly(from, row, column + half * apart)}};
    } else if (from.type == TKS_F32) {
        const auto *fours = reinterpret_cast<const uint4 *>(at);
        raw = {{fours[0], fours[apart / 4]}};
    } else if (from.is_quantized) {
        const auto *pairs = reinterpret_cast<const uint16_t *>(at) + 1; // past the scale
        raw = {{{pairs[0], pairs[1], pairs[-1 - within / 2], 0},
                {pairs[apart / 2], pairs[apart / 2 + 1], 0, 0}}};
    } else {
        const auto *fours = reinterpret_cast<const uint2 *>(at);
        const uint2 first = fours[0], second = fours[apart / 4];
        raw = {{{first.x, first.y, 0, 0}, {second.x, second.y, 0, 0}}};
    }
    return raw;
}

// Returns the bits of the largest magnitude, among which NaN ranks above infinity.
TKS_DEVICE unsigned widen_activations(const RawActivations &raw, tks_type type, float (&x)[8]) {
    const uint4 first = raw.halves[0], second = raw.halves[1];
    const unsigned words[] = {first.x,  first.y,  first.z,  first.w,
                              second.x, second.y, second.z, second.w};
#pragma unroll
    for (int i = 0; i < 8; i++) x[i] = F32::widen(words[i]);
    if (type != TKS_F32) {
        const uint4 narrow = {first.x, first.y, second.x, second.y};
        BF16::unpack(narrow, x);
        if (type == TKS_F16) F16::unpack(narrow, x);
    }
    float largest[4];
#pragma unroll
    for (int i = 0; i < 4; i++) largest[i] = larger_or_nan(fabsf(x[i]), fabsf(x[i + 4]));
    return __float_as_uint(larger_or_nan(larger_or_nan(largest[0], largest[1]),
                                         larger_or_nan(largest[2], largest[3])));
}

// A lane's share of a Q8_0 block.
struct QuantizedLane {
    uint2 codes;
    unsigned scale_bits;
};

TKS_DEVICE QuantizedLane quantize_lane(const RawActivations &raw, tks_type type) {
    float x[8];
    unsigned largest = widen_activations(raw, type, x);
    largest = max(largest, __shfl_xor_sync(kAllLanes, largest, 1));
    largest = max(largest, __shfl_xor_sync(kAllLanes, largest, 2));
    const float scale = __uint_as_float(largest) / 127, reciprocal = __frcp_rn(scale);
    const bool is_valid = scale < 65520; // the least that rounds to f16's infinity
    const float inverse = is_valid && reciprocal <= FLT_MAX ? reciprocal : 0;
    unsigned codes[8];
#pragma unroll
    for (int i = 0; i < 8; i++) { // NaN converts to 0
        const float unit = x[i] * inverse;
        codes[i] = static_cast<unsigned>(__float2int_rz(__fadd_rz(unit, copysignf(0.5f, unit))));
    }
    const auto join = [&](int i) {
        return permute(permute(codes[i], codes[i + 1], 0x40),
                       permute(codes[i + 2], codes[i + 3], 0x40), 0x5410);
    };
    return {{join(0), join(4)}, is_valid ? F16::narrow(scale) : unsigned{TKS_NAN_SCALE}};
}

// One token's step on the Q8_0 path.
struct alignas(16) QuantizedStep {
    uint2 codes[kStepTiles / 2][4][2]; // [pair of tiles][lane of a quad][tile of the pair]
    float sums[kStepTiles][2];         // of each half of a tile, scaled
    float scales[kStepTiles];

    TKS_DEVICE void prepare(const RawActivations &raw, const Activations &from) {
        const uint4 first = raw.halves[0], second = raw.halves[1];
        const QuantizedLane mine =
            from.is_quantized
                ? QuantizedLane{{first.x | first.y << 16, second.x | second.y << 16}, first.z}
                : quantize_lane(raw, from.type);
        const int tile = lane_id() / 4, place = lane_id() % 4;
        codes[tile / 2][place][tile % 2] = mine.codes;
        const float stated = F16::widen(mine.scale_bits);
        const float scale = fmaf(stated, 0, stated); // an infinite one becomes NaN
        constexpr int kOnes = kEachByte;
        int sum = __dp4a(static_cast<int>(mine.codes.x), kOnes,
                         __dp4a(static_cast<int>(mine.codes.y), kOnes, 0));
        sum += __shfl_xor_sync(kAllLanes, sum, 1);
        if (place % 2 == 0) sums[tile][place / 2] = static_cast<float>(sum) * scale;
        if (place == 0) scales[tile] = scale;
    }
};

// One token's step on the float path: f16, after a power of two has brought the largest magnitude
// to just under 2^15. A scale for each step needs no pass over the whole token.
struct alignas(16) FloatStep {
    uint4 halves[kStepTiles][4]; // [tile][lane of a quad], in paired_order()
    float sums[kStepTiles][2];   // of each half of a tile, as rounded
    float scale;

    TKS_DEVICE void prepare(const RawActivations &raw, const Activations &from) {
        float x[8];
        const unsigned largest = __reduce_max_sync(kAllLanes, widen_activations(raw, from.type, x));
        const int exponent = max(static_cast<int>(largest >> 23), 15); // keeps both powers normal
        const float up = __int_as_float((127 + 127 + 14 - exponent) << 23);
#pragma unroll
        for (float &value : x) value *= up;
        const uint4 rounded = F16::pack({x[0], x[2], x[1], x[3], x[4], x[6], x[5], x[7]});
        halves[lane_id() / 4][lane_id() % 4] = rounded;
        F16::unpack(rounded, x);
        float sum = ((x[0] + x[1]) + (x[2] + x[3])) + ((x[4] + x[5]) + (x[6] + x[7]));
        sum += __shfl_xor_sync(kAllLanes, sum, 1);
        if (lane_id() % 2 == 0) sums[lane_id() / 4][lane_id() % 4 / 2] = sum;
        if (lane_id() == 0) scale = exponent == 255 ? NAN : __int_as_float((exponent - 14) << 23);
    }
};

// Starts a line of the activations on its way to L2, ahead of the weights that will crowd the
// memory. This reads nothing, so it may come before await_predecessor().
TKS_DEVICE void prefetch_activations(const Activations &from, int thread) {
    constexpr int kLineBytes = 128;
    const int line = thread >> from.token_bits, token = thread - (line << from.token_bits);
    if (token < from.tokens && line * kLineBytes < from.row_bytes)
        prefetch(from.x + token * from.stride + line * kLineBytes);
}

// Fills prepared[step * tokens + token]. This warp is number `warp` of `warps`.
template <class Step>
TKS_DEVICE void prepare_steps(const Activations &from, bool split, Step *prepared, int warp,
                              int warps) {
#pragma unroll 1
    for (int n = warp; (n >> from.token_bits) * kStepWidth < from.width; n += warps) {
        const int step = n >> from.token_bits, token = n - (step << from.token_bits);
        if (token < from.tokens)
            prepared[step * from.tokens + token].prepare(
                fetch_activations(from, token, step, split), from);
    }
}

} // namespace tks
