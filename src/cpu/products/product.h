/* The steps of a product, for the operations that are built from them: prepare a few tokens once,
 * then multiply any ranges of rows by them, on any threads. */
#ifndef TKS_CPU_PRODUCTS_PRODUCT_H
#define TKS_CPU_PRODUCTS_PRODUCT_H

#include "core/device.h"
#include "cpu/products/decode.h"

enum {
    PASS_TOKENS = 16,
    WEIGHTS_PER_COST = 32, /* with which a unit of cost_of_tokens takes as long as a logit */
    FLOAT_TILE_TOKENS = 4, /* that the float path multiplies at once, at least */
    STREAMS = 4, /* most cores read a third faster from several distant places than from one */
    COMPUTE_BOUND_TOKENS = 8,        /* from which one stream no longer gains on a Zen 5 */
    PREFETCH_BYTES = 28 * sizeof(vf) /* how far ahead in each */
};

/* A token's group on the Q8_0 path, in the layout's order of columns. Each part has an offset: the
 * sum of their codes where it has minimums, or else that times the scale and times -zero. Where
 * codes are lifted, these make up for it by powers of two, which changes no result. */
typedef struct quantized_group {
    int8_t codes[GROUP];
    float scale, offsets[2], unused;
} quantized_group;

typedef struct float_group {
    float values[GROUP];
} float_group;

typedef struct product {
    const tks_matvec_args *args;
    int64_t expert, tokens;                           /* at most PASS_TOKENS tokens */
    int64_t x_rows[PASS_TOKENS], y_rows[PASS_TOKENS]; /* each token's; the residual's is y's */
    bool y_holds_gates; /* as f32, from a product with weights of another type */
    layout_number number;
    bool has_dots, prefers_one_stream;
    void *activations; /* [groups, stored_tokens] of the path's groups; zeros fill the last block */
    codebook book;
} product;

INLINE int64_t stored_tokens(tks_activation path, int64_t tokens) {
    if (path == TKS_ACTIVATION_Q8_0 || tokens == 1) return tokens;
    return divide_up(tokens, FLOAT_TILE_TOKENS) * FLOAT_TILE_TOKENS;
}

/* The float path always multiplies a whole panel. */
INLINE int64_t streams_of(const product *job) {
    const bool may_take_one =
        job->args->activation == TKS_ACTIVATION_Q8_0 && job->tokens < COMPUTE_BOUND_TOKENS;
    return job->prefers_one_stream && may_take_one ? 1 : STREAMS;
}

/* As many bytes are in flight for one stream as for several. */
INLINE int64_t lookahead_of(const product *job) {
    return streams_of(job) == 1 ? STREAMS * PREFETCH_BYTES : PREFETCH_BYTES;
}

/* Of a row, with those that fill its last block. */
INLINE int64_t groups_of(const product *job) {
    const layout *form = &layouts[job->number];
    return strip_blocks(form, job->args->weights->width) * form->groups;
}

/* Enough for a pass over so many tokens, on either path. */
INLINE size_t activation_bytes(int64_t width, int64_t tokens) {
    const int64_t groups = divide_up(width, (int64_t)NARROW_GROUPS * GROUP) * NARROW_GROUPS;
    return (size_t)(groups * stored_tokens(TKS_ACTIVATION_FLOAT, min_i64(tokens, PASS_TOKENS))) *
           sizeof(float_group);
}

/* The product of these two is a strip's time, in logits. Reading weights counts as one token. */
INLINE int64_t cost_of_tokens(int64_t tokens) { return tokens + 1; }

INLINE int64_t cost_of_strip(const product *job) {
    return LANES * groups_of(job) * GROUP * (job->args->gate ? 2 : 1) / WEIGHTS_PER_COST;
}

/* Threads take whole panels, unless those are too few to share evenly. */
INLINE int64_t strips_per_item(const tks_device *device, int64_t strips) {
    return strips >= 4 * (int64_t)STREAMS * device->info.processors ? STREAMS : 1;
}

/* Fills in all but the tokens, their rows and the place of their activations. */
void PER_ISA(begin_product)(const tks_device *device, const tks_matvec_args *args, product *job);

/* Fills job->activations for a range of groups. */
void PER_ISA(prepare_activations)(const product *job, int64_t first_group, int64_t end_group);

/* Starts to fetch the heads of the streams in which multiply_strips will read such a range. */
void PER_ISA(prefetch_strips)(const product *job, int64_t first_strip, int64_t end_strip);

/* Writes the outputs of a range of strips. */
void PER_ISA(multiply_strips)(const product *job, int64_t first_strip, int64_t end_strip);

/* Strips that are read side by side. Those beyond `count` repeat the last. */
typedef struct panel {
    const char *strips[STREAMS];
    int64_t count;
} panel;

/* Adds the products of a range of blocks to sums[token * STREAMS + strip]. */
typedef void (*panel_kernel)(const product *job, const panel *rows, int64_t first_block,
                             int64_t end_block, vf *sums);

/* The Q8_0 path has a kernel for each layout, in two compilations that give the same bits. */
panel_kernel PER_ISA(integer_kernel)(layout_number number);
panel_kernel PER_ISA(integer_kernel_with_dots)(layout_number number);

void PER_ISA(multiply_floats)(const product *job, const panel *rows, int64_t first_block,
                              int64_t end_block, vf *sums);

#endif
