#include "check/mixture.h"

#include <inttypes.h>
#include <stdlib.h>

#include "check/exact.h"

#define LEAST_SIGMOID 1e-12 /* as the budget counts it */

mixture mixture_create(int64_t k, int64_t width, int64_t experts) {
    return (mixture){k, width, experts, 0, TKS_F32, TKS_F32, TKS_F32, .indices_type = TKS_I32};
}

static tks_type mostly_f32(random_state *random) {
    return random_one_in(random, 2) ? TKS_F32 : plan_type(random_below(random, TYPES));
}

void mixture_vary(mixture *sum, random_state *random) {
    const int64_t firsts[] = {0, 0, 0, 1, sum->experts % TKS_MAX_EXPERTS, TKS_MAX_EXPERTS - 1};
    sum->first_expert = RANDOM_CHOICE(random, firsts);
    sum->y_type = mostly_f32(random);
    sum->shared_type = mostly_f32(random);
    sum->shared_gate_type = mostly_f32(random);
    sum->indices_type = random_one_in(random, 2) ? TKS_I64 : TKS_I32;
    if (random_one_in(random, 3)) return;
    sum->has_shared = !random_one_in(random, 3);
    sum->has_shared_gate = sum->has_shared && !random_one_in(random, 3);
    sum->has_residual = random_one_in(random, 2);
}

void mixture_supply(problem *posed, const mixture *sum, random_state *random) {
    row_array *arrays = posed->arrays;
    posed->second_type = sum->indices_type;
    arrays[MIXTURE_INDICES] =
        (row_array){"indices", tks_type_size(sum->indices_type), sum->k, .is_integer = true};
    arrays[MIXTURE_WEIGHTS] = (row_array){"weights", sizeof(float), .length = sum->k};
    arrays[MIXTURE_INDICES].is_per_draw = arrays[MIXTURE_WEIGHTS].is_per_draw = posed->draws > 1;
    arrays[MIXTURE_SHARED] =
        (row_array){"shared", tks_type_size(sum->shared_type), .length = sum->width};
    arrays[MIXTURE_SHARED_GATE] =
        (row_array){"shared_gate", tks_type_size(sum->shared_gate_type), .length = 1};
    arrays[MIXTURE_RESIDUAL] =
        (row_array){"residual", tks_type_size(sum->y_type), .length = sum->width};
    arrays[MIXTURE_Y] = (row_array){"y", tks_type_size(sum->y_type), sum->width, .is_output = true,
                                    .may_be_in_place = sum->has_residual};
    for (int i = MIXTURE_INDICES; i <= MIXTURE_Y; i++) arrays[i].is_strided = true;
    posed->replaced = MIXTURE_RESIDUAL;

    problem_supply_normal(posed, MIXTURE_WEIGHTS, TKS_F32, random);
    if (sum->has_shared) problem_supply_normal(posed, MIXTURE_SHARED, sum->shared_type, random);
    if (sum->has_shared_gate)
        problem_supply_normal(posed, MIXTURE_SHARED_GATE, sum->shared_gate_type, random);
    if (sum->has_residual) problem_supply_normal(posed, MIXTURE_RESIDUAL, sum->y_type, random);
}

void mixture_choose(const mixture *sum, int64_t *experts, random_state *random) {
    for (int64_t slot = 0; slot < sum->k;) {
        experts[slot] = random_below(random, sum->experts);
        int64_t first = 0;
        while (experts[first] != experts[slot]) first++;
        slot += first == slot || slot >= sum->experts;
    }
}

static int64_t some_outside_id(const mixture *sum, int64_t inside, random_state *random) {
    enum { NARROW_IDS = 7 };
    const int64_t ids[] = {-1,
                           -1,
                           sum->first_expert - 1,
                           sum->first_expert + sum->experts,
                           inside + TKS_MAX_EXPERTS,
                           INT32_MIN,
                           INT32_MAX,
                           inside + (INT64_C(1) << 32),
                           inside - (INT64_C(1) << 32),
                           INT64_MIN,
                           INT64_MAX};
    return ids[random_below(random, sum->indices_type == TKS_I64 ? COUNT_OF(ids) : NARROW_IDS)];
}

static void draw_awkward_slots(const mixture *sum, int64_t *ids, float *weights,
                               random_state *random) {
    enum { ONE_EXPERT, REPEATS, AT_THE_ENDS, SOME_OUTSIDE, MOST_OUTSIDE, ALL_OUTSIDE, KINDS = 12 };
    static const float unusable[] = {NAN, NAN, INFINITY, 1e30f, 1};
    const int64_t kind = random_below(random, KINDS);
    for (int64_t slot = 0; slot < sum->k; slot++) {
        if (kind == ONE_EXPERT || (kind == REPEATS && random_one_in(random, 2)))
            ids[slot] = ids[random_below(random, slot)];
        if (kind == AT_THE_ENDS && slot < 2)
            ids[slot] = sum->first_expert + (slot ? 0 : sum->experts - 1);
        const bool is_rare = random_one_in(random, 4);
        if (kind != ALL_OUTSIDE && kind != (is_rare ? SOME_OUTSIDE : MOST_OUTSIDE)) continue;
        ids[slot] = some_outside_id(sum, ids[slot], random);
        weights[slot] = RANDOM_CHOICE(random, unusable);
    }
}

void mixture_supply_awkward_ids(problem *posed, const mixture *sum, random_state *random) {
    static const float gates[] = {-INFINITY, -200, -88, -30, -9, 0, 17, 200, INFINITY, NAN};
    int64_t *ids = must_allocate((size_t)(problem_keys(posed) * sum->k), sizeof *ids);
    for (int64_t key = 0; key < problem_keys(posed); key++) {
        int64_t *own = ids + key * sum->k;
        mixture_choose(sum, own, random);
        for (int64_t slot = 0; slot < sum->k; slot++) own[slot] += sum->first_expert;
        if (key > 0)
            draw_awkward_slots(sum, own, problem_input(posed, MIXTURE_WEIGHTS, key), random);
    }
    problem_supply_ids(posed, MIXTURE_INDICES, ids);
    free(ids);
    for (int64_t row = 1; row < posed->distinct && sum->has_shared_gate; row++)
        if (random_one_in(random, 3))
            must(tks_convert(problem_input(posed, MIXTURE_SHARED_GATE, row), sum->shared_gate_type,
                             &RANDOM_CHOICE(random, gates), TKS_F32, 1));
}

int64_t mixture_expert(const problem *posed, const mixture *sum, int64_t key, int64_t slot) {
    const void *ids = problem_input(posed, MIXTURE_INDICES, key);
    if (!ids) return 0;
    const int64_t id =
        sum->indices_type == TKS_I64 ? ((const int64_t *)ids)[slot] : ((const int32_t *)ids)[slot];
    const bool is_inside = id >= sum->first_expert && id < sum->first_expert + sum->experts;
    return is_inside ? id - sum->first_expert : -1;
}

tks_combine_args mixture_arguments(const mixture *sum, const binding *where) {
    tks_combine_args args;
    tks_combine_init(&args, sizeof args);
    args.tokens = where->rows;
    args.k = sum->k;
    args.width = sum->width;
    args.indices = where->addresses[MIXTURE_INDICES];
    if (args.indices) args.experts = sum->experts, args.first_expert = sum->first_expert;
    args.indices_type = sum->indices_type;
    args.indices_stride = where->strides[MIXTURE_INDICES];
    args.weights = where->addresses[MIXTURE_WEIGHTS];
    args.weights_stride = where->strides[MIXTURE_WEIGHTS];
    args.shared = where->addresses[MIXTURE_SHARED];
    args.shared_type = sum->shared_type;
    args.shared_stride = where->strides[MIXTURE_SHARED];
    args.shared_gate = where->addresses[MIXTURE_SHARED_GATE];
    args.shared_gate_type = sum->shared_gate_type;
    args.shared_gate_stride = where->strides[MIXTURE_SHARED_GATE];
    args.residual = where->addresses[MIXTURE_RESIDUAL];
    args.residual_stride = where->strides[MIXTURE_RESIDUAL];
    args.y = where->addresses[MIXTURE_Y];
    args.y_type = sum->y_type;
    args.y_stride = where->strides[MIXTURE_Y];
    return args;
}

total *mixture_start_totals(const problem *posed, const mixture *sum, int64_t row) {
    float *shared =
        widened(problem_input(posed, MIXTURE_SHARED, row), sum->shared_type, sum->width);
    float *gate = widened(problem_input(posed, MIXTURE_SHARED_GATE, row), sum->shared_gate_type, 1);
    float *residual = widened(problem_input(posed, MIXTURE_RESIDUAL, row), sum->y_type, sum->width);
    const double factor = gate ? 1 / (1 + exp(-(double)*gate)) : 1;
    const double counted = fmax(factor, LEAST_SIGMOID);
    total *totals = must_allocate((size_t)sum->width, sizeof *totals);
    for (int64_t i = 0; i < sum->width; i++) {
        const double own = shared ? shared[i] : 0, kept = residual ? residual[i] : 0;
        totals[i] = (total){factor * own + kept, counted * fabs(own) + fabs(kept), 0};
    }
    free(shared);
    free(gate);
    free(residual);
    return totals;
}

void mixture_describe(const problem *posed, const mixture *sum, char *text, size_t capacity) {
    char ids[80] = "no ids", shared[32] = "", gate[32] = "";
    if (array_is_passed(&posed->arrays[MIXTURE_INDICES]))
        snprintf(ids, sizeof ids, "%s ids of %" PRId64 " experts from %" PRId64,
                 tks_type_name(sum->indices_type), sum->experts, sum->first_expert);
    if (sum->has_shared)
        snprintf(shared, sizeof shared, ", shared %s", tks_type_name(sum->shared_type));
    if (sum->has_shared_gate)
        snprintf(gate, sizeof gate, " with a gate in %s", tks_type_name(sum->shared_gate_type));
    snprintf(text, capacity, ", k %" PRId64 ", %s, y %s%s%s%s", sum->k, ids,
             tks_type_name(sum->y_type), shared, gate, sum->has_residual ? ", residual" : "");
}
