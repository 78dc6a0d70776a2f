// The top of the tree, and the results. A cluster's blocks swap cells so that each has a slice of
// all their roots. A stream of several parts goes on through the workspace, where the last block to
// bring a slice joins it. No block waits for one outside its cluster.
#pragma once

#include "cuda/attention/weigher.cuh"
#include "cuda/cluster.cuh"

namespace tks::attention {

// Parts with more cells than this, or more nodes, are first joined in aligned groups, each by a
// block of its own.
constexpr int kMostCellsAtOnce = 2048, kMostNodes = 64;

// Each of a slot's slices has a counter for its group and one for its stream, after the queue's.
constexpr int kSlotCounters = 2;

constexpr int kCellBytes = sizeof(float4) + sizeof(Mass);

// Cells are dealt to a cluster's blocks in pairs. A column has a whole number of pairs.
class Slice {
  public:
    TKS_DEVICE Slice(int cells, int rank, int bits)
        : cells_(2 * ((cells / 2 - rank + (1 << bits) - 1) >> bits)), rank_(rank), bits_(bits) {}

    static __host__ __device__ int most_cells(int cells, int bits) {
        return 2 * ((cells / 2 + (1 << bits) - 1) >> bits);
    }
    TKS_DEVICE int cells() const { return cells_; }
    TKS_DEVICE int cell(int own) const { return ((own & ~1) << bits_) + 2 * rank_ + (own & 1); }
    TKS_DEVICE int rank_with(int cell) const { return cell >> 1 & ((1 << bits_) - 1); }
    TKS_DEVICE int place_of(int cell) const { return (cell >> bits_ & ~1) + (cell & 1); }

  private:
    int cells_, rank_, bits_;
};

TKS_DEVICE Cell from_lane(const Cell &cell, int distance) {
    const auto swap = [&](float value) { return __shfl_xor_sync(kAllLanes, value, distance); };
    return {{swap(cell.sums.x), swap(cell.sums.y), swap(cell.sums.z), swap(cell.sums.w)},
            {swap(cell.mass.exponent), swap(cell.mass.total)}};
}

// The weighers end last, so the other teams do the finishing. Each step works out its addresses
// before it waits for its cells.
constexpr int kFinishers = kWeighers * kTeamThreads;

// Joins up to 64 neighbouring nodes of one level, as the tree does. A lane loads four of a cell.
// By all of a block, which gives up if ready() says so. source(node - nodes.first, cell) returns
// where a cell is, and target(cell) what takes its result.
template <class Source, class Target, class Ready>
TKS_DEVICE bool gather(int thread, Run nodes, int cells, Source source, Target target,
                       Ready ready) {
    int bits = bit_width(nodes.count - 1);
    const int before = nodes.first & ((1 << bits) - 1);
    bits += before + nodes.count > 1 << bits;
    const int lane_bits = max(bits - 2, 0), end = cells << lane_bits,
              warp_cells = kWarp >> lane_bits;
    int first = uniform(thread);
    if (first >= min(end, kFinishers)) return ready();
#pragma unroll 1
    for (; first < end; first += kFinishers) {
        // Neighbouring lanes take neighbouring cells, which lie together.
        const int own = (first >> lane_bits) + (thread & (warp_cells - 1)),
                  cell = min(own, cells - 1);
        const int lane = (thread & (kWarp - 1)) >> (5 - lane_bits),
                  node = pinned(4 * lane - before);
        const auto nearest = [&](int i) { return min(max(node + i, 0), nodes.count - 1); };
        const decltype(source(0, 0)) loads[] = {source(nearest(0), cell), source(nearest(1), cell),
                                                source(nearest(2), cell), source(nearest(3), cell)};
        const auto take = target(cell);
        if (first < kFinishers && !ready()) return false;
        Cell four[4];
#pragma unroll
        for (int i = 0; i < 4; i++) four[i] = *loads[i];
#pragma unroll
        for (int i = 0; i < 4; i++)
            if (nearest(i) != node + i) four[i] = {};
        Cell result = joined(joined(four[0], four[1]), joined(four[2], four[3]));
#pragma unroll 1
        for (int distance = warp_cells; distance < kWarp; distance *= 2)
            result = joined(result, from_lane(result, distance));
        if (lane == 0 && own < cells) take(result);
    }
    return true;
}

// A cell in the workspace.
struct Stored {
    float4 *sums;
    Mass *mass;

    TKS_DEVICE Cell operator*() const {
        return {__ldcg(sums), bit_cast<Mass>(__ldcg(reinterpret_cast<const float2 *>(mass)))};
    }
};

// Where a cell goes: to a slot in the workspace, or if there is none, into the results.
template <tks_type kType, Mode kMode> class Target {
  public:
    TKS_DEVICE Target(const Params &p, const Item &item, int cell, Stored slot)
        : p_(p), is_final_(!slot.sums), to_(slot.sums), lse_(reinterpret_cast<float *>(slot.mass)) {
        const tks_attention_job &job = p.job;
        if (is_final_) {
            const int own = p.by_column_cells.quotient(cell),
                      dim = 4 * cell - own * job.cache.values.dim;
            const Column column(p, item, own);
            to_ = static_cast<char *>(job.out.data) +
                  (column.start(job.out, item) + dim) * (job.out.type == TKS_F32 ? 4 : 2);
            if (job.lse.data && dim == 0)
                lse_ = static_cast<float *>(job.lse.data) + column.start(job.lse, item);
            if (job.sinks) sink_ = job.sinks[column.head];
        }
        to_ = pinned(to_), lse_ = pinned(lse_);
    }

    TKS_DEVICE void operator()(Cell cell) const {
        __builtin_assume(__isGlobal(to_));
        if (!is_final_) {
            *static_cast<float4 *>(to_) = cell.sums, *reinterpret_cast<Mass *>(lse_) = cell.mass;
        } else if constexpr (kMode == Mode::kApply) {
            write_out(cell.sums, fast_exp2(cell.mass.exponent));
        } else {
            const bool is_empty = cell.mass.total == 0;
            if (p_.job.sinks) {
                const float exponent = fmaxf(ceilf(sink_ * kLog2E), kNoExponent);
                cell = joined(cell, {{}, {exponent, fast_exp2(sink_ * kLog2E - exponent)}});
            }
            write_out(cell.sums, is_empty ? 0 : fast_reciprocal(cell.mass.total));
            if (lse_)
                *lse_ = is_empty ? sink_ : fmaf(cell.mass.exponent, kLn2, logf(cell.mass.total));
        }
    }

  private:
    // Adding 0 drops a zero's sign, which depends on the empty nodes that it met.
    TKS_DEVICE void write_out(float4 sums, float factor) const {
        const auto scaled = [&](float sum) {
            return fmaf(sum * (1 / kWeightScale<kType>), factor, 0);
        };
        const float out[] = {scaled(sums.x), scaled(sums.y), scaled(sums.z), scaled(sums.w)};
        if (p_.writes_fours) return store_four(to_, p_.job.out.type, 0, out);
#pragma unroll
        for (int i = 0; i < 4; i++) store_float(to_, p_.job.out.type, i, out[i]);
    }

    const Params &p_;
    const bool is_final_;
    void *to_;
    float *lse_; // or a slot's mass
    float sink_ = -INFINITY;
};

template <tks_type kType, Mode kMode> class Finisher : Worker {
  public:
    TKS_DEVICE Finisher(const Params &p, Block &block)
        : p_(p), block_(block), item_(block.item), rank_(rank_in_cluster(p)),
          cells_(item_.columns * column_cells()), slice_(cells_, rank_, p.cluster_bits) {}

    TKS_DEVICE void run() const {
        const ClusterMail mail(block_.mail);
        if (p_.cluster_bits > 0) mail.connect();
        if (item_.columns <= 0) return;
        const bool is_split = item_.parts.count > 1;
        if (p_.cluster_bits > 0 && (item_.nodes.count > 1 || is_split)) {
            swap(mail);
        } else if (item_.tiles.count > 0 && uniform(thread_id()) < kFinishers) {
            meet<kRootReady, kThreads>();
#pragma unroll 1
            for (int cell = thread_id(); cell < cells_; cell += kFinishers)
                To(p_, item_, cell, is_split ? stored(item_.part, cell) : Stored{})(*root_of(cell));
        }
        if (is_split) join_parts();
    }

  private:
    using To = Target<kType, kMode>;

    // Of a cell in shared memory.
    struct Address {
        float4 *sums;
        Mass *mass;

        TKS_DEVICE Address(float4 *its_sums, Mass *its_mass)
            : sums(pinned_shared(its_sums)), mass(pinned_shared(its_mass)) {}
        TKS_DEVICE Cell operator*() const { return {*sums, *mass}; }
    };

    TKS_DEVICE int column_cells() const { return p_.job.cache.values.dim >> 2; }

    TKS_DEVICE Address root_of(int cell) const {
        const int column = p_.by_column_cells.quotient(cell);
        const int padding = (root_pitch(p_.job.cache.values.dim) >> 2) - column_cells();
        return {block_.at<float4>(p_.keys.ring) + cell + column * padding, block_.root + column};
    }

    TKS_DEVICE Address in_inbox(int node, int own) const {
        const int pitch = p_.slice_cells, at = node * pitch + own;
        auto *sums = block_.at<float4>(p_.shared.inbox);
        return {sums + at, reinterpret_cast<Mass *>(sums + (pitch << p_.cluster_bits)) + at};
    }

    TKS_DEVICE void send_root(const ClusterMail &mail) const {
        const int end = cells_;
        int first = uniform(thread_id());
        if (item_.tiles.count == 0 || first >= kFinishers) return;
        if (first >= end) return pass<kRootReady, kThreads>();
#pragma unroll 1
        for (; first < end; first += kFinishers) {
            const int cell = min(first + lane_id(), end - 1), rank = pinned(slice_.rank_with(cell));
            const Address from = root_of(cell), to = in_inbox(rank_, slice_.place_of(cell));
            if (first < kFinishers) meet<kRootReady, kThreads>();
            const Cell own = *from;
            if (first + lane_id() < end)
                mail.send(rank, to.sums, own.sums), mail.send(rank, to.mass, own.mass);
        }
    }

    TKS_DEVICE void swap(const ClusterMail &mail) const {
        mail.expect(item_.nodes.count * slice_.cells() * kCellBytes);
        send_root(mail);
        gather(
            thread_id(), item_.nodes, slice_.cells(),
            [&](int node, int own) { return in_inbox(node, own); },
            [&](int own) {
                return To(p_, item_, slice_.cell(own),
                          item_.parts.count > 1 ? stored(item_.part, own) : Stored{});
            },
            [&] {
                mail.receive();
                return true;
            });
    }

    TKS_DEVICE int slot_of(int part) const { return item_.first_slot + part - item_.parts.first; }
    TKS_DEVICE int slice_of(int part) const { return (slot_of(part) << p_.cluster_bits) + rank_; }

    // A slice has its sums, then its masses.
    TKS_DEVICE Stored stored(int part, int own) const {
        float4 *sums = p_.parts + slice_of(part) * (p_.slice_cells / 2 * 3);
        return {pinned(sums + own), pinned(reinterpret_cast<Mass *>(sums + p_.slice_cells) + own)};
    }

    // A group's result replaces its first part.
    TKS_DEVICE void join_parts() const {
        const Run parts = item_.parts;
        const bool is_grouped =
            parts.count > kMostNodes ||
            (parts.count > 8 && parts.count * p_.slice_cells > kMostCellsAtOnce);
        const int bits = is_grouped ? (bit_width(parts.count - 1) + 1) / 2 : 0;
#pragma unroll 1
        for (bool is_top = bits == 0;; is_top = true) {
            const Run nodes = is_top ? parts.coarser(bits) : parts.within(item_.part >> bits, bits);
            const auto part_of = [&](int node) {
                return max((nodes.first + node) * (is_top ? 1 << bits : 1), parts.first);
            };
            const int slice = slice_of(part_of(0));
            const bool is_last = count_arrival(p_.counters + 1 + slice * kSlotCounters + is_top,
                                               nodes.count, kFinishers);
            if (thread_id() == kFinishers) block_.is_last = is_last;
            const auto source = [&](int node, int own) { return stored(part_of(node), own); };
            const auto target = [&](int own) {
                return To(p_, item_, slice_.cell(own), is_top ? Stored{} : stored(part_of(0), own));
            };
            const auto ready = [&] {
                meet_apart<kArrivalCounted, kThreads>();
                return uniform(block_.is_last) != 0;
            };
            if (!gather(thread_id(), nodes, slice_.cells(), source, target, ready) || is_top)
                return;
        }
    }

    const Params &p_;
    Block &block_;
    const Item &item_;
    const int rank_, cells_;
    const Slice slice_;
};

} // namespace tks::attention
