/* GGUF's block formats, each read into one common form. Nothing else in the library knows where a
 * format keeps its bits, so a new type is one reader here and a layout in each back end.
 *
 * This compiles as C, and as CUDA for the device. */
#ifndef TKS_CORE_BLOCKS_H
#define TKS_CORE_BLOCKS_H

#include "core/codebooks.h"
#include "core/status.h"
#include "core/types.h"

enum { TKS_GROUP = 32, TKS_Q8_0_BYTES = 34, TKS_NAN_SCALE = 0x7e00 };

/* The bytes ahead of a column that starts a block, in a row of floats or of Q8_0. */
static inline int64_t tks_column_offset(tks_type type, int64_t column) {
    return type == TKS_Q8_0 ? column / TKS_GROUP * TKS_Q8_0_BYTES
                            : column * tks_element_bytes(type);
}

/* 32 neighbours in a row. With h = i / 16,
 *
 *     weight[i] = scale * factors[h] * levels[i] - minimum * min_factors[h]
 *
 * Both products are exact in f32. The other fields are as stored, for a lossless repacking. */
typedef struct tks_group {
    int8_t levels[TKS_GROUP];
    uint8_t codes[TKS_GROUP]; /* level + zero point, or an index into 16 levels */
    uint16_t entries[8];      /* of a vector codebook, in place of codes: four, or eight for IQ3 */
    uint32_t signs;           /* bit i negates weight i; IQ1_S: 1 if its levels are 8 * value - 1 */
    float scale, minimum;
    uint16_t scale_bits, minimum_bits; /* f16, or MXFP4's exponent; IQ1 to IQ3 then divide it */
    int8_t factors[2], min_factors[2]; /* 1 and 0 where a type has none */
} tks_group;

/* Rows of blocks, or of Q2_0's separate planes. */
typedef struct tks_source {
    const uint8_t *blocks;
    const float *scales; /* null unless in planes */
    int64_t row_bytes;
    tks_type type;
} tks_source;

TKS_EVERYWHERE uint32_t tks_read_u16(const uint8_t *at) { return at[0] | (uint32_t)at[1] << 8; }

TKS_EVERYWHERE uint32_t tks_read_u32(const uint8_t *at) {
    return tks_read_u16(at) | tks_read_u16(at + 2) << 16;
}

TKS_EVERYWHERE uint64_t tks_read_u64(const uint8_t *at) {
    return tks_read_u32(at) | (uint64_t)tks_read_u32(at + 4) << 32;
}

TKS_EVERYWHERE void tks_set_scale(tks_group *group, const uint8_t *at) {
    group->scale_bits = (uint16_t)tks_read_u16(at);
    group->scale = tks_f16_to_float(group->scale_bits);
}

TKS_EVERYWHERE void tks_set_minimum(tks_group *group, const uint8_t *at) {
    group->minimum_bits = (uint16_t)tks_read_u16(at);
    group->minimum = tks_f16_to_float(group->minimum_bits);
}

TKS_EVERYWHERE void tks_set_factor(tks_group *group, int factor) {
    group->factors[0] = group->factors[1] = (int8_t)factor;
}

/* Codes are moved eight at a time, as the bytes of a word: packing must keep up with a disk. */
#define TKS_EIGHT(byte) (UINT64_C(0x0101010101010101) * (byte))

TKS_EVERYWHERE void tks_add_codes(tks_group *group, int word, uint64_t bits) {
    uint64_t codes;
    memcpy(&codes, group->codes + 8 * word, sizeof codes);
    codes |= bits;
    memcpy(group->codes + 8 * word, &codes, sizeof codes);
}

/* Takes one field from each of 32 bytes, and puts it into the codes at bit `place`. */
TKS_EVERYWHERE void tks_take_fields(tks_group *group, const uint8_t *bytes, int shift, int bits,
                                    int place) {
    const uint64_t mask = TKS_EIGHT((1U << bits) - 1);
    for (int w = 0; w < 4; w++)
        tks_add_codes(group, w, (tks_read_u64(bytes + 8 * w) >> shift & mask) << place);
}

/* 16 bytes: the low halves come first. */
TKS_EVERYWHERE void tks_take_nibbles(tks_group *group, const uint8_t *bytes) {
    for (int w = 0; w < 4; w++)
        tks_add_codes(group, w, tks_read_u64(bytes + w % 2 * 8) >> w / 2 * 4 & TKS_EIGHT(15));
}

/* 8 bytes of four neighbours each. */
TKS_EVERYWHERE void tks_take_pairs(tks_group *group, const uint8_t *bytes) {
    for (int w = 0; w < 4; w++) {
        const uint64_t fours = bytes[2 * w] | (uint64_t)bytes[2 * w + 1] << 32;
        const uint64_t twos = (fours | fours << 12) & UINT64_C(0x000f000f000f000f);
        tks_add_codes(group, w, (twos | twos << 6) & TKS_EIGHT(3));
    }
}

/* Each reader takes a block, and the number of a group in it if it has several. It fills all but
 * the levels. */

TKS_EVERYWHERE void tks_read_q2_0(tks_group *group, const uint8_t *block, int g) {
    tks_set_scale(group, block);
    tks_take_pairs(group, block + 2 + 8 * g);
}

TKS_EVERYWHERE void tks_read_q4_0(tks_group *group, const uint8_t *block) {
    tks_set_scale(group, block);
    tks_take_nibbles(group, block + 2);
}

/* This minimum is added, where the K types subtract theirs. */
TKS_EVERYWHERE void tks_set_scale_and_addend(tks_group *group, const uint8_t *block) {
    tks_set_scale(group, block), tks_set_minimum(group, block + 2);
    group->min_factors[0] = group->min_factors[1] = -1;
}

TKS_EVERYWHERE void tks_read_q4_1(tks_group *group, const uint8_t *block) {
    tks_set_scale_and_addend(group, block);
    tks_take_nibbles(group, block + 4);
}

TKS_EVERYWHERE void tks_take_fifth_bits(tks_group *group, const uint8_t *bits) {
    for (int w = 0; w < 4; w++) {
        const uint64_t own_bits = TKS_EIGHT(bits[w]) & UINT64_C(0x8040201008040201);
        tks_add_codes(group, w, (own_bits + TKS_EIGHT(127)) >> 3 & TKS_EIGHT(16));
    }
}

TKS_EVERYWHERE void tks_read_q5_0(tks_group *group, const uint8_t *block) {
    tks_set_scale(group, block);
    tks_take_nibbles(group, block + 6), tks_take_fifth_bits(group, block + 2);
}

TKS_EVERYWHERE void tks_read_q5_1(tks_group *group, const uint8_t *block) {
    tks_set_scale_and_addend(group, block);
    tks_take_nibbles(group, block + 8), tks_take_fifth_bits(group, block + 4);
}

TKS_EVERYWHERE void tks_read_q8_0(tks_group *group, const uint8_t *block) {
    tks_set_scale(group, block);
    for (int w = 0; w < 4; w++)
        tks_add_codes(group, w, tks_read_u64(block + 2 + 8 * w) ^ TKS_EIGHT(128));
}

TKS_EVERYWHERE void tks_read_q2_k(tks_group *group, const uint8_t *block, int g) {
    tks_set_scale(group, block + 80), tks_set_minimum(group, block + 82);
    for (int h = 0; h < 2; h++) {
        group->factors[h] = (int8_t)(block[2 * g + h] & 15);
        group->min_factors[h] = (int8_t)(block[2 * g + h] >> 4);
    }
    tks_take_fields(group, block + 16 + g / 4 * 32, g % 4 * 2, 2, 0);
}

TKS_EVERYWHERE void tks_read_q3_k(tks_group *group, const uint8_t *block, int g) {
    tks_set_scale(group, block + 108);
    for (int h = 0; h < 2; h++) {
        const int n = 2 * g + h;
        const int low = block[96 + n % 8] >> n / 8 * 4 & 15;
        const int high = block[104 + n % 4] >> n / 4 * 2 & 3;
        group->factors[h] = (int8_t)((low | high << 4) - 32);
    }
    tks_take_fields(group, block + 32 + g / 4 * 32, g % 4 * 2, 2, 0);
    tks_take_fields(group, block, g, 1, 2);
}

/* The 16 bytes that Q4_K and Q5_K begin with: eight 6-bit factors of each kind. */
TKS_EVERYWHERE void tks_read_k_header(tks_group *group, const uint8_t *block, int g) {
    tks_set_scale(group, block), tks_set_minimum(group, block + 2);
    const int factor = block[4 + g % 4], min_factor = block[8 + g % 4], low = block[12 + g % 4];
    tks_set_factor(group, g < 4 ? factor & 63 : factor >> 6 << 4 | (low & 15));
    group->min_factors[0] = group->min_factors[1] =
        (int8_t)(g < 4 ? min_factor & 63 : min_factor >> 6 << 4 | low >> 4);
}

TKS_EVERYWHERE void tks_read_q4_k(tks_group *group, const uint8_t *block, int g) {
    tks_read_k_header(group, block, g);
    tks_take_fields(group, block + 16 + g / 2 * 32, g % 2 * 4, 4, 0);
}

TKS_EVERYWHERE void tks_read_q5_k(tks_group *group, const uint8_t *block, int g) {
    tks_read_k_header(group, block, g);
    tks_take_fields(group, block + 48 + g / 2 * 32, g % 2 * 4, 4, 0);
    tks_take_fields(group, block + 16, g, 1, 4);
}

TKS_EVERYWHERE void tks_read_q6_k(tks_group *group, const uint8_t *block, int g) {
    tks_set_scale(group, block + 208);
    for (int h = 0; h < 2; h++) group->factors[h] = (int8_t)block[192 + 2 * g + h];
    tks_take_fields(group, block + g / 4 * 64 + g % 2 * 32, g % 4 / 2 * 4, 4, 0);
    tks_take_fields(group, block + 128 + g / 4 * 32, g % 4 * 2, 2, 4);
}

/* A byte is a fraction whose digits in base 3 are codes. Multiplying drops the digits before. */
TKS_EVERYWHERE uint64_t tks_ternary_digits(uint64_t bytes, int digit) {
    const uint64_t power_of_3 = UINT64_C(0x511b090301) >> 8 * digit & 255;
    const uint64_t low = UINT64_C(0x00ff00ff00ff00ff);
    const uint64_t even = (bytes & low) * power_of_3 & low,
                   odd = (bytes >> 8 & low) * power_of_3 & low;
    return (even * 3 >> 8 & low) | (odd * 3 & ~low);
}

/* The block's three runs of 32, 16 and 4 bytes each give all their first digits, then all their
 * second ones, and so on. */
TKS_EVERYWHERE void tks_read_tq1_0(tks_group *group, const uint8_t *block, int g) {
    tks_set_scale(group, block + 52);
    for (int w = 0; w < 4; w++) {
        uint64_t codes;
        if (g < 5)
            codes = tks_ternary_digits(tks_read_u64(block + 8 * w), g);
        else if (g < 7 || w < 2)
            codes = tks_ternary_digits(tks_read_u64(block + 32 + w % 2 * 8), 2 * (g - 5) + w / 2);
        else
            codes = tks_ternary_digits(tks_read_u32(block + 48), 2 * w - 4) |
                    tks_ternary_digits(tks_read_u32(block + 48), 2 * w - 3) << 32;
        tks_add_codes(group, w, codes);
    }
}

TKS_EVERYWHERE void tks_read_tq2_0(tks_group *group, const uint8_t *block, int g) {
    tks_set_scale(group, block + 64);
    tks_take_fields(group, block + g / 4 * 32, g % 4 * 2, 2, 0);
}

TKS_EVERYWHERE void tks_read_iq1_s(tks_group *group, const uint8_t *block, int g) {
    const uint32_t high = tks_read_u16(block + 34 + 2 * g);
    tks_set_scale(group, block);
    group->scale *= 0.125F;
    tks_set_factor(group, (int)(high >> 12 & 7) * 2 + 1);
    group->signs = high >> 15;
    for (int e = 0; e < 4; e++)
        group->entries[e] = (uint16_t)(block[2 + 4 * g + e] | (high >> 3 * e & 7) << 8);
}

/* IQ2_XXS and IQ3_XXS keep seven of each eight signs, since the number of minuses is even, and
 * then a factor. */
TKS_EVERYWHERE void tks_read_signs(tks_group *group, const uint8_t *at) {
    const uint32_t word = tks_read_u32(at);
    tks_set_factor(group, (int)(word >> 28) * 2 + 1);
    const uint32_t sevens =
        (word & 0x7f) | (word << 1 & 0x7f00) | (word << 2 & 0x7f0000) | (word << 3 & 0x7f000000);
    uint32_t parities = sevens ^ sevens >> 4;
    parities ^= parities >> 2, parities ^= parities >> 1;
    group->signs = sevens | (parities & 0x01010101) << 7;
}

TKS_EVERYWHERE void tks_read_iq2_xxs(tks_group *group, const uint8_t *block, int g) {
    tks_set_scale(group, block);
    group->scale *= 0.125F;
    for (int e = 0; e < 4; e++) group->entries[e] = block[2 + 8 * g + e];
    tks_read_signs(group, block + 6 + 8 * g);
}

TKS_EVERYWHERE void tks_read_iq3_xxs(tks_group *group, const uint8_t *block, int g) {
    tks_set_scale(group, block);
    group->scale *= 0.25F;
    for (int e = 0; e < 8; e++) group->entries[e] = block[2 + 8 * g + e];
    tks_read_signs(group, block + 66 + 4 * g);
}

TKS_EVERYWHERE void tks_read_iq4_nl(tks_group *group, const uint8_t *block) {
    tks_set_scale(group, block);
    tks_take_nibbles(group, block + 2);
}

TKS_EVERYWHERE void tks_read_iq4_xs(tks_group *group, const uint8_t *block, int g) {
    const int low = block[4 + g / 2] >> g % 2 * 4 & 15;
    const int high = block[2 + g / 4] >> g % 4 * 2 & 3;
    tks_set_scale(group, block);
    tks_set_factor(group, (low | high << 4) - 32);
    tks_take_nibbles(group, block + 8 + 16 * g);
}

/* 2^(exponent - 128): half the stated scale, as the levels are doubled. The two least are
 * subnormal. */
TKS_EVERYWHERE float tks_mxfp4_scale(int exponent) {
    const int normal = (exponent - 1) * (1 << 23), subnormal = (exponent + 1) * (1 << 21);
    return tks_bits_float((uint32_t)(normal > subnormal ? normal : subnormal));
}

TKS_EVERYWHERE void tks_read_mxfp4(tks_group *group, const uint8_t *block) {
    group->scale_bits = block[0], group->scale = tks_mxfp4_scale(block[0]);
    tks_take_nibbles(group, block + 1);
}

/* Reads group `index` of a row of any block type, all but its levels. */
TKS_EVERYWHERE void tks_read_stored(tks_group *group, const tks_source *source, int64_t row,
                                    int64_t index) {
    const uint8_t *at = source->blocks + row * source->row_bytes;
    const int64_t block = index / 8; /* for the types with blocks of 256 */
    const int g = (int)(index % 8);
    memset(group, 0, sizeof *group);
    tks_set_factor(group, 1);
    if (source->scales) {
        group->scale = source->scales[row * (source->row_bytes / 16) + index / 2];
        tks_take_pairs(group, at + 8 * index);
        return;
    }
    /* clang-format off */
    switch (source->type) {
    case TKS_Q2_0:    tks_read_q2_0(group, at + 18 * (index / 2), g % 2); break;
    case TKS_Q4_0:    tks_read_q4_0(group, at + 18 * index); break;
    case TKS_Q4_1:    tks_read_q4_1(group, at + 20 * index); break;
    case TKS_Q5_0:    tks_read_q5_0(group, at + 22 * index); break;
    case TKS_Q5_1:    tks_read_q5_1(group, at + 24 * index); break;
    case TKS_Q8_0:    tks_read_q8_0(group, at + 34 * index); break;
    case TKS_IQ4_NL:  tks_read_iq4_nl(group, at + 18 * index); break;
    case TKS_MXFP4:   tks_read_mxfp4(group, at + 17 * index); break;
    case TKS_Q2_K:    tks_read_q2_k(group, at + 84 * block, g); break;
    case TKS_Q3_K:    tks_read_q3_k(group, at + 110 * block, g); break;
    case TKS_Q4_K:    tks_read_q4_k(group, at + 144 * block, g); break;
    case TKS_Q5_K:    tks_read_q5_k(group, at + 176 * block, g); break;
    case TKS_Q6_K:    tks_read_q6_k(group, at + 210 * block, g); break;
    case TKS_TQ1_0:   tks_read_tq1_0(group, at + 54 * block, g); break;
    case TKS_TQ2_0:   tks_read_tq2_0(group, at + 66 * block, g); break;
    case TKS_IQ1_S:   tks_read_iq1_s(group, at + 50 * block, g); break;
    case TKS_IQ2_XXS: tks_read_iq2_xxs(group, at + 66 * block, g); break;
    case TKS_IQ3_XXS: tks_read_iq3_xxs(group, at + 98 * block, g); break;
    case TKS_IQ4_XS:  tks_read_iq4_xs(group, at + 136 * block, g); break;
    default: break;
    }
    /* clang-format on */
}

TKS_EVERYWHERE void tks_subtract_zero(tks_group *group, int zero) {
    for (int i = 0; i < TKS_GROUP; i++) group->levels[i] = (int8_t)(group->codes[i] - zero);
}

TKS_EVERYWHERE void tks_look_up(tks_group *group, const int8_t *levels) {
    for (int i = 0; i < TKS_GROUP; i++) group->levels[i] = levels[group->codes[i]];
}

/* An IQ1_S weight is its entry's value plus or minus 1/8, so its levels count eighths. */
TKS_EVERYWHERE void tks_look_up_ternary(tks_group *group) {
    for (int i = 0; i < TKS_GROUP; i++) {
        const int value = (tks_iq1_entries[group->entries[i / 8]] >> i % 8 * 2 & 3) - 1;
        group->levels[i] = (int8_t)(8 * value + (group->signs ? -1 : 1));
    }
}

/* Each entry picks `count` magnitudes. */
TKS_EVERYWHERE void tks_look_up_signed(tks_group *group, const uint16_t *entries, int count,
                                       const int8_t *magnitudes) {
    const int bits = 16 / count;
    for (int i = 0; i < TKS_GROUP; i++) {
        const int pick = entries[group->entries[i / count]] >> i % count * bits & ((1 << bits) - 1);
        group->levels[i] = (int8_t)(group->signs >> i & 1 ? -magnitudes[pick] : magnitudes[pick]);
    }
}

TKS_EVERYWHERE void tks_read_group(tks_group *group, const tks_source *source, int64_t row,
                                   int64_t index) {
    tks_read_stored(group, source, row, index);
    /* clang-format off */
    switch (source->type) {
    case TKS_Q2_0: case TKS_TQ1_0: case TKS_TQ2_0: tks_subtract_zero(group, 1); break;
    case TKS_Q3_K:    tks_subtract_zero(group, 4); break;
    case TKS_Q4_0:    tks_subtract_zero(group, 8); break;
    case TKS_Q5_0:    tks_subtract_zero(group, 16); break;
    case TKS_Q6_K:    tks_subtract_zero(group, 32); break;
    case TKS_Q8_0:    tks_subtract_zero(group, 128); break;
    case TKS_IQ4_NL: case TKS_IQ4_XS: tks_look_up(group, tks_iq4_levels); break;
    case TKS_MXFP4:   tks_look_up(group, tks_mxfp4_levels); break;
    case TKS_IQ1_S:   tks_look_up_ternary(group); break;
    case TKS_IQ2_XXS: tks_look_up_signed(group, tks_iq2_entries, 8, tks_iq2_magnitudes); break;
    case TKS_IQ3_XXS: tks_look_up_signed(group, tks_iq3_entries, 4, tks_iq3_magnitudes); break;
    default:          tks_subtract_zero(group, 0); break; /* the types with a minimum */
    }
    /* clang-format on */
}

/* Subtracting the +0 of a type with no minimum changes no bit. */
TKS_EVERYWHERE float tks_group_weight(const tks_group *group, int i) {
    const int half = i / 16;
    return group->scale * (float)group->factors[half] * (float)group->levels[i] -
           group->minimum * (float)group->min_factors[half];
}

/* Dense rows of `width` weights, as tks_weights_args gives them. */
TKS_C_LINKAGE tks_source tks_dense_source(tks_type type, int64_t width, const void *blocks,
                                          const float *scales);

/* On the host: the weights of a group, for float types too. Returns how many there are, which is
 * under 32 only at the end of a row of floats. */
TKS_C_LINKAGE int tks_read_weights(float weights[TKS_GROUP], const tks_source *source,
                                   int64_t width, int64_t row, int64_t index);

#endif
