// Floats to Q8_0. A team takes a run of a row.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "base.glsl"

#include "../params/rows.h"
#include "floats.glsl"
#include "octets.glsl"
#include "teams.glsl"

#include "q8_0.glsl"

CONSTANT(0) uint TYPE = F32;
CONSTANT(1) uint OCTETS = 2; // that a thread has in flight: 1 or 2
PARAMS(quantize_params);

void main() {
    const uint team = 1 << p.team_shift, row = team_number(p.team_shift);
    if (row >= p.rows) return;
    const uint first = inner() * team * OCTETS + team_member(p.team_shift);
    Raw raw[OCTETS];
    UNROLL
    for (uint i = 0; i < OCTETS; i++) {
        raw[i] = fetch_at(TYPE, after(p.from, row, p.from_stride), first + i * team, p.width);
    }
    const uint64_t to = after(p.to, row, p.to_stride);
    write_octet(Q8_0, to, first, p.width, decode(TYPE, raw[0]));
    if (OCTETS > 1) write_octet(Q8_0, to, first + team, p.width, decode(TYPE, raw[OCTETS - 1]));
}
