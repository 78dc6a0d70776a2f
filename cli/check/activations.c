#include "check/activations.h"

#include <float.h>

enum { BLOCK = 32 }; /* of Q8_0 */

static const char *const names[TOKEN_KINDS] = {
    [TOKEN_NORMAL] = "normal",
    [TOKEN_OFFSET] = "mean not zero",
    [TOKEN_CONSTANT] = "constant",
    [TOKEN_OUTLIERS] = "outliers",
    [TOKEN_UNEVEN] = "blocks of uneven size",
    [TOKEN_SPARSE] = "mostly zero",
    [TOKEN_TIES] = "halfway between codes",
    [TOKEN_SMALL] = "times 1e-4",
    [TOKEN_ZERO] = "zero",
    [TOKEN_NAN] = "one NaN",
    [TOKEN_INFINITY] = "one infinity",
    [TOKEN_LARGE] = "times 2e4",
    [TOKEN_OVERFLOW] = "one value of 1e7",
    [TOKEN_TINY] = "times 1e-30",
    [TOKEN_HUGE] = "times 1e30",
    [TOKEN_SUBNORMAL] = "scales without an inverse",
    [TOKEN_AT_THE_LIMIT] = "scales at f16's limit",
};

static float spread_of(token_kind kind) {
    return kind == TOKEN_SMALL   ? 1e-4f
           : kind == TOKEN_LARGE ? 2e4f
           : kind == TOKEN_TINY  ? 1e-30f
           : kind == TOKEN_HUGE  ? 1e30f
           : kind == TOKEN_ZERO  ? 0
                                 : 1;
}

static float with_some_sign(float value, random_state *random) {
    return random_one_in(random, 2) ? -value : value;
}

/* The largest magnitude, which may occur with both signs, makes the scale a power of two. */
static void fill_ties(float *block, int64_t count, float largest, random_state *random) {
    const float unit = ldexpf(1, -(int)random_below(random, 4)) / (largest > 8 ? 32 : 2);
    for (int64_t i = 0; i < count; i++) {
        const float halves = (float)random_below(random, 2 * (int64_t)largest + 1);
        block[i] = with_some_sign(halves / 2 * unit, random);
    }
    block[random_below(random, count)] = with_some_sign(largest * unit, random);
}

static void vary_block(float *block, int64_t count, token_kind kind, random_state *random) {
    static const float largest_codes[] = {127, 127, 8, 1};
    float factor = 1;
    if (kind == TOKEN_UNEVEN) factor = ldexpf(4, -(int)random_below(random, 16));
    if (kind == TOKEN_SUBNORMAL) factor = ldexpf(FLT_MIN, 10 - (int)random_below(random, 30));
    for (int64_t i = 0; i < count; i++) block[i] *= factor;
    if (kind == TOKEN_TIES) fill_ties(block, count, RANDOM_CHOICE(random, largest_codes), random);
    if (kind != TOKEN_AT_THE_LIMIT) return;
    const float limit = 65520 * RANDOM_CHOICE(random, largest_codes);
    const float steps = (float)(random_below(random, 5) - 3);
    block[random_below(random, count)] = with_some_sign(limit * (1 + steps * FLT_EPSILON), random);
}

const char *token_kind_name(token_kind kind) { return names[kind]; }

void activations_fill(float *row, int64_t width, token_kind kind, random_state *random) {
    const float mean = kind == TOKEN_OFFSET     ? with_some_sign(2, random)
                       : kind == TOKEN_CONSTANT ? with_some_sign(127.0f / 64, random)
                                                : 0;
    const float spread = kind == TOKEN_CONSTANT ? 0 : spread_of(kind);
    for (int64_t i = 0; i < width; i++) {
        const bool is_zero = kind == TOKEN_SPARSE && !random_one_in(random, 40);
        row[i] = is_zero ? 0 : mean + spread * bell(random);
        if (kind == TOKEN_OUTLIERS && random_one_in(random, 100)) row[i] *= 30;
    }
    for (int64_t at = 0; at < width; at += BLOCK)
        vary_block(row + at, width - at < BLOCK ? width - at : BLOCK, kind, random);
    float *one = &row[some_place(width, random)];
    if (kind == TOKEN_NAN) *one = with_some_sign(NAN, random);
    if (kind == TOKEN_INFINITY) *one = with_some_sign(INFINITY, random);
    if (kind == TOKEN_OVERFLOW) *one = with_some_sign(1e7f, random);
}

void activations_draw(problem *posed, int kinds, random_state *random) {
    token_kind unused[TOKEN_KINDS] = {0};
    for (int64_t row = 0, left = 0; row < posed->distinct; row++) {
        if (left == 0) {
            do unused[left] = (token_kind)left;
            while (++left < kinds);
        }
        const int64_t pick = row == 0 ? TOKEN_NORMAL : random_below(random, left);
        const token_kind kind = unused[pick];
        unused[pick] = unused[--left];
        posed->labels[row] = names[kind];
        activations_fill(posed->logits + row * posed->width, posed->width, kind, random);
    }
}

bool activations_are_offset(const problem *posed, int64_t row) {
    return posed->labels[row] == names[TOKEN_OFFSET] || posed->labels[row] == names[TOKEN_CONSTANT];
}
