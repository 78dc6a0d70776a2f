// Rows of floats whose type is known only at run time.
#pragma once

#include "core/types.h"
#include "cuda/element.cuh"

namespace tks {

TKS_DEVICE float load_float(const void *array, tks_type type, int64_t index) {
    if (type == TKS_F32) return static_cast<const float *>(array)[index];
    const unsigned bits = static_cast<const uint16_t *>(array)[index];
    return type == TKS_F16 ? F16::widen(bits) : BF16::widen(bits);
}

TKS_DEVICE void store_float(void *array, tks_type type, int64_t index, float value) {
    if (type == TKS_F32)
        static_cast<float *>(array)[index] = value;
    else
        static_cast<uint16_t *>(array)[index] =
            static_cast<uint16_t>(type == TKS_F16 ? F16::narrow(value) : BF16::narrow(value));
}

// Whether an array can be taken four elements at a time. `counts` is the OR of its strides and
// width.
inline bool is_in_fours(const void *array, tks_type type, int64_t counts) {
    return counts % 4 == 0 && reinterpret_cast<int64_t>(array) % (4 * tks_element_bytes(type)) == 0;
}

template <class E> TKS_DEVICE void load_four(const typename E::Bits *from, float *x) {
    if constexpr (sizeof *from == 4) {
        const float4 v = *reinterpret_cast<const float4 *>(from);
        x[0] = v.x, x[1] = v.y, x[2] = v.z, x[3] = v.w;
    } else {
        const uint2 v = *reinterpret_cast<const uint2 *>(from);
        x[0] = E::widen(v.x), x[1] = E::widen(v.x >> 16);
        x[2] = E::widen(v.y), x[3] = E::widen(v.y >> 16);
    }
}

TKS_DEVICE void store_four(void *array, tks_type type, int64_t index, const float (&x)[4]) {
    if (type == TKS_F32)
        *reinterpret_cast<uint4 *>(static_cast<float *>(array) + index) = F32::pack(x);
    else
        *reinterpret_cast<uint2 *>(static_cast<uint16_t *>(array) + index) =
            type == TKS_F16 ? uint2{F16Word::join(x[0], x[1]), F16Word::join(x[2], x[3])}
                            : uint2{BF16Word::join(x[0], x[1]), BF16Word::join(x[2], x[3])};
}

struct OutputRows {
    void *first;
    int64_t stride;
    int width;
    tks_type type;
    bool is_aligned; // every row, to a vector

    OutputRows(void *output, tks_type output_type, int64_t output_stride, int64_t output_width)
        : first(output), stride(output_stride), width(static_cast<int>(output_width)),
          type(output_type),
          is_aligned((reinterpret_cast<int64_t>(output) | stride * tks_element_bytes(type)) %
                         kVectorBytes ==
                     0) {}

    // Eight values from a column that is a multiple of 8, but for those past the width.
    TKS_DEVICE void store(int64_t row, int column, const float (&x)[8]) const {
        const int64_t at = row * stride + column;
        if (!is_aligned || column + 8 > width) {
#pragma unroll
            for (int i = 0; i < 8; i++)
                if (column + i < width) store_float(first, type, at + i, x[i]);
        } else if (type == TKS_F32) {
            auto *to = reinterpret_cast<float4 *>(static_cast<float *>(first) + at);
            to[0] = {x[0], x[1], x[2], x[3]}, to[1] = {x[4], x[5], x[6], x[7]};
        } else {
            *reinterpret_cast<uint4 *>(static_cast<uint16_t *>(first) + at) =
                type == TKS_F16 ? F16::pack(x) : BF16::pack(x);
        }
    }
};

} // namespace tks
