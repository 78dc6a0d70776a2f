// A team holds a row, or a tile of one, in its registers between reading and writing it.
//
// Its vectors follow the output's addresses, so a row at any alignment moves 16 bytes at a time.
// Which thread has which element then depends on the address. The sum does not: it is of integers.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "base.glsl"

#include "../params/softmax.h"
#include "floats.glsl"
#include "logits.glsl"
#include "teams.glsl"

CONSTANT(1) uint VECTORS = 4; // that a thread holds
CONSTANT(2) uint STAGE = SOFTMAX_WHOLE;
PARAMS(softmax_params);

uvec4 held[VECTORS];
uint team;
int first; // the index of the thread's first element, which may lie before the row

int index_of(uint vector) { return first + int(vector * team * PER_VECTOR); }

struct Totals {
    float top, sum;
};

// Adding COARSE to a weight leaves its 22 high bits after the point as an integer in the mantissa,
// and adding FINE to the rest leaves the next 23.
const float COARSE = 2, FINE = 3.0 / (1 << 23);

uint64_t sum_weights(Scale scale, bool lifts) {
    uint coarse = 0, fine = 0;
    UNROLL for (uint v = 0; v < VECTORS; v++) {
        UNROLL for (uint i = 0; i < PER_VECTOR; i++) {
            const float x = element(held[v] ^ p.zero, i), e = weight(scale, lifts ? lift(x) : x);
            const float rounded = e + COARSE;
            coarse += BITS(rounded), fine += BITS(e - (rounded - COARSE) + FINE);
        }
    }
    const uint count = VECTORS * PER_VECTOR;
    return (uint64_t(coarse - count * BITS(COARSE)) << 23) + int(fine - count * BITS(FINE));
}

Totals measure(float inverse_temperature) {
    Extremes seen = NO_EXTREMES;
    UNROLL for (uint v = 0; v < VECTORS; v++) {
        UNROLL for (uint i = 0; i < PER_VECTOR; i++) note(seen, element(held[v], i));
    }
    const uint key = team_max(is_broken(seen) ? BROKEN_KEY : top_key(seen), team);
    const Scale scale = scale_of(value_of(key), inverse_temperature);
    uint64_t sum;
    RARELY if (scale.lifts) sum = sum_weights(scale, true);
    else sum = sum_weights(scale, false);
    sum = team_sum(sum, team);
    return key == BROKEN_KEY ? Totals(0, NAN) : Totals(value_of(key), float(sum) * power_of_two(-45));
}

Totals join(uint64_t totals, uint count, float inverse_temperature) {
    uint key = MASK_KEY;
    for (uint i = thread(); i < count; i += THREADS) key = max(key, key_of(float_at(totals, 2 * i)));
    const float top = value_of(team_max(key, THREADS));
    const Scale scale = scale_of(top, inverse_temperature);
    float sum = 0;
    for (uint i = thread(); i < count; i += THREADS)
        sum += float_at(totals, 2 * i + 1) * weight_of(scale, float_at(totals, 2 * i));
    return Totals(top, team_sum(sum, THREADS));
}

void store(uint64_t row, int index, int width, uvec4 v) {
    const uint64_t address = row + int64_t(index) * BYTES;
    if (index >= 0 && index + int(PER_VECTOR) <= width) {
        store_vector(address, v);
        return;
    }
    if (index >= width) return;
    ROLLED for (int i = 0; i < int(PER_VECTOR); i++, v = shift_in(TYPE, v, 0)) {
        if (index + i >= 0 && index + i < width) store_bits(TYPE, address + i * BYTES, v.x);
    }
}

// bf16 has f32's subnormals, which a GPU may flush. So its probabilities are made 2^32 too large,
// and are lowered by their bits.
float normalized(Scale scale, float x, float inverse_sum) {
    if (TYPE != BF16) return weight(scale, x) * inverse_sum;
    const float lifted = exp2(exponent_in_bits(scale, x) + 32) * inverse_sum, least = power_of_two(32 - 126);
    return FLOAT(lifted < least ? BITS(lifted + least) - BITS(least) : BITS(lifted) - (32 << 23));
}

void write_usual(uint64_t row, int width, Scale scale, float sum, bool as_log) {
    const float divisor = as_log ? log_of_sum(sum) : 1 / sum;
    UNROLL for (uint v = 0; v < VECTORS; v++) {
        float y[8];
        UNROLL for (uint i = 0; i < PER_VECTOR; i++) {
            // An XOR with a zero that the compiler cannot see keeps it from holding on to the
            // unpacked elements, which would not fit the registers.
            const float x = element(held[v] ^ 2 * p.zero, i);
            y[i] = as_log ? exponent(scale, x) - divisor : normalized(scale, x, divisor);
        }
        uvec4 bits;
        UNROLL for (uint w = 0; w < 4; w++) {
            bits[w] = TYPE == F32 ? BITS(y[w]) : narrow(TYPE, vec2(y[2 * w], y[2 * w + 1]));
        }
        store(row, index_of(v), width, bits);
    }
}

// For a row that is broken, all masked or lifted. It is read again, an element at a time.
void write_unusual(uint64_t from, uint64_t to, int length, int width, Scale scale, float sum) {
    for (uint i = team_member(p.team_shift); i < width; i += team) {
        float y = p.as_log != 0 ? MASKED : 0;
        if (i < length) {
            const float x = load_float(TYPE, after(from, i, BYTES));
            y = p.as_log == 0 && scale.lifts && !is_nan(sum) ? normalized(scale, lift(x), 1 / sum)
                                                             : probability(scale, sum, x, p.as_log != 0);
        }
        store_float(TYPE, after(to, i, BYTES), y);
    }
}

void main() {
    team = 1 << p.team_shift;
    uint unit = team_number(p.team_shift);
    const bool is_idle = unit >= p.units;
    if (is_idle && STAGE != SOFTMAX_WHOLE) return;
    // The tiles that were measured last are the likeliest to be in the cache still.
    unit = is_idle ? 0 : STAGE == SOFTMAX_NORMALIZE ? p.units - 1 - unit : unit;
    const bool is_tile = STAGE == SOFTMAX_MEASURE || STAGE == SOFTMAX_NORMALIZE;
    const uint row = is_tile ? unit / p.tiles : unit, tile = is_tile ? unit % p.tiles : 0;
    const uint start = tile * p.tile_width;
    const uint64_t from = after(after(p.from, row, p.from_stride), start, BYTES);
    const uint64_t to = after(after(p.to, row, p.to_stride), start, BYTES);
    const uint64_t totals = after(p.totals, row, 8 * (p.tiles + 1));
    const int width = is_idle ? 0 : int(min(p.tile_width, p.width - start));
    int length = width;
    if (p.lengths != 0) length = clamp(max(int_at(p.lengths, row), 0) - int(start), 0, width);

    first = int(team_member(p.team_shift) * PER_VECTOR - uint(to) % VECTOR_BYTES / BYTES);
    UNROLL for (uint v = 0; v < VECTORS && STAGE != SOFTMAX_TOTAL; v++) {
        held[v] = load_logits(from, index_of(v), length);
    }
    const float temperature = FLOAT(setting(p.temperature, p.has_temperatures != 0, row));
    const float inverse = inverse_of(temperature);
    const bool is_joined = STAGE == SOFTMAX_NORMALIZE && p.has_total != 0;
    Totals whole = STAGE == SOFTMAX_WHOLE || STAGE == SOFTMAX_MEASURE
                       ? measure(inverse)
                       : join(totals + (is_joined ? 8 * p.tiles : 0), is_joined ? 1 : p.tiles, inverse);
    if (!is_temperature(temperature)) whole.sum = NAN;

    if (STAGE == SOFTMAX_MEASURE || STAGE == SOFTMAX_TOTAL) {
        const uint64_t own = totals + 8 * (STAGE == SOFTMAX_TOTAL ? p.tiles : tile);
        if (thread() == 0) store_pair(own, BITS(vec2(whole.top, whole.sum)));
        return;
    }
    const Scale scale = scale_of(whole.top, inverse);
    if (is_nan(whole.sum) || whole.sum == 0 || scale.lifts)
        write_unusual(from, to, length, width, scale, whole.sum);
    else if (p.as_log != 0)
        write_usual(to, width, scale, whole.sum, true);
    else
        write_usual(to, width, scale, whole.sum, false);
}
