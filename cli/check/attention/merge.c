/* tks_attention_merge against double precision. A row keeps its bits in any batch, and with empty
 * parts put between its own. */
#include <stdlib.h>
#include <string.h>

#include "check/attention/operations.h"
#include "check/attention/record.h"
#include "check/attention/rig.h"

enum { OUTS, LSES, OUT, LSE };
enum { DISTINCT_ROWS = 16 };

/* A problem's own state. */
typedef struct merging {
    int64_t parts, dim;
    tks_type outs_type, out_type;
    unsigned char *outs; /* [DISTINCT_ROWS, parts, dim] */
    float *lses;         /* [DISTINCT_ROWS, parts] */
    estimate *out;       /* [DISTINCT_ROWS, dim] */
    estimate lse[DISTINCT_ROWS];
} merging;

typedef struct merge_call {
    const merging *all;
    record *outs_seen, *lses_seen;
    rig stand;
    int64_t rows, parts, first_row;
} merge_call;

static void plan_merge(plan *cases) {
    static const int64_t dims[] = {128, 1, 64, 7, 256, 80, TKS_MAX_HEAD_DIM, 130, 4, 575, 96};
    rung rungs[MAX_RUNGS];
    const int count = plan_ladder(rungs, TKS_ATTENTION_MAX_PARTS);
    for (int i = 0; i < 2 * count; i++)
        plan_add(cases, (planned_case){i % 8 == 7 ? STYLE_CHAIN : STYLE_SAMPLE, plan_type(i),
                                       dims[i % COUNT_OF(dims)], rungs[i / 2].size,
                                       .is_quick = rungs[i / 2].is_quick && i < 40});
    plan_add(cases, (planned_case){STYLE_BATCHES, TKS_F16, 8, .k = 2});
}

static size_t part_bytes(const merging *all) {
    return (size_t)all->dim * tks_type_size(all->outs_type);
}

/* The first rows are ordinary. Later ones have empty parts, only those, or one that is not finite.
 */
static void draw_row(merging *all, int64_t row, random_state *random) {
    static const float spreads[] = {1, 1, 0, 10, 100}, centres[] = {8, 8, 0, -300, 1e4f, -1e30f};
    const float spread = row ? RANDOM_CHOICE(random, spreads) : 1;
    const float centre = row ? RANDOM_CHOICE(random, centres) : 8;
    float *lses = all->lses + row * all->parts;
    for (int64_t part = 0; part < all->parts; part++) {
        const bool is_empty = row == 4 || (row > 4 && random_one_in(random, 4));
        float values[TKS_MAX_HEAD_DIM];
        for (int64_t i = 0; i < all->dim; i++)
            values[i] = is_empty ? NAN : bell(random) + (float)(row % 2 * 100);
        lses[part] = is_empty ? -INFINITY : centre + spread * bell(random);
        must(tks_convert(all->outs + (size_t)(row * all->parts + part) * part_bytes(all),
                         all->outs_type, values, TKS_F32, all->dim));
    }
    if (row == 5 || row == 6) lses[random_below(random, all->parts)] = row == 5 ? NAN : INFINITY;
}

static problem pose_merge(const planned_case *planned, bool quick, random_state *random) {
    problem posed = problem_create_bare(&attention_merge_operation, planned->width, 1);
    merging *all = posed.own = must_allocate(1, sizeof *all);
    all->parts = planned->k, all->dim = planned->width;
    all->outs_type = planned->type, all->out_type = plan_type(random_below(random, TYPES + 1));
    all->outs = must_allocate(DISTINCT_ROWS * (size_t)all->parts, part_bytes(all));
    all->lses = must_allocate(DISTINCT_ROWS * (size_t)all->parts, sizeof(float));
    all->out = must_allocate(DISTINCT_ROWS * (size_t)all->dim, sizeof(estimate));
    for (int64_t row = 0; row < DISTINCT_ROWS; row++) draw_row(all, row, random);
    return posed;
}

static void solve_row(merging *all, int64_t row) {
    const float *lses = all->lses + row * all->parts;
    float *outs = widened(all->outs + (size_t)(row * all->parts) * part_bytes(all), all->outs_type,
                          all->parts * all->dim);
    double most = -INFINITY, total = 0;
    for (int64_t part = 0; part < all->parts; part++)
        if (lses[part] > most) most = lses[part]; /* not fmax, on which GCC 12 for Arm crashes */
    for (int64_t part = 0; part < all->parts; part++)
        if (lses[part] != -INFINITY) total += exp(lses[part] - most);
    const double lse = most + log(total);
    all->lse[row] = (estimate){lse, ATTENTION_BUDGET * fmax(1, fabs(lse))};
    estimate *out = all->out + row * all->dim;
    for (int64_t part = 0; part < all->parts; part++) {
        const double weight = exp(lses[part] - most) / total;
        for (int64_t i = 0; i < all->dim && lses[part] != -INFINITY; i++) {
            const double value = outs[part * all->dim + i];
            out[i].value += weight * value;
            out[i].allowance += ATTENTION_BUDGET * fmax(weight, 1e-12) * fabs(value);
        }
    }
    free(outs);
}

static void solve_merge(problem *posed, target *reference) {
    for (int64_t row = 0; row < DISTINCT_ROWS; row++) solve_row(posed->own, row);
}

static void describe_merge(const problem *posed, char *text, size_t capacity) {
    const merging *all = posed->own;
    snprintf(text, capacity, "%d parts of %s, dim %d, out %s", (int)all->parts,
             tks_type_name(all->outs_type), (int)all->dim, tks_type_name(all->out_type));
}

static void release_merge(problem *posed) {
    merging *all = posed->own;
    free(all->outs), free(all->lses), free(all->out);
}

/* The parts that a call has beyond the problem's are empty, and their outs stay poisoned. */
static void fill(void *opaque, int round) {
    merge_call *call = opaque;
    const merging *all = call->all;
    call->first_row += round;
    for (int64_t row = 0; row < call->rows; row++) {
        const int64_t first = (call->first_row + row) % DISTINCT_ROWS * all->parts;
        for (int64_t place = 0, part = 0; place < call->parts; place++) {
            float *lse = rig_input(&call->stand, LSES, place, row, 0);
            *lse = -INFINITY;
            if (random_below(call->stand.random, call->parts - place) >= all->parts - part)
                continue;
            *lse = all->lses[first + part];
            memcpy(rig_input(&call->stand, OUTS, place, row, 0),
                   all->outs + (size_t)(first + part++) * part_bytes(all), part_bytes(all));
        }
    }
}

static bool judge(void *opaque) {
    const merge_call *call = opaque;
    const merging *all = call->all;
    const rig *stand = &call->stand;
    verdict *errors = &stand->tested->record.errors;
    for (int64_t row = 0; row < call->rows; row++) {
        const int64_t own = (call->first_row + row) % DISTINCT_ROWS;
        const expectation out = {MEASURE_OUT, all->out_type, all->out + own * all->dim,
                                 .count = all->dim};
        const expectation lse = {MEASURE_LSE, TKS_F32, all->lse + own, .count = 1};
        if (!record_accepts(call->outs_seen, own, rig_claim(stand, OUT, row, 0, 0), &out,
                            "an earlier call", errors))
            return subject_fail(stand->tested, "out of row %d: %s", (int)row, errors->reason);
        if (rig_has(stand, LSE) &&
            !record_accepts(call->lses_seen, own, rig_claim(stand, LSE, row, 0, 0), &lse,
                            "an earlier call", errors))
            return subject_fail(stand->tested, "lse of row %d: %s", (int)row, errors->reason);
    }
    return true;
}

static tks_attention_merge_args merge_arguments(const merge_call *call) {
    const rig *stand = &call->stand;
    const operand *arrays = stand->operands;
    tks_attention_merge_args args;
    tks_attention_merge_init(&args, sizeof args);
    args.outs = rig_address(stand, OUTS), args.lses = rig_address(stand, LSES);
    args.out = rig_address(stand, OUT), args.lse = rig_address(stand, LSE);
    args.parts = call->parts, args.dim = call->all->dim, args.rows = call->rows;
    args.outs_type = call->all->outs_type, args.out_type = call->all->out_type;
    args.outs_part_stride = operand_stride(&arrays[OUTS], 0);
    args.outs_stride = operand_stride(&arrays[OUTS], 1);
    args.lses_part_stride = operand_stride(&arrays[LSES], 0);
    args.lses_stride = operand_stride(&arrays[LSES], 1);
    args.out_stride = operand_stride(&arrays[OUT], 0);
    args.lse_stride = operand_stride(&arrays[LSE], 0);
    return args;
}

static tks_status workspace(const void *call, const tks_device *device, size_t *bytes) {
    const tks_attention_merge_args args = merge_arguments(call);
    return tks_attention_merge_workspace(device, &args, bytes);
}

static tks_status launch(const void *call, const tks_exec *exec, int step) {
    const tks_attention_merge_args args = merge_arguments(call);
    return tks_attention_merge(exec, &args);
}

static bool merge(merge_call call, subject *tested, int64_t rows, manner how,
                  random_state *random) {
    const merging *all = call.all;
    rig *stand = &call.stand;
    *stand = rig_create(tested, how, random);
    call.rows = rows, call.parts = all->parts, call.first_row = random_below(random, DISTINCT_ROWS);
    if (how != MANNER_PLAIN) call.parts += random_size(random, 12) - 1;
    if (call.parts > TKS_ATTENTION_MAX_PARTS) call.parts = TKS_ATTENTION_MAX_PARTS;
    rig_add(stand, OUTS,
            (operand){"outs", tks_type_size(all->outs_type), all->dim, .axes = 2,
                      .counts = {call.parts, rows}});
    rig_add(stand, LSES,
            (operand){"lses", sizeof(float), 1, .axes = 2, .counts = {call.parts, rows}});
    rig_add(stand, OUT,
            (operand){"out", tks_type_size(all->out_type), all->dim, .axes = 1, .counts = {rows}});
    if (how != MANNER_ANY || !random_one_in(random, 4))
        rig_add(stand, LSE, (operand){"lse", sizeof(float), 1, .axes = 1, .counts = {rows}});
    tested->call[0] = '\0';
    subject_describe(tested, "%d rows, %d more empty parts", (int)rows,
                     (int)(call.parts - all->parts));
    return rig_run(stand, &(script){1, workspace, launch, fill, judge}, &call);
}

static bool run_merge(subject *tested, const problem *posed, case_style style, bool quick,
                      random_state random) {
    const merging *all = posed->own;
    record outs = record_create(DISTINCT_ROWS, (size_t)all->dim * sizeof(float));
    record lses = record_create(DISTINCT_ROWS, sizeof(float));
    const merge_call call = {all, &outs, .lses_seen = &lses};
    const int64_t most = (quick ? 1 << 16 : 1 << 20) / (all->parts + 12) / (all->dim + 8) + 1;
    const int64_t sizes[] = {style == STYLE_BATCHES ? 0 : 1, random_size(&random, most),
                             style == STYLE_BATCHES ? 65537 : most};
    bool passed = merge(call, tested, DISTINCT_ROWS, MANNER_PLAIN, &random);
    for (int i = 0; i < COUNT_OF(sizes) && passed; i++)
        passed = merge(call, tested, sizes[i], style == STYLE_CHAIN ? MANNER_CHAIN : MANNER_ANY,
                       &random);
    record_destroy(&outs), record_destroy(&lses);
    return passed;
}

const operation attention_merge_operation = {.name = "attention_merge",
                                             .plan = plan_merge,
                                             .pose = pose_merge,
                                             .run = run_merge,
                                             .solve = solve_merge,
                                             .describe = describe_merge,
                                             .release = release_merge};
