// Queries as operands of the matrix instructions. Each is split into terms of the cache's own
// precision, whose sum is all of it. The first two terms fill an operand's upper and lower rows.
#pragma once

#include "cuda/attention/panels.cuh"
#include "cuda/weights/float_rows.cuh"
#include "cuda/weights/mma.cuh"

namespace tks::attention {

constexpr int kPanelSteps = 8; // matrix instructions along a panel's row

// f16 has little range, so a power of two first brings a query's panel to just under 2^15.
template <tks_type kType> constexpr bool kScalesQueries = kType == TKS_F16 || kType == TKS_Q8_0;

// Takes the next 16-bit term of four floats, and leaves the rest.
template <tks_type kType> TKS_DEVICE uint2 take_terms(float (&x)[4]) {
    using Word = std::conditional_t<kType == TKS_BF16, BF16Word, F16Word>;
    const uint2 terms = {Word::join(x[0], x[1]), Word::join(x[2], x[3])};
    x[0] -= Word::low(terms.x), x[1] -= Word::high(terms.x);
    x[2] -= Word::low(terms.y), x[3] -= Word::high(terms.y);
    return terms;
}

// Terms are [panel][column][step][lane of a quad], with a column's padded to spread them over the
// banks. An f32 query on a bf16 cache has third terms, in an array of their own.
constexpr int kColumnTerms = (kPanelSteps + 1) * 4;

// The scorers and the weighers prepare the queries. A warp takes one panel of one column at a time,
// with a quad for each step.
template <tks_type kType, int kBands> class QueryLoader : Worker {
  public:
    TKS_DEVICE QueryLoader(const Params &p, Block &block) : p_(p), block_(block) {}

    TKS_DEVICE bool run(Gate gate) {
        const int pieces = p_.keys.panels * p_.columns;
#pragma unroll 1
        for (int first = team_warp() + (thread_id() < kTeamThreads ? 0 : kTeamWarps), turn = 0;
             turn == 0 || uniform(first) < pieces; turn++, first += kRounds * kWarps) {
            Source sources[kRounds];
#pragma unroll
            for (int i = 0; i < kRounds; i++) sources[i] = source_of(first + i * kWarps);
            if (turn == 0) gate.open();
            unsigned raw[kRounds][kLaneDims] = {};
            if (p_.job.q.type == TKS_F32)
                fetch<unsigned>(sources, raw);
            else
                fetch<uint16_t>(sources, raw);
            if (!gate.holds()) return false;
#pragma unroll
            for (int i = 0; i < kRounds; i++)
                if (uniform(first) + i * kWarps < pieces) convert(raw[i], first + i * kWarps);
        }
        meet_apart<kQueriesReady, kWarps * kWarp>();
        return true;
    }

  private:
    static constexpr int kWarps = 2 * kTeamWarps, kRounds = 2 * kBands;
    static constexpr int kLaneDims = kType == TKS_F32 ? 2 : 4;

    // Of a lane's first element, and how many dimensions the query has from there.
    struct Source {
        const char *first;
        int dims;
    };

    // The dimension that meets this lane's i-th element of a key.
    TKS_DEVICE int dim_of(int i) const {
        const int step = quad_id(), t = quad_lane();
        if constexpr (kType == TKS_F32) return 8 * step + t + 4 * i;
        if constexpr (kType == TKS_Q8_0) return step / 2 * TKS_GROUP + 8 * t + step % 2 * 4 + i;
        return 16 * step + 2 * t + i % 2 + i / 2 * 8;
    }

    TKS_DEVICE Source source_of(int piece) const {
        const tks_heads &q = p_.job.q;
        const int panel = p_.by_columns.quotient(piece), column = piece - panel * p_.columns;
        const int dim = panel * Panel<kType>::kDims + dim_of(0);
        const int64_t index = Column(p_, block_.item, column).start(q, block_.item) + dim;
        return {pinned(static_cast<const char *>(q.data) + index * (q.type == TKS_F32 ? 4 : 2)),
                column < block_.item.columns ? p_.job.cache.keys.dim - dim : 0};
    }

    template <class Bits>
    TKS_DEVICE void fetch(const Source (&sources)[kRounds],
                          unsigned (&raw)[kRounds][kLaneDims]) const {
#pragma unroll
        for (int round = 0; round < kRounds; round++) {
            const auto *first = reinterpret_cast<const Bits *>(sources[round].first);
            __builtin_assume(__isGlobal(first));
#pragma unroll
            for (int i = 0; i < kLaneDims; i++) // a head's size is a multiple of 8
                if (const int apart = dim_of(i) - dim_of(0); apart / 8 * 8 < sources[round].dims)
                    raw[round][i] = first[apart];
        }
    }

    TKS_DEVICE void convert(const unsigned (&raw)[kLaneDims], int piece) const {
        const tks_type type = p_.job.q.type;
        float x[kLaneDims];
#pragma unroll
        for (int i = 0; i < kLaneDims; i++)
            x[i] = type == TKS_F16 ? F16::widen(raw[i])
                                   : F32::widen(raw[i] << (type == TKS_BF16 ? 16 : 0));
        if constexpr (kScalesQueries<kType>) {
            const float own =
                fmaxf(fmaxf(fabsf(x[0]), fabsf(x[1])), fmaxf(fabsf(x[2]), fabsf(x[3])));
            const unsigned largest = __reduce_max_sync(kAllLanes, __float_as_uint(own));
            const int exponent = max(static_cast<int>(largest >> 23), 15); // both powers are normal
#pragma unroll
            for (float &value : x) value *= __int_as_float((127 + 127 + 14 - exponent) << 23);
            if (lane_id() == 0) block_.unscale[piece] = __int_as_float((exponent - 14) << 23);
        }
        const int at = piece * kColumnTerms + lane_id();
        auto *terms = block_.at<uint4>(p_.shared.queries);
        if constexpr (kType == TKS_F32) {
            const float2 first = leading_bits({x[0], x[1]}), second = trailing_bits({x[0], x[1]});
            terms[at] = F32::pack({first.x, second.x, first.y, second.y});
        } else {
            const uint2 first = take_terms<kType>(x), second = take_terms<kType>(x);
            terms[at] = {first.x, second.x, first.y, second.y};
            if (kType == TKS_BF16 && p_.has_third_terms)
                block_.at<uint2>(p_.shared.third_terms)[at] = take_terms<kType>(x);
        }
    }

    const Params &p_;
    Block &block_;
};

} // namespace tks::attention
