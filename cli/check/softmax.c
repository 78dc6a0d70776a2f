/* Softmax for `check`: its cases, its arrays, and what counts as right. */
#include <math.h>

#include "check/plan.h"
#include "check/softmax.h"

static void plan_widths(plan *cases) {
    rung rungs[MAX_RUNGS];
    const int count = plan_ladder(rungs, (1 << 22) + 1);
    for (int i = 0; i < count; i++) {
        const int64_t width = rungs[i].size;
        /* Each type under two draws of the options; as rows get costly, the rungs take turns. */
        const bool is_near_power = rungs[i].is_quick && width <= (1 << 20) + 1;
        const int turns = width <= (1 << 16) + 1 ? 6 : width < (1 << 18) || is_near_power ? 3 : 1;
        for (int turn = 0; turn < turns; turn++) {
            const bool is_quick = rungs[i].is_quick && width <= (1 << 21) + 1 &&
                                  turn < (width < (1 << 18) ? TYPES : 1);
            plan_add(cases, (planned_case){STYLE_SAMPLE, plan_type(i + i / 6 + turn), width, 0,
                                           .is_quick = is_quick});
        }
    }
}

static void plan_softmax(plan *cases) {
    static const rung widths[] = {{8, false},      {77, true},      {1000, false}, {4096, false},
                                  {8288, true},    {32768, false},  {50257, true}, {151936, false},
                                  {262144, false}, {1048579, false}};
    plan_widths(cases);
    for (int i = 0; i < COUNT_OF(widths); i++)
        for (case_style style = STYLE_KINDS; style <= STYLE_CHAIN; style++) {
            const bool is_costly = style == STYLE_BATCHES || widths[i].size >= 1 << 18;
            for (int turn = 0; turn < (is_costly ? 1 : TYPES); turn++)
                plan_add(cases, (planned_case){style, plan_type(i + turn + style), widths[i].size,
                                               0, .is_quick = widths[i].is_quick && turn == 0});
        }
    plan_add(cases, (planned_case){STYLE_CHAIN, TKS_F32, (1 << 19) + 8, 0, .is_quick = true});
    plan_add(cases, (planned_case){STYLE_ONE_ROW, TKS_F32, 1 << 26, 0, .is_quick = false});
}

static void declare(problem *posed) {
    row_array *arrays = posed->arrays;
    arrays[SOFTMAX_TEMPERATURES] = (row_array){"temperatures", sizeof(float), .length = 1};
    arrays[SOFTMAX_LENGTHS] = (row_array){"lengths", sizeof(int32_t), 1, .is_integer = true};
    arrays[SOFTMAX_OUTPUT] =
        (row_array){"output",          tks_type_size(posed->type), posed->width,
                    .is_output = true, .is_strided = true,         .may_be_in_place = true};
}

static void vary(problem *posed, case_style style, random_state *random) {
    if (style == STYLE_CHAIN || style == STYLE_ONE_ROW) return;
    posed->log = random_one_in(random, 3);
    problem_vary_temperature(posed, SOFTMAX_TEMPERATURES, random);
    if (!random_one_in(random, 3)) return;

    const int32_t width = (int32_t)posed->width;
    const int32_t edges[] = {0, 1, width - 1, width, width + 1, -1, INT32_MIN, INT32_MAX};
    int32_t *lengths = problem_supply(posed, SOFTMAX_LENGTHS);
    for (int64_t row = 0; row < posed->distinct; row++) {
        lengths[row] = row > 0 && random_one_in(random, 2)
                           ? RANDOM_CHOICE(random, edges)
                           : width - (int32_t)random_below(random, width);
        for (int64_t i = lengths[row] > 0 ? lengths[row] : 0; i < width; i++)
            posed->logits[row * width + i] = NAN; /* shows if it is read */
    }
}

static tks_softmax_args arguments_for(const problem *posed, const binding *where) {
    tks_softmax_args args;
    tks_softmax_init(&args, sizeof args);
    args.rows = where->rows;
    args.width = posed->width;
    args.type = posed->type;
    args.temperature = posed->temperature;
    args.log = posed->log;
    args.input = where->addresses[LOGITS_ARRAY];
    args.input_stride = where->strides[LOGITS_ARRAY];
    args.temperatures = where->addresses[SOFTMAX_TEMPERATURES];
    args.lengths = where->addresses[SOFTMAX_LENGTHS];
    args.output = where->addresses[SOFTMAX_OUTPUT];
    args.output_stride = where->strides[SOFTMAX_OUTPUT];
    return args;
}

static tks_status workspace(const tks_device *device, const problem *posed, const binding *where,
                            size_t *bytes) {
    const tks_softmax_args args = arguments_for(posed, where);
    return tks_softmax_workspace(device, &args, bytes);
}

static tks_status launch(const tks_exec *exec, const problem *posed, const binding *where) {
    const tks_softmax_args args = arguments_for(posed, where);
    return tks_softmax(exec, &args);
}

static bool judge(const problem *posed, int array, const outcome *made, verdict *result) {
    const int64_t row = made->row;
    const void *got = made->got[array];
    const float *expected = problem_expected(posed, array, row);
    const measure quantity = posed->log ? MEASURE_LOGARITHM : MEASURE_PROBABILITY;
    return verdict_close(result, quantity, posed->type, got, expected, posed->width) &&
           verdict_masks(result, posed->type, got, expected, posed->logits + row * posed->width,
                         posed->width);
}

const operation softmax_operation = {.name = "softmax",
                                     .plan = plan_softmax,
                                     .declare = declare,
                                     .vary = vary,
                                     .workspace = workspace,
                                     .launch = launch,
                                     .judge = judge};
