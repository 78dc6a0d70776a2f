// Streams rows of logits once, for top-k or sampling, with no barrier and no shared memory.
//
// A thread's group is fixed by position, not by address, and so are the sums. In a row that is not
// aligned, a thread loads one vector more and shifts them into place.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "base.glsl"

#include "../params/ranking.h"
#include "floats.glsl"
#include "logits.glsl"
#include "teams.glsl"

#include "summary.glsl"

CONSTANT(1) bool ALSO_AT_1 = false;
PARAMS(summarize_params);

const uint GROUP = GROUP_BYTES / BYTES;

// With no history these change nothing, but one outside its limits still spoils the row.
bool has_bad_penalty(uint row) {
    return !are_penalties(p.repetitions != 0 ? float_at(p.repetitions, row) : 1,
                          p.frequencies != 0 ? float_at(p.frequencies, row) : 0,
                          p.presences != 0 ? float_at(p.presences, row) : 0,
                          p.prompt_lengths != 0 ? int_at(p.prompt_lengths, row) : 0);
}

void main() {
    const uint row = outer(), group = inner() * THREADS + thread(), row_bytes = p.vocab * BYTES;
    if (group / LANES >= tiles_of(row_bytes, LANES)) return;
    const uint64_t logits = after(p.logits, row, p.stride);
    const uint skew = uint(logits) % VECTOR_BYTES;
    const int first = int(group * GROUP - skew / BYTES);
    uvec4 v[VECTORS], beyond;
    if (first >= 0 && first + GROUP + (skew != 0 ? PER_VECTOR : 0) <= p.vocab) {
        const uint64_t start = logits + uint(first) * BYTES;
        UNROLL
        for (uint i = 0; i < VECTORS; i++) v[i] = load_vector(start + i * VECTOR_BYTES);
        if (skew != 0) beyond = load_vector(start + GROUP_BYTES);
    } else {
        UNROLL
        for (uint i = 0; i < VECTORS; i++)
            v[i] = load_logits(logits, first + int(i * PER_VECTOR), int(p.vocab));
        if (skew != 0) beyond = load_logits(logits, first + int(GROUP), int(p.vocab));
    }
    const float inverse = inverse_of(FLOAT(setting(p.temperature, p.has_temperatures != 0, row)));
    RARELY
    if (skew != 0) {
        UNROLL
        for (uint i = 0; i < VECTORS; i++)
            v[i] = shifted(v[i], i + 1 < VECTORS ? v[(i + 1) % VECTORS] : beyond, skew);
    }
    uint key;
    vec4 tile = summarize(TYPE, v, inverse, ALSO_AT_1, key);
    if (ALSO_AT_1 && group == 0 && has_bad_penalty(row)) tile.y = NAN;
    const uint64_t summary = after(p.summaries, row, summary_bytes(row_bytes, LANES));
    if (4 * group < tiles_offset(row_bytes)) store_word(summary + 4 * group, key);
    if (lane() == 0)
        store_vector(summary + (tiles_offset(row_bytes) + group / LANES * VECTOR_BYTES),
                     BITS(tile));
}
