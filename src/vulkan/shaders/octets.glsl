// Eight neighbouring elements of a row in any type: what a thread takes at a time.

// As memory holds them, so that several loads can be in flight before the first is decoded.
struct Raw {
    uvec4 low, high; // a 16-bit type leaves `high` unused
};

struct Octet {
    vec4 low, high;
};

Octet splat(float x) { return Octet(vec4(x), vec4(x)); }
Octet plus(Octet a, Octet b) { return Octet(a.low + b.low, a.high + b.high); }
Octet times(Octet a, Octet b) { return Octet(a.low * b.low, a.high * b.high); }
Octet times(Octet a, float b) { return Octet(a.low * b, a.high * b); }
Octet add_product(Octet sum, Octet a, float b) {
    return Octet(fma(a.low, vec4(b), sum.low), fma(a.high, vec4(b), sum.high));
}

float sum_of_squares(Octet x) {
    const vec4 squares = fma(x.high, x.high, x.low * x.low);
    return (squares.x + squares.y) + (squares.z + squares.w);
}

// The bits of the largest magnitude, or of a NaN.
uint largest_magnitude(Octet x) {
    const uvec4 sizes = max(BITS(x.low) & ~SIGN, BITS(x.high) & ~SIGN);
    return max(max(sizes.x, sizes.y), max(sizes.z, sizes.w));
}

Octet lift(Octet x) {
    UNROLL
    for (uint i = 0; i < 4; i++) x.low[i] = lift(x.low[i]), x.high[i] = lift(x.high[i]);
    return x;
}

bool is_one_piece(uint64_t address, int count) {
    return has(FORM, IS_REGULAR) ? count > 0 : count >= 8 && address % VECTOR_BYTES == 0;
}

// Reads `count` elements if that is under eight, and gives zeros for the rest.
Raw fetch(uint type, uint64_t address, int count) {
    Raw raw = Raw(uvec4(0), uvec4(0));
    if (is_one_piece(address, count)) {
        raw.low = load_vector(address);
        if (type == F32) raw.high = load_vector(address + VECTOR_BYTES);
    } else if (!has(FORM, IS_REGULAR)) {
        ROLLED
        for (int i = min(count, 8) - 1; i >= 0; i--) {
            const uint bits = load_bits(type, address + i * bytes_of(type));
            raw = Raw(push_in(type, raw.low, bits), uvec4(raw.low.w, raw.high.xyz));
        }
    }
    return raw;
}

Octet decode_as(uint type, uvec4 v) {
    return Octet(vec4(widen(type, v.x), widen(type, v.y)),
                 vec4(widen(type, v.z), widen(type, v.w)));
}

Octet decode(uint type, Raw raw) {
    RARELY
    if (type == F16) return decode_as(F16, raw.low);
    RARELY
    if (type == BF16) return decode_as(BF16, raw.low);
    return Octet(FLOAT(raw.low), FLOAT(raw.high));
}

Raw encode_as(uint type, Octet x) {
    return Raw(uvec4(narrow(type, x.low.xy), narrow(type, x.low.zw), narrow(type, x.high.xy),
                     narrow(type, x.high.zw)),
               uvec4(0));
}

Raw encode(uint type, Octet x) {
    RARELY
    if (type == F16) return encode_as(F16, x);
    RARELY
    if (type == BF16) return encode_as(BF16, x);
    return Raw(stored_bits(x.low), stored_bits(x.high));
}

// Encodes what is decoded again. A compiler would cancel the two conversions, but cannot see this
// zero.
Raw round_to(uint type, Octet x, uint zero) {
    Raw raw = encode(type, x);
    if (type == F16) raw.low ^= zero;
    return raw;
}

void store(uint type, uint64_t address, int count, Raw raw) {
    if (is_one_piece(address, count)) {
        store_vector(address, raw.low);
        if (type == F32) store_vector(address + VECTOR_BYTES, raw.high);
    } else if (!has(FORM, IS_REGULAR)) {
        ROLLED
        for (int i = 0; i < min(count, 8); i++) {
            store_bits(type, address + i * bytes_of(type), raw.low.x);
            raw = Raw(shift_in(type, raw.low, raw.high.x), raw.high.yzww);
        }
    }
}

// Octet `index` of a row of `width`.
Raw fetch_at(uint type, uint64_t row, uint index, uint width) {
    return fetch(type, row + 8 * index * bytes_of(type), int(width - 8 * index));
}

void store_at(uint type, uint64_t row, uint index, uint width, Raw raw) {
    store(type, row + 8 * index * bytes_of(type), int(width - 8 * index), raw);
}
