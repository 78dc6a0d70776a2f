// Packed weights times up to TOKENS tokens.
//
// A team takes a strip. Its threads each take ROWS rows of one slice: every SLICES-th unit. So
// each load of activations serves several rows, and each decoded weight several tokens. A row's sum
// is its slices' in order, whatever TOKENS is. With a gate, every second team takes that.
#version 460
#extension GL_GOOGLE_include_directive : require
#ifdef WITH_DOT_PRODUCT
#extension GL_EXT_spirv_intrinsics : require
#endif
#include "base.glsl"

#include "../params/weights.h"
#include "floats.glsl"

#include "exact.glsl"
#include "octets.glsl"
#include "teams.glsl"

#include "q8_0.glsl"

#include "packed.glsl"

CONSTANT(4) bool IS_QUANTIZED = true;
CONSTANT(5) uint TOKENS = 1;
CONSTANT(6) uint SLICES = 16;
CONSTANT(7) uint SHARED_VECTORS = 256;
PARAMS(matvec_params);
#include "activations.glsl"

const uint ROWS = THREAD_ROWS, TEAM = SLICES * ROW_LANES, TEAMS = THREADS / TEAM;

// The activations are all here, or those of one unit for each slice.
const bool IS_STAGED = (FORM & STAGES_X) != 0;
const uint ROUND_VECTORS = SLICES * TOKENS * UNIT_VECTORS;
shared uvec4 staged[SHARED_VECTORS];

void put_vector(uint index, uvec4 value) { staged[index] = value; }
void put_pair(uint index, uint which, uvec2 value) {
    staged[index][2 * which] = value.x, staged[index][2 * which + 1] = value.y;
}

float sums[TOKENS][ROWS];

uint staged_index(uint unit, uint token, uint vector) {
    return vector_index(IS_STAGED ? unit : unit % SLICES, 0, 0) + vector_index(0, token, vector);
}

uvec4 activations(uint unit, uint token, uint vector) {
    return staged[staged_index(unit, token, vector)];
}

uvec4 next_round[(ROUND_VECTORS + THREADS - 1) / THREADS];

void fetch_round(uint first_unit, uint units) {
    const uint end = vector_index(ceil_div(units, SIDE_BY_SIDE) * SIDE_BY_SIDE, 0, 0);
    const uint first = vector_index(first_unit, 0, 0) + thread();
    const uint64_t from = after(prepared_block(inner()), first, VECTOR_BYTES);
    UNROLL
    for (uint i = 0; i < ROUND_VECTORS; i += THREADS) {
        if (i + thread() < ROUND_VECTORS && first + i < end)
            next_round[i / THREADS] = load_vector(from + i * VECTOR_BYTES);
    }
}

void stage_round() {
    barrier();
    UNROLL
    for (uint i = 0; i < ROUND_VECTORS; i += THREADS) {
        if (i + thread() < ROUND_VECTORS) staged[i + thread()] = next_round[i / THREADS];
    }
    barrier();
}

#ifdef WITH_DOT_PRODUCT
// OpSDot on packed bytes, which older compilers have no name for.
// clang-format off
spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [6019, 6018], id = 4450)
int signed_dot(uint a, uint b, spirv_literal int format);
// clang-format on
int add_dot(int sum, uint a, uint b) { return sum + signed_dot(a, b, 0); }
#else
int add_dot(int sum, uint a, uint b) {
    UNROLL
    for (int at = 0; at < 32; at += 8)
        sum += bitfieldExtract(int(a), at, 8) * bitfieldExtract(int(b), at, 8);
    return sum;
}
#endif

void add_group(Unit w[ROWS], uint unit, uint group, uint token) {
    const uint last = staged_index(unit, token, 4);
    const uvec2 about = uvec2(staged[last][2 * group], staged[last][2 * group + 1]);
    const uvec4 x[2] = {activations(unit, token, 2 * group),
                        activations(unit, token, 2 * group + 1)};
    const float x_scale = FLOAT(about.x);
    const ivec2 x_sums = ivec2(bitfieldExtract(int(about.y), 0, 16), int(about.y) >> 16);
    UNROLL
    for (uint row = 0; row < ROWS; row++) {
        const Scales s = scales_of(w[row], 0);
        ivec2 dots = -int(ZERO) * (HAS_HALVES ? x_sums : ivec2(x_sums.x + x_sums.y, 0));
        UNROLL
        for (uint quad = 0; quad < 8; quad++) {
            const uint h = HAS_HALVES ? quad / 4 : 0;
            dots[h] = add_dot(dots[h], codes_of(w[row], quad), x[quad / 4][quad % 4]);
        }
        const float total = float(dots.x * s.factors.x + dots.y * s.factors.y);
        sums[token][row] = fma(total * x_scale, s.scale, sums[token][row]);
        const float level =
            float(x_sums.x * s.min_factors.x + x_sums.y * s.min_factors.y) * x_scale;
        if (HAS_MINIMUM) sums[token][row] = fma(level, -s.minimum, sums[token][row]);
    }
}

// A count that a compiler cannot see keeps it from unrolling, and so from loading all the
// activations ahead, which takes so many registers that few threads fit.
uint steps(uint count) { return TOKENS == 1 && !IS_SOFTWARE ? count : count + p.zero; }

void add_quantized(Unit w[ROWS], uint unit) {
    for (uint group = 0; group < steps(2); group++) {
        UNROLL
        for (uint token = 0; token < TOKENS; token++) {
            // Two sums for each group need more registers still, and this branch saves them.
            RARELY
            if (!HAS_HALVES || token < 2 || inner() * TOKENS + (token & ~1) < p.tokens)
                add_group(w, unit, group, token);
        }
        UNROLL
        for (uint row = 0; row < ROWS; row++)
            drop_sixteen(w[row], false), drop_sixteen(w[row], true);
    }
}

// 16 weights of each row.
void add_sixteen(Unit w[ROWS], uint unit, uint first) {
    vec4 weights[ROWS][4];
    UNROLL
    for (uint i = 0; i < 4 * ROWS; i++) weights[i / 4][i % 4] = weights_of(w[i / 4], i % 4);
    UNROLL
    for (uint token = 0; token < TOKENS; token++) {
        UNROLL
        for (uint quad = 0; quad < 4; quad++) {
            const vec4 x = FLOAT(activations(unit, token, first + quad));
            UNROLL
            for (uint i = 0; i < 4 * ROWS; i++) {
                sums[token][i % ROWS] =
                    fma(weights[i % ROWS][quad][i / ROWS], x[i / ROWS], sums[token][i % ROWS]);
            }
        }
    }
}

void add_floats(Unit w[ROWS], uint unit) {
    for (uint step = 0; step < steps(UNIT / 16); step++) {
        add_sixteen(w, unit, 4 * step);
        UNROLL
        for (uint row = 0; row < ROWS; row++) drop_sixteen(w[row], step % 2 == 1);
    }
}

// (1 + tanh(u)) / 2 is the sigmoid of 2u.
float open_gate(float g) {
    const bool is_silu = p.gate_function == 0;
    return g * sigmoid(is_silu ? g : 1.59576912 * fma(0.044715 * g * g, g, g));
}

// A row's sums for one token follow each other, with a gap that spreads the banks.
const uint SUM_VECTORS = SLICES / 4 + 1;
uint sums_index(uint token, uint team, uint row) {
    return ((token * TEAMS + team) * STRIP_ROWS + row) * SUM_VECTORS;
}

float row_sum(uint first, float factor) {
    vec4 sum = FLOAT(staged[first]);
    UNROLL
    for (uint i = 1; i < SLICES / 4; i++) sum += FLOAT(staged[first + i]);
    const float total = (sum.x + sum.y) + (sum.z + sum.w);
    return IS_QUANTIZED ? total : exact_multiply(total, factor);
}

// Threads take one output each.
void write_outputs(uint gate_shift, float staged_factor) {
    const uint shift = findMSB(TEAMS * STRIP_ROWS) - gate_shift;
    ROLLED
    for (uint i = thread(); i < TOKENS << shift; i += THREADS) {
        const uint own = i & (1 << shift) - 1, row = (outer() << shift) + own,
                   token = inner() * TOKENS + (i >> shift);
        if (row >= p.rows || token >= p.tokens) return;
        const uint first = sums_index(i >> shift, own / STRIP_ROWS << gate_shift, own % STRIP_ROWS),
                   bytes = bytes_of(p.y_type);
        const float factor =
            IS_QUANTIZED || IS_STAGED ? staged_factor : float_at(p.prepared, token);
        float y = row_sum(first, factor);
        RARELY
        if (p.bias != 0) y += float_at(p.bias, row);
        RARELY
        if (p.gate != 0) {
            const float g = row_sum(first + sums_index(0, 1, 0), factor);
            y *= open_gate(p.gate_bias != 0 ? g + float_at(p.gate_bias, row) : g);
        }
        RARELY
        if (p.residual != 0)
            y += load_float(p.y_type,
                            after(after(p.residual, token, p.residual_stride), row, bytes));
        store_float(p.y_type, after(after(p.y, token, p.y_stride), row, bytes), y);
    }
}

void main() {
    const uint gate_shift = uint(p.gate != 0), team = outer() * TEAMS + thread() / TEAM;
    const uint row = thread() % ROW_LANES, slice = thread() % TEAM / ROW_LANES,
               units = ceil_div(p.width, UNIT);
    const uint64_t strip = strip_at(has(team, gate_shift) ? p.gate : p.matrix,
                                    min(team >> gate_shift, (p.rows - 1) / STRIP_ROWS), units);

    // A thread's next weights are always on their way, the first while the activations are
    // prepared.
    Unit w[ROWS], ahead[ROWS];
    UNROLL
    for (uint i = 0; i < ROWS; i++)
        ahead[i] = fetch_unit(strip, units, min(slice, units - 1), row + i * ROW_LANES);
    float factor = 1;
    if (IS_STAGED) {
        if (IS_QUANTIZED)
            prepare_quantized(p.x, 0, 0, padded_octets());
        else
            factor = prepare_floats(p.x, 0);
        barrier();
    } else {
        fetch_round(0, units);
    }
    UNROLL
    for (uint token = 0; token < TOKENS; token++) {
        UNROLL
        for (uint i = 0; i < ROWS; i++) sums[token][i] = 0;
    }

    ROLLED
    for (uint first = 0; first < units; first += SLICES) {
        const uint unit = first + slice;
        if (!IS_STAGED) stage_round(), fetch_round(first + SLICES, units);
        UNROLL
        for (uint i = 0; i < ROWS; i++) {
            w[i] = ahead[i];
            if (unit + SLICES < units)
                ahead[i] = fetch_unit(strip, units, unit + SLICES, row + i * ROW_LANES);
        }
        if (unit < units && IS_QUANTIZED) add_quantized(w, unit);
        if (unit < units && !IS_QUANTIZED) add_floats(w, unit);
    }

    barrier();
    UNROLL
    for (uint token = 0; token < TOKENS; token++) {
        UNROLL
        for (uint i = 0; i < ROWS; i++) {
            staged[sums_index(token, thread() / TEAM, row + i * ROW_LANES) + slice / 4][slice % 4] =
                BITS(sums[token][i]);
        }
    }
    barrier();
    write_outputs(gate_shift, factor);
}
