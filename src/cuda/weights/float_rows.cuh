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
