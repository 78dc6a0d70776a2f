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
CONSTANT(3) uint TEAM = 256;
PARAMS(softmax_params);

uvec4 held[VECTORS];
int first; // the index of the thread's first element, which may lie before the row

int index_of(uint vector) { return first + int(vector * TEAM * PER_VECTOR); }

struct Totals {
    float top, sum;
};

// Adding COARSE to a weight leaves its 22 high bits after the point as an integer in the mantissa,
// and adding FINE to the rest leaves the next 23.
const float COARSE = 2, FINE = 3.0 / (1 << 23);

uint64_t sum_weights(Scale scale, bool lifts) {
    uint coarse = 0, fine = 0;
    UNROLL
    for (uint v = 0; v < VECTORS; v++) {
        UNROLL
        for (uint i = 0; i < PER_VECTOR; i++) {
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
    UNROLL
    for (uint v = 0; v < VECTORS; v++) {
        UNROLL
        for (uint i = 0; i < PER_VECTOR; i++) note(seen, element(held[v], i));
    }
    const uint key = team_max(is_broken(seen) ? BROKEN_KEY : top_key(seen), TEAM);
    const Scale scale = scale_of(value_of(key), inverse_temperature);
    uint64_t sum;
    RARELY
    if (scale.lifts)
        sum = sum_weights(scale, true);
    else
        sum = sum_weights(scale, false);
    sum = team_sum(sum, TEAM);
    return key == BROKEN_KEY ? Totals(0, NAN)
                             : Totals(value_of(key), float(sum) * power_of_two(-45));
}

Totals join(uint64_t totals, uint count, float inverse_temperature) {
    uint key = MASK_KEY;
    for (uint i = thread() % TEAM; i < count; i += TEAM)
        key = max(key, key_of(float_at(totals, 2 * i)));
    const float top = value_of(team_max(key, TEAM));
    const Scale scale = scale_of(top, inverse_temperature);
    float sum = 0;
    for (uint i = thread() % TEAM; i < count; i += TEAM) {
        const vec2 tile = FLOAT(load_pair(totals + 8 * i));
        sum += tile.y * weight_of(scale, tile.x);
    }
    return Totals(top, team_sum(sum, TEAM));
}

void store(uint64_t row, int index, int width, uvec4 v) {
    const uint64_t address = row + int64_t(index) * BYTES;
    if (index >= 0 && index + int(PER_VECTOR) <= width) {
        store_vector(address, v);
        return;
    }
    ROLLED
    for (int i = 0; i < min(width - index, int(PER_VECTOR)); i++, v = shift_in(TYPE, v, 0)) {
        if (index + i >= 0) store_bits(TYPE, address + i * BYTES, v.x);
    }
}

// bf16 has f32's subnormals, which a GPU may flush. So its probabilities are made 2^32 too large,
// and are lowered by their bits. The sum doubles a normal one, and aligns a subnormal's digits.
float normalized(Scale scale, float x, float inverse_sum) {
    if (TYPE != BF16) return weight(scale, x) * inverse_sum;
    const float lifted = exp2(fma(x - scale.top, scale.factor_in_bits, 32)) * inverse_sum;
    return FLOAT(BITS(lifted + max(lifted, power_of_two(32 - 126))) - (33 << 23));
}

// A probability is no NaN, and too inexact for a tie to mean anything.
uint narrow_results(vec2 y, bool as_log) {
    if (TYPE != BF16 || as_log) return narrow(TYPE, y);
    const uvec2 rounded = BITS(y) + 0x8000;
    return rounded.x >> 16 | (rounded.y & 0xffff0000U);
}

void write_usual(uint64_t row, int width, Scale scale, float sum, bool as_log) {
    const float divisor = as_log ? log_of_sum(sum) : reciprocal(sum);
    UNROLL
    for (uint v = 0; v < VECTORS; v++) {
        float y[8];
        UNROLL
        for (uint i = 0; i < PER_VECTOR; i++) {
            // An XOR with a zero that the compiler cannot see keeps it from holding on to the
            // unpacked elements, which would not fit the registers.
            const float x = element(held[v] ^ 2 * p.zero, i);
            y[i] = as_log ? exponent(scale, x) - divisor : normalized(scale, x, divisor);
        }
        uvec4 bits;
        UNROLL
        for (uint w = 0; w < 4; w++) {
            bits[w] =
                TYPE == F32 ? BITS(y[w]) : narrow_results(vec2(y[2 * w], y[2 * w + 1]), as_log);
        }
        store(row, index_of(v), width, bits);
    }
}

// For a row that is broken, all masked or lifted. It is read again, an element at a time.
void write_unusual(uint64_t from, uint64_t to, int length, int width, Scale scale, float sum) {
    for (uint i = thread() % TEAM; i < width; i += TEAM) {
        float y = p.as_log != 0 ? MASKED : 0;
        if (i < length) {
            const float x = load_float(TYPE, after(from, i, BYTES));
            y = p.as_log == 0 && scale.lifts && !is_nan(sum)
                    ? normalized(scale, lift(x), reciprocal(sum))
                    : probability(scale, sum, x, p.as_log != 0);
        }
        store_float(TYPE, after(to, i, BYTES), y);
    }
}

// The team's row or tile. A team past the last row has no width.
uint64_t from, to;
int width, length;

void load_tile(uint row, uint tile, bool is_there) {
    const uint start = tile * p.tile_width;
    from = after(after(p.from, row, p.from_stride), start, BYTES),
    to = after(after(p.to, row, p.to_stride), start, BYTES);
    length = width = is_there ? int(min(p.tile_width, p.width - start)) : 0;
    if (p.lengths != 0) length = clamp(max(int_at(p.lengths, row), 0) - int(start), 0, width);
    first = int(thread() % TEAM * PER_VECTOR - uint(to) % VECTOR_BYTES / BYTES);
    UNROLL
    for (uint v = 0; v < VECTORS; v++) held[v] = load_logits(from, index_of(v), length);
}

void write_tile(Totals whole, float temperature) {
    const Scale scale = scale_of(whole.top, inverse_of(temperature));
    if (!is_temperature(temperature)) whole.sum = NAN;
    if (is_nan(whole.sum) || whole.sum == 0 || scale.lifts)
        write_unusual(from, to, length, width, scale, whole.sum);
    else if (p.as_log != 0)
        write_usual(to, width, scale, whole.sum, true);
    else
        write_usual(to, width, scale, whole.sum, false);
}

float temperature_of(uint row) {
    return FLOAT(setting(p.temperature, p.has_temperatures != 0, row));
}

void main() {
    const uint unit =
        STAGE == SOFTMAX_WHOLE ? outer() * (THREADS / TEAM) + thread() / TEAM : outer();
    if (STAGE == SOFTMAX_WHOLE) {
        const uint row = min(unit, p.units - 1);
        load_tile(row, 0, unit < p.units);
        const float temperature = temperature_of(row);
        write_tile(measure(inverse_of(temperature)), temperature);
        return;
    }
    if (unit >= p.units) return;
    // The tiles that were measured last are the likeliest to be in the cache still.
    const uint number = STAGE == SOFTMAX_NORMALIZE ? p.units - 1 - unit : unit;
    const uint row = STAGE == SOFTMAX_TOTAL ? unit : number / p.tiles,
               tile = STAGE == SOFTMAX_TOTAL ? p.tiles : number - row * p.tiles;
    const uint64_t totals = after(p.totals, row, 8 * (p.tiles + 1));
    if (STAGE != SOFTMAX_TOTAL) load_tile(row, tile, true);
    const float temperature = temperature_of(row);
    const bool is_joined = STAGE == SOFTMAX_NORMALIZE && p.has_total != 0;
    const Totals whole = STAGE == SOFTMAX_MEASURE
                             ? measure(inverse_of(temperature))
                             : join(totals + (is_joined ? 8 * p.tiles : 0), is_joined ? 1 : p.tiles,
                                    inverse_of(temperature));
    if (STAGE == SOFTMAX_NORMALIZE)
        write_tile(whole, temperature);
    else if (thread() == 0)
        store_pair(totals + 8 * tile, BITS(vec2(whole.top, whole.sum)));
}
