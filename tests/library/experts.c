/* The expert layer beside the products that it is made of, in parts, in passes and in a graph. */
#include "check/blocks.h"
#include "testing.h"

enum { EXPERTS = 6, K = 3, WIDTH = 96, EXPERT_WIDTH = 64, ROWS = 21 };

/* Experts `first` onwards of a stack that depends on the seed alone. */
static const tks_weights *part_of_stack(tks_type type, int64_t rows, int64_t width, uint64_t seed,
                                        int64_t first, int64_t experts) {
    const size_t bytes = (size_t)rows * blocks_bytes(type, width);
    char *blocks = must_allocate(EXPERTS, bytes);
    blocks_fill(blocks, type, EXPERTS * rows * width, SCALES_ORDINARY, &(random_state){seed});
    const tks_weights *stack =
        device_stack(blocks + (size_t)first * bytes, type, experts, rows, width);
    free(blocks);
    return stack;
}

static void use_part(tks_experts_args *args, tks_type type, int64_t first, int64_t experts) {
    args->gate = part_of_stack(type, EXPERT_WIDTH, WIDTH, 1, first, experts);
    args->up = part_of_stack(type, EXPERT_WIDTH, WIDTH, 2, first, experts);
    args->down = part_of_stack(TKS_Q5_0, ROWS, EXPERT_WIDTH, 3, first, experts);
    args->first_expert = first;
}

static void *random_values(int64_t count, tks_type type, uint64_t seed) {
    float *values = random_logits(count, seed);
    void *address = device_values(values, count, type);
    free(values);
    return address;
}

static float *zero_floats(int64_t count) { return device_zeros((size_t)count * sizeof(float)); }

static bool are_same(const void *one, const void *other, size_t bytes) {
    void *host = must_allocate(bytes, 1);
    device_read(host, one, bytes);
    const bool same = device_holds(other, host, bytes);
    free(host);
    return same;
}

/* Ids go from -1 to one past the last, and a token may name an expert twice. */
static int32_t id_at(int64_t place) {
    random_state random = random_stream(7, (uint64_t)place);
    return (int32_t)random_below(&random, EXPERTS + 2) - 1;
}

static tks_experts_args random_layer(tks_type type, int64_t tokens) {
    release_memory();
    tks_experts_args args = experts_args(NULL, NULL, NULL, tokens, K);
    use_part(&args, type, 0, EXPERTS);
    int32_t *ids = must_allocate((size_t)tokens, K * sizeof *ids);
    for (int64_t i = 0; i < tokens * K; i++) ids[i] = id_at(i);
    args.indices = device_copy(ids, (size_t)tokens * K * sizeof *ids);
    free(ids);
    args.x = random_values(tokens * WIDTH, TKS_F32, 4);
    args.weights = random_values(tokens * K, TKS_F32, 5);
    args.y = zero_floats(tokens * ROWS);
    return args;
}

static void has_the_bits_of_its_steps(tks_type type, tks_activation path, int64_t tokens) {
    tks_experts_args args = random_layer(type, tokens);
    args.activation = path;
    args.gate_function = tokens % 2 ? TKS_GATE_SILU : TKS_GATE_GELU_TANH;
    args.shared = random_values(tokens * ROWS, TKS_F32, 6);
    args.shared_gate = random_values(tokens, TKS_F32, 7);
    RUN(experts, &args);

    float *hidden = zero_floats(EXPERT_WIDTH), *outputs = zero_floats(tokens * K * ROWS);
    for (int64_t slot = 0; slot < tokens * K; slot++) {
        if (id_at(slot) < 0 || id_at(slot) >= EXPERTS) continue;
        const float *x = (const float *)args.x + slot / K * WIDTH;
        tks_matvec_args up = matvec_args(args.up, x, hidden, 1),
                        down = matvec_args(args.down, hidden, outputs + slot * ROWS, 1);
        up.gate = args.gate, up.gate_function = args.gate_function;
        up.expert = down.expert = id_at(slot);
        up.activation = down.activation = path;
        RUN(matvec, &up);
        RUN(matvec, &down);
    }
    tks_combine_args sum =
        combine_args(outputs, args.weights, zero_floats(tokens * ROWS), tokens, K, ROWS);
    sum.indices = args.indices, sum.experts = EXPERTS;
    sum.shared = args.shared, sum.shared_gate = args.shared_gate;
    RUN(combine, &sum);
    EXPECT(isnormal(device_value(outputs, 0, TKS_F32)));
    EXPECT(are_same(args.y, sum.y, (size_t)tokens * ROWS * sizeof(float)));
}

/* Each part adds to the last one's y. Only the order of the sum differs from the whole's. */
static void parts_add_up(void) {
    enum { TOKENS = 9 };
    static const int64_t starts[] = {0, 1, 4, EXPERTS};
    tks_experts_args args = random_layer(TKS_Q4_0, TOKENS);
    float whole[TOKENS * ROWS], parts[TOKENS * ROWS];
    RUN(experts, &args);
    device_read(whole, args.y, sizeof whole);
    args.residual = args.y = zero_floats(TOKENS * ROWS);
    for (int i = 1; i < COUNT_OF(starts); i++) {
        use_part(&args, TKS_Q4_0, starts[i - 1], starts[i] - starts[i - 1]);
        RUN(experts, &args);
        device_read(parts, args.y, sizeof parts);
        double error = 0, norm = 0;
        for (int j = 0; j < COUNT_OF(whole); j++)
            error = hypot(error, parts[j] - whole[j]), norm = hypot(norm, whole[j]);
        EXPECT((error < 1e-6 * norm) == (starts[i] == EXPERTS));
    }
}

/* Every operand has its own type and stride, and y's goes backwards with gaps. */
static void passes_follow_strides(void) {
    enum { TOKENS = 2 * TKS_EXPERTS_PASS_TOKENS + 3, Y_STEP = ROWS + 1 };
    static int64_t ids[TOKENS * (K + 1)];
    for (int64_t i = 0; i < COUNT_OF(ids); i++) ids[i] = id_at(i);
    tks_experts_args all = random_layer(TKS_Q8_0, TOKENS);
    all.indices_type = TKS_I64, all.x_type = all.shared_gate_type = TKS_F16, all.y_type = TKS_BF16;
    all.indices = device_copy(ids, sizeof ids), all.indices_stride = K + 1;
    all.x = random_values(TOKENS * (WIDTH + 3), TKS_F16, 1), all.x_stride = WIDTH + 3;
    all.weights = random_values(TOKENS * (K + 2), TKS_F32, 2), all.weights_stride = K + 2;
    all.shared = random_values(TOKENS * (ROWS + 2), TKS_F32, 3), all.shared_stride = ROWS + 2;
    all.shared_gate = random_values(TOKENS * 2, TKS_F16, 4), all.shared_gate_stride = 2;
    all.residual = random_values(TOKENS * (ROWS + 5), TKS_BF16, 5), all.residual_stride = ROWS + 5;
    uint16_t *y = random_values(TOKENS * Y_STEP, TKS_BF16, 6),
             *expected = random_values(TOKENS * Y_STEP, TKS_BF16, 6);
    all.y = y + (TOKENS - 1) * Y_STEP, all.y_stride = -Y_STEP;
    RUN(experts, &all);
    EXPECT(!are_same(y, expected, ROWS * sizeof *y));
    for (int64_t token = 0; token < TOKENS; token++) {
        tks_experts_args one = all;
        one.tokens = 1;
        one.indices = (const int64_t *)all.indices + token * all.indices_stride;
        one.x = (const uint16_t *)all.x + token * all.x_stride;
        one.weights = all.weights + token * all.weights_stride;
        one.shared = (const float *)all.shared + token * all.shared_stride;
        one.shared_gate = (const uint16_t *)all.shared_gate + token * all.shared_gate_stride;
        one.residual = (const uint16_t *)all.residual + token * all.residual_stride;
        one.y = expected + (TOKENS - 1 - token) * Y_STEP;
        RUN(experts, &one);
    }
    EXPECT(are_same(y, expected, TOKENS * Y_STEP * sizeof *y));
}

static void one_graph_serves_any_routing(int64_t tokens) {
    tks_experts_args layer = random_layer(TKS_Q4_0, tokens);
    float *logits = zero_floats(tokens * EXPERTS), *replayed = layer.y;
    float *direct = zero_floats(tokens * ROWS);
    tks_route_args route = route_args(logits, TKS_F32, tokens, EXPERTS, K);
    layer.indices = route.indices = device_zeros((size_t)tokens * K * sizeof(int32_t));
    layer.weights = route.weights = zero_floats(tokens * K);
    RESERVE(route, &route);
    RESERVE(experts, &layer);
    tks_graph *graph;
    must(tks_graph_begin(&on.exec));
    must(tks_route(&on.exec, &route));
    must(tks_experts(&on.exec, &layer));
    must(tks_graph_end(&on.exec, &graph));

    layer.y = direct;
    const size_t y_bytes = (size_t)tokens * ROWS * sizeof(float);
    for (uint64_t seed = 0; seed < 4; seed++) {
        float *fresh = random_logits(tokens * EXPERTS, seed);
        device_write(logits, fresh, (size_t)tokens * EXPERTS * sizeof *fresh);
        free(fresh);
        must(tks_graph_launch(&on.exec, graph));
        EXPECT(!are_same(replayed, direct, y_bytes));
        must(tks_route(&on.exec, &route));
        must(tks_experts(&on.exec, &layer));
        EXPECT(are_same(replayed, direct, y_bytes));
    }
    tks_graph_destroy(graph);
}

bool test_experts(void) {
    if (!HAS(experts)) return false;
    static const tks_type types[] = {TKS_Q4_0, TKS_Q8_0, TKS_BF16};
    static const int64_t counts[] = {1, 4, 61};
    for (int t = 0; t < COUNT_OF(types); t++) {
        for (int c = 0; c < COUNT_OF(counts); c++) {
            has_the_bits_of_its_steps(types[t], TKS_ACTIVATION_Q8_0, counts[c]);
            has_the_bits_of_its_steps(types[t], TKS_ACTIVATION_FLOAT, counts[c]);
        }
    }
    parts_add_up();
    passes_follow_strides();
    for (int64_t tokens = 1; tokens < 1000; tokens *= 5) one_graph_serves_any_routing(tokens);
    return true;
}
