/* The packed form of weights, and the shaders that read it.
 *
 * A matrix is strips of 16 rows, and a strip is records of one unit: 64 columns of a block type, or
 * 64 bytes of floats. A record is planes, each with its bytes for row 0, then for row 1 and so on,
 * so that threads on neighbouring rows read neighbouring bytes:
 *
 *     low    one to four planes of 16 bytes: the codes' low bits, or the floats
 *     high   8 or 16 bytes: their high bits
 *     own    up to 8 bytes: the unit's scales, or the factors of a block of 256
 *
 * After the records come the scales that four units share, for the types with such blocks.
 *
 * Four neighbouring codes are the same field of a word's four bytes, so a shift and a mask make an
 * operand for a dot product. */
#ifndef TKS_VULKAN_PARAMS_WEIGHTS_H
#define TKS_VULKAN_PARAMS_WEIGHTS_H

#include "common.h"

#define STRIP_ROWS 16U

/* What `own` holds. A unit is two groups of 32 weights. */
#define FLOATS 0U   /* nothing; the float's type stands in for the zero point */
#define UNIT_F16 1U /* one scale */
#define UNIT_F32 2U
#define GROUP_SCALES 3U  /* an f16 for each group */
#define GROUP_ADDENDS 4U /* an f16 scale and an f16 addend for each */
#define SHARED_ONLY 5U   /* nothing */
#define HALF_FACTORS 6U  /* a signed byte for each half of a group */
#define GROUP_FACTORS 7U /* for each group a byte for the scale, and one for the minimum */
#define HALF_NIBBLES 8U  /* for each half, four bits for the scale and four for the minimum */

/* A format is the specialization constants from 0 to 3. */
struct weight_format {
    uint32_t low_bits, high_bits, zero, scales;
};

/* Macros, so that they make constants of constants in GLSL. */
#define OWN_BYTES(scales)                                                                          \
    ((scales) == FLOATS || (scales) == SHARED_ONLY ? 0U                                            \
     : (scales) == UNIT_F16                        ? 2U                                            \
     : (scales) == GROUP_ADDENDS                   ? 8U                                            \
                                                   : 4U)
#define SHARED_BYTES(scales) ((scales) >= GROUP_FACTORS ? 4U : (scales) >= SHARED_ONLY ? 2U : 0U)
#define UNIT_WIDTH(scales, zero) ((scales) != FLOATS ? 64U : (zero) == F32 ? 16U : 32U)
#define RECORD_BYTES(bits, scales) (STRIP_ROWS * (8U * (bits) + OWN_BYTES(scales)))

IN_BOTH uint32_t strip_bytes(uint32_t units, uint32_t bits, uint32_t scales) {
    return units * RECORD_BYTES(bits, scales) + units / 4U * STRIP_ROWS * SHARED_BYTES(scales);
}

#define ROWS_OCTETS 4U /* of a thread */

/* Either `ids` or `first_row` says which. */
struct rows_params {
    uint64_t matrix, ids, to;
    int64_t to_stride; /* in bytes */
    uint32_t count, first_row, rows, width, to_type, has_wide_ids, team_shift;
    float scale;
};

/* Activations are laid out for a product in vectors of 16 bytes. A unit has 16 floats in four, or
 * on the Q8_0 path its 64 codes in four and its two groups' scales and sums in a fifth. Eight units
 * lie side by side, vector by vector, and the tokens that a thread takes follow each other.
 *
 * Before them, the workspace has a float for each token of a pass: the power of two that undoes the
 * float path's normalization. */
#define PASS_TOKENS 16U
#define SIDE_BY_SIDE 8U
#define QUANTIZED_VECTORS 5U
#define FACTORS_BYTES 128U

IN_BOTH uint32_t vectors_per_token(uint32_t width, uint32_t unit_width, uint32_t unit_vectors) {
    return ceil_div(width, unit_width * SIDE_BY_SIDE) * SIDE_BY_SIDE * unit_vectors;
}

/* A product has this much shared memory for activations, and at the end for its slices' sums. One
 * token that fits is prepared right there, and needs no dispatch of its own. */
#define STAGED_VECTORS 1536U

/* Of the form of matvec.comp and activations.comp, which has x's type if IS_REGULAR. */
#define STAGES_X 4U

#define THREAD_ROWS 2U
#define ROW_LANES (STRIP_ROWS / THREAD_ROWS)

/* For matvec.comp and activations.comp. Strides are in bytes. */
struct matvec_params {
    uint64_t matrix, gate, x, y, bias, gate_bias, residual, prepared;
    int64_t x_stride, y_stride, residual_stride;
    uint32_t rows, width, tokens, x_type, y_type, gate_function, zero;
};

#endif
