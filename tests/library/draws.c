/* Sampling's random numbers, and the distribution of many draws. Seeds are fixed, so no run is
 * unlucky; sound draws would pass each limit here with all but about one seed in a million. */
#include "check/philox.h"
#include "testing.h"

enum { MAX_ROWS = 1 << 16 };

static int32_t tokens[MAX_ROWS];

static tks_sample_args one_row_repeated(const void *logits, int64_t rows, int64_t vocab) {
    tks_sample_args args = sample_args(logits, TKS_F32, rows, vocab);
    args.logits_stride = 0;
    args.tokens = device_zeros((size_t)rows * sizeof *tokens);
    return args;
}

static tks_sample_args uniform_rows(int64_t rows, int64_t vocab) {
    return one_row_repeated(device_zeros((size_t)vocab * sizeof(float)), rows, vocab);
}

/* Fills `tokens`, and returns the first. */
static int32_t draw(tks_sample_args args) {
    RUN(sample, &args);
    device_read(tokens, args.tokens, (size_t)args.rows * sizeof *tokens);
    return tokens[0];
}

/* The answers for philox4x32-10 that D. E. Shaw Research publishes with Random123 (kat_vectors). A
 * uniform row of 2^16 tokens shows u's leading 16 bits; no u here is within 1e-6 of a boundary. */
static void known_answers(void) {
    static const struct {
        uint64_t key;
        philox_block counter, output;
    } known[] = {
        {0, {0, 0}, {0xe169c58d6627e8d5, 0x9b00dbd8bc57ac4c}},
        {UINT64_MAX, {UINT64_MAX, UINT64_MAX}, {0x41c83b0e408f276d, 0x6d5451fda20bc7c6}},
        {0x299f31d0a4093822,
         {0x85a308d3243f6a88, 0x0370734413198a2e},
         {0x94fdccebd16cfe09, 0x24126ea15001e420}},
    };
    tks_sample_args args = uniform_rows(1, 1 << 16);
    for (int i = 0; i < COUNT_OF(known); i++) {
        const philox_block output = philox_forward(known[i].key, known[i].counter);
        const philox_block counter = philox_backward(known[i].key, known[i].output);
        EXPECT(output.low == known[i].output.low && output.high == known[i].output.high);
        EXPECT(counter.low == known[i].counter.low && counter.high == known[i].counter.high);
        args.seed = known[i].key;
        args.offset = known[i].counter.low;
        args.first_stream = known[i].counter.high;
        EXPECT(draw(args) == (int32_t)(known[i].output.low >> 48));
    }
}

/* Pearson's test, made normal by Wilson and Hilferty's cube root. A fit that is too good fails too.
 * Cells that expect under 10 are pooled; one that expects nothing must be empty. */
static bool fits(const int64_t *counts, const double *weights, int64_t cells) {
    double total = 0, draws = 0, chi_square = 0, freedom = -1, expected = 0, seen = 0;
    for (int64_t i = 0; i < cells; i++) {
        if (weights[i] == 0 && counts[i] > 0) return false;
        total += weights[i];
        draws += (double)counts[i];
    }
    for (int64_t i = 0; i < cells; i++) {
        expected += weights[i] / total * draws;
        seen += (double)counts[i];
        if (expected < 10) continue;
        chi_square += (seen - expected) * (seen - expected) / expected;
        freedom++;
        expected = seen = 0;
    }
    const double variance = 2 / (9 * freedom);
    return fabs(cbrt(chi_square / freedom) - (1 - variance)) < 5 * sqrt(variance);
}

static void rows_draw_independently(void) {
    enum { ROWS = 1000, VOCAB = 4, PAIRS = VOCAB * VOCAB };
    tks_sample_args args = uniform_rows(ROWS, VOCAB);
    args.seed = 7;
    int32_t earlier[ROWS];
    draw(args);
    memcpy(earlier, tokens, sizeof earlier);
    args.offset = 1;
    draw(args);
    int64_t neighbours[PAIRS] = {0}, steps[PAIRS] = {0};
    double equal[PAIRS];
    for (int i = 0; i < PAIRS; i++) equal[i] = 1;
    for (int row = 0; row < ROWS; row++) {
        steps[(earlier[row] * VOCAB + tokens[row]) & (PAIRS - 1)]++;
        if (row % 2) neighbours[(tokens[row - 1] * VOCAB + tokens[row]) & (PAIRS - 1)]++;
    }
    EXPECT(fits(neighbours, equal, PAIRS));
    EXPECT(fits(steps, equal, PAIRS));

    args.rows = 1;
    args.offset = 0;
    for (; args.first_stream < ROWS; args.first_stream += 37)
        EXPECT(draw(args) == earlier[args.first_stream]);
}

static void seeds_ignore_the_batch(void) {
    const tks_sample_args alone = uniform_rows(1, 5000);
    tks_sample_args pair = uniform_rows(2, 5000), first = alone, second = alone;
    pair.seeds = ON_DEVICE(uint64_t, 1111, 2222);
    pair.first_stream = 99; /* which per-row seeds ignore */
    first.seed = 1111;
    second.seeds = pair.seeds + 1;
    const int32_t of_first = draw(first), of_second = draw(second);
    EXPECT(draw(pair) == of_first && tokens[1] == of_second && of_first != of_second);
}

/* With no graphs, the same calls are queued directly. The history collects the tokens. */
static void replays_draw_afresh(void) {
    enum { STEPS = 64 };
    tks_sample_args args = uniform_rows(1, 2);
    int32_t direct[STEPS], replayed[STEPS], ones = 0;
    for (args.offset = 0; args.offset < STEPS; args.offset++)
        ones += direct[args.offset] = draw(args);
    EXPECT(ones > 12 && ones < STEPS - 12);

    args.offsets = device_zeros(sizeof(uint64_t));
    args.history = device_zeros(sizeof replayed);
    args.history_capacity = STEPS;
    args.history_lengths = device_zeros(sizeof(int32_t));
    args.advance_offsets = args.append_history = 1;
    RESERVE(sample, &args);
    tks_graph *graph = NULL;
    must(tks_graph_begin(&on.exec));
    must(tks_sample(&on.exec, &args));
    must(tks_graph_end(&on.exec, &graph));
    for (int step = 0; step < STEPS; step++) must(tks_graph_launch(&on.exec, graph));
    device_read(replayed, args.history, sizeof replayed);
    EXPECT(memcmp(replayed, direct, sizeof direct) == 0 && HOLDS(args.offsets, uint64_t, STEPS));
    tks_graph_destroy(graph);
}

typedef struct setting {
    int64_t vocab, top_k;
    float temperature, top_p, min_p;
    bool masks_odd_ranks;
    int64_t kept; /* ranks */
} setting;

static int64_t token_at(int64_t rank, int64_t vocab) { return (rank * 7919 + 5) % vocab; }

/* Logits fall evenly with the rank, by 4 over the row, and ranks are scattered over the tokens. */
static void distribution(setting of, uint64_t seed) {
    enum { MAX_VOCAB = 5000 };
    float logits[MAX_VOCAB] = {0};
    double weights[MAX_VOCAB] = {0}; /* by rank */
    uint32_t mask[MAX_VOCAB / 32 + 1] = {0};
    for (int64_t rank = 0; rank < of.vocab; rank++) {
        const int64_t token = token_at(rank, of.vocab);
        const bool is_allowed = !of.masks_odd_ranks || rank % 2 == 0;
        logits[token] = -4 * (float)rank / (float)of.vocab;
        mask[token / 32] |= (uint32_t)is_allowed << token % 32;
        if (rank < of.kept && is_allowed)
            weights[rank] = exp((double)logits[token] / of.temperature);
    }
    const int64_t rows = !target_runs_on_cpu(&on) ? MAX_ROWS : of.vocab < 100 ? MAX_ROWS / 4 : 600;
    tks_sample_args args =
        one_row_repeated(device_values(logits, of.vocab, TKS_F32), rows, of.vocab);
    args.seed = seed;
    args.temperature = of.temperature;
    args.top_k = of.top_k;
    args.top_p = of.top_p;
    args.min_p = of.min_p;
    args.mask = of.masks_odd_ranks ? device_copy(mask, sizeof mask) : NULL;
    args.mask_stride = 0;
    draw(args);
    int64_t by_token[MAX_VOCAB] = {0}, counts[MAX_VOCAB] = {0};
    for (int64_t row = 0; row < rows; row++)
        if (EXPECT(tokens[row] >= 0 && tokens[row] < of.vocab)) by_token[tokens[row]]++;
    for (int64_t rank = 0; rank < of.vocab; rank++)
        counts[rank] = by_token[token_at(rank, of.vocab)];
    if (!EXPECT(fits(counts, weights, of.vocab))) printf("  with seed %d\n", (int)seed);
    /* The test can tell half the temperature. */
    for (int64_t rank = 0; rank < of.vocab; rank++) weights[rank] *= weights[rank];
    EXPECT(!fits(counts, weights, of.vocab));
    release_memory();
}

/* With r = exp(-4 / (vocab * temperature)), the first n of k ranks hold (1 - r^n) / (1 - r^k) of
 * the mass, and rank n is r^n times as likely as the best. */
static const setting settings[] = {
    {40, 0, 1, 1, 0, false, 40},        {40, 0, 0.5f, 1, 0, true, 40},
    {40, 10, 2, 1, 0, false, 10},       {40, 10, 1, 1, 0, true, 19},
    {40, 0, 1, 0.9f, 0, false, 22},     {40, 20, 0.8f, 0.9f, 0, false, 14},
    {40, 0, 1, 1, 0.1f, false, 24},     {5000, 0, 1, 1, 0, false, 5000},
    {5000, 50, 0.01f, 1, 0, false, 50}, {5000, 3000, 1, 1, 0, false, 3000},
    {5000, 0, 1, 0.9f, 0, false, 2688}, {5000, 0, 1, 1, 0.1f, true, 2879},
};

bool test_draws(void) {
    known_answers();
    rows_draw_independently();
    seeds_ignore_the_batch();
    replays_draw_afresh();
    for (int i = 0; i < COUNT_OF(settings); i++) distribution(settings[i], (uint64_t)i);
    return true;
}
