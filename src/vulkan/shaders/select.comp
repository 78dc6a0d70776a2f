// Top-k's second dispatch: a workgroup picks a row's k best from its summary.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "base.glsl"

#include "../params/ranking.h"
#include "floats.glsl"

#include "exact.glsl"
#include "logits.glsl"
#include "teams.glsl"

const bool WITH_MASS = false;
#include "ranking.glsl"

PARAMS(select_params);

void select_best() {
    Range range = from_the_top(0);
    if (groups > p.k) search(false, range, Amount(p.k, 0), 1, slack_for(p.k));
    range = from_the_top(range.low);
    list_groups(range.low);
    uint count = gather(range);
    RARELY
    if (count > MAX_GATHERED) {
        search(true, range, Amount(p.k, 0), 1, MAX_GATHERED);
        count = gather(from_the_top(range.low));
    }
    sort_gathered(count);
}

void main() {
    const uint row = outer();
    const float temperature = FLOAT(setting(p.temperature, p.has_temperatures != 0, row));
    open_row(after(p.logits, row, p.stride),
             after(p.summaries, row, summary_bytes(p.vocab * BYTES, LANES)), p.vocab);
    const Scale scale = scale_of(top, inverse_of(temperature));
    float sum = to_sum(mass_of_tiles(own_tiles(), false, scale));
    if (!has_softmax || !is_temperature(temperature)) sum = NAN;
    select_best();

    if (thread() == 0) {
        if (p.lse != 0) set_float(p.lse, row, log_sum_exp(scale.top * scale.factor, sum));
        if (p.row_max != 0) set_float(p.row_max, row, top);
        if (p.row_sum != 0) set_float(p.row_sum, row, sum);
    }
    if (p.renormalizes != 0) {
        uint64_t kept = 0;
        ROLLED
        for (uint i = thread(); i < p.k; i += THREADS)
            kept += to_mass(weight_of(scale, logit_of(gathered(i))));
        kept = team_sum(kept, THREADS);
        if (!is_nan(sum)) sum = to_sum(kept);
    }
    ROLLED
    for (uint i = thread(); i < p.k; i += THREADS) {
        const uint64_t rank = gathered(i);
        const uint at = row * p.k + i, index = index_of(rank);
        set_int(p.indices, at, int(index));
        if (p.probs != 0)
            set_float(p.probs, at, probability(scale, sum, logit_of(rank), p.as_log != 0));
        if (p.values != 0) set_float(p.values, at, load_float(TYPE, logits + index * BYTES));
    }
}
