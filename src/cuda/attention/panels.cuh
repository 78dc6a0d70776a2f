// How a tile's keys and values lie in shared memory. A panel is up to 128 elements of each of the
// tile's 64 rows, and fills one stage of a ring.
#pragma once

#include "core/blocks.h"
#include "cuda/attention/block.cuh"

namespace tks::attention {

constexpr int kLineBytes = 128, kLineVectors = kLineBytes / kVectorBytes;

// Two halves, each with a line of every row. A line's vectors are permuted by its row's number, so
// that eight rows' share no bank.
template <tks_type kType> struct Panel {
    static constexpr int kRowBytes = 2 * kLineBytes, kDims = kRowBytes / (kType == TKS_F32 ? 4 : 2);
    static constexpr int kPitch = kLineBytes, kHalfBytes = kTileSlots * kPitch;

    static int stage_bytes(int row_bytes) { return (row_bytes > kLineBytes ? 2 : 1) * kHalfBytes; }
    static TKS_DEVICE int offset(int row, int vector) {
        return (vector >> 3) * kHalfBytes + row * kPitch + ((vector ^ row) & 7) * kVectorBytes;
    }
    static TKS_DEVICE int lead(int address) { return 0; }
    // The products take whole halves.
    static TKS_DEVICE int filled(int bytes) { return bytes > kLineBytes ? kRowBytes : kLineBytes; }
};
static_assert(kMaxPanels * Panel<TKS_F32>::kDims >= TKS_MAX_HEAD_DIM);

// Four blocks, in the aligned vectors that hold them: the first starts `lead` bytes in.
template <> struct Panel<TKS_Q8_0> {
    static constexpr int kBlocks = 4, kRowBytes = kBlocks * TKS_Q8_0_BYTES;
    static constexpr int kDims = kBlocks * TKS_GROUP, kPitch = 11 * kVectorBytes;
    static constexpr int kHalfBytes = kLineBytes; // from a row's first line to its second

    static int stage_bytes(int row_bytes) { return kTileSlots * kPitch; }
    static TKS_DEVICE int offset(int row, int vector) {
        return row * kPitch + vector * kVectorBytes;
    }
    static TKS_DEVICE int lead(int address) { return address & (kVectorBytes - 1); }
    static TKS_DEVICE int filled(int bytes) { return bytes; }
};

// One side's panels, as their loaders and their readers both see them.
template <tks_type kType> class Panels {
  public:
    TKS_DEVICE Panels(const tks_kv_side &cache, const Side &side, Block &block)
        : side_(side), ring_(block.at<char>(side.ring)), row_bytes_(cache.row_bytes),
          address_(static_cast<int>(reinterpret_cast<int64_t>(cache.data) +
                                    block.item.kv_head * cache.head_bytes) &
                   (kVectorBytes - 1)) {}

    TKS_DEVICE int count() const { return side_.panels; }
    TKS_DEVICE char *ring() const { return ring_; }
    TKS_DEVICE char *stage(const Ring &ring) const {
        return ring_ + ring.stage() * side_.stage_bytes;
    }

    // Within a row of the cache.
    static TKS_DEVICE int start(int panel) { return panel * Panel<kType>::kRowBytes; }
    TKS_DEVICE int bytes(int panel) const {
        return min(row_bytes_ - start(panel), Panel<kType>::kRowBytes);
    }
    TKS_DEVICE int lead(int panel) const {
        return side_.copy_bytes == kVectorBytes ? Panel<kType>::lead(address_ + start(panel)) : 0;
    }

  private:
    const Side side_;
    char *const ring_;
    const int row_bytes_, address_;
};

} // namespace tks::attention
