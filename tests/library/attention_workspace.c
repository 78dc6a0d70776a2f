/* Attention's workspace: a size covers every smaller call, and other operations may share it. */
#include <inttypes.h>

#include "attention.h"

enum { BATCH, TOKENS, HEADS, GROUP, KEY_EIGHTS, VALUE_EIGHTS, SPAN, SIZES };

typedef struct shape {
    int64_t size[SIZES];
} shape;

static tks_attention_args dense_call(const shape *of, tks_kv_cache *cache) {
    const int64_t *size = of->size;
    *cache = kv_cache(NULL, NULL, TKS_F16, size[BATCH], size[SPAN], size[HEADS] / size[GROUP],
                      8 * size[KEY_EIGHTS]);
    cache->value_dim = 8 * size[VALUE_EIGHTS];
    if (on_vulkan())
        cache->keys_page_stride = cache->values_page_stride = 0; /* it limits strides */
    tks_attention_args args = attention_args(cache, NULL, NULL, size[HEADS], size[BATCH]);
    args.tokens = size[TOKENS];
    return args;
}

/* Whatever does not count in the size. The span becomes a window, or stays the capacity. */
static void change_options(tks_attention_args *args, tks_kv_cache *cache, random_state *random) {
    const bool fits_blocks = cache->key_dim % 32 == 0 && cache->value_dim % 32 == 0;
    cache->type = cache_types[random_below(random, fits_blocks ? 4 : 3)];
    args->q_type = RANDOM_CHOICE(random, all_types);
    args->out_type = RANDOM_CHOICE(random, all_types);
    args->causal = random_one_in(random, 2), args->softcap = (float)random_below(random, 2);
    args->rows = random_size(random, 4 * args->batch * args->tokens);
    if (random_one_in(random, 2)) {
        args->window = cache->page_slots, args->ring = random_one_in(random, 2);
        cache->page_slots += args->tokens - 1 + random_size(random, 1 << 22);
    }
    if (random_one_in(random, 2)) args->page_table_width = cache->page_slots, cache->page_slots = 1;
}

typedef struct needs {
    size_t fused, scores, apply;
} needs;

/* With `random`, the fused call has other options. */
static needs needs_of(const shape *of, random_state *random) {
    tks_kv_cache cache;
    tks_attention_args fused = dense_call(of, &cache);
    const tks_attention_scores_args scores = scores_stage(&fused, NULL);
    const tks_attention_apply_args apply = apply_stage(&fused, NULL);
    needs bytes;
    must(tks_attention_scores_workspace(on.device, &scores, &bytes.scores));
    must(tks_attention_apply_workspace(on.device, &apply, &bytes.apply));
    if (random) change_options(&fused, &cache, random);
    must(tks_attention_workspace(on.device, &fused, &bytes.fused));
    return bytes;
}

static void print_shape(const shape *of, needs bytes) {
    static const char *const names[SIZES] = {"batch",     "tokens",      "heads", "group",
                                             "key_dim/8", "value_dim/8", "span"};
    for (int i = 0; i < SIZES; i++) printf("%s %" PRId64 ", ", names[i], of->size[i]);
    printf("bytes %zu fused, %zu scores, %zu apply\n", bytes.fused, bytes.scores, bytes.apply);
}

static void expect_covers(const shape *large, const shape *small, random_state *random) {
    const needs has = needs_of(large, NULL), wants = needs_of(small, random);
    if (EXPECT(wants.fused <= has.fused && wants.scores <= has.scores && wants.apply <= has.apply))
        return;
    if (failures > MAX_PRINTED_FAILURES) return;
    print_shape(large, has);
    print_shape(small, wants);
}

/* Each walk goes down in one size, by small steps. Fewer heads per KV head may mean more KV heads.
 */
static void sizes_cover_smaller_calls(void) {
    static const shape largest = {{TKS_ATTENTION_MAX_BATCH, TKS_ATTENTION_MAX_TOKENS, TKS_MAX_HEADS,
                                   TKS_MAX_HEADS, TKS_MAX_HEAD_DIM / 8, TKS_MAX_HEAD_DIM / 8,
                                   TKS_ATTENTION_MAX_SPAN}};
    random_state random = {11};
    for (int turn = 0; turn < 200; turn++) {
        shape start;
        for (int i = 0; i < SIZES; i++) start.size[i] = random_size(&random, largest.size[i]);
        start.size[BATCH] = random_size(&random, start.size[BATCH]);
        start.size[GROUP] = random_size(&random, start.size[HEADS]);
        start.size[HEADS] -= start.size[HEADS] % start.size[GROUP];
        if (turn % 2) start.size[KEY_EIGHTS] = start.size[VALUE_EIGHTS] = 8 << turn / 2 % 3;
        expect_covers(&largest, &start, &random);
        expect_covers(&start, &start, &random);
        for (int i = 0; i < SIZES; i++)
            for (shape above = start, below = start; (below.size[i] -= 1 + below.size[i] / 16);) {
                if (below.size[HEADS] % below.size[GROUP]) continue;
                expect_covers(&above, &below, &random);
                above = below;
            }
    }
}

enum { SHARED_SPAN = 3000, SHARED_DIM = 64, SHARED_HEADS = 2, OUTS = SHARED_HEADS * SHARED_DIM };
enum { FUSED, SCORES, APPLY, TOPK, SAMPLE, USERS };

/* Calls that a device would split, and all that they write. */
typedef struct users {
    tks_attention_args fused;
    tks_attention_scores_args scores;
    tks_attention_apply_args apply;
    tks_topk_args topk;
    tks_sample_args sample;
} users;

typedef struct results {
    float fused[OUTS], scores[SHARED_HEADS * SHARED_SPAN], apply[OUTS];
    int32_t best[8], drawn;
} results;

/* With a null `exec`, gives the size of its workspace instead. */
static size_t run_user(const users *all, int user, const tks_exec *exec) {
    size_t bytes = 0;
#define CALL(name, args)                                                                           \
    must(exec ? tks_##name(exec, &all->args)                                                       \
              : tks_##name##_workspace(on.device, &all->args, &bytes))
    if (user == FUSED) CALL(attention, fused);
    if (user == SCORES) CALL(attention_scores, scores);
    if (user == APPLY) CALL(attention_apply, apply);
    if (user == TOPK) CALL(topk, topk);
    if (user == SAMPLE) CALL(sample, sample);
    return bytes;
}

/* Its counters are zero, and all else is NaN, for as long again after its end. */
static tks_exec dirty_workspace(size_t bytes) {
    char *host = memset(must_allocate(2 * bytes + 1, 1), 0xff, 2 * bytes + 1);
    tks_exec exec = on.exec;
    exec.workspace = device_copy(host, 2 * bytes + 1), exec.workspace_bytes = bytes;
    must(tks_workspace_reset(&exec));
    free(host);
    return exec;
}

static void expect_left_tidy(const tks_exec *exec) {
    static const char zeros[TKS_WORKSPACE_HEADER_BYTES];
    const size_t bytes = exec->workspace_bytes;
    EXPECT(device_holds(exec->workspace, zeros, bytes < sizeof zeros ? bytes : sizeof zeros));
    char *ones = memset(must_allocate(bytes + 1, 1), 0xff, bytes + 1);
    EXPECT(device_holds((char *)exec->workspace + bytes, ones, bytes + 1));
    free(ones);
}

/* After any other operation, each gives the bits that it does with a workspace of its own. */
static void one_workspace_serves_all(void) {
    enum { COUNT = SHARED_SPAN * SHARED_DIM };
    float *numbers = random_logits(COUNT, 9);
    void *rows = device_values(numbers, COUNT, TKS_F16);
    const float *floats = device_values(numbers, COUNT, TKS_F32);
    free(numbers);
    results *written = device_zeros(sizeof *written);
    const tks_kv_cache cache = kv_cache(rows, rows, TKS_F16, 1, SHARED_SPAN, 1, SHARED_DIM);
    users all = {.fused = attention_args(&cache, floats, written->fused, SHARED_HEADS, 1),
                 .topk = topk_args(floats, TKS_F32, 1, COUNT, COUNT_OF(written->best)),
                 .sample = sample_args(floats, TKS_F32, 1, COUNT)};
    all.fused.scale = 0.005f;
    all.scores = scores_stage(&all.fused, written->scores);
    all.apply = apply_stage(&all.fused, floats);
    all.apply.out = written->apply, all.topk.indices = written->best;
    all.sample.tokens = &written->drawn;

    size_t most = 0;
    for (int user = 0; user < USERS; user++) {
        const tks_exec own = dirty_workspace(run_user(&all, user, NULL));
        run_user(&all, user, &own);
        expect_left_tidy(&own);
        if (own.workspace_bytes > most) most = own.workspace_bytes;
    }
    static results alone, blank;
    device_read(&alone, written, sizeof alone);
    EXPECT(fabsf(alone.fused[OUTS - 1]) > 0 && fabsf(alone.apply[OUTS - 1]) > 0);

    /* As USERS is prime, these orders put each operation right after each other one. */
    const tks_exec shared = dirty_workspace(most);
    for (int step = 1; step < USERS; step++) {
        device_write(written, &blank, sizeof blank);
        for (int i = 1; i <= USERS; i++) run_user(&all, i * step % USERS, &shared);
        EXPECT(device_holds(written, &alone, sizeof alone));
    }
    expect_left_tidy(&shared);
}

bool test_attention_workspace(void) {
    sizes_cover_smaller_calls();
    one_workspace_serves_all();
    return true;
}
