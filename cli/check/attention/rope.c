/* tks_rope against long double. A head keeps its bits in any batch, and the cache gets the bytes
 * that tks_kv_append would make of them. */
#include "check/attention/rope.h"

#include <stdlib.h>
#include <string.h>

#include "check/attention/operations.h"
#include "check/attention/record.h"
#include "check/attention/storage.h"
#include "check/norm.h"

#define ROPE_BUDGET 2e-6

enum { Q = CACHE_OPERANDS, Q_OUT, KEYS_OUT, Q_WEIGHT, KEYS_WEIGHT, POSITIONS, FREQUENCIES };
enum { QUERIES, KEYS, SIDES };
enum { DISTINCT_ROWS = 13, DISTINCT_TOKENS = 7, RESULTS = DISTINCT_ROWS * DISTINCT_TOKENS };

/* A problem's own state. Its rows serve every head in turn. */
typedef struct rotating {
    tks_rope_args options;
    tks_kv_cache shape; /* but for its pages */
    float frequencies[TKS_MAX_HEAD_DIM / 2];
    int64_t positions[DISTINCT_TOKENS];
    unsigned char *rows, *values, *weights[SIDES];
    estimate *exact[SIDES]; /* [RESULTS, dim] */
} rotating;

typedef struct rope_call {
    const rotating *all;
    record *seen; /* for each side */
    const target *reference;
    tks_kv_cache shape;
    rig stand;
    int64_t tokens, first_token, *slots;
    int outputs[SIDES]; /* the operands that they are in */
} rope_call;

void rope_exactly(const tks_rope_args *options, const void *head, const void *weight,
                  int64_t position, estimate *to) {
    const int64_t dim = options->dim;
    const int64_t pairs =
        (options->rotary_dim == TKS_ROPE_WHOLE_HEAD ? dim : options->rotary_dim) / 2;
    float floats[TKS_MAX_HEAD_DIM];
    storage_read(floats, options->type, head, dim);
    for (int64_t i = 0; i < dim; i++) to[i] = (estimate){floats[i], 0};
    if (weight) {
        storage_read(floats, options->weight_type, weight, dim);
        norm_exactly(to, dim, floats, options->epsilon, options->weight_offset);
    }
    for (int64_t j = 0; j < pairs; j++) {
        estimate *a = to + (options->interleaved ? 2 * j : j);
        estimate *b = a + (options->interleaved ? 1 : pairs);
        const long double angle = (long double)position * options->frequencies[j];
        const double c = (double)cosl(angle) * options->scale;
        const double s = (double)sinl(angle) * options->scale;
        const double first = a->value * c - b->value * s, second = b->value * c + a->value * s;
        const double allowance = ROPE_BUDGET * fmax(hypot(first, second), 1e-30);
        *a = (estimate){first, allowance}, *b = (estimate){second, allowance};
    }
}

/* A planned case's type is the cache's, and its options the heads'. */
static void plan_rope(plan *cases) {
    static const int64_t usual[] = {128, 64, 256, 96};
    for (int i = 0; i < 12 * COUNT_OF(usual); i++)
        plan_add(cases, (planned_case){i % 5 == 4 ? STYLE_CHAIN : STYLE_SAMPLE, cache_type(i / 4),
                                       usual[i % 4], .is_quick = i % 3 == 0,
                                       .options = plan_type(i / 16)});
    for (int i = 0; i < TKS_MAX_HEAD_DIM / 8; i++)
        plan_add(cases, (planned_case){STYLE_SAMPLE, cache_type(i + i / 4), 8 + 8 * i,
                                       .is_quick = i % 10 == 1, .options = plan_type(i / 4)});
    plan_add(cases, (planned_case){STYLE_BATCHES, TKS_F16, 8, .options = TKS_BF16});
}

/* The later rows are of other sizes, and the last holds a NaN. */
static unsigned char *draw_rows(tks_type type, int64_t count, int64_t dim, random_state *random) {
    static const float sizes[] = {1, 1, 0, 1e-5f, 3000, 1e-20f};
    unsigned char *rows = must_allocate((size_t)count, blocks_bytes(type, dim));
    for (int64_t n = 0; n < count; n++) {
        const float size = n ? RANDOM_CHOICE(random, sizes) : 1;
        float row[TKS_MAX_HEAD_DIM];
        for (int64_t i = 0; i < dim; i++) row[i] = size * bell(random);
        if (n == DISTINCT_ROWS - 1) row[random_below(random, dim)] = NAN;
        storage_write(rows + (size_t)n * blocks_bytes(type, dim), type, row, dim);
    }
    return rows;
}

static void draw_options(tks_rope_args *options, random_state *random) {
    static const float scales[] = {1, 1, 1.1386294f, -0.25f};
    const int64_t dim = options->dim;
    const int64_t parts[] = {TKS_ROPE_WHOLE_HEAD,
                             TKS_ROPE_WHOLE_HEAD,
                             dim,
                             dim / 2,
                             dim / 8 * 2,
                             2 * random_below(random, dim / 2 + 1)};
    options->rotary_dim = RANDOM_CHOICE(random, parts);
    options->interleaved = random_one_in(random, 2);
    options->scale = RANDOM_CHOICE(random, scales);
    options->epsilon = random_one_in(random, 2) ? 1e-6f : 1e-2f;
    options->weight_offset = (float)random_below(random, 2);
    options->weight_type = plan_type(random_below(random, TYPES));
    options->positions_type = random_one_in(random, 2) ? TKS_I32 : TKS_I64;
}

static void draw_angles(rotating *all, random_state *random) {
    const bool is_wide = all->options.positions_type == TKS_I64;
    const double base = random_one_in(random, 2) ? 1e4 : 1e6, top = is_wide ? 0x1p-4 : 1;
    for (int64_t j = 0; j < all->options.dim / 2; j++)
        all->frequencies[j] = (float)(top * pow(base, -2.0 * (double)j / (double)all->options.dim));
    all->options.frequencies = all->frequencies;
    for (int i = 1; i < DISTINCT_TOKENS; i++) all->positions[i] = random_size(random, 1 << 20);
    all->positions[1] *= -1;
    all->positions[2] = (int64_t)(0x1p30 / top) - all->positions[2];
}

static problem pose_rope(const planned_case *planned, bool quick, random_state *random) {
    problem posed = problem_create_bare(&rope_operation, planned->width, 1);
    rotating *all = posed.own = must_allocate(1, sizeof *all);
    tks_rope_args *options = &all->options;
    tks_kv_cache *shape = &all->shape;
    tks_rope_init(options, sizeof *options);
    tks_kv_cache_init(shape, sizeof *shape);
    shape->type = planned->type, options->type = (tks_type)planned->options;
    options->dim = shape->key_dim = shape->value_dim = storage_round_dim(shape->type, posed.width);
    const int64_t most_heads = planned->style == STYLE_BATCHES ? 1 : quick ? 12 : 70;
    if (most_heads > 1 && random_one_in(random, 3))
        shape->value_dim = storage_round_dim(shape->type, random_size(random, TKS_MAX_HEAD_DIM));
    options->heads = random_size(random, most_heads);
    options->kv_heads = shape->kv_heads = random_size(random, most_heads);
    draw_options(options, random);
    draw_angles(all, random);
    all->rows = draw_rows(options->type, DISTINCT_ROWS, options->dim, random);
    all->values = draw_rows(options->type, DISTINCT_ROWS, shape->value_dim, random);
    const bool has_norm = random_one_in(random, 2);
    for (int side = 0; side < SIDES; side++)
        if (has_norm && !random_one_in(random, 5))
            all->weights[side] = draw_rows(options->weight_type, 1, options->dim, random);
    return posed;
}

static void solve_rope(problem *posed, target *reference) {
    rotating *all = posed->own;
    const int64_t dim = all->options.dim;
    for (int side = 0; side < SIDES; side++) {
        all->exact[side] = must_allocate((size_t)(RESULTS * dim), sizeof(estimate));
        for (int n = 0; n < RESULTS; n++)
            rope_exactly(
                &all->options, all->rows + n % DISTINCT_ROWS * blocks_bytes(all->options.type, dim),
                all->weights[side], all->positions[n / DISTINCT_ROWS], all->exact[side] + n * dim);
    }
}

static void describe_rope(const problem *posed, char *text, size_t capacity) {
    const rotating *all = posed->own;
    const tks_rope_args *options = &all->options;
    snprintf(text, capacity,
             "%s, %d and %d heads of %d, rotary_dim %d%s, scale %g%s%s; a %s cache, value_dim %d",
             tks_type_name(options->type), (int)options->heads, (int)options->kv_heads,
             (int)options->dim, (int)options->rotary_dim,
             options->interleaved ? ", interleaved" : "", options->scale,
             all->weights[QUERIES] ? ", q_weight" : "", all->weights[KEYS] ? ", keys_weight" : "",
             tks_type_name(all->shape.type), (int)all->shape.value_dim);
}

static void release_rope(problem *posed) {
    rotating *all = posed->own;
    free(all->rows), free(all->values);
    for (int side = 0; side < SIDES; side++) free(all->weights[side]), free(all->exact[side]);
}

static int64_t heads_in(const rope_call *call, int index) {
    return call->stand.operands[index].counts[1];
}

/* Which distinct token and row a head is. Its remainder by DISTINCT_ROWS is the row. */
static int64_t result_of(const rope_call *call, int64_t token, int64_t head) {
    const int64_t own = (call->first_token + token) % DISTINCT_TOKENS;
    return own * DISTINCT_ROWS + (2 * own + head) % DISTINCT_ROWS;
}

static void fill_heads(const rope_call *call, int index, const unsigned char *rows) {
    const size_t bytes = operand_row_bytes(&call->stand.operands[index]);
    for (int64_t token = 0; token < call->tokens; token++)
        for (int64_t head = 0; head < heads_in(call, index); head++)
            memcpy(rig_input(&call->stand, index, token, head, 0),
                   rows + result_of(call, token, head) % DISTINCT_ROWS * bytes, bytes);
}

static void fill_whole(const rope_call *call, int index, const void *from) {
    if (rig_has(&call->stand, index))
        memcpy(rig_input(&call->stand, index, 0, 0, 0), from,
               operand_row_bytes(&call->stand.operands[index]));
}

static void fill(void *opaque, int round) {
    rope_call *call = opaque;
    const rotating *all = call->all;
    call->first_token += round;
    fill_heads(call, Q, all->rows), fill_heads(call, NEW_KEYS, all->rows);
    fill_heads(call, NEW_VALUES, all->values);
    fill_whole(call, Q_WEIGHT, all->weights[QUERIES]);
    fill_whole(call, KEYS_WEIGHT, all->weights[KEYS]);
    fill_whole(call, FREQUENCIES, all->frequencies);
    for (int64_t token = 0; token < call->tokens; token++)
        rig_set_id(&call->stand, POSITIONS, token,
                   all->positions[result_of(call, token, 0) / DISTINCT_ROWS]);
    if (rig_has(&call->stand, NEW_SLOTS))
        storage_draw_slots(&call->stand, &call->shape, call->slots);
}

static bool judge_side(const rope_call *call, int side) {
    const rotating *all = call->all;
    const int index = call->outputs[side];
    verdict *errors = &call->stand.tested->record.errors;
    for (int64_t token = 0; token < call->tokens; token++)
        for (int64_t head = 0; head < heads_in(call, index); head++) {
            const int64_t result = result_of(call, token, head);
            const expectation right = {MEASURE_ROTATION, all->options.type,
                                       all->exact[side] + result * all->options.dim,
                                       .count = all->options.dim};
            if (!record_accepts(&call->seen[side], result,
                                rig_claim(&call->stand, index, token, head, 0), &right,
                                "an earlier call", errors))
                return subject_fail(call->stand.tested, "%s of token %d, head %d: %s",
                                    call->stand.operands[index].name, (int)token, (int)head,
                                    errors->reason);
        }
    return true;
}

/* The first call gave every key, so their bits are on record. */
static bool judge_cache(const rope_call *call, int side) {
    const rotating *all = call->all;
    const tks_kv_cache *shape = &call->shape;
    const bool is_keys = side == CACHE_KEYS;
    const int64_t count = is_keys ? RESULTS : DISTINCT_ROWS;
    unsigned char *stored =
        storage_convert(call->reference, shape->type, is_keys ? call->seen[KEYS].bits : all->values,
                        all->options.type, count, is_keys ? shape->key_dim : shape->value_dim);
    const size_t bytes = operand_row_bytes(&call->stand.operands[side]);
    bool passed = true;
    for (int64_t token = 0; token < call->tokens; token++)
        for (int64_t head = 0; head < shape->kv_heads && passed; head++)
            passed = storage_holds(&call->stand, shape, side, call->slots[token], head,
                                   stored + result_of(call, token, head) % count * bytes);
    free(stored);
    return passed;
}

static bool judge(void *opaque) {
    const rope_call *call = opaque;
    return judge_side(call, QUERIES) && judge_side(call, KEYS) &&
           (!rig_has(&call->stand, NEW_SLOTS) || judge_cache(call, CACHE_KEYS)) &&
           (!rig_has(&call->stand, NEW_VALUES) || judge_cache(call, CACHE_VALUES));
}

static tks_rope_args arguments_for(const rope_call *call, tks_kv_cache *cache) {
    const rig *stand = &call->stand;
    const operand *arrays = stand->operands;
    const operand *q_out = &arrays[call->outputs[QUERIES]],
                  *keys_out = &arrays[call->outputs[KEYS]];
    *cache = storage_bind(call->shape, stand, -1);
    const tks_kv_append_args append = storage_append_arguments(stand, cache, TKS_F32);
    tks_rope_args args = call->all->options;
    args.tokens = call->tokens, args.cache = rig_has(&call->stand, NEW_SLOTS) ? cache : NULL;
    args.heads = heads_in(call, Q), args.kv_heads = heads_in(call, NEW_KEYS);
    args.positions = rig_address(stand, POSITIONS);
    args.frequencies = rig_address(stand, FREQUENCIES);
    args.q = rig_address(stand, Q), args.q_out = rig_address(stand, call->outputs[QUERIES]);
    args.keys = append.keys, args.keys_out = rig_address(stand, call->outputs[KEYS]);
    args.values = append.values, args.slots = append.slots, args.slots_type = append.slots_type;
    args.q_weight = rig_address(stand, Q_WEIGHT),
    args.keys_weight = rig_address(stand, KEYS_WEIGHT);
    args.q_stride = operand_stride(&arrays[Q], 0);
    args.q_head_stride = operand_stride(&arrays[Q], 1);
    args.q_out_stride = operand_stride(q_out, 0), args.q_out_head_stride = operand_stride(q_out, 1);
    args.keys_stride = append.keys_stride, args.keys_head_stride = append.keys_head_stride;
    args.keys_out_stride = operand_stride(keys_out, 0);
    args.keys_out_head_stride = operand_stride(keys_out, 1);
    args.values_stride = append.values_stride, args.values_head_stride = append.values_head_stride;
    return args;
}

static tks_status workspace(const void *call, const tks_device *device, size_t *bytes) {
    tks_kv_cache cache;
    const tks_rope_args args = arguments_for(call, &cache);
    return tks_rope_workspace(device, &args, bytes);
}

static tks_status launch(const void *call, const tks_exec *exec, int step) {
    tks_kv_cache cache;
    const tks_rope_args args = arguments_for(call, &cache);
    return tks_rope(exec, &args);
}

static void add_heads(rope_call *call, int index, const char *name, int64_t heads) {
    const tks_rope_args *options = &call->all->options;
    rig_add(&call->stand, index,
            (operand){name, tks_type_size(options->type), options->dim, .axes = 2,
                      .counts = {call->tokens, heads}});
}

static void add_tables(rope_call *call) {
    const tks_rope_args *options = &call->all->options;
    rig *stand = &call->stand;
    const int64_t rotary_dim = options->rotary_dim < 0 ? options->dim : options->rotary_dim;
    rig_add(stand, POSITIONS,
            (operand){"positions", tks_type_size(options->positions_type), .width = call->tokens});
    rig_add(stand, FREQUENCIES, (operand){"frequencies", sizeof(float), .width = rotary_dim / 2});
    for (int side = 0; side < SIDES; side++)
        if (call->all->weights[side])
            rig_add(stand, Q_WEIGHT + side,
                    (operand){side == KEYS ? "keys_weight" : "q_weight",
                              tks_type_size(options->weight_type), .width = options->dim});
}

/* Only a call of any manner leaves parts out. A chain repeats its call, so cannot be in place. */
static void add_operands(rope_call *call) {
    const tks_rope_args *options = &call->all->options;
    rig *stand = &call->stand;
    const int64_t drawn =
        stand->how == MANNER_ANY ? (int64_t)(random_bits(stand->random) >> 1) : -1;
    const bool has_q = drawn & 7, has_keys = !has_q || drawn >> 3 & 7;
    const bool has_cache = has_keys && drawn >> 6 & 3, is_in_place = !(drawn >> 8 & 1);
    call->outputs[QUERIES] = is_in_place ? Q : Q_OUT, call->outputs[KEYS] = KEYS_OUT;
    if (has_q) add_heads(call, Q, "q", options->heads);
    if (has_q && !is_in_place) add_heads(call, Q_OUT, "q_out", options->heads);
    if (has_cache)
        call->slots =
            storage_add_cache(stand, &call->shape, call->tokens, options->type, drawn >> 9 & 3);
    else if (has_keys)
        add_heads(call, NEW_KEYS, "keys", options->kv_heads);
    if (!has_keys || (has_cache && !(drawn >> 11 & 1))) return;
    if (is_in_place)
        call->outputs[KEYS] = NEW_KEYS;
    else
        add_heads(call, KEYS_OUT, "keys_out", options->kv_heads);
}

static bool rotate(rope_call call, subject *tested, int64_t tokens, manner how,
                   random_state *random) {
    call.stand = rig_create(tested, how, random);
    call.tokens = tokens, call.first_token = random_below(random, DISTINCT_TOKENS);
    add_operands(&call);
    add_tables(&call);
    tested->call[0] = '\0';
    subject_describe(tested, "%d tokens%s%s%s%s", (int)tokens,
                     rig_has(&call.stand, Q) ? "" : ", no q",
                     rig_has(&call.stand, NEW_KEYS) ? "" : ", no keys",
                     rig_has(&call.stand, NEW_SLOTS) ? "" : ", no cache",
                     call.outputs[QUERIES] == Q ? ", in place" : "");
    const bool passed = rig_run(&call.stand, &(script){1, workspace, launch, fill, judge}, &call);
    free(call.slots);
    return passed;
}

static bool run_rope(subject *tested, const problem *posed, case_style style, bool quick,
                     random_state random) {
    const rotating *all = posed->own;
    const tks_rope_args *options = &all->options;
    const size_t bytes = blocks_bytes(options->type, options->dim);
    record seen[SIDES] = {record_create(RESULTS, bytes), record_create(RESULTS, bytes)};
    target reference = target_open("cpu:reference", 1);
    const rope_call call = {all, seen, &reference, .shape = all->shape};
    const int64_t most =
        (quick ? 1 << 15 : 1 << 18) / (options->heads + options->kv_heads) / options->dim + 1;
    const int64_t sizes[] = {style == STYLE_BATCHES ? 0 : 1, random_size(&random, most),
                             random_size(&random, most), style == STYLE_BATCHES ? 65537 : most};
    bool passed = rotate(call, tested, DISTINCT_TOKENS, MANNER_PLAIN, &random);
    for (int i = 0; i < COUNT_OF(sizes) && passed; i++)
        passed = rotate(call, tested, sizes[i], style == STYLE_CHAIN ? MANNER_CHAIN : MANNER_ANY,
                        &random);
    target_close(&reference);
    record_destroy(&seen[QUERIES]), record_destroy(&seen[KEYS]);
    return passed;
}

const operation rope_operation = {.name = "rope",
                                  .plan = plan_rope,
                                  .pose = pose_rope,
                                  .run = run_rope,
                                  .solve = solve_rope,
                                  .describe = describe_rope,
                                  .release = release_rope};
