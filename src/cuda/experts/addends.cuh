// What is added to the experts' weighted sum: a shared expert's output, and a residual.
#pragma once

#include <tokstep/experts.h>

#include "cuda/element.cuh"

namespace tks {

// One or four columns as loaded, past L1. Widening comes later, so that no load waits for another.
template <int kColumns> class RawColumns {
  public:
    TKS_DEVICE void fetch(const void *array, tks_type type, int64_t index) {
        const auto *wide = static_cast<const unsigned *>(array) + index;
        const auto *narrow = static_cast<const uint16_t *>(array) + index;
        if constexpr (kColumns == 1) {
            words_.x = type == TKS_F32 ? __ldcg(wide) : __ldcg(narrow);
        } else if (type == TKS_F32) {
            words_ = __ldcg(reinterpret_cast<const uint4 *>(wide));
        } else {
            const uint2 pairs = __ldcg(reinterpret_cast<const uint2 *>(narrow));
            words_.x = pairs.x, words_.y = pairs.y;
        }
    }
    TKS_DEVICE float at(tks_type type, int column) const {
        const unsigned words[] = {words_.x, words_.y, words_.z, words_.w};
        if (type == TKS_F32) return F32::widen(words[column]);
        const unsigned bits = words[column / 2] >> column % 2 * 16;
        return type == TKS_F16 ? F16::widen(bits) : BF16::widen(bits);
    }

  private:
    uint4 words_ = {};
};

template <int kColumns> class Addends {
  public:
    TKS_DEVICE void fetch(const tks_combine_args &a, int64_t token, int column) {
        if (a.shared) shared_.fetch(a.shared, a.shared_type, token * a.shared_stride + column);
        if (a.shared_gate)
            gate_.fetch(a.shared_gate, a.shared_gate_type, token * a.shared_gate_stride);
        if (a.residual) residual_.fetch(a.residual, a.y_type, token * a.residual_stride + column);
    }

    TKS_DEVICE void add_to(const tks_combine_args &a, float (&y)[kColumns]) const {
        if (a.shared) {
            const float factor = a.shared_gate ? sigmoid(gate_.at(a.shared_gate_type, 0)) : 1;
#pragma unroll
            for (int i = 0; i < kColumns; i++)
                y[i] = fmaf(factor, shared_.at(a.shared_type, i), y[i]);
        }
        if (a.residual) {
#pragma unroll
            for (int i = 0; i < kColumns; i++) y[i] += residual_.at(a.y_type, i);
        }
    }

  private:
    RawColumns<kColumns> shared_, residual_;
    RawColumns<1> gate_;
};

} // namespace tks
