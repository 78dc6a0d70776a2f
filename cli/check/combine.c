/* The sum of the experts' outputs for `check` and `bench`: the cases, the arrays, and what counts
 * as right. */
#include "check/combine.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "check/activations.h"
#include "check/exact.h"

static int64_t slot_step(const combine_options *options) {
    return options->slot_stride == TKS_DENSE ? options->sum.width : options->slot_stride;
}

/* In bytes, from the start of a token's outputs. */
static size_t slot_offset(const combine_options *options, int64_t slot) {
    const int64_t step = slot_step(options);
    return (size_t)((step < 0 ? slot - (options->sum.k - 1) : slot) * step) *
           tks_type_size(options->outputs_type);
}

static char *slot_outputs(const problem *posed, int64_t row, int64_t slot) {
    return (char *)problem_input(posed, COMBINE_OUTPUTS, row) + slot_offset(posed->own, slot);
}

problem combine_pose(combine_options options, int64_t tokens, random_state *random) {
    const mixture *sum = &options.sum;
    problem posed = problem_create_bare(&combine_operation, sum->width, tokens);
    combine_options *own = posed.own = must_allocate(1, sizeof *own);
    *own = options;
    posed.type = options.outputs_type;
    const int64_t span = options.is_slot_major ? 0 : (sum->k - 1) * imaxabs(slot_step(own));
    posed.arrays[COMBINE_OUTPUTS] =
        (row_array){"outputs", tks_type_size(posed.type), span + sum->width,
                    .planes = options.is_slot_major ? sum->k : 0, .is_strided = true};
    problem_supply_normal(&posed, COMBINE_OUTPUTS, posed.type, random);
    mixture_supply(&posed, sum, random);
    return posed;
}

static void plan_combine(plan *cases) {
    static const int64_t ks[] = {8, 1, 2, 32, 3, 6, 4, 9, 16, 5, 17, 7, 31, 10};
    static const int64_t shapes[][2] = {{7, 3}, {256, 8}, {2048, 8}, {1001, 32}, {7168, 2}};
    rung rungs[MAX_RUNGS];
    const int count = plan_ladder(rungs, (1 << 16) + 1);
    for (int i = 0; i < count; i++)
        for (int turn = 0; turn < (rungs[i].size > 5000 ? 1 : TYPES); turn++)
            plan_add(cases,
                     (planned_case){STYLE_SAMPLE, plan_type(i + i / 6 + turn), rungs[i].size,
                                    .is_quick = rungs[i].is_quick && !turn && rungs[i].size < 5000,
                                    .options = (unsigned)ks[(i + 5 * turn) % COUNT_OF(ks)]});
    for (int i = 0; i < COUNT_OF(shapes); i++)
        for (case_style style = STYLE_BATCHES; style <= STYLE_CHAIN; style++)
            plan_add(cases, (planned_case){style, plan_type(i + style), shapes[i][0],
                                           .is_quick = i == 1, .options = (unsigned)shapes[i][1]});
}

/* Puts values of every kind into the slots that count, and NaN between them and into the rest. */
static void draw_awkward_outputs(problem *posed, random_state *random) {
    const combine_options *options = posed->own;
    const row_array *outputs = &posed->arrays[COMBINE_OUTPUTS];
    memset(outputs->rows, 0xff,
           (size_t)(posed->distinct * array_planes(outputs)) * array_row_bytes(outputs));
    float *values = must_allocate((size_t)posed->width, sizeof *values);
    for (int64_t row = 0; row < posed->distinct; row++) {
        const token_kind kind = (token_kind)random_below(random, row ? TOKEN_PRODUCT_KINDS : 1);
        posed->labels[row] = token_kind_name(kind);
        for (int64_t slot = 0; slot < options->sum.k; slot++) {
            if (mixture_expert(posed, &options->sum, row, slot) < 0) continue;
            activations_fill(values, posed->width, kind, random);
            must(tks_convert(slot_outputs(posed, row, slot), posed->type, values, TKS_F32,
                             posed->width));
        }
    }
    free(values);
}

/* A planned case's options are its k, which may exceed the width. */
static problem pose_planned(const planned_case *planned, bool quick, random_state *random) {
    const int64_t width = planned->width, padded = width + 1 + random_below(random, 19);
    const int64_t experts[] = {1, 4, 32, 256, TKS_MAX_EXPERTS};
    const int64_t strides[] = {width, padded, (width + 64) / 64 * 64, -width, -padded, 0};
    combine_options options = {
        mixture_create(planned->options, width, RANDOM_CHOICE(random, experts)), planned->type,
        TKS_DENSE, false};
    mixture_vary(&options.sum, random);
    if (planned->style == STYLE_CHAIN) return combine_pose(options, 5, random);
    if (random_one_in(random, 2))
        options.slot_stride = RANDOM_CHOICE(random, strides);
    else
        options.is_slot_major = random_one_in(random, 4);
    const bool is_costly = width * options.sum.k > (quick ? 1 << 12 : 1 << 15);
    problem posed = combine_pose(options, is_costly ? 4 : 17, random);
    if (!random_one_in(random, 3)) mixture_supply_awkward_ids(&posed, &options.sum, random);
    draw_awkward_outputs(&posed, random);
    return posed;
}

static tks_combine_args arguments_for(const problem *posed, const binding *where) {
    const combine_options *options = posed->own;
    const char *outputs = where->addresses[COMBINE_OUTPUTS];
    const int64_t stride = where->strides[COMBINE_OUTPUTS];
    /* To the library, dense is k whole steps, but here a row ends with its last slot. */
    const bool is_dense = !options->is_slot_major && slot_step(options) == posed->width;
    const int64_t step = stride != TKS_DENSE || is_dense
                             ? stride
                             : array_line_length(&posed->arrays[COMBINE_OUTPUTS], where->rows);
    tks_combine_args args = mixture_arguments(&options->sum, where);
    args.outputs = outputs ? outputs + slot_offset(options, 0) : NULL;
    args.outputs_type = options->outputs_type;
    args.outputs_stride = options->is_slot_major ? posed->width : step;
    args.outputs_slot_stride = options->is_slot_major ? step : options->slot_stride;
    return args;
}

static tks_status workspace(const tks_device *device, const problem *posed, const binding *where,
                            size_t *bytes) {
    const tks_combine_args args = arguments_for(posed, where);
    return tks_combine_workspace(device, &args, bytes);
}

static tks_status launch(const tks_exec *exec, const problem *posed, const binding *where) {
    const tks_combine_args args = arguments_for(posed, where);
    return tks_combine(exec, &args);
}

/* Adds a multiple of y to the first slot's outputs, in place. */
static tks_status feed_back(const tks_exec *exec, const problem *posed, const binding *where) {
    const mixture *sum = &((const combine_options *)posed->own)->sum;
    tks_combine_args args;
    tks_combine_init(&args, sizeof args);
    args.tokens = where->rows;
    args.k = 1;
    args.width = sum->width;
    args.outputs = where->addresses[MIXTURE_Y];
    args.outputs_type = sum->y_type;
    args.weights = where->addresses[MIXTURE_WEIGHTS];
    args.residual = args.y = where->addresses[COMBINE_OUTPUTS];
    args.residual_stride = args.y_stride = sum->k * sum->width;
    args.y_type = posed->type;
    return tks_combine(exec, &args);
}

static total *exact_totals(const problem *posed, int64_t row) {
    const mixture *sum = &((const combine_options *)posed->own)->sum;
    const float *weights = problem_input(posed, MIXTURE_WEIGHTS, row);
    total *totals = mixture_start_totals(posed, sum, row);
    for (int64_t slot = 0; slot < sum->k; slot++) {
        if (mixture_expert(posed, sum, row, slot) < 0) continue;
        float *outputs = widened(slot_outputs(posed, row, slot), posed->type, sum->width);
        for (int64_t i = 0; i < sum->width; i++) {
            const double term = (double)weights[slot] * outputs[i];
            totals[i].value += term;
            totals[i].magnitudes += fabs(term);
        }
        free(outputs);
    }
    return totals;
}

static bool judge(const problem *posed, int array, const outcome *made, verdict *result) {
    const tks_type type = ((const combine_options *)posed->own)->sum.y_type;
    total *totals = exact_totals(posed, made->row);
    float *got = widened(made->got[array], type, posed->width);
    double worst = 0;
    int64_t at = 0;
    for (int64_t i = 0; i < posed->width; i++) {
        if (got[i] == totals[i].value) continue;
        const double beyond = excess(got[i], totals[i].value, 0x1p-144, type); /* subnormals */
        const double error = beyond == 0 || isinf(beyond) ? beyond : beyond / totals[i].magnitudes;
        if (error <= worst) continue;
        worst = error;
        at = i;
    }
    const bool passed =
        verdict_admits(result, MEASURE_COMBINE, worst) ||
        verdict_reject(result, "element %" PRId64 " is %.9g, not %.9g: error %.3g, budget %g", at,
                       got[at], totals[at].value, worst, budgets[MEASURE_COMBINE].limit);
    free(got);
    free(totals);
    return passed;
}

static void describe(const problem *posed, char *text, size_t capacity) {
    const combine_options *options = posed->own;
    snprintf(text, capacity, "%s, width %" PRId64 ", %s %" PRId64 " apart",
             tks_type_name(posed->type), posed->width, options->is_slot_major ? "tokens" : "slots",
             slot_step(options));
    const size_t used = strlen(text);
    mixture_describe(posed, &options->sum, text + used, capacity - used);
}

const operation combine_operation = {.name = "combine",
                                     .plan = plan_combine,
                                     .pose = pose_planned,
                                     .workspace = workspace,
                                     .launch = launch,
                                     .feed_back = feed_back,
                                     .judge = judge,
                                     .solve = problem_solve_nothing,
                                     .describe = describe};
