// Turns a token's activations into the form that params/weights.h describes. The includer has the
// constants IS_QUANTIZED, UNIT and TOKENS, and says where vectors and their halves go.
void put_vector(uint index, uvec4 value);
void put_pair(uint index, uint which, uvec2 value);

const uint UNIT_VECTORS = IS_QUANTIZED ? QUANTIZED_VECTORS : UNIT / 4;
const uint OCTETS_IN_FLIGHT = 2;
#define X_TYPE (has(FORM, IS_REGULAR) ? FORM % 4 : p.x_type)

// `token` counts among those of one thread of the product.
uint vector_index(uint unit, uint token, uint vector) {
    return ((unit / SIDE_BY_SIDE * TOKENS + token) * UNIT_VECTORS + vector) * SIDE_BY_SIDE +
           unit % SIDE_BY_SIDE;
}

// Whole units, with zeros past the width.
uint padded_octets() { return ceil_div(p.width, UNIT) * (UNIT / 8); }

int sum_of_codes(uvec2 codes) {
    const uvec2 biased = codes ^ 0x80808080U;
    const uvec2 pairs = (biased & 0x00ff00ff) + (biased >> 8 & 0x00ff00ff);
    return int((pairs.x + pairs.y) * 0x10001 >> 16) - 8 * 128;
}

// A group's half of the fifth vector is its scale, and its two halves' sums in 16 bits each.
void put_quarter(uint token, uint octet, uint end, Quarter q) {
    uint sum = sum_of_codes(q.codes);
    sum += trade(sum, 1);
    const uint sums = sum & 0xffff | trade(sum, 2) << 16;
    const float scale = mix(from_half(q.scale), NAN, (q.scale & 0x7c00) == 0x7c00);
    if (octet >= end) return;
    put_pair(vector_index(octet / 8, token, octet % 8 / 2), octet % 2, q.codes);
    if (octet % 4 == 0)
        put_pair(vector_index(octet / 8, token, 4), octet / 4 % 2, uvec2(BITS(scale), sums));
}

// The workgroup takes the octets from `start` to `end`.
void prepare_quantized(uint64_t x, uint token, uint start, uint end) {
    ROLLED
    for (; start < end; start += OCTETS_IN_FLIGHT * THREADS) {
        Raw raw[OCTETS_IN_FLIGHT];
        Quarter given[OCTETS_IN_FLIGHT];
        UNROLL
        for (uint i = 0; i < OCTETS_IN_FLIGHT; i++) {
            const uint octet = start + i * THREADS + thread();
            given[i] = Quarter(uvec2(0), 0);
            if (X_TYPE != Q8_0)
                raw[i] = fetch_at(X_TYPE, x, octet, min(p.width, 8 * end));
            else if (8 * octet < p.width)
                given[i] = load_any_quarter(x, octet);
        }
        put_quarter(token, start + thread(), end,
                    X_TYPE == Q8_0 ? given[0] : quantize(decode(X_TYPE, raw[0]), false));
        if (start + THREADS < end)
            put_quarter(token, start + THREADS + thread(), end,
                        X_TYPE == Q8_0 ? given[1] : quantize(decode(X_TYPE, raw[1]), false));
    }
}

// Scales the token so that its largest magnitude is about 1, and no sum overflows or is flushed.
// Returns what undoes that, or NaN for a token that is not finite.
float prepare_floats(uint64_t x, uint token) {
    const uint end = padded_octets();
    uint largest = 0;
    ROLLED
    for (uint first = thread(); first < end; first += OCTETS_IN_FLIGHT * THREADS) {
        Raw raw[OCTETS_IN_FLIGHT];
        UNROLL
        for (uint i = 0; i < OCTETS_IN_FLIGHT; i++)
            raw[i] = fetch_at(X_TYPE, x, first + i * THREADS, p.width);
        UNROLL
        for (uint i = 0; i < OCTETS_IN_FLIGHT; i++)
            largest = max(largest, largest_magnitude(decode(X_TYPE, raw[i])));
    }
    largest = team_max(largest, THREADS);
    const int exponent = clamp(int(largest >> 23) - 127, -126, 126);
    ROLLED
    for (uint octet = thread(); octet < end; octet += THREADS) {
        Octet own = decode(X_TYPE, fetch_at(X_TYPE, x, octet, p.width));
        RARELY
        if (exponent < -90) own = lift(own);
        own = times(own, power_of_two(exponent < -90 ? -exponent - 32 : -exponent));
        const uint index = vector_index(octet / (UNIT / 8), token, octet % (UNIT / 8) * 2);
        put_vector(index, BITS(own.low)), put_vector(index + SIDE_BY_SIDE, BITS(own.high));
    }
    return largest < INFINITY_BITS ? power_of_two(exponent) : NAN;
}

// Of the tokens from `block * TOKENS` on.
uint64_t prepared_block(uint block) {
    return after(p.prepared + FACTORS_BYTES, block * TOKENS,
                 VECTOR_BYTES * vectors_per_token(p.width, UNIT, UNIT_VECTORS));
}
