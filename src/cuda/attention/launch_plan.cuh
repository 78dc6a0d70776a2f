// What the host decides about a launch of attention: its grid, and its shared memory. It knows the
// cache's capacity, but no sequence's length.
#pragma once

#include "cuda/attention/finish.cuh"
#include "cuda/gpu.cuh"

namespace tks::attention {

// A split stream has under three parts for each block's worth of its tiles, and twice that if the
// schedule halves the items.
constexpr int kSlotsPerBlock = 6;

// As many as run at once, and as the workspace has counters for.
inline int most_blocks(const Gpu &gpu) {
    constexpr int kCounters = TKS_WORKSPACE_HEADER_BYTES / sizeof(unsigned) - 1;
    return std::min(2 * gpu.multiprocessors, kCounters / (kSlotsPerBlock * kSlotCounters));
}

// The new tokens lengthen a window's span, and it may start anywhere in a tile.
inline int tiles_in_window(int span) {
    return (span + TKS_ATTENTION_MAX_TOKENS - 2) / kTileSlots + 2;
}

inline int bands_of(int columns) { return ceil_div(columns, kBandColumns); }
inline int pair_bits(int columns) {
    return ceil_log2(ceil_div(std::min(columns, kBandColumns), 2));
}

inline int node_vectors(int columns, int dim) {
    return bands_of(columns) * ceil_div(dim, 2 * kSlabDims) * 2 * slab_vectors(pair_bits(columns));
}

template <class Action> auto with_cache_type(tks_type type, Action action) {
    if (type == TKS_F16) return action(std::integral_constant<tks_type, TKS_F16>());
    if (type == TKS_BF16) return action(std::integral_constant<tks_type, TKS_BF16>());
    if (type == TKS_F32) return action(std::integral_constant<tks_type, TKS_F32>());
    return action(std::integral_constant<tks_type, TKS_Q8_0>());
}

template <tks_type kType> Side side_of(const tks_kv &cache, const tks_kv_side &side) {
    const int64_t between_rows =
        (cache.pages > 1 ? side.page_bytes : 0) | (cache.page_slots > 1 ? side.slot_bytes : 0);
    const int64_t all = between_rows | reinterpret_cast<int64_t>(side.data) |
                        (cache.kv_heads > 1 ? side.head_bytes : 0);
    Side result = {};
    result.panels = ceil_div(side.dim, Panel<kType>::kDims);
    result.stage_bytes = Panel<kType>::stage_bytes(side.row_bytes);
    result.copy_bytes = all % 4 == 0 ? 4 : 2;
    if ((kType == TKS_Q8_0 ? between_rows : all) % kVectorBytes == 0)
        result.copy_bytes = kVectorBytes;
    return result;
}

class LaunchPlan {
  public:
    // `overlaps`: the launch may start while the one before it runs.
    LaunchPlan(const Gpu &gpu, const tks_attention_job &job, Mode mode, bool overlaps)
        : gpu_(gpu), mode_(mode) {
        const tks_kv &cache = job.cache;
        p_.job = job;
        with_cache_type(cache.type, [&](auto type) {
            constexpr tks_type kType = decltype(type)::value;
            if (mode != Mode::kApply) p_.keys = side_of<kType>(cache, cache.keys);
            if (mode != Mode::kScores) p_.values = side_of<kType>(cache, cache.values);
            band_bytes_ = sizeof(BandWeights<kType>);
        });
        tile_bytes_ = kTileSlots * ((p_.keys.panels ? cache.keys.row_bytes : 0) +
                                    (p_.values.panels ? cache.values.row_bytes : 0));
        tiles_ = ceil_div(std::clamp<int>(job.capacity, 1, TKS_ATTENTION_MAX_SPAN * 2), kTileSlots);
        const int windowed = tiles_in_window(tks_longest_span(&job));
        if (mode != Mode::kScores) tiles_ = job.is_ring ? windowed : std::min(tiles_, windowed);

        p_.by_group = Divisor(job.group), p_.by_kv_heads = Divisor(cache.kv_heads);
        p_.by_column_cells = Divisor(cache.values.dim / 4);
        if (job.is_paged) p_.by_page_slots = Divisor(cache.page_slots);
        if (job.is_ring) p_.by_capacity = Divisor(job.capacity);
        p_.inverse_softcap = job.softcap > 0 ? 1 / job.softcap : 0;
        p_.tiles_ahead = kRingBytes / tile_bytes_;
        p_.guesses = overlaps && job.batch <= kWarp;
        p_.has_third_terms =
            mode != Mode::kApply && cache.type == TKS_BF16 && job.q.type == TKS_F32;
        p_.writes_fours =
            is_in_fours(job.out.data, job.out.type, job.out.stride | job.out.head_stride);
    }

    // Tries from the fastest way to the one that takes the least shared memory. A block that takes
    // only half of that leaves room for the next launch's.
    bool choose() {
        set_columns(kMaxColumns);
        for (const int columns : {prefers_bands() ? kBandColumns : kMaxColumns, kBandColumns})
            for (const bool may_cluster : {true, false})
                for (const int sharers : {2, 1}) {
                    set_columns(columns);
                    size_grid(may_cluster && mode_ != Mode::kScores, sharers);
                    if (lay_out(sharers)) return true;
                }
        return false;
    }

    const Params &params() const { return p_; }
    Grid grid() const {
        return {int64_t{p_.clusters} << p_.cluster_bits, kThreads, static_cast<size_t>(end_),
                1 << p_.cluster_bits};
    }

  private:
    // With more bytes under way from each multiprocessor, an H100's memory gets slower.
    static constexpr int kRingBytes = 64 * 1024;
    static constexpr int kReservedBytes = 1024; // the system's, in every block

    // A stream with one cluster takes as long as the next power of two of tiles would. Where a
    // block could get more than this many, streams get two, though some blocks then share a
    // multiprocessor.
    static constexpr int kMaxLoneTiles = 16;

    void set_columns(int most) {
        const int columns = std::min(p_.job.tokens * p_.job.group, most);
        p_.columns = columns, p_.by_columns = Divisor(columns), p_.pair_bits = pair_bits(columns);
        p_.node_vectors =
            mode_ == Mode::kScores ? 0 : node_vectors(columns, p_.job.cache.values.dim);
    }

    int cells() const { return p_.columns * p_.job.cache.values.dim / 4; }
    int streams() const {
        const tks_attention_job &job = p_.job;
        return job.batch * job.cache.kv_heads * ceil_div(job.tokens * job.group, p_.columns);
    }
    bool is_long(int64_t passes) const { return passes * tiles_ >= 3 * gpu_.multiprocessors; }
    bool has_large_merge() const { return cells() > int64_t{256} * streams(); }

    // Several tokens over a short cache wait for their merge, not for memory. A pass for each band
    // spreads that merge over twice the clusters, and the second read of the cache hits L2.
    bool prefers_bands() const {
        return mode_ != Mode::kScores && p_.job.group <= kBandColumns && has_large_merge() &&
               !is_long(2 * streams());
    }

    // Clusters of eight leave some of an H100's multiprocessors out, and then a power of two of
    // tiles finds only 64 blocks. Those nearly keep up with the memory, unless a tile is small or
    // takes more work. Pairs reach every multiprocessor, at the price of more parts to join.
    bool prefers_pairs() const {
        const bool is_slow = p_.job.cache.type == TKS_Q8_0 || p_.has_third_terms ||
                             p_.columns > kBandColumns || tile_bytes_ < kRingBytes / 2;
        return is_slow && is_long(streams()) && !has_large_merge();
    }

    // Every stream must find a cluster, and those of a batch, which may differ in length, two.
    void size_grid(bool may_cluster, int sharers) {
        const tks_attention_job &job = p_.job;
        const int streams = this->streams(), each = streams > gpu_.multiprocessors ? sharers : 1;
        const int blocks = std::min(each * gpu_.multiprocessors, most_blocks(gpu_));
        const auto resident = [&](int bits) {
            return bits ? std::min(gpu_.resident_clusters[1 << bits], blocks >> bits) : blocks;
        };
        int bits = may_cluster ? std::min(ceil_log2(tiles_), prefers_pairs() ? 1 : 3) : 0;
        while (bits > 0 && resident(bits) < streams * (job.batch > 1 ? 2 : 1)) bits--;
        const int parts =
            tiles_ <= kPatience << bits && mode_ != Mode::kScores ? 1 : ceil_div(tiles_, 1 << bits);
        p_.cluster_bits = bits, p_.slice_cells = Slice::most_cells(cells(), bits);
        int clusters = resident(bits);
        if (bits > 0 && tiles_ > kMaxLoneTiles << bits)
            clusters = std::max(clusters, std::min(2 * streams, most_blocks(gpu_) >> bits));
        p_.clusters = static_cast<int>(std::min<int64_t>(clusters, int64_t{streams} * parts));
        p_.by_aimed_blocks = Divisor(clusters << bits);
        p_.looks_ahead = bits > 1;
        // Few blocks may each have more under way. Two on a multiprocessor need a tile and a half.
        ring_bytes_ = p_.looks_ahead ? kRingBytes + kRingBytes / 4 : kRingBytes;
        if (each > 1) ring_bytes_ = std::clamp(tile_bytes_ * 3 / 2, kRingBytes / 2, kRingBytes);
    }

    static int in_lines(int bytes) { return ceil_div(bytes, kLineBytes) * kLineBytes; }

    int take(int bytes) {
        end_ += in_lines(bytes);
        return end_ - in_lines(bytes);
    }

    bool lay_out(int sharers) {
        SharedLayout &shared = p_.shared;
        const int room = (gpu_.shared_bytes + kReservedBytes) / sharers - kReservedBytes;
        const int bands = mode_ == Mode::kScores ? 0 : bands_of(p_.columns);
        const int terms = p_.keys.panels * p_.columns * kColumnTerms;
        end_ = sizeof(Block);
        shared.queries = take(padded_bytes<uint4>(terms));
        shared.third_terms = take(p_.has_third_terms ? padded_bytes<uint2>(terms) : 0);
        shared.weights = take(kWeightStages * bands * band_bytes_);
        shared.masses = take(padded_bytes<BandMasses>(kTeamWarps * bands));
        shared.inbox = take(p_.cluster_bits ? (p_.slice_cells << p_.cluster_bits) * kCellBytes : 0);

        // The rings come before the stack, whose level n is used once in 2^(n + 1) tiles.
        const int node_bytes = padded_bytes<float4>(p_.node_vectors);
        const int root_floats = (bands * 2 << p_.pair_bits) * root_pitch(p_.job.cache.values.dim);
        if (!take_rings(room - end_ - node_bytes, in_lines(padded_bytes<float>(root_floats))))
            return false;
        shared.levels = bands ? std::min((room - end_) / node_bytes, ceil_log2(tiles_) + 1) : 0;
        shared.stack = take(shared.levels * node_bytes);
        return sharers == 1 || p_.keys.stages + p_.values.stages >= 3;
    }

    // They grow in turn.
    bool take_rings(int room, int root_bytes) {
        Side &keys = p_.keys, &values = p_.values;
        const auto bytes_of = [](const Side &side) { return side.stages * side.stage_bytes; };
        const auto bytes = [&] { return std::max(bytes_of(keys), root_bytes) + bytes_of(values); };
        keys.stages = keys.panels > 0, values.stages = values.panels > 0;
        while (bytes_of(keys) + bytes_of(values) < ring_bytes_) {
            const bool is_values = !keys.panels || (values.panels && values.stages <= keys.stages);
            Side &side = is_values ? values : keys;
            if (side.stages == kMaxStages || bytes() + side.stage_bytes > room) break;
            side.stages++;
        }
        keys.ring = take(std::max(bytes_of(keys), root_bytes)),
        values.ring = take(bytes_of(values));
        return bytes() <= room;
    }

    const Gpu &gpu_;
    const Mode mode_;
    Params p_ = {};
    int tiles_; // the most that a stream can have
    int tile_bytes_, band_bytes_ = 0, ring_bytes_ = 0;
    int end_ = 0; // of shared memory
};

} // namespace tks::attention
