/* The Q8_0 path. A group is decoded once into eight vectors, and each token multiplies those by
 * its codes, four at a time and broadcast to all rows. The zero point of unsigned codes comes off
 * with the token's scale, in one fused multiply-add.
 */
#include "cpu/products/product.h"

enum {
    /* Whose sums are interleaved, to hide their latency. Wider sums have more chains of their own.
     */
    TILE_TOKENS = sizeof(partial_dot) > sizeof(vw) ? 2 : 4,
    TURN_GROUPS = NARROW_GROUPS /* of a stream at a time: longer turns keep fewer lines in flight */
};

/* Codes that are too large for vw_dot go in as two small digits. */
INLINE int digits_of(const layout *form) { return form->largest > DOT_LARGEST_CODE ? 2 : 1; }
INLINE int high_digit_weight(const layout *form) { return form->levels ? INDEX_WEIGHT : 16; }

/* In magnitude. IQ4's levels stop at -127. */
INLINE int largest_digit(const layout *form, int digit) {
    if (has_signed_codes(form)) return form->levels ? 127 : 128;
    if (digits_of(form) == 1) return form->largest;
    return form->levels && digit == 0 ? LARGEST_REMAINDER : 15;
}

INLINE vw digit_of(const layout *form, const codebook *book, vw quad, int digit) {
    if (!form->levels) return digits_of(form) == 1 ? quad : quad >> 4 * digit & EACH_BYTE(15);
    if (digit == 1) return quad;
    return vw_look_up(vw_load_table(digits_of(form) == 1 ? book->codes : book->remainders), quad);
}

/* A group's dot products with one token, while they are summed. */
typedef struct dots {
    partial_dot partials[2]; /* by digit */
    vw parts[2];
} dots;

/* With a lift, both halves come out that many bits up. */
INLINE void add_quad(const layout *form, int lift, int quad, const vw digits[2], const int8_t *x,
                     dots *to) {
    const int part_quads = QUADS / parts_of(form), place = quad % part_quads;
    UNROLL_ALL
    for (int digit = 0; digit < digits_of(form); digit++) {
        const int largest = largest_digit(form, digit) << lift;
        const int run = lift ? QUADS / 2 : longest_dot(largest);
        const int weight = digit ? high_digit_weight(form) : quad < QUADS / 2 ? 1 << lift : 1;
        partial_dot *partial = &to->partials[digit];
        vw *part = &to->parts[quad / part_quads];
        *partial =
            vw_dot(place % run ? *partial : (partial_dot){0}, digits[digit], largest, x, quad);
        if ((place + 1) % run && place + 1 < part_quads) continue;
        const vw sum = vw_end_dot(*partial, weight);
        *part = place < run && digit == 0 ? sum : vw_pin(*part + sum);
    }
}

INLINE vf add_group(const layout *form, const dots *sums, const group_scales *scales,
                    const quantized_group *x, vf sum) {
    vf unscaled = vf_set(0);
    UNROLL_ALL
    for (int part = 0; part < parts_of(form); part++) {
        const vf dot = vw_to_float(sums->parts[part]), offset = vf_set(x->offsets[part]);
        if (has_minimums(form)) {
            const vf minimums = scales->minimums[part];
            if (part == 0)
                unscaled = offset * minimums;
            else
                unscaled = vf_fma(offset, minimums, unscaled);
            unscaled = vf_fma(dot, scales->scales[part], unscaled);
        } else if (has_signed_codes(form)) {
            sum = vf_fma(dot * x->scale, scales->scales[part], sum);
        } else {
            /* The offset is exact, so nothing is lost when most of `dot` cancels. */
            vf centred = vf_fma(dot, vf_set(x->scale), offset);
            if (form->factors == ODD_AND_SHIFT) centred = vf_fma(offset, scales->shift, centred);
            sum = vf_fma(centred, scales->scales[part], sum);
        }
    }
    return has_minimums(form) ? vf_fma(unscaled, vf_set(x->scale), sum) : sum;
}

typedef struct operand {
    vw digits[QUADS][2];
    group_scales scales;
} operand;

/* A block of one strip, as far as it has been decoded. */
typedef struct cursor {
    const char *block;
    const codebook *book;
    block_scales *shared;
} cursor;

INLINE void load_operand(const layout *form, int lift, cursor at, int64_t group, operand *to) {
    vw quads[QUADS];
    decode_codes(form, lift, at.block, group, at.book, quads);
    decode_scales(form, at.block, group, at.shared, &to->scales);
    UNROLL_ALL
    for (int i = 0; i < 2 * QUADS; i++)
        to->digits[i / 2][i % 2] = digit_of(form, at.book, quads[i / 2], i % 2);
}

INLINE void add_tokens(const layout *form, int lift, int count, const operand *weights,
                       const quantized_group *x, vf *sums) {
    dots summed[TILE_TOKENS];
    UNROLL_ALL
    for (int quad = 0; quad < QUADS; quad++) {
        UNROLL_ALL
        for (int i = 0; i < count; i++)
            add_quad(form, lift, quad, weights->digits[quad], x[i].codes, &summed[i]);
    }
    UNROLL_ALL
    for (int64_t i = 0; i < count; i++)
        sums[i * STREAMS] = add_group(form, &summed[i], &weights->scales, x + i, sums[i * STREAMS]);
}

/* These two take one turn of a stream. `x` is at the block's first group. */
INLINE void multiply_token(const layout *form, cursor at, int64_t first, const quantized_group *x,
                           vf *sums) {
    const int lift = lift_of(form, true);
    vf sum = *sums; /* stays in a register */
    ROLLED
    for (int64_t group = first; group < first + TURN_GROUPS; group++) {
        operand weights;
        load_operand(form, lift, at, group, &weights);
        add_tokens(form, lift, 1, &weights, x + group, &sum);
    }
    *sums = sum;
}

INLINE void multiply_tokens(const layout *form, cursor at, int64_t first, const quantized_group *x,
                            int64_t tokens, vf *sums) {
    ROLLED
    for (int64_t group = first; group < first + TURN_GROUPS; group++) {
        operand weights;
        load_operand(form, 0, at, group, &weights);
        int64_t i = 0;
        ROLLED
        for (; i + TILE_TOKENS <= tokens; i += TILE_TOKENS)
            add_tokens(form, 0, TILE_TOKENS, &weights, x + group * tokens + i, sums + i * STREAMS);
        ROLLED
        for (; i < tokens; i++)
            add_tokens(form, 0, 1, &weights, x + group * tokens + i, sums + i * STREAMS);
    }
}

INLINE void multiply_panel(const layout *form, bool is_lone, const product *job, const panel *rows,
                           int64_t first_block, int64_t end_block, vf *sums) {
    const int64_t tokens = is_lone ? 1 : job->tokens, strips = rows->count;
    const int64_t group_bytes = block_bytes(form) / form->groups, ahead = lookahead_of(job);
    const quantized_group *activations = job->activations;
    block_scales shared[STREAMS];
    for (int64_t index = first_block; index < end_block; index++) {
        const quantized_group *x = activations + index * form->groups * tokens;
        const int64_t offset = index * block_bytes(form);
        if (form->groups > TURN_GROUPS) {
            ROLLED
            for (int64_t s = 0; s < strips; s++)
                shared[s] = begin_block(form, rows->strips[s] + offset);
        }
        ROLLED
        for (int64_t first = 0; first < form->groups; first += TURN_GROUPS) {
            ROLLED
            for (int64_t s = 0; s < strips; s++) {
                const char *block = rows->strips[s] + offset;
                block_scales own = begin_block(form, block); /* a narrow block's, in registers */
                const cursor at = {block, &job->book,
                                   form->groups > TURN_GROUPS ? &shared[s] : &own};
                prefetch_bytes(block, ahead + first * group_bytes, TURN_GROUPS * group_bytes);
                if (is_lone)
                    multiply_token(form, at, first, x, sums + s);
                else
                    multiply_tokens(form, at, first, x, tokens, sums + s);
            }
        }
    }
}

#define DEFINE_KERNEL(name, ...)                                                                   \
    static void multiply_##name(const product *job, const panel *rows, int64_t first, int64_t end, \
                                vf *sums) {                                                        \
        if (job->tokens == 1)                                                                      \
            multiply_panel(&layouts[LAYOUT_##name], true, job, rows, first, end, sums);            \
        else                                                                                       \
            multiply_panel(&layouts[LAYOUT_##name], false, job, rows, first, end, sums);           \
    }
CODE_LAYOUTS(DEFINE_KERNEL)

#ifdef TKS_WITH_DOTS
#define KERNEL_OF PER_ISA(integer_kernel_with_dots)
#else
#define KERNEL_OF PER_ISA(integer_kernel)
#endif

panel_kernel KERNEL_OF(layout_number number) {
#define KERNEL(name, ...) multiply_##name,
    static const panel_kernel kernels[] = {CODE_LAYOUTS(KERNEL)};
    return kernels[number];
}
