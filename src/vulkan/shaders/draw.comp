// Sampling's second dispatch: a workgroup draws a row's token from its summary.
//
// Top-k, top-p and min-p each keep a prefix of the tokens in rank order, and the draw ends another.
// So it asks one question up to four times: which is the shortest prefix that reaches this amount?
#version 460
#extension GL_GOOGLE_include_directive : require
#include "base.glsl"

#include "../params/sample.h"
#include "floats.glsl"

#include "exact.glsl"
#include "logits.glsl"
#include "teams.glsl"

const bool WITH_MASS = true;
#include "ranking.glsl"

PARAMS(draw_params);

uint row;

uint own_setting(uint64_t given, uint flag) {
    return agreed(setting(given, has(p.vocab, flag), row));
}

uint64_t wide_setting(uint64_t given, uint flag) {
    return has(p.vocab, flag) ? uint64_t(id_at(given, true, row)) : given;
}

// Philox4x32-10, as core/sampling.h has it.
uint64_t random_bits() {
    uvec2 key = unpackUint2x32(wide_setting(p.seed, PER_ROW_SEED));
    uvec4 w = uvec4(unpackUint2x32(wide_setting(p.offset, PER_ROW_OFFSET)),
                    unpackUint2x32(has(p.vocab, PER_ROW_SEED) ? 0 : p.first_stream + row));
    for (uint step = 0; step < 10; step++, key += uvec2(0x9E3779B9U, 0xBB67AE85U)) {
        uvec2 high, low;
        umulExtended(w.xz, uvec2(0xD2511F53U, 0xCD9E8D57U), high, low);
        w = uvec4(high.y ^ w.y ^ key.x, low.y, high.x ^ w.w ^ key.y, low.x);
    }
    return packUint2x32(w.xy);
}

// Temperature 0 is restated as top-k 1.
struct Filters {
    float temperature, top_p, min_p;
    uint top_k;        // 0 if off
    bool filters_at_1; // top-p and min-p see temperature 1, and the draw another
    bool is_valid;
};

bool is_fraction(float x) { return BITS(x) <= BITS(1.0) || magnitude(x) == 0; }

Filters read_filters() {
    const float temperature = FLOAT(own_setting(p.temperature, PER_ROW_TEMPERATURE));
    const float top_p = FLOAT(own_setting(p.top_p, PER_ROW_TOP_P));
    const float min_p = FLOAT(own_setting(p.min_p, PER_ROW_MIN_P));
    const int top_k = int(own_setting(p.top_k, PER_ROW_TOP_K));
    const bool is_valid = top_k >= 0 && is_fraction(top_p) && is_fraction(min_p) &&
                          (is_temperature(temperature) || magnitude(temperature) == 0);
    if (!is_temperature(temperature)) return Filters(1, 1, 0, 1, false, is_valid);
    const bool weighs = top_p < 1 || magnitude(min_p) != 0;
    return Filters(temperature, top_p, min_p, top_k < field(p.vocab, 0, COUNT_BITS) ? top_k : 0,
                   weighs && has(p.capacity, TEMPERATURE_LAST), is_valid);
}

// The least rank that min-p keeps: that of top + temperature * ln(min_p), rounded up.
uint64_t min_p_cut(Filters filters) {
    if (magnitude(filters.min_p) == 0) return 0;
    if (filters.min_p == 1) return rank_of(key_of(top), LAST_INDEX);
    const Number depth = with_top_at(exact_log(filters.min_p), 63);
    const Number temperature =
        with_top_at(number_of(filters.filters_at_1 ? 1 : filters.temperature), 61);
    const Number below = Number(high_product(depth.digits, temperature.digits),
                                depth.exponent + temperature.exponent + 64, SIGN);
    return rank_of(key_of(to_float(sum_of(number_of(top), below), false)), LAST_INDEX);
}

Amount share_of(uint64_t total, float fraction) {
    return Amount(~0U, max(high_product(total, uint64_t(max(fraction, 0) * power_of_two(64))), 1));
}

// How many tokens the pool holds in order, if those are all that can be kept.
uint sorted_count;

// Raises `low` to the end of the shortest prefix that reaches the goal, and returns that prefix's
// mass. Tokens under `low` are left out.
uint64_t find_prefix(inout uint64_t low, Amount goal) {
    Range range = from_the_top(low);
    uint count = sorted_count;
    if (count > MAX_GATHERED) {
        if (!search(true, range, goal, 128, 0)) return range.above.mass;
        list_groups(range.low); // no later question looks lower
        count = gather(range);
        sort_gathered(count);
    }
    Amount through;
    const uint at = locate(GATHERED, count, low, goal, range.above, through);
    if (at < count) low = agreed(gathered(at));
    return through.mass;
}

// Returns the drawn token's rank. `total` goes in as the mass that top-p sees of the whole row, and
// comes out as that which was drawn from.
uint64_t draw_in_rank_order(Filters filters, Scale filter_scale, Scale draw_scale, uint64_t bits,
                            inout uint64_t total) {
    const bool has_top_k = filters.top_k > 0, has_top_p = filters.top_p < 1;
    const uint64_t least = agreed(min_p_cut(filters));
    mass_scale = filter_scale;
    Range cut = from_the_top(has_top_k && has_top_p ? 0 : least);
    if (has_top_k || has_top_p) {
        const Amount goal =
            has_top_k ? Amount(filters.top_k, ~0UL) : share_of(total, filters.top_p);
        search(false, cut, goal, has_top_k ? 1 : 128, has_top_k ? slack_for(filters.top_k) : 0);
    }
    uint64_t low = cut.low;
    list_groups(low);
    sorted_count = list_count <= MAX_GATHERED ? gather(from_the_top(low)) : ~0U;
    if (sorted_count <= MAX_GATHERED) sort_gathered(sorted_count);

    // Top-k; top-p; the mass of what is left, unless the last answer was that; the draw.
    const bool needs_total =
        filters.filters_at_1 || (!has_top_p && least != 0) || !(has_top_k || has_top_p);
    ROLLED
    for (uint question = 0; question < 4; question++) {
        if (question == 1) low = max(low, least);
        if (question == 2) mass_scale = draw_scale;
        if (question == 0 ? !has_top_k : question == 1 ? !has_top_p : question == 2 && !needs_total)
            continue;
        const Amount goal = question == 0   ? Amount(filters.top_k, ~0UL)
                            : question == 1 ? share_of(total, filters.top_p)
                            : question == 2 ? EVERYTHING
                                            : Amount(~0U, high_product(total, bits) + 1);
        const uint64_t mass = find_prefix(low, goal);
        if (question < 3) total = mass;
    }
    return low;
}

// The tiles' masses say which tile. Its tokens' own masses have a slightly different sum, and a
// point past that takes the last of them.
uint64_t draw_in_index_order(Scale scale, uint64_t bits, uint64_t total) {
    mass_scale = scale;
    const uint64_t point = high_product(total, bits);
    Amount above = NOTHING, through;
    const uint tile = locate(TILE_MASSES, tiles, 0, Amount(~0U, point + 1), above, through),
               first = tile * LANES * GROUP;
    const uint count = min(LANES * GROUP, vocab - first);
    uint64_t own = 0;
    for (uint i = thread(); i < count; i += THREADS) {
        const uint64_t rank =
            rank_of(key_of(load_float(TYPE, logits + (first + i) * BYTES)), first + i);
        pool[i] = unpackUint2x32(rank), own += mass_of(rank);
    }
    own = agreed(team_sum(own, THREADS));
    const Amount goal = Amount(~0U, min(point - above.mass + 1, own));
    above = NOTHING;
    // Tokens that are all too light to have a mass give way to the tile's best.
    if (own == 0) {
        uint index = 0;
        while (logit_of(gathered(index)) < tile_at(own_tiles(), tile).x) index++;
        return gathered(index);
    }
    return gathered(locate(GATHERED, count, 0, goal, above, through));
}

void finish(bool is_valid, uint token, float logprob, int length) {
    set_int(p.tokens, row, int(token));
    if (p.logprobs != 0) set_float(p.logprobs, row, logprob);
    if (p.valid != 0) store_byte(p.valid + row, uint(is_valid));
    if (has(p.capacity, ADVANCE_OFFSETS))
        set_id(p.offset, true, row, id_at(p.offset, true, row) + 1);
    if (!has(p.capacity, APPEND_HISTORY) || !is_valid) return;
    const bool is_wide = has(p.vocab, WIDE_HISTORY);
    set_id(after(p.history, row, (is_wide ? 8L : 4L) * p.history_stride), is_wide,
           length % field(p.capacity, 0, COUNT_BITS), token);
    set_int(p.history_lengths, row, length + 1);
}

void main() {
    row = outer();
    const Filters filters = read_filters();
    const uint64_t bits = agreed(random_bits());
    const int length =
        p.history_lengths != 0 ? int(agreed(uint(int_at(p.history_lengths, row)))) : 0;
    const bool is_adjusted = has(p.capacity, IS_ADJUSTED);
    const uint count = field(p.vocab, 0, COUNT_BITS), raw_type = field(p.vocab, RAW_TYPE_BIT, 2);
    const uint64_t raw = after(p.logits, row, int64_t(p.stride) * bytes_of(raw_type));
    const uint64_t own =
        after(p.summaries, row,
              is_adjusted ? adjusted_bytes(count, LANES) : summary_bytes(count * BYTES, LANES));
    open_row(is_adjusted ? own + adjusted_offset(count, LANES) : raw, own, count);

    const uint64_t raw_tiles = is_adjusted ? own + summary_bytes(4 * count, LANES) : own_tiles();
    bool raw_has_softmax = true;
    const Scale raw_scale =
        scale_of(is_adjusted ? top_of_tiles(raw_tiles, raw_has_softmax) : top, 1);
    const bool wants_raw = p.logprobs != 0 && !has(p.capacity, FILTERED_LOGPROBS);
    const uint64_t raw_total = wants_raw ? mass_of_tiles(raw_tiles, !is_adjusted, raw_scale) : 0;
    const Scale draw_scale = scale_of(top, inverse_of(filters.temperature));
    const Scale filter_scale = filters.filters_at_1 ? scale_of(top, 1) : draw_scale;
    uint64_t total =
        filters.top_k == 0 ? mass_of_tiles(own_tiles(), filters.filters_at_1, filter_scale) : 0;
    if (!filters.is_valid || uint(length) >= 0x7fffffff || !raw_has_softmax || !has_softmax ||
        is_masked(top)) {
        if (thread() == 0) finish(false, 0, NAN, 0);
        return;
    }

    const bool has_filter = filters.top_k > 0 || filters.top_p < 1 || magnitude(filters.min_p) != 0;
    const uint64_t drawn = has_filter
                               ? draw_in_rank_order(filters, filter_scale, draw_scale, bits, total)
                               : draw_in_index_order(draw_scale, bits, total);
    if (thread() != 0) return;
    const uint token = index_of(drawn);
    const float logprob =
        has(p.capacity, FILTERED_LOGPROBS)
            ? probability(draw_scale, to_sum(total), logit_of(drawn), true)
            : probability(raw_scale, to_sum(raw_total),
                          load_float(raw_type, raw + token * bytes_of(raw_type)), true);
    finish(true, token, logprob, length);
}
