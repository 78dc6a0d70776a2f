/* The Q8_0 path. A group is decoded once into eight vectors, and each token multiplies those by
 * its codes, four at a time and broadcast to all rows. Codes are unsigned, as the instructions want
 * them; their zero point comes off with the token's scale, in one fused multiply-add.
 */
#include "cpu/products/product.h"

enum { TILE_TOKENS = 4 }; /* whose sums are interleaved, to hide their latency */

/* Codes that are too large for vw_dot go in as two small digits. */
INLINE int digits_of(const layout *form) { return form->largest > DOT_LARGEST_CODE ? 2 : 1; }
INLINE int high_digit_weight(const layout *form) { return form->levels ? INDEX_WEIGHT : 16; }

INLINE int largest_digit(const layout *form, int digit) {
    if (digits_of(form) == 1) return form->largest;
    return form->levels && digit == 0 ? LARGEST_REMAINDER : 15;
}

INLINE vw digit_of(const layout *form, const codebook *book, vw quad, int digit) {
    if (!form->levels) return digits_of(form) == 1 ? quad : quad >> 4 * digit & EACH_BYTE(15);
    if (digit == 1) return quad;
    return vw_look_up(vw_load_table(digits_of(form) == 1 ? book->codes : book->remainders), quad);
}

INLINE vw broadcast_quad(const quantized_group *x, int64_t quad) {
    uint32_t four;
    memcpy(&four, x->codes + 4 * quad, sizeof four);
    return vw_set(four);
}

/* A group's dot products with one token, while they are summed. */
typedef struct dots {
    vw partials[2]; /* by digit */
    vw parts[2];
} dots;

/* With a lift, both halves come out that many bits up. */
INLINE void add_quad(const layout *form, int lift, int quad, const vw digits[2], vw x, dots *to) {
    const int part_quads = QUADS / parts_of(form), place = quad % part_quads;
    UNROLL_ALL
    for (int digit = 0; digit < digits_of(form); digit++) {
        const int run = lift ? QUADS / 2 : longest_dot(largest_digit(form, digit));
        const int weight = digit ? high_digit_weight(form) : quad < QUADS / 2 ? 1 << lift : 1;
        vw *partial = &to->partials[digit], *part = &to->parts[quad / part_quads];
        *partial = vw_pin(vw_dot(place % run ? *partial : vw_set(0), digits[digit], x));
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

INLINE void add_tokens(const layout *form, int lift, int count, const operand *weights,
                       const quantized_group *x, vf *sums) {
    dots summed[TILE_TOKENS];
    UNROLL_ALL
    for (int quad = 0; quad < QUADS; quad++) {
        UNROLL_ALL
        for (int i = 0; i < count; i++)
            add_quad(form, lift, quad, weights->digits[quad], broadcast_quad(x + i, quad),
                     &summed[i]);
    }
    UNROLL_ALL
    for (int64_t i = 0; i < count; i++)
        sums[i * STREAMS] = add_group(form, &summed[i], &weights->scales, x + i, sums[i * STREAMS]);
}

/* `is_lone` is a constant, for a single token. */
INLINE void multiply_group(const layout *form, bool is_lone, const char *block, int64_t group,
                           block_scales *shared, const codebook *book, const quantized_group *x,
                           int64_t tokens, vf *sums) {
    const int64_t group_bytes = block_bytes(form) / form->groups;
    const int lift = lift_of(form, is_lone);
    vw quads[QUADS];
    operand weights;
    prefetch_stream(block + group * group_bytes, group_bytes);
    decode_codes(form, lift, block, group, book, quads);
    decode_scales(form, block, group, shared, &weights.scales);
    UNROLL_ALL
    for (int i = 0; i < 2 * QUADS; i++)
        weights.digits[i / 2][i % 2] = digit_of(form, book, quads[i / 2], i % 2);
    if (is_lone) {
        add_tokens(form, lift, 1, &weights, x, sums);
        return;
    }
    int64_t i = 0;
    ROLLED
    for (; i + TILE_TOKENS <= tokens; i += TILE_TOKENS)
        add_tokens(form, lift, TILE_TOKENS, &weights, x + i, sums + i * STREAMS);
    ROLLED
    for (; i < tokens; i++) add_tokens(form, lift, 1, &weights, x + i, sums + i * STREAMS);
}

/* The streams take turns every two groups: with longer turns, fewer lines are in flight. */
INLINE void multiply_panel(const layout *form, bool is_lone, const product *job, const panel *rows,
                           int64_t first_block, int64_t end_block, vf *sums) {
    const int64_t tokens = is_lone ? 1 : job->tokens, strips = rows->count;
    const quantized_group *activations = job->activations;
    block_scales shared[STREAMS];
    for (int64_t index = first_block; index < end_block; index++) {
        const quantized_group *x = activations + index * form->groups * tokens;
        const int64_t offset = index * block_bytes(form);
        if (shares_scales(form)) {
            ROLLED
            for (int64_t s = 0; s < strips; s++)
                shared[s] = begin_block(form, rows->strips[s] + offset);
        }
        ROLLED
        for (int64_t first = 0; first < form->groups; first += NARROW_GROUPS) {
            ROLLED
            for (int64_t s = 0; s < strips; s++) {
                vf lone_sum = sums[s]; /* stays in a register */
                ROLLED
                for (int64_t group = first; group < first + NARROW_GROUPS; group++)
                    multiply_group(form, is_lone, rows->strips[s] + offset, group, &shared[s],
                                   &job->book, x + group * tokens, tokens,
                                   is_lone ? &lone_sum : sums + s);
                if (is_lone) sums[s] = lone_sum;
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

panel_kernel PER_ISA(integer_kernel)(const product *job) {
#define KERNEL(name, ...) multiply_##name,
    static const panel_kernel kernels[] = {CODE_LAYOUTS(KERNEL)};
    return kernels[job->number];
}
