/* The matrix-vector product for `check` and `bench`: its arrays, and how to call it. */
#include "check/matvec.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "check/activations.h"

static const matvec_options *options_of(const problem *posed) {
    return &((const product *)posed->own)->options;
}

static void declare_arrays(problem *posed, const matvec_options *options) {
    const int64_t rows = options->weights.rows;
    const size_t y_bytes = tks_type_size(options->y_type);
    row_array *arrays = posed->arrays;
    arrays[MATVEC_X].name = "x";
    arrays[MATVEC_BIAS] = (row_array){"bias", sizeof(float), rows, .is_shared = true};
    arrays[MATVEC_GATE_BIAS] = (row_array){"gate_bias", sizeof(float), rows, .is_shared = true};
    arrays[MATVEC_RESIDUAL] = (row_array){"residual", y_bytes, rows, .is_strided = true};
    arrays[MATVEC_Y] = (row_array){"y",
                                   y_bytes,
                                   rows,
                                   .is_output = true,
                                   .is_strided = true,
                                   .may_be_in_place = options->has_residual};
    posed->replaced = MATVEC_RESIDUAL;
    if (!options->measures_gap) return;
    arrays[MATVEC_FLOAT_Y] = arrays[MATVEC_Y];
    arrays[MATVEC_FLOAT_Y].name = "the float path's y";
}

problem matvec_pose(matvec_options options, int64_t tokens, int kinds, random_state *random) {
    const matrix *shape = &options.weights;
    problem posed = problem_create(&matvec_operation, options.x_type, shape->width, 0, tokens);
    product *own = posed.own = must_allocate(1, sizeof *own);
    own->options = options;
    declare_arrays(&posed, &options);
    for (int i = 0; i < (options.has_gate ? 2 : 1); i++) {
        posed.matrices[i] = *shape;
        matrix_draw(&posed.matrices[i], random);
        posed.extra_row_cost += shape->rows * (shape->width / 64 + 1);
    }
    activations_draw(&posed, kinds, random);
    if (options.has_bias) problem_supply_normal(&posed, MATVEC_BIAS, TKS_F32, random);
    if (options.has_gate_bias) problem_supply_normal(&posed, MATVEC_GATE_BIAS, TKS_F32, random);
    if (options.has_residual)
        problem_supply_normal(&posed, MATVEC_RESIDUAL, options.y_type, random);
    return posed;
}

static tks_matvec_args arguments_for(const problem *posed, const binding *where) {
    const matvec_options *options = options_of(posed);
    tks_matvec_args args;
    tks_matvec_init(&args, sizeof args);
    args.weights = where->weights[MATVEC_WEIGHTS];
    args.gate = where->weights[MATVEC_GATE];
    args.expert = options->expert + where->step;
    args.tokens = where->rows;
    args.activation = options->activation;
    args.gate_function = options->gate_function;
    args.x = where->addresses[MATVEC_X];
    args.x_type = options->is_quantized_ahead ? TKS_Q8_0 : options->x_type;
    args.x_stride = where->strides[MATVEC_X];
    args.bias = where->addresses[MATVEC_BIAS];
    args.gate_bias = where->addresses[MATVEC_GATE_BIAS];
    args.residual = where->addresses[MATVEC_RESIDUAL];
    args.residual_stride = where->strides[MATVEC_RESIDUAL];
    args.y = where->addresses[MATVEC_Y];
    args.y_type = options->y_type;
    args.y_stride = where->strides[MATVEC_Y];
    return args;
}

static tks_status workspace(const tks_device *device, const problem *posed, const binding *where,
                            size_t *bytes) {
    const tks_matvec_args args = arguments_for(posed, where);
    return tks_matvec_workspace(device, &args, bytes);
}

static tks_status launch(const tks_exec *exec, const problem *posed, const binding *where) {
    tks_matvec_args args = arguments_for(posed, where);
    const tks_status status = tks_matvec(exec, &args);
    if (status != TKS_OK || !options_of(posed)->measures_gap) return status;
    args.activation = TKS_ACTIVATION_FLOAT;
    args.y = where->addresses[MATVEC_FLOAT_Y];
    args.y_stride = where->strides[MATVEC_FLOAT_Y];
    return tks_matvec(exec, &args);
}

/* As a layer does, adds the product of y to x in place; or quantizes y into x. The matrix is
 * square, and x and y have one type. */
static tks_status feed_back(const tks_exec *exec, const problem *posed, const binding *where) {
    if (options_of(posed)->is_quantized_ahead) {
        tks_quantize_args args;
        tks_quantize_init(&args, sizeof args);
        args.input = where->addresses[MATVEC_Y];
        args.input_type = posed->type;
        args.output = where->addresses[MATVEC_X];
        args.rows = where->rows;
        args.width = posed->width;
        return tks_quantize(exec, &args);
    }
    tks_matvec_args args = arguments_for(posed, where);
    args.gate = NULL; /* its values would soon overflow */
    args.gate_bias = NULL;
    args.x = where->addresses[MATVEC_Y];
    args.residual = args.y = where->addresses[MATVEC_X];
    return tks_matvec(exec, &args);
}

static void describe(const problem *posed, char *text, size_t capacity) {
    const matvec_options *options = options_of(posed);
    matrix_describe(&options->weights, text, capacity);
    const size_t used = strlen(text);
    snprintf(text + used, capacity - used, ", expert %" PRId64 ", %s, x %s, y %s%s%s%s%s",
             options->expert,
             options->measures_gap                         ? "both paths"
             : options->activation == TKS_ACTIVATION_FLOAT ? "float path"
                                                           : "q8_0 path",
             tks_type_name(options->is_quantized_ahead ? TKS_Q8_0 : options->x_type),
             tks_type_name(options->y_type), options->has_bias ? ", bias" : "",
             !options->has_gate                        ? ""
             : options->gate_function == TKS_GATE_SILU ? ", SiLU gate"
                                                       : ", GELU gate",
             options->has_gate_bias ? " with a bias" : "",
             options->has_residual ? ", residual" : "");
}

static void release(problem *posed) { free(((product *)posed->own)->sums); }

const operation matvec_operation = {.name = "matvec",
                                    .plan = matvec_plan,
                                    .pose = matvec_pose_planned,
                                    .workspace = workspace,
                                    .launch = launch,
                                    .feed_back = feed_back,
                                    .judge = matvec_judge,
                                    .solve = matvec_solve,
                                    .describe = describe,
                                    .release = release};
