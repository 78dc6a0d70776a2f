/* What tks_advance does for one sequence, on every back end. */
#ifndef TKS_CORE_ADVANCE_H
#define TKS_CORE_ADVANCE_H

#include <tokstep/advance.h>

#include "core/attention.h"

TKS_EVERYWHERE int32_t tks_saturated_sum(int32_t length, int32_t tokens) {
    return length > INT32_MAX - tokens ? INT32_MAX : length + tokens;
}

TKS_EVERYWHERE int64_t tks_slot_of(const tks_advance_args *args, int32_t sequence,
                                   int32_t position) {
    const int32_t page_slots = (int32_t)args->page_slots;
    const int32_t capacity = page_slots * (args->page_table ? (int32_t)args->page_table_width : 1);
    if (position >= capacity && !args->ring) return -1;
    const int32_t place = position % capacity;
    const int64_t page =
        args->page_table ? args->page_table[sequence * args->page_table_stride + place / page_slots]
                         : sequence;
    const int64_t slot = page * page_slots + place % page_slots;
    return page < 0 || (args->slots_type == TKS_I32 && slot > INT32_MAX) ? -1 : slot;
}

TKS_EVERYWHERE void tks_write_row(const tks_advance_args *args, int32_t row, int32_t position,
                                  int64_t slot) {
    if (args->positions) args->positions[row] = position;
    if (!args->slots) return;
    if (args->slots_type == TKS_I64)
        ((int64_t *)args->slots)[row] = slot;
    else
        ((int32_t *)args->slots)[row] = (int32_t)slot;
}

/* With `query_offsets`, every row gets this first, and keeps it unless it is a sequence's. */
TKS_EVERYWHERE void tks_clear_row(const tks_advance_args *args, int32_t row) {
    tks_write_row(args, row, 0, -1);
}

TKS_EVERYWHERE void tks_advance_sequence(const tks_advance_args *args, int32_t sequence) {
    const int32_t stated = args->lengths[sequence], length = stated < 0 ? 0 : stated;
    int32_t tokens = (int32_t)args->tokens, first = sequence * tokens;
    if (args->query_offsets) {
        first = args->query_offsets[sequence];
        tokens =
            tks_rows_between(first, args->query_offsets[sequence + 1], (int32_t)args->rows, tokens);
    }
    for (int32_t token = 0; token < tokens; token++) {
        const int32_t position = tks_saturated_sum(length, token);
        tks_write_row(args, first + token, position,
                      args->slots ? tks_slot_of(args, sequence, position) : -1);
    }
    if (args->new_lengths) args->new_lengths[sequence] = tks_saturated_sum(length, tokens);
}

#endif
