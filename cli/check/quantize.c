/* Quantizing and dequantizing for `check`. Every back end must give the reference's bytes. */
#include "check/quantize.h"

#include <inttypes.h>
#include <stdlib.h>

#include "check/activations.h"

/* A planned case's options are the index of its float type. */
static void plan_type_of_blocks(plan *cases, tks_type type, int64_t turn, int turns) {
    static const int64_t counts[] = {1, 2, 3, 8, 9, 33, 257}; /* of blocks */
    const int64_t block = is_block_type(type) ? tks_block_width(type) : 31;
    for (int i = 0; i < COUNT_OF(counts) * turns; i++)
        plan_add(cases, (planned_case){STYLE_SAMPLE, type, counts[i / turns] * block,
                                       .is_quick = (i + turn) % 4 == 0 && i / turns < 6,
                                       .options = (unsigned)(i + turn)});
    plan_add(cases, (planned_case){STYLE_ALIGNMENTS, type, 5 * block, .is_quick = turn % 6 == 0,
                                   .options = (unsigned)turn});
    if (type != TKS_Q8_0) return;
    for (unsigned i = 0; i < TYPES; i++) {
        plan_add(cases, (planned_case){STYLE_CHAIN, type, 1056 << 2 * i, .is_quick = i == 0,
                                       .options = i});
        plan_add(cases, (planned_case){STYLE_BATCHES, type, 32 << 3 * i, .options = i});
    }
    plan_add(cases, (planned_case){STYLE_ONE_ROW, type, TKS_MAX_WIDTH, .options = 1});
}

static void plan_quantize(plan *cases) {
    static const tks_type types[] = {TKS_Q8_0, TKS_Q4_0, TKS_Q2_0, TKS_TQ2_0};
    for (int i = 0; i < COUNT_OF(types); i++) plan_type_of_blocks(cases, types[i], i, TYPES);
    for (int64_t i = 0; i < cases->count; i++)
        cases->cases[i].needs_cpu = cases->cases[i].type != TKS_Q8_0;
}

static void plan_dequantize(plan *cases) {
    for (int i = 0; i < WEIGHT_TYPES; i++) plan_type_of_blocks(cases, weight_type(i), i, 1);
}

/* A row of blocks is one of bytes, but a row of floats keeps their alignment and strides. */
static row_array blocks_array(const char *name, tks_type type, int64_t width) {
    const size_t unit = is_block_type(type) ? 1 : tks_type_size(type);
    return (row_array){name, unit, (int64_t)(blocks_bytes(type, width) / unit), .is_strided = true};
}

problem quantize_pose(tks_type block_type, tks_type float_type, int64_t width, int64_t distinct,
                      int kinds, random_state *random) {
    problem posed = problem_create(&quantize_operation, float_type, width, 0, distinct);
    posed.second_type = block_type;
    posed.extra_row_cost = 3 * width;
    posed.arrays[CONVERTED_INPUT].name = "input";
    row_array *output = &posed.arrays[CONVERTED_OUTPUT];
    *output = blocks_array("output", block_type, width);
    output->is_output = output->is_integer = true;
    activations_draw(&posed, kinds, random);
    return posed;
}

problem dequantize_pose(tks_type block_type, tks_type float_type, int64_t width, int64_t distinct,
                        scales_kind wildest, random_state *random) {
    problem posed = problem_create_bare(&dequantize_operation, width, distinct);
    posed.type = float_type;
    posed.second_type = block_type;
    posed.arrays[CONVERTED_INPUT] = blocks_array("input", block_type, width);
    posed.arrays[CONVERTED_OUTPUT] = (row_array){"output", tks_type_size(float_type), width,
                                                 .is_output = true, .is_strided = true};
    posed.extra_row_cost = width;
    problem_supply(&posed, CONVERTED_INPUT);
    for (int64_t row = 0; row < distinct; row++) {
        const scales_kind kind = (scales_kind)(row % (wildest + 1));
        posed.labels[row] = scales_kind_name(kind);
        blocks_fill(problem_input(&posed, CONVERTED_INPUT, row), block_type, width, kind, random);
    }
    return posed;
}

static problem pose_quantize(const planned_case *planned, bool quick, random_state *random) {
    return quantize_pose(planned->type, plan_type(planned->options), planned->width,
                         planned->style == STYLE_ONE_ROW ? 1 : TOKEN_KINDS,
                         planned->style == STYLE_CHAIN ? 1 : TOKEN_KINDS, random);
}

static problem pose_dequantize(const planned_case *planned, bool quick, random_state *random) {
    return dequantize_pose(planned->type, plan_type(planned->options), planned->width,
                           planned->style == STYLE_ONE_ROW ? 1 : 2 * (SCALES_ANY + 1),
                           planned->style == STYLE_CHAIN ? SCALES_ORDINARY : SCALES_ANY, random);
}

/* From the array `from` to the other one. */
static tks_quantize_args quantize_arguments(const problem *posed, const binding *where, int from) {
    tks_quantize_args args;
    tks_quantize_init(&args, sizeof args);
    args.rows = where->rows;
    args.width = posed->width;
    args.input = where->addresses[from];
    args.input_type = posed->type;
    args.input_stride = where->strides[from];
    args.output = where->addresses[!from];
    args.output_type = posed->second_type;
    args.output_stride = where->strides[!from];
    return args;
}

static tks_dequantize_args dequantize_arguments(const problem *posed, const binding *where,
                                                int from) {
    tks_dequantize_args args;
    tks_dequantize_init(&args, sizeof args);
    args.rows = where->rows;
    args.width = posed->width;
    args.input = where->addresses[from];
    args.input_type = posed->second_type;
    args.input_stride = where->strides[from];
    args.output = where->addresses[!from];
    args.output_type = posed->type;
    args.output_stride = where->strides[!from];
    return args;
}

static tks_status quantize_workspace(const tks_device *device, const problem *posed,
                                     const binding *where, size_t *bytes) {
    const tks_quantize_args args = quantize_arguments(posed, where, CONVERTED_INPUT);
    return tks_quantize_workspace(device, &args, bytes);
}

static tks_status dequantize_workspace(const tks_device *device, const problem *posed,
                                       const binding *where, size_t *bytes) {
    const tks_dequantize_args args = dequantize_arguments(posed, where, CONVERTED_INPUT);
    return tks_dequantize_workspace(device, &args, bytes);
}

static tks_status convert(const tks_exec *exec, const problem *posed, const binding *where,
                          int from) {
    if ((posed->operation == &quantize_operation) == (from == CONVERTED_INPUT)) {
        const tks_quantize_args args = quantize_arguments(posed, where, from);
        return tks_quantize(exec, &args);
    }
    const tks_dequantize_args args = dequantize_arguments(posed, where, from);
    return tks_dequantize(exec, &args);
}

static tks_status launch(const tks_exec *exec, const problem *posed, const binding *where) {
    return convert(exec, posed, where, CONVERTED_INPUT);
}

/* The round trip would change next to nothing, so each row goes back to another's place. */
static tks_status feed_back(const tks_exec *exec, const problem *posed, const binding *where) {
    const row_array *output = &posed->arrays[CONVERTED_OUTPUT];
    binding reversed = *where;
    reversed.addresses[CONVERTED_OUTPUT] = (char *)where->addresses[CONVERTED_OUTPUT] +
                                           (size_t)(where->rows - 1) * array_row_bytes(output);
    reversed.strides[CONVERTED_OUTPUT] = -output->length;
    return convert(exec, posed, &reversed, CONVERTED_OUTPUT);
}

static bool judge_blocks(const problem *posed, int array, const outcome *made, verdict *result) {
    const unsigned char *got = made->got[array];
    const unsigned char *expected = problem_expected(posed, array, made->row);
    const size_t bytes = array_row_bytes(&posed->arrays[array]);
    const size_t at = first_difference(got, expected, bytes);
    const size_t block = tks_block_bytes(posed->second_type);
    return at == bytes || verdict_reject(result, "byte %zu of block %zu is 0x%02x, not 0x%02x",
                                         at % block, at / block, got[at], expected[at]);
}

static bool judge_floats(const problem *posed, int array, const outcome *made, verdict *result) {
    void *expected = must_allocate((size_t)posed->width, tks_type_size(posed->type));
    must(tks_convert(expected, posed->type, problem_expected(posed, array, made->row), TKS_F32,
                     posed->width));
    const bool passed =
        verdict_same(result, posed->type, made->got[array], expected, posed->width, ZEROS_SIGNED);
    free(expected);
    return passed;
}

static void describe(const problem *posed, char *text, size_t capacity) {
    const bool quantizes = posed->operation == &quantize_operation;
    snprintf(text, capacity, "%s to %s, width %" PRId64,
             tks_type_name(quantizes ? posed->type : posed->second_type),
             tks_type_name(quantizes ? posed->second_type : posed->type), posed->width);
}

const operation quantize_operation = {.name = "quantize",
                                      .plan = plan_quantize,
                                      .pose = pose_quantize,
                                      .workspace = quantize_workspace,
                                      .launch = launch,
                                      .feed_back = feed_back,
                                      .feed_back_needs = "dequantize",
                                      .judge = judge_blocks,
                                      .describe = describe};

const operation dequantize_operation = {.name = "dequantize",
                                        .plan = plan_dequantize,
                                        .pose = pose_dequantize,
                                        .workspace = dequantize_workspace,
                                        .launch = launch,
                                        .feed_back = feed_back,
                                        .judge = judge_floats,
                                        .describe = describe};
