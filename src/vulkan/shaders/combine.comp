// The weighted sum of a token's experts. A thread takes eight columns.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "base.glsl"

#include "../params/rows.h"
#include "floats.glsl"
#include "octets.glsl"

PARAMS(combine_params);

#define X_TYPE field(OPTIONS, X_TYPE_FIELD)
#define Y_TYPE field(OPTIONS, Y_TYPE_FIELD)
#define SHARED_TYPE field(OPTIONS, SHARED_TYPE_FIELD)
#define GATE_TYPE field(OPTIONS, GATE_TYPE_FIELD)
#define K field(OPTIONS, K_FIELD)

const uint SLOTS_IN_FLIGHT = 8;

uint64_t row_of(uint64_t array, int stride, uint bytes) {
    return after(array, outer(), int64_t(stride) * bytes);
}

bool counts(uint slot) {
    if (slot >= K || !has(OPTIONS, HAS_INDICES)) return slot < K;
    const bool is_wide = has(OPTIONS, WIDE_INDICES);
    return uint64_t(id_at(row_of(p.indices, p.indices_stride, is_wide ? 8 : 4), is_wide, slot)) -
               p.first_expert <
           p.experts;
}

void main() {
    const uint at = inner() * THREADS + thread();
    if (8 * at >= p.width) return;
    const uint64_t outputs = row_of(p.outputs, p.outputs_stride, bytes_of(X_TYPE));
    Octet y = splat(0);
    for (uint first = 0; first < K; first += SLOTS_IN_FLIGHT) {
        Raw raw[SLOTS_IN_FLIGHT];
        float weights[SLOTS_IN_FLIGHT];
        UNROLL
        for (uint i = 0; i < SLOTS_IN_FLIGHT; i++) {
            const bool is_there = first + i < K;
            raw[i] = fetch_at(X_TYPE, after(outputs, first + i, p.slot_bytes), at,
                              is_there ? p.width : 0);
            weights[i] = is_there ? float_at(row_of(p.weights, p.weights_stride, 4), first + i) : 0;
        }
        UNROLL
        for (uint i = 0; i < SLOTS_IN_FLIGHT; i++) {
            if (counts(first + i)) y = add_product(y, decode(X_TYPE, raw[i]), weights[i]);
        }
    }
    if (p.shared_output != 0) {
        const uint64_t row = row_of(p.shared_output, p.shared_stride, bytes_of(SHARED_TYPE));
        const uint64_t gate = row_of(p.shared_gate, p.shared_gate_stride, bytes_of(GATE_TYPE));
        y = add_product(y, decode(SHARED_TYPE, fetch_at(SHARED_TYPE, row, at, p.width)),
                        p.shared_gate != 0 ? sigmoid(load_float(GATE_TYPE, gate)) : 1);
    }
    const uint bytes = bytes_of(Y_TYPE);
    if (p.residual != 0)
        y = plus(y, decode(Y_TYPE, fetch_at(Y_TYPE, row_of(p.residual, p.residual_stride, bytes),
                                            at, p.width)));
    store_at(Y_TYPE, row_of(p.y, p.y_stride, bytes), at, p.width, encode(Y_TYPE, y));
}
