// A step's positions, slots and lengths, as core/advance.h defines them. A thread takes a sequence.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "base.glsl"

#include "../params/attention.h"

PARAMS(advance_params);
#include "sequences.glsl"

const uint MAX_INT = 0x7fffffff;

int64_t slot_of(uint sequence, uint position) {
    if (position >= p.capacity && p.is_ring == 0) return -1;
    const uint place = position % p.capacity;
    const int page = p.page_table != 0 ? int_at(after(p.page_table, sequence, p.page_table_stride),
                                                place / p.page_slots)
                                       : int(sequence);
    if (page < 0) return -1;
    const int64_t slot = int64_t(after(place % p.page_slots, page, p.page_slots));
    return p.has_wide_slots == 0 && slot > MAX_INT ? -1 : slot;
}

void write_row(uint row, uint position, int64_t slot) {
    if (p.positions != 0) set_int(p.positions, row, int(position));
    if (p.slots != 0) set_id(p.slots, p.has_wide_slots != 0, row, slot);
}

void main() {
    // With `query_offsets`, every row is cleared first. One workgroup alone can do both.
    const uint own = outer() * THREADS + thread();
    if (p.clears != 0) {
        for (uint row = own; row < p.rows; row += gl_NumWorkGroups.y * THREADS)
            write_row(row, 0, -1);
        memoryBarrierBuffer();
        barrier();
    }
    if (own >= p.batch) return;
    const uint length = max(int_at(p.lengths, own), 0);
    const Rows rows = rows_of(own, p.tokens);
    for (uint token = 0; token < rows.count; token++) {
        const uint position = min(length + token, MAX_INT);
        write_row(rows.first + token, position, p.slots != 0 ? slot_of(own, position) : -1);
    }
    if (p.new_lengths != 0) set_int(p.new_lengths, own, int(min(length + rows.count, MAX_INT)));
}
