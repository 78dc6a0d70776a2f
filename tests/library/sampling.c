/* Sampling, on rows small enough to work out by hand. Inverting Philox gives a call any u. */
#include "check/philox.h"
#include "testing.h"

enum { MAX_VOCAB = 8 };

typedef struct draw {
    int32_t token;
    float logprob;
    uint8_t valid;
} draw;

static draw *results;

static tks_sample_args row_of(const float *logits, int64_t vocab, tks_type type) {
    release_memory();
    results = device_zeros(sizeof *results);
    tks_sample_args args = sample_args(device_values(logits, vocab, type), type, 1, vocab);
    args.tokens = &results->token;
    args.logprobs = &results->logprob;
    args.valid = &results->valid;
    args.seed = 42;
    return args;
}

#define ROW(type, ...)                                                                             \
    row_of((const float[]){__VA_ARGS__}, COUNT_OF(((const float[]){__VA_ARGS__})), type)

/* A u of 1 stands for random bits that are all ones. */
static draw draw_at(tks_sample_args args, double u) {
    const uint64_t bits = u == 1 ? UINT64_MAX : (uint64_t)(u * 0x1p64);
    const philox_block counter = philox_backward(args.seed, (philox_block){bits, bits});
    args.offset = counter.low;
    args.first_stream = counter.high;
    draw made;
    memset(&made, 0x7b, sizeof made);
    device_write(results, &made, sizeof made);
    RUN(sample, &args);
    device_read(&made, results, sizeof made);
    return made;
}

static bool always_draws(tks_sample_args args, int32_t token) {
    for (int quarter = 0; quarter <= 4; quarter++) {
        const draw made = draw_at(args, quarter / 4.0);
        if (made.token != token || made.valid != 1) return false;
    }
    return true;
}

static bool is_invalid(tks_sample_args args) {
    const draw made = draw_at(args, 0.9);
    return made.token == 0 && made.valid == 0 && isnan(made.logprob);
}

/* Whether the tokens share [0, 1) in this order and by these weights, to within 2e-6. */
static bool shares(tks_sample_args args, int count, const int32_t *tokens, const double *weights) {
    args.filtered_logprobs = 1;
    double total = 0, start = 0;
    for (int i = 0; i < count; i++) total += weights[i];
    for (int i = 0; i < count; i++) {
        const double share = weights[i] / total;
        const draw low = draw_at(args, i == 0 ? 0 : start + 2e-6);
        start += share;
        const draw high = draw_at(args, i == count - 1 ? 1 : start - 2e-6);
        if (low.token != tokens[i] || high.token != tokens[i] ||
            !(fabs(low.logprob - log(share)) <= 1e-5 * fmax(1, -log(share))))
            return false;
    }
    return true;
}

/* With no filter on: whether the row acts like one that holds these logits. */
static bool acts_like(tks_sample_args args, const double *logits) {
    int32_t tokens[MAX_VOCAB] = {0};
    double weights[MAX_VOCAB] = {0};
    int count = 0;
    for (int32_t i = 0; i < args.vocab; i++) {
        tokens[count] = i;
        weights[count] = exp(logits[i]);
        count += logits[i] > -INFINITY;
    }
    return shares(args, count, tokens, weights);
}

#define ACTS_LIKE(args, ...) acts_like(args, (const double[MAX_VOCAB]){__VA_ARGS__})

static void known_traps(tks_type type) {
    tks_sample_args args = ROW(type, 5, 5, 1);
    args.top_k = 1;
    EXPECT(always_draws(args, 0));
    args.top_k = 0;
    args.temperature = 0;
    EXPECT(always_draws(args, 0));
    EXPECT_NEAR(draw_at(args, 0.5).logprob, -log(2 + exp(-4)));
    args.filtered_logprobs = 1;
    EXPECT(draw_at(args, 0.5).logprob == 0);

    args = ROW(type, 0, 2, 1);
    args.top_p = 1e-8f;
    EXPECT(always_draws(args, 1));
    args.top_p = 0;
    EXPECT(always_draws(args, 1));

    EXPECT(always_draws(ROW(type, -INFINITY, 0), 1));
    EXPECT(always_draws(ROW(type, 0, -INFINITY), 0));
    args = ROW(type, -INFINITY, 0, -INFINITY);
    args.top_k = 2;
    EXPECT(always_draws(args, 1));
}

static void temperature_first_or_last(void) {
    tks_sample_args args = ROW(TKS_F32, logf(0.5f), logf(0.3f), logf(0.2f));
    const int32_t tokens[] = {0, 1, 2};
    const double weights[] = {sqrt(0.5), sqrt(0.3), sqrt(0.2)};
    args.temperature = 2;
    args.top_p = 0.75f;
    EXPECT(shares(args, 3, tokens, weights));
    args.temperature_last = 1;
    EXPECT(shares(args, 2, tokens, weights));
    args.top_p = 1;
    args.min_p = 0.5f;
    EXPECT(shares(args, 2, tokens, weights));
    args.temperature_last = 0;
    EXPECT(shares(args, 3, tokens, weights));
}

static void filters(void) {
    tks_sample_args args = ROW(TKS_F32, logf(2), logf(8), 0, logf(3), logf(2));
    const int32_t ranked[] = {1, 3, 0, 4, 2};
    const double weights[] = {8, 3, 2, 2, 1};
    args.top_k = 5; /* which is off, so the tokens lie in index order */
    EXPECT(ACTS_LIKE(args, log(2), log(8), 0, log(3), log(2)));
    args.top_k = 3; /* exactly 3, though a fourth ties */
    EXPECT(shares(args, 3, ranked, weights));
    args.top_p = 0.8f; /* 11/13 reaches it, but 11/16 would not */
    EXPECT(shares(args, 2, ranked, weights));
    args.top_k = 0;
    EXPECT(shares(args, 3, ranked, weights));
    args.top_p = 0.99f;
    EXPECT(shares(args, 5, ranked, weights));
    args.min_p = 0.2f;
    EXPECT(shares(args, 4, ranked, weights));
    args.top_p = 0.7f; /* sees all 16, not the 15 that min-p keeps */
    EXPECT(shares(args, 3, ranked, weights));
    args.min_p = 1;
    EXPECT(always_draws(args, 1));
}

static void bias_and_mask(tks_type type) {
    tks_sample_args args = ROW(type, 1, 2, 3, 0);
    args.bias_count = 6;
    args.bias_tokens = ON_DEVICE(int32_t, 0, -1, 2, 4, 0, INT32_MAX);
    args.bias_values = ON_DEVICE(float, 9, NAN, -INFINITY, NAN, 0.5f, NAN);
    EXPECT(ACTS_LIKE(args, 1.5, 2, -INFINITY, 0));
    args.mask = ON_DEVICE(uint32_t, 0xfffffffd);
    EXPECT(ACTS_LIKE(args, 1.5, -INFINITY, -INFINITY, 0));
    EXPECT_NEAR(draw_at(args, 0).logprob, 1 - log(exp(1) + exp(2) + exp(3) + 1));
    args.bias_values = ON_DEVICE(float, 0, 0, INFINITY, 0, 0, 0);
    EXPECT(is_invalid(args));
    args.mask = ON_DEVICE(uint32_t, 8);
    EXPECT(always_draws(args, 3));
    args.mask = ON_DEVICE(uint32_t, 0xfffffff0);
    EXPECT(is_invalid(args));
}

static void penalties(tks_type type) {
    tks_sample_args args = ROW(type, 2, -1, 1, 0.5f);
    args.history_capacity = 6;
    args.history = ON_DEVICE(int32_t, 1, 0, 0, -1, 2, 0);
    args.repetition_penalty = 2;
    EXPECT(ACTS_LIKE(args, 1, -2, 0.5, 0.5));
    args.frequency_penalty = 0.25f;
    args.presence_penalty = 0.5f;
    EXPECT(ACTS_LIKE(args, -0.25, -2.75, -0.25, 0.5));
    args.prompt_lengths = ON_DEVICE(int32_t, 2);
    EXPECT(ACTS_LIKE(args, 0, -2, -0.25, 0.5));
    args.history_lengths = ON_DEVICE(int32_t, 4);
    EXPECT(ACTS_LIKE(args, 0.25, -2, 1, 0.5));
    args.bias_count = 1; /* comes first, so it decides between multiplying and dividing */
    args.bias_tokens = ON_DEVICE(int32_t, 1);
    args.bias_values = ON_DEVICE(float, 4);
    EXPECT(ACTS_LIKE(args, 0.25, 1.5, 1, 0.5));
}

/* Positions 3 to 6 lie in slots 3, 0, 1 and 2. */
static void wrapped_ring(void) {
    tks_sample_args args = ROW(TKS_F32, 0, 0, 0, 0);
    args.history_capacity = 4;
    args.history_type = TKS_I64;
    args.history = ON_DEVICE(int64_t, 0, 1, (INT64_C(1) << 32) + 2, 3);
    args.history_lengths = ON_DEVICE(int32_t, 7);
    args.presence_penalty = 1;
    EXPECT(ACTS_LIKE(args, -1, -1, 0, -1));
    args.prompt_lengths = ON_DEVICE(int32_t, 4);
    EXPECT(ACTS_LIKE(args, -1, -1, 0, 0));
    args.prompt_lengths = ON_DEVICE(int32_t, 5);
    EXPECT(ACTS_LIKE(args, 0, -1, 0, 0));
}

/* Greedy steps take the best token that is not among the latest two. */
static void appending(void) {
    tks_sample_args args = ROW(TKS_F32, 1, 4, 3, 2);
    args.temperature = 0;
    args.presence_penalty = 10;
    args.history_capacity = 2;
    args.history = ON_DEVICE(int32_t, 1, 1);
    args.history_lengths = ON_DEVICE(int32_t, 0);
    args.offsets = ON_DEVICE(uint64_t, UINT32_MAX);
    args.append_history = args.advance_offsets = 1;
    for (int step = 0; step < 5; step++) EXPECT(draw_at(args, 0).token == 1 + step % 3);
    args.mask = ON_DEVICE(uint32_t, 0);
    EXPECT(is_invalid(args));
    EXPECT(HOLDS(args.history, int32_t, 2, 1) && HOLDS(args.history_lengths, int32_t, 5));
    EXPECT(HOLDS(args.offsets, uint64_t, UINT64_C(6) + UINT32_MAX));
}

#define SPOILS(field, type, value)                                                                 \
    do {                                                                                           \
        tks_sample_args changed = args;                                                            \
        changed.field = ON_DEVICE(type, value);                                                    \
        EXPECT(is_invalid(changed));                                                               \
    } while (0)

static void invalid_rows(tks_type type) {
    EXPECT(is_invalid(ROW(type, -INFINITY, -INFINITY)));
    EXPECT(is_invalid(ROW(type, 0, INFINITY)));
    tks_sample_args args = ROW(type, NAN, 1);
    args.mask = ON_DEVICE(uint32_t, 2);
    EXPECT(is_invalid(args));

    args = ROW(type, -INFINITY, 1);
    EXPECT(always_draws(args, 1));
    SPOILS(temperatures, float, -1);
    SPOILS(temperatures, float, NAN);
    SPOILS(top_ks, int32_t, -1);
    SPOILS(top_ps, float, 1.5f);
    SPOILS(min_ps, float, -0.1f);
    SPOILS(repetition_penalties, float, 0);
    SPOILS(frequency_penalties, float, INFINITY);
    SPOILS(presence_penalties, float, NAN);
    SPOILS(history_lengths, int32_t, -1);
    SPOILS(history_lengths, int32_t, INT32_MAX);
    SPOILS(prompt_lengths, int32_t, -1);
}

/* Penalties that change nothing give the same bits as scalars and per row, with or without a
 * history. */
static void neutral_penalties(tks_type type) {
    enum { ROWS = 64, VOCAB = 5000 };
    float *logits = random_logits(ROWS * VOCAB, 1), ones[ROWS], scalar[ROWS], per_row[ROWS];
    for (int i = 0; i < ROWS; i++) ones[i] = 1;
    for (int capacity = 0; capacity < 2; capacity++) {
        release_memory();
        tks_sample_args args =
            sample_args(device_values(logits, ROWS * VOCAB, type), type, ROWS, VOCAB);
        args.tokens = device_zeros(ROWS * sizeof *args.tokens);
        args.logprobs = device_zeros(sizeof scalar);
        args.history = device_zeros(ROWS * sizeof(int32_t)), args.history_capacity = capacity;
        RUN(sample, &args);
        device_read(scalar, args.logprobs, sizeof scalar);
        args.repetition_penalties = device_values(ones, ROWS, TKS_F32);
        RUN(sample, &args);
        device_read(per_row, args.logprobs, sizeof per_row);
        EXPECT(scalar[0] < 0 &&
               memcmp((const void *)scalar, (const void *)per_row, sizeof scalar) == 0);
    }
    free(logits);
}

bool test_sampling(void) {
    temperature_first_or_last();
    filters();
    wrapped_ring();
    appending();
    for (int i = 0; i < COUNT_OF(all_types); i++) {
        known_traps(all_types[i]);
        bias_and_mask(all_types[i]);
        penalties(all_types[i]);
        neutral_penalties(all_types[i]);
        invalid_rows(all_types[i]);
    }
    return true;
}
