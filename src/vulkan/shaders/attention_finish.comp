// Joins the parts that attention.comp left. A workgroup takes 32 columns of one query, and its
// threads each four of those for a slice of the parts.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "base.glsl"

#include "../params/attention.h"
#include "floats.glsl"
#include "teams.glsl"

PARAMS(finish_params);
#include "queries.glsl"

const uint VECTORS = FINISH_COLUMNS / 4, SLICES = THREADS / VECTORS, IN_FLIGHT = 4;

// Each warp's share, relative to its own greatest score.
shared vec4 sums[WARPS][VECTORS];
shared vec2 states[WARPS];

float against(float top) { return mix(top, 0.0, is_masked(top)); }

void main() {
    const uint number = agreed(outer() / p.heads), head = outer() - number * p.heads;
    Query query;
    if (!find_query(number, query)) return;
    const uint tiles = (query.end - query.first + (1 << p.tile_shift) - 1) >> p.tile_shift;
    const uint each = agreed(part_tiles(tiles, p.kv_heads)), bytes = part_bytes(p.dim);
    const uint64_t first = after(p.parts, outer(), p.room * bytes);
    const float sink = p.sinks != 0 ? float_at(p.sinks, head) : MASKED;
    const uint column = min(inner() * FINISH_COLUMNS + thread() % VECTORS * 4, p.dim - 4);

    vec4 sum = vec4(0);
    float top = MASKED, total = 0;
    ROLLED
    for (uint start = 0; start * each < tiles; start += IN_FLIGHT * SLICES) {
        vec2 state[IN_FLIGHT];
        vec4 own[IN_FLIGHT];
        UNROLL
        for (uint i = 0; i < IN_FLIGHT; i++) {
            const uint part = start + i * SLICES + thread() / VECTORS;
            state[i] = vec2(MASKED, 0), own[i] = vec4(0);
            if (part * each < tiles) {
                state[i] = FLOAT(load_pair(first + part * bytes));
                own[i] = FLOAT(load_vector(first + (part * bytes + VECTOR_BYTES + 4 * column)));
            }
        }
        const float earlier = top;
        UNROLL
        for (uint i = 0; i < IN_FLIGHT; i++) top = max(top, state[i].x);
        top = value_of(warp_max(key_of(top)));
        const float shrink = exp_or_nan(earlier - against(top));
        sum *= shrink, total *= shrink;
        UNROLL
        for (uint i = 0; i < IN_FLIGHT; i++) {
            const float weight = exp_or_nan(state[i].x - against(top));
            sum = fma(own[i], vec4(weight), sum), total = fma(state[i].y, weight, total);
        }
    }
    if (LANES > 8) sum += subgroupShuffleXor(sum, 8), total += trade(total, 8);
    if (LANES > 16) sum += subgroupShuffleXor(sum, 16), total += trade(total, 16);
    if (lane() < VECTORS) sums[warp()][lane()] = sum;
    if (lane() == 0) states[warp()] = vec2(top, total);
    barrier();

    const uint own = inner() * FINISH_COLUMNS + thread();
    if (thread() >= FINISH_COLUMNS || own >= p.dim) return;
    top = sink;
    UNROLL
    for (uint i = 0; i < WARPS; i++) top = max(top, states[i].x);
    float result = 0;
    total = exp_or_nan(sink - against(top));
    UNROLL
    for (uint i = 0; i < WARPS; i++) {
        const float weight = exp_or_nan(states[i].x - against(top));
        result = fma(sums[i][thread() / 4][thread() % 4], weight, result),
        total = fma(states[i].y, weight, total);
    }
    if (p.normalizes != 0) result = mix(result * inverse_of_sum(total), 0.0, magnitude(total) == 0);
    const int64_t at =
        int64_t(int(query.row)) * p.to_stride + int64_t(int(head)) * p.to_head_stride + own;
    store_float(p.to_type, p.to + at * bytes_of(p.to_type), result);
    if (own == 0 && p.lse != 0)
        set_float(after(p.lse, query.row, 4L * p.lse_stride), head, log_sum_exp(top, total));
}
