// The loaders: two warps copy keys into shared memory, and two values. Each lane finds one row of
// every tile. Rows that no query sees become zeros.
#pragma once

#include "cuda/attention/panels.cuh"

namespace tks::attention {

constexpr int kSideWarps = kTileSlots / kWarp;
constexpr int kPanelArrivals = kSideWarps * (kWarp + kWarpArrivals);

// As tks_place_of, with the page unchecked so that nothing waits for the table yet.
TKS_DEVICE tks_kv_place look_up(const Params &p, const Item &item, int position) {
    const tks_attention_job &job = p.job;
    if (position < item.seen.first || position >= item.seen.end) return {-1, 0};
    const int slot =
        job.is_ring ? position - p.by_capacity.quotient(position) * job.capacity : position;
    if (!job.is_paged) return {item.index, slot};
    const int entry = p.by_page_slots.quotient(slot);
    return {read_fresh(job.page_table + item.index * job.page_table_stride + entry),
            slot - entry * job.cache.page_slots};
}

TKS_DEVICE bool exists(const Params &p, tks_kv_place place) {
    return static_cast<unsigned>(place.page) < static_cast<unsigned>(p.job.cache.pages);
}

TKS_DEVICE void prefetch_row(const char *row, int bytes) {
#pragma unroll 1
    for (int at = 0; at < bytes; at += 2 * kLineBytes) {
        prefetch(row + at);
        if (at + kLineBytes < bytes) prefetch(row + at + kLineBytes);
    }
}

// By all of a block. This only fills L2, which stays coherent, so it may come before the wait.
TKS_DEVICE void prefetch_tiles(const Params &p, const Item &item) {
    const int tiles = max(p.tiles_ahead, bit_width(item.tiles.count) / 2);
    const int rows = min(item.tiles.count, tiles) * kTileSlots;
#pragma unroll 1
    for (int row = pinned(thread_id()) >> 1; row < rows; row += kThreads / 2) {
        const tks_kv_place place = look_up(p, item, item.tiles.first * kTileSlots + row);
        const bool is_value = thread_id() & 1;
        const tks_kv_side &side = is_value ? p.job.cache.values : p.job.cache.keys;
        if (exists(p, place) && (is_value ? p.values : p.keys).panels > 0)
            prefetch_row(tks_kv_row(&side, place, item.kv_head), side.row_bytes);
    }
}

template <tks_type kType, Mode kMode> class Loader : Worker {
  public:
    TKS_DEVICE Loader(const Params &p, Block &block, bool has_values)
        : p_(p), block_(block), has_values_(has_values),
          cache_(has_values ? p.job.cache.values : p.job.cache.keys),
          side_(has_values ? p.values : p.keys), panels_(cache_, side_, block),
          ring_(has_values ? block.values : block.keys, side_.stages) {}

    TKS_DEVICE void run(Gate gate) {
        const Item item = block_.item;
        const char *head = pinned(cache_.data + item.kv_head * cache_.head_bytes);
        const int64_t page_bytes = pinned(cache_.page_bytes),
                      slot_bytes = pinned(cache_.slot_bytes);
        const int own_row = first_row() + lane_id();
        const auto place_in = [&](int tile) {
            return tile < item.tiles.end() ? look_up(p_, item, tile * kTileSlots + own_row)
                                           : tks_kv_place{-1, 0};
        };
        gate.open();
        tks_kv_place place = place_in(item.tiles.first), next = place_in(item.tiles.first + 1);
        if (!gate.holds()) return;
        const auto row_at = [&](tks_kv_place at) {
            return head + at.page * page_bytes + at.slot * slot_bytes;
        };
        if (side_.panels == 0) return;
        // The first keys go ahead, so that they are scored while the values come.
        if (kMode == Mode::kFused && has_values_) meet<kKeysAsked, kTeamThreads>();
#pragma unroll 1
        for (int tile = item.tiles.first; tile < item.tiles.end(); tile++) {
            const char *row = row_at(place);
            const unsigned present = __ballot_sync(kAllLanes, exists(p_, place));
            const bool is_first = tile == item.tiles.first;
            place = next, next = place_in(tile + 2);
            if (p_.looks_ahead && !is_first && exists(p_, place))
                prefetch_row(row_at(place), cache_.row_bytes);
            // The next launch then plans and prefetches while this one ends and the memory idles.
            if (item.tiles.end() - tile <= (is_first ? 1 : 2)) release_successor();
            load_tile(row, present);
            if (kMode == Mode::kFused && is_first && !has_values_) pass<kKeysAsked, kTeamThreads>();
        }
    }

  private:
    static constexpr int kRowsAtOnce = kWarp / kLineVectors, kRounds = kWarp / kRowsAtOnce;

    TKS_DEVICE int first_row() const { return thread_id() & kWarp; }
    static TKS_DEVICE const char *row_of_lane(const char *own, int lane) {
        return reinterpret_cast<const char *>(
            __shfl_sync(kAllLanes, reinterpret_cast<uintptr_t>(own), lane));
    }

    TKS_DEVICE void load_tile(const char *own, unsigned present) {
        const char *rows[kRounds];
#pragma unroll
        for (int i = 0; i < kRounds; i++)
            rows[i] = row_of_lane(own, i * kRowsAtOnce + lane_id() / kLineVectors);
#pragma unroll 1
        for (int panel = 0; panel < panels_.count(); panel++) {
            ring_.begin_writing();
            if (side_.copy_bytes == kVectorBytes)
                copy_vectors(panel, rows, present);
            else
                copy_unaligned(panel, own, present);
            ring_.count_copies();
            if (!has_values_ && lane_id() == 0)
                block_.presence[ring_.stage()][first_row() / kWarp] = present;
            ring_.end_writing();
        }
    }

    // Eight lanes take a line of a row.
    TKS_DEVICE void copy_vectors(int panel, const char *(&rows)[kRounds], unsigned present) const {
        const int lead = panels_.lead(panel), bytes = lead + panels_.bytes(panel);
        const int vector = lane_id() % kLineVectors, row = first_row() + lane_id() / kLineVectors;
        const int from = Panels<kType>::start(panel) - lead + vector * kVectorBytes;
        const int left = bytes - vector * kVectorBytes;
        char *stage = panels_.stage(ring_);
        const auto for_each_vector = [&](auto visit) {
#pragma unroll
            for (int i = 0; i < kRounds; i++)
#pragma unroll
                for (int line = 0; line < 2; line++) // rows that are 8 apart are permuted alike
                    visit(i, line,
                          stage + Panel<kType>::offset(row + i % 2 * kRowsAtOnce, vector) +
                              line * Panel<kType>::kHalfBytes + i / 2 * 8 * Panel<kType>::kPitch);
        };
        const auto copy = [&](int i, int line, char *to, bool is_wanted) {
            const int size =
                kType == TKS_Q8_0 ? min(left - line * kLineBytes, kVectorBytes) : kVectorBytes;
            copy_vector(to, rows[i] + from + line * kLineBytes, size, is_wanted);
        };
        if (present == kAllLanes && Panel<kType>::filled(bytes) == bytes)
            return for_each_vector(
                [&](int i, int line, char *to) { copy(i, line, to, left > line * kLineBytes); });
        const unsigned own = present >> lane_id() / kLineVectors;
        const unsigned wanted[] = {left > 0 ? own : 0, left > kLineBytes ? own : 0};
        for_each_vector([&](int i, int line, char *to) {
            copy(i, line, to, wanted[line] >> i * kRowsAtOnce & 1);
        });
        const int unfilled = Panel<kType>::filled(bytes) - vector * kVectorBytes;
        const unsigned cleared[] = {unfilled > 0 ? ~wanted[0] : 0,
                                    unfilled > kLineBytes ? ~wanted[1] : 0};
        for_each_vector([&](int i, int line, char *to) {
            if (cleared[line] >> i * kRowsAtOnce & 1) *reinterpret_cast<uint4 *>(to) = {};
        });
    }

    TKS_DEVICE void copy_unaligned(int panel, const char *own, unsigned present) const {
        const int bytes = panels_.bytes(panel), step = side_.copy_bytes;
#pragma unroll 1
        for (int i = 0; i < kWarp; i++) {
            const char *from = row_of_lane(own, i) + Panels<kType>::start(panel);
#pragma unroll 1
            for (int at = lane_id() * step; at < Panel<kType>::filled(bytes); at += kWarp * step) {
                char *to = panels_.stage(ring_) + at % kVectorBytes +
                           Panel<kType>::offset(first_row() + i, at / kVectorBytes);
                const int left = present >> i & 1 ? max(bytes - at, 0) : 0;
                if (step == 4)
                    copy_word(to, from + at, min(left, 4));
                else
                    *reinterpret_cast<uint16_t *>(to) = left > 0 ? read<uint16_t>(from + at) : 0;
            }
        }
    }

    const Params &p_;
    Block &block_;
    const bool has_values_;
    const tks_kv_side &cache_;
    const Side side_;
    const Panels<kType> panels_;
    Ring ring_;
};

} // namespace tks::attention
