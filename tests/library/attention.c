/* Attention on inputs whose results follow by hand, for every type of cache and several head sizes.
 * Each key and each value repeats one number. Where the stages can run a case, they do too. */
#include "attention.h"

static tks_type type;
static int64_t dim;
static tks_kv_cache cache;

static void fill_cache(int64_t pages, int64_t kv_heads, const float *values, int64_t count) {
    release_memory();
    float *keys = must_allocate((size_t)count, sizeof *keys);
    for (int64_t i = 0; i < count; i++) keys[i] = isnan(values[i]) ? NAN : (float)(i % 3);
    cache = kv_cache(device_rows(keys, count, dim, type), device_rows(values, count, dim, type),
                     type, pages, count / pages / kv_heads, kv_heads, dim);
    free(keys);
}

/* Queries of zero, whose output is the mean of the values seen, and whose log-sum-exp is the
 * logarithm of their number. */
static tks_attention_args averaging(int64_t batch, int64_t tokens, int64_t heads) {
    const void *q = device_filled(batch * tokens * heads * dim, 0);
    tks_attention_args args = attention_args(&cache, q, NULL, heads, batch);
    args.tokens = tokens;
    return args;
}

/* One token, whose head h scores a key with numbers[h] times the key's number. */
static tks_attention_args weighing(const float *numbers, int64_t heads) {
    tks_attention_args args =
        attention_args(&cache, device_rows(numbers, heads, dim, TKS_F32), NULL, heads, 1);
    args.scale = 1 / (float)dim;
    return args;
}

static void run_stages(const tks_attention_args *args, int64_t count) {
    float *scores = device_filled(count * cache.page_slots, NAN);
    const tks_attention_scores_args first = scores_stage(args, scores);
    const tks_softmax_args second = softmax_args(scores, scores, TKS_F32, count, cache.page_slots);
    const tks_attention_apply_args third = apply_stage(args, scores);
    RUN(attention_scores, &first);
    RUN(softmax, &second);
    RUN(attention_apply, &third);
}

/* Leaves the log-sum-exps in args->lse. */
static bool gives(tks_attention_args *args, const float *expected, int64_t count) {
    if (count != rows_of(args) * args->heads) die("a case must list every head's output");
    args->out = device_filled(count * cache.value_dim, UNWRITTEN);
    args->lse = device_filled(count, UNWRITTEN);
    RUN(attention, args);
    if (!rows_are(args->out, cache.value_dim, 0, expected, count)) return false;
    if (args->page_table || args->ring || args->sinks) return true;
    args->out = device_filled(count * cache.value_dim, UNWRITTEN);
    run_stages(args, count);
    return rows_are(args->out, cache.value_dim, 0, expected, count);
}

#define EXPECT_OUT(args, ...) EXPECT(gives(&(args), NUMBERS(__VA_ARGS__)))

static void lengths(void) {
    fill_cache(1, 1, NUMBERS(1, 3, NAN, NAN));
    tks_attention_args args = averaging(1, 1, 1);
    args.lengths = ON_DEVICE(int32_t, 2);
    EXPECT_OUT(args, 2);
    EXPECT_LOGS(args.lse, logf(2));
    args.lengths = ON_DEVICE(int32_t, 0);
    EXPECT_OUT(args, 0);
    EXPECT_LOGS(args.lse, -INFINITY);

    fill_cache(4, 1, NUMBERS(1, 3, 5, 7, 9, 11, 13, 15));
    args = averaging(4, 1, 1);
    EXPECT_OUT(args, 2, 6, 10, 14);
    args.lengths = ON_DEVICE(int32_t, 3, -1, INT32_MIN, INT32_MAX);
    EXPECT_OUT(args, 2, 0, 0, 14);
}

static void windows(void) {
    fill_cache(1, 1, NUMBERS(1, 2, 4));
    tks_attention_args args = averaging(1, 1, 1);
    args.window = 2;
    EXPECT_OUT(args, 3);
    args.window = 1;
    EXPECT_OUT(args, 4);
    args.window = TKS_MAX_ROWS;
    EXPECT_OUT(args, 7 / 3.0f);

    fill_cache(1, 1, NUMBERS(NAN, 2, 4, 8, 16, NAN));
    args = averaging(1, 3, 1);
    args.window = 2, args.lengths = ON_DEVICE(int32_t, 5);
    EXPECT_OUT(args, 3, 6, 12);
    args.causal = 0;
    EXPECT_OUT(args, 12, 12, 12);
}

static void shared_heads(void) {
    fill_cache(1, 4, NUMBERS(0, 1, 2, 3, 0, 1, 2, 3));
    for (int group = 1; group <= 33; group += group < 9 ? 1 : 8) {
        float expected[4 * 33];
        for (int head = 0; head < 4 * group; head++) expected[head] = floorf((float)head / group);
        tks_attention_args args = averaging(1, 1, 4 * group);
        EXPECT(gives(&args, expected, 4 * group));
    }
}

/* Their sum is past the largest f16. */
static void equal_values(void) {
    float values[1024];
    for (int i = 0; i < COUNT_OF(values); i++) values[i] = 100;
    fill_cache(1, 1, values, COUNT_OF(values));
    tks_attention_args args = averaging(1, 1, 1);
    EXPECT_OUT(args, 100);
    EXPECT_LOGS(args.lse, logf(1024));
    for (int i = 1; i < COUNT_OF(all_types); i++) {
        args.q_type = args.out_type = all_types[i];
        RUN(attention, &args);
        EXPECT(device_value(args.out, dim - 1, args.out_type) == 100);
    }
}

static void several_tokens(void) {
    fill_cache(2, 1, NUMBERS(2, 4, 6, 8, 10, 20, NAN, NAN));
    tks_attention_args args = averaging(2, 3, 1);
    args.lengths = ON_DEVICE(int32_t, 4, 2);
    EXPECT_OUT(args, 3, 4, 5, 0, 10, 15);
    EXPECT_LOGS(args.lse, logf(2), logf(3), logf(4), -INFINITY, 0, logf(2));
    args.causal = 0;
    EXPECT_OUT(args, 5, 5, 5, 15, 15, 15);

    args.causal = 1, args.rows = 5;
    args.query_offsets = ON_DEVICE(int32_t, 1, 3, 4);
    EXPECT_OUT(args, UNWRITTEN, 4, 5, 15, UNWRITTEN);
    EXPECT_LOGS(args.lse, UNWRITTEN, logf(3), logf(4), logf(2), UNWRITTEN);

    /* The first sequence has no rows, too many, a negative number, or rows before the first. */
    static const int32_t firsts[] = {4, 0, 5, INT32_MIN};
    for (int i = 0; i < COUNT_OF(firsts); i++) {
        args.query_offsets = ON_DEVICE(int32_t, firsts[i], 4, 5);
        EXPECT_OUT(args, UNWRITTEN, UNWRITTEN, UNWRITTEN, UNWRITTEN, 15);
    }
    args.query_offsets = ON_DEVICE(int32_t, 3, 4, 6);
    EXPECT_OUT(args, UNWRITTEN, UNWRITTEN, UNWRITTEN, 5, UNWRITTEN);
    args.query_offsets = ON_DEVICE(int32_t, -1, 1, 2);
    EXPECT_OUT(args, UNWRITTEN, 15, UNWRITTEN, UNWRITTEN, UNWRITTEN);
}

static void pages(void) {
    fill_cache(4, 1, NUMBERS(1, 2, 3, 4, 5, 6, NAN, NAN, NAN, 10, NAN, NAN));
    tks_attention_args args = averaging(4, 1, 1);
    args.page_table =
        ON_DEVICE(int32_t, 1, 3, 2, /* */ 0, 1, 0, /* */ -1, 1, 4, /* */ INT32_MAX, INT32_MIN, -1);
    args.page_table_width = 3;
    args.lengths = ON_DEVICE(int32_t, 4, 100, 9, 9);
    EXPECT_OUT(args, 6.25f, 3, 5, 0);
    EXPECT_LOGS(args.lse, logf(4), logf(9), logf(3), -INFINITY);
    args.page_table += 3, args.page_table_stride = 0, args.window = 2;
    EXPECT_OUT(args, 3.5f, 2.5f, 2.5f, 2.5f);

    cache.pages = 0, cache.keys = cache.values = NULL;
    EXPECT_OUT(args, 0, 0, 0, 0);
}

static void rings(void) {
    fill_cache(2, 1, NUMBERS(1, 2, 4, 8, 16, 32));
    tks_attention_args args = averaging(2, 2, 1);
    args.ring = 1, args.window = 2;
    args.lengths = ON_DEVICE(int32_t, 5, 2);
    EXPECT_OUT(args, 2.5f, 1.5f, 8, 12);
    args.lengths = ON_DEVICE(int32_t, INT32_MAX, INT32_MAX - 1); /* remainders of 1 and 0 */
    EXPECT_OUT(args, 3, 2.5f, 12, 24);

    /* Slots 0 to 5 hold 8, 16, 32, 1, 2, 4. */
    args.page_table = ON_DEVICE(int32_t, 1, 0), args.page_table_width = 2;
    args.page_table_stride = 0, args.window = 4;
    args.lengths = ON_DEVICE(int32_t, 14, 6);
    EXPECT_OUT(args, 3.75f, 7.5f, 12.75f, 9.75f);
}

/* The keys are 0, 1 and 2, and the values 1, 2 and 4. */
static float weighted(float second, float third) {
    return (1 + 2 * expf(second) + 4 * expf(third)) / (1 + expf(second) + expf(third));
}

static void scores(void) {
    fill_cache(1, 1, NUMBERS(1, 2, 4));
    tks_attention_args args = weighing(NUMBERS(1, -1, 5000, -5000));
    EXPECT_OUT(args, 3.2404513f, 1.5148201f, 4, 1);
    EXPECT(rows_are(args.lse, 1, 1, NUMBERS(2.407606f, 0.40760596f, 10000)));
    args.softcap = 1.5f;
    const float one = 1.5f * tanhf(1 / 1.5f), two = 1.5f * tanhf(2 / 1.5f);
    EXPECT_OUT(args, weighted(one, two), weighted(-one, -two), weighted(1.5f, 1.5f),
               weighted(-1.5f, -1.5f));

    args = weighing(NUMBERS(0.125f));
    args.scale = TKS_ATTENTION_DEFAULT_SCALE;
    EXPECT_OUT(args, weighted(sqrtf((float)dim) / 8, sqrtf((float)dim) / 4));
    args.lengths = ON_DEVICE(int32_t, 2);
    args.scale = 0;
    EXPECT_OUT(args, 1.5f);
    args.scale = -8 / (float)dim;
    EXPECT_OUT(args, weighted(-1, -INFINITY));
    args.softcap = 1e30f;
    EXPECT_OUT(args, weighted(-1, -INFINITY));
    args.softcap = 1e-30f;
    EXPECT_OUT(args, 1.5f);
}

/* A sink is neither scaled nor capped. */
static void sinks(void) {
    fill_cache(2, 1, NUMBERS(3, 9, NAN, NAN));
    tks_attention_args args = averaging(2, 1, 3);
    args.lengths = ON_DEVICE(int32_t, 2, 0), args.softcap = 1;
    args.sinks = ON_DEVICE(float, -INFINITY, logf(4), -200);
    EXPECT_OUT(args, 6, 2, 6, 0, 0, 0);
    EXPECT_LOGS(args.lse, logf(2), logf(6), logf(2), -INFINITY, logf(4), -200);
}

/* In the four KV heads of two sequences: a key, a value, a query, and nothing. */
static void nan_stays_put(void) {
    fill_cache(2, 2, NUMBERS(1, 1, 3, NAN, 5, 7, 7, 9));
    cache.keys = device_rows(NUMBERS(NAN, 0, 0, 0, 0, 0, 0, 0), dim, type);
    tks_attention_args args = averaging(2, 1, 4);
    args.q = device_rows(NUMBERS(0, 0, 0, 0, NAN, 0, 0, 0), dim, TKS_F32);
    EXPECT_OUT(args, NAN, NAN, NAN, NAN, NAN, 6, 8, 8);
    EXPECT_LOGS(args.lse, NAN, NAN, logf(2), logf(2), NAN, logf(2), logf(2), logf(2));
}

/* The same numbers, read as two KV heads in other ways. */
static void layouts(void) {
    fill_cache(1, 2, NUMBERS(1, 2, 4, 8, 16, 32));
    tks_attention_args args = averaging(1, 1, 2);
    EXPECT_OUT(args, 7, 14);
    const int64_t row_bytes = dim / tks_block_width(type) * (int64_t)tks_block_bytes(type);
    const int64_t row = row_bytes / stride_unit(type);
    args.lengths = ON_DEVICE(int32_t, 2);
    cache.values_slot_stride = row, cache.values_head_stride = 3 * row;
    EXPECT_OUT(args, 1.5f, 12);
    cache.values = (char *)cache.values + 5 * row_bytes;
    cache.values_slot_stride = -row, cache.values_head_stride = 0;
    EXPECT_OUT(args, 24, 24);

    /* A latent cache: a key is two rows, and its value the second of those. */
    cache = kv_cache((char *)cache.values - 5 * row_bytes, (char *)cache.values - 4 * row_bytes,
                     type, 1, 3, 1, dim);
    cache.key_dim = 2 * dim, cache.values_head_stride = 2 * row;
    args.q = device_rows(NUMBERS(1, 0, 0, 0), dim, TKS_F32), args.scale = 1 / (float)dim;
    EXPECT_OUT(args, (2 + 8 * expf(3)) / (1 + expf(3)), 5);
}

/* Pages of ones and of threes take turns, but the last holds 1027. */
static void longest_span(void) {
    enum { PAGE = 1024, WIDTH = TKS_ATTENTION_MAX_SPAN / PAGE };
    static float values[3 * PAGE];
    for (int i = 0; i < COUNT_OF(values); i++) values[i] = i < PAGE ? 1 : i < 2 * PAGE ? 3 : 1027;
    int32_t table[WIDTH];
    for (int i = 0; i < WIDTH; i++) table[i] = i == WIDTH - 1 ? 2 : i % 2;
    type = TKS_F16, dim = 8;
    fill_cache(3, 1, values, COUNT_OF(values));
    tks_attention_args args = averaging(1, 1, 1);
    args.page_table = device_copy(table, sizeof table), args.page_table_width = WIDTH;
    EXPECT_OUT(args, 3);
    EXPECT_LOGS(args.lse, 20 * logf(2));

    /* A window on the last two pages of the greatest capacity. */
    cache.page_slots = TKS_MAX_ROWS / 3, cache.keys_slot_stride = cache.values_slot_stride = 0;
    cache.values_page_stride = PAGE * dim;
    args.page_table_width = 3, args.window = 1000;
    args.lengths = ON_DEVICE(int32_t, 2 * (TKS_MAX_ROWS / 3) + 250);
    EXPECT_OUT(args, 2.5f);
    args.lengths = NULL;
    EXPECT_OUT(args, 1);
}

bool test_attention(void) {
    static void (*const cases[])(void) = {lengths, windows, equal_values, several_tokens, pages,
                                          rings,   scores,  sinks,        nan_stays_put,  layouts};
    static const int64_t dims[] = {8, 32, 64, 80, 96, 128, 256, 288};
    for (int i = 0; i < COUNT_OF(cache_types) * COUNT_OF(dims); i++) {
        type = cache_types[i % COUNT_OF(cache_types)], dim = dims[i / COUNT_OF(cache_types)];
        if (dim % tks_block_width(type)) continue;
        const int before = failures;
        for (int j = 0; j < COUNT_OF(cases); j++) cases[j]();
        shared_heads();
        if (failures > before) printf("with %s heads of %d\n", tks_type_name(type), (int)dim);
    }
    longest_span();
    return true;
}
