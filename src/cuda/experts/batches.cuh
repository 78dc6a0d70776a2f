// Sorts the slots of all tokens into batches, each of which takes one read of an expert's weights.
//
// Which batch and column a slot gets may differ from run to run, but no bit of its result does.
#pragma once

#include <algorithm>

#include "cuda/experts/slots.cuh"

namespace tks {

constexpr int kBatchSlots = 16;
// Batches come in sizes of up to 4, 8 and 16 slots, as the products do.
constexpr int kBatchSizes = 3, kSmallBatch = kBatchSlots >> (kBatchSizes - 1);

struct alignas(4) Batch {
    uint16_t expert, count;
    uint16_t slots[kBatchSlots];
};
constexpr int kPassSlots = TKS_EXPERTS_PASS_TOKENS * TKS_ROUTE_MAX_K;
static_assert(kPassSlots <= UINT16_MAX);

TKS_DEVICE int size_of_batch(int count) {
    return (count > kSmallBatch) + (count > 2 * kSmallBatch);
}

// How many batches there are of each size. They are stored smallest first.
struct alignas(16) BatchCounts {
    int of_size[kBatchSizes];
};

// No routing of that many slots makes more.
inline int most_batches(int slots, int64_t experts) {
    return std::min(slots, static_cast<int>(experts) + slots / kBatchSlots);
}

// By a block with a thread for every expert: a counting sort.
TKS_DEVICE void sort_slots(const Routing &routing, BatchCounts *counts, Batch *batches) {
    struct Places {
        uint16_t full, last; // an expert's first full batch, and the one for the rest
    };
    __shared__ int slots_of[TKS_ROUTE_MAX_EXPERTS], of_size[kBatchSizes];
    __shared__ Places places[TKS_ROUTE_MAX_EXPERTS];
    const int me = thread_id();
    slots_of[me] = 0;
    if (me < kBatchSizes) of_size[me] = 0;
    __syncthreads();
    await_predecessor();
#pragma unroll 2
    for (int slot = me; slot < routing.slots; slot += TKS_ROUTE_MAX_EXPERTS)
        if (const int expert = routing.expert_of(slot); expert >= 0)
            atomicAdd(&slots_of[expert], 1);
    __syncthreads();

    const int full = slots_of[me] / kBatchSlots, rest = slots_of[me] % kBatchSlots;
    const int rest_size = size_of_batch(rest);
    int first_full = 0, last = 0;
    if (full > 0) first_full = atomicAdd(&of_size[kBatchSizes - 1], full);
    if (rest > 0) last = atomicAdd(&of_size[rest_size], 1);
    __syncthreads();

    first_full += of_size[0] + of_size[1];
    last += (rest_size > 0 ? of_size[0] : 0) + (rest_size > 1 ? of_size[1] : 0);
    places[me] = {static_cast<uint16_t>(first_full), static_cast<uint16_t>(last)};
    slots_of[me] = -rest; // so the slots that draw a negative place are the rest
    if (me < kBatchSizes) counts->of_size[me] = of_size[me];
    if (rest > 0) batches[last].expert = me, batches[last].count = rest;
#pragma unroll 1
    for (int n = first_full; n < first_full + full; n++)
        batches[n].expert = me, batches[n].count = kBatchSlots;
    __syncthreads();

#pragma unroll 2
    for (int slot = me; slot < routing.slots; slot += TKS_ROUTE_MAX_EXPERTS) {
        const int expert = routing.expert_of(slot);
        if (expert < 0) continue;
        const int place = atomicAdd(&slots_of[expert], 1);
        if (place < 0)
            batches[places[expert].last].slots[~place] = slot;
        else
            batches[places[expert].full + place / kBatchSlots].slots[place % kBatchSlots] = slot;
    }
}

} // namespace tks
