/* Quantizing, packed weights, the product and the expert layer past 2^31 elements. */
#include "check/blocks.h"
#include "testing.h"

/* Three tokens that lie far apart go through every operation. Token i holds 127 * 2^i. */
bool test_huge_tokens(void) {
    enum { TOKENS = 3, WIDTH = 32, PLACES = 6 };
    const int64_t gap = (INT64_C(1) << 31) + 3;
    uint16_t *memory = device_sparse_zeros((size_t)(2 * gap + PLACES * WIDTH) * sizeof *memory, 0);
    if (!memory) return false;
    uint16_t *x = memory, *blocks = x + WIDTH, *restored = blocks + WIDTH, *y = restored + WIDTH;
    unsigned char rows[TOKENS][34];
    for (int i = 0; i < TOKENS; i++) {
        memset(rows[i], 127, sizeof rows[i]);
        memcpy(rows[i], &(uint16_t){0x3c00 + 0x400 * i}, 2);
    }
    const tks_weights *weights = device_weights(rows, TKS_Q8_0, TOKENS, WIDTH);

    tks_unpack_args unpacked = unpack_args(weights, x, TKS_BF16, TOKENS);
    unpacked.output_stride = gap;
    RUN(unpack, &unpacked);
    tks_quantize_args quantized = quantize_args(x, blocks, TKS_Q8_0, TOKENS, WIDTH);
    quantized.input_type = TKS_BF16;
    quantized.input_stride = gap;
    quantized.output_stride = 2 * gap;
    RUN(quantize, &quantized);
    tks_dequantize_args widened = dequantize_args(blocks, restored, TKS_Q8_0, TOKENS, WIDTH);
    widened.output_type = TKS_BF16;
    widened.input_stride = 2 * gap;
    widened.output_stride = gap;
    if (HAS(dequantize)) RUN(dequantize, &widened);
    tks_embed_args gathered = embed_args(weights, ON_DEVICE(int32_t, 0, 1, 2), y, TOKENS);
    gathered.output_type = TKS_BF16;
    gathered.output_stride = gap;
    gathered.scale = 4096;
    RUN(embed, &gathered);

    tks_matvec_args product = matvec_args(weights, restored, y, TOKENS);
    product.x_type = product.y_type = TKS_BF16;
    product.x_stride = product.y_stride = product.residual_stride = gap;
    product.residual = y;
    if (!HAS(dequantize)) product.x = blocks, product.x_type = TKS_Q8_0, product.x_stride = 2 * gap;
    RUN(matvec, &product);
    /* 127 * 127 * 32 + 127 * 4096, rounded to bf16. */
    for (int i = 0; i < TOKENS; i++)
        EXPECT(device_value(y + i * gap, 0, TKS_BF16) == (float)(253 * 4096 << i));
    return true;
}

/* Token i chooses expert i, whose three matrices are the number i + 1. Each operand's last row
 * starts past 2^31 of its elements. */
bool test_huge_experts(void) {
    enum { TOKENS = 3, IDS = 0, WEIGHTS = 2, LOGITS = 4, X = 8, Y = 9, SUM = 10, PLACES = 12 };
    const int64_t gap = (INT64_C(1) << 31) + 2;
    uint16_t *memory = device_sparse_zeros((size_t)(2 * gap + PLACES) * sizeof *memory, 0);
    if (!memory) return false;
    const uint16_t bf16_32 = 0x4200;
    for (int32_t i = 0; i < TOKENS; i++) {
        device_write(memory + i * gap + IDS, &i, sizeof i);
        device_write(memory + i * gap + WEIGHTS, &(float){(float)i + 1}, sizeof(float));
        device_write(memory + i * gap + LOGITS + i, &bf16_32, sizeof bf16_32);
        device_write(memory + i * gap + X, &bf16_32, sizeof bf16_32);
    }
    tks_route_args route = route_args(memory + LOGITS, TKS_BF16, TOKENS, TOKENS, 1);
    route.logits_stride = gap;
    route.indices = device_zeros(TOKENS * sizeof(int32_t));
    route.weights = device_zeros(TOKENS * sizeof(float));
    RUN(route, &route);
    EXPECT(HOLDS(route.indices, int32_t, 0, 1, 2));

    const tks_weights *stack = device_stack((float[]){1, 2, 3}, TKS_F32, TOKENS, 1, 1);
    tks_experts_args layer = experts_args(stack, stack, stack, TOKENS, 1);
    layer.x = memory + X, layer.y = memory + Y, layer.x_type = layer.y_type = TKS_BF16;
    layer.indices = memory + IDS, layer.weights = (float *)(memory + WEIGHTS);
    layer.x_stride = layer.y_stride = gap, layer.indices_stride = layer.weights_stride = gap / 2;
    if (HAS(experts)) RUN(experts, &layer);
    static const uint16_t bf16_outputs[TOKENS] = {0x4480, 0x4680, 0x47a2};
    for (int i = 0; i < TOKENS && !HAS(experts); i++)
        device_write(memory + i * gap + Y, &bf16_outputs[i], sizeof *bf16_outputs);

    tks_combine_args sum = combine_args(layer.y, layer.weights, memory + SUM, TOKENS, 1, 1);
    sum.shared = sum.residual = layer.y, sum.shared_gate = layer.x, sum.indices = layer.indices;
    sum.outputs_type = sum.y_type = sum.shared_type = sum.shared_gate_type = TKS_BF16;
    sum.outputs_stride = sum.y_stride = sum.residual_stride = gap;
    sum.shared_stride = sum.shared_gate_stride = gap;
    sum.indices_stride = sum.weights_stride = gap / 2;
    RUN(combine, &sum);
    /* The layer gives 1024 (i + 1)^4, and the sum i + 3 times that; bf16 rounds 405 to 404. */
    static const float expected[TOKENS] = {3, 64, 404};
    for (int i = 0; i < TOKENS; i++)
        EXPECT(device_value(sum.y, i * gap, TKS_BF16) == 1024 * expected[i]);
    return true;
}

/* All weights are zero but the last block's, which are 1. */
static bool last_block_differs(tks_type type, int code, int64_t experts, int64_t rows) {
    enum { WIDTH = 4096 };
    const size_t bytes = (size_t)(experts * rows) * blocks_bytes(type, WIDTH);
    char *source = device_sparse_zeros(bytes, bytes);
    if (!source) return false;
    unsigned char block[64] = {0x00, 0x3c};
    memset(block + 2, code, sizeof block - 2);
    device_write(source + bytes - tks_block_bytes(type), block, tks_block_bytes(type));
    char *on_host = target_packs_from_device(&on) ? NULL : must_allocate(bytes, 1);
    if (on_host) device_read(on_host, source, bytes);
    const tks_weights *weights =
        device_stack(on_host ? on_host : source, type, experts, rows, WIDTH);
    free(on_host);

    static float x[WIDTH];
    x[WIDTH - 1] = 127;
    tks_matvec_args product = matvec_args(weights, device_copy(x, sizeof x),
                                          device_zeros((size_t)rows * sizeof(float)), 1);
    product.expert = experts - 1;
    RUN(matvec, &product);
    EXPECT(device_value(product.y, rows - 1, TKS_F32) == 127);
    EXPECT(device_value(product.y, rows - 2, TKS_F32) == 0);
    tks_unpack_args unpacked = unpack_args(weights, device_zeros(sizeof x), TKS_F32, 1);
    unpacked.first_row = rows - 1;
    unpacked.expert = experts - 1;
    RUN(unpack, &unpacked);
    EXPECT(device_value(unpacked.output, WIDTH - 1, TKS_F32) == 1);
    if (experts == 1) {
        const tks_embed_args gathered =
            embed_args(weights, ON_DEVICE(int32_t, (int32_t)rows - 1), device_zeros(sizeof x), 1);
        RUN(embed, &gathered);
        EXPECT(device_value(gathered.output, WIDTH - 1, TKS_F32) == 1);
    } else if (HAS(experts)) {
        tks_experts_args layer = experts_args(weights, weights, weights, 1, 2);
        layer.x = product.x, layer.y = product.y;
        layer.indices = ON_DEVICE(int32_t, 0, (int32_t)experts - 1);
        layer.weights = ON_DEVICE(float, 1, 1);
        RUN(experts, &layer);
        EXPECT_NEAR(device_value(layer.y, rows - 1, TKS_F32), 127 * 127);
    }
    release_memory();
    return true;
}

/* On a GPU also past 2^32 bytes, in one matrix and in a stack. */
bool test_huge_weights(void) {
    if (!last_block_differs(TKS_Q2_0, 0xaa, 1, (1 << 19) + 17)) return false;
    if (on_cpu()) return true;
    last_block_differs(TKS_Q8_0, 1, 1, (1 << 20) + 17);
    last_block_differs(TKS_Q8_0, 1, 257, 4096);
    return true;
}
