// By a warp whose lanes hold a token's experts in runs of kHeld: the best groups, and the best
// experts. Keys are those of key_of().
#pragma once

#include <algorithm>

#include "cuda/element.cuh"
#include "cuda/experts/scores.cuh"

namespace tks {

constexpr int kIneligible = INT32_MIN; // below the key of -inf

TKS_DEVICE int rank_key(float value) { return key_of<F32>(ranked_value(value)); }

TKS_DEVICE void order_pair(int &larger, int &smaller) {
    const int first = larger;
    larger = max(first, smaller), smaller = min(first, smaller);
}

// Batcher's odd-even merge of two sorted halves, over every kStride-th key.
template <int kCount, int kStride> TKS_DEVICE void merge_halves(int *keys) {
    if constexpr (2 * kStride < kCount) {
        merge_halves<kCount, 2 * kStride>(keys), merge_halves<kCount, 2 * kStride>(keys + kStride);
#pragma unroll
        for (int i = kStride; i + kStride < kCount; i += 2 * kStride)
            order_pair(keys[i], keys[i + kStride]);
    } else {
        order_pair(keys[0], keys[kStride]);
    }
}

template <int kCount> TKS_DEVICE void sort_held(int *keys) {
    if constexpr (kCount > 1) {
        sort_held<kCount / 2>(keys), sort_held<kCount / 2>(keys + kCount / 2);
        merge_halves<kCount, 1>(keys);
    }
}

struct Choice {
    int key, expert;
};

// Gives lane i the i-th best, for i under k. Each lane sorts its keys, and each round takes the
// best head, from the lowest lane that has it. No index travels with a key: it is looked up after.
template <int kHeld> TKS_DEVICE Choice choose_experts(const int (&keys)[kHeld], int k) {
    int queue[kHeld];
#pragma unroll
    for (int i = 0; i < kHeld; i++) queue[i] = keys[i];
    sort_held<kHeld>(queue);

    const int lane = lane_id();
    const unsigned me = 1u << lane, through_me = 2 * me - 1;
    int key = kIneligible;
    unsigned holders = 1;
#pragma unroll 2
    for (int slot = 0; slot < k; slot++) {
        const int best = __reduce_max_sync(kAllLanes, queue[0]);
        const unsigned tied = __ballot_sync(kAllLanes, queue[0] == best);
        const bool is_taken = (tied & through_me) == me;
#pragma unroll
        for (int i = 0; i < kHeld; i++)
            if (is_taken) queue[i] = i + 1 < kHeld ? queue[(i + 1) % kHeld] : kIneligible;
        if (slot == lane) key = best, holders = tied;
    }

    const int owner = __ffs(static_cast<int>(holders)) - 1;
    unsigned equals = 0;
#pragma unroll
    for (int i = 0; i < kHeld; i++)
        if (__shfl_sync(kAllLanes, keys[i], owner) == key) equals |= 1u << i;
    // An owner's equal keys were taken in a run of slots, and go to those in order.
    const int key_before = __shfl_up_sync(kAllLanes, key, 1);
    const int owner_before = __shfl_up_sync(kAllLanes, owner, 1);
    const unsigned starts =
        __ballot_sync(kAllLanes, key != key_before || owner != owner_before || lane >= k) | 1;
#pragma unroll 1
    for (int earlier = lane + 1 - bit_width(starts & through_me); earlier > 0; earlier--)
        equals &= equals - 1;
    return {key, owner * kHeld + __ffs(static_cast<int>(equals)) - 1};
}

struct Grouping {
    static constexpr int kShift = 20;
    int groups, top_groups, size;
    int size_inverse; // an expert's group is its number times this, over 2^kShift
    int lane_bits;    // 2^this lanes search a group,
    int lane_members; // each this many of its experts
    bool sums_two, keys_are_logits;

    explicit Grouping(const tks_route_args &args)
        : groups(static_cast<int>(args.groups)), top_groups(static_cast<int>(args.top_groups)),
          size(static_cast<int>(args.experts / args.groups)),
          size_inverse(ceil_div(1 << kShift, size)),
          lane_bits(std::max(ceil_log2(kWarp) - ceil_log2(groups), 0)),
          lane_members(ceil_div(size, 1 << lane_bits)),
          sums_two(args.group_score == TKS_GROUP_TOP2_SUM), keys_are_logits(!args.bias) {}

    // The shared memory that a warp needs: its keys, padded against bank conflicts, and the
    // groups'.
    __host__ __device__ int words(int held) const { return (kWarp + 1) * held + groups; }
    static TKS_DEVICE int padded(int expert) { return expert + (expert >> 5); }
};

// Every lane that searches `group` gets its key.
TKS_DEVICE int group_key(const Grouping &by, const Scorer &scorer, const int *keys, int group) {
    const int begin = (lane_id() & ((1 << by.lane_bits) - 1)) * by.lane_members;
    const int end = group < by.groups ? min(begin + by.lane_members, by.size) : 0;
    int best = kIneligible, second = kIneligible;
#pragma unroll 4
    for (int member = begin; member < end; member++) {
        const int key = keys[Grouping::padded(group * by.size + member)];
        second = max(second, min(best, key)), best = max(best, key);
    }
#pragma unroll 1
    for (int distance = 1; distance < 1 << by.lane_bits; distance *= 2) {
        const int other = __shfl_xor_sync(kAllLanes, best, distance);
        second = max(max(second, __shfl_xor_sync(kAllLanes, second, distance)), min(best, other));
        best = max(best, other);
    }
    if (!by.sums_two) return best;
    const float two[] = {value_of<F32>(best), value_of<F32>(second)};
    if (!by.keys_are_logits) return rank_key(two[0] + two[1]);
    Score scores[2];
    scorer.score(two, scores);
    return rank_key(scores[0].value() + scores[1].value());
}

// Makes the experts of all but the best groups ineligible.
template <int kHeld>
TKS_DEVICE void keep_best_groups(const Grouping &by, const Scorer &scorer, int (&keys)[kHeld],
                                 int *shared) {
    int *const group_keys = shared + (kWarp + 1) * kHeld;
    const int lane = lane_id(), first = lane * kHeld;
#pragma unroll
    for (int i = 0; i < kHeld; i++) shared[Grouping::padded(first) + i] = keys[i];
    __syncwarp();
#pragma unroll 1
    for (int from = 0; from < by.groups; from += kWarp) {
        const int group = from + (lane >> by.lane_bits), key = group_key(by, scorer, shared, group);
        if (group < by.groups && lane >> by.lane_bits << by.lane_bits == lane)
            group_keys[group] = key;
    }
    __syncwarp();
    int *const is_kept = shared;
#pragma unroll 1
    for (int group = lane; group < by.groups; group += kWarp) {
        const int key = group_keys[group];
        int better = 0;
#pragma unroll 4
        for (int other = 0; other < by.groups; other++)
            better += group_keys[other] > key - (other < group);
        is_kept[group] = better < by.top_groups;
    }
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kHeld; i++) {
        const int group = min((first + i) * by.size_inverse >> Grouping::kShift, by.groups - 1);
        if (!is_kept[group]) keys[i] = kIneligible;
    }
}

} // namespace tks
