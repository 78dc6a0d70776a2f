/* The step's bookkeeping for `bench`, beside a copy that moves as many bytes. A case's rows are the
 * sequences, and its width their new tokens. Each has its own page, which is a ring. */
#include "bench/data.h"

enum { LENGTHS = LOGITS_ARRAY, NEW_LENGTHS, POSITIONS, SLOTS };
enum { DISTINCT_LENGTHS = 37, PAGE_SLOTS = 527 };

static const char *const names[] = {"advance/1x1", "advance/256x4", NULL};

static void require_fit(const char *text, const bench_case *shape) {
    require_range(text, "the batch", (double)shape->rows, 1, TKS_ATTENTION_MAX_BATCH);
    if (shape->type != TKS_F32) die("in %s, there is no type to choose", text);
}

static tks_advance_args arguments_for(const problem *posed, const binding *where) {
    tks_advance_args args;
    tks_advance_init(&args, sizeof args);
    args.lengths = where->addresses[LENGTHS], args.new_lengths = where->addresses[NEW_LENGTHS];
    args.positions = where->addresses[POSITIONS], args.slots = where->addresses[SLOTS];
    args.batch = where->rows, args.tokens = posed->width;
    args.page_slots = PAGE_SLOTS, args.ring = 1;
    return args;
}

static tks_status workspace(const tks_device *device, const problem *posed, const binding *where,
                            size_t *bytes) {
    const tks_advance_args args = arguments_for(posed, where);
    return tks_advance_workspace(device, &args, bytes);
}

static tks_status launch(const tks_exec *exec, const problem *posed, const binding *where) {
    const tks_advance_args args = arguments_for(posed, where);
    return tks_advance(exec, &args);
}

static bool judge(const problem *posed, int array, const outcome *made, verdict *result) {
    const int32_t length = *(const int32_t *)problem_input(posed, LENGTHS, made->key);
    const int32_t *got = made->got[array];
    if (array == NEW_LENGTHS) return verdict_equal(result, *got, length + posed->width);
    for (int32_t token = 0; token < posed->width; token++) {
        const int64_t position = length + token;
        const int64_t slot = made->place * PAGE_SLOTS + position % PAGE_SLOTS;
        if (!verdict_equal(result, got[token], array == SLOTS ? slot : position)) return false;
    }
    return true;
}

static const operation timed_operation = {"advance", .workspace = workspace, .launch = launch,
                                          .judge = judge, .solve = problem_solve_nothing};

static problem pose(const bench_case *timed, random_state *random) {
    static const char *const outputs[] = {"new_lengths", "positions", "slots"};
    problem posed = problem_create_bare(&timed_operation, timed->width, DISTINCT_LENGTHS);
    posed.follows_place = true;
    posed.arrays[LENGTHS] = (row_array){"lengths", sizeof(int32_t), 1, .is_integer = true};
    for (int i = NEW_LENGTHS; i <= SLOTS; i++)
        posed.arrays[i] = (row_array){outputs[i - NEW_LENGTHS], sizeof(int32_t),
                                      i == NEW_LENGTHS ? 1 : posed.width, .is_output = true};
    int32_t *lengths = problem_supply(&posed, LENGTHS);
    for (int i = 0; i < DISTINCT_LENGTHS; i++) lengths[i] = (int32_t)random_below(random, 1 << 17);
    return posed;
}

const benchmark advance_benchmark = {
    .operation = &timed_operation,
    .names = names,
    .max_width = TKS_ATTENTION_MAX_TOKENS,
    .has_only_floats = true,
    .omits_f32 = true,
    .require_fit = require_fit,
    .pose = pose,
    .outputs = 1U << NEW_LENGTHS | 1U << POSITIONS | 1U << SLOTS,
    .floor = FLOOR_MOVES_AS_MUCH,
};
