/* The calls that each style of case makes of attention or of a stage. */
#include "check/attention/call.h"
#include "check/attention/operations.h"

enum { MAX_CALLS = 24, NAME_BYTES = 112 };

typedef struct series {
    subject *tested;
    const scene *all;
    random_state *random;
    bool quick;
    int64_t max_bytes;
    history seen;
    int calls;
    char names[MAX_CALLS][NAME_BYTES];
} series;

static bool call(series *run, int32_t batch, token_choice tokens, manner how) {
    const bool is_cpu = run->tested->runs_on_cpu;
    const int64_t max_products = INT64_C(1) << (!is_cpu ? 33 : run->quick ? 23 : 26);
    const wish wanted = {batch, tokens, how == MANNER_PLAIN, run->max_bytes, max_products};
    char *name = run->names[run->calls++];
    scene_call made = {run->all, roster_draw(run->all, wanted, run->random), .seen = &run->seen,
                       .name = name};
    made.stand = rig_create(run->tested, how, run->random);
    roster_describe(&made.line, name, NAME_BYTES);
    run->tested->call[0] = '\0';
    subject_describe(run->tested, "%s", name);
    const bool passed = call_run(&made);
    roster_destroy(&made.line);
    return passed;
}

/* Each is a little past a power of two, a multiple of a GPU's multiprocessors or a grid's limit. */
static bool call_batches(series *run) {
    static const int32_t sizes[] = {0, 2, 3, 5, 9, 17, 33, 67, 133, 265, 530, 1100, 4500, 65536};
    run->max_bytes *= 2;
    for (int i = 0; i < COUNT_OF(sizes); i += 1 + run->quick) {
        if (sizes[i] * run->all->heads > run->max_bytes / 128) break;
        if (!call(run, sizes[i], (token_choice)random_below(run->random, TOKENS_RAGGED + 1),
                  MANNER_ANY))
            return false;
    }
    return true;
}

/* The first call is as plain as can be, so that a fault in the arithmetic shows there. */
static bool call_all(series *run, case_style style) {
    const scene *all = run->all;
    if (!call(run, 1, TOKENS_ALL, MANNER_PLAIN)) return false;
    if (style == STYLE_BATCHES) return call_batches(run);
    if (style == STYLE_CHAIN)
        return call(run, 1, TOKENS_ALL, MANNER_CHAIN) &&
               call(run, all->count, all->computes == STAGE_ALL ? TOKENS_EVEN : TOKENS_RAGGED,
                    MANNER_CHAIN);
    if (style == STYLE_ONE_ROW) return call(run, 1, TOKENS_EVEN, MANNER_ANY);
    if (style == STYLE_KINDS) run->max_bytes *= 4;
    return call(run, all->count, TOKENS_ALL, MANNER_ANY) &&
           call(run, style == STYLE_KINDS ? all->count : 1, TOKENS_ONE, MANNER_ANY) &&
           call(run, 1 + (int32_t)random_size(run->random, 2 * all->count), TOKENS_RAGGED,
                MANNER_ANY);
}

static bool run_scene(subject *tested, const problem *posed, case_style style, bool quick,
                      random_state random) {
    const scene *all = posed->own;
    series run = {tested, all, &random, quick, .max_bytes = quick ? 1 << 20 : 1 << 22};
    const int64_t queries = (int64_t)all->shape.tokens * all->heads;
    for (int i = 0; i < all->count; i++) {
        const size_t width = (size_t)scene_result_width(all, &all->sequences[i]);
        run.seen.results[i] = record_create(queries, width * sizeof(float));
        run.seen.lses[i] = record_create(queries, sizeof(float));
    }
    const bool passed = call_all(&run, style);
    for (int i = 0; i < all->count; i++)
        record_destroy(&run.seen.results[i]), record_destroy(&run.seen.lses[i]);
    return passed;
}

#define DEFINE_OPERATION(title, computes)                                                          \
    static void plan_##title(plan *cases) { scene_plan(cases, computes); }                         \
    static problem pose_##title(const planned_case *planned, bool quick, random_state *random) {   \
        return scene_pose(&title##_operation, planned, quick, random);                             \
    }                                                                                              \
    const operation title##_operation = {.name = #title,                                           \
                                         .plan = plan_##title,                                     \
                                         .pose = pose_##title,                                     \
                                         .run = run_scene,                                         \
                                         .solve = scene_solve,                                     \
                                         .describe = scene_describe,                               \
                                         .release = scene_release}

DEFINE_OPERATION(attention, STAGE_FUSED);
DEFINE_OPERATION(attention_scores, STAGE_SCORES);
DEFINE_OPERATION(attention_apply, STAGE_APPLY);
