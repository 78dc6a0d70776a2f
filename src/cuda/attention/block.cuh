// What a block's teams share, and how they learn whether its plan holds.
#pragma once

#include <cfloat>

#include "cuda/attention/ring.cuh"
#include "cuda/attention/schedule.cuh"

namespace tks::attention {

constexpr int kMaxPanels = 9;

// A weight stands for itself times 2^exponent, with a whole exponent for each node and column. So
// rescaling never rounds. This is the exponent of nothing; -inf would make NaN of a difference.
constexpr float kNoExponent = -FLT_MAX;

// A column's weights in a node add up to total * 2^exponent.
struct alignas(8) Mass {
    float exponent, total;
};

// The start of shared memory.
struct alignas(128) Block {
    Item item;
    Progress progress;
    tks_stated stated[kWarp];
    bool holds[kThreads / kWarp]; // what each warp's gate said
    bool is_last;                 // of the blocks that bring a slice

    RingBarriers keys, values, weights;
    uint64_t mail;

    alignas(16) float maxima[2][kMaxColumns][kTileStrips]; // for even and for odd tiles
    float unscale[kMaxPanels * kMaxColumns];               // of the queries
    unsigned presence[kMaxStages][2];                      // which rows of a panel of keys exist
    alignas(16) Mass root[kMaxColumns];

    template <class Item> TKS_DEVICE Item *at(int offset) {
        return reinterpret_cast<Item *>(reinterpret_cast<char *>(this) + offset);
    }
};

// A block plans while the kernel before it still runs, from lengths that this may yet change. That
// is rare, as they change once a token and not once a layer. Every warp reads them again after the
// wait, and if they differ the block plans again.
class Gate : Worker {
  public:
    TKS_DEVICE Gate(const Params &p, Block &block, bool is_guess)
        : p_(p), block_(block), is_guess_(is_guess), guess_(block.stated[lane_id()]),
          truth_(guess_) {}

    // Loads that are safe under any plan may go between these two.
    TKS_DEVICE void open() {
        await_predecessor<Release::kLater>();
        if (is_guess_) truth_ = read_stated(p_.job, lane_id());
    }
    TKS_DEVICE bool holds() const {
        const bool is_same = __all_sync(kAllLanes, ((truth_.length ^ guess_.length) |
                                                    (truth_.first_row ^ guess_.first_row) |
                                                    (truth_.end_row ^ guess_.end_row)) == 0);
        if (lane_id() == 0) block_.holds[thread_id() / kWarp] = is_same;
        return is_same;
    }

  private:
    const Params &p_;
    Block &block_;
    const bool is_guess_;
    const tks_stated guess_;
    tks_stated truth_;
};

// Where a column's numbers are in an array of [rows, heads, any].
struct Column {
    int token, head;

    TKS_DEVICE Column(const Params &p, const Item &item, int column)
        : token(p.by_group.quotient(item.first_column + column)),
          head((item.kv_head - token) * p.job.group + item.first_column + column) {}
    TKS_DEVICE int64_t start(const tks_heads &array, const Item &item) const {
        return tks_head_start(&array, item.sequence.first_row + token, head);
    }
};

} // namespace tks::attention
