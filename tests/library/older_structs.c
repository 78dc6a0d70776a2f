/* Callers whose header is older, and whose structs are shorter. */
#include "structs.h"

static const float logits[] = {0, 2, 1, 5, 3, 4};

/* Whatever lies past the caller's size would be refused, or crash, if it were read. */
static void shorter_topk(size_t size) {
    SHORTER(topk, size);
    args.logits = device_copy(logits, sizeof logits);
    args.rows = 2;
    args.vocab = 3;
    args.k = 1;
    args.indices = device_zeros(2 * sizeof(int32_t));
    const bool has_probs = size > offsetof(tks_topk_args, probs);
    if (has_probs) args.probs = device_zeros(2 * sizeof(float));
    RUN(topk, &args);
    int32_t best[2];
    device_read(best, args.indices, sizeof best);
    EXPECT(best[0] == 1 && best[1] == 0);
    if (has_probs) EXPECT_NEAR(device_value(args.probs, 1, TKS_F32), 0.66524096);
    release_memory();
}

static void shorter_softmax(size_t size) {
    SHORTER(softmax, size);
    args.input = device_copy(logits, sizeof logits);
    args.output = device_zeros(sizeof logits);
    args.rows = 2;
    args.width = 3;
    RUN(softmax, &args);
    EXPECT_NEAR(device_value(args.output, 3, TKS_F32), 0.66524096);
    release_memory();
}

static void shorter_topk_merge(size_t size) {
    SHORTER(topk_merge, size);
    args.shard_values = args.shard_max = ON_DEVICE(float, 1, 0, 0, 2);
    args.shard_sum = ON_DEVICE(float, 1, 1, 1, 1);
    args.shard_indices = ON_DEVICE(int32_t, 3, 4, 5, 6);
    args.shards = args.rows = 2;
    args.k = 1;
    args.indices = device_zeros(2 * sizeof(int32_t));
    RUN(topk_merge, &args);
    EXPECT(HOLDS(args.indices, int32_t, 3, 6));
    release_memory();
}

static void shorter_sample(size_t size) {
    SHORTER(sample, size);
    args.logits = device_copy(logits, sizeof logits);
    args.rows = 2;
    args.vocab = 3;
    args.temperature = 0;
    args.tokens = device_zeros(2 * sizeof(int32_t));
    RUN(sample, &args);
    EXPECT(HOLDS(args.tokens, int32_t, 1, 0));
    release_memory();
}

static void shorter_logprobs(size_t size) {
    SHORTER(logprobs, size);
    args.logits = device_copy(logits, sizeof logits);
    args.targets = ON_DEVICE(int32_t, 2, 0);
    args.rows = 2;
    args.vocab = 3;
    args.logprobs = device_zeros(2 * sizeof(float));
    RUN(logprobs, &args);
    EXPECT_NEAR(device_value(args.logprobs, 1, TKS_F32), log(0.66524096));
    release_memory();
}

static void shorter_compare(size_t size) {
    SHORTER(compare, size);
    args.base = device_copy(logits, sizeof logits);
    args.other = ON_DEVICE(float, 0, 2, 1, 0, 0, -INFINITY);
    args.rows = 2;
    args.vocab = 3;
    args.kl = device_zeros(2 * sizeof(float));
    RUN(compare, &args);
    EXPECT(HOLDS(args.kl, float, 0, INFINITY));
    release_memory();
}

static void shorter_quantize(size_t size) {
    SHORTER(quantize, size);
    args.input = ON_DEVICE(float, 127, -2, [31] = 0);
    args.output = device_zeros(34);
    args.width = 32;
    RUN(quantize, &args);
    EXPECT(HOLDS(args.output, int8_t, 0x00, 0x3c, 127, -2));
    release_memory();
}

static void shorter_dequantize(size_t size) {
    SHORTER(dequantize, size);
    args.input = ON_DEVICE(int8_t, 0x00, 0x3c, 127, -2, [33] = 0);
    args.output = device_zeros(32 * sizeof(float));
    args.width = 32;
    RUN(dequantize, &args);
    EXPECT(HOLDS(args.output, float, 127, -2));
    release_memory();
}

static void shorter_weights(size_t size) {
    SHORTER(weights, size);
    args.blocks = logits;
    args.rows = 2;
    args.width = 3;
    tks_weights_info info;
    memset(&info, GARBAGE, sizeof info);
    const size_t known = offsetof(tks_weights_info, bytes);
    EXPECT(tks_weights_get_info(device_packed(&args), &info, known) == TKS_OK);
    EXPECT(info.size == known && info.rows == 2 && info.width == 3 && info.experts == 1);
    EXPECT(is_garbage_from(&info, known, sizeof info));
    release_memory();
}

static void shorter_embed(size_t size) {
    SHORTER(embed, size);
    args.weights = device_weights(logits, TKS_F32, 2, 3);
    args.ids = ON_DEVICE(int32_t, 1);
    args.output = device_zeros(sizeof logits);
    RUN(embed, &args);
    EXPECT(HOLDS(args.output, float, 5, 3, 4, 0));
    release_memory();
}

static void shorter_unpack(size_t size) {
    SHORTER(unpack, size);
    args.weights = device_weights(logits, TKS_F32, 2, 3);
    args.output = device_zeros(sizeof logits);
    RUN(unpack, &args);
    EXPECT(HOLDS(args.output, float, 0, 2, 1, 0));
    release_memory();
}

static void shorter_matvec(size_t size) {
    SHORTER(matvec, size);
    args.weights = device_weights(logits, TKS_F32, 2, 3);
    args.x = ON_DEVICE(float, 1, 2, 4);
    args.y = device_zeros(sizeof logits);
    RUN(matvec, &args);
    EXPECT(HOLDS(args.y, float, 8, 27, 0));
    release_memory();
}

static void shorter_route(size_t size) {
    SHORTER(route, size);
    args.logits = device_copy(logits, sizeof logits);
    args.indices = device_zeros(2 * sizeof(int32_t));
    args.weights = device_zeros(2 * sizeof(float));
    args.experts = 6;
    args.k = 2;
    RUN(route, &args);
    EXPECT(HOLDS(args.indices, int32_t, 3, 5));
    EXPECT_NEAR(device_value(args.weights, 0, TKS_F32), 0.73105858);
    release_memory();
}

static void shorter_combine(size_t size) {
    SHORTER(combine, size);
    args.outputs = device_copy(logits, sizeof logits);
    args.weights = ON_DEVICE(float, 1, 2);
    args.y = device_zeros(sizeof logits);
    args.width = 3;
    args.k = 2;
    RUN(combine, &args);
    EXPECT(HOLDS(args.y, float, 10, 8, 9, 0));
    release_memory();
}

/* Every matrix of the chosen expert is the number 2. */
static void shorter_experts(size_t size) {
    SHORTER(experts, size);
    args.gate = args.up = args.down = device_stack(logits, TKS_F32, 6, 1, 1);
    args.x = args.weights = ON_DEVICE(float, 16);
    args.indices = ON_DEVICE(int32_t, 1);
    args.y = device_zeros(sizeof logits);
    args.k = 1;
    RUN(experts, &args);
    EXPECT_NEAR(device_value(args.y, 0, TKS_F32), 16 * 2 * 32 * 32);
    release_memory();
}

static void shorter_others(void) {
    tks_exec exec;
    memset(&exec, GARBAGE, sizeof exec);
    tks_exec_init(&exec, offsetof(tks_exec, stream));
    exec.device = on.device;
    EXPECT(tks_synchronize(&exec) == TKS_OK && tks_workspace_reset(&exec) == TKS_OK);

    tks_device_options options;
    memset(&options, GARBAGE, sizeof options);
    tks_device_options_init(&options, offsetof(tks_device_options, threads));
    tks_device *device = NULL;
    EXPECT(tks_device_open(on.info.name, &options, &device) == TKS_OK);
    tks_device_close(device);

    tks_device_info info;
    memset(&info, GARBAGE, sizeof info);
    const size_t size = offsetof(tks_device_info, model);
    EXPECT(tks_device_get_info(on.device, &info, size) == TKS_OK);
    EXPECT(strcmp(info.name, on.info.name) == 0 && is_garbage_from(&info, size, sizeof info));
    tks_device_info newer[2];
    EXPECT(tks_device_get_info(on.device, newer, sizeof newer) == TKS_OK &&
           newer->size == sizeof info);
}

void older_structs(void) {
    EVERY_SIZE(topk, probs);
    if (HAS(topk_merge)) EVERY_SIZE(topk_merge, probs);
    EVERY_SIZE(softmax, type);
    EVERY_SIZE(sample, logprobs);
    if (HAS(logprobs)) EVERY_SIZE(logprobs, ranks);
    if (HAS(compare)) EVERY_SIZE(compare, same_top);
    EVERY_SIZE(quantize, input_type);
    if (HAS(dequantize)) EVERY_SIZE(dequantize, input_type);
    EVERY_SIZE(weights, experts);
    EVERY_SIZE(embed, tokens);
    EVERY_SIZE(unpack, rows);
    EVERY_SIZE(matvec, tokens);
    EVERY_SIZE(route, tokens);
    EVERY_SIZE(combine, tokens);
    if (HAS(experts)) EVERY_SIZE(experts, tokens);
    shorter_others();
}
