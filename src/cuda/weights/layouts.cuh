// A layout is a kind of codes, of scales and of minimums. This file gives each type its layout.
//
// A matrix is its strips of 16 rows in order, and a strip is its records in order. Rows and columns
// that fill up the last strip and record have scales of 0.
#pragma once

#include "core/weights.h"
#include "cuda/weights/codes.cuh"
#include "cuda/weights/scales.cuh"

namespace tks {

// An object is one lane's share of a record.
template <class CodeKind, class ScaleKind, class MinimumKind = NoMinimums> struct Blocks {
    using Codes = CodeKind;
    using Scales = ScaleKind;
    using Minimums = MinimumKind;
    static constexpr bool kIsFloat = false, kSplit = Scales::kSplit;
    static constexpr int kTiles = Scales::kTiles, kTableWords = Codes::kTableWords;
    static constexpr int kMinimumsAt = Codes::kBytes + Scales::kBytes;
    static constexpr int kBytes = kMinimumsAt + Minimums::kBytes;
    Codes codes;
    Scales scales;

    TKS_DEVICE void load(const char *record, int lane) {
        codes.load(record, lane), scales.load(record + Codes::kBytes, lane);
    }
    TKS_DEVICE void decode(int tile, const unsigned *table, unsigned (&bytes)[4]) const {
        codes.decode(tile, table, bytes);
        scales.fold(tile, bytes);
    }
    // The minimums of a pair of tiles, counted from a record's first, for this lane's rows.
    static TKS_DEVICE Minimums minimums(const char *record, int lane, int pair) {
        Minimums loaded;
        loaded.load(record + (kTiles == 2 ? pair * kBytes : 0) + kMinimumsAt, lane / 4 * 4 + pair);
        return loaded;
    }
    static TKS_DEVICE void pack(char *record, const Groups &groups) {
        Codes::pack(record, groups);
        Scales::pack(record + Codes::kBytes, groups);
        Minimums::pack(record + kMinimumsAt, groups);
    }
};

// Elements of a float type, in the order of the tensor cores' operands.
template <class Element> struct Floats : Section<kWarp, 8 * sizeof(typename Element::Bits)> {
    using E = Element;
    using Minimums = NoMinimums;
    static constexpr bool kIsFloat = true, kSplit = false;
    static constexpr int kTiles = 2, kTableWords = 0;
    static constexpr int kBits = 8 * sizeof(typename E::Bits), kPerWord = 32 / kBits;

    // `place` counts the lane's columns through the record, in paired_order().
    TKS_DEVICE float weight(int place, int side) const {
        const unsigned word = this->words[place / kPerWord * 2 + side];
        return E::widen(word >> place % kPerWord * kBits);
    }
    // element(row, column) gives the bits at that place in the record.
    template <class Source> static TKS_DEVICE void pack(char *record, int lane, Source element) {
        Floats::template store<kBits>(record, lane, [&](int n) {
            const int word = n / kPerWord,
                      column = paired_order(word / 2 * kPerWord + n % kPerWord);
            return element(lane / 4 + word % 2 * kQuads,
                           column / 8 * kTileWidth + lane % 4 * 8 + column % 8);
        });
    }
};

// Type numbers are GGUF's, which has none for Q2_0 with f32 scales.
constexpr tks_type kPlanes = -1;

inline tks_type layout_of(const tks_weights &weights) {
    return weights.has_f32_scales ? kPlanes : weights.type;
}

constexpr tks_type kLayouts[] = {
    kPlanes,    TKS_Q2_0,   TKS_TQ2_0, TKS_Q4_0, TKS_Q4_1, TKS_Q5_0,  TKS_Q5_1,    TKS_Q8_0,
    TKS_Q2_K,   TKS_Q3_K,   TKS_Q4_K,  TKS_Q5_K, TKS_Q6_K, TKS_IQ1_S, TKS_IQ2_XXS, TKS_IQ3_XXS,
    TKS_IQ4_NL, TKS_IQ4_XS, TKS_MXFP4, TKS_F16,  TKS_BF16, TKS_F32};

template <class Layout> struct Tag { using Type = Layout; };

// Calls action(Tag<Layout>{}), on the host or the device.
#pragma nv_exec_check_disable
template <class Action> __host__ __device__ auto with_layout(tks_type layout, Action action) {
    constexpr Coding kSigned = Coding::kSigned, kNegated = Coding::kNegated;
    constexpr Coding kUnsigned = Coding::kUnsigned, kPlain = Coding::kPlain;
    switch (layout) {
    case kPlanes:
        return action(Tag<Blocks<Integers<2, kNegated, 2>, FloatScales>>{});
    case TKS_Q2_0:
        return action(Tag<Blocks<Integers<2, kNegated, 2>, HalfScales<2>>>{});
    case TKS_TQ1_0:
    case TKS_TQ2_0:
        return action(Tag<Blocks<Integers<8, kNegated, 2>, StepScale<>>>{});
    case TKS_Q4_0:
        return action(Tag<Blocks<Integers<2, kSigned, 4>, HalfScales<1>>>{});
    case TKS_Q4_1:
        return action(Tag<Blocks<Integers<2, kUnsigned, 4>, HalfScales<1>, HalfMinimums>>{});
    case TKS_Q5_0:
        return action(Tag<Blocks<Integers<2, kSigned, 4, 1>, HalfScales<1>>>{});
    case TKS_Q5_1:
        return action(Tag<Blocks<Integers<2, kUnsigned, 4, 1>, HalfScales<1>, HalfMinimums>>{});
    case TKS_Q8_0:
        return action(Tag<Blocks<Integers<2, kSigned, 8>, HalfScales<1>>>{});
    case TKS_Q2_K:
        return action(
            Tag<Blocks<Integers<8, kPlain, 2>, FoldedFactors<4, 0>, FactorMinimums<4>>>{});
    case TKS_Q3_K:
        return action(Tag<Blocks<Triples, FoldedFactors<8, 4>>>{});
    case TKS_Q4_K:
        return action(Tag<Blocks<Integers<8, kUnsigned, 4>, ByteFactors, FactorMinimums<2>>>{});
    case TKS_Q5_K:
        return action(Tag<Blocks<Integers<8, kUnsigned, 4, 1>, ByteFactors, FactorMinimums<2>>>{});
    case TKS_Q6_K:
        return action(Tag<Blocks<Integers<8, kSigned, 4, 2>, SplitFactors>>{});
    case TKS_IQ1_S:
        return action(Tag<Blocks<TernaryVectors, OddFactors<8>>>{});
    case TKS_IQ2_XXS:
        return action(Tag<Blocks<SignedVectors<8>, OddFactors<8>>>{});
    case TKS_IQ3_XXS:
        return action(Tag<Blocks<SignedVectors<4>, OddFactors<4>>>{});
    case TKS_IQ4_NL:
        return action(Tag<Blocks<Indices<2, TKS_IQ4_NL>, HalfScales<1>>>{});
    case TKS_IQ4_XS:
        return action(Tag<Blocks<Indices<8, TKS_IQ4_NL>, ByteFactors>>{});
    case TKS_MXFP4:
        return action(Tag<Blocks<Indices<2, TKS_MXFP4>, ExponentScales>>{});
    case TKS_F16:
        return action(Tag<Floats<F16>>{});
    case TKS_BF16:
        return action(Tag<Floats<BF16>>{});
    default:
        return action(Tag<Floats<F32>>{});
    }
}

// The measures of a packed matrix.
struct Packing {
    int record_width, record_bytes;
    int records; // in a strip
    int strips;

    explicit Packing(const tks_weights &weights) {
        with_layout(layout_of(weights), [&](auto tag) {
            using Layout = typename decltype(tag)::Type;
            record_width = Layout::kTiles * kTileWidth, record_bytes = Layout::kBytes;
        });
        records = ceil_div(static_cast<int>(weights.width), record_width);
        strips = static_cast<int>(ceil_div<int64_t>(weights.rows, kTileRows));
    }
    __host__ __device__ int strip_bytes() const { return records * record_bytes; }
};

// By a block: takes a codebook to shared memory in two moves, so that other work fits between them.
template <class Layout, int kThreads> class TableLoad {
    static constexpr int kWords = Layout::kTableWords, kEach = ceil_div(kWords, kThreads);

  public:
    TKS_DEVICE TableLoad() {
        if constexpr (kWords > 0) {
#pragma unroll
            for (int i = 0; i < kEach; i++)
                entries_[i] = Layout::Codes::table_entry((i * kThreads + thread_id()) % kWords);
        }
    }
    // A barrier must follow.
    TKS_DEVICE void store(unsigned *table) const {
        if constexpr (kWords > 0) {
#pragma unroll
            for (int i = 0; i < kEach; i++)
                if (const int index = i * kThreads + thread_id(); index < kWords)
                    table[index] = Layout::Codes::table_word(index, entries_[i]);
        }
    }

  private:
    unsigned entries_[kEach + 1];
};

} // namespace tks
