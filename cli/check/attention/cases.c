/* The cases of attention and its stages: their shapes, options and lengths. */
#include <stdlib.h>

#include "check/attention/scene.h"

/* A planned case's options are its stage and these. Any but the last two may also be drawn. */
enum { STAGE_BITS = 3, WINDOWED = 4, FAR = 8, HOLED = 16, LATENT = 32, APPENDS = 64, PLAIN = 128 };

static void add(plan *cases, case_style style, tks_type type, head_shape shape, unsigned options,
                bool is_quick) {
    plan_add(cases, (planned_case){style, type, shape.span ? shape.span : 1, .is_quick = is_quick,
                                   .options = options, .heads = shape});
}

/* Each type with up to 8 columns, up to 16 and more, and with one, two and more panels of 128. */
static void plan_variants(plan *cases, stage computes) {
    static const int32_t dims[][2] = {{64, 64}, {256, 256}, {576, 512}, {128, 128},
                                      {80, 80}, {96, 96},   {192, 128}};
    static const int32_t columns[][2] = {{4, 1}, {3, 4}, {7, 3}, {8, 1}, {16, 1}};
    for (int d = 0; d < COUNT_OF(dims); d++)
        for (int c = 0; c < COUNT_OF(columns); c++)
            for (int turn = 0; turn < CACHE_TYPES; turn++) {
                const bool is_quick = c < 3 && (d == 1 || d == 2 || d == (c + turn) % 2 * 3);
                if (!is_quick && computes != STAGE_FUSED && (d + c + turn) % 3) continue;
                add(cases, STYLE_SAMPLE, cache_type(turn),
                    (head_shape){dims[d][0], dims[d][1], .group = columns[c][0],
                                 .tokens = columns[c][1]},
                    computes | (c == 0 ? PLAIN : 0), is_quick);
            }
}

/* A stage takes every third of these. */
static void plan_ladders(plan *cases, stage computes) {
    static const int32_t groups[] = {1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 40, 128, TKS_MAX_HEADS};
    static const int32_t tokens[] = {1, 2, 3, 4, 8, 15, 16};
    const int step = computes == STAGE_FUSED ? 1 : 3, sizes = TKS_MAX_HEAD_DIM / 8;
    for (int i = 0; i < sizes; i += step)
        add(cases, STYLE_SAMPLE, cache_type(i + i / 4),
            (head_shape){8 + 8 * i, .value_dim = 8 + 8 * ((29 * i + 4) % sizes)}, computes, i == 0);
    for (int i = 0; i < COUNT_OF(groups) * COUNT_OF(tokens); i += step) {
        const head_shape shape = {.group = groups[i / COUNT_OF(tokens)],
                                  .tokens = tokens[i % COUNT_OF(tokens)]};
        add(cases, STYLE_SAMPLE, cache_type(i), shape, computes, i == 6 || i == 72 || i == 77);
    }
    rung rungs[MAX_RUNGS];
    const int count = plan_ladder(rungs, TKS_ATTENTION_MAX_SPAN);
    for (int i = 0; i < count; i++) {
        const int32_t size = (int32_t)rungs[i].size;
        const bool is_long = size > (1 << 15) + 1, is_quick = size == 17 || size == 1025;
        if (!is_quick && i < count - 1 && ((is_long && !rungs[i].is_quick) || i % step)) continue;
        add(cases, is_long ? STYLE_ONE_ROW : STYLE_SAMPLE, cache_type(i + i / 6),
            (head_shape){.span = size}, computes, is_quick);
    }
}

void scene_plan(plan *cases, stage computes) {
    static const unsigned kinds[] = {0, WINDOWED, FAR, HOLED, LATENT, HOLED | FAR};
    static const head_shape batched[] = {{32, 32, 1, 2, 1, 4200},   {128, 128, 8, 4, 1, 1100},
                                         {256, 256, 1, 4, 1, 4176}, {64, 64, 2, 8, 4, 2100},
                                         {32, 64, 1, 3, 2, 33000},  {576, 512, 1, 16, 1, 1100},
                                         {32, 32, 131, 1, 2, 300},  {32, 32, 1024, 1, 1, 70},
                                         {128, 128, 3, 7, 3, 1500}, {8, 8, 1, 1, 1, 1 << 17}};
    const bool is_fused = computes == STAGE_FUSED;
    plan_variants(cases, computes);
    for (int i = 0; i < (is_fused ? COUNT_OF(kinds) : 2); i++)
        for (int turn = 0; turn < 2 * CACHE_TYPES; turn++)
            add(cases, STYLE_KINDS, cache_type(turn), (head_shape){.tokens = turn < 4 ? 3 : 0},
                computes | kinds[i], turn < 4 && (turn + i) % 2);
    for (int i = 0; i < CACHE_TYPES + COUNT_OF(batched) - 1; i++)
        add(cases, STYLE_BATCHES, cache_type(i), batched[i < CACHE_TYPES ? 0 : i - CACHE_TYPES + 1],
            computes, i < CACHE_TYPES);
    for (int turn = 0; turn < 4 * CACHE_TYPES; turn++) {
        const unsigned longer = is_fused ? APPENDS : computes == STAGE_APPLY ? STAGE_ALL : computes;
        add(cases, STYLE_CHAIN, cache_type(turn / 2), (head_shape){0}, turn % 2 ? longer : computes,
            turn < 2);
    }
    plan_ladders(cases, computes);
}

static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

/* How many positions fit into so many multiplications, and into a quarter as many elements. */
static int64_t affordable_span(const head_shape *shape, int64_t work) {
    const int64_t columns = (int64_t)shape->tokens * shape->group;
    return work / shape->kv_heads / (shape->key_dim + shape->value_dim + 16) /
           (columns < 8 ? 8 : columns);
}

/* Draws what the plan leaves open, ever smaller until the case is affordable. */
static head_shape draw_shape(const planned_case *planned, int64_t work, random_state *random) {
    static const int32_t dims[] = {8, 24, 32, 64, 64, 80, 96, 128, 128, 136, 256, 264};
    head_shape shape = planned->heads;
    for (int64_t most = 48; most > 0; most--) {
        shape = planned->heads;
        const int32_t dim = (int32_t)least(RANDOM_CHOICE(random, dims), 8 * most);
        const int64_t other = random_one_in(random, 3) ? random_size(random, 8 * most) : dim;
        shape.key_dim = storage_round_dim(planned->type, shape.key_dim ? shape.key_dim : dim);
        shape.value_dim =
            storage_round_dim(planned->type, shape.value_dim ? shape.value_dim : other);
        if (!shape.group) shape.group = (int32_t)random_size(random, least(20, most + 1));
        if (!shape.tokens) shape.tokens = (int32_t)random_size(random, least(16, most));
        if (!shape.kv_heads)
            shape.kv_heads =
                (int32_t)random_size(random, least(most / 6 + 1, TKS_MAX_HEADS / shape.group));
        if (affordable_span(&shape, work) >= (shape.span ? shape.span : 200)) break;
    }
    const int64_t limit = least(affordable_span(&shape, work), 6000);
    const int64_t shortest = affordable_span(&shape, 4 * work) > 65 ? 65 : 17;
    if (!shape.span)
        shape.span = (int32_t)(shortest + limit / 4 + random_below(random, limit / 2 + 1));
    return shape;
}

static void draw_scaling(scene *all, random_state *random) {
    static const float scales[] = {1, 0.0625f, 0.3f, -0.11f, -1, 0, 1e-10f, 1e10f};
    static const float softcaps[] = {50, 50, 30, 5, 0.5f, 1e-30f, 1e30f};
    if (random_one_in(random, 2))
        all->scale = scales[random_below(random, COUNT_OF(scales) - 2 * (all->q_type == TKS_F16))];
    if (random_one_in(random, 4)) all->softcap = RANDOM_CHOICE(random, softcaps);
    if (all->computes != STAGE_FUSED || !random_one_in(random, 3)) return;
    static const float extremes[] = {-INFINITY, -INFINITY, -1e4f, 1e4f, 12};
    all->sinks = must_allocate((size_t)all->heads, sizeof(float));
    for (int32_t head = 0; head < all->heads; head++)
        all->sinks[head] =
            random_one_in(random, 5) ? RANDOM_CHOICE(random, extremes) : 3 + 2 * bell(random);
}

static void draw_options(scene *all, unsigned options, random_state *random) {
    static const int32_t hole_slots[] = {1, 3, 16, 48, 256};
    head_shape *shape = &all->shape;
    const bool is_fused = all->computes == STAGE_FUSED;
    const bool may_vary = is_fused && !all->appends;
    all->is_causal = !random_one_in(random, 6);
    all->is_far = options & FAR || (is_fused && random_one_in(random, 12));
    if (all->is_far || options & WINDOWED || random_one_in(random, 4)) {
        /* A stage's rows of scores hold the whole length. */
        all->window = is_fused || shape->span > 1 << 15 ? shape->span : (shape->span + 1) / 2;
        if (shape->span < 1000 && random_one_in(random, 3))
            all->window = (int32_t)random_size(random, shape->span);
    } else if (random_one_in(random, 20)) {
        all->window = INT32_MAX;
    }
    if (options & HOLED || (may_vary && shape->span < 5000 && random_one_in(random, 12)))
        all->hole_slots = RANDOM_CHOICE(random, hole_slots);
    if (options & LATENT && shape->value_dim > shape->key_dim) shape->value_dim = shape->key_dim;
    const int64_t spare = shape->key_dim - shape->value_dim;
    if (is_fused && spare >= 0 && (options & LATENT || random_one_in(random, spare ? 3 : 12)))
        all->values_at = random_one_in(random, 2) ? 0 : spare;
    if (all->computes != STAGE_APPLY) draw_scaling(all, random);
}

/* Adds positions that have left the window. */
static int32_t length_with_past(const scene *all, int64_t length, random_state *random) {
    static const int32_t far[] = {INT32_MAX, INT32_MAX, INT32_MAX - 63, (1 << 30) + 7, 1 << 24};
    if (!all->window || length < all->window) return (int32_t)length;
    if (all->is_far)
        return RANDOM_CHOICE(random, far) -
               (random_one_in(random, 2) ? 0 : (int32_t)random_size(random, 999));
    if (all->computes != STAGE_FUSED) return (int32_t)length;
    return (int32_t)(length + random_size(random, least(3 * length + 70, 3000)) - 1);
}

static void draw_sequences(scene *all, case_style style, random_state *random) {
    const int32_t span_limit = all->shape.span;
    const bool is_chain = style == STYLE_CHAIN;
    all->count = style == STYLE_KINDS ? MAX_SEQUENCES : style == STYLE_BATCHES ? 8 : 5;
    for (int i = 0; i < all->count; i++) {
        sequence *one = &all->sequences[i];
        int64_t length =
            random_size(random, style == STYLE_KINDS ? span_limit : span_limit / 2 + 1);
        if (random_one_in(random, 3))
            length = (length + 15) / 16 * 16 + random_below(random, 3) - 1;
        if (style == STYLE_KINDS && i % 2) length = span_limit - length / 2;
        if (i == 1) length = 1 + random_below(random, 3);
        if (i == 4 && random_one_in(random, 2)) length = 0;
        length = i ? least(length, span_limit) : span_limit;
        one->length = i == 1 ? (int32_t)length : length_with_past(all, length, random);
        one->first = scene_seen(all, one, 0).first;
        const bool is_spoiled = i > 1 && length > 0 && !is_chain && random_one_in(random, 3);
        if (all->hole_slots && !is_spoiled) /* the remainder by 4 says how many are missing */
            one->holes = (random_bits(random) | 4) >> 2 << 2 | (i ? random_below(random, 4) : 0);
        const bool is_awkward = !is_chain && (i > 0 || random_one_in(random, 3));
        scene_draw_sequence(all, one, is_awkward,
                            is_spoiled ? (flaw_place)(1 + random_below(random, 3)) : FLAW_NONE,
                            random);
    }
}

problem scene_pose(const operation *op, const planned_case *planned, bool quick,
                   random_state *random) {
    const int64_t work = (quick ? 1 << 18 : 1 << 23) / (planned->style == STYLE_KINDS ? 8 : 1);
    problem posed = problem_create_bare(op, planned->width, 1);
    scene *all = posed.own = must_allocate(1, sizeof *all);
    all->computes = (stage)(planned->options & STAGE_BITS);
    all->shape = draw_shape(planned, work, random);
    all->heads = all->shape.kv_heads * all->shape.group;
    all->cache_type = planned->type;
    all->q_type = plan_type(random_below(random, TYPES));
    /* Only f32 shows the error budget at work. */
    const bool is_plain = planned->options & PLAIN;
    all->out_type = is_plain ? TKS_F32 : plan_type(random_below(random, TYPES + 1));
    all->values_at = -1, all->is_causal = true, all->scale = TKS_ATTENTION_DEFAULT_SCALE;
    all->appends = planned->options & APPENDS;
    if (!is_plain) draw_options(all, planned->options, random);
    all->row_bytes[CACHE_KEYS] = blocks_bytes(all->cache_type, all->shape.key_dim);
    all->row_bytes[CACHE_VALUES] = blocks_bytes(all->cache_type, all->shape.value_dim);
    draw_sequences(all, planned->style, random);
    return posed;
}

void scene_describe(const problem *posed, char *text, size_t capacity) {
    const scene *all = posed->own;
    const head_shape *shape = &all->shape;
    size_t used = 0;
#define SAY(...) (used += (size_t)snprintf(text + used, capacity - used, __VA_ARGS__))
    SAY("%s cache, %d heads on %d, key_dim %d, value_dim %d", tks_type_name(all->cache_type),
        all->heads, shape->kv_heads, shape->key_dim, shape->value_dim);
    if (all->values_at >= 0) SAY(", values at element %d of the keys", (int)all->values_at);
    if (all->computes != STAGE_APPLY) SAY(", q %s", tks_type_name(all->q_type));
    if (all->computes != STAGE_SCORES) SAY(", out %s", tks_type_name(all->out_type));
    if (all->window) SAY(", window %d", all->window);
    if (!all->is_causal) SAY(", not causal");
    if (all->scale != TKS_ATTENTION_DEFAULT_SCALE) SAY(", scale %g", all->scale);
    if (all->softcap) SAY(", softcap %g", all->softcap);
    if (all->sinks) SAY(", sinks");
    if (all->hole_slots) SAY(", pages missing in runs of %d slots", all->hole_slots);
    if (all->appends) SAY(", after tks_kv_append");
    if (all->computes == STAGE_ALL) SAY(", after tks_attention_scores and tks_softmax");
#undef SAY
}

void scene_release(problem *posed) {
    scene *all = posed->own;
    for (sequence *one = all->sequences; one < all->sequences + all->count; one++) {
        free(one->rows[CACHE_KEYS]), free(one->rows[CACHE_VALUES]);
        free(one->queries), free(one->query_kinds);
        free(one->results), free(one->lses);
    }
    free(all->sinks);
}
