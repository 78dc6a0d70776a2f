// How a record keeps its scales and minimums. Pairs of floats are for a lane's two rows.
//
//     weight = outer() * inner(tile) * level - minimum
#pragma once

#include "cuda/weights/record.cuh"

namespace tks {

template <int kRecordTiles, int kTilesPerScale> struct ScaleDefaults {
    static constexpr int kTiles = kRecordTiles;
    static constexpr int kSpan = kTilesPerScale; // of inner(), which is 1 if it spans a step
    static constexpr bool kSplit = false;        // each half of a tile has a factor of its own

    TKS_DEVICE float2 outer() const { return {1, 1}; }
    TKS_DEVICE float2 inner(int tile) const { return {1, 1}; }
    // Multiplies small levels by their factors, if the products fit in bytes.
    TKS_DEVICE void fold(int tile, unsigned (&bytes)[4]) const {}
};

// An f16 for every one or two tiles.
template <int kSpan> struct HalfScales : ScaleDefaults<2, kSpan>, Section<kQuads, 2 / kSpan> {
    TKS_DEVICE float2 inner(int tile) const { return widen_halves(this->words[tile / kSpan]); }
    static TKS_DEVICE void pack(char *scales, const Groups &groups) {
        HalfScales::template store<16>(scales, groups.lane,
                                       [&](int n) { return groups.nth(n).scale_bits; });
    }
};

// An f32 for every two tiles.
struct FloatScales : ScaleDefaults<2, 2>, Section<kQuads, 2> {
    TKS_DEVICE float2 inner(int tile) const { return {F32::widen(words[0]), F32::widen(words[1])}; }
    static TKS_DEVICE void pack(char *scales, const Groups &groups) {
        store<32>(scales, groups.lane, [&](int n) { return F32::narrow(groups.nth(n).scale); });
    }
};

// A power of two for every tile.
struct ExponentScales : ScaleDefaults<2, 1>, Section<kQuads, 1> {
    TKS_DEVICE float2 inner(int tile) const {
        return {tks_mxfp4_scale(static_cast<int>(byte_of(words[0], 2 * tile))),
                tks_mxfp4_scale(static_cast<int>(byte_of(words[0], 2 * tile + 1)))};
    }
    static TKS_DEVICE void pack(char *scales, const Groups &groups) {
        store<8>(scales, groups.lane, [&](int n) { return groups.nth(n).scale_bits; });
    }
};

// An f16 for the whole step, over kDivisor.
template <int kSpan = kStepTiles, int kDivisor = 1>
struct StepScale : ScaleDefaults<kStepTiles, kSpan> {
    using Halves = Section<kQuads, 1>;
    static constexpr int kBytes = Halves::kBytes;
    Halves halves;

    TKS_DEVICE void load(const char *scales, int lane) { halves.load(scales, lane); }
    TKS_DEVICE float2 outer() const {
        const float2 scale = widen_halves(halves.words[0]);
        return {scale.x * (1.0f / kDivisor), scale.y * (1.0f / kDivisor)};
    }
    static TKS_DEVICE void pack(char *scales, const Groups &groups) {
        Halves::store<16>(scales, groups.lane, [&](int n) { return groups.nth(n).scale_bits; });
    }
};

// The same, followed by integer factors of kBits each.
template <class Base, int kOwners, int kFactors, int kBits> struct TwoLevels : Base {
    using Factors = Section<kOwners, kFactors * kBits / 32>;
    static constexpr int kBytes = Base::kBytes + Factors::kBytes;
    Factors factors;

    TKS_DEVICE void load(const char *scales, int lane) {
        Base::load(scales, lane), factors.load(scales + Base::kBytes, lane);
    }
    // A word with factor n in its byte n % 4. Nibbles fill the low halves of four bytes, then the
    // high halves, so that one mask serves four.
    TKS_DEVICE unsigned word_with(int n) const {
        if constexpr (kBits == 8) return factors.words[n / 4];
        return factors.words[n / 8] >> (n & 4) & 15 * kEachByte;
    }
    template <class Factor>
    static TKS_DEVICE void pack_with(char *scales, const Groups &groups, Factor factor) {
        Base::pack(scales, groups);
        Factors::template store<kBits>(scales + Base::kBytes, groups.lane, [&](int n) {
            return static_cast<unsigned>(
                factor(kBits == 8 ? n : n / 8 * 8 + n % 2 * 4 + n % 8 / 2));
        });
    }
};

// A factor from -32 to 63 for every tile.
struct ByteFactors : TwoLevels<StepScale<1>, kQuads, 16, 8> {
    static constexpr int kBias = 32;
    TKS_DEVICE float factor(int n) const { return byte_as_float(word_with(n), n % 4, kBias); }
    TKS_DEVICE float2 inner(int tile) const { return {factor(2 * tile), factor(2 * tile + 1)}; }
    static TKS_DEVICE void pack(char *scales, const Groups &groups) {
        pack_with(scales, groups, [&](int n) { return groups.nth(n).factors[0] + kBias; });
    }
};

// An odd factor from 1 to 31 for every tile.
template <int kDivisor> struct OddFactors : TwoLevels<StepScale<1, kDivisor>, kQuads, 16, 4> {
    TKS_DEVICE float factor(int n) const {
        return byte_as_float(this->word_with(n) * 2 + kEachByte, n % 4);
    }
    TKS_DEVICE float2 inner(int tile) const { return {factor(2 * tile), factor(2 * tile + 1)}; }
    static TKS_DEVICE void pack(char *scales, const Groups &groups) {
        OddFactors::pack_with(scales, groups, [&](int n) { return groups.nth(n).factors[0] / 2; });
    }
};

// A signed byte for every half of a tile.
struct SplitFactors : TwoLevels<StepScale<>, kQuads, 32, 8> {
    static constexpr bool kSplit = true;
    // For one of a tile's decoded words.
    TKS_DEVICE int factor(int tile, int word) const {
        return signed_byte_of(factors.words[tile], word);
    }
    static TKS_DEVICE void pack(char *scales, const Groups &groups) {
        pack_with(scales, groups, [&](int n) { return groups.of_word(n).factors[n / 2 % 2]; });
    }
};

// A factor for every half of a tile, and so for a pair of lanes, that is multiplied into the bytes.
//
// With a zero point, (code - 4) * factor is from -124 to 128. Its negation plus 128 is an unsigned
// byte, so one multiply-add does four with no carry between them.
template <int kBits, int kZero> struct FoldedFactors : TwoLevels<StepScale<>, 16, 16, kBits> {
    TKS_DEVICE float2 outer() const {
        const float2 scale = StepScale<>::outer();
        return kZero ? float2{-scale.x, -scale.y} : scale;
    }
    TKS_DEVICE void fold(int tile, unsigned (&bytes)[4]) const {
#pragma unroll
        for (int w = 0; w < 4; w++) {
            const int n = 2 * tile + w % 2;
            const auto factor = static_cast<unsigned>(signed_byte_of(this->word_with(n), n % 4));
            constexpr unsigned kSigns = 0x80 * kEachByte;
            if constexpr (kZero) {
                unsigned offset; // serves two words, unless the compiler sees through it
                asm("mad.lo.u32 %0, %1, %2, %3;"
                    : "=r"(offset)
                    : "r"(factor), "r"(0 - kZero * kEachByte), "r"(kSigns));
                bytes[w] = (bytes[w] * factor + offset) ^ kSigns;
            } else {
                bytes[w] *= factor;
            }
        }
    }
    static TKS_DEVICE void pack(char *scales, const Groups &groups) {
        FoldedFactors::pack_with(scales, groups, [&](int n) {
            return groups.nth(n).factors[groups.lane % 4 / 2] * (kZero ? -1 : 1);
        });
    }
};

// Minimums meet the activations' sums in a matrix product of their own, for which each lane of a
// quad loads those of one pair of tiles: minimum = outer() * inner(part). A part is a tile or half
// of one.
struct NoMinimums {
    static constexpr int kBytes = 0, kParts = 0;
    static TKS_DEVICE void pack(char *minimums, const Groups &groups) {}
};

// An f16 for every tile, which is added. A record is one pair of tiles.
struct HalfMinimums : Section<kQuads, 2> {
    static constexpr int kParts = 2;
    TKS_DEVICE float2 outer() const { return {-1, -1}; }
    TKS_DEVICE float2 inner(int part) const { return widen_halves(words[part]); }
    static TKS_DEVICE void pack(char *minimums, const Groups &groups) {
        store<16>(minimums, groups.lane, [&](int n) { return groups.nth(n).minimum_bits; });
    }
};

// An f16 for the step, and a byte for every tile or a nibble for every half.
template <int kPartsOfPair> struct FactorMinimums {
    using Halves = Section<kQuads, 1>;
    using Factors = Section<kWarp, 1>;
    static constexpr int kBytes = Halves::kBytes + Factors::kBytes;
    static constexpr int kParts = kPartsOfPair, kBits = 16 / kParts;
    Halves halves;
    Factors factors;

    TKS_DEVICE void load(const char *minimums, int lane) {
        halves.load(minimums, lane), factors.load(minimums + Halves::kBytes, lane);
    }
    TKS_DEVICE float2 outer() const { return widen_halves(halves.words[0]); }
    TKS_DEVICE float2 inner(int part) const {
        const unsigned word = factors.words[0];
        if constexpr (kBits == 8)
            return {byte_as_float(word, 2 * part), byte_as_float(word, 2 * part + 1)};
        return {byte_as_float(word & 15 * kEachByte, part),
                byte_as_float(word >> 4 & 15 * kEachByte, part)};
    }
    static TKS_DEVICE void pack(char *minimums, const Groups &groups) {
        Halves::store<16>(minimums, groups.lane, [&](int n) { return groups.nth(n).minimum_bits; });
        Factors::store<kBits>(minimums + Halves::kBytes, groups.lane, [&](int n) {
            constexpr int kPerTile = kParts / 2;
            const int part = n / 2, tile = groups.lane % 4 * 2 + part / kPerTile;
            return static_cast<unsigned>(groups.at(tile, n % 2).min_factors[part % kPerTile]);
        });
    }
};

} // namespace tks
