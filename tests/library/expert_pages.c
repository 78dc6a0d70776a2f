/* Routing, the weighted sum and the expert layer, with every operand against a forbidden page. */
#include "check/blocks.h"
#include "pages.h"

static void route(const float *values, int64_t experts) {
    const int64_t tokens = 1 + experts % 3, most = 1 + experts / 2 % TKS_ROUTE_MAX_K;
    for (int turn = 0; turn < 6; turn++) {
        const tks_type type = all_types[turn % 3];
        const int64_t groups = experts % (turn + 1) || experts < 12 ? 1 : turn + 1;
        const int64_t k = most < experts / groups ? most : experts / groups;
        tks_route_args args =
            route_args(start_with(values, tokens * experts, type), type, tokens, experts, k);
        args.score = (turn / 2 + (int)experts) % 3;
        args.groups = groups, args.top_groups = (groups + 1) / 2;
        args.group_score = experts / 6 % 2 ? TKS_GROUP_SCORE_TOP2_SUM : TKS_GROUP_SCORE_MAX;
        if ((turn + experts / 4) % 2) args.bias = values_of(values + 7, experts, TKS_F32);
        args.expert_scales = floats_of(experts, 2);
        args.indices = operand_of(tokens * k, sizeof(int32_t));
        args.weights = floats_of(tokens * k, -1);
        EXPECT_RUNS(route, &args);
        EXPECT(args.weights[tokens * k - 1] > 0);
    }
}

/* They go round from the last expert down, by way of -1 and of one past the last. */
static const void *ids_of(int64_t count, int64_t experts, tks_type type) {
    void *ids = operand_of(count, tks_type_size(type));
    for (int64_t i = 0; i < count; i++) {
        const int64_t id = experts - (i + 1) % (experts + 2);
        if (type == TKS_I64)
            ((int64_t *)ids)[i] = id;
        else
            ((int32_t *)ids)[i] = (int32_t)id;
    }
    return ids;
}

static void combine(const float *values, int64_t width, int turn) {
    const int64_t tokens = 1 + width % 3, k = 1 + width % 11;
    const tks_type type = all_types[turn], other = all_types[(turn + width / 3) % 3];
    const void *outputs = start_with(values, tokens * k * width, type);
    tks_combine_args args =
        combine_args(outputs, floats_of(tokens * k, 1), values_of(values, tokens * width, other),
                     tokens, k, width);
    args.outputs_type = args.shared_type = type, args.y_type = args.shared_gate_type = other;
    args.shared = values_of(values, tokens * width, type);
    args.shared_gate = values_of(values, tokens, other);
    args.residual = values_of(values, tokens * width, other);
    args.indices_type = width % 2 ? TKS_I32 : TKS_I64, args.experts = 3;
    args.indices = ids_of(tokens * k, args.experts, args.indices_type);
    EXPECT_RUNS(combine, &args);
    EXPECT(memcmp(args.y, args.residual, (size_t)(tokens * width) * tks_type_size(other)) != 0);
}

/* Each type has its turn in `up` and in `down`, on both paths. */
static void experts(const float *values, int turn) {
    enum { EXPERTS = 2 };
    static const int64_t counts[] = {1, 2, 5, 19}, heights[] = {1, 7, 16, 17, 35};
    const tks_type up = weight_type(turn), gate = turn % 3 ? up : weight_type(turn + 5);
    const tks_type down = weight_type(turn + 11), type = all_types[turn / 2 % 3];
    const int64_t block = tks_block_width(tks_block_width(up) > tks_block_width(gate) ? up : gate);
    const int64_t width = block * (block > 64 ? 1 : 3), tokens = counts[turn % COUNT_OF(counts)];
    const int64_t hidden = is_block_type(down) ? tks_block_width(down) : 19;
    const int64_t rows = heights[turn % COUNT_OF(heights)], k = 1 + turn / 4 % 4;

    tks_experts_args args = experts_args(NULL, NULL, NULL, tokens, k);
    args.x = start_with(values, tokens * width, type);
    args.gate = packed_weights(gate, false, EXPERTS, hidden, width);
    args.up = packed_weights(up, false, EXPERTS, hidden, width);
    args.down = packed_weights(down, false, EXPERTS, rows, hidden);
    args.x_type = args.y_type = args.shared_type = args.shared_gate_type = type;
    args.activation = turn < WEIGHT_TYPES ? TKS_ACTIVATION_Q8_0 : TKS_ACTIVATION_FLOAT;
    args.indices_type = turn % 2 ? TKS_I32 : TKS_I64;
    args.indices = ids_of(tokens * k, EXPERTS, args.indices_type);
    args.weights = floats_of(tokens * k, 1);
    args.shared = values_of(values, tokens * rows, type);
    args.shared_gate = values_of(values, tokens, type);
    args.residual = values_of(values, tokens * rows, type);
    args.y = operand_of(tokens * rows, tks_type_size(type));
    EXPECT_RUNS(experts, &args);
    release_memory();
}

void expert_pages(const float *values) {
    for (int64_t width = 1; width <= TKS_ROUTE_MAX_EXPERTS; width += width < 140 ? 1 : 17) {
        route(values, width);
        for (int turn = 0; turn < COUNT_OF(all_types); turn++) combine(values, width, turn);
    }
    for (int turn = 0; turn < 2 * WEIGHT_TYPES; turn++) experts(values, turn);
}
