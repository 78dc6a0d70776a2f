/* Merging partial results of attention for `bench`, beside a read of them. */
#include <inttypes.h>
#include <stdlib.h>

#include "bench/data.h"
#include "check/exact.h"

#define BUDGET 1e-5

enum { OUTS = LOGITS_ARRAY, LSES, OUT, LSE };
enum { DISTINCT_ROWS = 37 };

static const char *const names[] = {"attention_merge/32x128/parts2/f32",
                                    "attention_merge/1024x128/parts8/f32", NULL};

static tks_attention_merge_args arguments_for(const problem *posed, const binding *where) {
    tks_attention_merge_args args;
    tks_attention_merge_init(&args, sizeof args);
    args.outs = where->addresses[OUTS], args.lses = where->addresses[LSES];
    args.out = where->addresses[OUT], args.lse = where->addresses[LSE];
    args.parts = posed->k, args.rows = where->rows, args.dim = posed->width;
    args.outs_type = posed->type, args.out_type = posed->second_type;
    return args;
}

static tks_status workspace(const tks_device *device, const problem *posed, const binding *where,
                            size_t *bytes) {
    const tks_attention_merge_args args = arguments_for(posed, where);
    return tks_attention_merge_workspace(device, &args, bytes);
}

static tks_status launch(const tks_exec *exec, const problem *posed, const binding *where) {
    const tks_attention_merge_args args = arguments_for(posed, where);
    return tks_attention_merge(exec, &args);
}

static bool judge_out(const problem *posed, const outcome *made, double lse, verdict *result) {
    const int64_t dim = posed->width;
    const float *lses = problem_input(posed, LSES, made->key);
    float *outs = widened(problem_input(posed, OUTS, made->key), posed->type, posed->k * dim);
    float *got = widened(made->got[OUT], posed->second_type, dim);
    bool passed = true;
    for (int64_t i = 0; i < dim && passed; i++) {
        double sum = 0, magnitude = 0;
        for (int64_t part = 0; part < posed->k; part++) {
            const double product = exp(lses[part] - lse) * outs[part * dim + i];
            sum += product, magnitude += fabs(product);
        }
        passed = excess(got[i], sum, BUDGET * magnitude, posed->second_type) == 0 ||
                 verdict_reject(result, "element %" PRId64 " is %.9g, not %.9g", i, got[i], sum);
    }
    free(outs);
    free(got);
    return passed;
}

static bool judge(const problem *posed, int array, const outcome *made, verdict *result) {
    const float *lses = problem_input(posed, LSES, made->key);
    double total = 0;
    for (int64_t part = 0; part < posed->k; part++) total += exp((double)lses[part]);
    if (array == OUT) return judge_out(posed, made, log(total), result);
    return verdict_close(result, MEASURE_LOGARITHM, TKS_F32, made->got[LSE],
                         &(float){(float)log(total)}, 1);
}

static const operation merge_operation = {"attention_merge", .workspace = workspace,
                                          .launch = launch, .judge = judge,
                                          .solve = problem_solve_nothing};

static problem pose(const bench_case *timed, random_state *random) {
    problem posed = problem_create_bare(&merge_operation, timed->width, DISTINCT_ROWS);
    posed.type = timed->type, posed.second_type = timed->second_type;
    posed.k = (int64_t)timed->terms[TERM_PARTS];
    posed.arrays[OUTS] =
        (row_array){"outs", tks_type_size(posed.type), posed.width, .planes = posed.k};
    posed.arrays[LSES] = (row_array){"lses", sizeof(float), 1, .planes = posed.k};
    posed.arrays[OUT] =
        (row_array){"out", tks_type_size(posed.second_type), posed.width, .is_output = true};
    posed.arrays[LSE] = (row_array){"lse", sizeof(float), 1, .is_output = true};
    problem_supply_normal(&posed, OUTS, posed.type, random);
    problem_supply_normal(&posed, LSES, TKS_F32, random);
    return posed;
}

const benchmark attention_merge_benchmark = {
    .operation = &merge_operation,
    .names = names,
    .max_width = TKS_MAX_HEAD_DIM,
    .terms = TERM_BIT(TERM_PARTS),
    .required_terms = TERM_BIT(TERM_PARTS),
    .has_second_type = true,
    .has_only_floats = true,
    .pose = pose,
    .outputs = 1U << OUT | 1U << LSE,
    .last_read = LSES,
};
