// The shapes that attention's kernels work in, and what the host tells them.
// docs/attention-kernel.md explains the design.
#pragma once

#include "core/attention.h"
#include "cuda/primitives.cuh"

namespace tks::attention {

// A block has three teams of four warps, so that each scheduler has one warp of each. They work on
// different tiles at once.
enum Team { kScorers, kLoaders, kWeighers, kTeams };
constexpr int kTeamWarps = 4, kTeamThreads = kTeamWarps * kWarp, kThreads = kTeams * kTeamThreads;

// A tile is a leaf of the tree: 64 positions from a multiple of 64, with a maximum of their own. A
// matrix instruction takes a strip of them.
constexpr int kTileBits = 6, kTileSlots = 1 << kTileBits;
constexpr int kStripSlots = 16, kTileStrips = kTileSlots / kStripSlots;

// A column is one head of one query token. A matrix instruction takes a band of them.
constexpr int kBandColumns = 8, kMaxBands = 2, kMaxColumns = kBandColumns * kMaxBands;

constexpr int kMaxStages = 8;

// A block takes this many tiles in a row if that spares a merge through the workspace.
constexpr int kPatience = 2;

// A block can meet every level of the tree over the longest span, and the one that joins its ends.
constexpr int kMaxLevels = 16;
static_assert(TKS_ATTENTION_MAX_SPAN / kTileSlots < 1 << (kMaxLevels - 1));

enum class Mode { kFused, kScores, kApply };

// Divides any number from 0 to INT32_MAX (Granlund and Montgomery, 1994).
class Divisor {
  public:
    Divisor() = default;
    explicit Divisor(int divisor)
        : shift_(ceil_log2(divisor)),
          magic_(static_cast<unsigned>((((1ull << shift_) - divisor) << 32) / divisor + 1)) {}

    TKS_DEVICE int quotient(int value) const {
        const auto bits = static_cast<unsigned>(value);
        return static_cast<int>((__umulhi(bits, magic_) + bits) >> shift_);
    }

  private:
    int shift_ = 0;
    unsigned magic_ = 0;
};

// The keys, or the values, as the kernel loads them.
struct Side {
    int panels;
    int copy_bytes;          // 16, 4 or 2: the most that the rows' alignment lets one copy take
    int stages, stage_bytes; // of its ring in shared memory
    int ring;                // where that is
};

// Offsets into a block's shared memory. The root takes the place of the keys' ring.
struct SharedLayout {
    int queries, third_terms, weights, masses, inbox, stack;
    int levels; // of the stack; higher ones are in the workspace
};

struct Params {
    tks_attention_job job;
    Side keys, values;
    SharedLayout shared;
    Divisor by_group, by_kv_heads, by_columns, by_page_slots, by_capacity, by_column_cells,
        by_aimed_blocks;
    int columns;      // of a pass
    int pair_bits;    // a node holds 2^pair_bits pairs of columns in each band
    int node_vectors; // its size
    int cluster_bits;
    int slice_cells; // the most that a block of a cluster joins; even
    int clusters;    // in the grid
    int tiles_ahead; // that a block may send to L2 while the kernel before it runs
    float inverse_softcap;
    bool guesses;     // whether it plans meanwhile
    bool looks_ahead; // few blocks run, so each keeps another tile on its way to L2
    bool has_third_terms, writes_fours;

    unsigned *counters; // the workspace's header
    float4 *parts;      // [slot][block of a cluster]
    float4 *spills;     // [block][level][node_vectors]
    int spilled_levels;
};

TKS_DEVICE int rank_in_cluster(const Params &p) {
    return static_cast<int>(blockIdx.x) & ((1 << p.cluster_bits) - 1);
}

// A thread's place in its block, for one item. The compiler cannot see that it is the same for all.
// It would otherwise hoist every team's addresses out of the loop over items, and spill them.
class Worker {
  protected:
    TKS_DEVICE int thread_id() const { return static_cast<int>(id_); }
    TKS_DEVICE int lane_id() const { return static_cast<int>(id_ % kWarp); }
    TKS_DEVICE int team_warp() const { return static_cast<int>(id_ / kWarp % kTeamWarps); }

    // In a matrix instruction's operands.
    TKS_DEVICE int quad_id() const { return static_cast<int>(id_ % kWarp / 4); }
    TKS_DEVICE int quad_lane() const { return static_cast<int>(id_ % 4); }

    // Within a strip, of a lane's i-th score.
    TKS_DEVICE int own_position(int i) const { return 2 * quad_lane() + i % 2 + i / 2 * 8; }

    // The row and the vector that a lane names to load 16 by 16 elements of a strip.
    TKS_DEVICE int matrix_row() const { return static_cast<int>(id_ % 8 + id_ % kWarp / 16 * 8); }
    TKS_DEVICE int matrix_vector() const { return static_cast<int>(id_ / 8 % 2); }

  private:
    const unsigned id_ = pinned(threadIdx.x);
};

} // namespace tks::attention
