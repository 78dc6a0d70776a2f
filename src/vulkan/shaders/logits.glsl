// A row of logits, 16 bytes at a time, and the arithmetic of its softmax.
CONSTANT(0) uint TYPE = F32;
const uint BYTES = TYPE == F32 ? 4 : 2, PER_VECTOR = VECTOR_BYTES / BYTES;
const uint MASK_WORD = TYPE == F32 ? MASK_BITS : TYPE == F16 ? 0xfc00fc00U : 0xff80ff80U;

float element(uvec4 v, uint i) {
    return TYPE == F32 ? FLOAT(v[i % 4]) : widen(TYPE, v[i / 2])[i % 2];
}

// The vector from element `first` on, with -inf for whatever lies outside the row.
uvec4 load_logits(uint64_t row, int first, int length) {
    const uint64_t address = row + int64_t(first) * BYTES;
    const bool is_whole = first >= 0 && first + int(PER_VECTOR) <= length;
    if (is_whole && address % VECTOR_BYTES == 0) return load_vector(address);
    uvec4 v = uvec4(MASK_WORD);
    ROLLED
    for (int i = min(length - first, int(PER_VECTOR)) - 1; i >= 0; i--) {
        uint bits = MASK_WORD;
        if (first + i >= 0) bits = load_bits(TYPE, address + i * BYTES);
        v = push_in(TYPE, v, bits);
    }
    return v;
}

// The vector that starts `bytes` into the first of two.
uvec4 shifted(uvec4 low, uvec4 high, uint bytes) {
    if (has(bytes, 8)) low = uvec4(low.zw, high.xy), high.xy = high.zw;
    if (has(bytes, 4)) low = uvec4(low.yzw, high.x), high.x = high.y;
    return TYPE != F32 && has(bytes, 2) ? shift_in(TYPE, low, high.x) : low;
}

// Follows a maximum in integers, which keep subnormals apart and show NaN.
struct Extremes {
    int highest;
    uint lowest, wildest;
};
const Extremes NO_EXTREMES = Extremes(int(MASK_BITS), MASK_BITS, 0);

void note(inout Extremes seen, float x) {
    seen = Extremes(max(seen.highest, int(BITS(x))), min(seen.lowest, BITS(x)),
                    max(seen.wildest, BITS(x)));
}

// By NaN or +inf.
bool is_broken(Extremes seen) {
    return seen.highest >= int(INFINITY_BITS) || seen.wildest > MASK_BITS;
}

// Right unless there was a NaN.
uint top_key(Extremes seen) {
    return key_of_number(seen.highest >= 0 ? seen.highest : seen.lowest);
}

bool is_temperature(float temperature) {
    return BITS(temperature) >= MIN_NORMAL_BITS && BITS(temperature) <= BITS(1e30);
}

bool are_penalties(float repetition, float frequency, float presence, int prompt_length) {
    return is_positive(repetition) && is_finite(frequency) && is_finite(presence) &&
           prompt_length >= 0;
}

// Turns a logit into (logit - maximum) / temperature. Near the least temperature, differences that
// a GPU would flush to zero matter. They occur only under a tiny maximum, so such a row is lifted.
struct Scale {
    float top, factor, factor_in_bits;
    bool lifts;
};

// Callers void the results of a temperature that is not valid.
float inverse_of(float temperature) {
    return mix(1.0, reciprocal(temperature), is_temperature(temperature));
}

Scale scale_of(float top, float inverse_temperature) {
    const bool lifts = inverse_temperature > power_of_two(90) && magnitude(top) < power_bits(-40);
    const float factor = inverse_temperature * (lifts ? power_of_two(-32) : 1);
    return Scale(is_masked(top) ? 0 : lifts ? lift(top) : top, factor, factor * LOG2_E, lifts);
}

// The next three take a logit that has been through this. A loop over many can hoist the test.
float prepared(Scale scale, float x) { return scale.lifts ? lift(x) : x; }

float exponent(Scale scale, float x) { return (x - scale.top) * scale.factor; }
float exponent_in_bits(Scale scale, float x) { return (x - scale.top) * scale.factor_in_bits; }
float weight(Scale scale, float x) { return exp2(exponent_in_bits(scale, x)); }

float weight_of(Scale scale, float x) { return weight(scale, prepared(scale, x)); }

float probability(Scale scale, float sum, float x, bool as_log) {
    if (is_nan(sum) || sum == 0) return as_log || is_nan(sum) ? log_of_sum(sum) : 0;
    x = prepared(scale, x);
    return as_log ? exponent(scale, x) - log_of_sum(sum) : weight(scale, x) * reciprocal(sum);
}
