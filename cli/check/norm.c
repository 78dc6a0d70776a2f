/* RMSNorm for `check` and `bench`: the cases, the arrays, and what counts as right. */
#include "check/norm.h"

#include <inttypes.h>
#include <stdlib.h>

#include "check/activations.h"
#include "check/attention/record.h"
#include "check/attention/storage.h"

static const operation separate_calls;

static row_array rows_of(const char *name, tks_type type, int64_t width) {
    const size_t unit = type == TKS_Q8_0 ? 1 : tks_type_size(type);
    return (row_array){name, unit, (int64_t)(blocks_bytes(type, width) / unit), .is_strided = true};
}

static void supply_weight(problem *posed, int array, const char *name, random_state *random) {
    const tks_type type = ((const norm_options *)posed->own)->weight_type;
    posed->arrays[array] = (row_array){name, tks_type_size(type), posed->width, .is_shared = true};
    problem_supply_normal(posed, array, type, random);
}

problem norm_pose(norm_options options, int64_t width, int64_t rows, random_state *random) {
    problem posed = problem_create_bare(&rms_norm_operation, width, rows);
    norm_options *own = posed.own = must_allocate(1, sizeof *own);
    *own = options;
    row_array *arrays = posed.arrays;
    posed.type = options.x_type;
    arrays[NORM_X] = rows_of("x", options.x_type, width);
    problem_supply_normal(&posed, NORM_X, options.x_type, random);
    arrays[NORM_Y] = rows_of("y", options.y_type, width);
    arrays[NORM_Y].is_output = true;
    if (options.has_weight) supply_weight(&posed, NORM_WEIGHT, "weight", random);
    if (options.form == NORM_BETWEEN)
        supply_weight(&posed, NORM_NEXT_WEIGHT, "next_weight", random);
    if (options.form != NORM_PLAIN) {
        arrays[NORM_RESIDUAL] = rows_of("residual", options.residual_type, width);
        problem_supply_normal(&posed, NORM_RESIDUAL, options.residual_type, random);
        arrays[NORM_SUM] = rows_of("sum", options.residual_type, width);
        arrays[NORM_SUM].is_output = arrays[NORM_SUM].is_optional = true;
    }
    if (options.form == NORM_BETWEEN || options.y_type == TKS_Q8_0) posed.twin = &separate_calls;
    return posed;
}

/* A planned case's type is y's, and its options are the form. */
static void plan_norm(plan *cases) {
    static const int64_t widths[] = {7, 576, 1152, 4096, 5376, 8224};
    rung rungs[MAX_RUNGS];
    const int count = plan_ladder(rungs, (1 << 16) + 1);
    for (int i = 0; i < count; i++)
        for (int turn = 0; turn < (rungs[i].size % 8 ? 1 : NORM_FORMS); turn++) {
            const tks_type type = cache_type(i / 3 + 3 * turn + i / 12);
            const int64_t width = rungs[i].size;
            plan_add(cases, (planned_case){STYLE_SAMPLE, type,
                                           type == TKS_Q8_0 ? (width + 31) / 32 * 32 : width,
                                           .is_quick = rungs[i].is_quick && !turn && width < 20000,
                                           .options = (unsigned)(i + i / 4 + turn) % NORM_FORMS});
        }
    for (int i = 0; i < COUNT_OF(widths); i++)
        for (case_style style = STYLE_BATCHES; style <= STYLE_CHAIN; style++)
            plan_add(cases, (planned_case){style, widths[i] % 32 ? TKS_F32 : cache_type(i + style),
                                           widths[i], .is_quick = i == 2,
                                           .options = (unsigned)(i + style / 2) % NORM_FORMS});
    plan_add(cases, (planned_case){STYLE_ONE_ROW, TKS_F32, 1 << 22, .options = NORM_BEFORE});
}

static void draw_awkward(problem *posed, int array, tks_type type, random_state *random) {
    float *values = must_allocate((size_t)posed->width, sizeof *values);
    for (int64_t row = 1; row < posed->distinct; row++) {
        if (array == NORM_RESIDUAL && random_one_in(random, 2)) continue;
        const token_kind kind = (token_kind)random_below(random, TOKEN_PRODUCT_KINDS);
        if (array == NORM_X) posed->labels[row] = token_kind_name(kind);
        activations_fill(values, posed->width, kind, random);
        must(tks_convert(problem_input(posed, array, row), type, values, TKS_F32, posed->width));
    }
    free(values);
}

/* One output may lie where one input of its type does. */
static void allow_in_place(problem *posed, random_state *random) {
    const norm_options *options = posed->own;
    const bool has_sum = options->form != NORM_PLAIN;
    const int output = has_sum && random_one_in(random, 2) ? NORM_SUM : NORM_Y;
    posed->replaced = has_sum && random_one_in(random, 2) ? NORM_RESIDUAL : NORM_X;
    posed->arrays[output].may_be_in_place =
        (output == NORM_Y ? options->y_type : options->residual_type) ==
        (posed->replaced == NORM_X ? options->x_type : options->residual_type);
}

static problem pose_planned(const planned_case *planned, bool quick, random_state *random) {
    static const float epsilons[] = {1e-6f, 1e-5f, 1e-6f, TKS_MIN_EPSILON, 1, TKS_MAX_EPSILON};
    static const float offsets[] = {0, 0, 1, -0.375f};
    const tks_type usual = planned->type == TKS_Q8_0 ? TKS_F32 : planned->type;
    tks_type types[3];
    for (int i = 0; i < COUNT_OF(types); i++)
        types[i] = random_one_in(random, 3) ? plan_type(random_below(random, TYPES)) : usual;
    norm_options options = {(norm_form)planned->options, types[0], planned->type, types[1],
                            .weight_type = types[2]};
    options.epsilon = RANDOM_CHOICE(random, epsilons);
    options.weight_offset = RANDOM_CHOICE(random, offsets);
    options.has_weight = !random_one_in(random, 6);
    const int64_t rows = planned->width > (quick ? 1 << 12 : 1 << 15) ? 3 : 17;
    problem posed = norm_pose(options, planned->width, rows, random);
    if (planned->style == STYLE_CHAIN) return posed;
    draw_awkward(&posed, NORM_X, options.x_type, random);
    if (options.form != NORM_PLAIN)
        draw_awkward(&posed, NORM_RESIDUAL, options.residual_type, random);
    allow_in_place(&posed, random);
    return posed;
}

static tks_rms_norm_args arguments_for(const problem *posed, const binding *where) {
    const norm_options *options = posed->own;
    void *const *at = where->addresses;
    tks_rms_norm_args args;
    tks_rms_norm_init(&args, sizeof args);
    args.rows = where->rows, args.width = posed->width;
    args.x = at[NORM_X], args.x_stride = where->strides[NORM_X], args.x_type = options->x_type;
    args.y = at[NORM_Y], args.y_stride = where->strides[NORM_Y], args.y_type = options->y_type;
    args.residual = at[NORM_RESIDUAL], args.residual_stride = where->strides[NORM_RESIDUAL];
    args.sum = at[NORM_SUM], args.sum_stride = where->strides[NORM_SUM];
    args.weight = at[NORM_WEIGHT], args.next_weight = at[NORM_NEXT_WEIGHT];
    args.residual_type = options->residual_type, args.weight_type = options->weight_type;
    args.epsilon = options->epsilon, args.weight_offset = options->weight_offset;
    args.residual_after = options->form >= NORM_AFTER;
    return args;
}

static tks_status workspace(const tks_device *device, const problem *posed, const binding *where,
                            size_t *bytes) {
    const tks_rms_norm_args args = arguments_for(posed, where);
    return tks_rms_norm_workspace(device, &args, bytes);
}

static tks_status launch(const tks_exec *exec, const problem *posed, const binding *where) {
    const tks_rms_norm_args args = arguments_for(posed, where);
    return tks_rms_norm(exec, &args);
}

static tks_status room_for_floats(const tks_device *device, const problem *posed,
                                  const binding *where, size_t *bytes) {
    *bytes = TKS_WORKSPACE_HEADER_BYTES + (size_t)(where->rows * posed->width) * sizeof(float);
    return TKS_OK;
}

/* One norm at a time, and then tks_quantize. */
static tks_status launch_separately(const tks_exec *exec, const problem *posed,
                                    const binding *where) {
    void *floats = (char *)exec->workspace + TKS_WORKSPACE_HEADER_BYTES;
    const tks_rms_norm_args whole = arguments_for(posed, where);
    tks_rms_norm_args last = whole;
    if (whole.next_weight) {
        tks_rms_norm_args first = whole;
        first.y = whole.sum, first.y_type = whole.residual_type;
        first.sum = NULL, first.next_weight = NULL;
        const tks_status status = tks_rms_norm(exec, &first);
        if (status != TKS_OK) return status;
        last.x = whole.sum, last.x_type = whole.residual_type, last.weight = whole.next_weight;
        last.residual = last.next_weight = last.sum = NULL, last.residual_after = 0;
    }
    if (whole.y_type != TKS_Q8_0) return tks_rms_norm(exec, &last);
    last.y = floats, last.y_type = TKS_F32;
    tks_quantize_args blocks;
    tks_quantize_init(&blocks, sizeof blocks);
    blocks.input = floats, blocks.output = whole.y;
    blocks.rows = whole.rows, blocks.width = whole.width;
    const tks_status status = tks_rms_norm(exec, &last);
    return status == TKS_OK ? tks_quantize(exec, &blocks) : status;
}

static const operation separate_calls = {"separate calls", .workspace = room_for_floats,
                                         .launch = launch_separately};

void norm_exactly(estimate *values, int64_t width, const float *weight, float epsilon,
                  float weight_offset) {
    double squares = 0;
    for (int64_t i = 0; i < width; i++) squares += values[i].value * values[i].value;
    const double rms = isfinite(squares) ? sqrt(squares / (double)width + epsilon) : NAN;
    for (int64_t i = 0; i < width; i++) {
        const double value =
            values[i].value / rms * (weight ? (double)weight[i] + weight_offset : 1);
        values[i] = (estimate){value, NORM_BUDGET * fmax(fabs(value), 1e-30)};
    }
}

/* A row, or unless `weight` is negative its norm with the weight in that array. */
static estimate *estimates_from(const problem *posed, const void *row, tks_type type, int weight,
                                leniency *excuses) {
    const norm_options *options = posed->own;
    const int64_t width = posed->width;
    estimate *values = must_allocate((size_t)width, sizeof *values);
    float *floats = widened(row, type, width);
    for (int64_t i = 0; i < width; i++) {
        values[i].value = floats[i];
        if (weight >= 0 && fabsf(floats[i]) > 1e15f) *excuses = MAY_BE_NAN;
    }
    free(floats);
    if (weight < 0) return values;
    floats = widened(posed->arrays[weight].rows, options->weight_type, width);
    norm_exactly(values, width, floats, options->epsilon, options->weight_offset);
    free(floats);
    return values;
}

static estimate *exact_sum(const problem *posed, int64_t row, leniency *excuses) {
    const norm_options *options = posed->own;
    estimate *sum = estimates_from(posed, problem_input(posed, NORM_X, row), options->x_type,
                                   options->form >= NORM_AFTER ? NORM_WEIGHT : -1, excuses);
    float *residual =
        widened(problem_input(posed, NORM_RESIDUAL, row), options->residual_type, posed->width);
    for (int64_t i = 0; i < posed->width; i++) {
        sum[i].value += residual[i];
        sum[i].allowance += 0x1p-23 * fabs(sum[i].value);
    }
    free(residual);
    return sum;
}

/* From the sum as it was stored. */
static estimate *exact_y(const problem *posed, const outcome *made, leniency *excuses) {
    static const int weights[NORM_FORMS] = {NORM_WEIGHT, NORM_WEIGHT, -1, NORM_NEXT_WEIGHT};
    const norm_options *options = posed->own;
    const bool is_plain = options->form == NORM_PLAIN;
    return estimates_from(
        posed, is_plain ? problem_input(posed, NORM_X, made->row) : made->got[NORM_SUM],
        is_plain ? options->x_type : options->residual_type, weights[options->form], excuses);
}

static bool judge(const problem *posed, int array, const outcome *made, verdict *result) {
    const norm_options *options = posed->own;
    /* A call that keeps no sum must match the bits of the first, which kept it. */
    if (array == NORM_Y && options->form != NORM_PLAIN && !made->got[NORM_SUM]) return true;
    const tks_type type = array == NORM_Y ? options->y_type : options->residual_type;
    expectation right = {type == TKS_Q8_0 ? MEASURE_BLOCKS : MEASURE_NORM,
                         type == TKS_Q8_0 ? TKS_F32 : type, .count = posed->width};
    estimate *exact = array == NORM_Y ? exact_y(posed, made, &right.excuses)
                                      : exact_sum(posed, made->row, &right.excuses);
    if (type == TKS_Q8_0) storage_allow_for_blocks(exact, posed->width);
    right.estimates = exact;
    float *got = must_allocate((size_t)posed->width, sizeof *got);
    storage_read(got, type, made->got[array], posed->width);
    const bool passed = expectation_is_met(&right, got, result);
    free(got);
    free(exact);
    return passed;
}

static void describe(const problem *posed, char *text, size_t capacity) {
    static const char *const forms[NORM_FORMS] = {"no residual", "a residual before",
                                                  "a residual after", "a residual and next_weight"};
    const norm_options *options = posed->own;
    snprintf(text, capacity,
             "%s to %s, width %" PRId64 ", %s (%s), %s weight, offset %g, epsilon %g",
             tks_type_name(options->x_type), tks_type_name(options->y_type), posed->width,
             forms[options->form], tks_type_name(options->residual_type),
             options->has_weight ? tks_type_name(options->weight_type) : "no",
             options->weight_offset, options->epsilon);
}

const operation rms_norm_operation = {.name = "rms_norm",
                                      .plan = plan_norm,
                                      .pose = pose_planned,
                                      .workspace = workspace,
                                      .launch = launch,
                                      .judge = judge,
                                      .solve = problem_solve_nothing,
                                      .describe = describe};
