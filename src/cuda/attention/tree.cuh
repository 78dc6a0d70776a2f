// The fixed tree. Tiles 2i and 2i + 1 of a context make a node, nodes 2i and 2i + 1 one of the next
// level, and so on. An empty node changes nothing, so a block just leaves out what it does not
// have.
#pragma once

#include "cuda/attention/block.cuh"

namespace tks::attention {

// Bring two nodes to the same exponent. The sum rounds once, and either may come first.
struct alignas(8) Factors {
    float left, right;

    TKS_DEVICE float join(float a, float b) const { return a * left + b * right; }
};

// Leaves the greater exponent in `right`.
TKS_DEVICE Factors factors_of(float left, float &right) {
    const float greater = fmaxf(left, right);
    const Factors factors = {fast_exp2(left - greater), fast_exp2(right - greater)};
    right = greater;
    return factors;
}

// Four dimensions of one column of a node. This is what goes from block to block.
struct Cell {
    float4 sums = {};
    Mass mass = {kNoExponent, 0};
};

TKS_DEVICE Cell joined(const Cell &a, Cell b) {
    const Factors f = factors_of(a.mass.exponent, b.mass.exponent);
    return {{f.join(a.sums.x, b.sums.x), f.join(a.sums.y, b.sums.y), f.join(a.sums.z, b.sums.z),
             f.join(a.sums.w, b.sums.w)},
            {b.mass.exponent, f.join(a.mass.total, b.mass.total)}};
}

// A block's way through its tiles. A stack holds the nodes that wait for their right neighbour.
class Walk {
  public:
    // A run of up to 2^n tiles has at most two nodes of level n, and those meet nothing else.
    TKS_DEVICE explicit Walk(Run tiles)
        : last_(pinned(tiles.end() - 1)), top_(pinned(1u << bit_width(tiles.count - 1))) {}

    TKS_DEVICE void enter(int tile) {
        is_root_ = tile == last_;
        const unsigned zeros = ~tile | top_;
        level_ = zeros & -zeros;
        joins_ = is_root_ ? waiting_ : waiting_ & (level_ - 1);
        waiting_ ^= joins_ | level_;
    }

    // The levels of the waiting nodes that the tile joins, from the lowest.
    TKS_DEVICE unsigned joins() const { return joins_; }

    // What comes of that is the block's root, or waits at a level.
    TKS_DEVICE bool is_root() const { return is_root_; }
    TKS_DEVICE int level() const { return bit_width(level_) - 1; }

  private:
    const int last_;
    const unsigned top_; // this and the next three have a bit for each level
    unsigned waiting_ = 0, joins_ = 0, level_ = 0;
    bool is_root_ = false;
};

// The root's sums are [column][dimension], with columns apart by enough to share no bank.
__host__ __device__ inline int root_pitch(int dim) { return (dim + 31 & ~31) + 4; }

} // namespace tks::attention
