/* Sampling for `bench`, beside a read of the logits alone. */
#include <stdlib.h>

#include "bench/data.h"
#include "check/sample.h"

static const char *const names[] = {
    "sample/1x151936/k50-p0.9-t0.8/f32",
    "sample/64x151936/k50-p0.9-t0.8/f32",
    "sample/1x151936/p0.9-t0.8/f32",
    "sample/64x151936/p0.9-t0.8/f32",
    "sample/1x151936/k50-p0.9-t0.8-mask-bias300-history2048/f32",
    "sample/64x151936/k50-p0.9-t0.8-mask-bias300-history2048/f32",
    "sample/1x151936/p0.9-t0.8-mask-bias300-history2048/f32",
    "sample/64x151936/p0.9-t0.8-mask-bias300-history2048/f32",
    "sample/1x151936/t0/f32",
    "sample/64x151936/t0/f32",
    "sample/1x151936/t1/f32",
    "sample/64x151936/t1/f32",
    "sample/1x151936/p0.95-t1/f32",
    "sample/64x151936/p0.95-t1/f32",
    NULL,
};

static void supply_mask(problem *posed, random_state *random) {
    uint32_t *words = problem_supply(posed, SAMPLE_MASK);
    for (int64_t i = 0; i < posed->distinct * posed->arrays[SAMPLE_MASK].length; i++)
        words[i] = (uint32_t)random_bits(random);
}

static void supply_bias(problem *posed, int64_t count, random_state *random) {
    posed->arrays[SAMPLE_BIAS_TOKENS].length = posed->arrays[SAMPLE_BIAS_VALUES].length = count;
    int32_t *tokens = problem_supply(posed, SAMPLE_BIAS_TOKENS);
    for (int64_t i = 0; i < posed->distinct * count; i++)
        tokens[i] = (int32_t)random_below(random, posed->width);
    data_fill_normal(problem_supply(posed, SAMPLE_BIAS_VALUES), posed->distinct * count, 1, random);
}

/* As in text, tokens repeat by Zipf's law, and some are among those that the model now favours. */
static void supply_history(problem *posed, int64_t length, random_state *random) {
    enum { FAVOURED = 256, FAVOURED_ONE_IN = 8 };
    const int64_t vocab = posed->width;
    posed->arrays[SAMPLE_HISTORY].length = length;
    int32_t *tokens = problem_supply(posed, SAMPLE_HISTORY);
    int32_t *lengths = problem_supply(posed, SAMPLE_HISTORY_LENGTHS);
    int32_t *ranked = must_allocate((size_t)vocab, sizeof *ranked);
    for (int64_t row = 0; row < posed->distinct; row++) {
        lengths[row] = (int32_t)length;
        rank_tokens(posed->logits + row * vocab, vocab, ranked);
        for (int64_t i = 0; i < length; i++)
            *tokens++ = i % FAVOURED_ONE_IN ? (int32_t)random_size(random, vocab) - 1
                                            : ranked[random_below(random, FAVOURED) % vocab];
    }
    free(ranked);
}

static void repeat_per_row(problem *posed, int array, float value) {
    float *values = problem_supply(posed, array);
    for (int64_t row = 0; row < posed->distinct; row++) values[row] = value;
}

static void supply_per_row(problem *posed, const tks_sample_args *scalars, random_state *random) {
    repeat_per_row(posed, SAMPLE_TEMPERATURES, posed->temperature);
    repeat_per_row(posed, SAMPLE_TOP_PS, scalars->top_p);
    repeat_per_row(posed, SAMPLE_MIN_PS, scalars->min_p);
    if (posed->arrays[SAMPLE_HISTORY].rows) {
        repeat_per_row(posed, SAMPLE_REPETITIONS, scalars->repetition_penalty);
        repeat_per_row(posed, SAMPLE_FREQUENCIES, scalars->frequency_penalty);
        repeat_per_row(posed, SAMPLE_PRESENCES, scalars->presence_penalty);
    }
    int32_t *top_ks = problem_supply(posed, SAMPLE_TOP_KS);
    for (int64_t row = 0; row < posed->distinct; row++) top_ks[row] = (int32_t)scalars->top_k;
    posed->draws = (1 << 16) / posed->distinct + 1;
    uint64_t *seeds = problem_supply(posed, SAMPLE_SEEDS),
             *offsets = problem_supply(posed, SAMPLE_OFFSETS);
    for (int64_t key = 0; key < problem_keys(posed); key++) {
        seeds[key] = random_bits(random);
        offsets[key] = (uint64_t)key;
    }
}

static void prepare(problem *posed, const bench_case *timed, bench_inputs inputs,
                    random_state *random) {
    tks_sample_args *scalars = &((sampling *)posed->own)->scalars;
    const double *terms = timed->terms;
    posed->temperature = (float)terms[TERM_T];
    scalars->top_k = (int64_t)terms[TERM_K];
    scalars->top_p = (float)terms[TERM_P];
    scalars->min_p = (float)terms[TERM_M];
    scalars->seed = random_bits(random);
    if (terms[TERM_MASK] > 0) supply_mask(posed, random);
    if (terms[TERM_BIAS] > 0) supply_bias(posed, (int64_t)terms[TERM_BIAS], random);
    if (terms[TERM_HISTORY] > 0) {
        supply_history(posed, (int64_t)terms[TERM_HISTORY], random);
        scalars->repetition_penalty = 1.1f;
        scalars->frequency_penalty = scalars->presence_penalty = 0.1f;
    }
    if (inputs.per_row) supply_per_row(posed, scalars, random);
}

const benchmark sample_benchmark = {
    .operation = &sample_operation,
    .names = names,
    .max_width = TKS_MAX_VOCAB,
    .terms = TERM_BIT(TERM_K) | TERM_BIT(TERM_P) | TERM_BIT(TERM_M) | TERM_BIT(TERM_T) |
             TERM_BIT(TERM_MASK) | TERM_BIT(TERM_BIAS) | TERM_BIT(TERM_HISTORY),
    .prepare = prepare,
    .outputs = 1U << SAMPLE_TOKENS | 1U << SAMPLE_VALID | 1U << SAMPLE_LOGPROBS,
};
