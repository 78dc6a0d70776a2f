// Which block takes which tiles. A warp of each block works this out from the lengths in device
// memory, so the launch is the same for any lengths. No choice here changes a bit of the results.
//
// A stream is one pass of columns over one KV head of one sequence. A block takes an aligned run of
// 2^level of a stream's tiles, a cluster an aligned run of those, and that is a part of the stream.
#pragma once

#include "cuda/attention/params.cuh"

namespace tks::attention {

// A larger batch fills the GPU as it is, and would take long to survey.
constexpr int kMaxSurveyedBatch = 4096;

struct Run {
    int first, count;

    TKS_DEVICE int end() const { return first + count; }
    // The aligned runs of 2^bits that this one touches.
    TKS_DEVICE Run coarser(int bits) const {
        return {first >> bits, ((end() - 1) >> bits) - (first >> bits) + 1};
    }
    // What this one has of such a run.
    TKS_DEVICE Run within(int index, int bits) const {
        const int from = max(first, index << bits);
        return {from, min(end(), (index + 1) << bits) - from};
    }
};

// A cluster's piece of work.
struct alignas(16) Item {
    tks_sequence sequence;
    tks_span seen;
    int index; // of the sequence
    int kv_head, first_column, columns;
    Run tiles;      // this block's, if any
    Run nodes;      // the cluster's blocks', in order of rank
    Run parts;      // the stream's
    int part;       // which of those this is
    int first_slot; // in the workspace, of a stream of several parts
};

// Past L1, where a guess must not leave an old value.
TKS_DEVICE int32_t read_fresh(const int32_t *at) {
    int32_t value;
    asm volatile("ld.relaxed.gpu.global.s32 %0, [%1];" : "=r"(value) : "l"(at) : "memory");
    return value;
}

TKS_DEVICE tks_stated read_stated(const tks_attention_job &job, int index) {
    tks_stated stated = {};
    if (job.lengths && index < job.batch) stated.length = read_fresh(job.lengths + index);
    if (job.query_offsets && index < job.batch)
        stated.first_row = read_fresh(job.query_offsets + index),
        stated.end_row = read_fresh(job.query_offsets + index + 1);
    return stated;
}

// What a block keeps from item to item. A unit is an item but for its KV head.
struct Progress {
    int level, items;
    int number;                  // of the current item
    int sequences, units, slots; // that lie before it, up to a multiple of 32 sequences
};

// By one warp, with a lane for each of 32 sequences.
template <Mode kMode> class Schedule : Worker {
  public:
    // `stated` is of this lane's first sequence.
    TKS_DEVICE Schedule(const Params &p, tks_stated stated, Progress &progress)
        : p_(p), is_alone_(p.job.batch == 1), at_(progress),
          first_work_(work_of(lane_id(), tks_sequence_from(&p.job, lane_id(), stated))) {}

    TKS_DEVICE void begin() {
        if (p_.job.batch > kMaxSurveyedBatch) {
            at_.level = kMaxLevels,
            at_.items = p_.job.batch * most_passes() * p_.job.cache.kv_heads;
            return;
        }
        choose_level();
        // A cluster takes one item, as its inbox opens once. Other blocks take several, and
        // smaller ones end closer together.
#pragma unroll 1
        for (bool is_last = false;; is_last = p_.cluster_bits == 0) {
            int units = 0;
            survey([&](const Work &work) { units += work.passes * parts_of(work.tiles).count; });
            at_.items = __reduce_add_sync(kAllLanes, units) * p_.job.cache.kv_heads;
            if (at_.items <= p_.clusters || is_last || at_.level + p_.cluster_bits == 0) return;
            at_.level += p_.cluster_bits > 0 ? 1 : -1;
        }
    }

    // One lane writes the current item, which may have no columns.
    TKS_DEVICE void find(Item &item) {
        const int unit = p_.by_kv_heads.quotient(at_.number);
        const Place place = place_of(unit);
        if (place.is_own) item = item_at(place, at_.number - unit * p_.job.cache.kv_heads);
    }

  private:
    struct Work {
        int index;
        tks_sequence sequence;
        tks_span seen;
        Run tiles; // at least one, as a query that sees nothing has results too
        int passes;
    };
    struct Place {
        Work work;
        int unit, slot; // within the sequence, and its first
        bool is_own;
    };

    TKS_DEVICE int passes_of(int tokens) const {
        return p_.by_columns.quotient(tokens * p_.job.group + p_.columns - 1);
    }
    TKS_DEVICE int most_passes() const { return passes_of(p_.job.tokens); }

    TKS_DEVICE Work work_of(int index, tks_sequence sequence) const {
        if (index >= p_.job.batch) sequence.tokens = 0;
        const tks_span seen = tks_seen_by_any(&p_.job, sequence);
        const Run positions = kMode == Mode::kScores
                                  ? Run{0, p_.job.capacity}
                                  : Run{seen.first, max(seen.end - seen.first, 1)};
        return {index, sequence, seen, positions.coarser(kTileBits), passes_of(sequence.tokens)};
    }
    TKS_DEVICE Work work_of(int index) const {
        return work_of(index, tks_sequence_of(&p_.job, min(index, p_.job.batch - 1)));
    }

    TKS_DEVICE Run parts_of(Run tiles) const {
        const Run nodes = tiles.coarser(at_.level);
        const bool is_whole = tiles.count <= 1 << at_.level || nodes.count <= 1 << p_.cluster_bits;
        return is_whole ? Run{0, 1} : nodes.coarser(p_.cluster_bits);
    }

    // Calls visit(work) for this lane's share of the batch.
    template <class Visit> TKS_DEVICE void survey(Visit visit) const {
        visit(first_work_);
#pragma unroll 1
        for (int first = kWarp; first < p_.job.batch; first += kWarp)
            visit(work_of(first + lane_id()));
    }

    // The least at which there is a block for every run of tiles.
    TKS_DEVICE void choose_level() {
        constexpr int kPlenty = 1 << 25; // gives the highest level, and 32 such fit an int
        int total = 0, longest = 1;
        survey([&](const Work &work) {
            total = min(total + work.tiles.count * work.passes * p_.job.cache.kv_heads, kPlenty);
            longest = max(longest, work.tiles.count);
        });
        total = max(__reduce_add_sync(kAllLanes, total), 1),
        longest = __reduce_max_sync(kAllLanes, longest);
        at_.level = min(bit_width(p_.by_aimed_blocks.quotient(total - 1)), kMaxLevels);
        if (kMode != Mode::kScores && longest <= kPatience << p_.cluster_bits)
            at_.level = max(at_.level, bit_width(longest - 1) - p_.cluster_bits);
    }

    // Units must not fall from call to call.
    TKS_DEVICE Place place_of(int unit) {
        if (is_alone_) return {first_work_, unit, 0, lane_id() == 0};
        if (p_.job.batch > kMaxSurveyedBatch)
            return {work_of(unit / most_passes()), unit % most_passes(), 0, lane_id() == 0};
#pragma unroll 1
        for (;; at_.sequences += kWarp) {
            const Work work = at_.sequences ? work_of(at_.sequences + lane_id()) : first_work_;
            const int parts = parts_of(work.tiles).count, units = work.passes * parts;
            const int slots = parts > 1 ? units : 0;
            const int unit_end = at_.units + warp_scan(units),
                      slot_end = at_.slots + warp_scan(slots);
            if (__any_sync(kAllLanes, unit < unit_end))
                return {work, unit - unit_end + units, slot_end - slots,
                        unit < unit_end && unit >= unit_end - units};
            at_.units = __shfl_sync(kAllLanes, unit_end, kWarp - 1);
            at_.slots = __shfl_sync(kAllLanes, slot_end, kWarp - 1);
        }
    }

    TKS_DEVICE Item item_at(const Place &place, int kv_head) const {
        const Work &work = place.work;
        const int kv_heads = p_.job.cache.kv_heads, rank = rank_in_cluster(p_);
        Item item;
        item.sequence = work.sequence, item.seen = work.seen, item.index = work.index,
        item.kv_head = kv_head;
        item.parts = parts_of(work.tiles);
        int pass = 0, part = place.unit;
        if (part >= item.parts.count)
            pass = part / item.parts.count, part -= pass * item.parts.count;
        item.part = item.parts.first + part;
        item.first_slot = place.slot * kv_heads + (pass * kv_heads + kv_head) * item.parts.count;
        item.first_column = pass * p_.columns;
        item.columns = min(work.sequence.tokens * p_.job.group - item.first_column, p_.columns);

        item.nodes = work.tiles.coarser(at_.level);
        if (item.parts.count > 1) item.nodes = item.nodes.within(item.part, p_.cluster_bits);
        item.tiles = work.tiles.within(item.nodes.first + rank, at_.level);
        if (work.tiles.count <= 1 << at_.level) item.nodes.count = 1, item.tiles = work.tiles;
        if (rank >= item.nodes.count || item.columns <= 0) item.tiles.count = 0;
        return item;
    }

    const Params &p_;
    const bool is_alone_;
    Progress &at_;
    const Work first_work_;
};

} // namespace tks::attention
