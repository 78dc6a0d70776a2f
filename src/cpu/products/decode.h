/* Turns a packed group into codes and scales of one form, which the kernels are written for. The
 * layout is a constant wherever these are inlined, so only its own few instructions remain. */
#ifndef TKS_CPU_PRODUCTS_DECODE_H
#define TKS_CPU_PRODUCTS_DECODE_H

#include "cpu/products/layout.h"

/* In half h of a group, a weight is (code - stored_zero - shift) * scales[h] + minimums[h]. */
typedef struct group_scales {
    vf scales[2], minimums[2], shift;
} group_scales;

/* 32 columns of a strip, whose weights are level * scales[h] + minimums[h]. */
typedef struct tile {
    vf scales[2], minimums[2];
    vw levels[QUADS]; /* signed bytes */
} tile;

/* IQ4's codes rise by about this much from one index to the next, and leave this much at most. */
enum { INDEX_WEIGHT = 15, LARGEST_REMAINDER = 19 };

/* A layout's codebooks, as the decoders want them. */
typedef struct codebook {
    entry_table entries;
    uint8_t codes[16];
    uint8_t remainders[16]; /* code - INDEX_WEIGHT * index */
} codebook;

void PER_ISA(fill_codebook)(const layout *form, codebook *book);

/* Decodes all the groups of a block, for kernels that are not worth a copy for each layout. */
typedef void (*block_decoder)(const char *block, const codebook *book, tile *tiles);
block_decoder PER_ISA(decoder_of)(layout_number number);

INLINE vw load_vector(const char *stored, int64_t index) {
    return vw_load(stored + index * (int64_t)sizeof(vw));
}

/* Two-bit codes take a third of the shifts if a group's second half is left this many bits up. That
 * costs each token an instruction, so only a lone token gains, and only if every shift needs a
 * mask. */
INLINE int lift_of(const layout *form, bool is_lone) {
    return !SHIFTS_BYTES && is_lone && form->codes == FIELDS && form->bits == 2 ? 2 : 0;
}

INLINE void decode_fields(int bits, int lift, const char *stored, vw *quads) {
    UNROLL_ALL
    for (int i = 0; i < QUADS; i++) quads[i] = vw_set(0);
    UNROLL_ALL
    for (int i = 0; i < MAX_PIECES; i++) {
        const piece part = pieces_of(bits)[i];
        const int up = part.quad < QUADS / 2 ? 0 : lift;
        quads[part.quad] |= vw_field(load_vector(stored, part.vector), part.from - part.to - up,
                                     piece_mask(part) << up);
    }
}

/* Each 16 bits are a fraction with five digits in base 9, and a digit is two codes. A
 * multiplication drops the digits before the one wanted, and a second one brings that out. */
INLINE vw take_digit(vw fractions, int64_t place) {
    static const uint32_t powers_of_9[] = {0x10001, 0x90009, 0x510051, 0x2d902d9, 0x19a119a1};
    return vw_multiply_high((vw)((vw_halves)fractions * (vw_halves)vw_set(powers_of_9[place])), 9);
}

/* Five halves of groups share four vectors. The sixteenth half has the last vector to itself. */
INLINE void decode_digits(const char *stored, int64_t half, vw *quads) {
    static const uint8_t firsts[16] = {0, 1, 2, 0, 1, 2, 0, 1, 2};
    static const uint8_t seconds[16] = {0, 0, 0, 1, 1, 1, 2, 2, 2};
    vw digits[4];
    if (half < 15) {
        const int64_t run = half * 13 >> 6; /* over 5 */
        UNROLL_ALL
        for (int i = 0; i < 4; i++)
            digits[i] = take_digit(load_vector(stored, 4 * run + i), half - 5 * run);
    } else {
        UNROLL_ALL
        for (int i = 0; i < 4; i++)
            digits[i] = take_digit(load_vector(stored, DIGIT_VECTORS - 1), i);
    }
    UNROLL_ALL
    for (int i = 0; i < 4; i += 2) {
        const vw pairs = digits[i] | digits[i + 1] << 8;
        quads[i] = vw_look_up(vw_load_table(firsts), pairs);
        quads[i + 1] = vw_look_up(vw_load_table(seconds), pairs);
    }
}

/* Leaves in each byte the number of a magnitude, and the sign just above it. With entries of 8, the
 * top bit of each nibble stays clear, so vw_look_up may need no masks. */
INLINE void decode_entries(const layout *form, const char *stored, const codebook *book,
                           vw *quads) {
    const bool has_8 = form->codes == ENTRIES_OF_8;
    const vw indices[2] = {load_vector(stored, 0), load_vector(stored, 1)};
    const vw signs = load_vector(stored, form->bits - 1);
    vw bytes[4];
    vw_look_up_entries(&book->entries, form->bits - 1, indices, bytes);
    UNROLL_ALL
    for (int i = 0; i < 4; i++) {
        const vw magnitudes = has_8 ? bytes[i / 2] >> i % 2 * 2 & EACH_BYTE(0x33) : bytes[i];
        const vw own_signs = i <= form->bits ? signs << (form->bits - i) : signs >> 1;
        const vw both = magnitudes | (own_signs & EACH_BYTE(0x11U << form->bits));
        const uint32_t mask = has_8 && LARGEST_INDEX >= 0x77 ? UINT32_MAX : EACH_BYTE(15);
        quads[quad_in_nibbles(form, i, 0)] = both & mask;
        quads[quad_in_nibbles(form, i, 1)] = vw_field(both, 4, mask);
    }
}

/* Where the layout has `levels`, these are still indices into the codebook's codes. */
INLINE void decode_codes(const layout *form, int lift, const char *block, int64_t group,
                         const codebook *book, vw *quads) {
    const char *stored = block + codes_offset(form) + group * form->bits * (int64_t)sizeof(vw);
    if (form->codes == FIELDS) {
        decode_fields(form->bits, lift, stored, quads);
    } else if (form->codes == DIGITS) {
        decode_digits(stored, 2 * group, quads);
        decode_digits(stored, 2 * group + 1, quads + 4);
    } else {
        decode_entries(form, stored, book, quads);
    }
}

INLINE vf load_scale(const layout *form, const char *plane, int64_t group) {
    const char *at = plane + (uint64_t)group / (uint64_t)form->scale_groups * scale_bytes(form);
    if (form->scales == SCALE_F16) return vf_load(at, TKS_F16);
    if (form->scales == SCALE_F32) return vf_load(at, TKS_F32);
    const vw exponents = vw_load_bytes(at); /* as in tks_mxfp4_scale */
    return (vf)vw_max_signed((exponents - 1) << 23, (exponents + 1) << 21);
}

/* The eight odd factors of each row. Ternary codes leave little room under the size limit: they
 * keep three bytes and two bits here, and the last six bits in the two digits that are left over.
 */
INLINE vw load_nibbles(const layout *form, const char *block) {
    const char *plane = block + factors_offset(form);
    if (form->factors == ODD_NIBBLES) return vw_load(plane);
    vw places;
    for (uint32_t lane = 0; lane < LANES; lane++) places[lane] = 2 * lane;
    uint32_t pairs = 0;
    memcpy(&pairs, plane + 3 * (int64_t)LANES, LANES / 4);
    const vw spare = take_digit(load_vector(block + codes_offset(form), DIGIT_VECTORS - 1), 4);
    return vw_load_bytes(plane) | vw_load_bytes(plane + LANES) << 8 |
           vw_load_bytes(plane + 2 * (int64_t)LANES) << 16 | (vw_set(pairs) >> places & 3) << 24 |
           spare << 26 | spare >> 16 << 29;
}

/* What a block's groups share, if anything. Odd factors move down as the groups are decoded, in
 * order. A shared minimum is subtracted, and a group's own is added, as in GGUF. */
typedef struct block_scales {
    vf scale, minimum;
    vw nibbles;
} block_scales;

INLINE block_scales begin_block(const layout *form, const char *block) {
    block_scales shared = {vf_set(0), vf_set(0), vw_set(0)};
    if (!shares_scales(form)) return shared;
    shared.scale = load_scale(form, block, 0);
    if (has_minimums(form)) shared.minimum = -load_scale(form, block + minimums_offset(form), 0);
    if (form->factors == ODD_NIBBLES || form->factors == ODD_AND_SHIFT)
        shared.scale *= vf_set(form->unit), shared.nibbles = load_nibbles(form, block);
    return shared;
}

INLINE void decode_scales(const layout *form, const char *block, int64_t group,
                          block_scales *shared, group_scales *to) {
    const char *plane = block + factors_offset(form);
    vf scale, minimum = vf_set(0);
    if (shares_scales(form)) {
        scale = shared->scale, minimum = shared->minimum;
    } else {
        scale = load_scale(form, block, group);
        if (has_minimums(form)) minimum = load_scale(form, block + minimums_offset(form), group);
    }
    to->shift = vf_set(0);
    if (form->factors == GROUP_BYTES) {
        scale *= vw_to_float(vw_load_signed_bytes(plane + group * LANES));
        if (has_minimums(form))
            minimum *= vw_to_float(vw_load_bytes(plane + (WIDE_GROUPS + group) * LANES));
    } else if (form->factors == ODD_NIBBLES || form->factors == ODD_AND_SHIFT) {
        const vw number = shared->nibbles & (form->factors == ODD_NIBBLES ? 15 : 7);
        scale *= vw_to_float(number + number + 1);
        if (form->factors == ODD_AND_SHIFT)
            to->shift = (vf)((shared->nibbles << 28 & 0x80000000) ^ tks_float_bits(-0.125F));
        shared->nibbles >>= 4;
    }
    UNROLL_ALL
    for (int64_t h = 0; h < 2; h++) {
        const char *at = plane + (2 * group + h) * LANES;
        to->scales[h] = scale, to->minimums[h] = minimum;
        if (form->factors == HALF_BYTES) {
            to->scales[h] *= vw_to_float(vw_load_signed_bytes(at));
        } else if (form->factors == HALF_NIBBLES) {
            to->scales[h] *= vw_to_float(vw_load_bytes(at) & 15);
            to->minimums[h] *= vw_to_float(vw_load_bytes(at) >> 4);
        }
    }
}

#endif
