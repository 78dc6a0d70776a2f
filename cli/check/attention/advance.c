/* tks_advance against the header's words, with lengths, offsets and pages of every kind. */
#include <inttypes.h>
#include <stdlib.h>

#include "check/attention/operations.h"
#include "check/attention/rig.h"

enum { LENGTHS, NEW_LENGTHS, POSITIONS, SLOTS, OFFSETS, TABLE };
enum { IS_RAGGED = 1, IS_PAGED = 2, IS_RING = 4, KINDS = 8 };

typedef struct advance_call {
    tks_advance_args args; /* but for its pointers */
    rig stand;
    int new_lengths;  /* the operand that they are in */
    int32_t *lengths; /* as they were sent */
} advance_call;

/* A planned case's width is the batch. */
static void plan_advance(plan *cases) {
    static const int64_t batches[] = {1, 2, 16, 127, 129, 1025, TKS_ATTENTION_MAX_BATCH};
    for (int i = 0; i < COUNT_OF(batches); i++)
        for (unsigned kind = 0; kind < KINDS; kind++)
            plan_add(cases,
                     (planned_case){(i + kind) % 3 ? STYLE_SAMPLE : STYLE_CHAIN, TKS_I32,
                                    batches[i], .is_quick = i == 1 || i == 4, .options = kind});
}

static problem pose_advance(const planned_case *planned, bool quick, random_state *random) {
    problem posed = problem_create_bare(&advance_operation, planned->width, 1);
    posed.k = planned->options;
    return posed;
}

static void describe_advance(const problem *posed, char *text, size_t capacity) {
    snprintf(text, capacity, "batch %" PRId64 "%s%s%s", posed->width,
             posed->k & IS_RAGGED ? ", query_offsets" : "", posed->k & IS_PAGED ? ", paged" : "",
             posed->k & IS_RING ? ", ring" : "");
}

static int32_t *sent(const advance_call *call, int index, int64_t row) {
    return rig_input(&call->stand, index, row, 0, 0);
}

static int64_t capacity_of(const tks_advance_args *args) {
    return args->page_slots * (args->page_table_width ? args->page_table_width : 1);
}

/* Now and then a sequence has too many rows, or passes the last. No row belongs to two. */
static void draw_offsets(const advance_call *call) {
    random_state *random = call->stand.random;
    int32_t *offsets = sent(call, OFFSETS, 0);
    offsets[0] = (int32_t)random_below(random, 4) - 1;
    for (int64_t b = 0; b < call->args.batch; b++)
        offsets[b + 1] = offsets[b] + (int32_t)random_below(random, call->args.tokens + 2);
    if (random_one_in(random, 3)) offsets[call->args.batch] = INT32_MIN;
}

static void fill(void *opaque, int round) {
    advance_call *call = opaque;
    const tks_advance_args *args = &call->args;
    random_state *random = call->stand.random;
    const int64_t capacity = capacity_of(args);
    for (int64_t b = 0; b < args->batch; b++) {
        const int64_t near = random_below(random, 18);
        const int64_t lengths[] = {random_below(random, capacity),
                                   random_below(random, capacity),
                                   capacity - near,
                                   1 - near,
                                   INT32_MAX - near,
                                   random_size(random, INT32_MAX - 1),
                                   INT32_MIN};
        sent(call, LENGTHS, 0)[b] = call->lengths[b] = (int32_t)RANDOM_CHOICE(random, lengths);
        for (int64_t i = 0; i < args->page_table_width; i++) {
            const int64_t pages[] = {random_below(random, 1000),
                                     random_size(random, INT32_MAX - 1),
                                     random_below(random, 1000),
                                     -1,
                                     INT32_MIN,
                                     INT32_MAX};
            sent(call, TABLE, b)[i] = (int32_t)RANDOM_CHOICE(random, pages);
        }
    }
    if (rig_has(&call->stand, OFFSETS)) draw_offsets(call);
}

static int64_t saturated(int64_t value) { return value < INT32_MAX ? value : INT32_MAX; }

static int64_t right_slot(const advance_call *call, int64_t sequence, int64_t position) {
    const tks_advance_args *args = &call->args;
    if (args->ring) position %= capacity_of(args);
    if (position >= capacity_of(args)) return -1;
    const int64_t page = rig_has(&call->stand, TABLE)
                             ? sent(call, TABLE, sequence)[position / args->page_slots]
                             : sequence;
    const int64_t slot = page * args->page_slots + position % args->page_slots;
    return page >= 0 && (args->slots_type == TKS_I64 || slot <= INT32_MAX) ? slot : -1;
}

static bool holds(const advance_call *call, int index, const int64_t *right) {
    if (!rig_has(&call->stand, index)) return true;
    const operand *array = &call->stand.operands[index];
    const void *got = rig_claim(&call->stand, index, 0, 0, 0);
    for (int64_t i = 0; i < array->width; i++) {
        const int64_t value =
            array->unit == sizeof(int64_t) ? ((const int64_t *)got)[i] : ((const int32_t *)got)[i];
        if (value != right[i])
            return subject_fail(call->stand.tested, "%s[%" PRId64 "] is %" PRId64 ", not %" PRId64,
                                array->name, i, value, right[i]);
    }
    return true;
}

static bool judge(void *opaque) {
    const advance_call *call = opaque;
    const tks_advance_args *args = &call->args;
    int64_t *lengths = must_allocate((size_t)(args->batch + 2 * args->rows), sizeof *lengths);
    int64_t *positions = lengths + args->batch, *slots = positions + args->rows;
    for (int64_t row = 0; row < args->rows; row++) slots[row] = -1;
    for (int64_t b = 0; b < args->batch; b++) {
        const int32_t *offsets = rig_has(&call->stand, OFFSETS) ? sent(call, OFFSETS, 0) : NULL;
        const int64_t first = offsets ? offsets[b] : b * args->tokens;
        const int64_t end = offsets ? offsets[b + 1] : first + args->tokens;
        const bool has_rows = first >= 0 && end <= args->rows && end - first <= args->tokens;
        lengths[b] = call->lengths[b] > 0 ? call->lengths[b] : 0;
        for (int64_t row = first; row < end && has_rows; row++) {
            positions[row] = lengths[b], slots[row] = right_slot(call, b, lengths[b]);
            lengths[b] = saturated(lengths[b] + 1);
        }
    }
    const bool passed = holds(call, call->new_lengths, lengths) &&
                        holds(call, POSITIONS, positions) && holds(call, SLOTS, slots);
    free(lengths);
    return passed;
}

static tks_advance_args arguments_for(const advance_call *call) {
    const rig *stand = &call->stand;
    tks_advance_args args = call->args;
    args.lengths = rig_address(stand, LENGTHS);
    args.new_lengths = rig_address(stand, call->new_lengths);
    args.positions = rig_address(stand, POSITIONS), args.slots = rig_address(stand, SLOTS);
    args.query_offsets = rig_address(stand, OFFSETS), args.page_table = rig_address(stand, TABLE);
    args.page_table_stride = operand_stride(&stand->operands[TABLE], 0);
    if (!rig_has(&call->stand, OFFSETS)) args.rows = TKS_DENSE;
    return args;
}

static tks_status workspace(const void *call, const tks_device *device, size_t *bytes) {
    const tks_advance_args args = arguments_for(call);
    return tks_advance_workspace(device, &args, bytes);
}

static tks_status launch(const void *call, const tks_exec *exec, int step) {
    const tks_advance_args args = arguments_for(call);
    return tks_advance(exec, &args);
}

/* Only a call of any manner leaves outputs out. A chain repeats its call, so cannot be in place. */
static void add_operands(advance_call *call, bool is_ragged) {
    const tks_advance_args *args = &call->args;
    rig *stand = &call->stand;
    const operand outputs[] = {{"new_lengths", sizeof(int32_t), .width = args->batch},
                               {"positions", sizeof(int32_t), .width = args->rows},
                               {"slots", tks_type_size(args->slots_type), .width = args->rows}};
    const bool is_any = stand->how == MANNER_ANY;
    rig_add(stand, LENGTHS, (operand){"lengths", sizeof(int32_t), .width = args->batch});
    for (int i = 0; i < COUNT_OF(outputs); i++)
        if (!is_any || !random_one_in(stand->random, 4))
            rig_add(stand, NEW_LENGTHS + i, outputs[i]);
    call->new_lengths = is_any && random_one_in(stand->random, 2) ? LENGTHS : NEW_LENGTHS;
    if (is_ragged)
        rig_add(stand, OFFSETS,
                (operand){"query_offsets", sizeof(int32_t), .width = args->batch + 1});
    if (args->page_table_width)
        rig_add(stand, TABLE,
                (operand){"page_table", sizeof(int32_t), args->page_table_width, .axes = 1,
                          .counts = {args->batch}});
}

static bool advance(subject *tested, const problem *posed, manner how, random_state *random) {
    advance_call call = {.stand = rig_create(tested, how, random)};
    tks_advance_args *args = &call.args;
    tks_advance_init(args, sizeof *args);
    args->batch = posed->width, args->ring = (posed->k & IS_RING) != 0;
    args->tokens =
        random_one_in(random, 3) ? 1 : random_below(random, TKS_ATTENTION_MAX_TOKENS + 1);
    args->rows = args->batch * args->tokens;
    if (posed->k & IS_RAGGED) args->rows = random_below(random, args->rows + 1);
    args->page_table_width = posed->k & IS_PAGED ? random_size(random, 9) : 0;
    args->page_slots = random_size(random, random_one_in(random, 4) ? 1 << 27 : 600);
    args->slots_type = random_one_in(random, 2) ? TKS_I32 : TKS_I64;
    add_operands(&call, posed->k & IS_RAGGED);
    call.lengths = must_allocate((size_t)args->batch, sizeof *call.lengths);
    tested->call[0] = '\0';
    subject_describe(tested, "%d tokens, %d rows, %d pages of %d%s", (int)args->tokens,
                     (int)args->rows, (int)args->page_table_width, (int)args->page_slots,
                     call.new_lengths == LENGTHS ? ", in place" : "");
    const bool passed = rig_run(&call.stand, &(script){1, workspace, launch, fill, judge}, &call);
    free(call.lengths);
    return passed;
}

static bool run_advance(subject *tested, const problem *posed, case_style style, bool quick,
                        random_state random) {
    bool passed = advance(tested, posed, MANNER_PLAIN, &random);
    for (int i = 0; i < (posed->width > 10000 ? 1 : 6) && passed; i++)
        passed = advance(tested, posed, style == STYLE_CHAIN ? MANNER_CHAIN : MANNER_ANY, &random);
    return passed;
}

const operation advance_operation = {.name = "advance",
                                     .plan = plan_advance,
                                     .pose = pose_advance,
                                     .run = run_advance,
                                     .solve = problem_solve_nothing,
                                     .describe = describe_advance};
