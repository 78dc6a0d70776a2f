// Attention over one part of what a query sees, for up to QUERIES heads that share a KV head. It
// goes a tile of positions at a time, in three steps:
//
//   scores   ROW_LANES threads share four keys, and each multiplies its octets by the queries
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
CONSTANT(2) uint QUERIES = 4; // 1, 2 or 4
CONSTANT(3) uint ROW_LANES = 8;
CONSTANT(4) uint KV_HEADS = 0; // or 0, to take them from the grid
PARAMS(attention_params);
#include "queries.glsl"

#define KEY_OCTETS field(OPTIONS, KEY_OCTETS_FIELD)
#define VALUE_OCTETS field(OPTIONS, VALUE_OCTETS_FIELD)
#define GROUP field(OPTIONS, GROUP_FIELD)
#define SLICES min(THREADS / VALUE_OCTETS, TILE)

const uint TILE = THREADS / ROW_LANES * THREAD_POSITIONS, MAX_OCTETS = 72;
const uint IN_FLIGHT = TYPE == F32 || TYPE == ANY_FLOATS ? 4 : 8; // octets of a thread

// The queries, octet by octet with a gap that spreads the banks. At the end, the sums of the
// slices.
const uint ROUND = QUERIES > 1 ? 2 : 1;
const uint QUERY_VECTORS = (2 * QUERIES + 1) * (FORM != 0 ? FORM & 127 : MAX_OCTETS);
shared vec4 vectors[QUERY_VECTORS > 4 * THREADS ? QUERY_VECTORS : 4 * THREADS];

// A tile uses one half of each, so that the next can be written while it is still read.
shared uint64_t key_rows[TILE], value_rows[2][TILE]; // zeros() for a position that is not seen
shared vec4 weights[2][TILE];                        // of each query; its scores at first
shared float tops[QUERIES], totals[QUERIES], shrinks[QUERIES];

Query query;
uint kv_head, first_head, heads; // the last: how many of QUERIES there are

uint cache_type() { return TYPE == ANY_FLOATS ? field(OPTIONS, CACHE_TYPE_FIELD) : TYPE; }

uint64_t zeros() { return p.parts - ZEROS_BYTES; }

Raw fetch_cached(uint64_t row, uint octet) {
    Raw raw = Raw(uvec4(0), uvec4(0));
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

// Two codes at a time become the f16 of 1152 more. Both products are exact, and so is their
// difference.
vec4 scaled_codes(uint codes, float scale) {
    const vec2 even = unpackHalf2x16(codes & 0x00ff00ff ^ 0x64806480),
               odd = unpackHalf2x16(codes >> 8 & 0x00ff00ff ^ 0x64806480);
    return fma(vec4(even.x, odd.x, even.y, odd.y), vec4(scale), vec4(-1152 * scale));
}

Octet decode_cached(Raw raw) {
    if (TYPE != Q8_0) return decode(cache_type(), raw);
    const float scale = from_half(raw.low.z);
    return Octet(scaled_codes(raw.low.x, scale), scaled_codes(raw.low.y, scale));
}

uint64_t row_at(uint64_t side, uint page, int page_stride, uint slot, int slot_stride,
                int head_stride) {
    const int64_t offset = int64_t(int(page)) * page_stride + int64_t(int(slot)) * slot_stride +
                           int64_t(int(kv_head)) * head_stride;
    return side + offset * (TYPE == Q8_0 ? 1 : bytes_of(cache_type()));
}

void find_rows(uint first, uint end, uint side) {
    if (thread() >= TILE) return;
    const uint position = first + thread();
    uint page = query.sequence, slot = position;
    bool is_seen = position >= query.first && position < end;
    RARELY
    if (has(p.call, IS_RING)) slot %= p.capacity;
    if (p.page_table != 0 && is_seen) {
        const uint entry = slot / p.page_slots;
        page = int_at(after(p.page_table, query.sequence, 4L * p.page_table_stride), entry);
        slot -= entry * p.page_slots, is_seen = page < p.pages;
    }
    key_rows[thread()] = is_seen ? row_at(p.keys, page, p.keys_page_stride, slot,
                                          p.keys_slot_stride, p.keys_head_stride)
                                 : zeros();
    value_rows[side][thread()] = is_seen ? row_at(p.values, page, p.values_page_stride, slot,
                                                  p.values_slot_stride, p.values_head_stride)
                                         : zeros();
}

uint64_t head_of(uint64_t array, int stride, int head_stride, uint head, uint bytes) {
    return array +
           (int64_t(int(query.row)) * stride + int64_t(int(first_head + head)) * head_stride) *
               bytes;
}

void load_queries() {
    const uint type = field(OPTIONS, Q_TYPE_FIELD);
    ROLLED
    for (uint i = thread(); i < QUERIES * KEY_OCTETS; i += THREADS) {
        const uint head = i / KEY_OCTETS, octet = i % KEY_OCTETS;
        const uint64_t row = head_of(p.q, p.q_stride, p.q_head_stride, head, bytes_of(type));
        const Octet q = decode(type, fetch_at(type, row, octet, head < heads ? 8 * KEY_OCTETS : 0));
        vectors[octet * (2 * QUERIES + 1) + 2 * head] = q.low,
                                                vectors[octet * (2 * QUERIES + 1) + 2 * head + 1] =
                                                    q.high;
    }
}

// softcap * tanh(score / softcap), by its series where the exponential's form would cancel.
float capped(float score) {
    const float t = score * reciprocal(p.softcap), z = t * t, small = exp_or_nan(-2 * abs(t));
    if (abs(t) < 0.25)
        return fma(fma(fma(fma(z, 62.0 / 2835, -17.0 / 315), z, 2.0 / 15), z, -1.0 / 3) * z, score,
                   score);
    return (t < 0 ? -p.softcap : p.softcap) * ((1 - small) * reciprocal(1 + small));
}

// Two lanes each keep one of two sums, and get the other's share of it.
float trade_half(float a, float b, uint distance) {
    const bool keeps_b = has(lane(), distance);
    return mix(a, b, keeps_b) + trade(mix(b, a, keeps_b), distance);
}

float dots[THREAD_POSITIONS][QUERIES];

void add_dots(Raw raw[THREAD_POSITIONS], uint octet) {
    UNROLL
    for (uint h = 0; h < 2; h++) {
        vec4 keys[THREAD_POSITIONS];
        UNROLL
        for (uint i = 0; i < THREAD_POSITIONS; i++) {
            const Octet key = decode_cached(raw[i]);
            keys[i] = h == 0 ? key.low : key.high;
        }
        UNROLL
        for (uint q = 0; q < QUERIES; q++) {
            const vec4 by = vectors[octet * (2 * QUERIES + 1) + 2 * q + h];
            UNROLL
            for (uint i = 0; i < THREAD_POSITIONS; i++) {
                UNROLL
                for (uint e = 0; e < 4; e++) dots[i][q] = fma(keys[i][e], by[e], dots[i][q]);
            }
        }
    }
}

// Of the one among four positions that this lane ends up with.
float score_of(uint q) {
    if (q >= QUERIES) return 0;
    float score =
        trade_half(trade_half(dots[0][q], dots[1][q], 1), trade_half(dots[2][q], dots[3][q], 1), 2);
    if (ROW_LANES > 4) score += trade(score, 4);
    if (ROW_LANES > 8) score += trade(score, 8);
    return has(OPTIONS, HAS_SOFTCAP) ? capped(score * p.scale) : score * p.scale;
}

void score_tile(uint first, uint side) {
    const uint member = thread() % ROW_LANES, base = thread() / ROW_LANES * THREAD_POSITIONS;
    const uint OCTETS = IN_FLIGHT / THREAD_POSITIONS;
    UNROLL
    for (uint i = 0; i < THREAD_POSITIONS; i++) {
        UNROLL
        for (uint q = 0; q < QUERIES; q++) dots[i][q] = 0;
    }
    const bool is_even = KEY_OCTETS % (OCTETS * ROW_LANES) == 0;
    ROLLED
    for (uint start = 0; start < KEY_OCTETS; start += OCTETS * ROW_LANES) {
        Raw raw[OCTETS][THREAD_POSITIONS];
        UNROLL
        for (uint i = 0; i < THREAD_POSITIONS; i++) {
            UNROLL
            for (uint o = 0; o < OCTETS; o++) {
                const uint octet = start + o * ROW_LANES + member;
                raw[o][i] =
                    fetch_cached(key_rows[base + i], is_even ? octet : min(octet, KEY_OCTETS - 1));
            }
        }
        UNROLL
        for (uint o = 0; o < OCTETS; o++) {
            const uint octet = start + o * ROW_LANES + member;
            if (is_even || octet < KEY_OCTETS) add_dots(raw[o], octet);
        }
    }
    const uint own = base + member % THREAD_POSITIONS;
    const vec4 scores = mix(vec4(MASKED), vec4(score_of(0), score_of(1), score_of(2), score_of(3)),
                            bvec4(key_rows[own] != zeros()));
    if (member >= THREAD_POSITIONS) return;
    if (STAGE == FUSED) weights[side][own] = scores;
    UNROLL
    for (uint q = 0; q < QUERIES; q++) {
        if (STAGE == SCORES && q < heads && first + own < p.capacity)
            set_float(head_of(p.values, p.values_page_stride, p.values_head_stride, q, 4),
                      first + own, scores[q]);
    }
}

// A warp takes a query. Where the warps are more, the others repeat that work and keep nothing,
// since shuffles under a branch cost more.
void weigh_tile(uint side) {
    const uint q = warp() % QUERIES, first = lane();
    float scores[TILE / LANES], own_top = tops[q];
    const float earlier_top = own_top;
    UNROLL
    for (uint i = 0; i < TILE / LANES; i++)
        own_top = max(own_top, scores[i] = weights[side][first + i * LANES][q]);
    const float top = value_of(warp_max(key_of(own_top))), against = mix(top, 0.0, is_masked(top));
    float sum = 0;
    UNROLL
    for (uint i = 0; i < TILE / LANES; i++) sum += scores[i] = exp_or_nan(scores[i] - against);
    sum = warp_sum(sum);
    if (warp() >= QUERIES) return;
    UNROLL
    for (uint i = 0; i < TILE / LANES; i++) weights[side][first + i * LANES][q] = scores[i];
    const float shrink = exp_or_nan(earlier_top - against);
    if (lane() == 0) tops[q] = top, totals[q] = fma(totals[q], shrink, sum), shrinks[q] = shrink;
}

void load_probabilities(uint first, uint end, uint side) {
    UNROLL
    for (uint start = 0; start < QUERIES * TILE; start += THREADS) {
        const uint i = (start + thread()) % (QUERIES * TILE);
        const uint q = i / TILE, position = first + i % TILE;
        const bool is_seen = q < heads && position < end;
        weights[side][i % TILE][q] =
            is_seen ? float_at(head_of(p.q, p.q_stride, p.q_head_stride, q, 4), position) : 0;
    }
}

Octet sums[QUERIES];
Raw values[IN_FLIGHT];
uint own_slice, own_octet;

// Whether a thread has a position `step` times the slices on from its first. Those of a thread past
// the last slice go unused.
bool has_position(uint step) {
    return THREADS % VALUE_OCTETS == 0 && TILE % SLICES == 0 ? step < TILE / SLICES
                                                             : own_slice + step * SLICES < TILE;
}

void fetch_values(uint first_step, uint side) {
    UNROLL
    for (uint i = 0; i < IN_FLIGHT; i++) {
        if (has_position(first_step + i))
            values[i] =
                fetch_cached(value_rows[side][own_slice + (first_step + i) * SLICES], own_octet);
    }
}

void add_value(Octet value, uint at, uint side) {
    const vec4 by = weights[side][at];
    UNROLL
    for (uint q = 0; q < QUERIES; q++) sums[q] = add_product(sums[q], value, by[q]);
}

void add_fetched(uint first_step, uint side) {
    UNROLL
    for (uint i = 0; i < IN_FLIGHT; i++) {
        if (has_position(first_step + i))
            add_value(decode_cached(values[i]), own_slice + (first_step + i) * SLICES, side);
    }
}

// The first values are already on their way.
void add_values(uint side) {
    UNROLL
    for (uint q = 0; q < QUERIES; q++) {
        if (STAGE == FUSED) sums[q] = times(sums[q], shrinks[q]);
    }
    add_fetched(0, side);
    if (IN_FLIGHT * SLICES >= TILE) return;
    ROLLED
    for (uint step = IN_FLIGHT; step * SLICES < TILE; step += IN_FLIGHT)
        fetch_values(step, side), add_fetched(step, side);
}

// Through shared memory, two queries at a time. Each round moves the next two to the front.
void write_part(uint64_t first, uint head_bytes) {
    ROLLED
    for (uint start = 0; start < heads; start += ROUND) {
        if (start > 0) barrier();
        UNROLL
        for (uint q = 0; q < QUERIES; q++) {
            if (q < ROUND)
                vectors[2 * q * THREADS + thread()] = sums[q].low,
                                          vectors[(2 * q + 1) * THREADS + thread()] = sums[q].high;
            sums[q] = sums[(q + ROUND) % QUERIES];
        }
        barrier();
        ROLLED
        for (uint i = thread(); i < 2 * ROUND * VALUE_OCTETS; i += THREADS) {
            const uint plane = i / VALUE_OCTETS, octet = i % VALUE_OCTETS, q = start + plane / 2;
            vec4 sum = vec4(0);
            for (uint slice = 0; slice < SLICES; slice++)
                sum += vectors[plane * THREADS + slice * VALUE_OCTETS + octet];
            if (q < heads)
                store_vector(after(first, q, head_bytes) +
                                 (1 + 2 * octet + plane % 2) * VECTOR_BYTES,
                             BITS(sum));
        }
    }
    if (thread() < heads)
        store_pair(after(first, thread(), head_bytes),
                   BITS(vec2(tops[thread()], totals[thread()])));
}

void main() {
    const uint group = GROUP, passes = ceil_div(group, QUERIES);
    const uint kv_heads = KV_HEADS != 0 ? KV_HEADS : gl_NumWorkGroups.x / passes;
    kv_head = inner() / passes;
    const uint first_of_group = inner() % passes * QUERIES;
    first_head = kv_head * group + first_of_group, heads = min(group - first_of_group, QUERIES);
    const uint parts = STAGE == SCORES
                           ? ceil_div(p.capacity, TILE)
                           : most_parts(ceil_div(min(p.window, p.capacity), TILE), kv_heads);
    const uint number = agreed(outer() / parts), part = agreed(outer() - number * parts);
    if (!find_query(number, query)) return;

    if (STAGE == SCORES) {
        load_queries(), find_rows(part * TILE, query.end, 0);
        barrier();
        score_tile(part * TILE, 0);
        return;
    }
    const uint span = query.end - query.first,
               length = agreed(part_tiles(ceil_div(span, TILE), kv_heads) * TILE);
    if (part * length >= span) return;
    const uint start = query.first + part * length, end = min(start + length, query.end);
    own_octet = thread() % VALUE_OCTETS, own_slice = thread() / VALUE_OCTETS % SLICES;
    UNROLL
    for (uint q = 0; q < QUERIES; q++) sums[q] = splat(0);
    if (thread() < QUERIES) tops[thread()] = STAGE == FUSED ? MASKED : 0, totals[thread()] = 0;
    find_rows(start, end, 0);
    if (STAGE == FUSED) load_queries();
    barrier();

    ROLLED
    for (uint first = start, side = 0; first < end; first += TILE, side ^= 1) {
        if (STAGE == FUSED) score_tile(first, side);
        fetch_values(0, side);
        if (STAGE == APPLY) load_probabilities(first, end, side);
        barrier();
        if (first + TILE < end) find_rows(first + TILE, end, side ^ 1);
        if (STAGE == FUSED) weigh_tile(side);
        barrier();
        add_values(side);
    }
    const uint bytes = part_bytes(8 * VALUE_OCTETS);
    write_part(
        after(after(p.parts, number * kv_heads * group + first_head, parts * bytes), part, bytes),
        parts * bytes);
}
