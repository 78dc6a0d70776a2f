/* Reads back what a rotation's calls wrote, and holds it to the oracle. */
#include <inttypes.h>
#include <stdlib.h>

#include "bench/rotation.h"
#include "check/ledger.h"

/* Rows must be asked for in order. */
static const void *read_row(const rotation *slots, int array, int64_t slot, int64_t row,
                            window *view) {
    const size_t row_bytes = array_row_bytes(&slots->posed->arrays[array]);
    const size_t offset = (size_t)slot * slots->output_bytes[array] + (size_t)row * row_bytes;
    if (!view->bytes || offset + row_bytes > view->end) {
        const size_t total = (size_t)slots->count * slots->output_bytes[array];
        const size_t capacity = row_bytes > WINDOW_BYTES ? row_bytes : WINDOW_BYTES;
        if (!view->bytes) view->bytes = must_allocate(capacity, 1);
        view->start = offset;
        view->end = total - offset < capacity ? total : offset + capacity;
        must(tks_buffer_read(&slots->on->exec, slots->outputs[array], offset, view->bytes,
                             view->end - offset));
    }
    return view->bytes + (offset - view->start);
}

static bool verify_slot(const rotation *slots, int64_t slot, unsigned outputs, window *views,
                        ledger *seen, verdict *result) {
    const binding where = rotation_binding(slots, slot * slots->repeats, outputs);
    verdict row = {0};
    for (outcome made = {.where = &where}; made.place < where.rows; made.place++) {
        made.key = (slot * where.rows + made.place) % problem_keys(slots->posed);
        made.row = made.key % slots->posed->distinct;
        for (int i = 0; i < MAX_ARRAYS; i++)
            if (where.addresses[i] && outputs >> i & 1)
                made.got[i] = read_row(slots, i, slot, made.place, &views[i]);
        const row_array *wrong = ledger_find_fault(seen, &made, &row);
        if (wrong)
            return verdict_reject(result, "%s of row %" PRId64 " in call %" PRId64 ": %s",
                                  wrong->name, made.place, slot, row.reason);
    }
    return true;
}

bool rotation_verify(const rotation *slots, bool is_naive, verdict *result) {
    const benchmark *of = slots->timed->of;
    operation judged = *of->operation;
    if (is_naive) judged.judge = of->judge_naive;
    problem posed = *slots->posed;
    posed.operation = &judged;
    ledger seen = ledger_create(&posed);
    window views[MAX_ARRAYS] = {0};
    bool passed = true;
    for (int64_t slot = 0; slot < slots->count && passed; slot++)
        passed = verify_slot(slots, slot, is_naive ? of->naive_outputs : of->outputs, views, &seen,
                             result);
    for (int i = 0; i < MAX_ARRAYS; i++) free(views[i].bytes);
    ledger_destroy(&seen);
    return passed;
}
