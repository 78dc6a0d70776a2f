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
CONSTANT(2) uint ROUNDS = 1; // tiles of a warp. It loads each while it works on the one before.
PARAMS(summarize_params);

const uint GROUP = GROUP_BYTES / BYTES;

uvec4 shifted(uvec4 low, uvec4 high, uint bytes) {
    if (has(bytes, 8)) low = uvec4(low.zw, high.xy), high.xy = high.zw;
    if (has(bytes, 4)) low = uvec4(low.yzw, high.x), high.x = high.y;
    return TYPE != F32 && has(bytes, 2) ? shift_in(TYPE, low, high.x) : low;
}

uint64_t logits;
uint skew;
uvec4 ahead[VECTORS + 1];

void load_group(uint group) {
    const int first = int(group * GROUP - skew / BYTES);
    if (first >= 0 && first + GROUP + (skew != 0 ? PER_VECTOR : 0) <= p.vocab) {
        const uint64_t start = logits + uint(first) * BYTES;
        UNROLL for (uint i = 0; i < VECTORS; i++) ahead[i] = load_vector(start + i * VECTOR_BYTES);
        if (skew != 0) ahead[VECTORS] = load_vector(start + GROUP_BYTES);
        return;
    }
    UNROLL for (uint i = 0; i <= VECTORS; i++) ahead[i] = load_logits(logits, first + int(i * PER_VECTOR), int(p.vocab));
}

void main() {
    const uint row = outer(), row_bytes = p.vocab * BYTES, tiles = tiles_of(row_bytes, LANES);
    const uint first_tile = (inner() * WARPS + warp()) * ROUNDS, end = min(first_tile + ROUNDS, tiles);
    if (first_tile >= tiles) return;
    logits = after(p.logits, row, p.stride), skew = uint(logits) % VECTOR_BYTES;
    load_group(first_tile * LANES + lane());
    const float inverse = inverse_of(FLOAT(setting(p.temperature, p.has_temperatures != 0, row)));
    const uint64_t summary = after(p.summaries, row, summary_bytes(row_bytes, LANES));
    ROLLED for (uint round = 0; round < ROUNDS; round++) {
        const uint tile = first_tile + round, group = tile * LANES + lane();
        uvec4 v[VECTORS];
        UNROLL for (uint i = 0; i < VECTORS; i++) v[i] = ahead[i];
        RARELY if (skew != 0) {
            UNROLL for (uint i = 0; i < VECTORS; i++) v[i] = shifted(ahead[i], ahead[i + 1], skew);
        }
        if (ROUNDS > 1 && tile + 1 < end) load_group(group + LANES);
        uint key;
        const vec4 totals = summarize(TYPE, v, inverse, ALSO_AT_1, key);
        if (4 * group < tiles_offset(row_bytes)) store_word(summary + 4 * group, key);
        if (lane() == 0) store_vector(summary + (tiles_offset(row_bytes) + tile * VECTOR_BYTES), BITS(totals));
        if (tile + 1 == end) return;
    }
}
