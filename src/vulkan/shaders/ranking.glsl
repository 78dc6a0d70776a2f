// One workgroup finds a prefix of a row's tokens in rank order, from the row's summary.
//
// If k groups have a maximum that reaches a cut, then so do k tokens. So a search over the maxima
// gives a cut, and only the groups that reach it are read again. A search is a few rounds of a
// histogram, each over the one bin of the last that holds the goal. That is exact on any input.
//
// The includer defines WITH_MASS as true or false, and with masses brings no row that has NaN.
// All threads call each function together.

// A rank is a key above an inverted index, so no two tokens have the same, and larger is better.
const uint INDEX_BITS = 22, LAST_INDEX = (1 << INDEX_BITS) - 1;
uint64_t rank_of(uint key, uint index) {
    return uint64_t(key) << INDEX_BITS | (LAST_INDEX - index);
}
uint index_of(uint64_t rank) { return LAST_INDEX - (uint(rank) & LAST_INDEX); }
uint key_in(uint64_t rank) { return uint(rank >> INDEX_BITS); }
float logit_of(uint64_t rank) { return value_of(key_in(rank)); }

const uint GROUP = GROUP_BYTES / BYTES, GROUP_VECTORS = GROUP_BYTES / VECTOR_BYTES;
CONSTANT(1) uint MAX_GATHERED = 2048;
const uint MAX_LISTED = MAX_GATHERED / 4 * 7,
           BIN_BITS = THREADS > 512   ? 10
                      : THREADS > 256 ? 9
                                      : 8,
           BINS = 1 << BIN_BITS;

// Keys are like logarithms, so bins that reached down to zero would be coarse. A search begins
// with the best two octaves.
const uint64_t WINDOW = 1UL << (24 + INDEX_BITS);

// The row.
uint64_t logits, summary;
uint vocab, groups, tiles;
float top;
bool has_softmax; // it has no NaN and no +inf

// Masses are integers, so that no order of adding them changes a bit. The best token has 2^41.
Scale mass_scale;
uint64_t to_mass(float weight) { return uint64_t(weight * power_of_two(41)); }
uint64_t mass_of(uint64_t rank) {
    return WITH_MASS ? to_mass(weight_of(mass_scale, logit_of(rank))) : 0;
}

struct Amount {
    uint count;
    uint64_t mass;
};
const Amount NOTHING = Amount(0, 0), EVERYTHING = Amount(~0U, ~0UL);

Amount plus(Amount a, Amount b) {
    return Amount(a.count + b.count, WITH_MASS ? a.mass + b.mass : 0);
}
bool reaches(Amount a, Amount goal) {
    return a.count >= goal.count || (WITH_MASS && a.mass >= goal.mass);
}

// The ranks from `low` to `high`, and how much lies above them.
struct Range {
    uint64_t low, high;
    Amount above;
};

// Gathered ranks, or else a histogram: its counts, and then its masses.
shared uvec2 pool[MAX_GATHERED];
shared uint listed[MAX_LISTED], listed_count, gathered_count;
shared Amount of_warps[WARPS], found_above, found_through;
shared uint found_at;

uint64_t gathered(uint i) { return packUint2x32(pool[i]); }

vec4 tile_at(uint64_t first, uint i) { return FLOAT(load_vector(first + i * VECTOR_BYTES)); }
uint64_t own_tiles() { return summary + tiles_offset(vocab * BYTES); }

shared uvec2 tops_of_warps[WARPS];

float top_of_tiles(uint64_t first, out bool is_whole) {
    uint key = MASK_KEY, broken = 0;
    ROLLED
    for (uint i = thread(); i < tiles; i += THREADS) {
        const vec2 tile = FLOAT(load_pair(first + i * VECTOR_BYTES));
        key = max(key, key_of_number(BITS(tile.x))), broken = max(broken, magnitude(tile.y));
    }
    key = warp_max(key), broken = warp_max(broken);
    if (lane() == 0) tops_of_warps[warp()] = uvec2(key, broken);
    barrier();
    uvec2 all = uvec2(0);
    UNROLL
    for (uint i = 0; i < WARPS; i += LANES) all = max(all, tops_of_warps[(i + lane()) % WARPS]);
    barrier();
    is_whole = agreed(warp_max(all.y)) < INFINITY_BITS;
    return value_of(agreed(warp_max(all.x)));
}

uint64_t mass_of_tile(vec4 tile, bool at_1, Scale scale) {
    return to_mass((at_1 ? tile.z : tile.y) * weight_of(scale, tile.x));
}

uint64_t mass_of_tiles(uint64_t first, bool at_1, Scale scale) {
    uint64_t mass = 0;
    ROLLED
    for (uint i = thread(); i < tiles; i += THREADS)
        mass += mass_of_tile(tile_at(first, i), at_1, scale);
    return agreed(team_sum(mass, THREADS));
}

float to_sum(uint64_t mass) { return float(mass) * power_of_two(-41); }

void open_row(uint64_t row_logits, uint64_t row_summary, uint row_vocab) {
    logits = row_logits, summary = row_summary, vocab = row_vocab;
    groups = groups_of(vocab * BYTES), tiles = tiles_of(vocab * BYTES, LANES);
    top = top_of_tiles(own_tiles(), has_softmax);
}

Range from_the_top(uint64_t low) { return Range(low, rank_of(key_of(top), 0), NOTHING); }

Amount agreed(Amount a) { return Amount(agreed(a.count), WITH_MASS ? agreed(a.mass) : 0); }

void scan_step(inout Amount own, inout Amount before, uint distance) {
    if (distance >= LANES) return;
    const Amount other =
        Amount(trade(own.count, distance), WITH_MASS ? trade(own.mass, distance) : 0);
    if (has(lane(), distance)) before = plus(before, other);
    own = plus(own, other);
}

// What the earlier threads have between them. A barrier must come between two calls.
Amount scan(Amount own) {
    Amount before = NOTHING;
    scan_step(own, before, 1), scan_step(own, before, 2), scan_step(own, before, 4);
    scan_step(own, before, 8), scan_step(own, before, 16);
    if (lane() == 0) of_warps[warp()] = own;
    barrier();
    Amount earlier = NOTHING;
    UNROLL
    for (uint i = 0; i < WARPS; i += LANES) {
        if (i + lane() < warp()) earlier = plus(earlier, of_warps[i + lane()]);
    }
    return plus(before, Amount(warp_sum(earlier.count), WITH_MASS ? warp_sum(earlier.mass) : 0));
}

// What `locate` walks through.
const uint HISTOGRAM = 0, GATHERED = 1, TILE_MASSES = 2;

Amount amount_at(uint items, uint i, uint64_t low) {
    if (items == HISTOGRAM) return Amount(pool[i].x, WITH_MASS ? packUint2x32(pool[BINS + i]) : 0);
    if (items == TILE_MASSES)
        return Amount(0, mass_of_tile(tile_at(own_tiles(), i), false, mass_scale));
    return gathered(i) >= low ? Amount(1, mass_of(gathered(i))) : NOTHING;
}

// The first of `count` items through which the running amount reaches the goal, or else `count`.
// `above` goes in as the amount before all, and comes out as that before the item.
uint locate(uint items, uint count, uint64_t low, Amount goal, inout Amount above,
            out Amount through) {
    const uint each = ceil_div(count, THREADS), first = thread() * each;
    const uint own_count = count % THREADS == 0 ? each : min(count - min(first, count), each);
    Amount own = NOTHING;
    for (uint i = 0; i < own_count; i++) own = plus(own, amount_at(items, first + i, low));
    Amount before = plus(above, scan(own)), after = plus(before, own);
    if (!reaches(before, goal) && reaches(after, goal)) {
        uint at = first;
        while (each > 1 && !reaches(after = plus(before, amount_at(items, at, low)), goal))
            before = after, at++;
        found_at = at, found_above = before, found_through = after;
    } else if (thread() == THREADS - 1 && !reaches(after, goal)) {
        found_at = count, found_above = found_through = after;
    }
    barrier();
    above = agreed(found_above), through = agreed(found_through);
    return agreed(found_at);
}

// What a pass does with each rank in its range.
void tally(uint64_t rank, Range range, uint shift) {
    const uint bin = uint((range.high - rank) >> shift);
    atomicAdd(pool[bin].x, 1);
    if (!WITH_MASS) return;
    uvec2 mass = unpackUint2x32(mass_of(rank));
    mass.y += uint(atomicAdd(pool[BINS + bin].x, mass.x) > ~mass.x);
    if (mass.y != 0) atomicAdd(pool[BINS + bin].y, mass.y);
}

void keep(uint64_t rank) {
    const uint place = atomicAdd(gathered_count, 1);
    if (place < MAX_GATHERED) pool[place] = unpackUint2x32(rank);
}

bool is_within(uint64_t rank, Range range) { return rank - range.low <= range.high - range.low; }

uint max_of(uvec4 keys) { return max(max(keys.x, keys.y), max(keys.z, keys.w)); }

// A run of groups ranks as if its maximum were its last token.
uint64_t rank_of_run(uint key, uint end_group) { return rank_of(key, end_group * GROUP - 1); }

// A goal of few tokens needs only the best of every four groups, or of all that a thread has.
void pass_over_maxima(Range range, uint shift, uint goal) {
    const bool takes_fours = goal <= groups / 12, takes_one = takes_fours && goal <= THREADS / 3;
    uint best = 0, best_end = 4;
    for (uint first = 4 * thread(); first < groups; first += 4 * THREADS) {
        const uvec4 keys = load_vector(summary + 4 * first);
        const uint key = max_of(keys);
        best_end = mix(best_end, first + 4, key > best), best = max(best, key);
        if (takes_one || key < key_in(range.low)) continue;
        UNROLL
        for (uint i = 0; i < 4; i++) {
            const uint64_t rank = rank_of_run(takes_fours ? key : keys[i], first + i + 1);
            if ((i == 3 || !takes_fours) && is_within(rank, range)) tally(rank, range, shift);
        }
    }
    if (takes_one && best > 0 && is_within(rank_of_run(best, best_end), range))
        tally(rank_of_run(best, best_end), range, shift);
}

// Later passes over the tokens see all from `low` up. If the groups are too many, they see all.
uint list_count;

void list_groups(uint64_t low) {
    if (thread() == 0) listed_count = 0;
    barrier();
    for (uint first = 4 * thread(); first < groups; first += 4 * THREADS) {
        const uvec4 keys = load_vector(summary + 4 * first);
        if (max_of(keys) < key_in(low)) continue;
        uint wanted = 0;
        UNROLL
        for (uint i = 0; i < 4; i++)
            wanted |= uint(rank_of(keys[i], (first + i) * GROUP) >= low) << i;
        for (uint place = atomicAdd(listed_count, bitCount(wanted));
             wanted != 0 && place < MAX_LISTED; wanted &= wanted - 1)
            listed[place++] = first + findLSB(wanted);
    }
    barrier();
    list_count = agreed(listed_count);
}

uvec4 load_tokens(uint first) {
    const uint skew = uint(logits) % VECTOR_BYTES;
    if (skew == 0 || first == 0 || first + 2 * PER_VECTOR > vocab)
        return load_logits(logits, int(first), int(vocab));
    const uint64_t below = logits - skew + first * BYTES;
    return shifted(load_vector(below), load_vector(below + VECTOR_BYTES), skew);
}

// Few of a vector's elements are in the range, so a thread finds those first, and goes through
// them.
void visit(uvec4 v, uint first, Range range, uint shift, bool keeps) {
    uint keys[8], wanted = 0;
    UNROLL
    for (uint i = 0; i < PER_VECTOR; i++) {
        keys[i] = WITH_MASS ? key_of_number(BITS(element(v, i))) : key_of(element(v, i));
        wanted |= uint(keys[i] - key_in(range.low) <= key_in(range.high) - key_in(range.low)) << i;
    }
    for (; wanted != 0; wanted &= wanted - 1) {
        const uint which = findLSB(wanted);
        uint key = keys[0];
        UNROLL
        for (uint i = 1; i < PER_VECTOR; i++) key = mix(key, keys[i], i == which);
        const uint64_t rank = rank_of(key, first + which);
        if (first + which >= vocab || !is_within(rank, range)) continue;
        if (keeps)
            keep(rank);
        else
            tally(rank, range, shift);
    }
}

void pass_over_tokens(Range range, uint shift, bool keeps) {
    const uint IN_FLIGHT = 2;
    const bool is_listed = list_count <= MAX_LISTED;
    const uint count = (is_listed ? list_count : groups) * GROUP_VECTORS;
    ROLLED
    for (uint start = thread(); start < count; start += IN_FLIGHT * THREADS) {
        uvec4 v[IN_FLIGHT];
        uint firsts[IN_FLIGHT];
        UNROLL
        for (uint i = 0; i < IN_FLIGHT; i++) {
            const uint at = min(start + i * THREADS, count - 1), place = at / GROUP_VECTORS;
            firsts[i] =
                (is_listed ? listed[place] : place) * GROUP + at % GROUP_VECTORS * PER_VECTOR;
            v[i] = load_tokens(firsts[i]);
        }
        UNROLL
        for (uint i = 0; i < IN_FLIGHT; i++) {
            if (start + i * THREADS < count) visit(v[i], firsts[i], range, shift, keeps);
        }
    }
}

// Narrows the range to where the goal is reached, until it holds at most `most_within`, or
// `most_through` with all above it. If the goal is out of reach, returns false, leaves `low`, and
// adds the whole range to `above`.
bool search(bool over_tokens, inout Range range, Amount goal, uint most_within, uint most_through) {
    uint64_t bottom = range.low;
    if (range.high - range.low >= WINDOW) range.low = range.high - WINDOW + 1;
    for (;;) {
        const uint shift = uint(max(top_bit(range.high - range.low) + 1 - int(BIN_BITS), 0));
        barrier();
        for (uint i = 0; i < (WITH_MASS ? 2 * BINS : BINS); i += THREADS)
            pool[i + thread()] = uvec2(0);
        barrier();
        if (over_tokens)
            pass_over_tokens(range, shift, false);
        else
            pass_over_maxima(range, shift, goal.count);
        barrier();
        Amount through;
        const uint bin = locate(HISTOGRAM, BINS, 0, goal, range.above, through);
        if (bin == BINS) {
            if (range.low == bottom) return false;
            range.high = range.low - 1, range.low = bottom;
            continue;
        }
        range.high -= uint64_t(bin) << shift;
        bottom = range.low = range.high - min((1UL << shift) - 1, range.high - range.low);
        if (through.count - range.above.count <= most_within || through.count <= most_through)
            return true;
    }
}

// Returns how many tokens the range has. The pool gets them, if they fit.
uint gather(Range range) {
    barrier();
    if (thread() == 0) gathered_count = 0;
    barrier();
    pass_over_tokens(range, 0, true);
    barrier();
    return agreed(gathered_count);
}

// A step of the network within a warp. Of two lanes that differ by `flip`, the better goes to the
// one without `bit`.
void exchange_near(inout uint64_t rank, uint flip, uint bit) {
    const uint64_t other = trade(rank, flip);
    rank = mix(rank, other, (other > rank) != has(lane(), bit));
}

// The steps that end a merge into runs of `size`.
void settle(inout uint64_t rank, uint size) {
    if (size > 32 && LANES > 16) exchange_near(rank, 16, 16);
    if (size > 16 && LANES > 8) exchange_near(rank, 8, 8);
    if (size > 8) exchange_near(rank, 4, 4);
    if (size > 4) exchange_near(rank, 2, 2);
    if (size > 2) exchange_near(rank, 1, 1);
}

void merge_near(inout uint64_t rank, uint size) {
    if (size <= LANES) exchange_near(rank, size - 1, size / 2), settle(rank, size);
}

void exchange_far(uint count, uint bit, uint flip) {
    for (uint pair = thread(), a; (a = 2 * pair - (pair & (bit - 1))) < count; pair += THREADS) {
        const uvec2 at_a = pool[a], at_b = pool[a ^ flip];
        if ((a ^ flip) < count && packUint2x32(at_a) < packUint2x32(at_b))
            pool[a] = at_b, pool[a ^ flip] = at_a;
    }
    barrier();
}

// All the steps that stay within a warp: the first, or the last of a longer merge.
void exchange_within_warps(uint count, bool is_first) {
    for (uint start = 0; start < count; start += THREADS) {
        const uint i = start + thread();
        uint64_t rank = i < count ? gathered(i) : 0;
        if (is_first)
            merge_near(rank, 2), merge_near(rank, 4), merge_near(rank, 8), merge_near(rank, 16),
                merge_near(rank, 32);
        else
            settle(rank, 64);
        if (i < count) pool[i] = unpackUint2x32(rank);
    }
    barrier();
}

// Best first. A few count their betters. More go through a bitonic network whose every exchange
// points the same way, so that the count need not be a power of two.
void sort_gathered(uint count) {
    if (count <= min(THREADS, 128)) {
        const uint sharers = THREADS > 128 ? THREADS / 128 : 1, own = thread() / sharers;
        const uint64_t rank = gathered(own);
        uint betters = 0;
        for (uint start = 0; start < count && own < count; start += 8 * sharers) {
            UNROLL
            for (uint i = 0; i < 8; i++) {
                const uint other = start + i * sharers + thread() % sharers;
                betters += uint(other < count) & uint(gathered(other) > rank);
            }
        }
        betters = lanes_sum(betters, sharers);
        barrier();
        if (own < count && thread() % sharers == 0) pool[betters] = unpackUint2x32(rank);
        barrier();
        return;
    }
    exchange_within_warps(count, true);
    for (uint size = 2 * LANES; size < 2 * count; size *= 2) {
        for (uint step = size / 2; step >= LANES; step /= 2)
            exchange_far(count, step, 2 * step == size ? size - 1 : step);
        exchange_within_warps(count, false);
    }
}

// How many groups a cut for the k best may let through, rather than take another round.
uint slack_for(uint k) { return k + k / 4 + 32; }
