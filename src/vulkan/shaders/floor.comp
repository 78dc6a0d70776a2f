// The floor: read or copy bytes, and nothing else.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "base.glsl"

#include "../params/copy.h"

CONSTANT(0) bool COPIES = false;
PARAMS(copy_params);

void main() {
    const uint STEP = THREADS * VECTOR_BYTES;
    const uint64_t first = after(thread() * VECTOR_BYTES, outer(), FLOOR_VECTORS * STEP);
    uvec4 v[FLOOR_VECTORS], folded = uvec4(0);
    UNROLL
    for (uint i = 0; i < FLOOR_VECTORS; i++) {
        v[i] = first + i * STEP < p.bytes ? load_vector(p.from + first + i * STEP) : uvec4(0);
    }
    UNROLL
    for (uint i = 0; i < FLOOR_VECTORS; i++) {
        if (COPIES && first + i * STEP < p.bytes) store_vector(p.to + first + i * STEP, v[i]);
        folded ^= v[i];
    }
    // Never true, as `to` is null. But the compiler cannot know that, and so keeps the loads.
    const uint sum = folded.x ^ folded.y ^ folded.z ^ folded.w;
    if (!COPIES && sum < uint(p.to)) store_word(p.to, sum);
}
