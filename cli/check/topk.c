/* Top-k for `check`: its cases, its arrays, and what counts as right. */
#include <inttypes.h>
#include <math.h>

#include "check/plan.h"
#include "check/topk.h"

/* Spread evenly over the logarithm of one third of the range of k. */
static int64_t some_k(int64_t third, random_state *random) {
    static const double exponents[] = {0, 5, 8, 11};
    const double low = exponents[third % 3], high = exponents[third % 3 + 1];
    return llround(exp2(low + (high - low) * random_fraction(random)));
}

static void plan_vocabularies(plan *cases, random_state *random) {
    rung rungs[MAX_RUNGS];
    const int count = plan_ladder(rungs, TKS_MAX_VOCAB);
    for (int i = 0; i < count; i++) {
        const int64_t vocab = rungs[i].size;
        /* Every type with every third of k's range; as rows get costly, the rungs take turns. */
        const int pairs = vocab <= (1 << 16) + 1 ? 9 : vocab <= (1 << 19) + 1 ? 3 : 1;
        for (int pair = 0; pair < pairs; pair++) {
            const int64_t k = some_k(pair + pair / 3 + i / 3, random);
            const bool is_quick = rungs[i].is_quick && pair < (vocab < (1 << 18) ? 3 : 1);
            plan_add(cases, (planned_case){STYLE_SAMPLE, plan_type(i + pair), vocab, k,
                                           .is_quick = is_quick});
        }
    }
}

static void plan_ks(plan *cases) {
    rung rungs[MAX_RUNGS];
    const int count = plan_ladder(rungs, TKS_TOPK_MAX_K);
    for (int i = 0; i < count; i++) {
        const int64_t k = rungs[i].size;
        const int64_t vocabs[] = {k, k + 1, 2 * k + 3, 9 * k + 5, 32000, 50257, 151936};
        for (int j = 0; j < COUNT_OF(vocabs); j++) {
            const bool is_quick = rungs[i].is_quick && j % 2 == i % 2;
            plan_add(cases, (planned_case){STYLE_SAMPLE, plan_type(i + j), vocabs[j], k,
                                           .is_quick = is_quick});
        }
    }
}

static void plan_topk(plan *cases) {
    static const plan_shape shapes[] = {
        {4, 2, false},       {257, 8, true},      {4099, 2048, false},
        {32000, 128, false}, {50257, 256, true},  {128256, 1024, false},
        {151936, 20, true},  {262144, 64, false}, {1048579, 2048, false}};
    random_state random = {0};
    plan_vocabularies(cases, &random);
    plan_ks(cases);
    plan_styles(cases, shapes, COUNT_OF(shapes));
}

static row_array output(const char *name, int64_t length) {
    return (row_array){name, sizeof(float), length, .is_output = true, .is_optional = true};
}

static void declare(problem *posed) {
    row_array *arrays = posed->arrays;
    arrays[TOPK_TEMPERATURES] = (row_array){"temperatures", sizeof(float), .length = 1};
    arrays[TOPK_INDICES] = (row_array){"indices", sizeof(int32_t), posed->k, .is_output = true};
    arrays[TOPK_VALUES] = output("values", posed->k);
    arrays[TOPK_ROW_MAX] = output("row_max", 1);
    arrays[TOPK_ROW_SUM] = output("row_sum", 1);
    arrays[TOPK_LSE] = output("lse", 1);
    arrays[TOPK_PROBS] = output("probs", posed->k);
}

static void vary(problem *posed, case_style style, random_state *random) {
    if (style == STYLE_CHAIN) return;
    posed->log = random_one_in(random, 3);
    posed->renormalize = random_one_in(random, 3);
    problem_vary_temperature(posed, TOPK_TEMPERATURES, random);
}

static tks_topk_args arguments_for(const problem *posed, const binding *where) {
    tks_topk_args args;
    tks_topk_init(&args, sizeof args);
    args.rows = where->rows;
    args.vocab = posed->width;
    args.k = posed->k;
    args.type = posed->type;
    args.temperature = posed->temperature;
    args.log = posed->log;
    args.renormalize = posed->renormalize;
    args.logits = where->addresses[LOGITS_ARRAY];
    args.logits_stride = where->strides[LOGITS_ARRAY];
    args.temperatures = where->addresses[TOPK_TEMPERATURES];
    args.indices = where->addresses[TOPK_INDICES];
    args.values = where->addresses[TOPK_VALUES];
    args.row_max = where->addresses[TOPK_ROW_MAX];
    args.row_sum = where->addresses[TOPK_ROW_SUM];
    args.lse = where->addresses[TOPK_LSE];
    args.probs = where->addresses[TOPK_PROBS];
    return args;
}

static tks_status workspace(const tks_device *device, const problem *posed, const binding *where,
                            size_t *bytes) {
    const tks_topk_args args = arguments_for(posed, where);
    return tks_topk_workspace(device, &args, bytes);
}

static tks_status launch(const tks_exec *exec, const problem *posed, const binding *where) {
    const tks_topk_args args = arguments_for(posed, where);
    return tks_topk(exec, &args);
}

static bool judge_indices(const problem *posed, int64_t row, const int32_t *got, verdict *result) {
    const int32_t *expected = problem_expected(posed, TOPK_INDICES, row);
    const float *logits = posed->logits + row * posed->width;
    for (int64_t i = 0; i < posed->k; i++) {
        if (got[i] == expected[i]) continue;
        if (got[i] < 0 || got[i] >= posed->width)
            return verdict_reject(result, "element %" PRId64 " is %d (0x%x), out of range, not %d",
                                  i, got[i], (unsigned)got[i], expected[i]);
        return verdict_reject(result, "element %" PRId64 " is %d (logit %.9g), not %d (logit %.9g)",
                              i, got[i], logits[got[i]], expected[i], logits[expected[i]]);
    }
    return true;
}

static bool judge_exact(const float *got, const float *expected, int64_t count, bool signed_zeros,
                        verdict *result) {
    for (int64_t i = 0; i < count; i++) {
        const bool same_sign = !signed_zeros || !signbit(got[i]) == !signbit(expected[i]);
        if (isnan(expected[i]) ? isnan(got[i]) : got[i] == expected[i] && same_sign) continue;
        return verdict_reject(result, "element %" PRId64 " is %.9g, not exactly %.9g", i, got[i],
                              expected[i]);
    }
    return true;
}

static bool judge(const problem *posed, int array, const outcome *made, verdict *result) {
    const int64_t row = made->row;
    const void *got = made->got[array];
    const float *expected = problem_expected(posed, array, row);
    switch (array) {
    case TOPK_INDICES:
        return judge_indices(posed, row, got, result);
    case TOPK_VALUES:
        return judge_exact(got, expected, posed->k, true, result);
    case TOPK_ROW_MAX:
        return judge_exact(got, expected, 1, false, result);
    case TOPK_ROW_SUM:
        return verdict_close(result, MEASURE_SUM, TKS_F32, got, expected, 1);
    case TOPK_LSE:
        return verdict_close(result, MEASURE_LOGARITHM, TKS_F32, got, expected, 1);
    default:
        return verdict_close(result, posed->log ? MEASURE_LOGARITHM : MEASURE_PROBABILITY, TKS_F32,
                             got, expected, posed->k) &&
               verdict_masks(result, TKS_F32, got, expected,
                             problem_expected(posed, TOPK_VALUES, row), posed->k);
    }
}

const operation topk_operation = {.name = "topk",
                                  .plan = plan_topk,
                                  .declare = declare,
                                  .vary = vary,
                                  .workspace = workspace,
                                  .launch = launch,
                                  .judge = judge};
