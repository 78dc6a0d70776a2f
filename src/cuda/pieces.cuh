// Pieces of eight neighbouring elements, in a type that is known only at run time. Fetching and
// widening are apart, so that all of a thread's loads are under way before it waits for the first.
#pragma once

#include "cuda/weights/activations.cuh"
#include "cuda/weights/float_rows.cuh"

namespace tks {

constexpr int kPiece = 8;
using Piece = float[kPiece];

// Whether all pieces start at a multiple of 16 bytes. `strides` is the OR of the array's, in bytes.
inline bool is_in_vectors(const void *array, int64_t strides) {
    return !array || (reinterpret_cast<int64_t>(array) | strides) % kVectorBytes == 0;
}

class RawPiece {
  public:
    // The first `count` elements, and zeros. In vectors, `count` is not between 0 and 8.
    template <bool kInVectors> TKS_DEVICE void fetch(const char *at, tks_type type, int count) {
        first_ = second_ = {};
        if constexpr (kInVectors) {
            const auto *vectors = reinterpret_cast<const uint4 *>(at);
            if (count > 0) first_ = load_vector(vectors);
            if (count > 0 && type == TKS_F32) second_ = load_vector(vectors + 1);
        } else if (type == TKS_F32) {
            const auto word = [&](int i) {
                return i < count ? reinterpret_cast<const unsigned *>(at)[i] : 0;
            };
            first_ = {word(0), word(1), word(2), word(3)};
            second_ = {word(4), word(5), word(6), word(7)};
        } else {
            const auto half = [&](int i) -> unsigned {
                return i < count ? reinterpret_cast<const uint16_t *>(at)[i] : 0;
            };
            const auto pair = [&](int i) { return half(i) | half(i + 1) << 16; };
            first_ = {pair(0), pair(2), pair(4), pair(6)};
        }
    }

    TKS_DEVICE void widen(tks_type type, Piece &x) const {
        const unsigned words[] = {first_.x,  first_.y,  first_.z,  first_.w,
                                  second_.x, second_.y, second_.z, second_.w};
#pragma unroll
        for (int i = 0; i < kPiece; i++) x[i] = F32::widen(words[i]);
        if (type == TKS_F32) return;
        if (type == TKS_F16)
            F16::unpack(first_, x);
        else
            BF16::unpack(first_, x);
    }

  private:
    uint4 first_, second_;
};

// To the values that a float type holds.
TKS_DEVICE void round_piece(tks_type type, Piece &x) {
    if (type == TKS_F32) return;
    if (type == TKS_F16)
        F16::unpack(F16::pack(x), x);
    else
        BF16::unpack(BF16::pack(x), x);
}

// The first `count` elements, as a float type.
template <bool kInVectors>
TKS_DEVICE void store_piece(char *at, tks_type type, int count, const Piece &x) {
    if constexpr (kInVectors) {
        auto *vectors = reinterpret_cast<uint4 *>(at);
        if (count <= 0) return;
        if (type == TKS_F32) {
            store_vector(vectors, F32::pack({x[0], x[1], x[2], x[3]}));
            store_vector(vectors + 1, F32::pack({x[4], x[5], x[6], x[7]}));
        } else {
            store_vector(vectors, type == TKS_F16 ? F16::pack(x) : BF16::pack(x));
        }
    } else {
#pragma unroll
        for (int i = 0; i < kPiece; i++)
            if (i < count) store_float(at, type, i, x[i]);
    }
}

// Where a piece's codes go in a row of Q8_0.
TKS_DEVICE int codes_offset(int column) {
    return column / TKS_GROUP * TKS_Q8_0_BYTES + 2 + column % TKS_GROUP;
}

// By each of the four neighbouring lanes that hold a block, at any address.
TKS_DEVICE void store_quantized(char *codes, const QuantizedLane &mine) {
    __builtin_assume(__isGlobal(codes));
    const bool is_first = lane_id() % 4 == 0;
    const uint64_t bytes = uint64_t{mine.codes.y} << 32 | mine.codes.x;
    if (reinterpret_cast<uintptr_t>(codes) % 2 == 0) {
        auto *pairs = reinterpret_cast<uint16_t *>(codes);
        if (is_first) pairs[-1] = static_cast<uint16_t>(mine.scale_bits);
#pragma unroll
        for (int i = 0; i < kPiece / 2; i++) pairs[i] = static_cast<uint16_t>(bytes >> 16 * i);
        return;
    }
    if (is_first)
        codes[-2] = static_cast<char>(mine.scale_bits),
        codes[-1] = static_cast<char>(mine.scale_bits >> 8);
#pragma unroll 1
    for (int i = 0; i < kPiece; i++) codes[i] = static_cast<char>(bytes >> 8 * i);
}

// All lanes call this together. `codes` is null for those that write nothing.
TKS_DEVICE void quantize_piece(char *codes, const Piece &x) {
    const RawActivations raw = {
        {F32::pack({x[0], x[1], x[2], x[3]}), F32::pack({x[4], x[5], x[6], x[7]})}};
    const QuantizedLane mine = quantize_lane(raw, TKS_F32);
    if (codes) store_quantized(codes, mine);
}

} // namespace tks
