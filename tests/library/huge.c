/* Offsets past 2^31 elements, and past 2^32. */
#include "testing.h"

static const uint16_t bf16_one = 0x3f80;

bool test_huge_topk(void) {
    enum { ROWS = 15408, VOCAB = 151936 };
    uint16_t *logits = device_sparse_zeros((size_t)ROWS * VOCAB * sizeof *logits, 0);
    if (!logits) return false;
    device_write(logits + (int64_t)(ROWS - 1) * VOCAB + 7, &bf16_one, sizeof bf16_one);
    static int32_t indices[ROWS];
    memset(indices, 0xff, sizeof indices);
    tks_topk_args args = topk_args(logits, TKS_BF16, ROWS, VOCAB, 1);
    args.indices = device_copy(indices, sizeof indices);
    RUN(topk, &args);
    device_read(indices, args.indices, sizeof indices);
    for (int row = 0; row < ROWS; row++) EXPECT(indices[row] == (row == ROWS - 1 ? 7 : 0));
    return true;
}

/* In place. With a width that is a power of two, a row of zeros has an exact answer. */
static void softmax_of_zeros(int64_t rows, int64_t width, int64_t stride, uint16_t *first_row) {
    uint16_t *last_row = first_row + (rows - 1) * stride;
    const uint16_t bf16_hundred = 0x42c8;
    device_write(last_row + 7, &bf16_hundred, sizeof bf16_hundred);
    tks_softmax_args args = softmax_args(first_row, first_row, TKS_BF16, rows, width);
    args.input_stride = args.output_stride = stride;
    RUN(softmax, &args);
    for (int64_t row = rows - 2; row >= 0; row -= rows / 64 + 1)
        EXPECT(device_value(first_row + row * stride, width - 1, TKS_BF16) == 1 / (float)width);
    EXPECT(device_value(last_row, 7, TKS_BF16) == 1);
    EXPECT(device_value(last_row, 8, TKS_BF16) < 1e-30f);
}

bool test_huge_softmax(void) {
    enum { WIDTH = 1 << 15, ROWS = (1 << 16) + 2 };
    const size_t bytes = (size_t)ROWS * WIDTH * sizeof(uint16_t);
    uint16_t *rows = device_sparse_zeros(bytes, bytes);
    if (rows) softmax_of_zeros(ROWS, WIDTH, WIDTH, rows);
    return rows != NULL;
}

/* Three rows that lie far apart, in a narrow, a middling and a long width, upwards and downwards.
 */
bool test_huge_strides(void) {
    enum { ROWS = 3, MAX_WIDTH = 1 << 21 };
    const int64_t gap = (INT64_C(1) << 31) + 3;
    uint16_t *memory = device_sparse_zeros((size_t)(2 * gap + 4 * MAX_WIDTH) * sizeof *memory, 0);
    if (!memory) return false;
    int32_t *indices = device_zeros(ROWS * sizeof *indices);
    for (int64_t width = MAX_WIDTH >> 14; width <= MAX_WIDTH; width <<= 7)
        for (int64_t stride = -gap; stride <= gap; stride += 2 * gap) {
            uint16_t *first_row = stride < 0 ? memory + 2 * gap : memory;
            memory += width;
            softmax_of_zeros(ROWS, width, stride, first_row);
            tks_topk_args args = topk_args(first_row, TKS_BF16, ROWS, width, 1);
            args.logits_stride = stride;
            args.indices = indices;
            RUN(topk, &args);
            int32_t best[ROWS];
            device_read(best, indices, sizeof best);
            EXPECT(best[0] == 0 && best[1] == 0 && best[2] == 7);
        }
    return true;
}

static void scores_of_last_row(const uint16_t *logits, int64_t rows, int64_t vocab,
                               int64_t stride) {
    const int64_t last = rows - 1;
    int32_t *integers = device_zeros((size_t)rows * sizeof *integers);
    float *floats = device_zeros((size_t)rows * sizeof *floats);

    tks_logprobs_args scored = logprobs_args(logits, TKS_BF16, rows, vocab);
    scored.logits_stride = stride;
    scored.targets = device_zeros((size_t)rows * sizeof(int32_t));
    scored.ranks = integers;
    RUN(logprobs, &scored);
    EXPECT(HOLDS(integers + last - 1, int32_t, 1, 2));

    tks_compare_args compared = compare_args(logits, logits + last * stride, TKS_BF16, rows, vocab);
    compared.base_stride = stride;
    compared.other_stride = -stride;
    compared.kl = floats;
    RUN(compare, &compared);
    EXPECT_NEAR(device_value(floats, 0, TKS_F32), 100 - log((double)vocab) - 100 / (double)vocab);
    EXPECT_NEAR(device_value(floats, last, TKS_F32), log((double)vocab));
}

/* All logits are 0, but for token 7 of the last row. */
static void last_row_differs(uint16_t *logits, int64_t rows, int64_t vocab, int64_t stride) {
    const uint16_t bf16_hundred = 0x42c8;
    const int64_t last = rows - 1;
    device_write(logits + last * stride + 7, &bf16_hundred, sizeof bf16_hundred);
    int32_t *integers = device_zeros((size_t)rows * sizeof *integers);
    if (HAS(logprobs) && HAS(compare)) scores_of_last_row(logits, rows, vocab, stride);

    tks_sample_args sampled = sample_args(logits, TKS_BF16, rows, vocab);
    sampled.logits_stride = stride;
    sampled.temperature = 0;
    sampled.tokens = integers;
    RUN(sample, &sampled);
    EXPECT(HOLDS(integers + last - 1, int32_t, 0, 7));
}

/* One word of each far row serves as its mask, its bias's token and its history. */
static void far_adjustments(int32_t *words, int64_t stride) {
    device_write(words, &(int32_t){6}, sizeof *words);
    device_write(words + stride, &(int32_t){3}, sizeof *words);
    tks_sample_args plain = sample_args(ON_DEVICE(float, 0, 1, 2, 4, 0, 0, 4), TKS_F32, 2, 7);
    plain.logits_stride = 0;
    plain.temperature = 0;
    plain.tokens = device_zeros(2 * sizeof(int32_t));
    plain.mask_stride = plain.history_stride = plain.bias_stride = stride;

    tks_sample_args args = plain;
    args.mask = (const uint32_t *)words;
    RUN(sample, &args);
    EXPECT(HOLDS(args.tokens, int32_t, 2, 1));
    args = plain;
    args.history = words;
    args.history_capacity = 1;
    args.presence_penalty = 1;
    RUN(sample, &args);
    EXPECT(HOLDS(args.tokens, int32_t, 3, 6));
    args = plain;
    args.bias_tokens = words;
    args.bias_values = (float *)words + 1;
    args.bias_count = 1;
    device_write(words + 1, &(float){1}, sizeof(float));
    device_write(words + stride + 1, &(float){-1}, sizeof(float));
    RUN(sample, &args);
    EXPECT(HOLDS(args.tokens, int32_t, 6, 6));
}

/* Rows that lie far apart, and on a GPU also dense ones, which a CPU would take too long over. */
bool test_huge_sampling(void) {
    enum { ROWS = 15408, VOCAB = 151936 };
    const int64_t gap = (INT64_C(1) << 31) + 3;
    uint16_t *memory = device_sparse_zeros((size_t)(2 * gap + VOCAB) * sizeof *memory, 0);
    if (!memory) return false;
    last_row_differs(memory, 3, VOCAB, gap);
    if (!on_cpu()) last_row_differs(memory, ROWS, VOCAB, VOCAB);
    far_adjustments((int32_t *)memory, gap);
    return true;
}
