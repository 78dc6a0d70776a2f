/* How weights are packed. A matrix is a run of strips, of LANES rows each, and a strip is a run of
 * blocks, of 64 or 256 columns. In every vector of a block, each word belongs to one row. So a
 * product needs no sum across lanes, and scales are applied to LANES rows at once.
 *
 * A block of floats holds its columns in turn. A block of codes holds, each for all its rows:
 *
 *     scales | minimums | factors | the codes of each group of 32 columns
 *
 * That is the order in which they are first needed. Rows and columns beyond the matrix have scales
 * of zero.
 */
#ifndef TKS_CPU_PRODUCTS_LAYOUT_H
#define TKS_CPU_PRODUCTS_LAYOUT_H

#include "core/blocks.h"
#include "core/weights.h"
#include "cpu/products/words.h"

enum {
    GROUP = TKS_GROUP,
    QUADS = 8, /* the vectors of a decoded group, which have four codes in each word */
    NARROW_GROUPS = 2,
    WIDE_GROUPS = 8 /* in a block */
};

typedef enum code_format {
    FLOATS,
    FIELDS,       /* `bits` vectors a group, cut up as pieces_of says */
    DIGITS,       /* ternary codes, ten in 16 bits: see decode_digits */
    ENTRIES_OF_8, /* a vector of indices into a codebook of magnitudes, and one of signs */
    ENTRIES_OF_4  /* two of indices, and one of signs */
} code_format;

typedef enum scale_format { SCALE_F16, SCALE_F32, SCALE_EXPONENT } scale_format;

/* What multiplies the scale, and the minimum if there is one. */
typedef enum factor_format {
    NO_FACTORS,
    GROUP_BYTES,  /* a signed byte a group, and another for the minimum */
    HALF_BYTES,   /* a signed byte for each 16 columns */
    HALF_NIBBLES, /* for each 16 columns a nibble, and above it the minimum's */
    ODD_NIBBLES,  /* n for 2n + 1; a word has a block's eight */
    ODD_AND_SHIFT /* likewise in three bits, and the fourth shifts the levels: see load_nibbles */
} factor_format;

typedef struct layout {
    code_format codes;
    int bits;                 /* that a weight takes, but for DIGITS */
    int groups, scale_groups; /* that a block has, and that share a scale */
    int zero;             /* the code of level 0: a power of two, or 0 where there are minimums */
    int largest;          /* code, after any look-up */
    const int8_t *levels; /* which 4-bit fields, or a codebook's entries, pick from */
    const uint16_t *entries;
    factor_format factors;
    scale_format scales;
    float unit; /* multiplies the odd factors */
} layout;

/* X(name, type, has_f32_scales, the layout's fields) for each block type. */
/* clang-format off */
#define CODE_LAYOUTS(X)                                                                            \
    X(q2_0,    TKS_Q2_0,    0, FIELDS, 2, 2, 2,   1,   3, .factors = NO_FACTORS)                   \
    X(q2_0_f32, TKS_Q2_0,   1, FIELDS, 2, 2, 2,   1,   3, .scales = SCALE_F32)                     \
    X(tq2_0,   TKS_TQ2_0,   0, FIELDS, 2, 8, 8,   1,   3, .factors = NO_FACTORS)                   \
    X(q4_0,    TKS_Q4_0,    0, FIELDS, 4, 2, 1,   8,  15, .factors = NO_FACTORS)                   \
    X(q4_1,    TKS_Q4_1,    0, FIELDS, 4, 2, 1,   0,  15, .factors = NO_FACTORS)                   \
    X(q5_0,    TKS_Q5_0,    0, FIELDS, 5, 2, 1,  16,  31, .factors = NO_FACTORS)                   \
    X(q5_1,    TKS_Q5_1,    0, FIELDS, 5, 2, 1,   0,  31, .factors = NO_FACTORS)                   \
    X(q8_0,    TKS_Q8_0,    0, FIELDS, 8, 2, 1, 128, 255, .factors = NO_FACTORS)                   \
    X(q2_k,    TKS_Q2_K,    0, FIELDS, 2, 8, 8,   0,   3, .factors = HALF_NIBBLES)                 \
    X(q3_k,    TKS_Q3_K,    0, FIELDS, 3, 8, 8,   4,   7, .factors = HALF_BYTES)                   \
    X(q4_k,    TKS_Q4_K,    0, FIELDS, 4, 8, 8,   0,  15, .factors = GROUP_BYTES)                  \
    X(q5_k,    TKS_Q5_K,    0, FIELDS, 5, 8, 8,   0,  31, .factors = GROUP_BYTES)                  \
    X(q6_k,    TKS_Q6_K,    0, FIELDS, 6, 8, 8,  32,  63, .factors = HALF_BYTES)                   \
    X(iq4_nl,  TKS_IQ4_NL,  0, FIELDS, 4, 2, 1, 128, 241, .levels = tks_iq4_levels)                \
    X(iq4_xs,  TKS_IQ4_XS,  0, FIELDS, 4, 8, 8, 128, 241, .levels = tks_iq4_levels,                \
      .factors = GROUP_BYTES)                                                                      \
    X(mxfp4,   TKS_MXFP4,   0, FIELDS, 4, 2, 1,  16,  28, .levels = tks_mxfp4_levels,              \
      .scales = SCALE_EXPONENT)                                                                    \
    X(iq1_s,   TKS_IQ1_S,   0, DIGITS, 0, 8, 8,   1,   2, .factors = ODD_AND_SHIFT, .unit = 1)     \
    X(iq2_xxs, TKS_IQ2_XXS, 0, ENTRIES_OF_8, 2, 8, 8, 64, 107, .levels = tks_iq2_magnitudes,       \
      .entries = tks_iq2_entries, .factors = ODD_NIBBLES, .unit = 0.125F)                          \
    X(iq3_xxs, TKS_IQ3_XXS, 0, ENTRIES_OF_4, 3, 8, 8, 64, 126, .levels = tks_iq3_magnitudes,       \
      .entries = tks_iq3_entries, .factors = ODD_NIBBLES, .unit = 0.25F)
/* clang-format on */

#define LAYOUT_NUMBER(name, ...) LAYOUT_##name,
typedef enum layout_number {
    CODE_LAYOUTS(LAYOUT_NUMBER) LAYOUT_16_BITS,
    LAYOUT_32_BITS
} layout_number;

#define LAYOUT_FIELDS(name, type, has_f32_scales, ...) {__VA_ARGS__},
static const layout layouts[] = {CODE_LAYOUTS(LAYOUT_FIELDS){FLOATS, 16, .groups = NARROW_GROUPS},
                                 {FLOATS, 32, .groups = NARROW_GROUPS}};

static inline layout_number layout_of(const tks_weights *weights) {
    const tks_type stored = weights->type == TKS_TQ1_0 ? TKS_TQ2_0 : weights->type;
#define LAYOUT_MATCH(name, type, f32_scales, ...)                                                  \
    if (stored == (type) && weights->has_f32_scales == (f32_scales)) return LAYOUT_##name;
    CODE_LAYOUTS(LAYOUT_MATCH)
    return stored == TKS_F32 ? LAYOUT_32_BITS : LAYOUT_16_BITS;
}

/* Whether all the groups of a block have one scale. */
INLINE bool shares_scales(const layout *form) { return form->scale_groups == form->groups; }

INLINE bool has_minimums(const layout *form) { return form->zero == 0; }

/* Codes that fill a byte are kept as signed levels, where the dot product wants that. */
INLINE bool has_signed_codes(const layout *form) { return DOT_IS_SIGNED && form->zero == 128; }
INLINE int stored_zero(const layout *form) { return has_signed_codes(form) ? 0 : form->zero; }

/* The runs of a group's columns that have scales of their own. */
INLINE int parts_of(const layout *form) {
    return form->factors == HALF_BYTES || form->factors == HALF_NIBBLES ? 2 : 1;
}

enum { DIGIT_VECTORS = 13 };

/* Of one scale for each row. */
INLINE int64_t scale_bytes(const layout *form) {
    return (int64_t)LANES * (form->scales == SCALE_F32 ? 4 : form->scales == SCALE_F16 ? 2 : 1);
}

/* Where each plane after a block's scales begins. */
INLINE int64_t minimums_offset(const layout *form) {
    /* NOLINTNEXTLINE(clang-analyzer-core.DivideZero): every layout of codes has scales */
    return form->groups / form->scale_groups * scale_bytes(form);
}

INLINE int64_t factors_offset(const layout *form) {
    return (has_minimums(form) ? 2 : 1) * minimums_offset(form);
}

INLINE int64_t codes_offset(const layout *form) {
    const int64_t factor_bits = form->factors == NO_FACTORS                 ? 0
                                : form->factors == ODD_AND_SHIFT            ? 26
                                : form->factors == ODD_NIBBLES              ? 32
                                : parts_of(form) == 2 || has_minimums(form) ? 128
                                                                            : 64;
    return factors_offset(form) + LANES * factor_bits / 8;
}

INLINE int64_t block_bytes(const layout *form) {
    const int64_t vectors = form->codes == DIGITS ? DIGIT_VECTORS : form->groups * form->bits;
    return (form->codes == FLOATS ? 0 : codes_offset(form)) + vectors * (int64_t)sizeof(vw);
}

INLINE int64_t strip_blocks(const layout *form, int64_t width) {
    return divide_up(width, form->groups * (int64_t)GROUP);
}

INLINE int64_t strip_bytes(const layout *form, int64_t width) {
    return strip_blocks(form, width) * block_bytes(form);
}

/* Within each 16 columns, byte j of quad i is column 4j + i: the order in which codebooks' entries
 * come apart. Applied twice, this changes nothing. */
static const uint8_t column_order[16] = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};

INLINE vw reorder_columns(vw bytes) { return vw_look_up(bytes, vw_load_table(column_order)); }

/* An entry of 8 weights comes apart into the same byte of both halves, so that layout's columns are
 * in this further order. It too undoes itself. */
INLINE void exchange_halves(const layout *form, vw *first, vw *second) {
    if (form->codes == ENTRIES_OF_8) vw_exchange_bytes(first, second);
}

/* In each byte, `bits` bits at bit `from` of a stored vector go to bit `to` of a quad. */
typedef struct piece {
    int8_t quad, vector, from, to, bits;
} piece;

enum { MAX_PIECES = 12 };

/* Whole codes need a mask and at most a shift, so as many as possible are kept whole. The rest are
 * made up of the bits left over. Unused pieces have no bits. */
INLINE const piece *pieces_of(int bits) {
    /* clang-format off */
    static const piece pieces[][MAX_PIECES] = {
        [2] = {{0, 0, 0, 0, 2}, {1, 1, 0, 0, 2}, {2, 0, 4, 0, 2}, {3, 1, 4, 0, 2},
               {4, 0, 2, 0, 2}, {5, 1, 2, 0, 2}, {6, 0, 6, 0, 2}, {7, 1, 6, 0, 2}},
        [3] = {{0, 0, 0, 0, 3}, {1, 0, 3, 0, 3}, {2, 1, 0, 0, 3}, {3, 1, 3, 0, 3},
               {4, 2, 0, 0, 3}, {5, 2, 3, 0, 3},
               {6, 0, 6, 0, 2}, {6, 2, 6, 2, 1}, {7, 1, 6, 0, 2}, {7, 2, 7, 2, 1}},
        [4] = {{0, 0, 0, 0, 4}, {1, 0, 4, 0, 4}, {2, 1, 0, 0, 4}, {3, 1, 4, 0, 4},
               {4, 2, 0, 0, 4}, {5, 2, 4, 0, 4}, {6, 3, 0, 0, 4}, {7, 3, 4, 0, 4}},
        [5] = {{0, 0, 0, 0, 5}, {1, 1, 0, 0, 5}, {2, 2, 0, 0, 5}, {3, 3, 0, 0, 5}, {4, 4, 0, 0, 5},
               {5, 0, 5, 0, 3}, {5, 1, 5, 3, 2}, {6, 2, 5, 0, 3}, {6, 3, 5, 3, 2},
               {7, 4, 5, 0, 3}, {7, 1, 7, 3, 1}, {7, 3, 7, 4, 1}},
        [6] = {{0, 0, 0, 0, 6}, {1, 1, 0, 0, 6}, {2, 2, 0, 0, 6},
               {3, 0, 6, 0, 2}, {3, 1, 6, 2, 2}, {3, 2, 6, 4, 2},
               {4, 3, 0, 0, 6}, {5, 4, 0, 0, 6}, {6, 5, 0, 0, 6},
               {7, 3, 6, 0, 2}, {7, 4, 6, 2, 2}, {7, 5, 6, 4, 2}},
        [8] = {{0, 0, 0, 0, 8}, {1, 1, 0, 0, 8}, {2, 2, 0, 0, 8}, {3, 3, 0, 0, 8},
               {4, 4, 0, 0, 8}, {5, 5, 0, 0, 8}, {6, 6, 0, 0, 8}, {7, 7, 0, 0, 8}}};
    /* clang-format on */
    return pieces[bits];
}

/* Of the piece where it lies in its quad. */
INLINE uint32_t piece_mask(piece part) { return EACH_BYTE(((1U << part.bits) - 1) << part.to); }

/* A codebook's entries come apart into four vectors of nibbles. This is the quad in the low or high
 * nibbles of one, whose signs are bit `vector`, or 4 more, of each byte of signs. */
INLINE int quad_in_nibbles(const layout *form, int vector, int high) {
    return form->codes == ENTRIES_OF_4 ? 2 * vector + high : vector / 2 * 4 + vector % 2 + 2 * high;
}

#endif
