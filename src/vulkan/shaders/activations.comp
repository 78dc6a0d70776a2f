// Prepares a pass's activations in the workspace, where they do not fit a product's shared memory.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "base.glsl"

#include "../params/weights.h"
#include "floats.glsl"
#include "octets.glsl"
#include "teams.glsl"

#include "q8_0.glsl"

CONSTANT(0) bool IS_QUANTIZED = true;
CONSTANT(1) uint UNIT = 64;
CONSTANT(2) uint TOKENS = 1;
PARAMS(matvec_params);
#include "activations.glsl"

uint64_t block;

void put_vector(uint index, uvec4 value) { store_vector(after(block, index, VECTOR_BYTES), value); }
void put_pair(uint index, uint which, uvec2 value) {
    store_pair(after(block, index, VECTOR_BYTES) + 8 * which, value);
}

void main() {
    const uint token = outer();
    const uint64_t x = after(p.x, token, p.x_stride);
    block = prepared_block(token / TOKENS);
    if (IS_QUANTIZED) {
        prepare_quantized(x, token % TOKENS, inner() * THREADS,
                          min((inner() + 1) * THREADS, padded_octets()));
        return;
    }
    const float factor = prepare_floats(x, token % TOKENS);
    if (thread() == 0) set_float(p.prepared, token, factor);
}
