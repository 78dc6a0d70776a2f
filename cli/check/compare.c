/* The comparison of two models for `check`: its cases, its arrays, and what counts as right. */
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "check/compare.h"

/* How a row of the other logits follows from the base's. */
typedef enum relation {
    EQUAL,
    SHIFTED,
    ROUNDED,
    NOISY,
    SCALED,
    INDEPENDENT,
    ONE_MOVED,
    TWO_VALUED,
    MASKED_ALIKE,
    MASKED_IN_BASE,
    MASKED_IN_OTHER,
    ANY_KIND,
    RELATIONS
} relation;

static const char *const relation_names[RELATIONS] = {"equal",
                                                      "shifted",
                                                      "rounded",
                                                      "noisy",
                                                      "scaled",
                                                      "independent",
                                                      "one token moved",
                                                      "two-valued",
                                                      "masked alike",
                                                      "masked in the base",
                                                      "masked in the other",
                                                      "of any kind"};

static void plan_compare(plan *cases) {
    static const plan_shape shapes[] = {
        {7, 0, false}, {2500, 0, true}, {32003, 0, true}, {151936, 0, false}, {1048579, 0, false}};
    plan_vocabulary_ladder(cases, 4);
    for (int i = 0; i < 45; i++)
        plan_add(cases, (planned_case){STYLE_SAMPLE, plan_type(i), i % 2 ? 50257 : 151936, 0,
                                       .is_quick = i < 4});
    plan_styles(cases, shapes, COUNT_OF(shapes));
}

static void declare(problem *posed) {
    row_array *arrays = posed->arrays;
    posed->second_type = posed->type;
    arrays[LOGITS_ARRAY].name = "base";
    arrays[COMPARE_OTHER] =
        (row_array){"other", tks_type_size(posed->type), posed->width, .is_strided = true};
    arrays[COMPARE_SAME_TOP] = (row_array){
        "same_top", sizeof(uint8_t), 1, .is_integer = true, .is_output = true, .is_optional = true};
    arrays[COMPARE_KL] =
        (row_array){"kl", sizeof(float), 1, .is_output = true, .is_optional = true};
}

void compare_supply_other(problem *posed, const float *other) {
    posed->arrays[COMPARE_OTHER].element_bytes = tks_type_size(posed->second_type);
    must(tks_convert(problem_supply(posed, COMPARE_OTHER), posed->second_type, other, TKS_F32,
                     posed->distinct * posed->width));
}

static void round_to(tks_type type, float *values, int64_t count) {
    if (type == TKS_F32) return;
    uint16_t *narrow = must_allocate((size_t)count, sizeof *narrow);
    must(tks_convert(narrow, type, values, TKS_F32, count));
    must(tks_convert(values, TKS_F32, narrow, type, count));
    free(narrow);
}

typedef struct row_pair {
    float *base, *other;
    int64_t width;
} row_pair;

static void add_noise(row_pair rows, random_state *random) {
    const float spread = (float)(1e-4 * pow(3e4, random_fraction(random)));
    for (int64_t i = 0; i < rows.width; i++) rows.other[i] += spread * bell(random);
}

/* The token holds next to none of the mass in one row, and may hold most of it in the other. */
static void move_one(row_pair rows, random_state *random) {
    static const float moves[] = {0.01f, 1, 5, 12, 20, 40, 100, 1000, 60000};
    const float level = random_one_in(random, 2) ? 0 : 10 * bell(random);
    for (int64_t i = 0; i < rows.width; i++) rows.base[i] = rows.other[i] = level;
    float *moved = random_one_in(random, 2) ? rows.base : rows.other;
    const float move = RANDOM_CHOICE(random, moves);
    const int64_t place = some_place(rows.width, random);
    moved[place] += random_one_in(random, 2) ? move : -move;
}

/* Every term rounds the same way, so errors add up and do not cancel. */
static void fill_two_values(row_pair rows, random_state *random) {
    const float gap = 6 * bell(random), change = (float)pow(10, 1 - 4 * random_fraction(random));
    const float shift = random_one_in(random, 2) ? 0 : 5 * bell(random);
    const int64_t odds = 1 + random_size(random, rows.width);
    const bool is_sorted = random_one_in(random, 2);
    for (int64_t i = 0; i < rows.width; i++) {
        const bool is_rare = is_sorted ? i <= rows.width / odds : random_one_in(random, odds);
        rows.base[i] = is_rare ? gap : 0;
        rows.other[i] = shift + (is_rare ? gap + change : 0);
    }
}

/* Masks a stretch, or tokens all over, or a single one. */
static void mask_some(row_pair rows, relation how, random_state *random) {
    static const float masks[] = {-INFINITY, -INFINITY, -INFINITY, -FLT_MAX, -1e30f, -60000};
    const float in_base = RANDOM_CHOICE(random, masks);
    const float in_other = random_one_in(random, 4) ? RANDOM_CHOICE(random, masks) : in_base;
    const int64_t count = random_one_in(random, 2) ? random_size(random, rows.width)
                                                   : random_below(random, rows.width);
    const int64_t start = some_place(rows.width, random);
    const bool is_stretch = random_one_in(random, 2);
    if (!random_one_in(random, 4)) add_noise(rows, random);
    for (int64_t i = 0; i < count; i++) {
        const int64_t place =
            is_stretch ? (start + i) % rows.width : random_below(random, rows.width);
        if (how != MASKED_IN_OTHER) rows.base[place] = in_base;
        if (how != MASKED_IN_BASE) rows.other[place] = in_other;
    }
}

static void relate(const problem *posed, row_pair rows, relation how, random_state *random) {
    static const float shifts[] = {1e-3f, 0.3f, -1, 17, -300, 10000},
                       scales[] = {0.5f, 0.99f, 1.001f, 1.25f, -1};
    const float shift = how == SHIFTED || (how == NOISY && random_one_in(random, 3))
                            ? RANDOM_CHOICE(random, shifts)
                            : 0;
    const float scale = how == SCALED ? RANDOM_CHOICE(random, scales) : 1;
    if (how == EQUAL) round_to(posed->second_type, rows.base, rows.width);
    round_to(posed->type, rows.base, rows.width);
    for (int64_t i = 0; i < rows.width; i++) rows.other[i] = scale * rows.base[i] + shift;
    if (how == ROUNDED)
        round_to(random_one_in(random, 2) ? TKS_BF16 : TKS_F16, rows.other, rows.width);
    if (how == NOISY) add_noise(rows, random);
    if (how == ONE_MOVED) move_one(rows, random);
    if (how == TWO_VALUED) fill_two_values(rows, random);
    if (how >= MASKED_ALIKE && how <= MASKED_IN_OTHER) mask_some(rows, how, random);
    if (how != INDEPENDENT && how != ANY_KIND) return;
    const int64_t kind = random_below(random, how == ANY_KIND ? LOGITS_KINDS : LOGITS_HALF_MASKED);
    logits_fill(rows.other, rows.width, (logits_kind)kind, posed->second_type, 16, random);
}

static void vary(problem *posed, case_style style, random_state *random) {
    posed->second_type = plan_type(random_below(random, TYPES));
    relation *relations = posed->own = must_allocate((size_t)posed->distinct, sizeof *relations);
    float *other = must_allocate((size_t)(posed->distinct * posed->width), sizeof *other);
    for (int64_t row = 0; row < posed->distinct; row++) {
        const int64_t start = row * posed->width;
        const bool is_noisy = style == STYLE_CHAIN || random_one_in(random, 6);
        relations[row] = is_noisy ? NOISY : (relation)random_below(random, RELATIONS);
        relate(posed, (row_pair){posed->logits + start, other + start, posed->width},
               relations[row], random);
    }
    compare_supply_other(posed, other);
    free(other);
}

static tks_compare_args arguments_for(const problem *posed, const binding *where) {
    tks_compare_args args;
    tks_compare_init(&args, sizeof args);
    args.rows = where->rows;
    args.vocab = posed->width;
    args.base_type = posed->type;
    args.other_type = posed->second_type;
    args.base = where->addresses[LOGITS_ARRAY];
    args.base_stride = where->strides[LOGITS_ARRAY];
    args.other = where->addresses[COMPARE_OTHER];
    args.other_stride = where->strides[COMPARE_OTHER];
    args.same_top = where->addresses[COMPARE_SAME_TOP];
    args.kl = where->addresses[COMPARE_KL];
    return args;
}

static tks_status workspace(const tks_device *device, const problem *posed, const binding *where,
                            size_t *bytes) {
    const tks_compare_args args = arguments_for(posed, where);
    return tks_compare_workspace(device, &args, bytes);
}

static tks_status launch(const tks_exec *exec, const problem *posed, const binding *where) {
    const tks_compare_args args = arguments_for(posed, where);
    return tks_compare(exec, &args);
}

static bool rows_are_equal(const problem *posed, int64_t row) {
    float *other = must_allocate((size_t)posed->width, sizeof *other);
    must(tks_convert(other, TKS_F32, problem_input(posed, COMPARE_OTHER, row), posed->second_type,
                     posed->width));
    int64_t same = 0;
    while (same < posed->width && other[same] == posed->logits[row * posed->width + same]) same++;
    free(other);
    return same == posed->width;
}

static bool judge_kl(const problem *posed, int64_t row, float kl, verdict *result) {
    const float *expected = problem_expected(posed, COMPARE_KL, row);
    if (kl < 0) return verdict_reject(result, "it is negative: %.9g, not %.9g", kl, *expected);
    if (*expected == 0 && kl != 0 && rows_are_equal(posed, row))
        return verdict_reject(result, "it is %.9g for equal rows, not exactly 0", kl);
    return verdict_close(result, MEASURE_DIVERGENCE, TKS_F32, &kl, expected, 1);
}

static bool judge(const problem *posed, int array, const outcome *made, verdict *result) {
    const void *got = made->got[array];
    if (array == COMPARE_KL
            ? judge_kl(posed, made->row, *(const float *)got, result)
            : verdict_equal(result, *(const uint8_t *)got,
                            *(const uint8_t *)problem_expected(posed, array, made->row)))
        return true;
    const relation *relations = posed->own;
    const size_t used = strlen(result->reason);
    if (relations)
        snprintf(result->reason + used, sizeof result->reason - used, "; the pair: %s",
                 relation_names[relations[made->row]]);
    return false;
}

static void describe(const problem *posed, char *text, size_t capacity) {
    snprintf(text, capacity, ", the other in %s", tks_type_name(posed->second_type));
}

const operation compare_operation = {.name = "compare",
                                     .plan = plan_compare,
                                     .declare = declare,
                                     .vary = vary,
                                     .workspace = workspace,
                                     .launch = launch,
                                     .judge = judge,
                                     .describe = describe};
