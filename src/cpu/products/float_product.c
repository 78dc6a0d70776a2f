/* The float path. Each row's sum takes its columns in order, so the processor's parallelism comes
 * from several strips and tokens at once, and each weight that is converted serves them all.
 */
#include "cpu/products/product.h"

enum {
    TILE_SUMS = REGISTERS / 2,
    WIDE_TOKENS = TILE_SUMS / 2, /* by two strips: with one, a broadcast would serve one product */
    TILES = -1                   /* in place of a float type */
};

typedef struct sum_tile {
    vf sums[WIDE_TOKENS][STREAMS];
} sum_tile;

/* Where a pass over a block of floats prefetches, from the block's start, and how far that moves
 * with each line. Passes share the next block between them, so that memory never idles. */
typedef struct lookahead {
    int64_t offset, step;
} lookahead;

INLINE void add_column(int strips, int tokens, const vf *weights, const float_group *x,
                       int64_t column, sum_tile *to) {
    UNROLL_ALL
    for (int token = 0; token < tokens; token++) {
        const vf value = vf_set(x[token].values[column]);
        UNROLL_ALL
        for (int s = 0; s < strips; s++)
            to->sums[token][s] = vf_fma(weights[s], value, to->sums[token][s]);
    }
}

INLINE void add_floats(tks_type type, int strips, int tokens, const char *const *blocks,
                       int64_t group, lookahead *ahead, const float_group *x, sum_tile *to) {
    const int64_t line_columns = LINE_BYTES / (LANES * tks_element_bytes(type));
    ROLLED
    for (int64_t first = 0; first < GROUP; first += line_columns, ahead->offset += ahead->step) {
        UNROLL_ALL
        for (int64_t i = 0; i < line_columns; i++) {
            const int64_t column = group * GROUP + first + i;
            vf weights[STREAMS];
            UNROLL_ALL
            for (int s = 0; s < strips; s++) {
                if (i == 0) prefetch_bytes(blocks[s], ahead->offset, LINE_BYTES);
                weights[s] = vf_load(tks_element(blocks[s], type, column * LANES), type);
            }
            add_column(strips, tokens, weights, x, first + i, to);
        }
    }
}

INLINE void add_tiles(int strips, int tokens, const char *const *blocks, int64_t group,
                      const float_group *x, sum_tile *to) {
    ROLLED
    for (int64_t quad = 0; quad < QUADS; quad++) {
        const int64_t half = quad >> 2;
        UNROLL_ALL
        for (int64_t byte = 0; byte < 4; byte++) {
            vf weights[STREAMS];
            UNROLL_ALL
            for (int s = 0; s < strips; s++) {
                const tile *from = (const tile *)blocks[s] + group;
                const vw_signed levels = (vw_signed)(from->levels[quad] << (24 - 8 * byte)) >> 24;
                weights[s] =
                    vf_fma(vw_to_float((vw)levels), from->scales[half], from->minimums[half]);
            }
            add_column(strips, tokens, weights, x, 12 * half + quad + 4 * byte, to);
        }
    }
}

/* One pass: adds a block, of floats or of tiles, for some of the strips and tokens. */
INLINE void add_block(tks_type type, int strips, int tokens, const layout *form,
                      const char *const *blocks, lookahead ahead, const float_group *x,
                      int64_t x_step, vf *sums) {
    sum_tile kept;
    UNROLL_ALL
    for (int i = 0; i < tokens * strips; i++)
        kept.sums[i / strips][i % strips] = sums[i / strips * STREAMS + i % strips];
    ROLLED
    for (int64_t group = 0; group < form->groups; group++, x += x_step) {
        if (type == TILES)
            add_tiles(strips, tokens, blocks, group, x, &kept);
        else
            add_floats(type, strips, tokens, blocks, group, &ahead, x, &kept);
    }
    UNROLL_ALL
    for (int i = 0; i < tokens * strips; i++)
        sums[i / strips * STREAMS + i % strips] = kept.sums[i / strips][i % strips];
}

/* Adds a block for all strips and tokens, in passes of `tile_tokens`. */
INLINE void add_passes(tks_type type, int tile_tokens, const layout *form,
                       const char *const *blocks, int64_t strips, const float_group *x,
                       int64_t tokens, vf *sums) {
    const int tile_strips = TILE_SUMS / tile_tokens;
    const uint32_t bytes = (uint32_t)block_bytes(form), passes = (uint32_t)(tokens / tile_tokens);
    const int64_t share = bytes / passes;
    lookahead ahead = {PREFETCH_BYTES + (bytes - share), LINE_BYTES / passes};
    for (int64_t token = 0; token < tokens; token += tile_tokens, ahead.offset += share) {
        for (int64_t s = 0; s < strips; s += tile_strips)
            add_block(type, tile_strips, tile_tokens, form, blocks + s, ahead, x + token, tokens,
                      sums + token * STREAMS + s);
    }
}

INLINE void multiply_panel(tks_type type, const product *job, const panel *rows,
                           int64_t first_block, int64_t end_block, vf *sums) {
    const layout *form = &layouts[job->number];
    const block_decoder decode = PER_ISA(decoder_of)(job->number);
    const int64_t tokens = stored_tokens(TKS_ACTIVATION_FLOAT, job->tokens);
    const int64_t bytes = block_bytes(form);
    tile tiles[STREAMS][WIDE_GROUPS];
    for (int64_t index = first_block; index < end_block; index++) {
        const float_group *x =
            (const float_group *)job->activations + index * form->groups * tokens;
        const char *blocks[STREAMS];
        for (int64_t s = 0; s < STREAMS; s++) {
            blocks[s] = rows->strips[s] + index * bytes;
            if (type != TILES) continue;
            prefetch_bytes(blocks[s], PREFETCH_BYTES, bytes);
            decode(blocks[s], &job->book, tiles[s]);
            blocks[s] = (const char *)tiles[s];
        }
        if (tokens == 1) {
            /* Scales need registers too. */
            const int strips = type == TILES ? TILE_SUMS / FLOAT_TILE_TOKENS : STREAMS;
            ROLLED
            for (int64_t s = 0; s < rows->count; s += strips)
                add_block(type, strips, 1, form, blocks + s,
                          (lookahead){PREFETCH_BYTES, LINE_BYTES}, x, 1, sums + s);
        } else if ((int)WIDE_TOKENS > FLOAT_TILE_TOKENS && tokens % WIDE_TOKENS == 0) {
            add_passes(type, WIDE_TOKENS, form, blocks, rows->count, x, tokens, sums);
        } else {
            add_passes(type, FLOAT_TILE_TOKENS, form, blocks, rows->count, x, tokens, sums);
        }
    }
}

void PER_ISA(multiply_floats)(const product *job, const panel *rows, int64_t first_block,
                              int64_t end_block, vf *sums) {
    const tks_type type = job->args->weights->type;
    if (tks_type_is_float(type))
        WITH_TYPE(type, multiply_panel, job, rows, first_block, end_block, sums);
    else
        multiply_panel(TILES, job, rows, first_block, end_block, sums);
}
