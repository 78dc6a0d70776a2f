/* Appending to a cache for `bench`, beside a copy that moves as many bytes. A turn's tokens fill
 * one paged cache between them, in a random order. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "bench/caches.h"
#include "bench/data.h"
#include "bench/timer.h"

enum { PAGE_SLOTS = 16, MAX_TOKENS = 1 << 20 };

static const char *const names[] = {
    "kv_append/1x128/kv8/f16",          "kv_append/32x128/kv8/f16",
    "kv_append/32x128/kv8/q8_0",        "kv_append/4096x128/kv8/f16-bf16",
    "kv_append/4096x128/kv8/q8_0-bf16", NULL};

typedef struct appending {
    target *on;
    const bench_case *timed;
    int64_t calls, kv_heads, pages;
    size_t input_row_bytes, row_bytes;
    size_t slots_bytes, floor_bytes; /* of a call */
    /* Token after token and head after head, the inputs repeat the distinct rows. */
    tks_buffer *inputs[SIDES], *cache[SIDES], *slots, *floor_memory;
    char *expected[SIDES]; /* the distinct rows as the cache keeps them */
    int32_t *tokens;       /* for each slot, its token's number in the turn, which may have fewer */
} appending;

static void require_fit(const char *text, const bench_case *shape) {
    require_range(text, "the number of tokens", (double)shape->rows, 1, MAX_TOKENS);
    require_head_size(text, shape);
}

static bool is_head_major(const appending *run) { return run->timed->terms[TERM_HEAD_MAJOR] > 0; }

static int64_t rows_per_call(const appending *run) { return run->timed->rows * run->kv_heads; }

static size_t page_bytes(const appending *run) {
    return (size_t)(PAGE_SLOTS * run->kv_heads) * run->row_bytes;
}

static appending plan_turn(target *on, const bench_case *timed, int64_t max_calls) {
    appending run = {on,
                     timed,
                     .kv_heads = (int64_t)timed->terms[TERM_KV_HEADS],
                     .input_row_bytes = blocks_bytes(timed->second_type, timed->width),
                     .row_bytes = blocks_bytes(timed->type, timed->width),
                     .slots_bytes = round_up((size_t)timed->rows * sizeof(int32_t), 256)};
    run.floor_bytes = SIDES * (size_t)rows_per_call(&run) * (run.input_row_bytes + run.row_bytes);
    run.calls = (int64_t)((ROTATION_BYTES - 1) / run.floor_bytes + 1);
    if (run.calls > max_calls) run.calls = max_calls;
    run.pages = (run.calls * timed->rows - 1) / PAGE_SLOTS + 1;
    require_memory(on, timed->name, 2 * (double)run.calls * (double)run.floor_bytes);
    return run;
}

static void fill_side(appending *run, int side, random_state *random) {
    const bench_case *timed = run->timed;
    const size_t bytes = (size_t)(run->calls * rows_per_call(run)) * run->input_row_bytes;
    float *exact;
    void *rows = data_draw_rows(timed->second_type, DISTINCT_KV_ROWS, timed->width, &exact, random);
    run->expected[side] = data_store_rows(timed->type, DISTINCT_KV_ROWS, timed->width, exact);
    must(tks_buffer_create(run->on->device, bytes, &run->inputs[side]));
    send_repeated(&run->on->exec, run->inputs[side], 0, bytes, rows,
                  DISTINCT_KV_ROWS * run->input_row_bytes);
    must(tks_buffer_create(run->on->device, (size_t)run->pages * page_bytes(run),
                           &run->cache[side]));
    free(rows);
    free(exact);
}

static void deal_slots(appending *run, random_state *random) {
    const int64_t tokens = run->timed->rows, stride = (int64_t)(run->slots_bytes / sizeof(int32_t));
    const size_t bytes = (size_t)run->calls * run->slots_bytes;
    int32_t *slots = must_allocate(bytes, 1);
    run->tokens = data_shuffle(run->pages * PAGE_SLOTS, random);
    for (int32_t slot = 0; slot < run->pages * PAGE_SLOTS; slot++) {
        const int64_t call = run->tokens[slot] / tokens;
        if (call < run->calls) slots[call * stride + run->tokens[slot] % tokens] = slot;
    }
    must(tks_buffer_create(run->on->device, bytes, &run->slots));
    must(tks_buffer_write(&run->on->exec, run->slots, 0, slots, bytes));
    free(slots);
}

static tks_kv_cache describe_cache(const appending *run) {
    tks_kv_cache cache;
    tks_kv_cache_init(&cache, sizeof cache);
    cache.keys = tks_buffer_address(run->cache[KEYS]);
    cache.values = tks_buffer_address(run->cache[VALUES]);
    cache.pages = run->pages, cache.page_slots = PAGE_SLOTS, cache.kv_heads = run->kv_heads;
    cache.key_dim = cache.value_dim = run->timed->width, cache.type = run->timed->type;
    if (is_head_major(run)) cache_make_head_major(&cache);
    return cache;
}

static tks_kv_append_args arguments_for(const appending *run, const tks_kv_cache *cache,
                                        int64_t call) {
    const size_t offset = (size_t)(call * rows_per_call(run)) * run->input_row_bytes;
    tks_kv_append_args args;
    tks_kv_append_init(&args, sizeof args);
    args.cache = cache, args.tokens = run->timed->rows, args.type = run->timed->second_type;
    args.keys = (const char *)tks_buffer_address(run->inputs[KEYS]) + offset;
    args.values = (const char *)tks_buffer_address(run->inputs[VALUES]) + offset;
    args.slots = (const char *)tks_buffer_address(run->slots) + (size_t)call * run->slots_bytes;
    return args;
}

static tks_status queue_append(const tks_exec *exec, const void *run, int64_t call) {
    const tks_kv_cache cache = describe_cache(run);
    const tks_kv_append_args args = arguments_for(run, &cache, call);
    return tks_kv_append(exec, &args);
}

static double time_appending(stopwatch *watch, const appending *run) {
    const tks_kv_cache cache = describe_cache(run);
    const tks_kv_append_args args = arguments_for(run, &cache, 0);
    size_t bytes;
    must(tks_kv_append_workspace(run->on->device, &args, &bytes));
    target_reserve_workspace(run->on, bytes);
    return time_turn(watch, (turn){run->on, run->calls, queue_append, .operands = run});
}

static bool verify_page(const appending *run, int side, int64_t page, const char *got,
                        verdict *result) {
    static const char untouched[TKS_MAX_HEAD_DIM * sizeof(float)];
    for (int64_t row = 0; row < PAGE_SLOTS * run->kv_heads; row++, got += run->row_bytes) {
        const int64_t head = is_head_major(run) ? row / PAGE_SLOTS : row % run->kv_heads;
        const int64_t slot =
            page * PAGE_SLOTS + (is_head_major(run) ? row % PAGE_SLOTS : row / run->kv_heads);
        const int64_t input = run->tokens[slot] * run->kv_heads + head;
        const char *expected =
            input < run->calls * rows_per_call(run)
                ? run->expected[side] + (size_t)(input % DISTINCT_KV_ROWS) * run->row_bytes
                : untouched;
        const size_t at = first_difference(got, expected, run->row_bytes);
        if (at < run->row_bytes)
            return verdict_reject(
                result,
                "%s of head %" PRId64 " in slot %" PRId64 ": byte %zu is 0x%02x, not 0x%02x",
                side == KEYS ? "key" : "value", head, slot, at, got[at] & 255, expected[at] & 255);
    }
    return true;
}

static bool verify_side(const appending *run, int side, verdict *result) {
    const size_t bytes = page_bytes(run);
    const int64_t step = (int64_t)(WINDOW_BYTES / bytes) + 1;
    char *got = must_allocate((size_t)step, bytes);
    bool passed = true;
    for (int64_t page = 0; page < run->pages && passed; page++) {
        const int64_t left = run->pages - page;
        if (page % step == 0)
            must(tks_buffer_read(&run->on->exec, run->cache[side], (size_t)page * bytes, got,
                                 (size_t)(left < step ? left : step) * bytes));
        passed = verify_page(run, side, page, got + (size_t)(page % step) * bytes, result);
    }
    free(got);
    return passed;
}

static size_t floor_slot_bytes(const appending *run) { return round_up(run->floor_bytes, 512); }

static tks_status queue_floor(const tks_exec *exec, const void *operands, int64_t call) {
    const appending *run = operands;
    char *own =
        (char *)tks_buffer_address(run->floor_memory) + (size_t)call * floor_slot_bytes(run);
    return run_floor(exec, own, own + floor_slot_bytes(run) / 2, run->floor_bytes / 2);
}

static double time_copying(stopwatch *watch, appending *run) {
    const size_t bytes = (size_t)run->calls * floor_slot_bytes(run);
    must(tks_buffer_create(run->on->device, bytes, &run->floor_memory));
    send_repeated(&run->on->exec, run->floor_memory, 0, bytes, run->expected[KEYS],
                  DISTINCT_KV_ROWS * run->row_bytes);
    return time_floor_turn(watch, (turn){run->on, run->calls, queue_floor, .operands = run});
}

static bool measure_append(stopwatch *watch, target *on, const bench_case *timed, timing *times,
                           verdict *result) {
    appending run = plan_turn(on, timed, max_turn_calls(watch));
    random_state random = {0};
    for (int side = 0; side < SIDES; side++) fill_side(&run, side, &random);
    deal_slots(&run, &random);
    times->bytes = (int64_t)run.floor_bytes;
    times->us = time_appending(watch, &run);
    const bool passed = verify_side(&run, KEYS, result) && verify_side(&run, VALUES, result);
    if (passed) times->floor_us = time_copying(watch, &run);
    for (int side = 0; side < SIDES; side++) {
        tks_buffer_destroy(run.inputs[side]);
        tks_buffer_destroy(run.cache[side]);
        free(run.expected[side]);
    }
    tks_buffer_destroy(run.slots);
    tks_buffer_destroy(run.floor_memory);
    free(run.tokens);
    return passed;
}

const benchmark kv_append_benchmark = {
    .name = "kv_append",
    .names = names,
    .max_width = TKS_MAX_HEAD_DIM,
    .terms = TERM_BIT(TERM_KV_HEADS) | TERM_BIT(TERM_HEAD_MAJOR),
    .required_terms = TERM_BIT(TERM_KV_HEADS),
    .has_second_type = true,
    .has_floats_or_q8_0 = true,
    .require_fit = require_fit,
    .measure = measure_append,
};
