/* Every operand flush against a page that cannot be touched, on one side and then the other. That
 * catches a stray read whose value is thrown away, which guard bytes cannot. */
#define _DEFAULT_SOURCE /* MAP_ANONYMOUS */
#include "pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include "check/blocks.h"

enum { OPERANDS = 20, ROOM = 16 << 20, MAX_ROWS = 3 };

static char *rooms[OPERANDS]; /* each lies between two forbidden pages */
static int rooms_taken;
static bool at_end;

void *operand_of(int64_t count, size_t size) {
    char *room = rooms[rooms_taken++];
    return at_end ? room + ROOM - (size_t)count * size : room;
}

float *floats(int64_t count) { return operand_of(count, sizeof(float)); }

int32_t *integers_of(int64_t count, int32_t first, int32_t step) {
    int32_t *each = operand_of(count, sizeof *each);
    for (int32_t i = 0; i < count; i++) each[i] = first + i * step;
    return each;
}

tks_exec exec_with(size_t workspace_bytes) {
    tks_exec exec = on.exec;
    exec.workspace_bytes = workspace_bytes;
    exec.workspace = operand_of((int64_t)(workspace_bytes + 15) / 16, 16);
    must(tks_workspace_reset(&exec));
    return exec;
}

void *values_of(const float *values, int64_t count, tks_type type) {
    void *converted = operand_of(count, tks_type_size(type));
    must(tks_convert(converted, type, values, TKS_F32, count));
    return converted;
}

void *start_with(const float *values, int64_t count, tks_type type) {
    rooms_taken = 0;
    return values_of(values, count, type);
}

float *floats_of(int64_t count, float value) {
    float *each = floats(count);
    for (int64_t i = 0; i < count; i++) each[i] = value;
    return each;
}

/* From `first` down. */
static int32_t *integers_from(int64_t count, int64_t first) {
    int32_t *each = operand_of(count, sizeof *each);
    for (int64_t i = 0; i < count; i++) each[i] = (int32_t)(first - i);
    return each;
}

static void topk(const float *values, tks_type type, int64_t rows, int64_t vocab, int64_t k) {
    tks_topk_args args = topk_args(start_with(values, rows * vocab, type), type, rows, vocab, k);
    args.temperatures = floats_of(rows, 1);
    args.indices = operand_of(rows * k, sizeof(int32_t));
    args.probs = floats(rows * k);
    args.values = floats(rows * k);
    args.lse = floats(rows);
    args.row_max = floats(rows);
    args.row_sum = floats(rows);
    EXPECT_RUNS(topk, &args);
    EXPECT(args.values[(rows - 1) * k] == args.row_max[rows - 1]);
}

/* With `length` below the width, the input's last row ends where its length does. */
static void softmax(const float *values, tks_type type, int64_t rows, int64_t width,
                    int64_t length) {
    const void *input = start_with(values, (rows - 1) * width + length, type);
    tks_softmax_args args =
        softmax_args(input, operand_of(rows * width, tks_type_size(type)), type, rows, width);
    args.temperatures = floats_of(rows, 1);
    int32_t *lengths = operand_of(rows, sizeof *lengths);
    for (int64_t row = 0; row < rows; row++) lengths[row] = (int32_t)length;
    if (length < width) args.lengths = lengths;
    args.log = (int32_t)(width % 2);
    EXPECT_RUNS(softmax, &args);
}

static void adjust(tks_sample_args *args) {
    const int64_t rows = args->rows, words = rows * ((args->vocab + 31) / 32);
    args->mask =
        memset(operand_of(words, sizeof(uint32_t)), 0xfd, (size_t)words * sizeof(uint32_t));
    args->bias_count = 1 + args->vocab % 19;
    args->bias_tokens = integers_from(rows * args->bias_count, args->vocab);
    args->bias_values = floats_of(rows * args->bias_count, 1);
    args->history_capacity = 1 + args->vocab % 37;
    args->history = integers_from(rows * args->history_capacity, args->vocab);
    args->history_lengths = integers_from(rows, 2 * args->history_capacity + rows - 2);
    args->prompt_lengths = integers_from(rows, rows);
    args->repetition_penalties = floats_of(rows, 1.5f);
    args->append_history = 1;
}

static void sample(const float *values, tks_type type, int64_t rows, int64_t vocab, int turn) {
    tks_sample_args args = sample_args(start_with(values, rows * vocab, type), type, rows, vocab);
    args.tokens = integers_from(rows, -1);
    args.logprobs = floats(rows);
    args.valid = operand_of(rows, sizeof(uint8_t));
    args.temperatures = floats_of(rows, 0.9f);
    args.top_ks = turn % 3 == 1 ? integers_from(rows, 5) : NULL;
    args.top_ps = floats_of(rows, turn % 3 == 2 ? 0.9f : 1);
    args.seeds = operand_of(rows, sizeof(uint64_t));
    args.offsets = operand_of(rows, sizeof(uint64_t));
    args.advance_offsets = 1;
    if (turn % 2) adjust(&args);
    EXPECT_RUNS(sample, &args);
    EXPECT(args.valid[rows - 1] == 1 && args.tokens[rows - 1] >= 0);
}

/* The first row's target is just past its end. */
static void logprobs(const float *values, tks_type type, int64_t rows, int64_t vocab) {
    tks_logprobs_args args =
        logprobs_args(start_with(values, rows * vocab, type), type, rows, vocab);
    args.targets = integers_from(rows, vocab);
    args.temperatures = floats_of(rows, 1);
    args.logprobs = floats(rows);
    args.entropies = floats(rows);
    args.ranks = integers_from(rows, -1);
    EXPECT_RUNS(logprobs, &args);
    EXPECT(args.ranks[0] == 0);
}

static void compare(const float *values, tks_type type, tks_type other_type, int64_t rows,
                    int64_t vocab) {
    tks_compare_args args =
        compare_args(start_with(values, rows * vocab, type), NULL, type, rows, vocab);
    args.other = values_of(values + 1, rows * vocab, other_type);
    args.other_type = other_type;
    args.kl = floats_of(rows, -1);
    args.same_top = operand_of(rows, sizeof(uint8_t));
    EXPECT_RUNS(compare, &args);
    EXPECT(args.kl[rows - 1] >= 0);
}

/* The last shard wins every tie, so its list is read to the end. */
static void topk_merge(int64_t shards, int64_t rows, int64_t k) {
    rooms_taken = 0;
    tks_topk_merge_args args = topk_merge_args(shards, rows, k);
    args.shard_values = floats_of(shards * rows * k, 1);
    int32_t *indices = operand_of(shards * rows * k, sizeof *indices);
    for (int64_t i = 0; i < shards * rows * k; i++) indices[i] = (int32_t)(i % k);
    int32_t *starts = integers_from(shards, shards - 1);
    for (int64_t i = 0; i < shards; i++) starts[i] *= (int32_t)k;
    args.shard_indices = indices;
    args.shard_starts = starts;
    args.shard_max = floats_of(shards * rows, 1);
    args.shard_sum = floats_of(shards * rows, (float)k);
    args.indices = integers_from(rows * k, -1);
    args.probs = floats(rows * k);
    EXPECT_RUNS(topk_merge, &args);
    EXPECT(args.indices[rows * k - 1] == k - 1);
}

static void floor_copy(const float *values, int64_t vectors) {
    tks_floor_args args;
    tks_floor_init(&args, sizeof args);
    args.input = start_with(values, 4 * vectors, TKS_F32);
    args.bytes = 16 * vectors;
    EXPECT(tks_floor(&on.exec, &args) == TKS_OK);
    args.output = operand_of(vectors, 16);
    EXPECT(tks_floor(&on.exec, &args) == TKS_OK);
    EXPECT(memcmp(args.output, values, (size_t)args.bytes) == 0);
}

const tks_weights *packed_weights(tks_type type, bool has_planes, int64_t experts, int64_t rows,
                                  int64_t width) {
    tks_weights_args args = weights_args(NULL, type, rows, width);
    args.experts = experts;
    rows *= experts;
    if (has_planes) args.scales = floats_of(rows * width / 64, 0.5f);
    void *blocks = operand_of(rows, has_planes ? (size_t)width / 4 : blocks_bytes(type, width));
    random_state random = {(uint64_t)width};
    if (!has_planes) blocks_fill(blocks, type, rows * width, SCALES_ORDINARY, &random);
    args.blocks = blocks;
    must(tks_weights_bytes(on.device, &args, &args.memory_bytes));
    args.memory =
        operand_of((int64_t)(args.memory_bytes + TKS_WEIGHTS_ALIGNMENT - 1) / TKS_WEIGHTS_ALIGNMENT,
                   TKS_WEIGHTS_ALIGNMENT);
    if (!has_planes) {
        const tks_dequantize_args widened =
            dequantize_args(blocks, floats(rows * width), type, rows, width);
        EXPECT(tks_dequantize(&on.exec, &widened) == TKS_OK);
    }
    return device_packed(&args);
}

static void product(const float *values, const tks_weights *weights, int64_t rows, int64_t width,
                    int turn) {
    static const int64_t counts[] = {1, 3, 5, 17};
    const int64_t tokens = counts[turn / 2 % COUNT_OF(counts)];
    const tks_type type = all_types[turn % 3];
    const void *x = values_of(values, tokens * width, type);
    tks_matvec_args args =
        matvec_args(weights, x, operand_of(tokens * rows, tks_type_size(type)), tokens);
    args.x_type = args.y_type = type;
    args.activation = turn % 2 ? TKS_ACTIVATION_FLOAT : TKS_ACTIVATION_Q8_0;
    args.bias = floats_of(rows, 1);
    args.residual = operand_of(tokens * rows, tks_type_size(type));
    if (turn % 5 < 2) {
        args.gate = weights;
        args.gate_bias = args.bias;
    }
    EXPECT_RUNS(matvec, &args);
    tks_weights_info info;
    must(tks_weights_get_info(weights, &info, sizeof info));
    if (turn % 2 || !is_block_type(info.type)) return;
    tks_quantize_args ahead = quantize_args(x, operand_of(tokens, blocks_bytes(TKS_Q8_0, width)),
                                            TKS_Q8_0, tokens, width);
    ahead.input_type = type;
    EXPECT(tks_quantize(&on.exec, &ahead) == TKS_OK);
    args.x = ahead.output;
    args.x_type = TKS_Q8_0;
    EXPECT_RUNS(matvec, &args);
}

/* Embed's first id is just past the last row. */
static void every_use_of_weights(const float *values, int index, int turn) {
    static const int64_t heights[] = {1, 7, 16, 17, 35}, blocks[] = {1, 2, 3, 5, 8, 9, 33};
    const tks_type type = index < WEIGHT_TYPES ? weight_type(index) : TKS_Q2_0;
    const int64_t rows = heights[turn % COUNT_OF(heights)];
    const int64_t width = blocks[turn % COUNT_OF(blocks)] * tks_block_width(type);
    rooms_taken = 0;
    const tks_weights *weights = packed_weights(type, index == WEIGHT_TYPES, 1, rows, width);
    const tks_type output_type = all_types[turn % 3];
    const tks_unpack_args unpacked = unpack_args(
        weights, operand_of(rows * width, tks_type_size(output_type)), output_type, rows);
    EXPECT(tks_unpack(&on.exec, &unpacked) == TKS_OK);
    const int32_t *ids = integers_from(3, rows);
    const tks_embed_args gathered = embed_args(weights, ids, floats(3 * width), 3);
    EXPECT(tks_embed(&on.exec, &gathered) == TKS_OK);
    product(values, weights, rows, width, turn);
    release_memory();
}

static void quantize(const float *values, tks_type type, int64_t blocks) {
    const int64_t width = blocks * tks_block_width(type);
    const tks_type input_type = all_types[blocks % 3];
    const void *input = start_with(values, 2 * width, input_type);
    tks_quantize_args args =
        quantize_args(input, operand_of(2, blocks_bytes(type, width)), type, 2, width);
    args.input_type = input_type;
    EXPECT(tks_quantize(&on.exec, &args) == TKS_OK);
}

static void every_type(const float *values) {
    static const tks_type targets[] = {TKS_Q8_0, TKS_Q4_0, TKS_Q2_0, TKS_TQ2_0};
    for (int index = 0; index <= WEIGHT_TYPES; index++)
        for (int turn = 0; turn < 14; turn++) every_use_of_weights(values, index, index + turn);
    for (int i = 0; i < COUNT_OF(targets); i++)
        for (int64_t blocks = 1; blocks <= 9; blocks++) quantize(values, targets[i], blocks);
}

static void every_operation(const float *values, int64_t width) {
    const int64_t rows = 1 + width % MAX_ROWS;
    for (int i = 0; i < COUNT_OF(all_types); i++) {
        topk(values, all_types[i], rows, width, 1 + width / 2 % 7);
        topk(values, all_types[i], rows, width, width < 1001 ? width : 1001);
        softmax(values, all_types[i], rows, width, width);
        softmax(values, all_types[i], rows, width, width / 2);
        for (int turn = 2 * i; turn < 2 * i + 2; turn++)
            sample(values, all_types[i], rows, width, turn + (int)(width / 3 % 3));
        logprobs(values, all_types[i], rows, width);
        compare(values, all_types[i], all_types[(i + width / 3) % 3], rows, width);
    }
    topk_merge(1 + width % 5, rows, 1 + width % 200);
    floor_copy(values, width / 2 + 1);
}

bool test_pages(void) {
    if (!on_cpu()) return false;
    const size_t page = (size_t)sysconf(_SC_PAGESIZE), bytes = OPERANDS * (ROOM + page) + page;
    char *memory = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (!EXPECT(memory != MAP_FAILED)) return true;
    for (size_t i = 0; i < OPERANDS; i++) {
        rooms[i] = memory + page + i * (ROOM + page);
        EXPECT(mprotect(rooms[i], ROOM, PROT_READ | PROT_WRITE) == 0);
    }
    float *values = random_logits(1 << 20, 1);
    for (int side = 0; side < 2; side++) {
        at_end = side;
        every_type(values);
        expert_pages(values);
        attention_pages(values);
        layer_pages(values);
        for (int64_t width = 1; width <= 140; width++) every_operation(values, width);
        for (int64_t power = 256; power <= 1 << 18; power *= 4)
            for (int64_t width = power - 1; width <= power + 1; width++)
                every_operation(values, width);
    }
    free(values);
    munmap(memory, bytes);
    return true;
}
