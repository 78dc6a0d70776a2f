#include "bench/rotation.h"

#include <inttypes.h>
#include <stdlib.h>

#include "check/ledger.h"

enum { ROTATION_BYTES = 200 << 20, READ_BYTES = 4 << 20 };

static size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

static int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

static size_t dense_bytes(const rotation *slots, int array) {
    return (size_t)slots->timed->rows * array_row_bytes(&slots->posed->arrays[array]);
}

rotation rotation_plan(target *on, const bench_case *timed, const problem *posed,
                       int64_t max_count) {
    rotation slots = {.on = on, .timed = timed, .posed = posed};
    const size_t logits_bytes = dense_bytes(&slots, LOGITS_ARRAY);
    slots.count = smaller((int64_t)((ROTATION_BYTES - 1) / logits_bytes + 1), max_count);
    const unsigned used = 1U << LOGITS_ARRAY | timed->of->outputs | timed->of->naive_outputs;
    double total = timed->of->naive ? (double)logits_bytes : 0;
    for (int i = 0; i < MAX_ARRAYS; i++) {
        if (used >> i & 1) slots.slot_bytes[i] = round_up(dense_bytes(&slots, i), 256);
        total += (double)slots.slot_bytes[i] * (double)slots.count;
    }
    if (on->info.memory_bytes > 0 && total > 0.9 * (double)on->info.memory_bytes)
        die("%s needs %.1f GiB, but %s has only %.1f GiB in all", timed->name, total * 0x1p-30,
            on->info.name, (double)on->info.memory_bytes * 0x1p-30);
    return slots;
}

static void tile_logits(const rotation *slots) {
    const tks_exec *exec = &slots->on->exec;
    const row_array *logits = &slots->posed->arrays[LOGITS_ARRAY];
    const size_t row_bytes = array_row_bytes(logits);
    const int64_t rows = slots->timed->rows, distinct = slots->posed->distinct;
    tks_buffer *pool;
    must(tks_buffer_create(exec->device, (size_t)distinct * row_bytes, &pool));
    must(tks_buffer_write(exec, pool, 0, logits->rows, (size_t)distinct * row_bytes));
    for (int64_t slot = 0; slot < slots->count; slot++)
        for (int64_t row = 0; row < rows;) {
            const int64_t first = (slot * rows + row) % distinct;
            const int64_t count = smaller(rows - row, distinct - first);
            const size_t offset = (size_t)slot * slots->slot_bytes[LOGITS_ARRAY];
            must(tks_buffer_copy(exec, slots->buffers[LOGITS_ARRAY],
                                 offset + (size_t)row * row_bytes, pool, (size_t)first * row_bytes,
                                 (size_t)count * row_bytes));
            row += count;
        }
    must(tks_synchronize(exec));
    tks_buffer_destroy(pool);
}

void rotation_fill(rotation *slots) {
    const tks_device *device = slots->on->device;
    const benchmark *of = slots->timed->of;
    for (int i = 0; i < MAX_ARRAYS; i++)
        if (slots->slot_bytes[i])
            must(tks_buffer_create(device, (size_t)slots->count * slots->slot_bytes[i],
                                   &slots->buffers[i]));
    const binding where = rotation_binding(slots, 0, of->outputs);
    size_t bytes;
    must(of->operation->workspace(device, slots->posed, &where, &bytes));
    target_reserve_workspace(slots->on, bytes);
    if (of->naive) {
        must(tks_buffer_create(device, slots->slot_bytes[LOGITS_ARRAY], &slots->spare));
        target_reserve_workspace(slots->on, of->naive_workspace(slots));
    }
    tile_logits(slots);
}

void rotation_destroy(rotation *slots) {
    for (int i = 0; i < MAX_ARRAYS; i++) tks_buffer_destroy(slots->buffers[i]);
    tks_buffer_destroy(slots->spare);
}

static void *address_of(const rotation *slots, int array, int64_t slot) {
    return (char *)tks_buffer_address(slots->buffers[array]) +
           (size_t)slot * slots->slot_bytes[array];
}

binding rotation_binding(const rotation *slots, int64_t slot, unsigned outputs) {
    binding where = binding_create(slots->timed->rows);
    for (int i = 0; i < MAX_ARRAYS; i++)
        if (i == LOGITS_ARRAY || outputs >> i & 1) where.addresses[i] = address_of(slots, i, slot);
    return where;
}

tks_status rotation_run_operation(const rotation *slots, int64_t slot) {
    const binding where = rotation_binding(slots, slot, slots->timed->of->outputs);
    return slots->posed->operation->launch(&slots->on->exec, slots->posed, &where);
}

tks_status rotation_run_floor(const rotation *slots, int64_t slot) {
    const int copied_to = slots->timed->of->copied_to;
    tks_floor_args args;
    tks_floor_init(&args, sizeof args);
    args.input = address_of(slots, LOGITS_ARRAY, slot);
    args.output = copied_to ? address_of(slots, copied_to, slot) : NULL;
    args.bytes = (int64_t)round_up(dense_bytes(slots, LOGITS_ARRAY), 16);
    return tks_floor(&slots->on->exec, &args);
}

int64_t rotation_bytes_moved(const rotation *slots) {
    return (int64_t)dense_bytes(slots, LOGITS_ARRAY) * (slots->timed->of->copied_to ? 2 : 1);
}

/* Walks one output's rows in order, reading a few megabytes from the device at a time. */
static bool verify_array(const rotation *slots, int array, ledger *seen, verdict *result) {
    const problem *posed = slots->posed;
    const size_t row_bytes = array_row_bytes(&posed->arrays[array]);
    const size_t total = (size_t)slots->count * slots->slot_bytes[array];
    const size_t capacity = row_bytes > READ_BYTES ? row_bytes : READ_BYTES;
    const int64_t rows = slots->timed->rows;
    char *window = must_allocate(capacity, 1);
    size_t start = 0, end = 0;
    bool passed = true;
    for (int64_t i = 0; i < slots->count * rows && passed; i++) {
        const size_t offset =
            (size_t)(i / rows) * slots->slot_bytes[array] + (size_t)(i % rows) * row_bytes;
        if (offset + row_bytes > end) {
            start = offset;
            end = total - start < capacity ? total : start + capacity;
            must(tks_buffer_read(&slots->on->exec, slots->buffers[array], start, window,
                                 end - start));
        }
        verdict row = {0};
        passed = ledger_verify(seen, array, i % posed->distinct, window + (offset - start), rows,
                               &row) ||
                 verdict_reject(result, "%s of row %" PRId64 " in call %" PRId64 ": %s",
                                posed->arrays[array].name, i % rows, i / rows, row.reason);
    }
    free(window);
    return passed;
}

bool rotation_verify(const rotation *slots, bool is_naive, verdict *result) {
    const benchmark *of = slots->timed->of;
    operation judged = *of->operation;
    if (is_naive) judged.judge = of->judge_naive;
    problem posed = *slots->posed;
    posed.operation = &judged;
    ledger seen = ledger_create(&posed);
    bool passed = true;
    for (int i = 0; i < MAX_ARRAYS && passed; i++)
        if ((is_naive ? of->naive_outputs : of->outputs) >> i & 1)
            passed = verify_array(slots, i, &seen, result);
    ledger_destroy(&seen);
    return passed;
}
