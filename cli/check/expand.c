/* Embed and unpack for `check`. Both must give the bits of the dequantized source, so they also
 * prove that packing loses nothing. */
#include "check/expand.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { PLANES = 1, RANGES = 16, IDS = 40 };

typedef struct expansion {
    float scale;
    int64_t expert;
    char *expected; /* in the output's type: the matrix's distinct rows, and then one of zeros */
} expansion;

static void plan_expansions(plan *cases) {
    static const int64_t shapes[][2] = {{1, 32},    {16, 64},  {45, 96},   {300, 320}, {17, 768},
                                        {70, 2304}, {5000, 7}, {33, 4352}, {129, 1001}};
    for (int i = 0; i <= WEIGHT_TYPES; i++) {
        planned_case next = {STYLE_SAMPLE, i < WEIGHT_TYPES ? weight_type(i) : TKS_Q2_0,
                             .options = i < WEIGHT_TYPES ? 0 : PLANES};
        const int64_t block = tks_block_width(next.type);
        for (int j = 0; j < COUNT_OF(shapes); j++) {
            next.outputs = shapes[j][0];
            next.width = (shapes[j][1] + block - 1) / block * block;
            next.is_quick = j == 2 + i % 3;
            plan_add(cases, next);
        }
        next.style = i % 3 == 0 ? STYLE_CHAIN : i % 3 == 1 ? STYLE_ALIGNMENTS : STYLE_BATCHES;
        next.outputs = next.style == STYLE_BATCHES ? 4600 : 40;
        next.width = next.style == STYLE_CHAIN ? 8192 : 256;
        next.is_quick = i < 2;
        if (i < 6 || next.style != STYLE_BATCHES) plan_add(cases, next);
    }
}

static problem pose(const operation *op, matrix shape, tks_type output_type, int64_t distinct,
                    random_state *random) {
    problem posed = problem_create_bare(op, shape.width, distinct);
    posed.type = output_type;
    posed.follows_place = true; /* there is no need to remember what must be exact */
    posed.extra_row_cost = 4 * shape.width;
    posed.arrays[EXPANDED_OUTPUT] = (row_array){"output", tks_type_size(output_type), shape.width,
                                                .is_output = true, .is_strided = true};
    posed.matrices[0] = shape;
    matrix_draw(&posed.matrices[0], random);
    expansion *own = posed.own = must_allocate(1, sizeof *own);
    own->scale = 1;
    return posed;
}

static void supply_ids(problem *posed, tks_type type, bool has_edges, random_state *random) {
    const int64_t rows = posed->matrices[0].rows;
    const int64_t edges[] = {0,         rows - 1,         rows,      -1,       rows | 15, INT32_MAX,
                             INT32_MIN, INT64_C(1) << 32, INT64_MIN, INT64_MAX};
    int64_t *ids = must_allocate((size_t)posed->distinct, sizeof *ids);
    for (int64_t i = 0; i < posed->distinct; i++)
        ids[i] =
            has_edges && i % 4 == 1 ? edges[i / 4 % COUNT_OF(edges)] : random_below(random, rows);
    free(posed->arrays[EMBED_IDS].rows);
    posed->arrays[EMBED_IDS] = (row_array){"ids", .length = 1, .is_integer = true};
    posed->second_type = type;
    problem_supply_ids(posed, EMBED_IDS, ids);
    free(ids);
}

problem embed_pose(matrix shape, tks_type output_type, int64_t distinct, random_state *random) {
    problem posed = pose(&embed_operation, shape, output_type, distinct, random);
    supply_ids(&posed, TKS_I32, false, random);
    return posed;
}

problem unpack_pose(matrix shape, tks_type output_type, random_state *random) {
    problem posed = pose(&unpack_operation, shape, output_type, RANGES, random);
    posed.max_rows = shape.rows;
    return posed;
}

static matrix some_matrix(const planned_case *planned, random_state *random) {
    const bool is_ordinary = planned->style == STYLE_CHAIN || random_one_in(random, 2);
    return (matrix){planned->type,
                    planned->outputs,
                    planned->width,
                    1,
                    .has_planes = planned->options & PLANES,
                    .kind = is_ordinary ? SCALES_ORDINARY : SCALES_FINITE};
}

static problem pose_embed(const planned_case *planned, bool quick, random_state *random) {
    static const float scales[] = {1, 1, 33.941124f, -0.3f, 1e-6f};
    const matrix shape = some_matrix(planned, random);
    problem posed = embed_pose(shape, plan_type(random_below(random, TYPES)), IDS, random);
    supply_ids(&posed, random_one_in(random, 2) ? TKS_I64 : TKS_I32, true, random);
    ((expansion *)posed.own)->scale = RANDOM_CHOICE(random, scales);
    return posed;
}

static problem pose_unpack(const planned_case *planned, bool quick, random_state *random) {
    matrix shape = some_matrix(planned, random);
    shape.experts = 1 + random_below(random, 3);
    problem posed = unpack_pose(shape, plan_type(random_below(random, TYPES)), random);
    ((expansion *)posed.own)->expert = random_below(random, shape.experts);
    return posed;
}

static void solve(problem *posed, target *reference) {
    expansion *own = posed->own;
    const matrix *weights = &posed->matrices[0];
    const int64_t count = weights->distinct * weights->width;
    float *scaled = must_allocate((size_t)count, sizeof *scaled);
    for (int64_t i = 0; i < count; i++) scaled[i] = weights->values[i] * own->scale;
    own->expected = must_allocate((size_t)(count + weights->width), tks_type_size(posed->type));
    must(tks_convert(own->expected, posed->type, scaled, TKS_F32, count));
    free(scaled);
}

static tks_embed_args embed_arguments(const problem *posed, const binding *where) {
    tks_embed_args args;
    tks_embed_init(&args, sizeof args);
    args.weights = where->weights[0];
    args.tokens = where->rows;
    args.ids = where->addresses[EMBED_IDS];
    args.ids_type = posed->second_type;
    args.scale = ((const expansion *)posed->own)->scale;
    args.output = where->addresses[EXPANDED_OUTPUT];
    args.output_type = posed->type;
    args.output_stride = where->strides[EXPANDED_OUTPUT];
    return args;
}

/* At the matrix's start, at its end, or anywhere. */
static int64_t first_row(const problem *posed, const binding *where) {
    const int64_t last = posed->matrices[0].rows - where->rows;
    random_state random = {(uint64_t)where->first_key};
    return where->first_key % 4 < 2 ? where->first_key % 4 * last : random_below(&random, last + 1);
}

static tks_unpack_args unpack_arguments(const problem *posed, const binding *where) {
    tks_unpack_args args;
    tks_unpack_init(&args, sizeof args);
    args.weights = where->weights[0];
    args.rows = where->rows < posed->max_rows ? where->rows : posed->max_rows;
    args.first_row = where->rows < posed->max_rows ? first_row(posed, where) : 0;
    args.expert = ((const expansion *)posed->own)->expert + where->step;
    args.output = where->addresses[EXPANDED_OUTPUT];
    args.output_type = posed->type;
    args.output_stride = where->strides[EXPANDED_OUTPUT];
    return args;
}

static tks_status embed_workspace(const tks_device *device, const problem *posed,
                                  const binding *where, size_t *bytes) {
    const tks_embed_args args = embed_arguments(posed, where);
    return tks_embed_workspace(device, &args, bytes);
}

static tks_status unpack_workspace(const tks_device *device, const problem *posed,
                                   const binding *where, size_t *bytes) {
    const tks_unpack_args args = unpack_arguments(posed, where);
    return tks_unpack_workspace(device, &args, bytes);
}

static tks_status launch_embed(const tks_exec *exec, const problem *posed, const binding *where) {
    const tks_embed_args args = embed_arguments(posed, where);
    return tks_embed(exec, &args);
}

static tks_status launch_unpack(const tks_exec *exec, const problem *posed, const binding *where) {
    const tks_unpack_args args = unpack_arguments(posed, where);
    return tks_unpack(exec, &args);
}

/* These kernels may read their weights early, but must not write early: a softmax changes the
 * output, and then its first rows are written again. */
static tks_status feed_back(const tks_exec *exec, const problem *posed, const binding *where) {
    tks_softmax_args args;
    tks_softmax_init(&args, sizeof args);
    args.input = args.output = where->addresses[EXPANDED_OUTPUT];
    args.rows = where->rows;
    args.width = posed->width;
    args.type = posed->type;
    const tks_status status = tks_softmax(exec, &args);
    binding half = *where;
    half.rows = (where->rows + 1) / 2;
    return status == TKS_OK ? posed->operation->launch(exec, posed, &half) : status;
}

static bool is_row(const problem *posed, const outcome *made, int64_t expert, int64_t row,
                   verdict *result) {
    const matrix *weights = &posed->matrices[0];
    const bool exists = row >= 0 && row < weights->rows;
    const int64_t distinct = exists ? matrix_distinct_row(weights, expert, row) : weights->distinct;
    const char *expected = ((const expansion *)posed->own)->expected +
                           (size_t)distinct * array_row_bytes(&posed->arrays[EXPANDED_OUTPUT]);
    if (verdict_same(result, posed->type, made->got[EXPANDED_OUTPUT], expected, posed->width,
                     ZEROS_ALIKE))
        return true;
    const size_t used = strlen(result->reason);
    snprintf(result->reason + used, sizeof result->reason - used, ", in the weights' row %" PRId64,
             row);
    return false;
}

static bool judge_embed(const problem *posed, int array, const outcome *made, verdict *result) {
    const void *id = problem_input(posed, EMBED_IDS, made->key);
    return is_row(posed, made, 0,
                  posed->second_type == TKS_I64 ? *(const int64_t *)id : *(const int32_t *)id,
                  result);
}

static bool judge_unpack(const problem *posed, int array, const outcome *made, verdict *result) {
    const tks_unpack_args args = unpack_arguments(posed, made->where);
    return is_row(posed, made, args.expert, args.first_row + made->place, result);
}

static void describe(const problem *posed, char *text, size_t capacity) {
    const expansion *own = posed->own;
    matrix_describe(&posed->matrices[0], text, capacity);
    const size_t used = strlen(text);
    if (posed->operation == &embed_operation)
        snprintf(text + used, capacity - used, ", %s ids, times %g to %s",
                 tks_type_name(posed->second_type), own->scale, tks_type_name(posed->type));
    else
        snprintf(text + used, capacity - used, ", expert %" PRId64 " to %s", own->expert,
                 tks_type_name(posed->type));
}

static void release(problem *posed) { free(((expansion *)posed->own)->expected); }

const operation embed_operation = {.name = "embed",
                                   .plan = plan_expansions,
                                   .pose = pose_embed,
                                   .workspace = embed_workspace,
                                   .launch = launch_embed,
                                   .feed_back = feed_back,
                                   .judge = judge_embed,
                                   .solve = solve,
                                   .describe = describe,
                                   .release = release};

const operation unpack_operation = {.name = "unpack",
                                    .plan = plan_expansions,
                                    .pose = pose_unpack,
                                    .workspace = unpack_workspace,
                                    .launch = launch_unpack,
                                    .feed_back = feed_back,
                                    .judge = judge_unpack,
                                    .solve = solve,
                                    .describe = describe,
                                    .release = release};
