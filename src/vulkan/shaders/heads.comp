// Moves heads to their outputs and into a cache, and on the way may normalize and rotate them. A team
// takes a head, and each of its threads eight elements.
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
PARAMS(heads_params);

// The cosine and sine of each pair of each of the workgroup's tokens, and every thread's elements.
// Neighbouring elements lie a row apart in both, so that threads meet different banks.
shared vec2 turns[ROTATES ? 4 * THREADS + 8 : 1];
shared float elements[ROTATES ? 8 * THREADS : 1];

// 2^66 / (2 pi)
const uint64_t TURNS_PER_RADIAN = 0xa2f9836e4e441529UL;

// position * frequency / (2 pi), in 2^-32 turns. Integers keep a late position as exact as the first.
uint phase_of(int64_t position, float frequency) {
    const uint digits = BITS(frequency) & 0x7fffff | MIN_NORMAL_BITS;
    const uint64_t rate = digits * (TURNS_PER_RADIAN >> 24) + (digits * (TURNS_PER_RADIAN & 0xffffff) >> 24);
    const uint64_t steps = uint64_t(abs(position)), low = steps * rate, high = high_product(steps, rate);
    const int shift = 150 + 66 - 24 - 32 - int(magnitude(frequency) >> 23);
    uint phase = 0;
    if (shift > 0 && shift < 128) phase = uint(shift < 64 ? low >> shift | high << 64 - shift : high >> shift - 64);
    return (position < 0) != has(BITS(frequency), SIGN) ? -phase : phase;
}

// A driver's sine may be 2^-11 off. These are Taylor's series, within an eighth of a turn of an axis.
vec2 cos_and_sin(uint phase) {
    const uint axis = phase + (1 << 29) >> 30;
    const float x = float(int(phase - (axis << 30))) * (6.28318531 / 4294967296.0), z = x * x;
    const float c = fma(fma(fma(fma(z, 1.0 / 40320, -1.0 / 720), z, 1.0 / 24), z, -0.5), z, 1);
    const float s = fma(fma(fma(fma(z, 1.0 / 362880, -1.0 / 5040), z, 1.0 / 120), z, -1.0 / 6) * z, x, x);
    const vec2 turned = has(axis, 1) ? vec2(-s, c) : vec2(c, s);
    return has(axis, 2) ? -turned : turned;
}

uint team_shift, token_shift;

// A token has a place for four pairs for each thread of a team.
uint turn_index(uint local_token, uint pair) { return pair % 4 * (THREADS + 2) + (local_token << team_shift) + pair / 4; }

void fill_turns(uint first_token) {
    for (uint i = thread(); i < (THREADS >> token_shift) << team_shift + 2; i += THREADS) {
        const uint token = i >> team_shift + 2, pair = i & (4 << team_shift) - 1;
        if (2 * pair >= p.rotary_dim || first_token + token >= p.tokens) continue;
        const float frequency = float_at(p.frequencies, pair);
        const uint phase = phase_of(id_at(p.positions, has(p.options, WIDE_POSITIONS), first_token + token), frequency);
        turns[turn_index(token, pair)] = is_finite(frequency) ? cos_and_sin(phase) * p.scale : vec2(NAN);
    }
}

float rotated(float x, uint index) {
    if (index >= p.rotary_dim) return x;
    const uint pairs = p.rotary_dim / 2;
    const bool is_interleaved = has(p.options, IS_INTERLEAVED);
    const bool is_second = is_interleaved ? has(index, 1) : index >= pairs;
    const uint pair = is_interleaved ? index / 2 : is_second ? index - pairs : index;
    const uint partner = is_interleaved ? index ^ 1 : is_second ? pair : index + pairs;
    const vec2 turn = turns[turn_index(thread() >> token_shift, pair)];
    const float other = elements[partner % 8 * THREADS + thread() - team_member(team_shift) + partner / 8];
    return fma(is_second ? other : -other, turn.y, x * turn.x);
}

Octet rotate(Octet x, uint at) {
    UNROLL for (uint i = 0; i < 4; i++) {
        elements[i * THREADS + thread()] = x.low[i], elements[(i + 4) * THREADS + thread()] = x.high[i];
    }
    barrier();
    UNROLL for (uint i = 0; i < 4; i++) {
        x.low[i] = rotated(x.low[i], 8 * at + i), x.high[i] = rotated(x.high[i], 8 * at + 4 + i);
    }
    return x;
}

uint64_t head_of(uint64_t array, uint token, int stride, uint head, int head_stride, uint bytes) {
    return array + (int64_t(token) * stride + int64_t(head) * head_stride) * bytes;
}

void append(Octet x, int64_t slot, uint head, uint at, uint dim) {
    if (uint64_t(slot) >= uint64_t(p.pages) * p.page_slots) return;
    const uint type = field(p.options, STORED_TYPE_FIELD), bytes = type == Q8_0 ? 1 : bytes_of(type);
    uint page = uint(slot) / p.page_slots;
    RARELY if (slot >> 32 != 0) page = uint(slot / p.page_slots);
    const uint64_t start = after(p.cache, page, int64_t(p.page_stride) * bytes);
    write_octet(type, head_of(start, uint(slot) - page * p.page_slots, p.slot_stride, head, p.head_stride, bytes), at, dim, x);
}

void main() {
    const uint heads_shift = field(p.options, HEADS_SHIFT_FIELD), type = field(p.options, FROM_TYPE_FIELD);
    team_shift = field(p.options, TEAM_SHIFT_FIELD), token_shift = team_shift + heads_shift;
    const uint token = team_number(token_shift), at = team_member(team_shift);
    const uint head = (inner() << heads_shift) + (team_member(token_shift) >> team_shift);
    const uint dim = token < p.tokens && head < p.heads ? p.dim : 0, bytes = bytes_of(type);
    Raw raw = fetch_at(type, head_of(p.from, token, p.from_stride, head, p.from_head_stride, bytes), at, dim);
    const int64_t slot = p.slots != 0 && dim > 0 ? id_at(p.slots, has(p.options, WIDE_SLOTS), token) : -1;
    if (ROTATES) {
        const uint weight_type = field(p.options, WEIGHT_TYPE_FIELD);
        const Raw weight = fetch_at(weight_type, p.weight, at, p.weight != 0 ? dim : 0);
        fill_turns(outer() * (THREADS >> token_shift));
        Octet x = decode(type, raw);
        if (p.weight != 0) {
            const float inverse = inverse_rms(team_sum(sum_of_squares(x), 1 << team_shift), p.dim, p.epsilon);
            x = normalized(x, inverse, decode(weight_type, weight), p.weight_offset);
        }
        raw = encode(type, rotate(x, at));
        if (p.to != 0) store_at(type, head_of(p.to, token, p.to_stride, head, p.to_head_stride, bytes), at, dim, raw);
    }
    append(decode(type, raw), slot, head, at, dim);
}
