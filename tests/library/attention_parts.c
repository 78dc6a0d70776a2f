/* The merge of partial results, and what the stages do beyond the fused call. */
#include "attention.h"

static tks_attention_merge_args merging(const float *outs, int64_t count, const float *lses,
                                        int64_t parts, int64_t dim) {
    const int64_t rows = count / parts;
    tks_attention_merge_args args =
        attention_merge_args(device_rows(outs, count, dim, TKS_F32), lses,
                             device_filled(rows * dim, UNWRITTEN), parts, rows, dim);
    args.lse = device_filled(rows, UNWRITTEN);
    return args;
}

/* The rows: two empty states, one, weights of 1 and 3, those near exp(1000), NaN, and +inf. */
static void merges(int64_t dim) {
    const float *lses = ON_DEVICE(float, -INFINITY, -INFINITY, 0, 1000, NAN, 0, /* part 1 */
                                  -INFINITY, -3, logf(3), 1001, 0, INFINITY);
    tks_attention_merge_args args =
        merging(NUMBERS(NAN, NAN, 2, 1, 1, 1, /* part 1 */ 5, 7, 6, 0, 1, 1), lses, 2, dim);
    RUN(attention_merge, &args);
    EXPECT_ROWS(args.out, dim, 0, 7, 5, 0.26894142f, NAN, NAN);
    EXPECT_LOGS(args.lse, -INFINITY, -3, logf(4), 1001.3133f, NAN, NAN);

    /* Parts innermost, in every pair of types, with a gap after each output. */
    lses = ON_DEVICE(float, 0, logf(3), 2, 2);
    for (int i = 0; i < 9; i++) {
        const tks_type from = all_types[i % 3], to = all_types[i / 3];
        args = attention_merge_args(device_rows(NUMBERS(2, 6, 10, 20), dim, from), lses,
                                    device_rows(NUMBERS(-1, -1, -1), dim, to), 2, 2, dim);
        args.outs_type = from, args.out_type = to;
        args.outs_part_stride = dim, args.outs_stride = args.out_stride = 2 * dim;
        args.lses_part_stride = 1, args.lses_stride = 2;
        RUN(attention_merge, &args);
        for (int row = 0; row < 3; row++)
            EXPECT_NEAR(device_value(args.out, row * dim + dim / 2, to),
                        ((float[]){5, -1, 15})[row]);
    }
    release_memory();
}

static void most_parts(void) {
    enum { PARTS = TKS_ATTENTION_MAX_PARTS, DIM = 24 };
    float outs[PARTS];
    for (int i = 0; i < PARTS; i++) outs[i] = (float)i;
    const tks_attention_merge_args args = merging(outs, PARTS, device_filled(PARTS, 1), PARTS, DIM);
    RUN(attention_merge, &args);
    EXPECT_ROWS(args.out, DIM, 511.5f);
    EXPECT_LOGS(args.lse, 1 + logf(PARTS));
}

/* Random parts keep their result's bits when empty ones come before, between and after them. */
static void empty_parts(int64_t parts, int64_t gap) {
    enum { DIM = 72, LSE = DIM, STRIDE = DIM + 1 };
    const int64_t spread = (parts + 1) * gap;
    float *given = random_logits(parts * STRIDE, (uint64_t)parts);
    float *padded = must_allocate((size_t)spread * STRIDE, sizeof *padded);
    for (int64_t i = 0; i < spread * STRIDE; i++) padded[i] = i % STRIDE == LSE ? -INFINITY : NAN;
    for (int64_t i = 0; i < parts; i++)
        memcpy(padded + (i * gap + gap - 1) * STRIDE, given + i * STRIDE, STRIDE * sizeof *given);
    float results[2][STRIDE];
    for (int turn = 0; turn < 2; turn++) {
        const int64_t count = turn ? spread : parts;
        const float *in = device_values(turn ? padded : given, count * STRIDE, TKS_F32);
        float *out = device_filled(STRIDE, (float)turn);
        tks_attention_merge_args args = attention_merge_args(in, in + LSE, out, count, 1, DIM);
        args.lse = out + LSE, args.outs_part_stride = args.lses_part_stride = STRIDE;
        RUN(attention_merge, &args);
        device_read(results[turn], out, sizeof results[turn]);
    }
    EXPECT(memcmp((const void *)results[0], (const void *)results[1], sizeof results[0]) == 0);
    free(given);
    free(padded);
    release_memory();
}

/* Two sequences of two tokens: a prefix of 1, 2, 3 that they share, and then their own values. */
static void shared_prefix(void) {
    enum { DIM = 64, ROWS = 4 };
    void *values = device_rows(NUMBERS(1, 2, 3, 6, 12, 18, 30, 0, NAN), DIM, TKS_F16);
    const tks_kv_cache cache = kv_cache(values, values, TKS_F16, 3, 3, 1, DIM);
    float *outs = device_filled(2 * ROWS * DIM, NAN), *lses = device_filled(2 * ROWS, NAN);
    tks_attention_args prefix = attention_args(&cache, device_filled(ROWS * DIM, 0), outs, 1, 2);
    prefix.tokens = 2, prefix.page_table_width = 1;
    tks_attention_args own = prefix;
    prefix.page_table = ON_DEVICE(int32_t, 0, 0), prefix.causal = 0, prefix.lse = lses;
    own.page_table = ON_DEVICE(int32_t, 1, 2), own.lengths = ON_DEVICE(int32_t, 3, 2);
    own.out = outs + ROWS * DIM, own.lse = lses + ROWS, own.sinks = ON_DEVICE(float, 0);
    const tks_attention_merge_args both =
        attention_merge_args(outs, lses, device_filled(ROWS * DIM, NAN), 2, ROWS, DIM);
    RUN(attention, &prefix);
    RUN(attention, &own);
    RUN(attention_merge, &both);
    EXPECT_ROWS(both.out, DIM, 24 / 6.0f, 42 / 7.0f, 36 / 5.0f, 36 / 6.0f);
    release_memory();
}

/* Two tokens at positions 2 and 3 of 5, with a window of 2. Each stage gets half a cache. */
static void stages(tks_type type, int64_t dim) {
    enum { SLOTS = 5, STRIDE = SLOTS + 1 };
    void *rows = device_rows(NUMBERS(NAN, 1, 2, 4, NAN), dim, type);
    tks_kv_cache cache = kv_cache(rows, NULL, type, 1, SLOTS, 1, dim);
    tks_attention_args fused = attention_args(&cache, device_rows(NUMBERS(1, -2), dim, TKS_BF16),
                                              device_filled(2 * dim, UNWRITTEN), 1, 1);
    fused.q_type = TKS_BF16, fused.scale = 1 / (float)dim;
    fused.tokens = fused.window = 2, fused.lengths = ON_DEVICE(int32_t, 4);
    tks_attention_scores_args first = scores_stage(&fused, device_filled(2 * STRIDE, UNWRITTEN));
    first.scores_stride = STRIDE;
    RUN(attention_scores, &first);
    EXPECT_LOGS(first.scores, -INFINITY, 1, 2, -INFINITY, -INFINITY, UNWRITTEN);
    EXPECT_LOGS(first.scores + STRIDE, -INFINITY, -INFINITY, -4, -8, -INFINITY, UNWRITTEN);

    /* The probabilities may have any sign and size, and those not seen are ignored. */
    cache.keys = NULL, cache.values = rows;
    tks_attention_apply_args last =
        apply_stage(&fused, ON_DEVICE(float, NAN, 3e29f, 1e29f, NAN, INFINITY, /* token 1 */ NAN,
                                      NAN, -1e-29f, -2e-29f, NAN));
    RUN(attention_apply, &last);
    EXPECT_ROWS(last.out, dim, 5e29f, -1e-28f);
    last.probs = ON_DEVICE(float, NAN, 0, 0, 3, NAN), last.probs_stride = 0;
    RUN(attention_apply, &last);
    EXPECT_ROWS(last.out, dim, 0, 12);
    release_memory();
}

bool test_attention_parts(void) {
    for (int64_t dim = 1; dim < TKS_MAX_HEAD_DIM; dim = 3 * dim + 1) merges(dim);
    merges(TKS_MAX_HEAD_DIM);
    most_parts();
    for (int64_t parts = 1; parts < 200; parts = 2 * parts + 1)
        for (int64_t gap = 2; gap <= 5; gap += 3) empty_parts(parts, gap);
    shared_prefix();
    for (int i = 0; i < COUNT_OF(cache_types); i++)
        for (int64_t dim = 32; dim <= TKS_MAX_HEAD_DIM; dim += 32) stages(cache_types[i], dim);
    return true;
}
