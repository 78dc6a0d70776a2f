// The positions that a query sees, as core/attention.h defines them.
#include "sequences.glsl"

struct Query {
    uint sequence, row;
    uint first, end; // of the positions
};

// `number` counts through tokens, then sequences. False if there is no such query.
bool find_query(uint number, out Query query) {
    const uint most = field(p.shape, TOKENS_FIELD), token = number % most;
    query.sequence = number / most;
    if (query.sequence >= field(p.options, BATCH_FIELD)) return false;
    uint length = p.lengths != 0 ? max(int_at(p.lengths, query.sequence), 0) : p.capacity;
    if (!has(p.options, IS_RING)) length = min(length, p.capacity);
    const Rows rows = rows_of(query.sequence, most);
    const uint later = has(p.options, IS_CAUSAL) ? rows.count - 1 - token : 0;
    query.row = rows.first + token;
    query.end = length - min(length, later);
    query.first = query.end - min(query.end, p.window);
    return token < rows.count;
}

// How many parts the workspace has room for, for each query.
uint room_for_parts(uint tile, uint kv_heads) { return most_parts(ceil_div(min(p.window, p.capacity), tile), kv_heads); }
