// IEEE arithmetic in integers, for results that must have the same bits on every back end. It is
// slow, but keeps subnormals, and is fused where a driver's fma need not be.

// digits * 2^exponent
struct Number {
    uint64_t digits;
    int exponent;
};

int top_bit(uint64_t x) {
    const uvec2 words = unpackUint2x32(x);
    return words.y != 0 ? 32 + findMSB(words.y) : findMSB(words.x);
}

// Of a finite float, without its sign.
Number number_of(float x) {
    const uint biased = magnitude(x) >> 23;
    return Number(BITS(x) & 0x7fffff | (biased > 0 ? MIN_NORMAL_BITS : 0), int(max(biased, 1)) - 150);
}

Number with_top_at(Number x, int bit) {
    const int shift = bit - top_bit(x.digits);
    return x.digits == 0 ? Number(0, -1000) : Number(x.digits << shift, x.exponent - shift);
}

float nearest_float(Number x, uint sign) {
    x = with_top_at(x, 62);
    const int dropped = max(62 - 23, -149 - x.exponent), biased = x.exponent + dropped + 149;
    if (dropped > 63) return FLOAT(sign);
    uint kept = uint(x.digits >> dropped);
    kept += uint((x.digits << (64 - dropped) | (kept & 1)) > 1UL << 63);
    return FLOAT(sign | (biased > 253 ? INFINITY_BITS : (uint(biased) << 23) + kept));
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
    const Number product = with_top_at(Number(x.digits * y.digits, x.exponent + y.exponent), 61);
    const Number addend = with_top_at(number_of(c), 61);
    const bool product_leads = product.exponent != addend.exponent
                                   ? product.exponent > addend.exponent
                                   : product.digits > addend.digits;
    Number sum = product_leads ? product : addend;
    const uint64_t lesser = product_leads ? addend.digits : product.digits;
    const int gap = min(abs(product.exponent - addend.exponent), 63);
    const uint64_t aligned = lesser >> gap | uint(lesser >> gap << gap != lesser);
    const uint product_bits = BITS(a) ^ BITS(b);
    sum.digits += has(product_bits ^ BITS(c), SIGN) ? -aligned : aligned;
    return nearest_float(sum, (product_leads ? product_bits : BITS(c)) & SIGN);
}

// For a divisor that is positive and finite.
float exact_divide(float a, float b) {
    if (!is_finite(a)) return a;
    const Number x = with_top_at(number_of(a), 60), y = with_top_at(number_of(b), 23);
    const uint64_t quotient = x.digits / y.digits;
    return nearest_float(Number(quotient | uint(quotient * y.digits != x.digits), x.exponent - y.exponent),
                         BITS(a) & SIGN);
}

// The hardware's product, unless that may have flushed something.
float exact_multiply(float a, float b) {
    const float product = a * b;
    RARELY if (magnitude(product) - MIN_NORMAL_BITS > INFINITY_BITS - MIN_NORMAL_BITS &&
               magnitude(a) != 0) return exact_fma(a, b, 0);
    return product;
}
