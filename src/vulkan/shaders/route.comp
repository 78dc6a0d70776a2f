// Routing. A warp takes a token, holds its experts' keys in registers, and picks the k best.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "base.glsl"

#include "../params/route.h"
#include "floats.glsl"
#include "teams.glsl"

CONSTANT(0) uint SLOTS = 8; // experts of a lane
PARAMS(route_params);

#define TYPE field(OPTIONS, TYPE_FIELD)
#define SCORE field(OPTIONS, SCORE_FIELD)
#define K field(OPTIONS, K_FIELD)
#define EXPERTS field(OPTIONS, EXPERTS_FIELD)

const uint SOFTMAX = 0, SIGMOID = 1; // tks_score_function
const uint OUT = 0;                  // the key of an expert that cannot be chosen
const uint ROOM = SLOTS * LANES, MAX_K = 32;

// A warp's experts. Then each group's first holds the group's key.
shared uint ranked[ROUTE_WARPS * ROOM];
shared uvec2 choices[ROUTE_WARPS][MAX_K], candidates[ROUTE_WARPS][LANES]; // keys and experts
shared uvec4 lane_bests[ROUTE_WARPS][LANES / 4];

float logits[SLOTS];
uint keys[SLOTS];
float top, inverse_total; // of the softmax

uint expert_of(uint slot) { return lane() * SLOTS + slot; }

void wait_for_warp() { subgroupMemoryBarrierShared(), subgroupBarrier(); }

// log(1 + e) / e for e up to 1, by the series of atanh, since a driver's log is loose near 1.
float log1p_over(float e) {
    const float r = reciprocal(2 + e), z = e * r * (e * r);
    const float TERMS[] = {1.0, 1.0 / 3, 1.0 / 5, 1.0 / 7, 1.0 / 9, 1.0 / 11, 1.0 / 13};
    float sum = 1.0 / 15;
    UNROLL
    for (int n = 6; n >= 0; n--) sum = fma(sum, z, TERMS[n]);
    return 2 * r * sum;
}

// A score is factor * exp(exponent), so that ratios survive where scores underflow.
struct Score {
    float factor, exponent;
};

Score score_of(float logit) {
    if (SCORE == SOFTMAX) return Score(inverse_total, logit);
    const float small = exp2(-abs(logit) * LOG2_E);
    if (SCORE == SIGMOID) return Score(reciprocal(1 + small), min(logit, 0));
    const float ratio = log1p_over(small), factor = mix(ratio, fma(small, ratio, logit), logit > 0);
    return Score(sqrt(factor), min(logit, 0) * 0.5);
}

float value_of(Score score, float against) {
    return mix(score.factor * exp2((score.exponent - against) * LOG2_E), 0.0,
               is_masked(score.exponent));
}

float plain_score(float logit) {
    return mix(value_of(score_of(logit), SCORE == SOFTMAX ? top : 0), NAN, is_nan(logit));
}

// Takes the experts of the other groups out. Neighbouring lanes share a group where those are few.
void keep_best_groups() {
    const uint experts = warp() * ROOM, size = EXPERTS / p.groups;
    const bool sums_scores = has(OPTIONS, SUMS_TWO) && !has(OPTIONS, HAS_BIAS);
    UNROLL
    for (uint i = 0; i < SLOTS; i++) {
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
            second = max(max(second, trade(second, distance)), min(best, other)),
            best = max(best, other);
        }
        wait_for_warp();
        if (group < p.groups)
            ranked[experts + group * size] =
                has(OPTIONS, SUMS_TWO) ? key_of(value_of(best) + value_of(second)) : best;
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
    UNROLL
    for (uint i = 0; i < SLOTS; i++) {
        keys[i] = mix(OUT, keys[i], ranked[experts + (expert_of(i) * inverse >> 20) * size] == OUT);
    }
}

uint lane_best() {
    uint own = OUT;
    UNROLL
    for (uint i = 0; i < SLOTS; i++) own = max(own, keys[i]);
    return own;
}

void choose_in_turn() {
    for (uint place = 0; place < K; place++) {
        const uint own = lane_best();
        uint slot = SLOTS - 1;
        UNROLL
        for (uint i = 2; i <= SLOTS; i++) slot = mix(slot, SLOTS - i, keys[SLOTS - i] == own);
        slot = mix(SLOTS, slot, findLSB(warp_ballot(own == warp_max(own))) == lane());
        if (slot < SLOTS) choices[warp()][place] = uvec2(own, expert_of(slot));
        UNROLL
        for (uint i = 0; i < SLOTS; i++) keys[i] = mix(keys[i], OUT, slot == i);
    }
}

// The k-th of the lanes' bests is a cut that k experts reach, and seldom many more. Each of those
// then counts its betters. Returns false if they are more than the lanes.
bool choose_above_cut() {
    const uint own = lane_best();
    lane_bests[warp()][lane() / 4][lane() % 4] = own;
    wait_for_warp();
    uvec4 above = uvec4(0);
    UNROLL
    for (uint i = 0; i < LANES / 4; i++)
        above += uvec4(greaterThan(lane_bests[warp()][i], uvec4(own)));
    const uint cut =
        max(~warp_max(mix(0U, ~own, above.x + above.y + above.z + above.w < K)), MASK_KEY);

    uint own_count = 0;
    UNROLL
    for (uint i = 0; i < SLOTS; i++) own_count += uint(keys[i] >= cut);
    // Ballots add up counts of two bits. A lane with more makes the total too large.
    const uint ones = warp_ballot(has(own_count, 1)), twos = warp_ballot(has(own_count, 2)),
               earlier = (1 << lane()) - 1;
    const uint count = warp_ballot(own_count > 3) != 0 ? ~0U : bitCount(ones) + 2 * bitCount(twos);
    uint place = bitCount(ones & earlier) + 2 * bitCount(twos & earlier);
    UNROLL
    for (uint i = 0; i < SLOTS; i++) {
        if (keys[i] >= cut) candidates[warp()][place++ % LANES] = uvec2(keys[i], expert_of(i));
    }
    wait_for_warp();
    if (count > LANES) return false;
    const uvec2 candidate = candidates[warp()][lane()];
    uint betters = 0;
    for (uint start = 0; start < count; start += 8) {
        UNROLL
        for (uint i = 0; i < 8; i++) {
            // They lie in the order of their experts, so an earlier one wins a tie.
            betters += uint(start + i < count) & uint(candidates[warp()][start + i].x >
                                                      candidate.x - uint(start + i < lane()));
        }
    }
    if (lane() < count && betters < K) choices[warp()][betters] = candidate;
    return true;
}

void main() {
    // Lavapipe 26 loses a warp whose neighbour exits before a barrier, so spare ones repeat a
    // token.
    const uint number = outer() * ROUTE_WARPS + warp(), token = min(number, p.tokens - 1);
    if (warp() >= ROUTE_WARPS) return;
    const uint64_t row = after(p.logits, token, p.stride);
    float biases[SLOTS];
    uint best = OUT;
    UNROLL
    for (uint i = 0; i < SLOTS; i++) {
        const uint expert = min(expert_of(i), EXPERTS - 1);
        keys[i] = load_bits(TYPE, row + expert * bytes_of(TYPE));
        if (has(OPTIONS, HAS_BIAS)) biases[i] = float_at(p.bias, expert);
    }
    UNROLL
    for (uint i = 0; i < SLOTS; i++) {
        const bool is_there = expert_of(i) < EXPERTS;
        logits[i] = mix(MASKED, TYPE == F32 ? FLOAT(keys[i]) : widen(TYPE, keys[i]).x, is_there);
        keys[i] = mix(OUT, key_of(logits[i]), is_there);
        best = max(best, mix(keys[i], BROKEN_KEY, is_nan(logits[i])));
    }
    best = warp_max(best);
    const bool is_broken = best >= key_of(FLOAT(INFINITY_BITS));
    top = best == MASK_KEY ? 0 : value_of(best), inverse_total = 1;
    if (SCORE == SOFTMAX && (has(OPTIONS, HAS_BIAS | HAS_GROUPS) || !has(OPTIONS, RENORMALIZES))) {
        float sum = 0;
        UNROLL
        for (uint i = 0; i < SLOTS; i++) sum += exp2((logits[i] - top) * LOG2_E);
        inverse_total = mix(reciprocal(max(warp_sum(sum), 1)), NAN, is_broken);
    }
    if (has(OPTIONS, HAS_BIAS)) {
        UNROLL
        for (uint i = 0; i < SLOTS; i++) {
            const float score = mix(plain_score(logits[i]), NAN, is_nan(inverse_total));
            keys[i] = mix(OUT, key_of(score + biases[i]), expert_of(i) < EXPERTS);
        }
    }
    if (has(OPTIONS, HAS_GROUPS)) keep_best_groups();

    if (K > LANES / 2 || !choose_above_cut()) choose_in_turn();
    wait_for_warp();

    // Lane place % LANES weighs choice `place`.
    const uint HELD = MAX_K / LANES;
    uint chosen[HELD];
    Score scores[HELD];
    uint highest = MASK_KEY;
    UNROLL
    for (uint h = 0; h < HELD; h++) {
        chosen[h] = choices[warp()][h * LANES + lane()].y;
        float logit =
            h * LANES + lane() < K ? value_of(choices[warp()][h * LANES + lane()].x) : MASKED;
        if (has(OPTIONS, HAS_BIAS) && h * LANES + lane() < K)
            logit = load_float(TYPE, row + chosen[h] * bytes_of(TYPE));
        scores[h] = score_of(logit);
        highest = max(highest, key_of(scores[h].exponent));
    }
    const float against = has(OPTIONS, RENORMALIZES) ? value_of(warp_max(highest))
                          : SCORE == SOFTMAX         ? top
                                                     : 0;
    float weights[HELD], sum = 0;
    UNROLL
    for (uint h = 0; h < HELD; h++) sum += weights[h] = value_of(scores[h], against);
    const float factor = has(OPTIONS, RENORMALIZES) ? inverse_of_sum(warp_sum(sum)) : 1;
    UNROLL
    for (uint h = 0; h < HELD; h++) {
        const uint place = h * LANES + lane();
        if (place >= K || number >= p.tokens) return;
        float weight = is_broken ? NAN : weights[h] * factor * p.scale;
        if (p.expert_scales != 0) weight *= float_at(p.expert_scales, chosen[h]);
        set_int(after(p.indices, token, 4 * K), place, int(chosen[h]));
        set_float(after(p.weights, token, 4 * K), place, weight);
    }
}
