/* Inputs of the kinds that have broken other libraries' kernels. The answers do not come from the
 * reference, so they hold it to account too. */
#include "testing.h"

enum { MAX_RESULTS = 2048, MAX_ROWS = 300, MAX_WIDTH = 151936 };

static float row[MAX_WIDTH];

static struct {
    int32_t indices[MAX_RESULTS];
    float probs[MAX_RESULTS], lse[MAX_ROWS];
} best;

static void find_best(tks_topk_args args) {
    args.indices = device_zeros(sizeof best.indices);
    args.probs = device_zeros(sizeof best.probs);
    args.lse = device_zeros(sizeof best.lse);
    RUN(topk, &args);
    device_read(best.indices, args.indices, sizeof best.indices);
    device_read(best.probs, args.probs, sizeof best.probs);
    device_read(best.lse, args.lse, sizeof best.lse);
    release_memory();
}

static void topk_of(const float *logits, tks_type type, int64_t rows, int64_t vocab, int64_t k) {
    find_best(topk_args(device_values(logits, rows * vocab, type), type, rows, vocab, k));
}

static const void *softmax_of(const float *logits, tks_type type, int64_t rows, int64_t width) {
    const tks_softmax_args args =
        softmax_args(device_values(logits, rows * width, type),
                     device_zeros((size_t)(rows * width) * sizeof(float)), type, rows, width);
    RUN(softmax, &args);
    return args.output;
}

static void fill_row(int64_t width, float value) {
    for (int64_t i = 0; i < width; i++) row[i] = value;
}

static void one_to_eight(float offset) {
    static const double expected[] = {5.766128e-4, 1.567396e-3, 4.260624e-3, 1.158158e-2,
                                      3.148199e-2, 8.557692e-2, 0.2326222,   0.6323327};
    for (int i = 0; i < 8; i++) row[i] = offset + (float)(i + 1);
    const void *output = softmax_of(row, TKS_F32, 1, 8);
    for (int i = 0; i < 8; i++) EXPECT_NEAR(device_value(output, i, TKS_F32), expected[i]);
    topk_of(row, TKS_F32, 1, 8, 8);
    for (int i = 0; i < 8; i++) {
        EXPECT(best.indices[i] == 7 - i);
        EXPECT_NEAR(best.probs[i], expected[7 - i]);
    }
    EXPECT_NEAR(best.lse[0], offset + 8.4583396);
}

static void small_terms_are_not_lost(tks_type type, int32_t place) {
    fill_row(151936, -17);
    row[place] = 0;
    if (type == TKS_F32)
        EXPECT_NEAR(device_value(softmax_of(row, type, 1, 151936), place, type), 0.993749);
    topk_of(row, type, 1, 151936, 1);
    EXPECT(best.indices[0] == place);
    EXPECT_NEAR(best.probs[0], 0.993749);
}

static void all_masked_but_one(tks_type type) {
    fill_row(100000, -INFINITY);
    row[50000] = 10;
    const void *output = softmax_of(row, type, 1, 100000);
    EXPECT(device_value(output, 0, type) == 0 && device_value(output, 99999, type) == 0);
    EXPECT_NEAR(device_value(output, 50000, type), 1);
    topk_of(row, type, 1, 100000, 1);
    EXPECT(best.indices[0] == 50000);
    EXPECT_NEAR(best.probs[0], 1);
    EXPECT_NEAR(best.lse[0], 10);
}

static void fewer_finite_than_k(tks_type type) {
    topk_of((const float[]){-INFINITY, 2, -INFINITY, 1}, type, 1, 4, 3);
    EXPECT(best.indices[0] == 1 && best.indices[1] == 3 && best.indices[2] == 0);
    EXPECT(best.probs[2] == 0);
}

static void nan_stays_in_its_row(tks_type type) {
    const float logits[] = {NAN, NAN, 0, 1};
    const void *output = softmax_of(logits, type, 2, 2);
    EXPECT(isnan(device_value(output, 0, type)) && isnan(device_value(output, 1, type)));
    EXPECT(fabs(device_value(output, 3, type) - 0.731059) < 0x1p-8);
    topk_of(logits, type, 2, 2, 2);
    EXPECT(best.indices[0] == 0 && best.indices[1] == 1);
    EXPECT(isnan(best.probs[0]) && isnan(best.probs[1]) && isnan(best.lse[0]));
    EXPECT(best.indices[2] == 1 && best.indices[3] == 0);
    EXPECT_NEAR(best.probs[2], 0.731059);
    EXPECT_NEAR(best.probs[3], 0.268941);
}

/* Arm's maximum passes over a quiet NaN, but not over one that signals. */
static void signalling_nan_ranks_last(tks_type type) {
    enum { WIDTH = 5000, BEST = 1024 };
    const uint32_t single = 0x7f800001;
    const uint16_t half = type == TKS_F16 ? 0x7c01 : 0x7f81;
    const size_t bytes = tks_type_size(type);
    for (int i = 0; i < WIDTH; i++) row[i] = i == BEST ? 2 : i == 0 ? 1 : 0;
    char *logits = device_values(row, WIDTH, type);
    for (size_t i = BEST + 1; i < BEST + 32; i++)
        device_write(logits + i * bytes, type == TKS_F32 ? (const void *)&single : &half, bytes);
    find_best(topk_args(logits, type, 1, WIDTH, 1));
    EXPECT(best.indices[0] == BEST && isnan(best.lse[0]));
}

static void only_masks_and_infinity(tks_type type) {
    topk_of((const float[]){-INFINITY, -INFINITY, 0, INFINITY}, type, 2, 2, 2);
    EXPECT(best.indices[0] == 0 && best.indices[1] == 1);
    EXPECT(best.probs[0] == 0 && best.probs[1] == 0 && best.lse[0] == -INFINITY);
    EXPECT(best.indices[2] == 1 && isnan(best.probs[3]) && isnan(best.lse[1]));
}

static void signed_zeros_tie(tks_type type) {
    topk_of((const float[]){-0.0f, 0.0f, -0.0f}, type, 1, 3, 3);
    EXPECT(best.indices[0] == 0 && best.indices[1] == 1 && best.indices[2] == 2);
}

static void last_bit_beats_index(tks_type type) {
    fill_row(65535, 1);
    row[65535] = 1.0078125f;
    topk_of(row, type, 1, 65536, 2);
    EXPECT(best.indices[0] == 65535 && best.indices[1] == 0);
}

static void ties_ignore_the_batch(tks_type type) {
    for (int i = 0; i < 4 * MAX_ROWS; i++) row[i] = i % 4 ? 2 : 3;
    tks_topk_args args = topk_args(device_values(row, 4 * MAX_ROWS, type), type, 1, 4, 2);
    args.indices = device_zeros(sizeof best.indices);
    for (; args.rows <= MAX_ROWS; args.rows++) {
        memset(best.indices, 0xff, sizeof best.indices);
        device_write(args.indices, best.indices, sizeof best.indices);
        RUN(topk, &args);
        device_read(best.indices, args.indices, sizeof best.indices);
        for (int i = 0; i < 2 * args.rows; i++) EXPECT(best.indices[i] == i % 2);
    }
}

static void padding_is_not_read(tks_type type) {
    const float logits[] = {1, 2, 3, 99, 6, 5, 4, 99};
    tks_topk_args args = topk_args(device_values(logits, 8, type), type, 2, 3, 1);
    args.logits_stride = 4;
    find_best(args);
    EXPECT(best.indices[0] == 2 && best.indices[1] == 0);
}

/* The best rise in steps of 1/2, which every type holds exactly. */
static void best_in_one_place(tks_type type, int32_t stride, int32_t k) {
    const int32_t first = 1001;
    for (int i = 0; i < MAX_WIDTH; i++) row[i] = (float)(i % 7);
    for (int i = 0; i < k; i++) row[first + i * stride] = 8 + (float)i / 2;
    topk_of(row, type, 1, MAX_WIDTH, k);
    for (int i = 0; i < k; i++) EXPECT(best.indices[i] == first + (k - 1 - i) * stride);
}

/* Probabilities 1/2, 1/4, 1/8 and 1/8 at temperature 2. */
static void options(void) {
    const float logits[] = {2 * logf(2), 0, 2 * logf(4), 0};
    tks_topk_args args = topk_args(device_values(logits, 4, TKS_F32), TKS_F32, 1, 4, 2);
    args.temperature = 2;
    args.log = args.renormalize = 1;
    args.indices = device_zeros(2 * sizeof(int32_t));
    float *outputs = device_zeros(6 * sizeof(float));
    args.probs = outputs;
    args.values = outputs + 2;
    args.row_max = outputs + 4;
    args.row_sum = outputs + 5;
    RUN(topk, &args);
    const double expected[] = {log(2.0 / 3), log(1.0 / 3), logits[2], logits[0], logits[2], 2};
    for (int i = 0; i < 6; i++) EXPECT_NEAR(device_value(outputs, i, TKS_F32), expected[i]);

    tks_softmax_args shortened = softmax_args(args.logits, outputs, TKS_F32, 1, 4);
    shortened.temperatures = device_copy(&args.temperature, sizeof(float));
    shortened.lengths = device_copy(&(int32_t){3}, sizeof(int32_t));
    RUN(softmax, &shortened);
    const double sevenths[] = {2, 1, 4, 0};
    for (int i = 0; i < 4; i++) EXPECT_NEAR(device_value(outputs, i, TKS_F32), sevenths[i] / 7);
}

bool test_cases(void) {
    one_to_eight(0);
    one_to_eight(10000);
    one_to_eight(-10000);
    options();
    for (int i = 0; i < COUNT_OF(all_types); i++) {
        const tks_type type = all_types[i];
        small_terms_are_not_lost(type, 0);
        small_terms_are_not_lost(type, 151935);
        all_masked_but_one(type);
        fewer_finite_than_k(type);
        nan_stays_in_its_row(type);
        signalling_nan_ranks_last(type);
        only_masks_and_infinity(type);
        signed_zeros_tie(type);
        last_bit_beats_index(type);
        ties_ignore_the_batch(type);
        padding_is_not_read(type);
        for (int32_t k = 8; k <= 200; k *= 5) {
            best_in_one_place(type, 1, k);
            best_in_one_place(type, 256, k);
        }
    }
    return true;
}
