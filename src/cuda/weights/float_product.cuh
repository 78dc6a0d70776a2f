// A step on the float path. Codes become f16 exactly, and their scales are applied to the f32
// results, so no weight is rounded.
#pragma once

#include <type_traits>

#include "cuda/weights/product.cuh"

namespace tks {

template <class Layout, int kCapacity> class FloatProduct : public Product<Layout, kCapacity> {
    using Base = Product<Layout, kCapacity>;
    using Base::kSets, Base::sums_;
    using Seats = typename Base::Seats;

  public:
    using Step = FloatStep;

    // step_of(column) points to the activations of any column, even one with no token.
    template <class StepOf> TKS_DEVICE void load(StepOf step_of) {
#pragma unroll
        for (int set = 0; set < kSets; set++) {
            const Step &fed = *step_of(Seats::fed(set));
#pragma unroll
            for (int tile = 0; tile < kStepTiles; tile++) {
                const uint4 v = fed.halves[tile][lane_id() % 4];
                halves_[set][tile][0] = {v.x, v.y}, halves_[set][tile][1] = {v.z, v.w};
            }
            this->load_totals(set, fed.sums);
#pragma unroll
            for (int c = 0; c < Seats::kPerSet; c++)
                scales_[set][c] = step_of(Seats::got(set, c))->scale;
        }
    }

    TKS_DEVICE void add(const Layout &record, int first_tile, const unsigned *table,
                        const char *step) {
        if constexpr (Layout::kIsFloat) {
#pragma unroll
            for (int half = 0; half < 2 * Layout::kTiles; half++)
                add_floats(record, half, first_tile + half / 2);
        } else {
            add_codes(record, first_tile, table);
            if (first_tile + Layout::kTiles == kStepTiles)
                this->close(record, step,
                            Layout::Codes::kUnit * (256 >> Layout::Codes::kFieldBits));
        }
    }

    TKS_DEVICE float2 result(int set, int c, float2 before) const {
        return {fmaf(sums_[set][c], scales_[set][c], before.x),
                fmaf(sums_[set][c + 2], scales_[set][c], before.y)};
    }

  private:
    // The fields at bit `place` of two of a word's bytes, as f16. They stay where they are, in the
    // mantissa of the power of two for which that bit is worth 1.
    static TKS_DEVICE unsigned as_halves(unsigned word, int place, int pair) {
        constexpr int kBits = Layout::Codes::kFieldBits;
        constexpr unsigned kBoth = 0x10001, kSign = Layout::Codes::kSigned ? 1 << (kBits - 1) : 0;
        const unsigned offset = ((15 + 10 - place) << 10 | kSign << place) * kBoth;
        const unsigned raised =
            mask_and_flip(word >> 8 * pair, (((1 << kBits) - 1) << place) * kBoth, offset);
        return bit_cast<unsigned>(__hsub2(bit_cast<__half2>(raised), bit_cast<__half2>(offset)));
    }

    // Half a tile. Plain fields need no decoding to bytes.
    static TKS_DEVICE uint4 operand(const Layout &record, int tile, int half,
                                    const unsigned (&bytes)[4]) {
        constexpr int kBits = Layout::Codes::kFieldBits, kFields = 8 / kBits;
        const int word = 4 * tile + 2 * half, place = word % kFields * kBits;
        unsigned upper = bytes[2 * half], lower = bytes[2 * half + 1];
        if constexpr (kBits < 8) upper = lower = record.codes.high.words[word / kFields];
        const int next = (place + kBits) % 8;
        return {as_halves(upper, place, 0), as_halves(lower, next, 0), as_halves(upper, place, 1),
                as_halves(lower, next, 1)};
    }

    TKS_DEVICE void add_codes(const Layout &record, int first_tile, const unsigned *table) {
        constexpr int kSpanHalves = Layout::kSplit ? 1 : 2 * Layout::Scales::kSpan;
        float spans[kSets][4];
        unsigned bytes[4];
#pragma unroll
        for (int n = 0; n < 2 * Layout::kTiles; n++) {
            const int tile = n / 2, half = n % 2;
            if (half == 0) record.decode(tile, table, bytes);
            const uint4 a = operand(record, tile, half, bytes);
            float2 inner = record.scales.inner(tile);
            if constexpr (Layout::kSplit)
                inner = {static_cast<float>(record.scales.factor(tile, 2 * half)),
                         static_cast<float>(record.scales.factor(tile, 2 * half + 1))};
#pragma unroll
            for (int set = 0; set < kSets; set++) {
                float(&span)[4] = spans[set];
                if (n % kSpanHalves == 0) span[0] = span[1] = span[2] = span[3] = 0;
                mma_halves(span, a, halves_[set][first_tile + tile][half]);
                if (n % kSpanHalves < kSpanHalves - 1) continue;
#pragma unroll
                for (int i = 0; i < 4; i += Base::kResultStride)
                    sums_[set][i] = fmaf(span[i], side_of(inner, i), sums_[set][i]);
            }
        }
    }

    // Widening a step's activations once for all its strips would take too many registers.
    static TKS_DEVICE float2 widen_here(unsigned halves) {
        float2 wide;
        asm volatile("{ .reg .f16 low, high; mov.b32 {low, high}, %2;\n"
                     "cvt.f32.f16 %0, low; cvt.f32.f16 %1, high; }"
                     : "=f"(wide.x), "=f"(wide.y)
                     : "r"(halves));
        return wide;
    }

    // Two of the lane's columns. Both bf16 and f16 fit in tf32, and f32 takes two products.
    static TKS_DEVICE void add_wide(float (&sums)[4], const Layout &record, int column,
                                    unsigned x) {
        float2 first = {record.weight(column, 0), record.weight(column, 1)};
        float2 second = {record.weight(column + 1, 0), record.weight(column + 1, 1)};
        const float2 wide = widen_here(x);
        if constexpr (Layout::kBits == 32) {
            mma_tf32(sums, trailing_bits(first), trailing_bits(second), wide);
            first = leading_bits(first), second = leading_bits(second);
        }
        mma_tf32(sums, first, second, wide);
    }

    // Four of the lane's columns.
    TKS_DEVICE void add_floats(const Layout &record, int half, int tile) {
#pragma unroll
        for (int set = 0; set < kSets; set++) {
            const uint2 x = halves_[set][tile][half % 2];
            if constexpr (std::is_same_v<typename Layout::E, F16>) {
                const unsigned *a = record.words + 4 * half;
                mma_halves(sums_[set], {a[0], a[1], a[2], a[3]}, x);
            } else {
                add_wide(sums_[set], record, 4 * half, x.x);
                add_wide(sums_[set], record, 4 * half + 2, x.y);
            }
        }
    }

    uint2 halves_[kSets][kStepTiles][2];
    float scales_[kSets][Seats::kPerSet];
};

} // namespace tks
