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

CONSTANT(0) bool HAS_RESIDUAL = false;
CONSTANT(1) bool RESIDUAL_AFTER = false;
CONSTANT(2) bool IS_HELD = true; // the team's registers hold the whole row
PARAMS(norm_params);

#define X_TYPE field(OPTIONS, X_TYPE_FIELD)
#define Y_TYPE field(OPTIONS, Y_TYPE_FIELD)
#define WEIGHT_TYPE field(OPTIONS, WEIGHT_TYPE_FIELD)
#define RESIDUAL_TYPE field(OPTIONS, RESIDUAL_TYPE_FIELD)
#define TEAM_SHIFT field(OPTIONS, TEAM_SHIFT_FIELD)

uint row, team, width;

struct Operands {
    Raw x, residual, weight, next_weight;
};
Operands held[NORM_OCTETS];

uint octet_of(uint run, uint i) { return (run * NORM_OCTETS + i) * team + team_member(TEAM_SHIFT); }

uint runs() { return IS_HELD ? 1 : ceil_div(p.width, 8 * NORM_OCTETS * THREADS); }

void load(uint run) {
    UNROLL
    for (uint i = 0; i < NORM_OCTETS; i++) {
        const uint at = octet_of(run, i);
        held[i].x = fetch_at(X_TYPE, after(p.x, row, p.x_stride), at, width);
        if (HAS_RESIDUAL)
            held[i].residual =
                fetch_at(RESIDUAL_TYPE, after(p.residual, row, p.residual_stride), at, width);
        held[i].weight = fetch_at(WEIGHT_TYPE, p.weight, at, has(OPTIONS, HAS_WEIGHT) ? width : 0);
        if (RESIDUAL_AFTER)
            held[i].next_weight =
                fetch_at(WEIGHT_TYPE, p.next_weight, at, has(OPTIONS, HAS_NEXT_WEIGHT) ? width : 0);
    }
}

Octet norm(Octet x, float inverse, uint flag, Raw weight) {
    return normalized(x, inverse, decode(WEIGHT_TYPE, weight),
                      has(OPTIONS, flag) ? p.weight_offset : 1);
}

// As the residual's type holds it. `inverse` is that of x.
Raw sum_of(Operands from, float inverse) {
    Octet x = decode(X_TYPE, from.x);
    if (RESIDUAL_AFTER) x = norm(x, inverse, HAS_WEIGHT, from.weight);
    return round_to(RESIDUAL_TYPE, plus(x, decode(RESIDUAL_TYPE, from.residual)), p.zero);
}

// A long row's runs are added with their rounding errors carried along.
float inverse_of(bool of_sum, float x_inverse) {
    float total = 0, lost = 0;
    for (uint run = 0; run < runs(); run++) {
        if (!IS_HELD) load(run);
        float squares = lost;
        UNROLL
        for (uint i = 0; i < NORM_OCTETS; i++) {
            squares += sum_of_squares(of_sum ? decode(RESIDUAL_TYPE, sum_of(held[i], x_inverse))
                                             : decode(X_TYPE, held[i].x));
        }
        const float next = total + squares;
        lost = squares - (next - total), total = next;
    }
    return inverse_rms(team_sum(total, team), p.width, p.epsilon);
}

bool ends_with_norm() { return !RESIDUAL_AFTER || has(OPTIONS, HAS_NEXT_WEIGHT); }

void write(Operands from, uint at, float x_inverse, float inverse) {
    const Raw raw = HAS_RESIDUAL ? sum_of(from, x_inverse) : from.x;
    if (HAS_RESIDUAL && p.sum != 0)
        store_at(RESIDUAL_TYPE, after(p.sum, row, p.sum_stride), at, width, raw);
    Octet y = decode(HAS_RESIDUAL ? RESIDUAL_TYPE : X_TYPE, raw);
    if (ends_with_norm())
        y = RESIDUAL_AFTER ? norm(y, inverse, HAS_NEXT_WEIGHT, from.next_weight)
                           : norm(y, inverse, HAS_WEIGHT, from.weight);
    write_octet(Y_TYPE, after(p.y, row, p.y_stride), at, width, y);
}

void write_run(uint run, float x_inverse, float inverse) {
    write(held[0], octet_of(run, 0), x_inverse, inverse);
    write(held[1], octet_of(run, 1), x_inverse, inverse);
}

void main() {
    team = 1 << TEAM_SHIFT, row = team_number(TEAM_SHIFT);
    width = row < p.rows ? p.width : 0;
    if (IS_HELD) load(0);
    const float x_inverse = !HAS_RESIDUAL || RESIDUAL_AFTER ? inverse_of(false, 0) : 0;
    const float inverse =
        HAS_RESIDUAL && ends_with_norm() ? inverse_of(true, x_inverse) : x_inverse;

    if (IS_HELD) write_run(0, x_inverse, inverse);
    for (uint run = 0; !IS_HELD && run < runs(); run++)
        load(run), write_run(run, x_inverse, inverse);
}
