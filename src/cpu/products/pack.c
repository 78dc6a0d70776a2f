/* Packs weights a block at a time. Each row's groups are read into 32 bytes apiece, a transposition
 * gives each row its lane, and vector operations then undo what the decoders do. */
#include "cpu/kernels.h"
#include "cpu/products/layout.h"
#include "cpu/schedule.h"

typedef struct pack_job {
    const tks_weights *weights;
    const layout *form;
    tks_source source;
    int64_t strips; /* of a matrix */
} pack_job;

/* The codes of a block, or its entries and signs; and the nibbles of its odd factors. */
typedef struct staging {
    uint8_t rows[LANES][WIDE_GROUPS * GROUP];
    uint32_t nibbles[LANES];
} staging;

INLINE void stage_codes(const layout *form, const tks_group *group, uint8_t *to) {
    if (form->codes == FIELDS) {
        for (int64_t at = 0; at < GROUP; at += 8)
            memcpy(to + at, group->codes + at, 8); /* as they were made */
    } else if (form->codes == DIGITS) {
        for (int64_t i = 0; i < 4; i++) memcpy(to + 2 * i, &tks_iq1_entries[group->entries[i]], 2);
    } else {
        /* Entries of 8 go where exchange_halves puts their columns. */
        for (int i = 0; i < 4 * (form->bits - 1); i++)
            to[form->codes == ENTRIES_OF_8 ? i % 2 * 2 + i / 2 : i] = (uint8_t)group->entries[i];
        memcpy(to + 4 * (int64_t)(form->bits - 1), &group->signs, 4);
    }
}

INLINE void store_scales(const layout *form, const tks_group *group, int64_t g, int64_t lane,
                         char *block) {
    const size_t bytes = (size_t)scale_bytes(form) / LANES;
    const int64_t at = g / form->scale_groups * scale_bytes(form) + lane * (int64_t)bytes;
    const void *scale =
        form->scales == SCALE_F32 ? (const void *)&group->scale : &group->scale_bits;
    memcpy(block + at, scale, bytes);
    if (has_minimums(form)) memcpy(block + minimums_offset(form) + at, &group->minimum_bits, 2);
}

INLINE void store_factors(const layout *form, const tks_group *group, int64_t g, int8_t *factors,
                          uint32_t *nibbles) {
    if (form->factors == GROUP_BYTES) {
        factors[g * LANES] = group->factors[0];
        if (has_minimums(form)) factors[(WIDE_GROUPS + g) * LANES] = group->min_factors[0];
    } else if (parts_of(form) == 2) {
        for (int64_t h = 0; h < 2; h++)
            factors[(2 * g + h) * LANES] = (int8_t)(group->factors[h] + 16 * group->min_factors[h]);
    } else if (form->factors != NO_FACTORS) {
        const uint32_t shift = form->factors == ODD_AND_SHIFT ? group->signs << 3 : 0;
        *nibbles |= ((uint32_t)group->factors[0] >> 1 | shift) << 4 * g;
    }
}

typedef struct block_source {
    tks_source source;
    int64_t first_row, rows, first_group, groups; /* those within the matrix */
} block_source;

/* The type and the layout are constants, which leaves one reader and only the fields needed. */
INLINE void stage_block(tks_type type, const layout *form, const block_source *from, char *block,
                        staging *to) {
    const tks_source source = {from->source.blocks,
                               form->scales == SCALE_F32 ? from->source.scales : NULL,
                               from->source.row_bytes, type};
    const int64_t groups = from->groups, first_row = from->first_row;
    const uint64_t first_group = (uint64_t)from->first_group / form->groups * form->groups;
    for (int64_t lane = 0; lane < from->rows; lane++) {
        uint32_t nibbles = 0;
        UNROLL_ALL /* so that where a group lies in its block is a constant */
            for (int64_t g = 0; g < form->groups; g++) {
            if (form->groups == NARROW_GROUPS && g == groups) break;
            tks_group group;
            tks_read_stored(&group, &source, first_row + lane, (int64_t)first_group + g);
            stage_codes(form, &group, to->rows[lane] + g * GROUP);
            store_scales(form, &group, g, lane, block);
            store_factors(form, &group, g, (int8_t *)block + factors_offset(form) + lane, &nibbles);
        }
        to->nibbles[lane] = nibbles;
    }
}

#define DEFINE_STAGER(name, type, ...)                                                             \
    static void stage_##name(const block_source *from, char *block, staging *to) {                 \
        stage_block(type, &layouts[LAYOUT_##name], from, block, to);                               \
    }
CODE_LAYOUTS(DEFINE_STAGER)

static void stage_tq1_0(const block_source *from, char *block, staging *to) {
    stage_block(TKS_TQ1_0, &layouts[LAYOUT_tq2_0], from, block, to);
}

INLINE void encode_fields_of(int bits, const vw *quads, char *to) {
    const uint32_t to_signed =
        bits == 8 && has_signed_codes(&layouts[LAYOUT_q8_0]) ? EACH_BYTE(128) : 0;
    vw stored[QUADS] = {{0}};
    UNROLL_ALL
    for (int i = 0; i < MAX_PIECES; i++) {
        const piece part = pieces_of(bits)[i];
        stored[part.vector] |= (quads[part.quad] & piece_mask(part)) << (part.from - part.to);
    }
    UNROLL_ALL
    for (int i = 0; i < bits; i++) vw_store(to + i * sizeof(vw), stored[i] ^ to_signed);
}

static void encode_fields(int bits, const vw *quads, char *to) {
    /* clang-format off */
    switch (bits) {
    case 2: encode_fields_of(2, quads, to); break;
    case 3: encode_fields_of(3, quads, to); break;
    case 4: encode_fields_of(4, quads, to); break;
    case 5: encode_fields_of(5, quads, to); break;
    case 6: encode_fields_of(6, quads, to); break;
    default: encode_fields_of(8, quads, to);
    }
    /* clang-format on */
}

static void encode_entries(const layout *form, const vw *staged, char *to) {
    const int index_vectors = form->bits - 1;
    vw columns[2], signs = {0}; /* of each half: four columns' signs in each byte */
    for (int half = 0; half < 2; half++) {
        const vw sixteen = staged[index_vectors] >> 16 * half & 0xffff;
        const vw eights = (sixteen | sixteen << 8) & 0x00ff00ff;
        columns[half] = eights | eights << 4;
    }
    exchange_halves(form, &columns[0], &columns[1]);
    for (int bit = 0; bit < 8; bit++) {
        const int quad = quad_in_nibbles(form, bit % 4, bit / 4);
        signs |= (columns[quad / 4] >> quad % 4 & EACH_BYTE(1)) << bit;
    }
    for (int i = 0; i <= index_vectors; i++)
        vw_store(to + i * sizeof(vw), i < index_vectors ? staged[i] : signs);
}

/* Rounded up, so that taking digits never falls short. */
INLINE vw fraction_of(vw five_digits) { return ((five_digits << 16) + 59048) / 59049; }

/* A group's first two staged vectors have its halves, at two bits a code. */
static void encode_digits(const vw *staged, vw nibbles, char *to) {
    vw numbers[DIGIT_VECTORS] = {{0}};
    UNROLL_ALL
    for (int64_t half = 0; half < 16; half++) {
        const vw codes = staged[half / 2 * QUADS + half % 2];
        const vw pairs = (codes & EACH_BYTE(0x33)) + 3 * (codes >> 2 & EACH_BYTE(0x33));
        for (int i = 0; i < 4; i++) {
            vw *number = &numbers[half < 15 ? half / 5 * 4 + i : DIGIT_VECTORS - 1];
            *number = *number * 9 + (pairs >> (i / 2 * 4 + i % 2 * 8) & 0x000f000f);
        }
    }
    vw *last = &numbers[DIGIT_VECTORS - 1];
    *last = *last * 9 + ((nibbles >> 26 & 7) | nibbles >> 29 << 16);
    for (int i = 0; i < DIGIT_VECTORS; i++)
        vw_store(to + i * sizeof(vw),
                 fraction_of(numbers[i] & 0xffff) | fraction_of(numbers[i] >> 16) << 16);
}

static void encode_nibbles(const layout *form, const uint32_t *nibbles, uint8_t *plane) {
    if (form->factors == ODD_NIBBLES) memcpy(plane, nibbles, sizeof(vw));
    for (int64_t lane = 0; lane < LANES && form->factors == ODD_AND_SHIFT; lane++) {
        for (int64_t i = 0; i < 3; i++) plane[i * LANES + lane] = (uint8_t)(nibbles[lane] >> 8 * i);
        plane[3 * (int64_t)LANES + lane / 4] |=
            (uint8_t)((nibbles[lane] >> 24 & 3) << lane % 4 * 2);
    }
}

static void encode_block(const layout *form, const staging *from, char *block) {
    vw quads[WIDE_GROUPS * QUADS];
    for (int64_t first = 0; first < (int64_t)form->groups * QUADS; first += LANES) {
        vw square[LANES];
        UNROLL_ALL
        for (int64_t lane = 0; lane < LANES; lane++) {
            square[lane] = vw_load(from->rows[lane] + 4 * first);
            if (form->codes == FIELDS) square[lane] = reorder_columns(square[lane]);
        }
        vw_transpose(square);
        UNROLL_ALL
        for (int64_t i = 0; i < LANES; i++) quads[first + i] = square[i];
    }
    char *stored = block + codes_offset(form);
    if (form->codes == DIGITS) encode_digits(quads, vw_load(from->nibbles), stored);
    for (int64_t g = 0; g < form->groups && form->codes != DIGITS; g++) {
        char *to = stored + g * form->bits * (int64_t)sizeof(vw);
        if (form->codes == FIELDS)
            encode_fields(form->bits, quads + g * QUADS, to);
        else
            encode_entries(form, quads + g * QUADS, to);
    }
    encode_nibbles(form, from->nibbles, (uint8_t *)block + factors_offset(form));
}

static void pack_codes(const tks_weights *weights, block_source *from, char *strip) {
#define STAGER(name, ...) stage_##name,
    static void (*const stagers[])(const block_source *, char *,
                                   staging *) = {CODE_LAYOUTS(STAGER)};
    const layout_number number = layout_of(weights);
    const layout *form = &layouts[number];
    const int64_t groups = weights->width / GROUP, bytes = block_bytes(form);
    staging staged = {0};
    for (int64_t first = 0; first < groups; first += form->groups, strip += bytes) {
        from->first_group = first, from->groups = min_i64(form->groups, groups - first);
        memset(strip, 0, (size_t)codes_offset(form));
        (weights->type == TKS_TQ1_0 ? stage_tq1_0 : stagers[number])(from, strip, &staged);
        encode_block(form, &staged, strip);
    }
}

/* The source may have any address. Widening and narrowing again changes no number. */
INLINE void pack_floats(tks_type type, const block_source *from, int64_t width,
                        int64_t padded_width, char *strip) {
    for (int64_t first = 0; first < padded_width; first += LANES) {
        const int64_t count = min_i64(LANES, width - first);
        const bool is_whole = count == LANES && from->rows == LANES;
        const uint8_t *corner = from->source.blocks + from->first_row * from->source.row_bytes;
        const uint8_t *at = tks_element(corner, type, min_i64(first, width));
        int64_t step = from->source.row_bytes;
        uint8_t edge[LANES][sizeof(vf)];
        if (!is_whole) {
            memset(edge, 0, sizeof edge);
            for (int64_t lane = 0; lane < from->rows && count > 0; lane++)
                memcpy(edge[lane], at + lane * step, (size_t)(count * tks_element_bytes(type)));
            at = (const uint8_t *)edge, step = sizeof *edge;
        }
        vw square[LANES];
        UNROLL_ALL
        for (int64_t lane = 0; lane < LANES; lane++)
            square[lane] =
                type == TKS_F32 ? vw_load(at + lane * step) : (vw)vf_load(at + lane * step, type);
        vw_transpose(square);
        UNROLL_ALL
        for (int64_t i = 0; i < LANES; i++)
            vf_store(tks_element(strip, type, (first + i) * LANES), type, (vf)square[i]);
    }
}

/* The items are the strips of all matrices. */
static void pack_strips(const void *opaque, int64_t first, int64_t end, int64_t worker) {
    const pack_job *job = opaque;
    const tks_weights *weights = job->weights;
    const int64_t padded_width =
        strip_blocks(job->form, weights->width) * job->form->groups * GROUP;
    for (int64_t item = first; item < end; item++) {
        const int64_t expert = item / job->strips, index = item % job->strips;
        char *strip = tks_matrix(weights, expert) + index * strip_bytes(job->form, weights->width);
        block_source from = {job->source, expert * weights->rows + index * LANES,
                             .rows = min_i64(LANES, weights->rows - index * LANES)};
        if (job->form->codes == FLOATS)
            WITH_TYPE(weights->type, pack_floats, &from, weights->width, padded_width, strip);
        else
            pack_codes(weights, &from, strip);
    }
}

/* Not rounded up, which would take small matrices over their limit. No kernel needs alignment. */
size_t PER_ISA(matrix_bytes)(const tks_weights *weights) {
    const int64_t strips = divide_up(weights->rows, LANES);
    return (size_t)(strips * strip_bytes(&layouts[layout_of(weights)], weights->width));
}

tks_status PER_ISA(pack)(const tks_exec *exec, const tks_weights *weights,
                         const tks_weights_args *source) {
    const pack_job job = {
        weights, &layouts[layout_of(weights)],
        tks_dense_source(weights->type, weights->width, source->blocks, source->scales),
        divide_up(weights->rows, LANES)};
    run_ranges(exec->device, weights->experts * job.strips, LANES * weights->width, pack_strips,
               &job);
    return TKS_OK;
}
