/* Routing and the weighted sum, on inputs of the kinds that have broken other libraries' kernels.
 * The answers do not come from the reference, so they hold it to account too. */
#include "testing.h"

static float row[TKS_ROUTE_MAX_EXPERTS];
static tks_type type;

static void fill_row(float value) {
    for (int64_t e = 0; e < COUNT_OF(row); e++) row[e] = value;
}

static tks_route_args routing_of(tks_score_function score, int64_t experts, int64_t k) {
    release_memory();
    tks_route_args args = route_args(device_values(row, experts, type), type, 1, experts, k);
    args.score = score;
    char unwritten[TKS_ROUTE_MAX_K * sizeof(float)];
    memset(unwritten, 0x77, sizeof unwritten);
    args.indices = device_copy(unwritten, sizeof unwritten);
    args.weights = device_copy(unwritten, sizeof unwritten);
    return args;
}

/* The experts count up from `first`, and all have this weight. */
static void expect_even(const tks_route_args *args, int32_t first, double weight) {
    RUN(route, args);
    for (int32_t slot = 0; slot < args->k; slot++) {
        EXPECT(HOLDS(args->indices + slot, int32_t, first + slot));
        const float got = device_value(args->weights, slot, TKS_F32);
        if (isnan(weight))
            EXPECT(isnan(got));
        else
            EXPECT_NEAR(got, weight);
    }
}

static void equal_logits(tks_score_function score, float logit, int64_t experts, int64_t k,
                         double weight) {
    fill_row(logit);
    const tks_route_args args = routing_of(score, experts, k);
    expect_even(&args, 0, weight);
}

static void bias_only_ranks_and_is_f32(void) {
    fill_row(0);
    tks_route_args args = routing_of(TKS_SCORE_SIGMOID, 2, 2);
    args.bias = ON_DEVICE(float, 0.4f, 0);
    expect_even(&args, 0, 0.5);
    args.k = 1;
    args.bias = ON_DEVICE(float, 7, 7.01f);
    expect_even(&args, 1, 1);
}

static void one_positive_logit(tks_score_function score) {
    fill_row(-1);
    row[338] = 1;
    const tks_route_args args = routing_of(score, 512, 10);
    RUN(route, &args);
    EXPECT(HOLDS(args.indices, int32_t, 338, 0, 1, 2, 3, 4, 5, 6, 7, 8));
}

/* Every sigmoid here is 1 in f32. */
static void saturated_scores_do_not_tie(void) {
    memcpy(row, (float[]){40, 60, 50, 30}, 4 * sizeof *row);
    const tks_route_args args = routing_of(TKS_SCORE_SIGMOID, 4, 3);
    RUN(route, &args);
    EXPECT(HOLDS(args.indices, int32_t, 1, 2, 0));
}

/* Kernels that mask the other groups' scores with 0 choose those when all the rest are below. */
static void other_groups_stay_out(tks_group_score group_score, int32_t first) {
    fill_row(0);
    tks_route_args args = routing_of(TKS_SCORE_SIGMOID, 6, 2);
    args.bias = ON_DEVICE(float, -9, -9, -2, -8, -3, -4);
    args.groups = 3;
    args.group_score = group_score;
    args.scale = 3;
    args.expert_scales = ON_DEVICE(float, 0, 0, 2, 2, 4, 4);
    expect_even(&args, first, 1.5 * first);
}

/* Only expert 5 is at hand. The other slots hold what would spoil any sum. */
static void absent_slots_add_nothing(void) {
    const float outputs[] = {NAN, INFINITY, 2, -4, 1, 1, NAN, NAN};
    tks_combine_args args =
        combine_args(device_values(outputs, COUNT_OF(outputs), type),
                     ON_DEVICE(float, 1, 0.5f, NAN, INFINITY), ON_DEVICE(float, 100, 200), 1, 4, 2);
    args.outputs_type = type;
    args.indices = ON_DEVICE(int64_t, -1, 5, 6, (INT64_C(1) << 32) + 5);
    args.indices_type = TKS_I64;
    args.first_expert = 5, args.experts = 1;
    args.residual = args.y;
    RUN(combine, &args);
    EXPECT(HOLDS(args.y, float, 101, 198));
    args.shared = ON_DEVICE(float, 10, 20);
    args.shared_gate = ON_DEVICE(float, 1);
    args.residual = NULL;
    RUN(combine, &args);
    EXPECT_NEAR(device_value(args.y, 1, TKS_F32), -2 + 20 * 0.73105858);
}

bool test_routing(void) {
    for (int i = 0; i < COUNT_OF(all_types); i++) {
        type = all_types[i];
        for (int score = TKS_SCORE_SOFTMAX; score <= TKS_SCORE_SQRT_SOFTPLUS; score++) {
            equal_logits(score, NAN, 8, 2, NAN);
            equal_logits(score, 0, 384, 6, 1.0 / 6);
            equal_logits(score, -200, 256, 8, 1.0 / 8);
            equal_logits(score, -INFINITY, TKS_ROUTE_MAX_EXPERTS, TKS_ROUTE_MAX_K, 0);
            one_positive_logit(score);
        }
        bias_only_ranks_and_is_f32();
        saturated_scores_do_not_tie();
        other_groups_stay_out(TKS_GROUP_SCORE_MAX, 2);
        other_groups_stay_out(TKS_GROUP_SCORE_TOP2_SUM, 4);
        absent_slots_add_nothing();
    }
    return true;
}
