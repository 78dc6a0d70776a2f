/* The merge of shards for `check`. The reference's top-k of each shard goes in, and what comes out
 * is judged as top-k of the whole row is. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "check/topk_merge.h"

/* A problem's `own`. */
typedef struct sharding {
    int64_t shards, shard_vocab;
    bool has_row_indices; /* the lists' indices count from the start of the row */
    struct {
        int32_t start, size;
    } parts[TKS_TOPK_MAX_SHARDS];
} sharding;

static void plan_merge(plan *cases) {
    static const plan_shape shapes[] = {{9, 4, false}, {2000, 50, true}, {9000, 2048, false}};
    rung rungs[MAX_RUNGS];
    const int count = plan_ladder(rungs, TKS_TOPK_MAX_K);
    for (int i = 0; i < count; i++) {
        const int64_t k = rungs[i].size, vocabs[] = {k, 3 * k + 1, 20 * k + 1000, 50257};
        for (int j = 0; j < COUNT_OF(vocabs); j++)
            plan_add(cases, (planned_case){STYLE_SAMPLE, plan_type(i + j), vocabs[j], k,
                                           .is_quick = rungs[i].is_quick && j % 2 == i % 2});
    }
    plan_styles(cases, shapes, COUNT_OF(shapes));
    plan_add(cases, (planned_case){STYLE_ONE_ROW, TKS_BF16, TKS_MAX_VOCAB, TKS_TOPK_MAX_K,
                                   .is_quick = false});
}

static void declare(problem *posed) {
    row_array *arrays = posed->arrays;
    topk_operation.declare(posed);
    posed->own = must_allocate(1, sizeof(sharding));
    arrays[LOGITS_ARRAY].is_withheld = true;
    arrays[MERGE_VALUES] = (row_array){"shard_values", sizeof(float), posed->k, .is_strided = true};
    arrays[MERGE_INDICES] =
        (row_array){"shard_indices",    sizeof(int32_t),    posed->k,
                    .is_integer = true, .is_strided = true, .shares_stride = true};
    arrays[MERGE_MAXIMA] = (row_array){"shard_max", sizeof(float), 1, .is_strided = true};
    arrays[MERGE_SUMS] =
        (row_array){"shard_sum", sizeof(float), 1, .is_strided = true, .shares_stride = true};
    arrays[MERGE_STARTS] =
        (row_array){"shard_starts", sizeof(int32_t), .is_integer = true, .is_shared = true};
}

static int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

void topk_merge_split_evenly(problem *posed, int64_t shards) {
    sharding *own = posed->own;
    own->shards = shards;
    own->shard_vocab = (posed->width + shards - 1) / shards;
    for (int64_t i = 0; i < shards; i++) {
        own->parts[i].start = (int32_t)smaller(i * own->shard_vocab, posed->width);
        own->parts[i].size = (int32_t)smaller(own->shard_vocab, posed->width - own->parts[i].start);
    }
    for (int i = MERGE_VALUES; i <= MERGE_SUMS; i++) {
        posed->arrays[i].planes = shards;
        problem_supply(posed, i);
    }
}

/* Into shards of any size from none, in any order: ties go to the lower token, not shard. */
static void split_unevenly(problem *posed, random_state *random) {
    sharding *own = posed->own;
    for (int64_t i = 0, start = 0; i < own->shards; i++) {
        const int64_t left = posed->width - start, fair = left / (own->shards - i);
        const int64_t sizes[] = {
            0, 1, posed->k - 1, posed->k, fair, fair, random_below(random, 2 * fair + 1)};
        const int64_t size = i == own->shards - 1 ? left : RANDOM_CHOICE(random, sizes);
        const int64_t place = random_below(random, i + 1);
        own->parts[i] = own->parts[place];
        own->parts[place].start = (int32_t)start;
        own->parts[place].size = (int32_t)smaller(size, left);
        start += own->parts[place].size;
    }
    own->has_row_indices = random_one_in(random, 3);
    if (own->has_row_indices) {
        own->shard_vocab = 0;
        return;
    }
    posed->arrays[MERGE_STARTS].length = own->shards;
    int32_t *starts = problem_supply(posed, MERGE_STARTS);
    for (int64_t i = 0; i < own->shards; i++) starts[i] = own->parts[i].start;
}

static void vary(problem *posed, case_style style, random_state *random) {
    topk_operation.vary(posed, style, random);
    const int64_t most = smaller((1 << 18) / (posed->distinct * posed->k), TKS_TOPK_MAX_SHARDS);
    const int64_t counts[] = {2, 4, 8, random_size(random, 16), random_size(random, most), most};
    topk_merge_split_evenly(posed, style == STYLE_ONE_ROW ? TKS_TOPK_MAX_SHARDS
                                                          : RANDOM_CHOICE(random, counts));
    if (random_one_in(random, 2)) split_unevenly(posed, random);
}

/* Past a short shard's tokens, its list holds values that would win. */
static void solve_shard(problem *posed, int64_t row, int64_t shard, target *reference) {
    const sharding *own = posed->own;
    const int32_t start = own->parts[shard].start, size = own->parts[shard].size;
    tks_topk_args args;
    tks_topk_init(&args, sizeof args);
    args.logits = posed->logits + row * posed->width + start;
    args.vocab = size;
    args.k = smaller(posed->k, size);
    args.temperature = posed->temperature;
    args.temperatures = problem_input(posed, TOPK_TEMPERATURES, row);
    args.values = (float *)problem_input(posed, MERGE_VALUES, row) + shard * posed->k;
    args.indices = (int32_t *)problem_input(posed, MERGE_INDICES, row) + shard * posed->k;
    args.row_max = (float *)problem_input(posed, MERGE_MAXIMA, row) + shard;
    args.row_sum = (float *)problem_input(posed, MERGE_SUMS, row) + shard;
    *args.row_max = -INFINITY;
    if (size > 0) {
        size_t bytes;
        must(tks_topk_workspace(reference->device, &args, &bytes));
        target_reserve_workspace(reference, bytes);
        must(tks_topk(&reference->exec, &args));
    }
    for (int64_t i = 0; i < args.k && own->has_row_indices; i++) args.indices[i] += start;
    for (int64_t i = args.k; i < posed->k; i++) {
        args.indices[i] = shard % 2 ? -1 : INT32_MIN;
        args.values[i] = i % 2 ? -INFINITY : 1e30f;
    }
}

static void solve(problem *posed, target *reference) {
    const sharding *own = posed->own;
    for (int64_t row = 0; row < posed->distinct; row++)
        for (int64_t shard = 0; shard < own->shards; shard++)
            solve_shard(posed, row, shard, reference);
    problem_ask_reference(posed, &topk_operation, reference);
}

static tks_topk_merge_args arguments_for(const problem *posed, const binding *where) {
    const sharding *own = posed->own;
    tks_topk_merge_args args;
    tks_topk_merge_init(&args, sizeof args);
    args.shards = own->shards;
    args.shard_vocab = own->shard_vocab;
    args.shard_starts = where->addresses[MERGE_STARTS];
    args.shard_values = where->addresses[MERGE_VALUES];
    args.shard_indices = where->addresses[MERGE_INDICES];
    args.list_stride = where->strides[MERGE_VALUES];
    args.shard_max = where->addresses[MERGE_MAXIMA];
    args.shard_sum = where->addresses[MERGE_SUMS];
    args.total_stride = where->strides[MERGE_MAXIMA];
    args.rows = where->rows;
    args.k = posed->k;
    args.temperature = posed->temperature;
    args.log = posed->log;
    args.renormalize = posed->renormalize;
    args.temperatures = where->addresses[TOPK_TEMPERATURES];
    args.indices = where->addresses[TOPK_INDICES];
    args.values = where->addresses[TOPK_VALUES];
    args.row_max = where->addresses[TOPK_ROW_MAX];
    args.row_sum = where->addresses[TOPK_ROW_SUM];
    args.lse = where->addresses[TOPK_LSE];
    args.probs = where->addresses[TOPK_PROBS];
    return args;
}

static tks_status workspace(const tks_device *device, const problem *posed, const binding *where,
                            size_t *bytes) {
    const tks_topk_merge_args args = arguments_for(posed, where);
    return tks_topk_merge_workspace(device, &args, bytes);
}

static tks_status launch(const tks_exec *exec, const problem *posed, const binding *where) {
    const tks_topk_merge_args args = arguments_for(posed, where);
    return tks_topk_merge(exec, &args);
}

static bool judge(const problem *posed, int array, const outcome *made, verdict *result) {
    return topk_operation.judge(posed, array, made, result);
}

static void describe(const problem *posed, char *text, size_t capacity) {
    const sharding *own = posed->own;
    snprintf(text, capacity, ", %" PRId64 " shards, shard_vocab %" PRId64 "%s", own->shards,
             own->shard_vocab, posed->arrays[MERGE_STARTS].rows ? ", shard_starts" : "");
}

const operation topk_merge_operation = {.name = "topk_merge",
                                        .plan = plan_merge,
                                        .declare = declare,
                                        .vary = vary,
                                        .workspace = workspace,
                                        .launch = launch,
                                        .judge = judge,
                                        .solve = solve,
                                        .describe = describe};
