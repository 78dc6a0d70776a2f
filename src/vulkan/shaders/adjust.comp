// Sampling's first dispatch, for rows with a bias, penalties or a mask: writes each row as
// adjusted, in f32, and summarizes that. A workgroup takes a run of tokens, and tallies the entries
// of the row's lists that fall into it.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "base.glsl"

#include "../params/sample.h"
#include "floats.glsl"

#include "exact.glsl"
#include "logits.glsl"
#include "teams.glsl"

#include "summary.glsl"

PARAMS(adjust_params);

const uint GROUP = GROUP_BYTES / 4, RUN = THREADS * GROUP;

// Each token's tally. A thread's are a row apart, to spread the banks.
shared uint slots[RUN];
uint slot_of(uint token) { return token % GROUP * THREADS + token / GROUP % THREADS; }

uint row, vocab;
uint allowed;     // by the mask: a bit for each of the thread's tokens
uvec4 x[VECTORS]; // the thread's group, as f32

bool is_own(uint token) { return token < vocab && token / RUN == inner(); }

void clear_slots() {
    UNROLL
    for (uint i = 0; i < GROUP; i++) slots[i * THREADS + thread()] = 0;
    barrier();
}

struct Penalties {
    float repetition, frequency, presence;
    int count, prompt_length;
};

// A thread holds a few entries of each list. Its first are fetched along with the logits, since
// latency bounds a workgroup.
const uint HELD_BIASES = 2, HELD_IDS = 8;
uint biased[HELD_BIASES], ids[HELD_IDS]; // of a wide id, the low word

void fetch_biased(uint start) {
    const uint64_t tokens = after(p.bias_tokens, row, 4L * p.bias_stride);
    UNROLL
    for (uint i = 0; i < HELD_BIASES; i++)
        biased[i] = int_at(tokens, min(start + i * THREADS, p.bias_count - 1));
}

uint64_t history_at(uint slot) {
    const uint bytes = has(p.vocab, WIDE_HISTORY) ? 8 : 4;
    return after(after(p.history, row, int64_t(p.history_stride) * bytes), slot, bytes);
}

void fetch_ids(uint start) {
    UNROLL
    for (uint i = 0; i < HELD_IDS; i++)
        ids[i] = load_word(history_at(min(start + i * THREADS, p.capacity - 1)));
}

// A tally is the number of the token's last entry, from 1.
void tally_biases() {
    for (uint start = thread(); start < p.bias_count; start += HELD_BIASES * THREADS) {
        if (start >= THREADS) fetch_biased(start);
        UNROLL
        for (uint i = 0; i < HELD_BIASES; i++) {
            const uint entry = start + i * THREADS;
            if (entry < p.bias_count && is_own(biased[i]))
                atomicMax(slots[slot_of(biased[i])], entry + 1);
        }
    }
}

// A tally has its top bit set, and counts the token's positions after the prompt.
void tally_position(Penalties own, uint token, uint slot, uint used, uint next) {
    if (has(p.vocab, WIDE_HISTORY) && load_word(history_at(slot) + 4) != 0) return;
    const uint age = next - slot + (slot < next ? 0 : used);
    atomicOr(slots[slot_of(token)], SIGN);
    if (own.count - age >= own.prompt_length) atomicAdd(slots[slot_of(token)], 1);
}

void tally_history(Penalties own) {
    const uint used = min(own.count, p.capacity), next = own.count % p.capacity;
    for (uint start = thread(); start < used; start += HELD_IDS * THREADS) {
        if (start >= THREADS) fetch_ids(start);
        UNROLL
        for (uint i = 0; i < HELD_IDS; i++) {
            const uint slot = start + i * THREADS;
            RARELY
            if (slot < used && is_own(ids[i])) tally_position(own, ids[i], slot, used, next);
        }
    }
}

// The hardware rounds a lone sum or product correctly, so most adjustments need no exact
// arithmetic.
float add(float a, float b) {
    RARELY
    if (is_tame(a) && is_tame(b)) return a + b;
    return exact_fma(a, 1, b);
}

float repeated(float logit, float penalty) {
    const bool is_negative = has(BITS(logit), SIGN);
    RARELY
    if (is_tame(logit) && is_tame(penalty) && logit != 0)
        return is_negative ? logit * penalty : divide(logit, penalty);
    return is_negative ? exact_fma(logit, penalty, 0) : exact_divide(logit, penalty);
}

float adjusted(float logit, uint tally, bool is_bias, Penalties own) {
    if (is_bias)
        return add(logit, float_at(after(p.bias_values, row, 4L * p.bias_stride), tally - 1));
    logit = repeated(logit, own.repetition);
    const uint count = tally & ~SIGN;
    if (count == 0) return logit;
    const bool is_exact =
        bitCount(count) == 1 && is_tame(own.frequency) && is_tame(own.presence); // the product
    RARELY
    if (is_exact) return add(logit, -(float(count) * own.frequency + own.presence));
    return add(logit, -exact_fma(float(count), own.frequency, own.presence));
}

// Few tokens have a tally, so a thread goes through just those.
void apply_tallies(bool is_bias, Penalties own) {
    barrier();
    uint touched = 0;
    UNROLL
    for (uint i = 0; i < GROUP; i++) touched |= uint(slots[i * THREADS + thread()] != 0) << i;
    touched &= allowed;
    for (; touched != 0; touched &= touched - 1) {
        const uint which = findLSB(touched);
        float logit = 0;
        UNROLL
        for (uint i = 0; i < GROUP; i++) logit = mix(logit, element_of(F32, x, i), i == which);
        logit = adjusted(logit, slots[which * THREADS + thread()], is_bias, own);
        UNROLL
        for (uint i = 0; i < GROUP; i++)
            x[i / 4][i % 4] = mix(x[i / 4][i % 4], BITS(logit), i == which);
    }
}

// Two neighbours write both their groups together, so that each store fills 32 bytes.
void write_adjusted(uint64_t to, uint group) {
    const bool is_odd = has(group, 1);
    const uint first = (group & ~1) * GROUP;
    const uvec4 low = subgroupShuffleXor(is_odd ? x[0] : x[1], 1),
                high = subgroupShuffleXor(is_odd ? x[2] : x[3], 1);
    const uvec4 own[VECTORS] = {is_odd ? low : x[0], is_odd ? high : x[2], is_odd ? x[1] : low,
                                is_odd ? x[3] : high};
    UNROLL
    for (uint i = 0; i < VECTORS; i++) {
        if (first + i / 2 * GROUP < vocab)
            store_vector(to + 4 * first + (2 * i + group % 2) * VECTOR_BYTES, own[i]);
    }
}

void main() {
    row = outer(), vocab = field(p.vocab, 0, COUNT_BITS);
    const uint group = inner() * THREADS + thread(), first = group * GROUP;
    const uint64_t logits = after(p.logits, row, int64_t(p.stride) * BYTES);
    if (p.bias_count > 0) fetch_biased(thread());
    if (p.capacity > 0) fetch_ids(thread());
    uvec4 v[VECTORS];
    v[0] = load_logits(logits, int(first), int(vocab)),
    v[1] = load_logits(logits, int(first + PER_VECTOR), int(vocab));
    if (TYPE == F32)
        v[2] = load_logits(logits, int(first + 8), int(vocab)),
        v[3] = load_logits(logits, int(first + 12), int(vocab));
    UNROLL
    for (uint i = 0; i < GROUP; i++) x[i / 4][i % 4] = BITS(element_of(TYPE, v, i));
    allowed = ~0U;
    if (p.mask != 0 && first < vocab)
        allowed = int_at(after(p.mask, row, 4L * p.mask_stride), first / 32) >> first % 32;
    const Penalties own =
        Penalties(FLOAT(setting(p.repetition, has(p.vocab, PER_ROW_REPETITION), row)),
                  FLOAT(setting(p.frequency, has(p.vocab, PER_ROW_FREQUENCY), row)),
                  FLOAT(setting(p.presence, has(p.vocab, PER_ROW_PRESENCE), row)),
                  p.history_lengths != 0 ? int_at(p.history_lengths, row) : int(p.capacity),
                  p.prompt_lengths != 0 ? int_at(p.prompt_lengths, row) : 0);
    const float inverse =
        inverse_of(FLOAT(setting(p.temperature, has(p.vocab, PER_ROW_TEMPERATURE), row)));
    const bool is_valid = own.count >= 0 && are_penalties(own.repetition, own.frequency,
                                                          own.presence, own.prompt_length);
    uint key;
    vec4 raw = summarize(F32, x, 1, false, key);
    if (!is_valid) raw.y = NAN;

    if (p.bias_count > 0) clear_slots(), tally_biases(), apply_tallies(true, own);
    if (p.capacity > 0 && is_valid) clear_slots(), tally_history(own), apply_tallies(false, own);
    UNROLL
    for (uint i = 0; i < GROUP; i++)
        x[i / 4][i % 4] = mix(MASK_BITS, x[i / 4][i % 4], has(allowed, 1 << i));

    const vec4 tile = summarize(F32, x, inverse, true, key);
    const uint64_t summary = after(p.summaries, row, adjusted_bytes(vocab, LANES));
    if (4 * group < tiles_offset(4 * vocab)) store_word(summary + 4 * group, key);
    if (lane() == 0 && first < vocab) {
        const uint at = group / LANES * VECTOR_BYTES;
        store_vector(summary + tiles_offset(4 * vocab) + at, BITS(tile));
        store_vector(summary + summary_bytes(4 * vocab, LANES) + at, BITS(raw));
    }
    write_adjusted(summary + adjusted_offset(vocab, LANES), group);
}
