// Fused softmax and top-k by group maxima. docs/topk-kernel.md tells the whole story.
//
// 1. Stream the row once. Keep a Partial per tile and the maximum of each small group of
//    neighbours. Nothing here branches on the data, so sorted and tied rows stream as fast.
// 2. Each of the k best elements lies in one of the k best groups. Find those groups.
// 3. Read only those again, keep the elements that reach the k-th group's maximum, and sort them.
//
// When rows are few, several blocks share step 1 of a row, and one of them does the rest.
#pragma once

#include <cuda_pipeline_primitives.h>

#include <tokstep/topk.h>

#include "cuda/cluster.cuh"
#include "cuda/groups.cuh"
#include "cuda/sort.cuh"

namespace tks {

// How the summary of a row reaches the block that finishes it.
enum class Handoff {
    kNone,      // one block has the whole row
    kCluster,   // straight into the shared memory of the cluster's first block
    kWorkspace, // through global memory, to whichever block arrives last
};

struct TopkParams {
    tks_topk_args args;
    int blocks_per_row;
    int group_shift;
    int index_bits; // enough for any element of the tiles that a row touches
    int bin_bits;
    int most_groups;     // to read again
    int most_candidates; // to sort; no fewer than most_groups
    int sets;            // for bracket_kth: a power of two, from a warp to the block's threads

    // A row's summary is its tiles' Partials, then its groups' maxima, in multiples of 16 bytes.
    int maxima_at, summary_bytes;
    // Offsets into dynamic shared memory, which begins with the summary.
    int bins_at, chosen_at, candidates_at;
    // In the workspace, per row.
    unsigned *counters;
    char *summaries;
};

struct TopkShared {
    int warp_totals[kWarp];
    Bracket found;
    int gathered[3]; // a counter for each gather
    Partial whole;
    uint64_t barrier;
};

// One block's work on one row.
template <class E> class TopkRow {
  public:
    // Sets up shared memory, and ends with a barrier. Touches no global memory.
    TKS_DEVICE TopkRow(const TopkParams &p, int64_t index, TopkShared &shared, char *arena)
        : p_(p), args_(p.args), shared_(shared), arena_(arena), index_(index),
          row_(Row<E>::template at<kGroupAlignment>(args_.logits, index * args_.logits_stride,
                                                    static_cast<int>(args_.vocab))),
          tiles_(ceil_div(row_.end, kTileVectors * E::kPerVector)),
          histogram_(at<int>(p.bins_at), p.bin_bits, shared.warp_totals) {
        if (thread_id() < 3) shared.gathered[thread_id()] = 0;
        if (thread_id() < p.sets) set_keys()[thread_id()] = key_of<E>(-INFINITY);
        __syncthreads();
    }

    // The bytes that summarize() puts, over all of the row's blocks.
    TKS_DEVICE int summary_traffic() const {
        return groups() * static_cast<int>(sizeof(float)) +
               (wants_sum() ? tiles_ * static_cast<int>(sizeof(Partial)) : 0);
    }

    // Step 1, over one part of the tiles: put(offset, item) fills in the summary.
    template <class Put>
    TKS_DEVICE void summarize(int part, int parts, Temperature temperature, Put put) const {
        for (int index = warp_id() * parts + part; index < tiles_; index += block_warps() * parts) {
            const Tile<E, Caching::kNoAllocate> tile(row_, index);
            const uint4 overhang = tile.load_overhang(row_);
            group_maxima<E>(tile.v, tile.first, p_.group_shift, [&](int group, float best) {
                put(p_.maxima_at + group * static_cast<int>(sizeof best), best);
            });
            if (!wants_sum()) continue;
            const Partial partial = tile.partial(row_, overhang, temperature.inverse());
            if (lane_id() == 0) put(index * static_cast<int>(sizeof partial), partial);
        }
    }

    // Steps 2 and 3, once the summary is in shared memory.
    TKS_DEVICE void finish(Temperature temperature) const {
        const GroupSource all_groups = padded_groups();
        const Range keys = bracket_kth(all_groups);
        Candidate cut = {-INFINITY, kAllTies};
        const ChosenSource<E> pool = choose_groups(all_groups, keys, cut);
        if (warp_id() == block_warps() - 1) { // while the others wait for the row's memory
            const Partial whole = merge(at<Partial>(0), wants_sum() ? tiles_ : 0,
                                        value_of<E>(keys.high), temperature.inverse());
            if (lane_id() == 0) shared_.whole = whole;
        }
        const int count = gather_candidates(pool, keys.high, cut);
        const Candidate *best = sort_best<E>(candidates(), chosen(), count, k(), keys.high, cut,
                                             p_.index_bits, histogram_);
        write_results(best, temperature.inverse());
    }

  private:
    template <class Item> TKS_DEVICE Item *at(int offset) const {
        return reinterpret_cast<Item *>(arena_ + offset);
    }
    TKS_DEVICE Candidate *chosen() const { return at<Candidate>(p_.chosen_at); }
    TKS_DEVICE Candidate *candidates() const { return at<Candidate>(p_.candidates_at); }
    TKS_DEVICE int *set_keys() const { return at<int>(p_.candidates_at); } // until there are any

    TKS_DEVICE int k() const { return static_cast<int>(args_.k); }
    TKS_DEVICE int groups() const { return tiles_ * kTileVectors >> p_.group_shift; }
    TKS_DEVICE bool wants_sum() const { return args_.probs || args_.lse || args_.row_sum; }

    TKS_DEVICE GroupSource padded_groups() const {
        const int missing = -groups() & (F32::kPerVector - 1);
        if (missing > 0) {
            if (thread_id() < missing) at<float>(p_.maxima_at)[groups() + thread_id()] = -INFINITY;
            __syncthreads();
        }
        return {at<uint4>(p_.maxima_at), (groups() + missing) / F32::kPerVector};
    }

    // The keys that the k-th best group lies between. Deal the groups out into k sets or more: the
    // weakest set's best is a lower bound, and a close one on random and on sorted rows.
    TKS_DEVICE Range bracket_kth(const GroupSource &source) const {
        float best = -INFINITY;
#pragma unroll 2
        for (int i = thread_id(); i < source.count; i += block_threads())
            best = fmaxf(best, F32::vector_max(source.maxima[i]));
        atomicMax(&set_keys()[thread_id() & (p_.sets - 1)], key_of<E>(best));
        __syncthreads();
        Range keys = {INT32_MAX, INT32_MIN};
#pragma unroll 1
        for (int i = lane_id(); i < p_.sets / 4; i += kWarp) {
            const int4 four = reinterpret_cast<int4 *>(set_keys())[i];
            keys.low = min(keys.low, min(min(four.x, four.y), min(four.z, four.w)));
            keys.high = max(keys.high, max(max(four.x, four.y), max(four.z, four.w)));
        }
        const int low = __reduce_min_sync(kAllLanes, keys.low);
        return {p_.sets >= k() ? low : key_of<E>(-INFINITY),
                __reduce_max_sync(kAllLanes, keys.high)};
    }

    // Step 2. Leaves in `cut` a bound that at least k elements of the chosen groups reach.
    TKS_DEVICE ChosenSource<E> choose_groups(const GroupSource &source, Range keys,
                                             Candidate &cut) const {
        const int shift = p_.group_shift;
        const auto tie_indices = [&](float) { return Range{0, groups() - 1}; };
        if (source.count * F32::kPerVector > p_.most_groups)
            cut = find_cut<E>(source, k(), p_.most_groups, keys, tie_indices, histogram_,
                              shared_.found);
        const int count = gather(source, cut, chosen(), p_.most_groups, shared_.gathered[0]);
        if (cut.index != kAllTies)
            cut.index = ((cut.index + 1) * E::kPerVector << shift) - 1 - row_.begin;
        return {row_, chosen(), shift, count << shift};
    }

    // Step 3. Few more than k elements reach the groups' cut, unless the best crowd together, as in
    // a sorted row. Then the elements get a cut of their own.
    TKS_DEVICE int gather_candidates(const ChosenSource<E> &pool, int top_key,
                                     Candidate &cut) const {
        const int count = gather(pool, cut, candidates(), p_.most_candidates, shared_.gathered[1]);
        if (count <= p_.most_candidates) return count;
        const auto tie_indices = [&](float value) {
            Range indices = pool.index_range();
            if (value == cut.value && cut.index < static_cast<unsigned>(indices.high))
                indices.high = static_cast<int>(cut.index);
            return indices;
        };
        cut = find_cut<E>(pool, k(), p_.most_groups, {key_of<E>(cut.value), top_key}, tie_indices,
                          histogram_, shared_.found);
        return gather<true>(pool, cut, candidates(), p_.most_candidates, shared_.gathered[2]);
    }

    TKS_DEVICE void write_results(const Candidate *best, float inverse_temperature) const {
        Partial whole = shared_.whole;
        if (thread_id() == block_threads() - 1) {
            if (args_.row_max) args_.row_max[index_] = whole.max;
            if (args_.row_sum) args_.row_sum[index_] = whole.sum;
            if (args_.lse)
                args_.lse[index_] = fmaf(whole.max, inverse_temperature, logf(whole.sum));
        }
        if (warp_id() * kWarp >= k()) return;

        if (args_.renormalize && !isnan(whole.sum)) {
            const Exponential exponential(whole.max, inverse_temperature);
            whole.sum = warp_total(k(), [&](int rank) { return exponential(best[rank].value); });
        }
        const Distribution distribution(whole, inverse_temperature, args_.log);
#pragma unroll 1
        for (int rank = thread_id(); rank < k(); rank += block_threads()) {
            const int64_t slot = index_ * k() + rank;
            const auto [value, index] = best[rank];
            args_.indices[slot] = static_cast<int32_t>(index);
            if (args_.probs)
                args_.probs[slot] = args_.log ? distribution.log_probability(value)
                                              : distribution.probability(value);
            if (args_.values) // a candidate has forgotten whether -inf was NaN
                args_.values[slot] =
                    value > -INFINITY ? value : E::widen(row_.base[row_.begin + index]);
        }
    }

    const TopkParams &p_;
    const tks_topk_args &args_;
    TopkShared &shared_;
    char *arena_;
    int64_t index_;
    Row<E> row_;
    int tiles_;
    Histogram histogram_;
};

template <class E, Handoff kHandoff>
__global__ __launch_bounds__(kMaxThreads) void topk_kernel(const __grid_constant__ TopkParams p) {
    __shared__ TopkShared shared;
    extern __shared__ __align__(16) char arena[];
    const int parts = kHandoff == Handoff::kNone ? 1 : p.blocks_per_row;
    const int part = static_cast<int>(blockIdx.x % parts);
    const int64_t index = blockIdx.x / parts;
    const TopkRow<E> row(p, index, shared, arena);
    const ClusterMail mail(shared.barrier);
    if constexpr (kHandoff == Handoff::kCluster) {
        mail.open(row.summary_traffic());
        mail.connect();
    }
    await_predecessor();

    const Temperature temperature(p.args.temperatures, p.args.temperature, index);
    char *summary = kHandoff == Handoff::kWorkspace ? p.summaries + index * p.summary_bytes : arena;
    row.summarize(part, parts, temperature, [&](int offset, auto item) {
        auto *slot = reinterpret_cast<decltype(item) *>(summary + offset);
        if constexpr (kHandoff == Handoff::kCluster)
            mail.send(0, slot, item);
        else
            *slot = item;
    });

    if constexpr (kHandoff == Handoff::kCluster) {
        if (part != 0) return;
        mail.receive();
    } else if constexpr (kHandoff == Handoff::kWorkspace) {
        if (!arrive_last(p.counters + index, parts)) return;
#pragma unroll 1
        for (int at = thread_id() * kVectorBytes; at < p.summary_bytes;
             at += block_threads() * kVectorBytes)
            __pipeline_memcpy_async(arena + at, summary + at, kVectorBytes);
        __pipeline_commit();
        __pipeline_wait_prior(0);
        __syncthreads();
    } else {
        __syncthreads();
    }
    row.finish(temperature);
}

} // namespace tks
