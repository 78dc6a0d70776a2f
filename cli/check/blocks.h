/* Random rows of weights in every type, as a GGUF file holds them. */
#ifndef TKS_CLI_CHECK_BLOCKS_H
#define TKS_CLI_CHECK_BLOCKS_H

#include "check/random.h"
#include "cli.h"

enum { WEIGHT_TYPES = 22 };

/* Every type that weights can have, round and round. */
tks_type weight_type(int64_t turn);

static inline bool is_block_type(tks_type type) { return tks_block_width(type) > 1; }

bool has_minimum(tks_type type);

/* The bytes of `width` elements, or death if that is no whole number of blocks. */
size_t blocks_bytes(tks_type type, int64_t width);

/* The sizes of attention's heads are multiples of this. */
static inline int head_size_step(tks_type type) { return type == TKS_Q8_0 ? 32 : 8; }

typedef enum scales_kind {
    SCALES_ORDINARY, /* weights near 0.02, as in a model */
    SCALES_SMALL,    /* subnormal in f16 */
    SCALES_LARGE,    /* near f16's largest */
    SCALES_FINITE,   /* of any size */
    SCALES_ANY       /* infinities and NaN too */
} scales_kind;

const char *scales_kind_name(scales_kind kind);

/* Fills in `count` weights. Any codes are valid, so they are random bytes; now and then a block's
 * are all the lowest or all the highest, which is where narrow sums overflow. */
void blocks_fill(void *blocks, tks_type type, int64_t count, scales_kind kind,
                 random_state *random);

#endif
