// IEEE arithmetic in integers, for results that must have the same bits on every back end. It is
// slow, but keeps subnormals, and is fused where a driver's fma need not be.

// digits * 2^exponent, with a float's sign bit.
struct Number {
    uint64_t digits;
    int exponent;
    uint sign;
};

int top_bit(uint64_t x) {
    const uvec2 words = unpackUint2x32(x);
    return words.y != 0 ? 32 + findMSB(words.y) : findMSB(words.x);
}

// Of a finite float.
Number number_of(float x) {
    const uint biased = magnitude(x) >> 23;
    return Number(BITS(x) & 0x7fffff | (biased > 0 ? MIN_NORMAL_BITS : 0),
                  int(max(biased, 1)) - 150, BITS(x) & SIGN);
}

// The digits must not reach past that bit.
Number with_top_at(Number x, int bit) {
    const int shift = bit - top_bit(x.digits);
    return Number(x.digits << shift, x.digits == 0 ? -1000 : x.exponent - shift, x.sign);
}

// Of digits under 2^62. Whatever does not fit sets the lowest bit, which is all that rounding
// needs.
Number sum_of(Number a, Number b) {
    a = with_top_at(a, 61), b = with_top_at(b, 61);
    const bool a_leads = a.exponent != b.exponent ? a.exponent > b.exponent : a.digits > b.digits;
    Number sum = a_leads ? a : b;
    const uint64_t lesser = a_leads ? b.digits : a.digits;
    const int gap = min(abs(a.exponent - b.exponent), 63);
    const uint64_t aligned = lesser >> gap | uint(lesser >> gap << gap != lesser);
    sum.digits += a.sign != b.sign ? -aligned : aligned;
    return sum;
}

// To nearest, or else towards +inf.
float to_float(Number x, bool to_nearest) {
    x = with_top_at(x, 62);
    const int dropped = max(62 - 23, -149 - x.exponent), biased = x.exponent + dropped + 149;
    uint kept = dropped > 63 ? 0 : uint(x.digits >> dropped);
    const uint64_t rest = dropped > 63 ? min(x.digits, 1) : x.digits << (64 - dropped);
    kept += uint(to_nearest ? (rest | (kept & 1)) > 1UL << 63 : rest != 0 && x.sign == 0);
    return FLOAT(x.sign | (biased > 253 ? INFINITY_BITS : (uint(biased) << 23) + kept));
}

// Beside an infinity or a NaN, only the sign of a finite number matters, and whether it is zero.
float stand_in(float x) {
    return is_finite(x) && magnitude(x) != 0 ? FLOAT(BITS(x) & SIGN | BITS(1.0)) : x;
}

// A result of zero may have either sign.
float exact_fma(float a, float b, float c) {
    if (!is_finite(a) || !is_finite(b) || !is_finite(c))
        return stand_in(a) * stand_in(b) + stand_in(c);
    const Number x = number_of(a), y = number_of(b);
    return to_float(
        sum_of(Number(x.digits * y.digits, x.exponent + y.exponent, x.sign ^ y.sign), number_of(c)),
        true);
}

// For a divisor that is positive and finite.
float exact_divide(float a, float b) {
    if (!is_finite(a)) return a;
    const Number x = with_top_at(number_of(a), 60), y = with_top_at(number_of(b), 23);
    const uint64_t quotient = x.digits / y.digits;
    return to_float(
        Number(quotient | uint(quotient * y.digits != x.digits), x.exponent - y.exponent, x.sign),
        true);
}

// Zero, or far enough from both ends of the range that no sum, product or quotient of two gets
// there.
bool is_tame(float x) { return magnitude(x) == 0 || magnitude(x) - power_bits(-60) < 120 << 23; }

// The hardware's product, unless that may have flushed something.
float exact_multiply(float a, float b) {
    const float product = a * b;
    RARELY
    if (magnitude(product) - MIN_NORMAL_BITS > INFINITY_BITS - MIN_NORMAL_BITS && magnitude(a) != 0)
        return exact_fma(a, b, 0);
    return product;
}

// ln(x) for x between 0 and 1, to 2^-53. With x = m / 2^n and z = (1 - m) / (1 + m), which is at
// most 1/3, it is -n ln 2 - 2 (z + z^3 / 3 + z^5 / 5 + ...).
Number exact_log(float x) {
    const uint64_t LN_2_BITS = 0xb17217f7d1cf79abUL; // times 2^64
    const Number m = with_top_at(number_of(x), 23);
    const uint64_t top = (1 << 24) - m.digits << 32, bottom = (1 << 24) + m.digits;
    const uint64_t z = top / bottom << 32 | (top % bottom << 32) / bottom,
                   square = high_product(z, z);
    uint64_t series = 0;
    UNROLL
    for (uint n = 33; n > 1; n -= 2) series = high_product(series + ~0UL / n, square);
    return Number(uint(-24 - m.exponent) * (LN_2_BITS >> 8) + (z + high_product(z, series) >> 7),
                  -56, SIGN);
}
