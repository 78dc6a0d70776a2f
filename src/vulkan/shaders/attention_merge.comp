// Joins attention's results over parts of a context. A thread takes eight columns, and adds the
// parts in order, so that an empty one changes no bit.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "base.glsl"

#include "../params/rows.h"
#include "floats.glsl"
#include "octets.glsl"

PARAMS(merge_params);

const uint PARTS_IN_FLIGHT = 4,
           RUN = 32; // sums start afresh after a run, which keeps them accurate

float lse_of(uint row, uint part) {
    return part < p.parts
               ? float_at(after(after(p.lses, row, p.lses_stride), part, p.lses_part_stride), 0)
               : MASKED;
}

void main() {
    const uint row = team_number(p.team_shift), at = team_member(p.team_shift);
    if (row >= p.rows || 8 * at >= p.dim) return;
    float top = MASKED;
    for (uint first = 0; first < p.parts; first += PARTS_IN_FLIGHT) {
        UNROLL
        for (uint i = 0; i < PARTS_IN_FLIGHT; i++) top = max(top, lse_of(row, first + i));
    }
    Octet sum = splat(0), run_sum = splat(0);
    float total = 0, run_total = 0;
    for (uint first = 0, counted = 0; first < p.parts; first += PARTS_IN_FLIGHT) {
        Raw raw[PARTS_IN_FLIGHT];
        UNROLL
        for (uint i = 0; i < PARTS_IN_FLIGHT; i++) {
            raw[i] =
                fetch_at(p.outs_type,
                         after(after(p.outs, row, p.outs_stride), first + i, p.outs_part_stride),
                         at, first + i < p.parts ? p.dim : 0);
        }
        UNROLL
        for (uint i = 0; i < PARTS_IN_FLIGHT; i++) {
            const float lse = lse_of(row, first + i);
            if (is_masked(lse)) continue;
            const float weight = is_finite(lse) ? exp_or_nan(lse - top) : NAN;
            run_sum = add_product(run_sum, decode(p.outs_type, raw[i]), weight),
            run_total += weight;
            if (++counted % RUN == 0)
                sum = plus(sum, run_sum), total += run_total, run_sum = splat(0), run_total = 0;
        }
    }
    sum = plus(sum, run_sum), total += run_total;
    store_at(p.to_type, after(p.to, row, p.to_stride), at, p.dim,
             encode(p.to_type, times(sum, inverse_of_sum(total))));
    if (at == 0 && p.lse != 0)
        set_float(after(p.lse, row, p.lse_stride), 0, log_sum_exp(top, total));
}
