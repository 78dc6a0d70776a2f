/* The decoders as functions, for the float path and for expanding rows. */
#include "cpu/products/decode.h"

void PER_ISA(fill_codebook)(const layout *form, codebook *book) {
    if (form->entries) fill_entry_table(&book->entries, form->entries);
    for (int i = 0; i < 16 && form->levels; i++) {
        const int magnitudes = 1 << form->bits; /* if it has entries */
        const int level = form->entries ? (i & magnitudes ? -1 : 1) * form->levels[i % magnitudes]
                                        : form->levels[i];
        book->codes[i] = (uint8_t)(level + stored_zero(form));
        book->remainders[i] = (uint8_t)(book->codes[i] - INDEX_WEIGHT * i);
    }
}

INLINE vw levels_of(const layout *form, const codebook *book, const group_scales *scales,
                    vw codes) {
    if (form->levels) codes = vw_look_up(vw_load_table(book->codes), codes);
    if (form->factors != ODD_AND_SHIFT) return (vw)((vw_bytes)codes - (uint8_t)stored_zero(form));
    const vw centre =
        vw_select((vw_signed)scales->shift < 0, vw_set(EACH_BYTE(7)), vw_set(EACH_BYTE(9)));
    return (vw)((vw_bytes)(codes << 3) - (vw_bytes)centre); /* in eighths */
}

INLINE void decode_block(const layout *form, const char *block, const codebook *book, tile *tiles) {
    block_scales shared = begin_block(form, block);
    ROLLED
    for (int64_t group = 0; group < form->groups; group++, tiles++) {
        vw quads[QUADS];
        group_scales scales;
        decode_codes(form, 0, block, group, book, quads);
        decode_scales(form, block, group, &shared, &scales);
        UNROLL_ALL
        for (int i = 0; i < QUADS / 2; i++) exchange_halves(form, &quads[i], &quads[QUADS / 2 + i]);
        UNROLL_ALL
        for (int i = 0; i < QUADS; i++) tiles->levels[i] = levels_of(form, book, &scales, quads[i]);
        UNROLL_ALL
        for (int h = 0; h < 2; h++) {
            tiles->scales[h] = scales.scales[h] * (form->factors == ODD_AND_SHIFT ? 0.125F : 1.0F);
            tiles->minimums[h] = scales.minimums[h];
        }
    }
}

#define DEFINE_DECODER(name, ...)                                                                  \
    static void decode_##name(const char *block, const codebook *book, tile *tiles) {              \
        decode_block(&layouts[LAYOUT_##name], block, book, tiles);                                 \
    }
CODE_LAYOUTS(DEFINE_DECODER)

block_decoder PER_ISA(decoder_of)(layout_number number) {
#define DECODER(name, ...) decode_##name,
    static const block_decoder decoders[] = {CODE_LAYOUTS(DECODER) NULL, NULL};
    return decoders[number];
}
