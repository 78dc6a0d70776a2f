/* For the shaders that take rows eight elements at a time. Strides are in bytes. */
#ifndef TKS_VULKAN_PARAMS_ROWS_H
#define TKS_VULKAN_PARAMS_ROWS_H

#include "common.h"

#define NORM_OCTETS 2U /* that a thread holds */

struct quantize_params {
    uint64_t from, to;
    int64_t from_stride, to_stride;
    uint32_t rows, width, team_shift;
};

/* Of norm_params' options. */
#define X_TYPE_FIELD 0, 2
#define Y_TYPE_FIELD 2, 2
#define WEIGHT_TYPE_FIELD 4, 2
#define RESIDUAL_TYPE_FIELD 6, 2
#define TEAM_SHIFT_FIELD 8, 4
#define HAS_WEIGHT (1U << 12)
#define HAS_NEXT_WEIGHT (1U << 13)

struct norm_params {
    uint64_t x, y, weight, residual, sum, next_weight;
    int64_t x_stride, y_stride, residual_stride, sum_stride;
    uint32_t rows, width, options, zero;
    float epsilon, weight_offset;
};

struct merge_params {
    uint64_t outs, lses, to, lse;
    int64_t outs_part_stride, outs_stride, lses_part_stride, lses_stride, to_stride, lse_stride;
    uint32_t rows, parts, dim, team_shift, outs_type, to_type;
};

/* Of combine_params' options, beside X_TYPE for the experts' outputs and Y_TYPE. */
#define SHARED_TYPE_FIELD 4, 2
#define GATE_TYPE_FIELD 6, 2
#define K_FIELD 8, 6
#define HAS_INDICES (1U << 14)
#define WIDE_INDICES (1U << 15)

/* These strides count elements, and a call whose strides do not fit goes token by token. */
struct combine_params {
    uint64_t outputs, weights, y, shared_output, shared_gate, residual, indices;
    int64_t slot_bytes;
    int32_t outputs_stride, weights_stride, y_stride, shared_stride, shared_gate_stride;
    int32_t residual_stride, indices_stride;
    uint32_t width, first_expert, experts, options;
};

#endif
