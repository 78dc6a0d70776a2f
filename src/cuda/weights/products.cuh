// One step of one strip times up to 16 tokens, on either path. A warp keeps the step's activations
// in registers while the strips go by.
//
// Tokens are the columns of a matrix instruction, in one or two sets of eight. Every token goes
// through the same operations whatever the capacity, so its bits do not depend on that.
#pragma once

#include <type_traits>

#include "cuda/weights/activations.cuh"
#include "cuda/weights/layouts.cuh"
#include "cuda/weights/mma.cuh"

namespace tks {

// Where the tokens sit. Four take only the even columns, which halves the work on the results.
template <int kCapacity> struct Columns {
    static constexpr int kSets = kCapacity > 8 ? 2 : 1;
    static constexpr int kPerSet = kCapacity > 4 ? 2 : 1; // of a lane's results
    static constexpr int kPerLane = kSets * kPerSet;

    // The token whose activations this lane feeds in, and those whose results it gets.
    static TKS_DEVICE int fed(int set) { return set * 8 + lane_id() / 4 * kPerSet / 2; }
    static TKS_DEVICE int got(int set, int c) { return set * 8 + lane_id() % 4 * kPerSet + c; }
};

TKS_DEVICE float side_of(float2 rows, int result) { return result < 2 ? rows.x : rows.y; }

// What the paths share: the sums of a step, and its minimums.
template <class Layout, int kCapacity> class Product {
  public:
    static constexpr int kTokens = kCapacity;
    using Seats = Columns<kCapacity>;

    TKS_DEVICE void clear() {
#pragma unroll
        for (auto &set : sums_) set[0] = set[1] = set[2] = set[3] = 0;
    }

  protected:
    static constexpr int kSets = Seats::kSets, kMinimumParts = Layout::Minimums::kParts;
    // Even results are the even column's.
    static constexpr int kResultStride = 2 / Seats::kPerSet;

    TKS_DEVICE void load_totals(int set, const float (&sums)[kStepTiles][2]) {
        if constexpr (kMinimumParts > 0) {
            const float4 halves = reinterpret_cast<const float4 *>(sums)[lane_id() % 4];
            if constexpr (kMinimumParts == 2)
                totals_[set][0] = {halves.x + halves.y, halves.z + halves.w};
            else
                totals_[set][0] = {halves.x, halves.y}, totals_[set][1] = {halves.z, halves.w};
        }
    }

    // Applies the outer scale, and subtracts the minimums times the activations' totals.
    TKS_DEVICE void close(const Layout &record, const char *step, float unit) {
        const float2 outer = record.scales.outer();
#pragma unroll
        for (int set = 0; set < kSets; set++) {
#pragma unroll
            for (int i = 0; i < 4; i += kResultStride) sums_[set][i] *= side_of(outer, i) * unit;
            if constexpr (kMinimumParts > 0) {
                const auto minimums = Layout::minimums(step, lane_id(), lane_id() % 4);
                float c[4] = {};
#pragma unroll
                for (int n = 0; n < kMinimumParts / 2; n++) {
                    const float2 first = minimums.inner(2 * n), second = minimums.inner(2 * n + 1);
                    mma_tf32(c, first, second, trailing_bits(totals_[set][n]));
                    mma_tf32(c, first, second, leading_bits(totals_[set][n]));
                }
#pragma unroll
                for (int i = 0; i < 4; i += kResultStride)
                    sums_[set][i] = fmaf(-side_of(minimums.outer(), i), c[i], sums_[set][i]);
            }
        }
    }

    float sums_[kSets][4];
    float2 totals_[kSets][2];
};

template <class Layout, int kCapacity> class QuantizedProduct : public Product<Layout, kCapacity> {
    using Base = Product<Layout, kCapacity>;
    using Base::kResultStride, Base::kSets, Base::sums_;
    using Seats = typename Base::Seats;

  public:
    using Step = QuantizedStep;

    // Columns with no token repeat the last one.
    TKS_DEVICE void load(const Step *step, int tokens) {
#pragma unroll
        for (int set = 0; set < kSets; set++) {
            const Step &fed = step[min(Seats::fed(set), tokens - 1)];
#pragma unroll
            for (int tile = 0; tile < kStepTiles; tile += 2) {
                const uint4 v =
                    *reinterpret_cast<const uint4 *>(fed.codes[tile / 2][lane_id() % 4]);
                codes_[set][tile] = {v.x, v.y}, codes_[set][tile + 1] = {v.z, v.w};
            }
            this->load_totals(set, fed.sums);
#pragma unroll
            for (int c = 0; c < Seats::kPerSet; c++) {
                const auto *from = reinterpret_cast<const float4 *>(
                    step[min(Seats::got(set, c), tokens - 1)].scales);
#pragma unroll
                for (int i = 0; i < 2; i++) {
                    const float4 v = from[i];
                    float *to = &scales_[set][c][4 * i];
                    to[0] = v.x, to[1] = v.y, to[2] = v.z, to[3] = v.w;
                }
            }
        }
    }

    // Adds the record that starts at this tile of the step. The last one closes the step, whose
    // address only matters if there are minimums.
    TKS_DEVICE void add(const Layout &record, int first_tile, const unsigned *table,
                        const char *step) {
        constexpr int kSpan = Layout::Scales::kSpan;
        float spans[kSets][4];
#pragma unroll
        for (int tile = 0; tile < Layout::kTiles; tile++) {
            unsigned bytes[4];
            record.decode(tile, table, bytes);
            const float2 inner = record.scales.inner(tile);
#pragma unroll
            for (int set = 0; set < kSets; set++) {
                float dots[4];
                multiply(record, tile, bytes, codes_[set][first_tile + tile], dots);
#pragma unroll
                for (int i = 0; i < 4; i += kResultStride) {
                    const float scale = scales_[set][i % 2][first_tile + tile];
                    float &span = spans[set][i];
                    if (tile % kSpan > 0)
                        span = fmaf(dots[i] - kBias, scale, span);
                    else if (kCapacity > 8) // the same bits, in fewer registers
                        span = (dots[i] - kBias) * scale;
                    else
                        span =
                            Layout::kSplit ? dots[i] * scale : fmaf(dots[i], scale, -kBias * scale);
                    if (tile % kSpan == kSpan - 1)
                        sums_[set][i] = fmaf(span, side_of(inner, i), sums_[set][i]);
                }
            }
        }
        if (first_tile + Layout::kTiles == kStepTiles)
            this->close(record, step, Layout::Codes::kUnit);
    }

    // `before` plus a token's results for this lane's two rows.
    TKS_DEVICE float2 result(int set, int c, float2 before) const {
        return {before.x + sums_[set][c], before.y + sums_[set][c + 2]};
    }

  private:
    // Integer sums that start from the bits of 1.5 * 2^23 land in its mantissa, and need no
    // conversion. Split factors make them too large for that.
    static constexpr float kBias = Layout::kSplit ? 0 : 0x1.8p23f;

    // A tile's integer dot products, plus kBias.
    static TKS_DEVICE void multiply(const Layout &record, int tile, const unsigned (&bytes)[4],
                                    uint2 codes, float (&dots)[4]) {
        if constexpr (Layout::kSplit) {
            int first[4] = {}, second[4] = {};
            mma_bytes(first, bytes[0], bytes[1], codes.x);
            mma_bytes(second, bytes[2], bytes[3], codes.y);
#pragma unroll
            for (int i = 0; i < 4; i++)
                dots[i] = static_cast<float>(first[i] * record.scales.factor(tile, i / 2) +
                                             second[i] * record.scales.factor(tile, 2 + i / 2));
        } else {
            const int bias = __float_as_int(kBias);
            int c[4] = {bias, bias, bias, bias};
            mma_bytes<Layout::Codes::kSigned>(c, bytes, codes);
#pragma unroll
            for (int i = 0; i < 4; i++) dots[i] = __int_as_float(c[i]);
        }
    }

    uint2 codes_[kSets][kStepTiles];
    float scales_[kSets][Seats::kPerSet][kStepTiles];
};

template <class Layout, int kCapacity> class FloatProduct : public Product<Layout, kCapacity> {
    using Base = Product<Layout, kCapacity>;
    using Base::kSets, Base::sums_;
    using Seats = typename Base::Seats;

  public:
    using Step = FloatStep;

    TKS_DEVICE void load(const Step *step, int tokens) {
#pragma unroll
        for (int set = 0; set < kSets; set++) {
            const Step &fed = step[min(Seats::fed(set), tokens - 1)];
#pragma unroll
            for (int tile = 0; tile < kStepTiles; tile++) {
                const uint4 v = fed.halves[tile][lane_id() % 4];
                halves_[set][tile][0] = {v.x, v.y}, halves_[set][tile][1] = {v.z, v.w};
            }
            this->load_totals(set, fed.sums);
#pragma unroll
            for (int c = 0; c < Seats::kPerSet; c++)
                scales_[set][c] = step[min(Seats::got(set, c), tokens - 1)].scale;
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
