/* The Q8_0 path. A group is decoded once into eight registers, and each token multiplies those by
 * its codes, four at a time and broadcast to all rows. Codes are unsigned, as the instructions want
 * them; their zero point comes off with the token's scale, in one fused multiply-add.
 */
#include "cpu/products/product.h"

/* Codes that are too large for vw_dot go in as two digits of four bits. */
INLINE bool has_two_digits(const layout *form) { return form->largest > DOT_LARGEST_CODE; }

typedef struct operand {
    vw low[QUADS], high[QUADS];
} operand;

INLINE void load_operand(const layout *form, const char *block, int64_t group, const codebook *book,
                         operand *to) {
    vw quads[QUADS];
    decode_codes(form, block, group, book, quads);
    UNROLL
    for (int i = 0; i < QUADS; i++) {
        const vw codes = form->levels ? vw_load_table(book->codes) : quads[i];
        to->low[i] = has_two_digits(form) ? codes & EACH_BYTE(15) : codes;
        to->high[i] = codes >> 4 & EACH_BYTE(15);
        if (form->levels) {
            to->low[i] = vw_look_up(to->low[i], quads[i]);
            to->high[i] = vw_look_up(to->high[i], quads[i]);
        }
    }
}

INLINE vf dot_part(const layout *form, const operand *codes, const int8_t *x, int64_t part) {
    const int64_t count = QUADS / parts_of(form), first = part * count;
    if (!has_two_digits(form))
        return vw_to_float(vw_dot(codes->low + first, x + 4 * first, count, form->largest, 1));
    return vw_to_float(vw_dot(codes->low + first, x + 4 * first, count, 15, 1) +
                       vw_dot(codes->high + first, x + 4 * first, count, 15, 16));
}

INLINE vf add_group(const layout *form, const operand *codes, const group_scales *scales,
                    const quantized_group *x, vf sum) {
    vf unscaled = vf_set(0);
    UNROLL
    for (int part = 0; part < parts_of(form); part++) {
        const vf dot = dot_part(form, codes, x->codes, part), offset = vf_set(x->offsets[part]);
        if (has_minimums(form)) {
            const vf minimums = scales->minimums[part];
            if (part == 0)
                unscaled = offset * minimums;
            else
                unscaled = vf_fma(offset, minimums, unscaled);
            unscaled = vf_fma(dot, scales->scales[part], unscaled);
        } else {
            /* The offset is exact, so nothing is lost when most of `dot` cancels. */
            vf centred = vf_fma(dot, vf_set(x->scale), offset);
            if (form->factors == ODD_AND_SHIFT) centred = vf_fma(offset, scales->shift, centred);
            sum = vf_fma(centred, scales->scales[part], sum);
        }
    }
    return has_minimums(form) ? vf_fma(unscaled, vf_set(x->scale), sum) : sum;
}

/* `x` and `sums` are at the block's first group and the strip's first token. */
INLINE void multiply_block(const layout *form, const char *block, const codebook *book,
                           const quantized_group *x, int64_t tokens, vf *sums) {
    const int64_t group_bytes = block_bytes(form) / form->groups;
    block_scales shared = begin_block(form, block);
    ROLLED
    for (int64_t group = 0; group < form->groups; group++) {
        operand codes;
        group_scales scales;
        prefetch_stream(block + group * group_bytes, group_bytes);
        load_operand(form, block, group, book, &codes);
        decode_scales(form, block, group, &shared, &scales);
        for (int64_t token = 0; token < tokens; token++, x++)
            sums[token * STREAMS] = add_group(form, &codes, &scales, x, sums[token * STREAMS]);
    }
}

INLINE void multiply_panel(const layout *form, bool is_lone, const product *job, const panel *rows,
                           int64_t first_block, int64_t end_block, vf *sums) {
    const int64_t tokens = is_lone ? 1 : job->tokens, strips = rows->count;
    const quantized_group *activations = job->activations;
    for (int64_t index = first_block; index < end_block; index++) {
        const quantized_group *x = activations + index * form->groups * tokens;
        ROLLED
        for (int64_t strip = 0; strip < strips; strip++) {
            const char *block = rows->strips[strip] + index * block_bytes(form);
            vf lone_sum = sums[strip]; /* stays in a register */
            multiply_block(form, block, &job->book, x, tokens, is_lone ? &lone_sum : sums + strip);
            if (is_lone) sums[strip] = lone_sum;
        }
    }
}

#define DEFINE_KERNEL(name, ...)                                                                   \
    static void multiply_##name(const product *job, const panel *rows, int64_t first_block,        \
                                int64_t end_block, vf *sums) {                                     \
        if (job->tokens == 1)                                                                      \
            multiply_panel(&layouts[LAYOUT_##name], true, job, rows, first_block, end_block,       \
                           sums);                                                                  \
        else                                                                                       \
            multiply_panel(&layouts[LAYOUT_##name], false, job, rows, first_block, end_block,      \
                           sums);                                                                  \
    }
CODE_LAYOUTS(DEFINE_KERNEL)

panel_kernel PER_ISA(integer_kernel)(const product *job) {
#define KERNEL(name, ...) multiply_##name,
    static const panel_kernel kernels[] = {CODE_LAYOUTS(KERNEL)};
    return kernels[job->number];
}
