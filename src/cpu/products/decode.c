/* The decoders as functions, for the float path and for expanding rows. */
#include "cpu/products/decode.h"

void PER_ISA(fill_codebook)(const layout *form, codebook *book) {
    if (form->entries) fill_entry_table(&book->entries, form->entries);
    const int magnitudes = form->codes == ENTRIES_OF_8 ? 4 : 8;
    for (int i = 0; i < 16 && form->levels; i++) {
        const int level =
            form->entries ? (i < 8 ? 1 : -1) * form->levels[i % magnitudes] : form->levels[i];
        book->codes[i] = (uint8_t)(level + form->zero);
    }
}

INLINE void decode_block(const layout *form, const char *block, const codebook *book, tile *tiles) {
    block_scales shared = begin_block(form, block);
    ROLLED
    for (int64_t group = 0; group < form->groups; group++) {
        vw quads[QUADS];
        decode_codes(form, block, group, book, quads);
        UNROLL
        for (int i = 0; i < QUADS; i++)
            tiles[group].quads[i] =
                form->levels ? vw_look_up(vw_load_table(book->codes), quads[i]) : quads[i];
        decode_scales(form, block, group, &shared, &tiles[group]);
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
