// A step on the Q8_0 path: an integer product for each tile, then both scales in f32.
#pragma once

#include "cuda/weights/product.cuh"

namespace tks {

template <class Layout, int kCapacity> class QuantizedProduct : public Product<Layout, kCapacity> {
    using Base = Product<Layout, kCapacity>;
    using Base::kResultStride, Base::kSets, Base::sums_;
    using Seats = typename Base::Seats;

  public:
    using Step = QuantizedStep;

    // step_of(column) points to the activations of any column, even one with no token.
    template <class StepOf> TKS_DEVICE void load(StepOf step_of) {
#pragma unroll
        for (int set = 0; set < kSets; set++) {
            const Step &fed = *step_of(Seats::fed(set));
#pragma unroll
            for (int tile = 0; tile < kStepTiles; tile += 2) {
                const uint4 v =
                    *reinterpret_cast<const uint4 *>(fed.codes[tile / 2][lane_id() % 4]);
                codes_[set][tile] = {v.x, v.y}, codes_[set][tile + 1] = {v.z, v.w};
            }
            this->load_totals(set, fed.sums);
#pragma unroll
            for (int c = 0; c < Seats::kPerSet; c++) {
                const auto *from =
                    reinterpret_cast<const float4 *>(step_of(Seats::got(set, c))->scales);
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

} // namespace tks
