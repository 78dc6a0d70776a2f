/* The expert layer for `bench`, beside a read of the experts that a call touches; and its last step
 * alone, beside a copy that moves as many bytes. */
#include <stdlib.h>
#include <string.h>

#include "bench/data.h"
#include "bench/rotation.h"
#include "check/combine.h"
#include "check/experts.h"

enum { DISTINCT_TOKENS = 5, MAX_ROUNDS = 4 };

static const char *const combine_names[] = {"combine/1x2048/k8/f32", "combine/16x2048/k8/f32",
                                            "combine/256x2048/k8/f32", "combine/4096x2048/k8/f32",
                                            NULL};
static const char *const experts_names[] = {"experts/1x2048/ff512/e256-k8/q3_k",
                                            "experts/16x2048/ff512/e256-k8/q3_k",
                                            "experts/256x2048/ff512/e256-k8/q3_k", NULL};

static mixture mixture_of(const bench_case *timed, int64_t experts) {
    mixture sum = mixture_create((int64_t)timed->terms[TERM_K], timed->width, experts);
    sum.y_type = sum.shared_type = sum.shared_gate_type = timed->second_type;
    sum.has_shared = sum.has_shared_gate = timed->terms[TERM_SHARED] > 0;
    sum.has_residual = timed->terms[TERM_RESIDUAL] > 0;
    return sum;
}

static void require_combine_fit(const char *text, const bench_case *shape) {
    require_range(text, "k", shape->terms[TERM_K], 1, TKS_ROUTE_MAX_K);
}

static problem pose_combine(const bench_case *timed, random_state *random) {
    const combine_options options = {mixture_of(timed, TKS_MAX_EXPERTS), timed->type, TKS_DENSE,
                                     false};
    return combine_pose(options, DISTINCT_TOKENS, random);
}

static tks_type down_type(const bench_case *timed) {
    return timed->given >> TERM_DOWN & 1 ? (tks_type)timed->terms[TERM_DOWN] : timed->type;
}

static void require_experts_fit(const char *text, const bench_case *shape) {
    require_range(text, "k", shape->terms[TERM_K], 1,
                  fmin(shape->terms[TERM_EXPERTS], TKS_ROUTE_MAX_K));
    require_range(text, "the number of tokens", (double)shape->rows, 1, 1 << 16);
    size_t bytes;
    if (tks_row_bytes(down_type(shape), (int64_t)shape->terms[TERM_FF], &bytes) != TKS_OK)
        die("in %s, ff is the width of down, and %s", text, tks_last_error());
}

/* Every call's ids, one call after another. */
typedef struct schedule {
    int64_t *ids;
    int64_t calls;
} schedule;

/* Each token gets k different experts at random. A call's are then renamed to the next ones of a
 * shuffled deck, which changes nothing about that call, but brings no expert up again until all the
 * others have had their turn. The calls stop short of a whole number of rounds, so that holds when
 * they start over too. */
static schedule deal_experts(const mixture *sum, int64_t tokens, random_state *random) {
    int32_t *deck = data_shuffle(sum->experts, random);
    int64_t names[TKS_ROUTE_MAX_EXPERTS];
    const int64_t cards = (tokens < MAX_ROUNDS ? tokens : MAX_ROUNDS) * sum->experts;
    const int64_t slots = tokens * sum->k;
    schedule dealt = {0};
    for (int64_t next = 0; next <= cards; dealt.calls += next <= cards) {
        int64_t *grown = realloc(dealt.ids, (size_t)((dealt.calls + 1) * slots) * sizeof *grown);
        if (!grown) die("out of memory");
        dealt.ids = grown;
        int64_t *ids = grown + dealt.calls * slots;
        memset(names, -1, sizeof names);
        for (int64_t token = 0; token < tokens; token++) {
            int64_t chosen[TKS_ROUTE_MAX_K];
            mixture_choose(sum, chosen, random);
            for (int64_t slot = 0; slot < sum->k; slot++) {
                if (names[chosen[slot]] < 0) names[chosen[slot]] = deck[next++ % sum->experts];
                *ids++ = names[chosen[slot]];
            }
        }
    }
    free(deck);
    return dealt;
}

static problem pose_experts(const bench_case *timed, random_state *random) {
    const double *terms = timed->terms;
    experts_options options = {
        mixture_of(timed, (int64_t)terms[TERM_EXPERTS]),
        timed->width,
        (int64_t)terms[TERM_FF],
        {timed->type, timed->type, down_type(timed)},
        .x_type = timed->second_type,
        .activation = terms[TERM_FLOAT] > 0 ? TKS_ACTIVATION_FLOAT : TKS_ACTIVATION_Q8_0,
        .gate_function = terms[TERM_GELU] > 0 ? TKS_GATE_GELU_TANH : TKS_GATE_SILU,
        .is_quantized_ahead = terms[TERM_AHEAD] > 0};
    for (int i = 0; i < EXPERTS_STACKS; i++)
        options.has_planes[i] = terms[TERM_PLANES] > 0 && options.types[i] == TKS_Q2_0;
    const schedule dealt = deal_experts(&options.sum, timed->batch, random);
    /* Rounding up adds less than a call, whose ids were dealt too. */
    const int64_t distinct = timed->batch < DISTINCT_TOKENS ? timed->batch : DISTINCT_TOKENS;
    const int64_t draws = (dealt.calls * timed->batch + distinct - 1) / distinct;
    problem posed = experts_pose(options, distinct, draws, 1, random);
    data_fill_normal(posed.logits, posed.distinct * posed.width, 1, random);
    problem_supply_ids(&posed, MIXTURE_INDICES, dealt.ids);
    free(dealt.ids);
    return posed;
}

static double experts_touched(const rotation *slots) {
    const mixture *sum = &((const layer *)slots->posed->own)->options.sum;
    const int64_t tokens = slots->timed->batch;
    int64_t latest_call[TKS_ROUTE_MAX_EXPERTS] = {0}, touched = 0;
    for (int64_t key = 0; key < slots->count * tokens; key++)
        for (int64_t slot = 0; slot < sum->k; slot++) {
            int64_t *latest = &latest_call[mixture_expert(slots->posed, sum, key, slot)];
            touched += *latest <= key / tokens;
            *latest = key / tokens + 1;
        }
    return (double)touched / (double)slots->count;
}

const benchmark combine_benchmark = {
    .operation = &combine_operation,
    .names = combine_names,
    .max_width = MAX_WEIGHTS_WIDTH,
    .terms = TERM_BIT(TERM_K) | TERM_BIT(TERM_SHARED) | TERM_BIT(TERM_RESIDUAL),
    .required_terms = TERM_BIT(TERM_K),
    .has_second_type = true,
    .has_only_floats = true,
    .require_fit = require_combine_fit,
    .pose = pose_combine,
    .outputs = 1U << MIXTURE_Y,
    .floor = FLOOR_MOVES_AS_MUCH,
};

const benchmark experts_benchmark = {
    .operation = &experts_operation,
    .names = experts_names,
    .max_width = MAX_WEIGHTS_WIDTH,
    .terms = TERM_BIT(TERM_FF) | TERM_BIT(TERM_EXPERTS) | TERM_BIT(TERM_K) | TERM_BIT(TERM_FLOAT) |
             TERM_BIT(TERM_AHEAD) | TERM_BIT(TERM_PLANES) | TERM_BIT(TERM_GELU) |
             TERM_BIT(TERM_SHARED) | TERM_BIT(TERM_RESIDUAL) | TERM_BIT(TERM_DOWN),
    .required_terms = TERM_BIT(TERM_FF) | TERM_BIT(TERM_EXPERTS) | TERM_BIT(TERM_K),
    .has_second_type = true,
    .require_fit = require_experts_fit,
    .pose = pose_experts,
    .outputs = 1U << MIXTURE_Y,
    .floor = FLOOR_READS_WEIGHTS,
    .experts_touched = experts_touched,
};
