/* Routing's cases: every score, with and without a bias and groups, at the numbers of experts where
 * a kernel may change its method. The seed chooses the other options. */
#include "check/route.h"

/* A planned case's options: a score, these flags, and then its place in one of the tables. */
enum { SCORE = 3, BIAS = 4, GROUPED = 8, LISTED = 16, KNOWN = 32, PLACE = 64 };
enum { SCORES = 3, VARIANTS = SCORES * 4 };

/* Models' own, then odd and extreme groups. */
static const struct grouping {
    int64_t experts, k, groups, top_groups;
} groupings[] = {{256, 8, 8, 4},       {160, 6, 8, 3},     {256, 8, 1, 1},      {384, 8, 1, 1},
                 {1024, 32, 1, 1},     {8, 2, 1, 1},       {32, 32, 1, 1},      {96, 12, 32, 4},
                 {1024, 32, 1024, 32}, {1024, 9, 512, 40}, {1024, 32, 2, 1},    {1023, 31, 33, 1},
                 {990, 30, 66, 2},     {512, 10, 16, 16},  {1000, 7, 200, 199}, {64, 16, 8, 2}};

/* Rows that are all `logit`, but for one expert, which may have its own logit and its own bias. */
static const struct known_row {
    const char *label;
    int64_t experts, k, special;
    tks_score_function score;
    float logit, special_logit, bias, special_bias;
} known_rows[] = {
    {"all NaN", 8, 2, 0, TKS_SCORE_SOFTMAX, NAN, NAN, 0, 0},
    {"all zero", 384, 6, 0, TKS_SCORE_SOFTMAX, 0, 0, 0, 0},
    {"a bias that only ranks", 2, 2, 0, TKS_SCORE_SIGMOID, 0, 0, 0, 0.4f},
    {"biases that bf16 would tie", 2, 1, 1, TKS_SCORE_SIGMOID, 0, 0, 7, 7.01f},
    {"all -200", 256, 8, 0, TKS_SCORE_SIGMOID, -200, -200, 0, 0},
    {"one positive", 512, 10, 338, TKS_SCORE_SOFTMAX, -1, 1, 0, 0},
};

static unsigned variant_options(int64_t turn) {
    return (unsigned)(turn % SCORES) | (turn / SCORES & 1 ? BIAS : 0) |
           (turn / SCORES & 2 ? GROUPED : 0);
}

static void add(plan *cases, case_style style, int64_t experts, unsigned options, bool is_quick) {
    plan_add(cases, (planned_case){style, plan_type(cases->count + cases->count / VARIANTS),
                                   experts, .is_quick = is_quick, .options = options});
}

void route_plan(plan *cases) {
    for (unsigned i = 0; i < COUNT_OF(known_rows); i++)
        add(cases, STYLE_SAMPLE, known_rows[i].experts, KNOWN | i * PLACE, true);
    rung rungs[MAX_RUNGS];
    const int count = plan_ladder(rungs, TKS_ROUTE_MAX_EXPERTS);
    for (int i = 0; i < count; i++)
        for (int turn = 0; turn < VARIANTS; turn++)
            add(cases, STYLE_SAMPLE, rungs[i].size, variant_options(turn),
                rungs[i].is_quick && (i + turn) % 4 == 0);
    for (unsigned i = 0; i < COUNT_OF(groupings); i++) {
        const int64_t experts = groupings[i].experts;
        for (unsigned turn = 0; turn < VARIANTS; turn++)
            add(cases, turn % 4 ? STYLE_SAMPLE : STYLE_KINDS, experts,
                variant_options(turn) | LISTED | i * PLACE, (i + turn) % (i < 2 ? 3 : 12) == 1);
        for (case_style style = STYLE_BATCHES; style <= STYLE_CHAIN && i < 8; style++)
            add(cases, style, experts, variant_options(i + 4 * style) | LISTED | i * PLACE, i < 2);
    }
}

static problem pose_known(const planned_case *planned) {
    const struct known_row *known = &known_rows[planned->options / PLACE];
    problem posed = problem_create(&route_operation, planned->type, known->experts, known->k, 1);
    ((router *)posed.own)->score = known->score;
    posed.labels[0] = known->label;
    float *bias = known->special_bias != 0 ? problem_supply(&posed, ROUTE_BIAS) : NULL;
    for (int64_t e = 0; e < known->experts; e++) {
        posed.logits[e] = e == known->special ? known->special_logit : known->logit;
        if (bias) bias[e] = e == known->special ? known->special_bias : known->bias;
    }
    return posed;
}

static struct grouping some_grouping(int64_t experts, bool is_grouped, random_state *random) {
    struct grouping drawn = {experts, .groups = 1};
    if (is_grouped && experts > 1) {
        drawn.groups = 1 + random_size(random, experts - 1);
        while (experts % drawn.groups) drawn.groups++;
    }
    drawn.top_groups = random_size(random, drawn.groups);
    const int64_t eligible = experts / drawn.groups * drawn.top_groups;
    const int64_t most = eligible < TKS_ROUTE_MAX_K ? eligible : TKS_ROUTE_MAX_K;
    const int64_t ks[] = {most, 1 + random_below(random, most), random_size(random, most),
                          most < 8 ? most : 8};
    drawn.k = RANDOM_CHOICE(random, ks);
    return drawn;
}

/* Below zero, a dropped group's experts would win if they were only zeroed. Under a large bias,
 * different scores round to true ties. */
static void draw_bias(problem *posed, random_state *random) {
    static const float means[] = {0, 0, 0, -10, 7, 1e6f}, spreads[] = {0, 1e-4f, 0.01f, 0.1f, 1};
    static const float unranked[] = {-INFINITY, NAN, -INFINITY, -NAN, INFINITY};
    const float mean = RANDOM_CHOICE(random, means), spread = RANDOM_CHOICE(random, spreads);
    const bool has_ties = random_one_in(random, 4);
    float *bias = problem_supply(posed, ROUTE_BIAS);
    for (int64_t e = 0; e < posed->width; e++)
        bias[e] = mean + spread * (has_ties ? (float)random_below(random, 3) : bell(random));
    if (!random_one_in(random, 4)) return;
    const int64_t kinds = 1 + random_below(random, COUNT_OF(unranked));
    for (int64_t left = random_size(random, 4 * posed->width); left > 0; left--)
        bias[random_below(random, posed->width)] = unranked[random_below(random, kinds)];
}

static void draw_scales(problem *posed, random_state *random) {
    static const float scales[] = {1, 1, 1, 1, 2.5f, 2.827f, 16, -0.3f, 1e-6f, 1e12f, 0};
    ((router *)posed->own)->scale = RANDOM_CHOICE(random, scales);
    if (!random_one_in(random, 3)) return;
    float *own = problem_supply(posed, ROUTE_EXPERT_SCALES);
    for (int64_t e = 0; e < posed->width; e++)
        own[e] = (float)(random_below(random, 64) - 8) * 0.037f;
}

/* The last rows are those whose sigmoids are all 1 in f32, and all 0. */
static void draw_tokens(problem *posed, bool only_ordinary, random_state *random) {
    problem_draw_logits(posed, only_ordinary, random);
    for (int64_t i = 0; i < 2 && !only_ordinary; i++) {
        const int64_t row = posed->distinct - 1 - i;
        posed->labels[row] = i ? "around 30" : "around -200";
        for (int64_t e = 0; e < posed->width; e++)
            posed->logits[row * posed->width + e] = (i ? 30.0f : -200.0f) + 3 * bell(random);
    }
}

problem route_pose_planned(const planned_case *planned, bool quick, random_state *random) {
    const unsigned options = planned->options;
    if (options & KNOWN) return pose_known(planned);
    const struct grouping shape = options & LISTED
                                      ? groupings[options / PLACE]
                                      : some_grouping(planned->width, options & GROUPED, random);
    const bool is_chain = planned->style == STYLE_CHAIN;
    const bool is_costly = quick && shape.groups > 128;
    problem posed = problem_create(&route_operation, planned->type, shape.experts, shape.k,
                                   is_chain || is_costly ? 7 : LOGITS_KINDS + 3);
    /* A listed grouping is planned twice, and so takes both of a group's scores. */
    const bool wants_sum = options & LISTED ? options & GROUPED : random_one_in(random, 2);
    *(router *)posed.own = (router){
        (tks_score_function)(options & SCORE), shape.groups, shape.top_groups,
        wants_sum && shape.experts > shape.groups ? TKS_GROUP_SCORE_TOP2_SUM : TKS_GROUP_SCORE_MAX,
        1};
    posed.renormalize = !random_one_in(random, 3);
    posed.extra_row_cost = shape.experts * (1 + shape.k / 8) + shape.groups * shape.groups / 16;
    draw_tokens(&posed, is_chain, random);
    if (options & BIAS) draw_bias(&posed, random);
    draw_scales(&posed, random);
    return posed;
}
