// GGUF's Q8_0, byte for byte: an f16 scale, then 32 codes. A thread has a quarter of a block.
const uint BLOCK_BYTES = 34, NAN_SCALE = 0x7e00;

struct Quarter {
    uvec2 codes;
    uint scale; // the block's, as f16
};

// Ties go away from zero. Adding 0.5 itself would round up the float just under it.
uint to_codes(vec4 x) {
    const uvec4 codes = uvec4(ivec4(x + FLOAT(BITS(x) & SIGN | BITS(0.5) - 1))) & 255;
    return codes.x | codes.y << 8 | codes.z << 16 | codes.w << 24;
}

// The block's four threads call this together. A block under 2^-100 has the f16 scale 0, so its
// codes matter only if they are stored.
Quarter quantize(Octet x, bool is_stored) {
    const uint largest = lanes_max(largest_magnitude(x), 4);
    const bool is_tiny = largest < power_bits(-100);
    float scale = divide(FLOAT(largest), 127);
    uint scale_bits = mix(to_half(scale) & 0xffff, 0U, is_tiny);
    const bool is_broken = largest >= INFINITY_BITS || scale_bits >= 0x7c00;
    bool has_codes = !is_broken && !is_tiny;
    RARELY
    if (is_stored && is_tiny) {
        // All is lifted by 2^32, after a subnormal scale is rounded as one.
        const float lifted = lift(FLOAT(largest));
        scale =
            lifted < 127 * power_of_two(32 - 126)
                ? float((uint(lifted * power_of_two(149 - 32)) + 63) / 127) * power_of_two(32 - 149)
                : divide(lifted, 127);
        has_codes = scale > power_of_two(32 - 128); // or else its inverse overflows
        x = lift(x);
    }
    x = times(x, divide(1, scale));
    return Quarter(uvec2(to_codes(x.low), to_codes(x.high)) & -uint(has_codes),
                   mix(scale_bits, NAN_SCALE, is_broken));
}

// Octet `index` of a row at an even address: a word, and two halves that lie around or after it.
Quarter load_quarter(uint64_t row, uint index) {
    const uint64_t block = row + index / 4 * BLOCK_BYTES, codes = block + (2 + index % 4 * 8);
    const uint skew = uint(codes) & 2;
    const uint word = load_word(codes + skew), near = load_short(codes + (4 - 2 * skew)),
               last = load_short(codes + 6);
    return Quarter(skew != 0 ? uvec2(near | word << 16, word >> 16 | last << 16)
                             : uvec2(word, near | last << 16),
                   load_short(block));
}

Quarter load_any_quarter(uint64_t row, uint index) {
    if (has(FORM, IS_REGULAR) || row % 2 == 0) return load_quarter(row, index);
    const uint64_t block = row + index / 4 * BLOCK_BYTES;
    uint64_t codes = 0;
    ROLLED
    for (uint i = 0; i < 8; i++)
        codes |= uint64_t(load_byte(block + (2 + index % 4 * 8 + i))) << 8 * i;
    return Quarter(unpackUint2x32(codes), load_byte(block) | load_byte(block + 1) << 8);
}

void store_quarter(uint64_t row, uint index, Quarter q) {
    const uint64_t block = row + index / 4 * BLOCK_BYTES, codes = block + (2 + index % 4 * 8);
    RARELY
    if (!has(FORM, IS_REGULAR) && row % 2 != 0) {
        ROLLED
        for (uint i = 0; i < 8; i++) store_byte(codes + i, uint(packUint2x32(q.codes) >> 8 * i));
        if (index % 4 < 2) store_byte(block + index % 4, q.scale >> 8 * (index % 4));
        return;
    }
    const uint skew = uint(codes) & 2;
    store_word(codes + skew, skew != 0 ? q.codes.x >> 16 | q.codes.y << 16 : q.codes.x);
    store_short(codes + (4 - 2 * skew), skew != 0 ? q.codes.x : q.codes.y);
    store_short(codes + 6, q.codes.y >> 16);
    if (index % 4 == 0) store_short(block, q.scale);
}

// Octet `index` of a row in a float type or Q8_0. Four neighbouring threads call this together.
void write_octet(uint type, uint64_t row, uint index, uint width, Octet x) {
    if (type != Q8_0) {
        store_at(type, row, index, width, encode(type, x));
        return;
    }
    const Quarter q = quantize(x, true);
    if (8 * index < width) store_quarter(row, index, q);
}
