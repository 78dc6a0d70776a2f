// By a warp whose lanes hold a token's experts in runs of kHeld: the best groups of experts.
#pragma once

#include <algorithm>

#include "cuda/experts/choice.cuh"
#include "cuda/experts/scores.cuh"

namespace tks {

struct Grouping {
    static constexpr int kShift = 20;
    int groups, top_groups, size;
    int size_inverse; // an expert's group is its number times this, over 2^kShift
    int lane_bits;    // 2^this lanes search a group,
    int lane_members; // each this many of its experts
    bool is_as_held;  // which are the very ones that it holds
    bool sums_two, keys_are_logits;

    Grouping(const tks_route_args &args, int held)
        : groups(static_cast<int>(args.groups)), top_groups(static_cast<int>(args.top_groups)),
          size(static_cast<int>(args.experts / args.groups)),
          size_inverse(ceil_div(1 << kShift, size)), lane_bits(ceil_log2(size / held)),
          lane_members(held), is_as_held(size == held << lane_bits),
          sums_two(args.group_score == TKS_GROUP_SCORE_TOP2_SUM), keys_are_logits(!args.bias) {
        if (is_as_held) return;
        lane_bits = std::max(ceil_log2(kWarp) - ceil_log2(groups), 0);
        lane_members = ceil_div(size, 1 << lane_bits);
    }

    // The shared memory that a warp needs: its keys, padded against bank conflicts, and the
    // groups'.
    int words(int held) const { return (kWarp + 1) * held + groups; }
    static TKS_DEVICE int padded(int expert) { return expert + (expert >> 5); }
};

struct BestTwo {
    int best = kIneligible, second = kIneligible;

    TKS_DEVICE void admit(int key) { second = max(second, min(best, key)), best = max(best, key); }

    // Joins the lanes that searched a group, and gives each the group's key.
    TKS_DEVICE int group_key(const Grouping &by, const Scorer &scorer) {
#pragma unroll 1
        for (int distance = 1; distance < 1 << by.lane_bits; distance *= 2) {
            second = max(second, __shfl_xor_sync(kAllLanes, second, distance));
            admit(__shfl_xor_sync(kAllLanes, best, distance));
        }
        if (!by.sums_two) return best;
        float two[] = {value_of<F32>(best), value_of<F32>(second)};
        if (by.keys_are_logits) scorer.apply(two);
        return rank_key(two[0] + two[1]);
    }
};

template <class KeyOf>
TKS_DEVICE bool is_among_best(const Grouping &by, int group, int key, KeyOf key_of_group) {
    int better = 0;
#pragma unroll 4
    for (int other = 0; other < by.groups; other++)
        better += key_of_group(other) > key - (other < group);
    return better < by.top_groups;
}

// Groups that are not as held meet in shared memory.
template <int kHeld>
TKS_DEVICE void keep_best_of_any(const Grouping &by, const Scorer &scorer, int (&keys)[kHeld],
                                 int *shared) {
    int *const group_keys = shared + (kWarp + 1) * kHeld, *const is_kept = shared;
    const int lane = lane_id(), first = lane * kHeld;
#pragma unroll
    for (int i = 0; i < kHeld; i++) shared[Grouping::padded(first) + i] = keys[i];
    __syncwarp();
    const int begin = (lane & ((1 << by.lane_bits) - 1)) * by.lane_members;
#pragma unroll 1
    for (int from = 0; from < by.groups; from += kWarp) {
        const int group = from + (lane >> by.lane_bits);
        const int end = group < by.groups ? min(begin + by.lane_members, by.size) : 0;
        BestTwo two;
#pragma unroll 4
        for (int member = begin; member < end; member++)
            two.admit(shared[Grouping::padded(group * by.size + member)]);
        const int key = two.group_key(by, scorer);
        if (group < by.groups && begin == 0) group_keys[group] = key;
    }
    __syncwarp();
#pragma unroll 1
    for (int group = lane; group < by.groups; group += kWarp)
        is_kept[group] = is_among_best(by, group, group_keys[group],
                                       [&](int other) { return group_keys[other]; });
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kHeld; i++) {
        const int group = min((first + i) * by.size_inverse >> Grouping::kShift, by.groups - 1);
        if (!is_kept[group]) keys[i] = kIneligible;
    }
    __syncwarp();
}

// Makes the experts of all but the best groups ineligible.
template <int kHeld>
TKS_DEVICE void keep_best_groups(const Grouping &by, const Scorer &scorer, int (&keys)[kHeld],
                                 int *shared) {
    if (!by.is_as_held) return keep_best_of_any(by, scorer, keys, shared);
    BestTwo two;
#pragma unroll
    for (const int key : keys) two.admit(key);
    const int own = two.group_key(by, scorer);
    const bool is_kept = is_among_best(by, lane_id() >> by.lane_bits, own, [&](int other) {
        return __shfl_sync(kAllLanes, own, other << by.lane_bits);
    });
#pragma unroll
    for (int &key : keys) key = is_kept ? key : kIneligible;
}

} // namespace tks
