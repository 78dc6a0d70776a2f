// The weighers multiply each tile's values by its weights, and keep the block's share of the tree.
#pragma once

#include "cuda/attention/tree.cuh"
#include "cuda/attention/values.cuh"

namespace tks::attention {

// A node's sums are [slab][band][quad][pair of columns], and each thread keeps to its own.
__host__ __device__ inline int slab_vectors(int pair_bits) { return 8 << pair_bits; }

struct alignas(16) MassPair {
    Mass columns[2];
};

// A band's masses in the stack. Each warp has its own, so that none waits for another.
using BandMasses = MassPair[kMaxLevels][kBandColumns / 2];

template <tks_type kType, Mode kMode, int kBands> class Weigher : Worker {
  public:
    TKS_DEVICE Weigher(const Params &p, Block &block)
        : p_(p), block_(block), tiles_(block.item.tiles), walk_(tiles_), products_(p, block),
          values_(block.values, p.values.stages), weights_(block.weights, kWeightStages),
          pitch_(slab_vectors(p.pair_bits)),
          own_(team_warp() * kSlabs * kBands * pitch_ + (quad_id() << p.pair_bits) + quad_lane()),
          masses_(pinned_shared(block.at<BandMasses>(p.shared.masses)[team_warp() * kBands][0] +
                                quad_lane())),
          stack_(pinned_shared(block.at<float4>(p.shared.stack) + own_)),
          panels_with_dims_(
              pinned((p.job.cache.values.dim - team_warp() * kWarpDims + Panel<kType>::kDims - 1) /
                     Panel<kType>::kDims)),
          has_columns_(quad_lane() < 1 << p.pair_bits) {}

    TKS_DEVICE void run(Gate gate) {
        if constexpr (kMode == Mode::kApply) {
            gate.open();
            if (!gate.holds()) return;
        } else if (!QueryLoader<kType, kBands>(p_, block_).run(gate)) {
            return;
        }
#pragma unroll 1
        for (int tile = tiles_.first; kMode != Mode::kScores && tile < tiles_.end(); tile++) {
            const Weights *weights =
                block_.at<Weights>(p_.shared.weights) + weights_.stage() * kBands;
            walk_.enter(tile);
            weights_.begin_reading();
#pragma unroll 1
            for (int panel = 0; panel < p_.values.panels; panel++) add_panel(panel, weights);
            weights_.end_reading();
        }
        if (kMode != Mode::kScores) pass<kRootReady, kThreads>();
    }

  private:
    using Products = Values<kType, kBands>;
    using Weights = BandWeights<kType>;

    static constexpr int kWarpDims = Products::kWarpDims, kSlabs = Products::kSlabs;
    static constexpr bool kHasHalves = Products::kHasHalves;

    // A lane's share.
    struct Node {
        typename Products::Sums sums;
        MassPair masses[kBands];
    };

    // Every other tile joins level 0. The rest join nothing in its place, as a branch would cost
    // more.
    TKS_DEVICE void add_panel(int panel, const Weights *weights) {
        const int stage = values_.stage() * p_.values.stage_bytes;
        const int first = panel * kTeamWarps * kSlabs * kBands * pitch_;
        values_.begin_reading();
        if (panel >= panels_with_dims_) return values_.end_reading();
        Node node = {};
        products_.weigh(stage, panel, weights, has_columns_, node.sums);
        load_masses(weights, node);
        const Node left = waiting(0, stack_ + first, has_columns_ && walk_.joins() & 1);
        values_.end_reading();
        join(left, node);
        if (has_columns_) climb(panel, first, node);
    }

    TKS_DEVICE void load_masses(const Weights *weights, Node &node) const {
#pragma unroll
        for (int n = 0; n < 2 * kBands; n++) {
            const int column = 2 * quad_lane() + n % 2;
            const float4 strips =
                kMode == Mode::kFused
                    ? *reinterpret_cast<const float4 *>(weights[n / 2].totals[column])
                    : float4{};
            node.masses[n / 2].columns[n % 2] = {weights[n / 2].exponents[column],
                                                 (strips.x + strips.y) + (strips.z + strips.w)};
        }
    }

    TKS_DEVICE MassPair &waiting_masses(int band, int level) const {
        return masses_[(band * kMaxLevels + level) * (kBandColumns / 2)];
    }

    // This lane's, in a level that shared memory has no room for.
    TKS_DEVICE float4 *spilled(int level) const {
        const int64_t node = int64_t{blockIdx.x} * p_.spilled_levels + level - p_.shared.levels;
        return p_.spills + node * p_.node_vectors + own_;
    }

    TKS_DEVICE Node waiting(int level, const float4 *sums, bool exists = true) const {
        constexpr Mass kNothing = {kNoExponent, 0};
        Node node;
#pragma unroll
        for (int band = 0; band < kBands; band++)
            node.masses[band] =
                exists ? waiting_masses(band, level) : MassPair{{kNothing, kNothing}};
        Products::for_each_vector([&](int slab, int band) {
            const float4 vector = exists ? sums[(slab * kBands + band) * pitch_] : float4{};
            F32::unpack(bit_cast<uint4>(vector), node.sums[slab][band]);
        });
        return node;
    }

    static TKS_DEVICE void join(const Node &left, Node &right) {
#pragma unroll
        for (int n = 0; n < 2 * kBands; n++) {
            const int band = n / 2, column = n % 2;
            const Mass &earlier = left.masses[band].columns[column];
            Mass &mass = right.masses[band].columns[column];
            const Factors factors = factors_of(earlier.exponent, mass.exponent);
            mass.total = factors.join(earlier.total, mass.total);
#pragma unroll
            for (int i = 0; i < 2 * kSlabs; i++) {
                float &sum = right.sums[i / 2][band][i % 2 * 2 + column];
                sum = factors.join(left.sums[i / 2][band][i % 2 * 2 + column], sum);
            }
        }
    }

    TKS_DEVICE void park(float4 *to, const Node &node) const {
        Products::for_each_vector([&](int slab, int band) {
            to[(slab * kBands + band) * pitch_] =
                bit_cast<float4>(F32::pack(node.sums[slab][band]));
        });
    }

    // From level 1. `first` is the panel's place in a node.
    TKS_DEVICE void climb(int panel, int first, Node &node) const {
#pragma unroll 1
        for (unsigned levels = walk_.joins() & ~1u; levels; levels &= levels - 1) {
            const int level = bit_width(levels & -levels) - 1;
            const float4 *sums = stack_ + first + level * p_.node_vectors;
            if (level < p_.shared.levels)
                join(waiting(level, sums), node);
            else
                join(waiting(level, spilled(level) + first), node);
        }
        if (walk_.is_root()) return store_root(panel, node);
        const int level = walk_.level();
#pragma unroll
        for (int band = 0; band < kBands; band++)
            if (quad_id() == 0) waiting_masses(band, level) = node.masses[band];
        if (level < p_.shared.levels)
            park(stack_ + first + level * p_.node_vectors, node);
        else
            park(spilled(level) + first, node);
    }

    // The scorers are done with the keys by now.
    TKS_DEVICE void store_root(int panel, const Node &node) const {
        const int first_dim = panel * Panel<kType>::kDims + team_warp() * kWarpDims;
        const int pitch = root_pitch(p_.job.cache.values.dim);
        float *root = block_.at<float>(p_.keys.ring) + 2 * quad_lane() * pitch + first_dim +
                      quad_id() * (kHasHalves ? 1 : 2);
        Products::for_each_vector([&](int slab, int band) {
#pragma unroll
            for (int i = 0; i < 4; i++)
                root[(band * kBandColumns + i % 2) * pitch + slab * kSlabDims +
                     i / 2 * (kHasHalves ? 8 : 1)] = node.sums[slab][band][i];
        });
#pragma unroll
        for (int band = 0; band < kBands; band++)
            if (first_dim + quad_id() == 0)
                reinterpret_cast<MassPair *>(block_.root + band * kBandColumns)[quad_lane()] =
                    node.masses[band];
    }

    const Params &p_;
    Block &block_;
    const Run tiles_;
    Walk walk_;
    const Products products_;
    Ring values_, weights_;
    const int pitch_, own_; // in a node's vectors: from slab to slab, and this lane's first
    MassPair *const masses_;
    float4 *const stack_;
    const int panels_with_dims_; // for this warp
    const bool has_columns_;
};

} // namespace tks::attention
