// Sorts a block's candidates, best first, in shared memory.
#pragma once

#include "cuda/select.cuh"

namespace tks {

constexpr int kMostToRankDirectly = 96; // ranking by comparison is quadratic
constexpr int kCrowdedBin = 128;

// Four threads count the candidates ahead of one, which is its place in `sorted`.
TKS_DEVICE void rank_directly(const Candidate *items, int count, Candidate *sorted) {
    constexpr int kParts = 4;
    const int part = thread_id() % kParts;
    for (int first = warp_id() * kWarp / kParts; first < count; first += block_threads() / kParts) {
        const int i = first + lane_id() / kParts;
        const Candidate own = items[min(i, count - 1)];
        int rank = 0;
#pragma unroll 4
        for (int other = part; other < count; other += kParts)
            rank += items[other].ranks_before(own);
        rank += __shfl_xor_sync(kAllLanes, rank, 1);
        rank += __shfl_xor_sync(kAllLanes, rank, 2);
        if (part == 0 && i < count) sorted[rank] = own;
    }
    __syncthreads();
}

// Bitonic, for candidates too unevenly spread for bins, such as a tight crowd behind an outlier.
// Every exchange sends the better one down, so the missing ones past `count` never need to move.
TKS_DEVICE void sort_by_network(Candidate *items, int count) {
    for (int run = 1; run < count; run *= 2) {
        for (int gap = run; gap > 0; gap /= 2) {
            for (int pair = thread_id();; pair += block_threads()) {
                const int low = 2 * pair - (pair & (gap - 1));
                const int high = low ^ (gap == run ? 2 * run - 1 : gap);
                if (low >= count) break;
                if (high >= count) continue;
                const Candidate first = items[low], second = items[high];
                if (second.ranks_before(first)) items[low] = second, items[high] = first;
            }
            __syncthreads();
        }
    }
}

// Maps the candidates from `top_key` down to `cut` onto bins, in order. The index counts as the low
// bits of the key, so that a run of equal values spreads out too. Where ties at the cut were
// themselves cut, they are many, and get half of the bins.
template <class E> class Bins {
  public:
    TKS_DEVICE Bins(int top_key, Candidate cut, int index_bits, int bin_bits)
        : top_key_(top_key), index_bits_(index_bits) {
        const bool many_ties = cut.index != kAllTies;
        if (many_ties) bin_bits--;
        tied_ = many_ties ? cut.value : NAN;
        first_tie_bin_ = 1 << bin_bits;
        tie_shift_ = max(0, bit_width(cut.index) - bin_bits);
        shift_ = max(0, 64 - __clzll(static_cast<long long>(depth(cut))) - bin_bits);
    }

    TKS_DEVICE int of(Candidate item) const {
        if (item.value == tied_) return first_tie_bin_ + static_cast<int>(item.index >> tie_shift_);
        return static_cast<int>(depth(item) >> shift_);
    }

  private:
    TKS_DEVICE uint64_t depth(Candidate item) const {
        const unsigned below = static_cast<unsigned>(top_key_) - key_of<E>(item.value);
        return uint64_t{below} << index_bits_ | min(item.index, (1u << index_bits_) - 1);
    }

    int top_key_, index_bits_, shift_;
    float tied_;
    int first_tie_bin_, tie_shift_;
};

// Returns the k best of `items` in order, in `items` or in `spare`, which is as large. A counting
// sort by bin leaves each candidate only a few neighbours to compare with. The histogram starts
// empty and is left dirty.
template <class E>
TKS_DEVICE const Candidate *sort_best(Candidate *items, Candidate *spare, int count, int k,
                                      int top_key, Candidate cut, int index_bits,
                                      const Histogram &histogram) {
    if (count <= kMostToRankDirectly) {
        rank_directly(items, count, spare);
        return spare;
    }
    const Bins<E> bins(top_key, cut, index_bits, histogram.bits());
#pragma unroll 1
    for (int i = thread_id(); i < count; i += block_threads())
        atomicAdd(&histogram[bins.of(items[i])], 1);
    const auto [sizes, start] = histogram.scan();
    histogram.set_own(
        {start, start + sizes.x, start + sizes.x + sizes.y, start + sizes.x + sizes.y + sizes.z});
    const int largest = max(max(sizes.x, sizes.y), max(sizes.z, sizes.w));
    if (__syncthreads_or(start < k && largest > kCrowdedBin)) {
        sort_by_network(items, count);
        return items;
    }

    // This moves each bin's counter from its start to its end.
#pragma unroll 1
    for (int i = thread_id(); i < count; i += block_threads())
        spare[atomicAdd(&histogram[bins.of(items[i])], 1)] = items[i];
    __syncthreads();
#pragma unroll 1
    for (int i = thread_id(); i < count; i += block_threads()) {
        const Candidate own = spare[i];
        const int bin = bins.of(own), first = bin ? histogram[bin - 1] : 0, last = histogram[bin];
        if (first >= k) break;
        int rank = first;
#pragma unroll 2
        for (int other = first; other < last; other++) rank += spare[other].ranks_before(own);
        items[rank] = own;
    }
    __syncthreads();
    return items;
}

} // namespace tks
