/* The merge of a vocabulary's shards: by hand, and as a user runs it after top-k on each. */
#include "testing.h"

/* Tokens 0 to 2 have probabilities 1/8, 1/4 and 1/8, token 3 has 1/4, and tokens 4 and 5 have 1/4
 * and 0. The shards come last first. */
static void ties_across_shards(void) {
    const float two = logf(2);
    tks_topk_merge_args args = topk_merge_args(3, 1, 3);
    args.shard_starts = ON_DEVICE(int32_t, 4, 3, 0);
    args.shard_values = ON_DEVICE(float, two, -INFINITY, 99, two, 99, 99, two, 0, 0);
    args.shard_indices = ON_DEVICE(int32_t, 0, 1, -1, 0, -1, -1, 1, 0, 2);
    args.shard_max = ON_DEVICE(float, two, two, two);
    args.shard_sum = ON_DEVICE(float, 1, 1, 2);
    args.indices = device_zeros(3 * sizeof(int32_t));
    args.probs = device_zeros(3 * sizeof(float));
    args.lse = device_zeros(sizeof(float));
    RUN(topk_merge, &args);
    EXPECT(HOLDS(args.indices, int32_t, 1, 3, 4));
    EXPECT_NEAR(device_value(args.probs, 2, TKS_F32), 0.25);
    EXPECT_NEAR(device_value(args.lse, 0, TKS_F32), log(8));
    args.log = args.renormalize = 1;
    RUN(topk_merge, &args);
    EXPECT_NEAR(device_value(args.probs, 0, TKS_F32), -log(3));
}

static void fewer_tokens_than_k(void) {
    tks_topk_merge_args args = topk_merge_args(2, 1, 3);
    args.shard_vocab = 10;
    args.shard_values = ON_DEVICE(float, -INFINITY, 99, 99, 5, 99, 99);
    args.shard_indices = ON_DEVICE(int32_t, 0, -1, -1, 0, -7, -7);
    args.shard_max = ON_DEVICE(float, -INFINITY, 5);
    args.shard_sum = ON_DEVICE(float, 0, 1);
    args.indices = device_zeros(3 * sizeof(int32_t));
    args.values = device_zeros(3 * sizeof(float));
    args.probs = ON_DEVICE(float, 7, 7, 7);
    RUN(topk_merge, &args);
    EXPECT(HOLDS(args.indices, int32_t, 10, 0, -1));
    EXPECT(HOLDS(args.values, float, 5, -INFINITY, -INFINITY));
    EXPECT_NEAR(device_value(args.probs, 0, TKS_F32), 1);
    EXPECT(device_value(args.probs, 1, TKS_F32) == 0 && device_value(args.probs, 2, TKS_F32) == 0);
}

enum { SHARDS = 4, ROWS = 3, K = 40, SHARD_VOCAB = 8000, VOCAB = SHARDS * SHARD_VOCAB - 9 };

/* What one process would contribute to a gather. */
typedef struct part {
    float values[ROWS * K];
    int32_t indices[ROWS * K];
    float max[ROWS], sum[ROWS];
} part;

static void gathered_in_one_buffer(tks_type type) {
    float *values = random_logits(ROWS * VOCAB, 5);
    const char *logits = device_values(values, ROWS * VOCAB, type);
    free(values);
    part *parts = device_zeros((SHARDS + 2) * sizeof *parts), *whole = parts + SHARDS,
         *merged = whole + 1;
    for (int i = 0; i <= SHARDS; i++) {
        const int64_t start = i == SHARDS ? 0 : i * SHARD_VOCAB;
        tks_topk_args args = topk_args(logits + (size_t)start * tks_type_size(type), type, ROWS,
                                       i >= SHARDS - 1 ? VOCAB - start : SHARD_VOCAB, K);
        args.logits_stride = VOCAB;
        args.temperature = 0.7f;
        args.values = parts[i].values;
        args.indices = parts[i].indices;
        args.row_max = parts[i].max;
        args.row_sum = parts[i].sum;
        RUN(topk, &args);
    }
    tks_topk_merge_args args = topk_merge_args(SHARDS, ROWS, K);
    args.shard_vocab = SHARD_VOCAB;
    args.list_stride = args.total_stride = sizeof(part) / sizeof(float);
    args.temperature = 0.7f;
    args.shard_values = parts->values;
    args.shard_indices = parts->indices;
    args.shard_max = parts->max;
    args.shard_sum = parts->sum;
    args.values = merged->values;
    args.indices = merged->indices;
    args.row_max = merged->max;
    args.row_sum = merged->sum;
    RUN(topk_merge, &args);
    part expected;
    device_read(&expected, whole, sizeof expected);
    EXPECT(device_holds(merged, &expected, offsetof(part, sum)));
    for (int row = 0; row < ROWS; row++)
        EXPECT_NEAR(device_value(merged->sum, row, TKS_F32), expected.sum[row]);
}

/* The results are not defined, but only the outputs may change. */
static void lists_out_of_order(void) {
    float *values = random_logits(SHARDS * K, 6);
    int32_t indices[SHARDS * K], around[3 * K];
    for (int i = 0; i < SHARDS * K; i++) indices[i] = i % 3 ? INT32_MAX - i % 2 : -1;
    memset(around, 0x3c, sizeof around);
    tks_topk_merge_args args = topk_merge_args(SHARDS, 1, K);
    args.shard_vocab = INT32_MAX / SHARDS;
    args.shard_values = args.shard_max = args.shard_sum =
        device_values(values, SHARDS * K, TKS_F32);
    args.shard_indices = device_copy(indices, sizeof indices);
    args.indices = (int32_t *)device_copy(around, sizeof around) + K;
    RUN(topk_merge, &args);
    EXPECT(device_holds(args.indices - K, around, K * sizeof *around));
    EXPECT(device_holds(args.indices + K, around, K * sizeof *around));
    free(values);
}

bool test_shards(void) {
    if (!HAS(topk_merge)) return false;
    ties_across_shards();
    fewer_tokens_than_k();
    for (int i = 0; i < COUNT_OF(all_types); i++) gathered_in_one_buffer(all_types[i]);
    lists_out_of_order();
    return true;
}
