/* Log-probabilities of targets, and comparisons of two rows, with answers worked out by hand. */
#include <float.h>

#include "testing.h"

enum { LONG_VOCAB = 151936 };

static float base[LONG_VOCAB], other[LONG_VOCAB];

typedef struct score {
    float logprob, entropy;
    int32_t rank;
} score;

static score score_of(const float *logits, int64_t vocab, tks_type type, int64_t token,
                      float temperature) {
    tks_logprobs_args args = logprobs_args(device_values(logits, vocab, type), type, 1, vocab);
    args.targets = ON_DEVICE(int64_t, token);
    args.targets_type = TKS_I64;
    args.temperature = temperature;
    score made = {7, 7, 7}, *results = device_copy(&made, sizeof made);
    args.logprobs = &results->logprob;
    args.entropies = &results->entropy;
    args.ranks = &results->rank;
    RUN(logprobs, &args);
    device_read(&made, results, sizeof made);
    release_memory();
    return made;
}

/* Probabilities 1/8, 1/2, 0, 1/8 and 1/4. */
static void powers_of_two(tks_type type) {
    const float logits[] = {0, 2, -INFINITY, -0.0f, 1}, temperature = 1 / logf(2);
    const int32_t ranks[] = {3, 1, 5, 4, 2}, halvings[] = {3, 1, 0, 3, 2};
    const int64_t outside[] = {-1, -100, 1 - (INT64_C(1) << 32), 5, (INT64_C(1) << 32) + 1};
    for (int i = 0; i < 5; i++) {
        const score made = score_of(logits, 5, type, i, temperature);
        EXPECT(made.rank == ranks[i]);
        EXPECT_NEAR(made.entropy, 1.75 * log(2));
        if (i == 2)
            EXPECT(made.logprob == -INFINITY);
        else
            EXPECT_NEAR(made.logprob, -halvings[i] * log(2));

        const score unscored = score_of(logits, 5, type, outside[i], temperature);
        EXPECT(unscored.rank == 0 && unscored.entropy == made.entropy);
        EXPECT(outside[i] < 0 ? unscored.logprob == 0 : isnan(unscored.logprob));
    }
}

static void rows_with_no_softmax(tks_type type) {
    score made = score_of((const float[]){-INFINITY, -INFINITY}, 2, type, 1, 1);
    EXPECT(made.logprob == -INFINITY && made.entropy == 0 && made.rank == 2);
    made = score_of((const float[]){NAN, -INFINITY, 0}, 3, type, 1, 1);
    EXPECT(isnan(made.logprob) && isnan(made.entropy) && made.rank == 3);
    made = score_of((const float[]){0, INFINITY}, 2, type, -100, 1);
    EXPECT(made.logprob == 0 && isnan(made.entropy) && made.rank == 0);
}

static void fill(float *row, float value) {
    for (int i = 0; i < LONG_VOCAB; i++) row[i] = value;
}

static void long_uniform_row(tks_type type) {
    fill(base, -3);
    const score made = score_of(base, LONG_VOCAB, type, 100000, 1);
    EXPECT(made.rank == 100001);
    EXPECT_NEAR(made.logprob, -log(LONG_VOCAB));
    EXPECT_NEAR(made.entropy, log(LONG_VOCAB));
}

typedef struct difference {
    float kl;
    uint8_t same_top;
} difference;

static tks_type base_type, other_type;

static difference difference_of(const float *p, const float *q, int64_t vocab) {
    tks_compare_args args = compare_args(device_values(p, vocab, base_type),
                                         device_values(q, vocab, other_type), base_type, 1, vocab);
    args.other_type = other_type;
    difference made = {7, 7}, *results = device_copy(&made, sizeof made);
    args.kl = &results->kl;
    args.same_top = &results->same_top;
    RUN(compare, &args);
    device_read(&made, results, sizeof made);
    release_memory();
    return made;
}

static difference of_pairs(float p0, float p1, float q0, float q1) {
    return difference_of((const float[]){p0, p1}, (const float[]){q0, q1}, 2);
}

static bool is(difference made, double kl, int same_top) {
    return made.kl >= 0 && fabs(made.kl - kl) <= 5e-7 + 1e-5 * kl && made.same_top == same_top;
}

static void short_pairs(void) {
    const double p = 1 / (1 + exp(-2));
    EXPECT(is(of_pairs(0, 0, 1, -1), log(cosh(1)), 1));
    EXPECT(is(of_pairs(0, 2, 5, 5), log(2) + p * log(p) + (1 - p) * log(1 - p), 0));
    EXPECT(is(of_pairs(1, 2, 101, 102), 0, 1));
    EXPECT(is(of_pairs(0, -4096, -4096, 0), 4096, 0)); /* nothing is clipped */
    EXPECT(is(of_pairs(-INFINITY, 0, 0, 0), log(2), 0));
    EXPECT(of_pairs(-INFINITY, 3, -INFINITY, 3).kl == 0);
    EXPECT(of_pairs(-INFINITY, -INFINITY, 0, 1).kl == 0);
    EXPECT(of_pairs(0, -4096, 0, -INFINITY).kl == INFINITY);
    EXPECT(isnan(of_pairs(0, INFINITY, 0, 0).kl) && isnan(of_pairs(-INFINITY, 0, NAN, 0).kl));
    EXPECT(of_pairs(NAN, -5, 0, 1).same_top == 1);
}

/* Each log-sum-exp is over 12, so their difference would be off by 1e-6. */
static void long_pairs(void) {
    for (int i = 0; i < LONG_VOCAB; i++) base[i] = (float)(i * 37 % 101) / 8;
    const difference same = difference_of(base, base, LONG_VOCAB);
    EXPECT(same.kl == 0 && same.same_top == 1);

    fill(base, 1);
    for (int i = 0; i < LONG_VOCAB; i++) other[i] = i % 2 ? 1 + 0x1p-7f : 1 - 0x1p-7f;
    EXPECT(is(difference_of(base, other, LONG_VOCAB), log(cosh(0x1p-7)), 0));

    fill(other, 1);
    other[LONG_VOCAB - 1] = 21;
    EXPECT(is(difference_of(base, other, LONG_VOCAB),
              log1p(expm1(20) / LONG_VOCAB) - 20.0 / LONG_VOCAB, 0));
}

bool test_scores(void) {
    if (!HAS(logprobs) || !HAS(compare)) return false;
    for (int i = 0; i < COUNT_OF(all_types); i++) {
        powers_of_two(all_types[i]);
        rows_with_no_softmax(all_types[i]);
        long_uniform_row(all_types[i]);
        for (int j = 0; j < COUNT_OF(all_types); j++) {
            base_type = all_types[i];
            other_type = all_types[j];
            short_pairs();
            long_pairs();
        }
    }
    base_type = other_type = TKS_F32;
    EXPECT(is(of_pairs(-FLT_MAX, 1, -1e30f, 2), 0, 1));
    /* e^-88 is subnormal in f32, yet it weighs a difference of FLT_MAX. */
    EXPECT(is(of_pairs(0, -88, 0, -FLT_MAX), exp(-88) * FLT_MAX, 1));
    EXPECT(is(of_pairs(0, -95, 0, -FLT_MAX), exp(-95) * FLT_MAX, 1));
    EXPECT(of_pairs(FLT_MAX, -FLT_MAX, 0, -INFINITY).kl == INFINITY);
    EXPECT(is(of_pairs(0, -1e30f, FLT_MAX, -FLT_MAX), 0, 1));
    return true;
}
