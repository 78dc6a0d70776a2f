// The weighted sum of a token's experts. A thread takes eight columns.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "base.glsl"

#include "../params/rows.h"
#include "floats.glsl"
#include "octets.glsl"

CONSTANT(0) uint TYPE = F32; // of the experts' outputs
PARAMS(combine_params);

const uint SLOTS_IN_FLIGHT = 8;

uint64_t row_of(uint64_t array, int stride, uint bytes) { return after(array, outer(), int64_t(stride) * bytes); }

bool counts(uint slot) {
    if (slot >= p.k || p.indices == 0) return slot < p.k;
    const bool is_wide = p.has_wide_indices != 0;
    return uint64_t(id_at(row_of(p.indices, p.indices_stride, is_wide ? 8 : 4), is_wide, slot)) - p.first_expert < p.experts;
}

void main() {
    const uint at = inner() * THREADS + thread();
    if (8 * at >= p.width) return;
    const uint64_t outputs = row_of(p.outputs, p.outputs_stride, bytes_of(TYPE));
    Octet y = splat(0);
    for (uint first = 0; first < p.k; first += SLOTS_IN_FLIGHT) {
        Raw raw[SLOTS_IN_FLIGHT];
        float weights[SLOTS_IN_FLIGHT];
        UNROLL for (uint i = 0; i < SLOTS_IN_FLIGHT; i++) {
            const bool is_there = first + i < p.k;
            raw[i] = fetch_at(TYPE, after(outputs, first + i, p.slot_bytes), at, is_there ? p.width : 0);
            weights[i] = is_there ? float_at(row_of(p.weights, p.weights_stride, 4), first + i) : 0;
        }
        UNROLL for (uint i = 0; i < SLOTS_IN_FLIGHT; i++) {
            if (counts(first + i)) y = add_product(y, decode(TYPE, raw[i]), weights[i]);
        }
    }
    if (p.shared_output != 0) {
        const uint64_t row = row_of(p.shared_output, p.shared_stride, bytes_of(p.shared_type));
        const uint64_t gate = row_of(p.shared_gate, p.shared_gate_stride, bytes_of(p.shared_gate_type));
        y = add_product(y, decode(p.shared_type, fetch_at(p.shared_type, row, at, p.width)),
                        p.shared_gate != 0 ? sigmoid(load_float(p.shared_gate_type, gate)) : 1);
    }
    const uint bytes = bytes_of(p.y_type);
    if (p.residual != 0)
        y = plus(y, decode(p.y_type, fetch_at(p.y_type, row_of(p.residual, p.residual_stride, bytes), at, p.width)));
    store_at(p.y_type, row_of(p.y, p.y_stride, bytes), at, p.width, encode(p.y_type, y));
}
