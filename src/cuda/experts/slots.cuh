// The slots of a pass, and their experts. A slot's number is token * k + its place among the
// token's.
#pragma once

#include "core/experts.h"
#include "cuda/primitives.cuh"

namespace tks {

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

    // Its place in the stack, or -1. Ahead of the wait, a load must pass by L1.
    template <bool kMayBeEarly = false> TKS_DEVICE int expert_of(int slot) const {
        const int token = by_k.quotient(slot);
        const int64_t at = token * stride + (slot - token * k);
        const int64_t id = !kMayBeEarly      ? tks_load_id(indices, type, at)
                           : type == TKS_I64 ? __ldcg(static_cast<const int64_t *>(indices) + at)
                                             : __ldcg(static_cast<const int32_t *>(indices) + at);
        return tks_place_in_stack(id, first_expert, experts);
    }
};

} // namespace tks
