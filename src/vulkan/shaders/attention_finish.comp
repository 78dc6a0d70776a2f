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

const uint VECTORS = FINISH_COLUMNS / 4, SLICES = THREADS / VECTORS;

shared vec4 sums[THREADS];
shared float totals[SLICES];

void main() {
    const uint dim = 8 * field(p.shape, VALUE_OCTETS_FIELD), heads = p.kv_heads * field(p.shape, GROUP_FIELD);
    const uint number = outer() / heads, head = outer() % heads;
    Query query;
    if (!find_query(number, query)) return;
    const uint tiles = ceil_div(query.end - query.first, p.tile), parts = ceil_div(tiles, part_tiles(tiles, p.kv_heads));
    const uint bytes = part_bytes(dim);
    const uint64_t first = after(p.parts, outer(), room_for_parts(p.tile, p.kv_heads) * bytes);
    const float sink = p.sinks != 0 ? float_at(p.sinks, head) : MASKED;

    uint key = key_of(sink);
    for (uint part = thread(); part < parts; part += THREADS) key = max(key, key_of(float_at(first + part * bytes, 0)));
    const float top = value_of(team_max(key, THREADS)), against = is_masked(top) ? 0 : top;

    const uint column = inner() * FINISH_COLUMNS + thread() % VECTORS * 4, slice = thread() / VECTORS;
    vec4 sum = vec4(0);
    float total = 0;
    for (uint part = slice; part < parts; part += SLICES) {
        const vec2 state = FLOAT(load_pair(first + part * bytes));
        const vec4 own = FLOAT(load_vector(first + (part * bytes + VECTOR_BYTES + 4 * min(column, dim - 4))));
        const float weight = exp_or_nan(state.x - against);
        sum = fma(own, vec4(weight), sum), total = fma(state.y, weight, total);
    }
    sums[thread()] = sum;
    if (thread() % VECTORS == 0) totals[slice] = total;
    barrier();

    const uint own = inner() * FINISH_COLUMNS + thread();
    if (thread() >= FINISH_COLUMNS || own >= dim) return;
    float result = 0;
    total = exp_or_nan(sink - against);
    UNROLL for (uint i = 0; i < SLICES; i++) result += sums[i * VECTORS + thread() / 4][thread() % 4], total += totals[i];
    if (p.normalizes != 0) result = is_nan(total) ? NAN : total == 0 ? 0 : result * divide(1, total);
    const int64_t at = int64_t(query.row) * p.to_stride + int64_t(head) * p.to_head_stride + own;
    store_float(p.to_type, p.to + at * bytes_of(p.to_type), result);
    if (own == 0 && p.lse != 0)
        set_float(after(p.lse, query.row, 4L * p.lse_stride), head, log_sum_exp(top, total));
}
