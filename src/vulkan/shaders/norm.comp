// RMSNorm. A team takes a row, and holds a run of it in registers. The rest of a longer row is read
// again in each pass, and nothing is written before the last, so an output may be an input.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "base.glsl"

#include "../params/rows.h"
#include "floats.glsl"
#include "octets.glsl"
#include "teams.glsl"

#include "q8_0.glsl"
#include "rms.glsl"

// Passes over the row: the residual before the norm or none, the residual after it, or that and a
// second norm.
CONSTANT(0) bool HAS_RESIDUAL = false;
CONSTANT(1) bool RESIDUAL_AFTER = false;
CONSTANT(2) bool IS_HELD = true; // the team's registers hold the whole row
PARAMS(norm_params);

uint row, team, width;

struct Operands {
    Raw x, residual, weight, next_weight;
};
Operands held[NORM_OCTETS];

uint octet_of(uint run, uint i) { return (run * NORM_OCTETS + i) * team + team_member(p.team_shift); }

void load(uint run) {
    UNROLL for (uint i = 0; i < NORM_OCTETS; i++) {
        const uint at = octet_of(run, i);
        held[i].x = fetch_at(p.x_type, after(p.x, row, p.x_stride), at, width);
        if (HAS_RESIDUAL)
            held[i].residual = fetch_at(p.residual_type, after(p.residual, row, p.residual_stride), at, width);
        held[i].weight = fetch_at(p.weight_type, p.weight, at, p.weight != 0 ? width : 0);
        if (RESIDUAL_AFTER)
            held[i].next_weight = fetch_at(p.weight_type, p.next_weight, at, p.next_weight != 0 ? width : 0);
    }
}

Octet norm(Octet x, float inverse, uint64_t given, Raw weight) {
    return normalized(x, inverse, decode(p.weight_type, weight), given != 0 ? p.weight_offset : 1);
}

// As the residual's type holds it. `inverse` is that of x.
Raw sum_of(Operands from, float inverse) {
    Octet x = decode(p.x_type, from.x);
    if (RESIDUAL_AFTER) x = norm(x, inverse, p.weight, from.weight);
    return encode(p.residual_type, plus(x, decode(p.residual_type, from.residual)));
}

// A long row's runs are added with their rounding errors carried along.
float inverse_of(bool of_sum, float x_inverse) {
    float total = 0, lost = 0;
    for (uint run = 0; IS_HELD ? run == 0 : 8 * run * NORM_OCTETS * team < p.width; run++) {
        if (!IS_HELD) load(run);
        float squares = lost;
        UNROLL for (uint i = 0; i < NORM_OCTETS; i++) {
            squares += sum_of_squares(of_sum ? decode(p.residual_type, sum_of(held[i], x_inverse))
                                             : decode(p.x_type, held[i].x));
        }
        const float next = total + squares;
        lost = squares - (next - total), total = next;
    }
    return inverse_rms(team_sum(total, team), p.width, p.epsilon);
}

void main() {
    team = 1 << p.team_shift, row = team_number(p.team_shift);
    width = row < p.rows ? p.width : 0;
    if (IS_HELD) load(0);
    const float x_inverse = !HAS_RESIDUAL || RESIDUAL_AFTER ? inverse_of(false, 0) : 0;
    const bool ends_with_norm = !RESIDUAL_AFTER || p.next_weight != 0;
    const float inverse = HAS_RESIDUAL && ends_with_norm ? inverse_of(true, x_inverse) : x_inverse;

    for (uint run = 0; IS_HELD ? run == 0 : 8 * run * NORM_OCTETS * team < p.width; run++) {
        if (!IS_HELD) load(run);
        UNROLL for (uint i = 0; i < NORM_OCTETS; i++) {
            const uint at = octet_of(run, i);
            const Raw raw = HAS_RESIDUAL ? sum_of(held[i], x_inverse) : held[i].x;
            if (HAS_RESIDUAL && p.sum != 0) store_at(p.residual_type, after(p.sum, row, p.sum_stride), at, width, raw);
            Octet y = decode(HAS_RESIDUAL ? p.residual_type : p.x_type, raw);
            if (ends_with_norm)
                y = RESIDUAL_AFTER ? norm(y, inverse, p.next_weight, held[i].next_weight)
                                   : norm(y, inverse, p.weight, held[i].weight);
            write_octet(p.y_type, after(p.y, row, p.y_stride), at, width, y);
        }
    }
}
