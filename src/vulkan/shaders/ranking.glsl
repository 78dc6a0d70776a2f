// One workgroup finds a prefix of a row's tokens in rank order, from the row's summary.
//
// If k groups have a maximum that reaches a cut, then so do k tokens. So a search over the maxima
// gives a cut, and only the groups that reach it are read again. A search is a few rounds of a
// histogram, each over the one bin of the last that holds the goal. That is exact on any input.
//
// The includer defines WITH_MASS as true or false. All threads call each function together.

// A rank is a key above an inverted index, so no two tokens have the same, and larger is better.
const uint INDEX_BITS = 22, LAST_INDEX = (1 << INDEX_BITS) - 1;
uint64_t rank_of(uint key, uint index) { return uint64_t(key) << INDEX_BITS | (LAST_INDEX - index); }
uint index_of(uint64_t rank) { return LAST_INDEX - (uint(rank) & LAST_INDEX); }
float logit_of(uint64_t rank) { return value_of(uint(rank >> INDEX_BITS)); }

const uint GROUP = GROUP_BYTES / BYTES, GROUP_VECTORS = GROUP_BYTES / VECTOR_BYTES;
const uint MAX_GATHERED = 2048, MAX_LISTED = 3072, BIN_BITS = 10, BINS = 1 << BIN_BITS;

// Keys are like logarithms, so bins that reached down to zero would be coarse. A search begins
// with the best four octaves.
const uint64_t WINDOW = 1UL << (25 + INDEX_BITS);

// The row.
uint64_t logits, summary;
uint vocab, groups, tiles;
float top;

// Masses are integers, so that no order of adding them changes a bit. The best token has 2^41.
Scale mass_scale;
uint64_t to_mass(float weight) { return uint64_t(weight * power_of_two(41)); }
uint64_t mass_of(uint64_t rank) { return WITH_MASS ? to_mass(weight_of(mass_scale, logit_of(rank))) : 0; }

struct Amount {
    uint count;
    uint64_t mass;
};
const Amount NOTHING = Amount(0, 0), EVERYTHING = Amount(~0U, ~0UL);

Amount plus(Amount a, Amount b) { return Amount(a.count + b.count, WITH_MASS ? a.mass + b.mass : 0); }
bool reaches(Amount a, Amount goal) { return a.count >= goal.count || (WITH_MASS && a.mass >= goal.mass); }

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

float top_of_tiles(uint64_t first) {
    uint key = MASK_KEY;
    for (uint i = thread(); i < tiles; i += THREADS) key = max(key, key_of(tile_at(first, i).x));
    return value_of(team_max(key, THREADS));
}

uint64_t mass_of_tile(vec4 tile, bool at_1, Scale scale) {
    return to_mass((at_1 ? tile.z : tile.y) * weight_of(scale, tile.x));
}

// No row's mass is as great as this, which stands for one with NaN or +inf.
const uint64_t BROKEN_MASS = ~0UL;

uint64_t mass_of_tiles(uint64_t first, bool at_1, Scale scale) {
    uint64_t mass = 0;
    uint broken = 0;
    for (uint i = thread(); i < tiles; i += THREADS) {
        const vec4 tile = tile_at(first, i);
        mass += mass_of_tile(tile, at_1, scale), broken |= uint(is_nan(tile.y));
    }
    mass = team_sum(mass, THREADS);
    return team_max(broken, THREADS) != 0 ? BROKEN_MASS : mass;
}

float to_sum(uint64_t mass) { return mass == BROKEN_MASS ? NAN : float(mass) * power_of_two(-41); }

void open_row(uint64_t row_logits, uint64_t row_summary, uint row_vocab) {
    logits = row_logits, summary = row_summary, vocab = row_vocab;
    groups = groups_of(vocab * BYTES), tiles = tiles_of(vocab * BYTES, LANES);
    top = top_of_tiles(own_tiles());
}

Range from_the_top(uint64_t low) { return Range(low, rank_of(key_of(top), 0), NOTHING); }

Amount trade(Amount a, uint distance) {
    return Amount(trade(a.count, distance), WITH_MASS ? trade(a.mass, distance) : 0);
}

// Adds what the earlier lanes have to `before`, and returns the warp's sum.
Amount scan_lanes(Amount own, inout Amount before) {
    UNROLL for (uint distance = 1; distance < LANES; distance *= 2) {
        const Amount other = trade(own, distance);
        if (has(lane(), distance)) before = plus(before, other);
        own = plus(own, other);
    }
    return own;
}

// Adds what the earlier threads have to `before`, and returns the workgroup's sum. A barrier must
// come between two calls.
Amount scan(Amount own, inout Amount before) {
    const Amount of_warp = scan_lanes(own, before);
    if (lane() == 0) of_warps[warp()] = of_warp;
    barrier();
    Amount earlier = NOTHING, all = NOTHING, unused = NOTHING;
    for (uint i = lane(); i < WARPS; i += LANES) {
        all = plus(all, of_warps[i]);
        if (i < warp()) earlier = plus(earlier, of_warps[i]);
    }
    before = plus(before, scan_lanes(earlier, unused));
    return scan_lanes(all, unused);
}

// What `locate` walks through.
const uint HISTOGRAM = 0, GATHERED = 1, TILE_MASSES = 2;

Amount amount_at(uint items, uint i, uint64_t low) {
    if (items == HISTOGRAM) return Amount(pool[i].x, WITH_MASS ? packUint2x32(pool[BINS + i]) : 0);
    if (items == TILE_MASSES) return Amount(0, mass_of_tile(tile_at(own_tiles(), i), false, mass_scale));
    return gathered(i) >= low ? Amount(1, mass_of(gathered(i))) : NOTHING;
}

// The first of `count` items through which the running amount reaches the goal, or else `count`.
// `above` goes in as the amount before all, and comes out as that before the item.
uint locate(uint items, uint count, uint64_t low, Amount goal, inout Amount above, out Amount through) {
    const uint each = ceil_div(count, THREADS), first = thread() * each, end = min(first + each, count);
    Amount own = NOTHING, before = above;
    for (uint i = first; i < end; i++) own = plus(own, amount_at(items, i, low));
    through = plus(above, scan(own, before));
    if (!reaches(before, goal) && reaches(plus(before, own), goal)) {
        for (uint i = first; i < end && !reaches(before, goal); i++) {
            found_at = i, found_above = before;
            found_through = before = plus(before, amount_at(items, i, low));
        }
    }
    barrier();
    if (!reaches(through, goal)) return count;
    above = found_above, through = found_through;
    return found_at;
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

// A group ranks as if its maximum were its last token.
void pass_over_maxima(Range range, uint shift) {
    for (uint first = 4 * thread(); first < groups; first += 4 * THREADS) {
        const uvec4 keys = load_vector(summary + 4 * first);
        UNROLL for (uint i = 0; i < 4; i++) {
            const uint64_t rank = rank_of(keys[i], (first + i) * GROUP + GROUP - 1);
            if (first + i < groups && is_within(rank, range)) tally(rank, range, shift);
        }
    }
}

// Later passes over the tokens see all from `low` up. If the groups are too many, they see all.
void list_groups(uint64_t low) {
    if (thread() == 0) listed_count = 0;
    barrier();
    for (uint first = 4 * thread(); first < groups; first += 4 * THREADS) {
        const uvec4 keys = load_vector(summary + 4 * first);
        UNROLL for (uint i = 0; i < 4; i++) {
            if (first + i >= groups || rank_of(keys[i], (first + i) * GROUP) < low) continue;
            const uint place = atomicAdd(listed_count, 1);
            if (place < MAX_LISTED) listed[place] = first + i;
        }
    }
    barrier();
}

void pass_over_tokens(Range range, uint shift, bool keeps) {
    const bool is_listed = listed_count <= MAX_LISTED;
    const uint count = (is_listed ? listed_count : groups) * GROUP_VECTORS;
    for (uint at = thread(); at < count; at += THREADS) {
        const uint group = is_listed ? listed[at / GROUP_VECTORS] : at / GROUP_VECTORS;
        const uint first = group * GROUP + at % GROUP_VECTORS * PER_VECTOR;
        const uvec4 v = load_logits(logits, int(first), int(vocab));
        UNROLL for (uint i = 0; i < PER_VECTOR; i++) {
            const uint64_t rank = rank_of(key_of(element(v, i)), first + i);
            if (first + i >= vocab || !is_within(rank, range)) continue;
            if (keeps)
                keep(rank);
            else
                tally(rank, range, shift);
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
        for (uint i = thread(); i < (WITH_MASS ? 2 * BINS : BINS); i += THREADS) pool[i] = uvec2(0);
        barrier();
        if (over_tokens)
            pass_over_tokens(range, shift, false);
        else
            pass_over_maxima(range, shift);
        barrier();
        Amount through;
        const uint bin = locate(HISTOGRAM, BINS, 0, goal, range.above, through);
        if (bin == BINS) {
            range.above = through;
            if (range.low == bottom) return false;
            range.high = range.low - 1, range.low = bottom;
            continue;
        }
        range.high -= uint64_t(bin) << shift;
        bottom = range.low = range.high - min((1UL << shift) - 1, range.high - range.low);
        if (through.count - range.above.count <= most_within || through.count <= most_through) return true;
    }
}

// Returns how many tokens the range has. The pool gets them, if they fit.
uint gather(Range range) {
    barrier();
    if (thread() == 0) gathered_count = 0;
    barrier();
    pass_over_tokens(range, 0, true);
    barrier();
    return gathered_count;
}

// Best first. A few count their betters; more go through a bitonic network, whose every exchange
// points the same way, so that the count need not be a power of two.
void sort_gathered(uint count) {
    const uint FEW = min(THREADS, 128);
    if (count <= FEW) {
        const uint sharers = THREADS / FEW, own = thread() / sharers;
        const uint64_t rank = gathered(own);
        uint betters = 0;
        for (uint i = thread() % sharers; i < count && own < count; i += sharers) betters += uint(gathered(i) > rank);
        for (uint distance = 1; distance < sharers; distance *= 2) betters += trade(betters, distance);
        barrier();
        if (own < count && thread() % sharers == 0) pool[betters] = unpackUint2x32(rank);
        barrier();
        return;
    }
    const uint pairs = 1 << findMSB(count - 1);
    for (uint size = 1; size <= pairs; size *= 2) {
        for (uint step = size; step > 0; step /= 2) {
            for (uint pair = thread(); pair < pairs; pair += THREADS) {
                const uint a = 2 * pair - (pair & (step - 1)), b = a ^ (step == size ? 2 * step - 1 : step);
                if (b >= count) continue;
                const uvec2 at_a = pool[a], at_b = pool[b];
                if (packUint2x32(at_a) < packUint2x32(at_b)) pool[a] = at_b, pool[b] = at_a;
            }
            barrier();
        }
    }
}

// How many groups a cut for the k best may let through, rather than take another round.
uint slack_for(uint k) { return k + k / 4 + 32; }
