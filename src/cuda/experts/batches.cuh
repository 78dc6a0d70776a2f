// Sorts the slots of all tokens into batches, each of which takes one read of an expert's weights.
// A slot's number is token * k + its place among the token's.
//
// Which batch and column a slot gets may differ from run to run, but no bit of its result does.
#pragma once

#include <algorithm>

#include "core/experts.h"
#include "cuda/primitives.cuh"

namespace tks {

constexpr int kBatchSlots = 16;
// Batches come in sizes of up to 4, 8 and 16 slots, as the products do.
constexpr int kBatchSizes = 3, kSmallBatch = kBatchSlots >> (kBatchSizes - 1);

struct alignas(4) Batch {
    uint16_t expert, count;
    uint16_t slots[kBatchSlots];
};
static_assert(TKS_EXPERTS_PASS_TOKENS * TKS_ROUTE_MAX_K <= UINT16_MAX);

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

// Divides slot numbers by k or by 1.
class SlotDivisor {
  public:
    SlotDivisor() = default;
    explicit SlotDivisor(int64_t divisor)
        : inverse_(ceil_div(1u << kShift, static_cast<unsigned>(divisor))) {}
    TKS_DEVICE int quotient(int slot) const {
        return static_cast<int>(uint64_t{inverse_} * static_cast<unsigned>(slot) >> kShift);
    }

  private:
    static constexpr int kShift = 24;
    unsigned inverse_ = 1u << kShift;
};

struct Routing {
    const void *indices;
    int64_t stride, first_expert;
    tks_type type;
    int k, slots, experts;
    SlotDivisor by_k;

    Routing() = default;
    explicit Routing(const tks_experts_args &args)
        : indices(args.indices), stride(args.indices_stride), first_expert(args.first_expert),
          type(args.indices_type), k(static_cast<int>(args.k)),
          slots(static_cast<int>(args.tokens * args.k)),
          experts(static_cast<int>(args.up->experts)), by_k(args.k) {}

    // -1 if the stack lacks it, or there is no such slot.
    TKS_DEVICE int expert_of(int slot) const {
        if (slot >= slots) return -1;
        const int token = by_k.quotient(slot);
        const int64_t id = tks_load_id(indices, type, token * stride + (slot - token * k));
        return tks_place_in_stack(id, first_expert, experts);
    }
};

// By a warp, for a slot a lane and no more tokens than a small batch holds. Returns the number of
// batches, and writes them unless `batches` is null.
TKS_DEVICE int sort_few_slots(const Routing &routing, Batch *batches) {
    const int lane = lane_id(), expert = routing.expert_of(lane);
    const unsigned below = (1u << lane) - 1;
    unsigned peers = __match_any_sync(kAllLanes, expert);
    if (__popc(peers & below) >= kSmallBatch) peers = 1u << lane; // a token repeats an id
    const int column = __popc(peers & below);
    const unsigned leaders = __ballot_sync(kAllLanes, column == 0 && expert >= 0);
    if (batches && expert >= 0) {
        Batch &batch = batches[__popc(leaders & (peers - 1) & ~peers)];
        batch.slots[column] = lane;
        if (column == 0) batch.expert = expert, batch.count = min(__popc(peers), kSmallBatch);
    }
    return __popc(leaders);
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
