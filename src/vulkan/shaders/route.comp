// Routing. A warp takes a token, holds its experts' keys in registers, and picks the best k times.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "base.glsl"

#include "../params/route.h"
#include "floats.glsl"
#include "teams.glsl"

CONSTANT(0) uint SLOTS = 8; // experts of a lane
CONSTANT(1) bool IS_PLAIN = true; // no bias and no groups, so logits alone rank
PARAMS(route_params);

const uint SOFTMAX = 0, SIGMOID = 1; // tks_score_function
const uint OUT = 0;                  // the key of an expert that cannot be chosen
const uint EXPERTS = SLOTS * LANES, MAX_K = 32;

// A warp's experts. Then each group's first holds the group's key.
shared uint ranked[IS_PLAIN ? 1 : ROUTE_WARPS * EXPERTS];

float top, total; // of the softmax

uint expert_of(uint slot) { return slot * LANES + lane(); }

void wait_for_warp() { subgroupMemoryBarrierShared(), subgroupBarrier(); }

// log(1 + e) / e for e up to 1, by the series of atanh, since a driver's log is loose near 1.
float log1p_over(float e) {
    const float r = 1 / (2 + e), z = e * r * (e * r);
    float sum = 1.0 / 15;
    UNROLL for (int n = 13; n > 0; n -= 2) sum = fma(sum, z, 1.0 / n);
    return 2 * r * sum;
}

// A score is factor * exp(exponent), so that ratios survive where scores underflow.
struct Score {
    float factor, exponent;
};

Score score_of(float logit) {
    if (p.score == SOFTMAX) return Score(1 / total, logit);
    const float small = exp_or_nan(-abs(logit));
    if (p.score == SIGMOID) return Score(1 / (1 + small), min(logit, 0));
    const float factor = logit > 0 ? fma(small, log1p_over(small), logit) : log1p_over(small);
    return Score(sqrt(factor), min(logit, 0) / 2);
}

float value_of(Score score, float against) {
    return is_masked(score.exponent) ? 0 : score.factor * exp_or_nan(score.exponent - against);
}

float plain_score(float logit) { return is_nan(logit) ? NAN : value_of(score_of(logit), p.score == SOFTMAX ? top : 0); }

// Takes the experts of the other groups out. Neighbouring lanes share a group where those are few.
void keep_best_groups(inout uint keys[SLOTS], float logits[SLOTS]) {
    const uint experts = warp() * EXPERTS, size = p.experts / p.groups;
    const bool sums_scores = p.sums_two != 0 && p.bias == 0;
    UNROLL for (uint i = 0; i < SLOTS; i++) {
        ranked[experts + expert_of(i)] = sums_scores ? key_of(plain_score(logits[i])) : keys[i];
    }
    wait_for_warp();
    const uint shift = findMSB(max(LANES / p.groups, 1)), sharers = 1 << shift;
    for (uint first = 0; first < p.groups; first += LANES >> shift) {
        const uint group = first + (lane() >> shift);
        uint best = MASK_KEY, second = MASK_KEY;
        for (uint i = lane() & (sharers - 1); i < size && group < p.groups; i += sharers) {
            const uint key = ranked[experts + group * size + i];
            second = max(second, min(best, key)), best = max(best, key);
        }
        for (uint distance = 1; distance < sharers; distance *= 2) {
            const uint other = trade(best, distance);
            second = max(max(second, trade(second, distance)), min(best, other)), best = max(best, other);
        }
        wait_for_warp();
        if (group < p.groups) ranked[experts + group * size] = p.sums_two != 0 ? key_of(value_of(best) + value_of(second)) : best;
    }
    wait_for_warp();
    // A group that stays is marked OUT, since it leaves the race.
    for (uint place = 0; place < p.top_groups; place++) {
        uint own = OUT, own_group = 0;
        for (uint group = lane(); group < p.groups; group += LANES) {
            const uint key = ranked[experts + group * size];
            if (key > own) own = key, own_group = group;
        }
        const uint key = warp_max(own), group = ~warp_max(own == key ? ~own_group : 0);
        if (group % LANES == lane()) ranked[experts + group * size] = OUT;
    }
    wait_for_warp();
    const uint inverse = ceil_div(1 << 20, size); // exact for up to 1024 experts
    UNROLL for (uint i = 0; i < SLOTS; i++) {
        if (ranked[experts + (expert_of(i) * inverse >> 20) * size] != OUT) keys[i] = OUT;
    }
}

void main() {
    const uint token = outer() * ROUTE_WARPS + warp();
    if (warp() >= ROUTE_WARPS || token >= p.tokens) return;
    const uint64_t row = after(p.logits, token, p.stride);
    float logits[SLOTS], biases[SLOTS];
    uint keys[SLOTS], best = OUT;
    UNROLL for (uint i = 0; i < SLOTS; i++) {
        const uint expert = min(expert_of(i), p.experts - 1);
        keys[i] = load_bits(p.type, row + expert * bytes_of(p.type));
        if (!IS_PLAIN) biases[i] = p.bias != 0 ? float_at(p.bias, expert) : 0;
    }
    UNROLL for (uint i = 0; i < SLOTS; i++) {
        const bool is_there = expert_of(i) < p.experts;
        logits[i] = !is_there ? MASKED : p.type == F32 ? FLOAT(keys[i]) : widen(p.type, keys[i]).x;
        keys[i] = is_there ? key_of(logits[i]) : OUT;
        best = max(best, is_finite(logits[i]) || is_masked(logits[i]) ? keys[i] : BROKEN_KEY);
    }
    best = warp_max(best);
    const bool is_broken = best == BROKEN_KEY;
    top = best == MASK_KEY ? 0 : value_of(best), total = 1;
    if (p.score == SOFTMAX && (!IS_PLAIN || p.renormalizes == 0)) {
        float sum = 0;
        UNROLL for (uint i = 0; i < SLOTS; i++) sum += exp2((logits[i] - top) * LOG2_E);
        total = is_broken ? NAN : max(warp_sum(sum), 1);
    }
    if (!IS_PLAIN && p.bias != 0) {
        UNROLL for (uint i = 0; i < SLOTS; i++) {
            const float score = is_nan(total) ? NAN : plain_score(logits[i]);
            if (keys[i] != OUT) keys[i] = key_of(score + biases[i]);
        }
    }
    if (!IS_PLAIN && p.groups > 1) keep_best_groups(keys, logits);

    // Choice `place` ends up in lane place % LANES.
    const uint HELD = MAX_K / LANES;
    uint chosen[HELD];
    float chosen_logits[HELD];
    UNROLL for (uint h = 0; h < HELD; h++) {
        chosen[h] = 0, chosen_logits[h] = MASKED;
        for (uint place = 0; place < LANES && h * LANES + place < p.k; place++) {
            uint own = OUT, slot = 0;
            UNROLL for (uint i = 0; i < SLOTS; i++) own = max(own, keys[i]);
            const uint key = warp_max(own);
            UNROLL for (int i = int(SLOTS) - 1; i >= 0; i--) slot = keys[i] == own ? i : slot;
            const uint expert = ~warp_max(own == key ? ~expert_of(slot) : 0);
            UNROLL for (uint i = 0; i < SLOTS; i++) keys[i] = expert_of(i) == expert ? OUT : keys[i];
            if (place == lane()) chosen[h] = expert, chosen_logits[h] = value_of(key);
        }
    }

    Score scores[HELD];
    uint highest = MASK_KEY;
    UNROLL for (uint h = 0; h < HELD; h++) {
        if (!IS_PLAIN && h * LANES + lane() < p.k) chosen_logits[h] = load_float(p.type, row + chosen[h] * bytes_of(p.type));
        scores[h] = score_of(chosen_logits[h]);
        highest = max(highest, key_of(scores[h].exponent));
    }
    const float against = p.renormalizes != 0 ? value_of(warp_max(highest)) : p.score == SOFTMAX ? top : 0;
    float weights[HELD], sum = 0;
    UNROLL for (uint h = 0; h < HELD; h++) sum += weights[h] = value_of(scores[h], against);
    const float factor = p.renormalizes != 0 ? inverse_of_sum(warp_sum(sum)) : 1;
    UNROLL for (uint h = 0; h < HELD; h++) {
        const uint place = h * LANES + lane();
        if (place >= p.k) continue;
        float weight = is_broken ? NAN : weights[h] * factor * p.scale;
        if (p.expert_scales != 0) weight *= float_at(p.expert_scales, chosen[h]);
        set_int(after(p.indices, token, 4 * p.k), place, int(chosen[h]));
        set_float(after(p.weights, token, 4 * p.k), place, weight);
    }
}
