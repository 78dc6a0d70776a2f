// Rows out of packed weights, for tks_embed and tks_unpack. A team takes a run of a row, and each
// of its threads eight weights.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "base.glsl"

#include "../params/weights.h"
#include "floats.glsl"

#include "exact.glsl"
#include "octets.glsl"
#include "packed.glsl"

PARAMS(rows_params);

// Moves an octet's fields to where those of the first are, since registers have no indices.
Unit with_octet_first(Unit u, uint octet) {
    const uint group = octet / 4;
    if (HAS_HALVES) u.own.x >>= 8 * (octet / 2);
    if (SCALES == GROUP_SCALES || SCALES == GROUP_FACTORS) u.own.x >>= 16 * group;
    if (SCALES == GROUP_ADDENDS && group == 1) u.own.x = u.own.y;
    return u;
}

// Loads only the words that hold the octet.
Unit fetch_octet(uint64_t strip, uint units, uint unit, uint row, uint octet) {
    Unit u = with_octet_first(fetch_unit(strip, units, unit, row), octet);
    const uint64_t first = strip + unit * RECORD + row * VECTOR_BYTES;
    if (SCALES == FLOATS) {
        const uint vectors = ZERO == F32 ? 2 : 1;
        UNROLL
        for (uint i = 0; i < vectors; i++)
            u.low[i] = load_vector(first + (octet * vectors + i) * PLANE);
        return u;
    }
    const uint word = octet * LOW_BITS / 4;
    const uint64_t low = first + (word / 4 * PLANE + word % 4 * 4);
    if (LOW_BITS == 8)
        u.low[0].xy = load_pair(low);
    else
        u.low[0].x = load_word(low) >> octet * 2 * LOW_BITS % 8;
    const uint64_t high = strip + unit * RECORD + LOW_BITS / 2 * PLANE + row * 8 * HIGH_BITS;
    if (HIGH_BITS > 0)
        u.high.x = load_word(high + octet * HIGH_BITS / 4 * 4) >> octet * 2 * HIGH_BITS % 8;
    return u;
}

void main() {
    const uint number = team_number(p.team_shift),
               first = (inner() << p.team_shift) * ROWS_OCTETS + team_member(p.team_shift);
    if (number >= p.count) return;
    const uint64_t id =
        p.ids != 0 ? uint64_t(id_at(p.ids, p.has_wide_ids != 0, number)) : p.first_row + number;
    const uint units = ceil_div(p.width, UNIT), row = id < p.rows ? uint(id) : 0, OCTETS = UNIT / 8;
    const uint64_t strip = strip_at(p.matrix, row / STRIP_ROWS, units);
    Unit held[ROWS_OCTETS];
    UNROLL
    for (uint i = 0; i < ROWS_OCTETS; i++) {
        const uint at = min(first + (i << p.team_shift), units * OCTETS - 1);
        held[i] = fetch_octet(strip, units, at / OCTETS, row % STRIP_ROWS, at % OCTETS);
    }
    UNROLL
    for (uint i = 0; i < ROWS_OCTETS; i++) {
        Octet x = Octet(weights_of(held[i], 0), weights_of(held[i], 1));
        if (p.scale != 1) {
            ROLLED
            for (uint e = 0; e < 8; e++) {
                x = Octet(vec4(x.low.yzw, x.high.x),
                          vec4(x.high.yzw, exact_multiply(x.low.x, p.scale)));
            }
        }
        if (id >= p.rows) x = splat(0);
        store_at(p.to_type, after(p.to, number, p.to_stride), first + (i << p.team_shift), p.width,
                 encode(p.to_type, x));
    }
}
