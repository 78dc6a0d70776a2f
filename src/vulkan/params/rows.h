/* For the shaders that take rows eight elements at a time. Strides are in bytes. */
#ifndef TKS_VULKAN_PARAMS_ROWS_H
#define TKS_VULKAN_PARAMS_ROWS_H

#include "common.h"

/* Octets that a thread has in flight. */
#define QUANTIZE_OCTETS 2U
#define NORM_OCTETS 2U

struct quantize_params {
    uint64_t from, to;
    int64_t from_stride, to_stride;
    uint32_t rows, width, team_shift;
};

struct norm_params {
    uint64_t x, y, weight, residual, sum, next_weight;
    int64_t x_stride, y_stride, residual_stride, sum_stride;
    uint32_t rows, width, team_shift;
    uint32_t x_type, y_type, weight_type, residual_type;
    float epsilon, weight_offset;
};

struct merge_params {
    uint64_t outs, lses, to, lse;
    int64_t outs_part_stride, outs_stride, lses_part_stride, lses_stride, to_stride, lse_stride;
    uint32_t rows, parts, dim, team_shift, outs_type, to_type;
};

/* These strides count elements, and a call whose strides do not fit goes token by token. */
struct combine_params {
    uint64_t outputs, weights, y, shared_output, shared_gate, residual, indices;
    int64_t slot_bytes;
    int32_t outputs_stride, weights_stride, y_stride, shared_stride, shared_gate_stride;
    int32_t residual_stride, indices_stride;
    uint32_t width, k, first_expert, experts;
    uint32_t y_type, shared_type, shared_gate_type, has_wide_indices;
};

#endif
