/* Quantized inputs of the kinds that have broken other libraries' kernels. The answers do not come
 * from the reference, so they hold it to account too. */
#include "check/blocks.h"
#include "testing.h"

enum { BLOCK = 32, Q8_0_BYTES = 34 };

static const uint16_t f16_one = 0x3c00;
static const tks_activation paths[] = {TKS_ACTIVATION_Q8_0, TKS_ACTIVATION_FLOAT};

static float *constants(int64_t count, float value) {
    float *values = must_allocate((size_t)count, sizeof *values);
    for (int64_t i = 0; i < count; i++) values[i] = value;
    float *address = device_copy(values, (size_t)count * sizeof *values);
    free(values);
    return address;
}

static void *quantized(const float *values, int64_t width, tks_type type) {
    const tks_quantize_args args =
        quantize_args(device_values(values, width, TKS_F32),
                      device_zeros(blocks_bytes(type, width)), type, 1, width);
    RUN(quantize, &args);
    return args.output;
}

static void ties_round_away_from_zero(void) {
    const int8_t expected[Q8_0_BYTES] = {0x00, 0x3c, 127, 1, 3, -1};
    const float values[BLOCK] = {127, 0.5f, 2.5f, -0.5f};
    EXPECT(device_holds(quantized(values, BLOCK, TKS_Q8_0), expected, sizeof expected));
}

/* One block, with an f16 scale, perhaps a minimum, and equal code bytes, times a constant. */
static void one_block(tks_type type, uint16_t scale, uint16_t minimum, int code, float x,
                      double expected) {
    if (!has_weight_type(type)) return;
    unsigned char block[Q8_0_BYTES];
    memset(block, code, sizeof block);
    memcpy(block, (uint16_t[]){scale, minimum}, type == TKS_Q4_1 ? 4 : 2);
    tks_matvec_args args =
        matvec_args(device_weights(block, type, 1, BLOCK), constants(BLOCK, x), constants(1, 0), 1);
    for (int i = 0; i < COUNT_OF(paths); i++) {
        args.activation = paths[i];
        RUN(matvec, &args);
        EXPECT_NEAR(device_value(args.y, 0, TKS_F32), expected);
    }
}

/* No quantizer makes -128, but blocks may hold it, and two of its squares overflow 16 bits. */
static void lowest_codes(void) {
    unsigned char block[Q8_0_BYTES] = {0x00, 0x3c};
    memset(block + 2, 0x80, BLOCK);
    tks_matvec_args args = matvec_args(device_weights(block, TKS_Q8_0, 1, BLOCK),
                                       device_copy(block, sizeof block), constants(1, 0), 1);
    args.x_type = TKS_Q8_0;
    RUN(matvec, &args);
    EXPECT(device_value(args.y, 0, TKS_F32) == BLOCK * 128 * 128);
}

/* The second of three tokens has the value in its second block. */
static void spoils_one_token(float value) {
    enum { ROWS = 20, WIDTH = 3 * BLOCK };
    float x[3][WIDTH];
    for (int i = 0; i < 3 * WIDTH; i++) x[i / WIDTH][i % WIDTH] = 127;
    x[1][BLOCK + 5] = value;
    const unsigned char spoiled[Q8_0_BYTES] = {0x00, 0x7e};
    const char *blocks = quantized(x[1], WIDTH, TKS_Q8_0);
    EXPECT(device_holds(blocks + Q8_0_BYTES, spoiled, sizeof spoiled));
    EXPECT(HOLDS(blocks + 2 * Q8_0_BYTES, uint8_t, 0x00, 0x3c, 127));

    /* The first row's weights are 0, which must not hide it. */
    unsigned char weights[ROWS][3][Q8_0_BYTES] = {0};
    for (int i = 3; i < 3 * ROWS; i++) memcpy(weights[i / 3][i % 3], (uint8_t[]){0x00, 0x3c, 1}, 3);
    const tks_matvec_args args = matvec_args(device_weights(weights, TKS_Q8_0, ROWS, WIDTH),
                                             device_copy(x, sizeof x), constants(3 * ROWS, 0), 3);
    RUN(matvec, &args);
    float y[3][ROWS];
    device_read(y, args.y, sizeof y);
    for (int row = 0; row < ROWS; row++)
        EXPECT(isnan(y[1][row]) && y[0][row] == (row ? 381 : 0) && y[2][row] == y[0][row]);
}

static void two_bit_codes(void) {
    enum { WIDTH = 64 };
    unsigned char block[2 + WIDTH / 4] = {0x00, 0x3c};
    memset(block + 2, 0xe4, WIDTH / 4);
    float expected[WIDTH];
    for (int i = 0; i < WIDTH; i++) expected[i] = (float)(i % 4 - 1);
    const tks_dequantize_args args =
        dequantize_args(device_copy(block, sizeof block), constants(WIDTH, 9), TKS_Q2_0, 1, WIDTH);
    if (HAS(dequantize)) {
        RUN(dequantize, &args);
        EXPECT(device_holds(args.output, expected, sizeof expected));
    }

    tks_weights_args planes = weights_args(block + 2, TKS_Q2_0, 1, WIDTH);
    planes.scales = &(float){1};
    const tks_weights *both[] = {device_weights(block, TKS_Q2_0, 1, WIDTH), device_packed(&planes)};
    for (int i = 0; i < COUNT_OF(both); i++) {
        const tks_unpack_args unpacked = unpack_args(both[i], constants(WIDTH, 9), TKS_F32, 1);
        RUN(unpack, &unpacked);
        for (int j = 0; j < WIDTH; j++)
            EXPECT(device_value(unpacked.output, j, TKS_F32) == expected[j]);
    }
}

/* More rows than a grid's 65535 blocks, and one more than whole tiles. */
static void many_rows_of_ones(tks_type type, int code) {
    enum { ROWS = 65537, WIDTH = 320, GUARD = 64 };
    const size_t bytes = ROWS * blocks_bytes(type, WIDTH);
    unsigned char *blocks = memset(must_allocate(bytes, 1), code, bytes);
    for (size_t at = 0; at < bytes; at += tks_block_bytes(type))
        memcpy(blocks + at, &f16_one, sizeof f16_one);
    float *guarded = constants(ROWS + 2 * GUARD, -7);
    const tks_matvec_args args = matvec_args(device_weights(blocks, type, ROWS, WIDTH),
                                             constants(WIDTH, 127), guarded + GUARD, 1);
    RUN(matvec, &args);
    static float y[ROWS + 2 * GUARD];
    device_read(y, guarded, sizeof y);
    for (int i = 0; i < COUNT_OF(y); i++)
        EXPECT(y[i] == (i >= GUARD && i < GUARD + ROWS ? 40640 : -7));
    free(blocks);
}

static void alone_and_among_others(tks_type type, tks_activation path) {
    enum { ROWS = 19, WIDTH = 768, TOKENS = 16 };
    random_state random = {(uint64_t)type};
    void *blocks = must_allocate(ROWS, blocks_bytes(type, WIDTH));
    blocks_fill(blocks, type, ROWS * WIDTH, SCALES_ORDINARY, &random);
    float *values = random_logits(TOKENS * WIDTH, 3), alone[ROWS];
    const float *last =
        (float *)device_values(values, TOKENS * WIDTH, TKS_F32) + (TOKENS - 1) * WIDTH;
    float *y = constants(TOKENS * ROWS, NAN);
    tks_matvec_args args = matvec_args(device_weights(blocks, type, ROWS, WIDTH), last, y, 1);
    args.activation = path;
    RUN(matvec, &args);
    device_read(alone, y, sizeof alone);
    EXPECT(isnormal(alone[ROWS - 1]));
    for (args.tokens = 2; args.tokens <= TOKENS; args.tokens++) {
        args.x = last - (args.tokens - 1) * WIDTH;
        RUN(matvec, &args);
        EXPECT(device_holds(y + (args.tokens - 1) * ROWS, alone, sizeof alone));
    }
    if (path == TKS_ACTIVATION_Q8_0 && is_block_type(type)) {
        args = matvec_args(args.weights, quantized(values + (TOKENS - 1) * WIDTH, WIDTH, TKS_Q8_0),
                           y, 1);
        args.x_type = TKS_Q8_0;
        RUN(matvec, &args);
        EXPECT(device_holds(y, alone, sizeof alone));
    }
    free(blocks);
    free(values);
    release_memory();
}

/* Up is 3 + 1 and the gate 2 - 1, so y is 4 f(1) + 10. */
static void epilogue(tks_gate_function function, double at_one) {
    tks_matvec_args args = matvec_args(device_weights((float[]){1, 1}, TKS_F32, 1, 2),
                                       ON_DEVICE(float, 1, 2), ON_DEVICE(float, 10), 1);
    args.gate = device_weights((float[]){0, 1}, TKS_F32, 1, 2);
    args.gate_function = function;
    args.bias = ON_DEVICE(float, 1);
    args.gate_bias = ON_DEVICE(float, -1);
    args.residual = args.y;
    RUN(matvec, &args);
    EXPECT_NEAR(device_value(args.y, 0, TKS_F32), 4 * at_one + 10);
}

/* A workspace that was sized for one product serves every smaller one, of any type and path. */
static void workspace_covers_smaller(void) {
    static const int64_t widths[] = {256, 768, 4352, 16384}, counts[] = {1, 2, 5, 9, 16, 17, 300};
    void *zeros = must_allocate(16384, sizeof(float));
    size_t least[COUNT_OF(widths)][COUNT_OF(counts)],
        most[COUNT_OF(widths)][COUNT_OF(counts)] = {0};
    memset(least, 0xff, sizeof least);
    for (int i = 0; i < COUNT_OF(widths) * WEIGHT_TYPES; i++) {
        if (!has_weight_type(weight_type(i))) continue;
        const int w = i / WEIGHT_TYPES;
        tks_matvec_args args =
            matvec_args(device_weights(zeros, weight_type(i), 1, widths[w]), NULL, NULL, 1);
        for (int j = 0; j < COUNT_OF(counts) * 4; j++) {
            args.tokens = counts[j / 4];
            args.activation = paths[j % 2];
            args.gate = j & 2 ? args.weights : NULL;
            size_t bytes;
            must(tks_matvec_workspace(on.device, &args, &bytes));
            tks_matvec_args early = matvec_args(NULL, NULL, NULL, args.tokens);
            early.width = widths[w];
            size_t early_bytes;
            must(tks_matvec_workspace(on.device, &early, &early_bytes));
            EXPECT(early_bytes == bytes);
            if (bytes < least[w][j / 4]) least[w][j / 4] = bytes;
            if (bytes > most[w][j / 4]) most[w][j / 4] = bytes;
        }
        release_memory();
    }
    for (int w = 0; w < COUNT_OF(widths); w++)
        for (int t = 0; t < COUNT_OF(counts); t++)
            EXPECT(least[w][t] >= most[w][t] && least[w][t] >= most[w - (w > 0)][t] &&
                   least[w][t] >= most[w][t - (t > 0)]);
    free(zeros);
}

bool test_products(void) {
    ties_round_away_from_zero();
    one_block(TKS_Q8_0, 0x0001, 0, 127, 127, 0.0307636);
    one_block(TKS_Q4_1, 0, 0x3c00, 0x5a, 4064, 130048);
    one_block(TKS_IQ4_NL, 0x3c00, 0, 0xff, 127, 459232);
    one_block(TKS_IQ4_NL, 0x3c00, 0, 0x00, -127, 516128);
    one_block(TKS_Q8_0, 0x3c00, 0, 0x80, -127, 520192);
    lowest_codes();
    two_bit_codes();
    release_memory();
    static const float spoilers[] = {NAN, INFINITY, -INFINITY, 1e7f};
    for (int i = 0; i < COUNT_OF(spoilers); i++) spoils_one_token(spoilers[i]);
    epilogue(TKS_GATE_SILU, 0.73105858);
    epilogue(TKS_GATE_GELU_TANH, 0.84119199);
    release_memory();
    many_rows_of_ones(TKS_Q2_0, 0xaa);
    many_rows_of_ones(TKS_Q8_0, 1);
    release_memory();
    for (int i = 0; i < 2 * WEIGHT_TYPES; i++)
        if (has_weight_type(weight_type(i / 2)))
            alone_and_among_others(weight_type(i / 2), paths[i % 2]);
    workspace_covers_smaller();
    return true;
}
