// By a warp whose lanes hold a token's experts in runs of kHeld: the best experts. Keys are those
// of key_of().
#pragma once

#include "cuda/element.cuh"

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

// The shared memory that a warp needs.
__host__ __device__ constexpr int choice_words(int held) { return (held + 2) * kWarp; }

// Gives lane i the i-th best, for i under k. Each lane sorts its keys into a queue, and each round
// takes the best head, from the lowest lane that has it. No index travels with a key: it is looked
// up afterwards.
template <int kHeld>
TKS_DEVICE Choice choose_experts(const int (&keys)[kHeld], int k, int *shared) {
    int sorted[kHeld];
#pragma unroll
    for (int i = 0; i < kHeld; i++) sorted[i] = keys[i];
    sort_held<kHeld>(sorted);

    // All but a queue's first two wait in shared memory, so that it moves up in one load.
    const int lane = lane_id();
    int2 *const taken = reinterpret_cast<int2 *>(shared);
    int *waiting = shared + 2 * kWarp + lane;
#pragma unroll
    for (int i = 2; i < kHeld + 2; i++)
        waiting[(i - 2) * kWarp] = i < kHeld ? sorted[i % kHeld] : kIneligible;
    int head = sorted[0], next = sorted[1];
    const unsigned below = (1u << lane) - 1, through_me = 2 * below + 1;
#pragma unroll 4
    for (int slot = 0; slot < k; slot++) {
        const bool is_best = head == __reduce_max_sync(kAllLanes, head);
        if (!(__ballot_sync(kAllLanes, is_best) & below) & is_best) {
            taken[slot] = {head, lane};
            head = next, next = *waiting, waiting += kWarp;
        }
    }
    __syncwarp();

    const auto [key, owner] = taken[min(lane, k - 1)];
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

} // namespace tks
