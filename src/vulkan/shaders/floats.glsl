// Floats by their bits. A driver may flush subnormals, fold isnan away, divide 2.5 ULP off, and
// convert to f16 with any rounding. What must be exact is done here in integers.
layout(constant_id = HALVES_CONSTANT) const bool HAS_EXACT_HALVES = false;

const uint SIGN = 0x80000000U, INFINITY_BITS = 0x7f800000U, NAN_BITS = 0x7fc00000U;
const uint MASK_BITS = SIGN | INFINITY_BITS, MIN_NORMAL_BITS = 0x00800000U;
const float LOG2_E = 1.44269504, LN_2 = 0.693147181;

#define BITS floatBitsToUint
#define FLOAT uintBitsToFloat
#define NAN FLOAT(NAN_BITS)
#define MASKED FLOAT(MASK_BITS) // -inf

uint magnitude(float x) { return BITS(x) & ~SIGN; }
bool is_nan(float x) { return magnitude(x) > INFINITY_BITS; }
bool is_finite(float x) { return magnitude(x) < INFINITY_BITS; }
bool is_positive(float x) { return BITS(x) - 1 < INFINITY_BITS - 1; } // and finite
bool is_masked(float x) { return BITS(x) == MASK_BITS; }

// Which NaN comes of arithmetic may differ from one pipeline to the next, so every store makes it
// one.
uint stored_bits(float x) { return mix(BITS(x), NAN_BITS, is_nan(x)); }
uvec4 stored_bits(vec4 x) {
    return uvec4(stored_bits(x.x), stored_bits(x.y), stored_bits(x.z), stored_bits(x.w));
}

uint power_bits(int exponent) { return uint(exponent + 127) << 23; }
float power_of_two(int exponent) { return FLOAT(power_bits(exponent)); }

// Keys order as logits do: -0 equals +0, and NaN ranks with -inf.
const uint MASK_KEY = MIN_NORMAL_BITS, BROKEN_KEY = ~0U;
uint key_of_number(uint bits) {
    return uint(int(SIGN) + mix(int(bits), int(SIGN - bits), int(bits) < 0));
}
uint key_of(float x) { return mix(key_of_number(BITS(x)), MASK_KEY, is_nan(x)); }
float value_of(uint key) { return FLOAT(mix(-key, key - SIGN, int(key) < 0)); }

// x * 2^32, which is never subnormal.
float lift(float x) {
    if (magnitude(x) >= MIN_NORMAL_BITS) return x * power_of_two(32);
    return FLOAT(BITS(float(magnitude(x)) * power_of_two(32 - 149)) | (BITS(x) & SIGN));
}

// Takes the low 16 bits.
float from_half(uint bits) {
    if (HAS_EXACT_HALVES) return unpackHalf2x16(bits).x;
    const float subnormal = float(bits & 0x3ff) * power_of_two(-24);
    const float signed = FLOAT(BITS(subnormal) | (bits << 16 & SIGN));
    return (bits & 0x7c00) == 0 ? signed : unpackHalf2x16(bits).x;
}

vec2 from_halves(uint bits) {
    return HAS_EXACT_HALVES ? unpackHalf2x16(bits) : vec2(from_half(bits), from_half(bits >> 16));
}

uint to_half(float x) {
    if (HAS_EXACT_HALVES) return packHalf2x16(vec2(x, 0));
    const uint size = magnitude(x);
    uint bits = min((size - power_bits(-15) + 0xfff + (size >> 13 & 1)) >> 13, 0x7c00);
    // Next to 0.5, f32 has f16's subnormal spacing, so the addition does the rounding.
    if (size < power_bits(-14)) bits = BITS(FLOAT(size) + 0.5) - BITS(0.5);
    return mix(BITS(x) >> 16 & 0x8000 | bits, 0x7e00U, is_nan(x));
}

uint to_halves(vec2 x) {
    return HAS_EXACT_HALVES ? packHalf2x16(x) : to_half(x.x) | to_half(x.y) << 16;
}

// The result is in the high 16 bits.
uint round_to_bf16(float x) {
    return mix(BITS(x) + 0x7fff + (BITS(x) >> 16 & 1), NAN_BITS, is_nan(x));
}

// Two 16-bit floats in a word.
vec2 widen(uint type, uint bits) {
    return type == F16 ? from_halves(bits) : FLOAT(uvec2(bits << 16, bits & 0xffff0000U));
}

uint narrow(uint type, vec2 x) {
    return type == F16 ? to_halves(x)
                       : round_to_bf16(x.x) >> 16 | (round_to_bf16(x.y) & 0xffff0000U);
}

uint bytes_of(uint type) { return type == F32 ? 4 : 2; }

uint load_bits(uint type, uint64_t address) {
    return type == F32 ? load_word(address) : load_short(address);
}

float load_float(uint type, uint64_t address) {
    const uint bits = load_bits(type, address);
    return type == F32 ? FLOAT(bits) : widen(type, bits).x;
}

void store_bits(uint type, uint64_t address, uint bits) {
    if (type == F32)
        store_word(address, bits);
    else
        store_short(address, bits);
}

void store_float(uint type, uint64_t address, float x) {
    store_bits(type, address, type == F32 ? stored_bits(x) : narrow(type, vec2(x, 0)));
}

void set_float(uint64_t array, uint index, float value) {
    set_int(array, index, int(stored_bits(value)));
}

// These move a vector by one element, down or up, and fill the gap. So a loop walks through a
// vector that an index would move out of the registers.
uvec4 shift_in(uint type, uvec4 v, uint bits) {
    const uvec4 next = uvec4(v.yzw, bits);
    return type == F32 ? next : v >> 16 | next << 16;
}

uvec4 push_in(uint type, uvec4 v, uint bits) {
    return type == F32 ? uvec4(bits, v.xyz) : v << 16 | uvec4(bits & 0xffff, v.xyz >> 16);
}

// 1 / x for a positive x, within a few ULP. Under strict rounding, a driver's division is a long
// routine.
float rough_reciprocal(float x) {
    const float root = inversesqrt(x);
    return root * root;
}

// Within about an ULP, after a step of Newton's method.
float reciprocal(float x) {
    const float guess = rough_reciprocal(x);
    return fma(fma(-x, guess, 1), guess, guess);
}

// a / b rounded to nearest, where all three are positive and normal. The remainder of a close guess
// is small, so it is exact in arithmetic that wraps. No such quotient is ever a tie.
float divide(float a, float b) {
    uint top = BITS(a) & 0x7fffff | MIN_NORMAL_BITS;
    const uint bottom = BITS(b) & 0x7fffff | MIN_NORMAL_BITS;
    uint exponent = (BITS(a) >> 23) - (BITS(b) >> 23) + 126;
    if (top < bottom) top *= 2, exponent--;
    const float inverse = rough_reciprocal(float(bottom));
    int quotient = int(float(top) * inverse * power_of_two(23));
    quotient += int(floor(float(int((top << 23) - quotient * bottom)) * inverse + 0.25));
    quotient += int(int((top << 23) - quotient * bottom) > int(bottom / 2));
    return FLOAT((exponent << 23) + quotient);
}

// Unlike exp, this keeps a NaN on every driver.
float exp_or_nan(float x) { return mix(exp2(x * LOG2_E), NAN, is_nan(x)); }

// Of a sum of exponentials. It is NaN if there is no softmax, and 0 if every term is masked.
float log_of_sum(float sum) { return is_nan(sum) ? NAN : sum == 0 ? MASKED : log2(sum) * LN_2; }
float log_sum_exp(float top, float sum) {
    return (is_nan(sum) || sum == 0 ? 0 : top) + log_of_sum(sum);
}
float inverse_of_sum(float sum) {
    return mix(mix(reciprocal(sum), 0.0, sum == 0), NAN, is_nan(sum));
}

float sigmoid(float x) {
    const float small = exp_or_nan(-abs(x));
    return mix(small, 1.0, x >= 0) * reciprocal(1 + small);
}
