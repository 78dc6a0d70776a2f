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
    run_topk(&args);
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
    run_softmax(&args);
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
            run_topk(&args);
            int32_t best[ROWS];
            device_read(best, indices, sizeof best);
            EXPECT(best[0] == 0 && best[1] == 0 && best[2] == 7);
        }
    return true;
}
