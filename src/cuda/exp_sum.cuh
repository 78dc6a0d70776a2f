// The maximum and the sum of exponentials of a row, with the same bits however it is scheduled.
//
// A row is cut by position into tiles of 4 kB. One warp turns a tile into a Partial, and partials
// are merged in an order that depends on nothing but their count. So any warp of any block may
// take any tile.
//
// Loads are aligned to addresses, though, and sums must be aligned to positions. Shifting every
// element of a misaligned row into place would cost as much as the exponential. Instead the sum is
// taken in a tree that a rotation does not change: add element i to i + n/2, then to i + n/4, and
// so on. Each level pairs the same terms wherever the circle starts, and addition commutes. The
// tile's last few elements wrap into the unused slots of its first vector, and nothing else moves.
#pragma once

#include "cuda/row.cuh"

namespace tks {

constexpr int kLaneVectors = 8; // 128 bytes in flight per thread
constexpr int kTileVectors = kWarp * kLaneVectors;
constexpr int kTileBytes = kTileVectors * kVectorBytes;

// Tiles that a row of `width` may touch, if it starts anywhere in a span of `alignment` bytes.
template <class E> constexpr int tiles_for(int64_t width, int alignment = kVectorBytes) {
    const int64_t element = sizeof(typename E::Bits);
    return static_cast<int>(ceil_div<int64_t>((width - 1) * element + alignment, kTileBytes));
}

struct alignas(8) Partial {
    float max; // NaN counts as -inf
    float sum; // of exp((x - max) / temperature)
};

struct Temperature {
    float value;

    TKS_DEVICE Temperature(const float *per_row, float shared, int64_t row)
        : value(per_row ? per_row[row] : shared) {}

    // NaN for a value outside the limits, which then spreads to the row's results. Call this after
    // starting the row's loads, so that they do not wait for a per-row value to arrive.
    TKS_DEVICE float inverse() const {
        float here = value;
        asm volatile("" : "+f"(here));
        return here >= TKS_MIN_TEMPERATURE && here <= TKS_MAX_TEMPERATURE ? fast_reciprocal(here)
                                                                          : NAN;
    }
};

// What to subtract from elements whose maximum is `max`, so that masks stay -inf.
TKS_DEVICE float origin_for(float max) { return max == -INFINITY ? 0 : max; }

// x -> exp((x - max) / temperature). Subtracting first keeps large logits exact. NaN and +inf need
// no test: they give NaN by themselves, and that reaches the sum.
struct Exponential {
    float origin, scale;

    TKS_DEVICE Exponential(float max, float inverse_temperature)
        : origin(origin_for(max)), scale(inverse_temperature * kLog2E) {}

    TKS_DEVICE float exponent(float x) const { return (x - origin) * scale; } // of 2
    TKS_DEVICE float operator()(float x) const { return fast_exp2(exponent(x)); }
};

template <class E, int N> TKS_DEVICE float vectors_max(const uint4 (&v)[N]) {
    float best = E::vector_max(v[0]);
#pragma unroll
    for (int j = 1; j < N; j++) best = fmaxf(best, E::vector_max(v[j]));
    return best;
}

// The rotation-invariant tree over term(kFirst), term(kFirst + kStep), ... below N. If N is no
// power of two, the result is that of a larger circle filled up with zeros.
template <int N, int kFirst = 0, int kStep = 1, class Term>
TKS_DEVICE float circular_sum(Term term) {
    if constexpr (kFirst + kStep >= N)
        return term(kFirst);
    else
        return circular_sum<N, kFirst, 2 * kStep>(term) +
               circular_sum<N, kFirst + kStep, 2 * kStep>(term);
}

// The sum over a circle of `lanes` x N vectors that starts `skew` elements into lane 0's first.
// `any_skew` is the same across the warp, and false only if `skew` is 0 throughout.
template <class E, int N, class Function = Exponential>
TKS_DEVICE float exp_sum(const uint4 (&v)[N], Function exponential, int skew, bool any_skew,
                         int lanes = kWarp) {
    float x[N][E::kPerVector], column[E::kPerVector];
#pragma unroll
    for (int j = 0; j < N; j++) E::unpack(v[j], x[j]);
#pragma unroll
    for (int i = 0; i < E::kPerVector; i++)
        column[i] = circular_sum<N>([&](int j) { return exponential(x[j][i]); });
    if (any_skew) { // by position, the slots below `skew` end the previous lane's vector
#pragma unroll
        for (int i = 0; i < E::kPerVector - 1; i++)
            column[i] = __shfl_sync(kAllLanes, column[i], lane_id() + (i < skew), lanes);
    }
    return lanes_sum(circular_sum<E::kPerVector>([&](int i) { return column[i]; }), lanes);
}

// One tile, in the registers of a warp. v[j] is the row's aligned vector first + j * kWarp.
template <class E, Caching kCaching = Caching::kNormal> struct Tile {
    uint4 v[kLaneVectors];
    int first;

    TKS_DEVICE Tile(const Row<E> &row, int index) : first(index * kTileVectors + lane_id()) {
        if (row.holds_vectors(index * kTileVectors, kTileVectors)) {
#pragma unroll
            for (int j = 0; j < kLaneVectors; j++)
                v[j] = load_vector<kCaching>(row.vectors() + first + j * kWarp);
        } else {
            row.load(first, kWarp, v);
        }
    }

    // The vectors after the tile, in its first lanes: by position, a misaligned tile ends there.
    TKS_DEVICE uint4 load_overhang(const Row<E> &row) const {
        return lane_id() * E::kPerVector < row.begin ? row.load(first + kTileVectors) : uint4{};
    }

    TKS_DEVICE Partial partial(const Row<E> &row, uint4 overhang, float inverse_temperature) const {
        uint4 circle[kLaneVectors];
#pragma unroll
        for (int j = 0; j < kLaneVectors; j++) circle[j] = v[j];
        if (row.begin > 0) {
            const int wrapped_bits = row.begin * (128 / E::kPerVector) - 128 * lane_id();
            const auto wrap = [&](unsigned own, unsigned next, int word) {
                const unsigned mask = __funnelshift_lc(~0u, 0, max(wrapped_bits - 32 * word, 0));
                return (own & ~mask) | (next & mask);
            };
            circle[0] = {wrap(v[0].x, overhang.x, 0), wrap(v[0].y, overhang.y, 1),
                         wrap(v[0].z, overhang.z, 2), wrap(v[0].w, overhang.w, 3)};
        }
        const float top = warp_max(vectors_max<E>(circle));
        const int skew = row.begin & (E::kPerVector - 1);
        return {top, exp_sum<E>(circle, {top, inverse_temperature}, skew, skew > 0)};
    }
};

// By one warp: the largest of value(0) to value(count - 1).
template <class Value> TKS_DEVICE float warp_largest(int count, Value value) {
    float top = -INFINITY;
#pragma unroll 4
    for (int i = lane_id(); i < count; i += kWarp) top = fmaxf(top, value(i));
    return warp_max(top);
}

// By one warp: the sum of term(0) to term(count - 1). Trailing zeros do not change it.
template <class Term> TKS_DEVICE float warp_total(int count, Term term) {
    double sum = 0; // a lane may add a hundred small terms to a large one
#pragma unroll 4
    for (int i = lane_id(); i < count; i += kWarp) sum += term(i);
    return lanes_sum(static_cast<float>(sum));
}

// By one warp: joins partials whose largest maximum is `top`.
TKS_DEVICE Partial merge(const Partial *partials, int count, float top, float inverse_temperature) {
    const Exponential weight(top, inverse_temperature);
    return {top,
            warp_total(count, [&](int i) { return partials[i].sum * weight(partials[i].max); })};
}

TKS_DEVICE Partial merge(const Partial *partials, int count, float inverse_temperature) {
    const float top = warp_largest(count, [&](int i) { return partials[i].max; });
    return merge(partials, count, top, inverse_temperature);
}

// Turns a logit into its probability, or the logarithm of it, once the row's Partial is known.
class Distribution {
  public:
    TKS_DEVICE Distribution(Partial row, float inverse_temperature, bool log)
        : exponential_(row.max, inverse_temperature), inverse_temperature_(inverse_temperature) {
        const float sum = row.sum == 0 ? 1 : row.sum; // a row of only -inf gives zeros
        normalizer_ = log ? -logf(sum) : fast_reciprocal(sum) * (1.0f / (1 << kLift));
    }

    TKS_DEVICE float probability(float x) const {
        return fast_exp2(fmaf(x - exponential_.origin, exponential_.scale, kLift)) * normalizer_;
    }
    TKS_DEVICE float log_probability(float x) const {
        return fmaf(x - exponential_.origin, inverse_temperature_, normalizer_);
    }

  private:
    // fast_exp2 flushes subnormal results, which bf16 can hold. Lifting them by 2^8 is free.
    static constexpr int kLift = 8;

    Exponential exponential_;
    float inverse_temperature_, normalizer_;
};

} // namespace tks
