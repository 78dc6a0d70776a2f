/* tks_kv_append: the slots that are named get the reference's bytes, and no other byte changes. */
#include <stdlib.h>
#include <string.h>

#include "check/attention/operations.h"
#include "check/attention/storage.h"
#include "check/exact.h"

enum { DISTINCT_ROWS = 37 };

/* A problem's own state. Its rows serve every token and KV head in turn. */
typedef struct appending {
    tks_kv_cache shape; /* but for its pages */
    tks_type type;
    unsigned char *inputs[2], *stored[2]; /* for keys and values: [DISTINCT_ROWS, bytes] */
} appending;

typedef struct append_call {
    const appending *all;
    tks_kv_cache shape;
    rig stand;
    int64_t *slots;
} append_call;

static int64_t dim_of(const appending *all, int side) {
    return side == CACHE_KEYS ? all->shape.key_dim : all->shape.value_dim;
}

static void plan_append(plan *cases) {
    const int sizes = TKS_MAX_HEAD_DIM / 8;
    for (int i = 0; i < sizes; i++)
        plan_add(cases,
                 (planned_case){i % 6 == 5 ? STYLE_CHAIN : STYLE_SAMPLE, cache_type(i + i / 4),
                                8 + 8 * i, .is_quick = i < TYPES * CACHE_TYPES,
                                .options = plan_type(i / 4)});
    for (int turn = 0; turn < CACHE_TYPES; turn++)
        plan_add(cases, (planned_case){STYLE_BATCHES, cache_type(turn), 32, .options = TKS_F32});
}

/* Most rows are ordinary. The rest reach f16's subnormals and its limit, or hold one odd value. */
static void draw_row(float *row, int64_t dim, random_state *random) {
    static const float sizes[] = {1, 1, 1, 1, 0, 1e-5f, 1e-40f, 4e4f, 1e7f, 1e37f};
    static const float odd[] = {NAN, INFINITY, -INFINITY, -0.0f, 65520, 1 + 0x1p-8f, 1 + 0x1p-11f};
    const float size = RANDOM_CHOICE(random, sizes);
    for (int64_t i = 0; i < dim; i++) row[i] = size * bell(random);
    if (random_one_in(random, 3)) row[random_below(random, dim)] = RANDOM_CHOICE(random, odd);
}

static problem pose_append(const planned_case *planned, bool quick, random_state *random) {
    problem posed = problem_create_bare(&kv_append_operation, planned->width, 1);
    appending *all = posed.own = must_allocate(1, sizeof *all);
    tks_kv_cache *shape = &all->shape;
    tks_kv_cache_init(shape, sizeof *shape);
    shape->type = planned->type, all->type = (tks_type)planned->options;
    shape->key_dim = shape->value_dim = storage_round_dim(shape->type, planned->width);
    if (planned->style != STYLE_BATCHES && random_one_in(random, 2))
        shape->value_dim = storage_round_dim(shape->type, random_size(random, TKS_MAX_HEAD_DIM));
    shape->kv_heads = planned->style == STYLE_BATCHES ? 1 : random_size(random, quick ? 9 : 70);
    for (int side = CACHE_KEYS; side <= CACHE_VALUES; side++) {
        const size_t bytes = blocks_bytes(all->type, dim_of(all, side));
        all->inputs[side] = must_allocate(DISTINCT_ROWS, bytes);
        for (size_t i = 0; i < DISTINCT_ROWS; i++) {
            float row[TKS_MAX_HEAD_DIM];
            draw_row(row, dim_of(all, side), random);
            storage_write(all->inputs[side] + i * bytes, all->type, row, dim_of(all, side));
        }
    }
    return posed;
}

static void solve_append(problem *posed, target *reference) {
    appending *all = posed->own;
    for (int side = CACHE_KEYS; side <= CACHE_VALUES; side++) {
        all->stored[side] = storage_convert(reference, all->shape.type, all->inputs[side],
                                            all->type, DISTINCT_ROWS, dim_of(all, side));
    }
}

static void describe_append(const problem *posed, char *text, size_t capacity) {
    const appending *all = posed->own;
    snprintf(text, capacity, "%s into a %s cache, %d KV heads, key_dim %d, value_dim %d",
             tks_type_name(all->type), tks_type_name(all->shape.type), (int)all->shape.kv_heads,
             (int)all->shape.key_dim, (int)all->shape.value_dim);
}

static void release_append(problem *posed) {
    appending *all = posed->own;
    for (int side = CACHE_KEYS; side <= CACHE_VALUES; side++)
        free(all->inputs[side]), free(all->stored[side]);
}

static int64_t tokens_of(const append_call *call) { return call->stand.operands[NEW_SLOTS].width; }

static bool writes(const append_call *call, int side) {
    return side <= CACHE_VALUES && call->stand.operands[NEW_KEYS + side].name;
}

static size_t row_of(const append_call *call, int64_t token, int64_t head) {
    return (size_t)(token * call->shape.kv_heads + head) % DISTINCT_ROWS;
}

static void fill(void *opaque, int round) {
    append_call *call = opaque;
    storage_draw_slots(&call->stand, &call->shape, call->slots);
    for (int side = CACHE_KEYS; writes(call, side); side++) {
        const size_t bytes = operand_row_bytes(&call->stand.operands[NEW_KEYS + side]);
        for (int64_t token = 0; token < tokens_of(call); token++)
            for (int64_t head = 0; head < call->shape.kv_heads; head++)
                memcpy(rig_input(&call->stand, NEW_KEYS + side, token, head, 0),
                       call->all->inputs[side] + row_of(call, token, head) * bytes, bytes);
    }
}

static bool judge(void *opaque) {
    const append_call *call = opaque;
    for (int side = CACHE_KEYS; writes(call, side); side++) {
        const size_t bytes = operand_row_bytes(&call->stand.operands[side]);
        for (int64_t token = 0; token < tokens_of(call); token++)
            for (int64_t head = 0; head < call->shape.kv_heads; head++)
                if (!storage_holds(&call->stand, &call->shape, side, call->slots[token], head,
                                   call->all->stored[side] + row_of(call, token, head) * bytes))
                    return false;
    }
    return true;
}

static tks_status workspace(const void *opaque, const tks_device *device, size_t *bytes) {
    const append_call *call = opaque;
    const tks_kv_cache cache = storage_bind(call->shape, &call->stand, -1);
    const tks_kv_append_args args = storage_append_arguments(&call->stand, &cache, call->all->type);
    return tks_kv_append_workspace(device, &args, bytes);
}

static tks_status launch(const void *opaque, const tks_exec *exec, int step) {
    const append_call *call = opaque;
    const tks_kv_cache cache = storage_bind(call->shape, &call->stand, -1);
    const tks_kv_append_args args = storage_append_arguments(&call->stand, &cache, call->all->type);
    return tks_kv_append(exec, &args);
}

static bool append(subject *tested, const appending *all, int64_t tokens, manner how,
                   random_state *random) {
    append_call call = {all, all->shape, .stand = rig_create(tested, how, random)};
    tks_kv_cache *shape = &call.shape;
    call.slots = storage_add_cache(&call.stand, shape, tokens, all->type,
                                   how == MANNER_PLAIN || !random_one_in(random, 5));
    tested->call[0] = '\0';
    subject_describe(tested, "%d tokens, %d pages of %d", (int)tokens, (int)shape->pages,
                     (int)shape->page_slots);
    const bool passed = rig_run(&call.stand, &(script){1, workspace, launch, fill, judge}, &call);
    free(call.slots);
    return passed;
}

static bool run_append(subject *tested, const problem *posed, case_style style, bool quick,
                       random_state random) {
    const appending *all = posed->own;
    const int64_t most = (quick ? 1 << 15 : 1 << 18) / all->shape.kv_heads / posed->width + 1;
    if (!append(tested, all, 1, MANNER_PLAIN, &random)) return false;
    if (style == STYLE_BATCHES)
        return append(tested, all, 0, MANNER_ANY, &random) &&
               append(tested, all, 65537, MANNER_ANY, &random);
    for (int i = 0; i < 3; i++)
        if (!append(tested, all, random_size(&random, most < 300 ? most : 300),
                    style == STYLE_CHAIN ? MANNER_CHAIN : MANNER_ANY, &random))
            return false;
    return true;
}

const operation kv_append_operation = {.name = "kv_append",
                                       .plan = plan_append,
                                       .pose = pose_append,
                                       .run = run_append,
                                       .solve = solve_append,
                                       .describe = describe_append,
                                       .release = release_append};
