// The positions that a query sees, as core/attention.h defines them.
#include "sequences.glsl"

struct Query {
    uint sequence, row;
    uint first, end; // of the positions
};

// `number` counts through tokens, then sequences. False if there is no such query. The whole
// workgroup asks for the same.
bool find_query(uint number, out Query query) {
    const uint most = field(p.call, TOKENS_FIELD);
    query.sequence = number;
    RARELY
    if (most > 1) query.sequence /= most;
    if (query.sequence >= field(p.call, BATCH_FIELD)) return false;
    uint length = p.lengths != 0 ? max(int_at(p.lengths, query.sequence), 0) : p.capacity;
    if (!has(p.call, IS_RING)) length = min(length, p.capacity);
    const Rows rows = rows_of(query.sequence, most);
    const uint token = number - query.sequence * most, count = agreed(rows.count);
    query.row = rows.first + token;
    query.end = agreed(length - min(length, has(p.call, IS_CAUSAL) ? count - 1 - token : 0));
    query.first = query.end - min(query.end, p.window);
    return token < count;
}
