// Moves heads to their outputs and into a cache, and on the way may normalize and rotate them. A
// team takes a head, and each of its threads eight elements.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "base.glsl"

#include "../params/attention.h"
#include "floats.glsl"
#include "octets.glsl"
#include "teams.glsl"

#include "q8_0.glsl"
#include "rms.glsl"

CONSTANT(0) bool ROTATES = false;
CONSTANT(1) uint HEADS = 1; // of a team: 1 or 2
PARAMS(heads_params);

#define FROM_TYPE field(OPTIONS, FROM_TYPE_FIELD)
#define STORED_TYPE field(OPTIONS, STORED_TYPE_FIELD)
#define NORM_TYPE field(OPTIONS, NORM_TYPE_FIELD)
#define HEADS_SHIFT field(OPTIONS, HEADS_SHIFT_FIELD)
#define OCTETS field(OPTIONS, OCTETS_FIELD)
#define PAIRS field(OPTIONS, PAIRS_FIELD)
#define TEAM_SHIFT uint(findMSB(2 * OCTETS - 1))
#define TOKEN_SHIFT (TEAM_SHIFT + HEADS_SHIFT)

// The cosines and sines of the workgroup's tokens, and every thread's elements. Both come in fours.
CONSTANT(2) uint TURNS = 256;
shared vec4 cosines[TURNS], sines[TURNS];
shared vec4 elements[HEADS][2][ROTATES ? THREADS : 1];

// 2^66 / (2 pi)
const uint64_t TURNS_PER_RADIAN = 0xa2f9836e4e441529UL;

// position * frequency / (2 pi), in 2^-32 turns. Integers keep a late position as exact as the
// first.
uint phase_of(int64_t position, float frequency) {
    const uint digits = BITS(frequency) & 0x7fffff | MIN_NORMAL_BITS;
    const uint64_t rate =
        digits * (TURNS_PER_RADIAN >> 24) + (digits * (TURNS_PER_RADIAN & 0xffffff) >> 24);
    const bool is_back = has(uint(position >> 32), SIGN); // lavapipe 22 gets `position < 0` wrong
    const uint64_t steps = uint64_t(is_back ? -position : position), low = steps * rate,
                   high = high_product(steps, rate);
    const int shift = 150 + 66 - 24 - 32 - int(magnitude(frequency) >> 23);
    uint phase = 0;
    if (shift > 0 && shift < 128)
        phase = uint(shift < 64 ? low >> shift | high << 64 - shift : high >> shift - 64);
    return is_back != has(BITS(frequency), SIGN) ? -phase : phase;
}

// A driver's sine may be 2^-11 off. These are Taylor's series, within an eighth of a turn of an
// axis.
vec2 cos_and_sin(uint phase) {
    const uint axis = phase + (1 << 29) >> 30;
    const float x = float(int(phase - (axis << 30))) * (6.28318531 / 4294967296.0), z = x * x;
    const float c = fma(fma(fma(fma(z, 1.0 / 40320, -1.0 / 720), z, 1.0 / 24), z, -0.5), z, 1);
    const float s =
        fma(fma(fma(fma(z, 1.0 / 362880, -1.0 / 5040), z, 1.0 / 120), z, -1.0 / 6) * z, x, x);
    const vec2 turned = has(axis, 1) ? vec2(-s, c) : vec2(c, s);
    return has(axis, 2) ? -turned : turned;
}

// A token has room for four pairs for each thread of a team.
void fill_turns(uint first_token) {
    ROLLED
    for (uint i = thread(); i < 4 * THREADS >> HEADS_SHIFT; i += THREADS) {
        const uint token = first_token + (i >> TEAM_SHIFT + 2), pair = i & (4 << TEAM_SHIFT) - 1;
        if (pair >= PAIRS || token >= p.tokens) continue;
        const float frequency = float_at(p.frequencies, pair);
        const uint phase =
            phase_of(id_at(p.positions, has(OPTIONS, WIDE_POSITIONS), token), frequency);
        const vec2 turn = cos_and_sin(phase) * mix(NAN, p.scale, is_finite(frequency));
        cosines[i / 4][i % 4] = turn.x, sines[i / 4][i % 4] = turn.y;
    }
}

// Four elements from `index` on, of the team's head number `head`.
vec4 rotated(vec4 x, uint head, uint index) {
    const uint turns = (thread() - team_member(TOKEN_SHIFT)) >> HEADS_SHIFT,
               team = thread() - team_member(TEAM_SHIFT);
    const bvec4 turns_here = lessThan(index + uvec4(0, 1, 2, 3), uvec4(2 * PAIRS));
    vec4 cosine, sine, partner;
    if (has(OPTIONS, IS_INTERLEAVED)) {
        const vec4 c = cosines[turns + index / 8], s = sines[turns + index / 8];
        cosine = has(index, 4) ? c.zzww : c.xxyy, sine = has(index, 4) ? s.zzww : s.xxyy;
        partner = x.yxwz * vec4(-1, 1, -1, 1);
    } else if (PAIRS % 4 == 0) {
        const bool is_second = index >= PAIRS;
        const uint pair = min(is_second ? index - PAIRS : index, PAIRS - 1),
                   other = is_second ? pair : pair + PAIRS;
        cosine = cosines[turns + pair / 4], sine = sines[turns + pair / 4];
        partner = elements[head][other / 4 % 2][team + other / 8] * (is_second ? 1 : -1);
    } else {
        UNROLL
        for (uint i = 0; i < 4; i++) {
            const bool is_second = index + i >= PAIRS;
            const uint pair = min(is_second ? index + i - PAIRS : index + i, PAIRS - 1),
                       other = is_second ? pair : pair + PAIRS;
            cosine[i] = cosines[turns + pair / 4][pair % 4],
            sine[i] = sines[turns + pair / 4][pair % 4];
            partner[i] =
                elements[head][other / 4 % 2][team + other / 8][other % 4] * (is_second ? 1 : -1);
        }
    }
    return mix(x, fma(partner, sine, x * cosine), turns_here);
}

uint64_t head_of(uint64_t array, uint row, int stride, uint head, int head_stride, uint bytes) {
    return array + (int64_t(int(row)) * stride + int64_t(int(head)) * head_stride) * bytes;
}

// Of head 0 in a slot, or 0 if the cache has no such slot.
uint64_t slot_address(int64_t slot, uint bytes) {
    uint page = uint(slot) / p.page_slots;
    RARELY
    if (int(slot >> 32) > 0) page = uint(slot / p.page_slots);
    const uint64_t address = head_of(p.cache, page, p.page_stride, uint(slot) - page * p.page_slots,
                                     p.slot_stride, bytes);
    return uint64_t(slot) < uint64_t(p.pages) * p.page_slots ? address : 0;
}

uint stored_bytes() { return STORED_TYPE == Q8_0 ? 1 : bytes_of(STORED_TYPE); }

void append(uint64_t slot, uint head, uint dim, Raw raw) {
    write_octet(STORED_TYPE, head_of(slot, 0, 0, head, p.head_stride, stored_bytes()),
                team_member(TEAM_SHIFT), slot != 0 ? dim : 0, decode(FROM_TYPE, raw));
}

Octet before_turning(Raw raw, Raw weight) {
    const Octet x = decode(FROM_TYPE, raw);
    if (!has(OPTIONS, HAS_NORM)) return x;
    const float inverse =
        inverse_rms(team_sum(sum_of_squares(x), 1 << TEAM_SHIFT), 8 * OCTETS, p.epsilon);
    return normalized(x, inverse, decode(NORM_TYPE, weight), p.weight_offset);
}

void main() {
    const uint token = team_number(TOKEN_SHIFT), at = team_member(TEAM_SHIFT),
               bytes = bytes_of(FROM_TYPE);
    const uint first_head =
        ((inner() << HEADS_SHIFT) + (team_member(TOKEN_SHIFT) >> TEAM_SHIFT)) * HEADS;
    uint dims[HEADS]; // 0 for a head that is not there
    Raw raw[HEADS];
    UNROLL
    for (uint h = 0; h < HEADS; h++) {
        dims[h] = token < p.tokens && first_head + h < p.heads ? 8 * OCTETS : 0;
        raw[h] = fetch_at(
            FROM_TYPE,
            head_of(p.from, token, p.from_stride, first_head + h, p.from_head_stride, bytes), at,
            dims[h]);
    }
    const int64_t slot = has(OPTIONS, HAS_CACHE)
                             ? id_at(p.slots, has(OPTIONS, WIDE_SLOTS), min(token, p.tokens - 1))
                             : -1;
    if (ROTATES) {
        const Raw weight =
            fetch_at(NORM_TYPE, p.weight, at, has(OPTIONS, HAS_NORM) ? 8 * OCTETS : 0);
        fill_turns(outer() * (THREADS >> TOKEN_SHIFT));
        Octet x[HEADS];
        x[0] = before_turning(raw[0], weight);
        if (HEADS > 1) x[HEADS - 1] = before_turning(raw[HEADS - 1], weight);
        UNROLL
        for (uint h = 0; h < HEADS; h++)
            elements[h][0][thread()] = x[h].low, elements[h][1][thread()] = x[h].high;
        barrier();
        UNROLL
        for (uint h = 0; h < HEADS; h++) {
            if (PAIRS > 0)
                x[h] = Octet(rotated(x[h].low, h, 8 * at), rotated(x[h].high, h, 8 * at + 4));
            raw[h] = round_to(FROM_TYPE, x[h], p.zero);
            store_at(FROM_TYPE,
                     head_of(p.to, token, p.to_stride, first_head + h, p.to_head_stride, bytes), at,
                     p.to != 0 ? dims[h] : 0, raw[h]);
        }
    }
    if (!has(OPTIONS, HAS_CACHE)) return;
    const uint64_t stored = slot_address(slot, stored_bytes());
    append(stored, first_head, dims[0], raw[0]);
    if (HEADS > 1) append(stored, first_head + 1, dims[HEADS - 1], raw[HEADS - 1]);
}
