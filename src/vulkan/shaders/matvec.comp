// Packed weights times up to TOKENS tokens.
//
// A team takes a strip. Its threads each take ROWS rows of one slice: every 2^slice_shift-th unit. So
// each load of activations serves several rows, and each decoded weight several tokens. A row's sum
// is its slices' in order, whatever ROWS and TOKENS are. With a gate, every second team takes that.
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
CONSTANT(6) bool IS_STAGED = true;
CONSTANT(7) uint ROWS = 2;
PARAMS(matvec_params);
#include "activations.glsl"

const uint ROW_LANES = STRIP_ROWS / ROWS, ROUND_TOKENS = TOKENS < 2 ? TOKENS : 2;

// With one token, a thread has few bytes in flight, and so loads a unit ahead.
const bool LOADS_AHEAD = TOKENS == 1;

shared uvec4 staged[IS_STAGED ? STAGED_VECTORS : 1];
shared float slice_sums[ROUND_TOKENS * ROWS * THREADS];

void put_vector(uint index, uvec4 value) { staged[index] = value; }
void put_pair(uint index, uint which, uvec2 value) { staged[index][2 * which] = value.x, staged[index][2 * which + 1] = value.y; }

uint64_t block;
float sums[TOKENS][ROWS];

uvec4 activations(uint unit, uint token, uint vector) {
    if (IS_STAGED) return staged[vector_index(unit, 0, 0) + vector_index(0, token, vector)];
    return load_vector(after(block, vector_index(unit, 0, 0), VECTOR_BYTES) + vector_index(0, token, vector) * VECTOR_BYTES);
}

#ifdef WITH_DOT_PRODUCT
// OpSDot on packed bytes, which older compilers have no name for.
// clang-format off
spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [6019, 6018], id = 4450)
int signed_dot(uint a, uint b, spirv_literal int format);
// clang-format on
int dot_bytes(uint a, uint b) { return signed_dot(a, b, 0); }
#else
int dot_bytes(uint a, uint b) {
    int sum = 0;
    UNROLL for (int at = 0; at < 32; at += 8) sum += bitfieldExtract(int(a), at, 8) * bitfieldExtract(int(b), at, 8);
    return sum;
}
#endif

void add_quantized(Unit w[ROWS], uint unit) {
    UNROLL for (uint group = 0; group < 2; group++) {
        UNROLL for (uint token = 0; token < TOKENS; token++) {
            const uvec4 about = activations(unit, token, 4);
            const uvec4 x[2] = {activations(unit, token, 2 * group), activations(unit, token, 2 * group + 1)};
            const float x_scale = FLOAT(about[2 * group]);
            const ivec2 x_sums = ivec2(bitfieldExtract(int(about[2 * group + 1]), 0, 16), int(about[2 * group + 1]) >> 16);
            UNROLL for (uint row = 0; row < ROWS; row++) {
                const Scales s = scales_of(w[row], group);
                ivec2 dots = -int(ZERO) * (HAS_HALVES ? x_sums : ivec2(x_sums.x + x_sums.y, 0));
                UNROLL for (uint quad = 0; quad < 8; quad++) {
                    dots[HAS_HALVES ? quad / 4 : 0] += dot_bytes(codes_of(w[row], 8 * group + quad), x[quad / 4][quad % 4]);
                }
                const float total = float(dots.x * s.factors.x + dots.y * s.factors.y);
                sums[token][row] = fma(total * x_scale, s.scale, sums[token][row]);
                const float level = float(x_sums.x * s.min_factors.x + x_sums.y * s.min_factors.y) * x_scale;
                if (HAS_MINIMUM) sums[token][row] = fma(level, -s.minimum, sums[token][row]);
            }
        }
    }
}

void add_floats(Unit w[ROWS], uint unit) {
    UNROLL for (uint quad = 0; quad < UNIT / 4; quad++) {
        vec4 weights[ROWS];
        UNROLL for (uint row = 0; row < ROWS; row++) weights[row] = weights_of(w[row], quad);
        UNROLL for (uint token = 0; token < TOKENS; token++) {
            const vec4 x = FLOAT(activations(unit, token, quad));
            UNROLL for (uint row = 0; row < ROWS; row++) {
                UNROLL for (uint i = 0; i < 4; i++) sums[token][row] = fma(weights[row][i], x[i], sums[token][row]);
            }
        }
    }
}

// (1 + tanh(u)) / 2 is the sigmoid of 2u.
float open_gate(float g) {
    const bool is_silu = p.gate_function == 0;
    return g * sigmoid(is_silu ? g : 1.59576912 * fma(0.044715 * g * g, g, g));
}

uint team_shift, matrices;

float row_sum(uint token_of_round, uint team, uint row, float factor) {
    const uint first = (token_of_round * ROWS + row / ROW_LANES) * THREADS + (team << team_shift) + row % ROW_LANES;
    float sum = 0;
    for (uint slice = 0; slice < 1 << p.slice_shift; slice++) sum += slice_sums[first + slice * ROW_LANES];
    return IS_QUANTIZED ? sum : exact_multiply(sum, factor);
}

// Threads take one output each, from the sums of a round's tokens.
void write_outputs(uint first_token, float staged_factor) {
    const uint strips = (THREADS >> team_shift) / matrices;
    for (uint i = thread(); i < ROUND_TOKENS * strips * STRIP_ROWS; i += THREADS) {
        const uint own = i % (strips * STRIP_ROWS), of_round = i / (strips * STRIP_ROWS);
        const uint row = outer() * strips * STRIP_ROWS + own, token = first_token + of_round;
        if (row >= p.rows || token >= p.tokens) continue;
        const uint team = own / STRIP_ROWS * matrices, bytes = bytes_of(p.y_type);
        const float factor = IS_QUANTIZED || IS_STAGED ? staged_factor : float_at(p.prepared, token);
        const float residual = p.residual != 0 ? load_float(p.y_type, after(after(p.residual, token, p.residual_stride), row, bytes)) : 0;
        float y = 0;
        ROLLED for (uint matrix = 0; matrix < matrices; matrix++) {
            const uint64_t bias = matrix == 0 ? p.bias : p.gate_bias;
            float sum = row_sum(of_round, team + matrix, own % STRIP_ROWS, factor);
            if (bias != 0) sum += float_at(bias, row);
            y = matrix == 0 ? sum : y * open_gate(sum);
        }
        store_float(p.y_type, after(after(p.y, token, p.y_stride), row, bytes), p.residual != 0 ? y + residual : y);
    }
}

void main() {
    team_shift = p.slice_shift + findMSB(ROW_LANES), matrices = p.gate != 0 ? 2 : 1;
    const uint team = team_number(team_shift), row = thread() % ROW_LANES, slices = 1 << p.slice_shift;
    const uint units = ceil_div(p.width, UNIT), last_strip = (p.rows - 1) / STRIP_ROWS;
    const uint64_t strip = strip_at(team % matrices == 1 ? p.gate : p.matrix, min(team / matrices, last_strip), units);
    uint unit = team_member(team_shift) / ROW_LANES;

    // The first weights are on their way while the activations are staged.
    Unit w[ROWS], ahead[ROWS];
    UNROLL for (uint i = 0; i < ROWS && LOADS_AHEAD; i++) {
        ahead[i] = fetch_unit(strip, units, min(unit, units - 1), row + i * ROW_LANES);
    }
    float factor = 1;
    block = prepared_block(inner());
    if (IS_STAGED) {
        if (IS_QUANTIZED)
            prepare_quantized(p.x, 0, 0, padded_octets());
        else
            factor = prepare_floats(p.x, 0);
        barrier();
    }
    UNROLL for (uint token = 0; token < TOKENS; token++) {
        UNROLL for (uint i = 0; i < ROWS; i++) sums[token][i] = 0;
    }

    ROLLED for (; unit < units; unit += slices) {

        UNROLL for (uint i = 0; i < ROWS; i++) {
            if (LOADS_AHEAD) w[i] = ahead[i];
            if (!LOADS_AHEAD)
                w[i] = fetch_unit(strip, units, unit, row + i * ROW_LANES);
            else if (unit + slices < units)
                ahead[i] = fetch_unit(strip, units, unit + slices, row + i * ROW_LANES);
        }
        if (IS_QUANTIZED)
            add_quantized(w, unit);
        else
            add_floats(w, unit);
    }

    ROLLED for (uint first = 0; first < TOKENS; first += ROUND_TOKENS) {
        if (first > 0) barrier();
        UNROLL for (uint token = 0; token < TOKENS; token++) {
            UNROLL for (uint i = 0; i < ROWS; i++) {
                if (token < ROUND_TOKENS) slice_sums[(token * ROWS + i) * THREADS + thread()] = sums[token][i];
                if (token + ROUND_TOKENS < TOKENS) sums[token][i] = sums[(token + ROUND_TOKENS) % TOKENS][i];
            }
        }
        barrier();
        write_outputs(inner() * TOKENS + first, factor);
    }
}
