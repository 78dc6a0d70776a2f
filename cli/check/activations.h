/* A token's activations, of the kinds that break products and quantizers. */
#ifndef TKS_CLI_CHECK_ACTIVATIONS_H
#define TKS_CLI_CHECK_ACTIVATIONS_H

#include "check/problem.h"

typedef enum token_kind {
    TOKEN_NORMAL,
    TOKEN_OFFSET,
    TOKEN_CONSTANT,
    TOKEN_OUTLIERS,
    TOKEN_UNEVEN,
    TOKEN_SPARSE,
    TOKEN_TIES,
    TOKEN_SMALL,
    TOKEN_ZERO,
    TOKEN_NAN,
    TOKEN_INFINITY,
    TOKEN_MODERATE_KINDS, /* those above neither overflow nor vanish, whatever the weights */
    TOKEN_LARGE = TOKEN_MODERATE_KINDS,
    TOKEN_OVERFLOW,
    TOKEN_TINY,
    TOKEN_HUGE,
    TOKEN_PRODUCT_KINDS, /* those below are only for quantizing */
    TOKEN_SUBNORMAL = TOKEN_PRODUCT_KINDS,
    TOKEN_AT_THE_LIMIT,
    TOKEN_KINDS
} token_kind;

const char *token_kind_name(token_kind kind);

void activations_fill(float *row, int64_t width, token_kind kind, random_state *random);

/* Fills the problem's `logits` and labels. The first row is normal, and the rest are of the first
 * `kinds` kinds in a random order. */
void activations_draw(problem *posed, int kinds, random_state *random);

/* Whether a row was drawn around a mean that is not zero. */
bool activations_are_offset(const problem *posed, int64_t row);

#endif
