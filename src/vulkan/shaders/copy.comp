// Copies any bytes, or zeroes them. A thread takes whole vectors of the destination.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "base.glsl"

#include "../params/copy.h"

PARAMS(copy_params);

void main() {
    const uint64_t start = p.to & ~15UL, end = p.to + p.bytes, distance = p.from - p.to;
    const bool moves_vectors = p.from == 0 || distance % VECTOR_BYTES == 0;
    for (uint i = 0; i < COPY_VECTORS; i++) {
        const uint64_t to = after(start, outer(), THREADS * COPY_VECTORS * VECTOR_BYTES) +
                            (i * THREADS + thread()) * VECTOR_BYTES;
        if (moves_vectors && to >= p.to && to + VECTOR_BYTES <= end) {
            store_vector(to, p.from == 0 ? uvec4(0) : load_vector(to + distance));
        } else {
            for (uint64_t at = max(to, p.to); at < min(to + VECTOR_BYTES, end); at++)
                store_byte(at, p.from == 0 ? 0 : load_byte(at + distance));
        }
    }
}
