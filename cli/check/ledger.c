#include "check/ledger.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

ledger ledger_create(const problem *posed) {
    ledger seen = {.posed = posed};
    const size_t rows = (size_t)posed->distinct;
    for (int i = 0; i < MAX_ARRAYS; i++) {
        if (!posed->arrays[i].is_output) continue;
        seen.results[i] = must_allocate(rows, array_row_bytes(&posed->arrays[i]));
        seen.batches[i] = must_allocate(rows, sizeof(int64_t));
    }
    return seen;
}

void ledger_destroy(ledger *seen) {
    for (int i = 0; i < MAX_ARRAYS; i++) {
        free(seen->results[i]);
        free(seen->batches[i]);
    }
}

bool ledger_verify(ledger *seen, int array, int64_t row, const void *got, int64_t batch,
                   verdict *result) {
    const problem *posed = seen->posed;
    const size_t bytes = array_row_bytes(&posed->arrays[array]);
    unsigned char *first = seen->results[array] + (size_t)row * bytes;
    int64_t *first_batch = &seen->batches[array][row];
    if (*first_batch && memcmp(got, first, bytes) == 0) return true;
    if (!posed->operation->judge(posed, array, row, got, result)) return false;
    if (*first_batch == 0) {
        memcpy(first, got, bytes);
        *first_batch = batch;
        return true;
    }
    const size_t size = posed->arrays[array].element_bytes;
    const size_t element = first_difference(got, first, bytes) / size;
    uint32_t now = 0, before = 0;
    memcpy(&now, (const char *)got + element * size, size);
    memcpy(&before, first + element * size, size);
    return verdict_reject(
        result, "not the same bits: element %zu is 0x%x, but was 0x%x in a batch of %" PRId64,
        element, now, before, *first_batch);
}
