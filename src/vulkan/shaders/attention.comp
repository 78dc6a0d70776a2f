// Attention over one part of what a query sees, for up to QUERIES heads that share a KV head. It goes
// a tile of positions at a time, in three steps:
//
//   scores   ROW_LANES threads share four keys, and each multiplies its octets of them by the queries
//   weights  a warp for each query takes the tile's scores into the running softmax
//   values   a thread keeps one octet of each query's sum, for a slice of the positions
//
// The stages each do a part of that. attention_finish.comp joins the parts.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "base.glsl"

#include "../params/attention.h"
#include "floats.glsl"
#include "octets.glsl"
#include "teams.glsl"

#include "q8_0.glsl"

CONSTANT(0) uint TYPE = F16;
CONSTANT(1) uint STAGE = FUSED;
CONSTANT(2) uint QUERIES = 4;
CONSTANT(3) uint ROW_LANES = 8;
PARAMS(attention_params);
#include "queries.glsl"

const uint TILE = THREADS / ROW_LANES * THREAD_POSITIONS, MAX_OCTETS = 72;
const uint IN_FLIGHT = TYPE == F32 || TYPE == ANY_FLOATS ? 4 : 8; // octets of a thread
const uint QUADS = (QUERIES + 3) / 4;

// The queries, octet by octet with a gap that spreads the banks. At the end, the sums of the slices.
const uint QUERY_VECTORS = (2 * QUERIES + 1) * (ROW_LANES == 4 ? 8 : MAX_OCTETS);
shared vec4 vectors[QUERY_VECTORS > 4 * THREADS ? QUERY_VECTORS : 4 * THREADS];

// A tile uses one half of each, so that the next can be written while it is still read.
shared uint64_t key_rows[TILE], value_rows[2][TILE]; // 0 for a position that is not seen
shared vec4 weights[2][QUADS * TILE];                // scores at first
shared float tops[QUERIES], totals[QUERIES], shrinks[QUERIES];

Query query;
uint kv_head, first_head, heads; // the last: how many of QUERIES there are
uint key_octets, value_octets;

uint cache_type() { return TYPE == ANY_FLOATS ? field(p.options, CACHE_TYPE_FIELD) : TYPE; }

Raw fetch_cached(uint64_t row, uint octet, bool is_wanted) {
    Raw raw = Raw(uvec4(0), uvec4(0));
    if (row == 0 || !is_wanted) return raw;
    if (TYPE == ANY_FLOATS) return fetch(cache_type(), row + 8 * octet * bytes_of(cache_type()), 8);
    if (TYPE == Q8_0) {
        const Quarter q = load_quarter(row, octet);
        raw.low.xyz = uvec3(q.codes, q.scale);
        return raw;
    }
    raw.low = load_vector(row + 8 * octet * bytes_of(TYPE));
    if (TYPE == F32) raw.high = load_vector(row + (32 * octet + VECTOR_BYTES));
    return raw;
}

Octet decode_cached(Raw raw) {
    if (TYPE != Q8_0) return decode(cache_type(), raw);
    const uvec2 codes = raw.low.xy ^ 0x80808080U;
    return times(Octet(bytes_to_floats(codes.x, 128), bytes_to_floats(codes.y, 128)), from_half(raw.low.z));
}

uint64_t row_at(uint64_t side, uint page, int page_stride, uint slot, int slot_stride, int head_stride) {
    const int64_t offset = int64_t(int(page)) * page_stride + int64_t(int(slot)) * slot_stride + int64_t(int(kv_head)) * head_stride;
    return side + offset * (TYPE == Q8_0 ? 1 : bytes_of(cache_type()));
}

void find_rows(uint first, uint end, uint side) {
    if (thread() >= TILE) return;
    const uint position = first + thread();
    uint page = query.sequence, slot = position;
    bool is_seen = position >= query.first && position < end;
    if (has(p.options, IS_RING)) slot %= p.capacity;
    if (p.page_table != 0 && is_seen) {
        const uint entry = slot / p.page_slots;
        page = int_at(after(p.page_table, query.sequence, 4L * p.page_table_stride), entry);
        slot -= entry * p.page_slots, is_seen = page < p.pages;
    }
    key_rows[thread()] = is_seen ? row_at(p.keys, page, p.key_page_stride, slot, p.key_slot_stride, p.key_head_stride) : 0;
    value_rows[side][thread()] = is_seen ? row_at(p.values, page, p.value_page_stride, slot, p.value_slot_stride, p.value_head_stride) : 0;
}

uint64_t head_of(uint64_t array, int stride, int head_stride, uint head, uint bytes) {
    return array + (int64_t(int(query.row)) * stride + int64_t(int(first_head + head)) * head_stride) * bytes;
}

void load_queries() {
    const uint type = field(p.options, Q_TYPE_FIELD);
    for (uint i = thread(); i < QUERIES * key_octets; i += THREADS) {
        const uint head = i / key_octets, octet = i % key_octets;
        const uint64_t row = head_of(p.q, p.q_stride, p.q_head_stride, head, bytes_of(type));
        const Octet q = decode(type, fetch_at(type, row, octet, head < heads ? 8 * key_octets : 0));
        vectors[octet * (2 * QUERIES + 1) + 2 * head] = q.low, vectors[octet * (2 * QUERIES + 1) + 2 * head + 1] = q.high;
    }
}

// softcap * tanh(score / softcap), by its series where the exponential's form would cancel.
float capped(float score) {
    const float t = score * divide(1, p.softcap), z = t * t, small = exp_or_nan(-2 * abs(t));
    if (abs(t) < 0.25) return fma(fma(fma(fma(z, 62.0 / 2835, -17.0 / 315), z, 2.0 / 15), z, -1.0 / 3) * z, score, score);
    return (t < 0 ? -p.softcap : p.softcap) * ((1 - small) / (1 + small));
}

// Two lanes each keep one of two sums, and get the other's share of it.
float trade_half(float a, float b, uint distance) {
    const bool keeps_b = has(lane(), distance);
    return (keeps_b ? b : a) + trade(keeps_b ? a : b, distance);
}

void score_tile(uint first, uint side) {
    const uint member = thread() % ROW_LANES, base = thread() / ROW_LANES * THREAD_POSITIONS;
    const uint OCTETS = IN_FLIGHT / THREAD_POSITIONS;
    float dots[THREAD_POSITIONS][QUERIES];
    UNROLL for (uint i = 0; i < THREAD_POSITIONS; i++) {
        UNROLL for (uint q = 0; q < QUERIES; q++) dots[i][q] = 0;
    }
    for (uint start = member; start < key_octets; start += OCTETS * ROW_LANES) {
        Raw raw[OCTETS][THREAD_POSITIONS];
        UNROLL for (uint i = 0; i < THREAD_POSITIONS; i++) {
            UNROLL for (uint o = 0; o < OCTETS; o++) {
                const uint octet = start + o * ROW_LANES;
                raw[o][i] = fetch_cached(key_rows[base + i], octet, octet < key_octets);
            }
        }
        UNROLL for (uint o = 0; o < OCTETS; o++) {
            const uint octet = start + o * ROW_LANES;
            if (octet >= key_octets) continue;
            UNROLL for (uint h = 0; h < 2; h++) {
                vec4 keys[THREAD_POSITIONS];
                UNROLL for (uint i = 0; i < THREAD_POSITIONS; i++) {
                    const Octet key = decode_cached(raw[o][i]);
                    keys[i] = h == 0 ? key.low : key.high;
                }
                UNROLL for (uint q = 0; q < QUERIES; q++) {
                    const vec4 by = vectors[octet * (2 * QUERIES + 1) + 2 * q + h];
                    UNROLL for (uint i = 0; i < THREAD_POSITIONS; i++) {
                        UNROLL for (uint e = 0; e < 4; e++) dots[i][q] = fma(keys[i][e], by[e], dots[i][q]);
                    }
                }
            }
        }
    }
    const uint own = base + member % THREAD_POSITIONS;
    const bool is_seen = key_rows[own] != 0;
    UNROLL for (uint q = 0; q < QUERIES; q++) {
        float score = trade_half(trade_half(dots[0][q], dots[1][q], 1), trade_half(dots[2][q], dots[3][q], 1), 2);
        UNROLL for (uint distance = THREAD_POSITIONS; distance < ROW_LANES; distance *= 2) score += trade(score, distance);
        score *= p.scale;
        RARELY if (p.softcap > 0) score = capped(score);
        if (!is_seen) score = MASKED;
        if (member >= THREAD_POSITIONS) continue;
        if (STAGE == FUSED)
            weights[side][q / 4 * TILE + own][q % 4] = score;
        else if (q < heads && first + own < p.capacity)
            set_float(head_of(p.values, p.value_page_stride, p.value_head_stride, q, 4), first + own, score);
    }
}

void weigh_tile(uint side) {
    for (uint q = warp(); q < QUERIES; q += WARPS) {
        const uint first = q / 4 * TILE + lane();
        float scores[TILE / LANES];
        uint key = key_of(tops[q]);
        UNROLL for (uint i = 0; i < TILE / LANES; i++) {
            key = max(key, key_of(scores[i] = weights[side][first + i * LANES][q % 4]));
        }
        const float top = value_of(warp_max(key)), against = is_masked(top) ? 0 : top;
        const float shrink = exp_or_nan(tops[q] - against);
        float sum = 0;
        UNROLL for (uint i = 0; i < TILE / LANES; i++) {
            const float weight = exp_or_nan(scores[i] - against);
            weights[side][first + i * LANES][q % 4] = weight, sum += weight;
        }
        sum = warp_sum(sum);
        if (lane() == 0) tops[q] = top, totals[q] = fma(totals[q], shrink, sum), shrinks[q] = shrink;
    }
}

void load_probabilities(uint first, uint end, uint side) {
    for (uint i = thread(); i < QUERIES * TILE; i += THREADS) {
        const uint q = i / TILE, position = first + i % TILE;
        const bool is_seen = q < heads && position < end;
        weights[side][q / 4 * TILE + i % TILE][q % 4] =
            is_seen ? float_at(head_of(p.q, p.q_stride, p.q_head_stride, q, 4), position) : 0;
    }
}

Octet sums[QUERIES];
Raw values[IN_FLIGHT];
uint slices, own_slice, own_octet; // a thread past the last slice has none

void fetch_values(uint start, uint side) {
    UNROLL for (uint i = 0; i < IN_FLIGHT; i++) {
        const uint at = start + i * slices;
        values[i] = fetch_cached(value_rows[side][at % TILE], own_octet, at < TILE);
    }
}

// The first values are already on their way.
void add_values(uint side) {
    UNROLL for (uint q = 0; q < QUERIES && STAGE == FUSED; q++) sums[q] = times(sums[q], shrinks[q]);
    for (uint start = own_slice; start < TILE;) {
        UNROLL for (uint i = 0; i < IN_FLIGHT; i++) {
            const uint at = start + i * slices;
            if (at >= TILE) continue;
            const Octet value = decode_cached(values[i]);
            UNROLL for (uint quad = 0; quad < QUADS; quad++) {
                const vec4 by = weights[side][quad * TILE + at];
                UNROLL for (uint q = 4 * quad; q < min(4 * quad + 4, QUERIES); q++) sums[q] = add_product(sums[q], value, by[q % 4]);
            }
        }
        start += IN_FLIGHT * slices;
        if (start < TILE) fetch_values(start, side);
    }
}

void write_part(uint64_t first, uint head_bytes) {
    const uint ROUND = QUERIES > 1 ? 2 : 1;
    UNROLL for (uint start = 0; start < QUERIES; start += ROUND) {
        barrier();
        UNROLL for (uint q = 0; q < ROUND; q++) {
            vectors[2 * q * THREADS + thread()] = sums[start + q].low;
            vectors[(2 * q + 1) * THREADS + thread()] = sums[start + q].high;
        }
        barrier();
        for (uint i = thread(); i < 2 * ROUND * value_octets; i += THREADS) {
            const uint plane = i / value_octets, octet = i % value_octets, q = start + plane / 2;
            vec4 sum = vec4(0);
            for (uint slice = 0; slice < slices; slice++) sum += vectors[plane * THREADS + slice * value_octets + octet];
            if (q < heads) store_vector(after(first, q, head_bytes) + (1 + 2 * octet + plane % 2) * VECTOR_BYTES, BITS(sum));
        }
    }
    if (thread() < heads) store_pair(after(first, thread(), head_bytes), BITS(vec2(tops[thread()], totals[thread()])));
}

void main() {
    const uint group = field(p.shape, GROUP_FIELD), passes = ceil_div(group, QUERIES);
    const uint kv_heads = gl_NumWorkGroups.x / passes;
    kv_head = inner() / passes;
    const uint first_of_group = inner() % passes * QUERIES;
    first_head = kv_head * group + first_of_group, heads = min(group - first_of_group, QUERIES);
    key_octets = field(p.shape, KEY_OCTETS_FIELD), value_octets = field(p.shape, VALUE_OCTETS_FIELD);
    const uint parts = STAGE == SCORES ? ceil_div(p.capacity, TILE) : room_for_parts(TILE, kv_heads);
    const uint number = outer() / parts, part = outer() % parts;
    if (!find_query(number, query)) return;

    if (STAGE == SCORES) {
        load_queries(), find_rows(part * TILE, query.end, 0);
        barrier();
        score_tile(part * TILE, 0);
        return;
    }
    const uint span = query.end - query.first, length = part_tiles(ceil_div(span, TILE), kv_heads) * TILE;
    if (part * length >= span) return;
    const uint start = query.first + part * length, end = min(start + length, query.end);
    slices = min(THREADS / value_octets, TILE), own_octet = thread() % value_octets;
    own_slice = thread() / value_octets < slices ? thread() / value_octets : TILE;
    UNROLL for (uint q = 0; q < QUERIES; q++) sums[q] = splat(0);
    if (thread() < QUERIES) tops[thread()] = STAGE == FUSED ? MASKED : 0, totals[thread()] = 0;
    find_rows(start, end, 0);
    if (STAGE == FUSED) load_queries();
    barrier();

    for (uint first = start, side = 0; first < end; first += TILE, side ^= 1) {
        if (STAGE == FUSED) score_tile(first, side);
        fetch_values(own_slice, side);
        if (STAGE == APPLY) load_probabilities(first, end, side);
        barrier();
        if (first + TILE < end) find_rows(first + TILE, end, side ^ 1);
        if (STAGE == FUSED) weigh_tile(side);
        barrier();
        add_values(side);
    }
    const uint bytes = part_bytes(8 * value_octets);
    write_part(after(after(p.parts, number * kv_heads * group + first_head, parts * bytes), part, bytes), parts * bytes);
}
