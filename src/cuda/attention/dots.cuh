// Queries times keys. A warp takes one strip of a tile. A lane ends up with four positions of one
// column in each band, which is just what the product with the values wants of it.
#pragma once

#include "cuda/attention/queries.cuh"
#include "cuda/weights/record.cuh"

namespace tks::attention {

template <tks_type kType> TKS_DEVICE void mma_16_bits(float (&c)[4], uint4 a, uint2 b) {
    if constexpr (kType == TKS_BF16)
        mma_bfloats(c, a, b);
    else
        mma_halves(c, a, b);
}

// Four signed bytes as f16, through the mantissa of 1024.
TKS_DEVICE uint2 codes_as_halves(unsigned codes) {
    const auto pair = [biased = codes ^ 0x80808080u](unsigned selector) {
        return bit_cast<unsigned>(__hsub2(bit_cast<__half2>(permute(biased, 0x64646464, selector)),
                                          __float2half2_rn(1024 + 128)));
    };
    return {pair(0x4140), pair(0x4342)};
}

template <tks_type kType, int kBands> class Dots : Worker {
  public:
    using Sums = float[kBands][4];

    // `columns` has this lane's in each band.
    TKS_DEVICE Dots(const Params &p, Block &block, const int (&columns)[kBands])
        : p_(p), block_(block), panels_(p.job.cache.keys, p.keys, block),
          ring_(block.keys, p.keys.stages) {
#pragma unroll
        for (int band = 0; band < kBands; band++) columns_[band] = columns[band];
    }

    // Takes the next tile's panels. Returns which of the strip's rows exist.
    TKS_DEVICE unsigned compute(Sums &dots) {
        unsigned present = 0;
#pragma unroll 1
        for (int panel = 0; panel < panels_.count(); panel++) {
            const char *strip =
                panels_.stage(ring_) + team_warp() * kStripSlots * Panel<kType>::kPitch;
            const int bytes = panels_.bytes(panel);
            Sums own = {};
            Operands first_terms = {};
            if constexpr (kType != TKS_Q8_0) first_terms = terms_of(panel, 0, 0);
            ring_.begin_reading();
            present =
                reinterpret_cast<const uint16_t *>(block_.presence[ring_.stage()])[team_warp()];
            if (kType == TKS_BF16 && p_.has_third_terms) add_third_terms(strip, panel, bytes, own);
            if constexpr (kType == TKS_Q8_0) {
                add_blocks(strip, panel, bytes, own);
                ring_.end_reading();
            } else if (bytes > kLineBytes) {
                const Operands first = keys_of(strip, 0), second = keys_of(strip, 1);
                add_half(first, first_terms, panel, 0, own);
                const Operands second_terms = terms_of(panel, 0, 1);
                ring_.end_reading();
                add_half(second, second_terms, panel, 1, own);
            } else {
                const Operands keys = keys_of(strip, 0);
                ring_.end_reading();
                add_half(keys, first_terms, panel, 0, own);
            }
#pragma unroll
            for (int band = 0; band < kBands; band++) {
                const float unscale =
                    kScalesQueries<kType> ? block_.unscale[piece(panel, band)] : 1;
#pragma unroll
                for (int i = 0; i < 4; i++)
                    dots[band][i] = fmaf(own[band][i], unscale, dots[band][i]);
            }
        }
        return present;
    }

  private:
    static constexpr int kSteps = kPanelSteps / 2;

    // Of half a panel.
    struct Operands {
        uint4 steps[kSteps];
    };

    TKS_DEVICE int piece(int panel, int band) const { return panel * p_.columns + columns_[band]; }

    template <class Term> TKS_DEVICE Term term(int array, int panel, int band, int step) const {
        return (block_.at<Term>(array) + piece(panel, band) * kColumnTerms + quad_lane())[4 * step];
    }

    TKS_DEVICE Operands terms_of(int panel, int band, int half) const {
        Operands terms;
#pragma unroll
        for (int i = 0; i < kSteps; i++)
            terms.steps[i] = term<uint4>(p_.shared.queries, panel, band, half * kSteps + i);
        return terms;
    }

    TKS_DEVICE Operands keys_of(const char *strip, int half) const {
        Operands keys;
#pragma unroll
        for (int i = 0; i < kSteps; i++)
            keys.steps[i] =
                load_matrices(strip + half * Panel<kType>::kHalfBytes +
                              Panel<kType>::offset(matrix_row(), 2 * i + matrix_vector()));
        return keys;
    }

    // Tensor cores truncate as they add, so their sums are kept short.
    TKS_DEVICE void add_half(const Operands &keys, const Operands &first_terms, int panel, int half,
                             Sums &dots) const {
#pragma unroll
        for (int band = 0; band < kBands; band++) {
            const Operands q = band == 0 ? first_terms : terms_of(panel, band, half);
            float sums[2][4] = {};
#pragma unroll
            for (int i = 0; i < kSteps; i++) multiply(sums, q.steps[i], keys.steps[i]);
#pragma unroll
            for (int i = 0; i < 4; i++)
                dots[band][i] += sums[i / 2][i % 2] + sums[i / 2][i % 2 + 2];
        }
    }

    TKS_DEVICE void add_third_terms(const char *strip, int panel, int bytes, Sums &dots) const {
#pragma unroll 1
        for (int half = 0; half * kLineBytes < bytes; half++) {
            const Operands keys = keys_of(strip, half);
#pragma unroll
            for (int band = 0; band < kBands; band++) {
                float sums[2][4] = {};
#pragma unroll
                for (int i = 0; i < kSteps; i++) {
                    const auto third =
                        term<uint2>(p_.shared.third_terms, panel, band, half * kSteps + i);
                    multiply(sums, {third.x, 0, third.y, 0}, keys.steps[i]);
                }
#pragma unroll
                for (int i = 0; i < 4; i++) dots[band][i] += sums[i / 2][i % 2];
            }
        }
    }

    static TKS_DEVICE void multiply(float (&sums)[2][4], uint4 q, uint4 keys) {
        const uint2 halves[] = {{keys.x, keys.y}, {keys.z, keys.w}};
#pragma unroll
        for (int i = 0; i < 2; i++) {
            if constexpr (kType == TKS_F32) { // the instruction takes an operand's leading bits
                const auto first = bit_cast<float2>(uint2{q.x, q.y});
                const auto second = bit_cast<float2>(uint2{q.z, q.w});
                mma_tf32(sums[i], first, second, trailing_bits(bit_cast<float2>(halves[i])));
                mma_tf32(sums[i], first, second, bit_cast<float2>(halves[i]));
            } else {
                mma_16_bits<kType>(sums[i], q, halves[i]);
            }
        }
    }

    TKS_DEVICE void add_blocks(const char *strip, int panel, int bytes, Sums &dots) const {
        const int lead = panels_.lead(panel);
        if (bytes == Panel<kType>::kRowBytes) {
#pragma unroll
            for (int block = 0; block < Panel<kType>::kBlocks; block++)
                add_block(strip, lead + block * TKS_Q8_0_BYTES, panel, block, dots);
        } else {
#pragma unroll 1
            for (int block = 0; block * TKS_Q8_0_BYTES < bytes; block++)
                add_block(strip, lead + block * TKS_Q8_0_BYTES, panel, block, dots);
        }
    }

    TKS_DEVICE void add_block(const char *strip, int start, int panel, int block,
                              Sums &dots) const {
        constexpr int kPitch = Panel<kType>::kPitch;
        const unsigned selector = start & 2 ? 0x3210 : 0x5432; // the codes follow the scale
        uint4 codes[2];
        float scales[4];
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const auto *words = reinterpret_cast<const unsigned *>(
                strip + (8 * half + quad_id()) * kPitch + 8 * quad_lane() + (start + 2 & ~3));
#pragma unroll
            for (int step = 0; step < 2; step++) {
                const uint2 four = codes_as_halves(permute(words[step], words[step + 1], selector));
                (half ? codes[step].z : codes[step].x) = four.x;
                (half ? codes[step].w : codes[step].y) = four.y;
            }
        }
#pragma unroll
        for (int i = 0; i < 4; i++)
            scales[i] = F16::widen(read<uint16_t>(strip + own_position(i) * kPitch + start));
#pragma unroll
        for (int band = 0; band < kBands; band++) {
            float sums[2][4] = {};
#pragma unroll
            for (int step = 0; step < 2; step++)
                multiply(sums, term<uint4>(p_.shared.queries, panel, band, 2 * block + step),
                         codes[step]);
#pragma unroll
            for (int i = 0; i < 4; i++)
                dots[band][i] =
                    fmaf(sums[i / 2][i % 2] + sums[i / 2][i % 2 + 2], scales[i], dots[band][i]);
        }
    }

    const Params &p_;
    Block &block_;
    const Panels<kType> panels_;
    Ring ring_;
    int columns_[kBands];
};

} // namespace tks::attention
