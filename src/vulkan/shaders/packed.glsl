// Reads one row's unit of packed weights, as params/weights.h lays them out.
CONSTANT(0) uint LOW_BITS = 4;
CONSTANT(1) uint HIGH_BITS = 0;
CONSTANT(2) uint ZERO = 8;
CONSTANT(3) uint SCALES = GROUP_SCALES;

const uint UNIT = UNIT_WIDTH(SCALES, ZERO), RECORD = RECORD_BYTES(LOW_BITS + HIGH_BITS, SCALES);
const uint OWN = OWN_BYTES(SCALES), SHARED = SHARED_BYTES(SCALES),
           PLANE = STRIP_ROWS * VECTOR_BYTES;
const bool HAS_MINIMUM = SCALES == GROUP_ADDENDS || SCALES >= GROUP_FACTORS;
const bool HAS_HALVES = SCALES == HALF_FACTORS || SCALES == HALF_NIBBLES;

struct Unit {
    uvec4 low[4], high;
    uvec2 own;
    uint shared_scales;
    uint half_shift; // a lone f16 is loaded with its neighbour, since widening it would wait for it
};

uint64_t strip_at(uint64_t matrix, uint strip, uint units) {
    return after(matrix, strip, strip_bytes(units, LOW_BITS + HIGH_BITS, SCALES));
}

// `row` counts within the strip.
Unit fetch_unit(uint64_t strip, uint units, uint unit, uint row) {
    const uint64_t record = strip + unit * RECORD;
    Unit u;
    u.half_shift = row % 2 * 16;
    UNROLL
    for (uint i = 0; i < LOW_BITS / 2; i++)
        u.low[i] = load_vector(record + row * VECTOR_BYTES + i * PLANE);
    const uint64_t high = record + row * 8 * HIGH_BITS + LOW_BITS / 2 * PLANE;
    if (HIGH_BITS == 1) u.high.xy = load_pair(high);
    if (HIGH_BITS == 2) u.high = load_vector(high);
    const uint64_t own = record + row * OWN + (RECORD - STRIP_ROWS * OWN);
    if (OWN == 2) u.own.x = load_word(own & ~3UL);
    if (OWN == 4) u.own.x = load_word(own);
    if (OWN == 8) u.own = load_pair(own);
    const uint64_t common_to_four =
        strip + (units * RECORD + (unit / 4 * STRIP_ROWS + row) * SHARED);
    if (SHARED == 2) u.shared_scales = load_word(common_to_four & ~3UL);
    if (SHARED == 4) u.shared_scales = load_word(common_to_four);
    return u;
}

// Codes 4 * quad to 4 * quad + 3, one in each byte.
uint codes_of(Unit u, uint quad) {
    const uint per_word = 8 / LOW_BITS, word = quad / per_word;
    uint codes = u.low[word / 4][word % 4];
    if (LOW_BITS < 8)
        codes = codes >> quad % per_word * LOW_BITS & 0x01010101U * ((1 << LOW_BITS) - 1);
    if (HIGH_BITS == 0) return codes;
    const uint per_high = 8 / max(HIGH_BITS, 1), from = quad % per_high * HIGH_BITS,
               high = u.high[quad / per_high];
    return codes | (from > LOW_BITS ? high >> from - LOW_BITS : high << LOW_BITS - from) &
                       (0x01010101U * ((1 << HIGH_BITS) - 1) << LOW_BITS);
}

// In half h of a group, weight = scale * factors[h] * (code - ZERO) - minimum * min_factors[h].
// Unless HAS_HALVES, the factors are multiplied in already.
struct Scales {
    float scale, minimum;
    ivec2 factors, min_factors;
};

Scales scales_of(Unit u, uint group) {
    Scales s = Scales(0, 0, ivec2(1), ivec2(1));
    const int at = 16 * int(group);
    if (SCALES == UNIT_F16) s.scale = from_half(u.own.x >> u.half_shift);
    if (SCALES == UNIT_F32) s.scale = FLOAT(u.own.x);
    if (SCALES == GROUP_SCALES) s.scale = from_halves(u.own.x)[group];
    if (SCALES == GROUP_ADDENDS)
        s.scale = from_halves(u.own[group]).x, s.minimum = -from_halves(u.own[group]).y;
    if (SHARED > 0) s.scale = from_half(u.shared_scales >> (SHARED == 2 ? u.half_shift : 0));
    if (SHARED == 4) s.minimum = from_halves(u.shared_scales).y;
    if (SCALES == HALF_FACTORS)
        s.factors =
            ivec2(bitfieldExtract(int(u.own.x), at, 8), bitfieldExtract(int(u.own.x), at + 8, 8));
    if (SCALES == GROUP_FACTORS)
        s.scale *= float(field(u.own.x, at, 8)), s.minimum *= float(field(u.own.x, at + 8, 8));
    if (SCALES == HALF_NIBBLES) {
        s.factors = ivec2(field(u.own.x, at, 4), field(u.own.x, at + 8, 4));
        s.min_factors = ivec2(field(u.own.x, at + 4, 4), field(u.own.x, at + 12, 4));
    }
    return s;
}

// Four bytes as floats, less `zero`. Placing a byte in a mantissa is faster than converting it.
vec4 bytes_to_floats(uint bytes, float zero) {
    const uvec4 apart = uvec4(bytes & 255, field(bytes, 8, 8), field(bytes, 16, 8), bytes >> 24);
    return FLOAT(apart | power_bits(23)) - (power_of_two(23) + zero);
}

// Weights 4 * quad to 4 * quad + 3, with the bits that tks_dequantize gives them.
vec4 weights_of(Unit u, uint quad) {
    if (SCALES == FLOATS) {
        if (ZERO == F32) return FLOAT(u.low[quad % 4]);
        const uvec4 v = u.low[quad / 2 % 4];
        return vec4(widen(ZERO, v[quad % 2 * 2]), widen(ZERO, v[quad % 2 * 2 + 1]));
    }
    const Scales s = scales_of(u, quad / 8);
    const uint h = quad / 4 % 2;
    const vec4 levels = LOW_BITS == 8 ? bytes_to_floats(codes_of(u, quad) ^ 0x80808080U, 128)
                                      : bytes_to_floats(codes_of(u, quad), ZERO);
    const float scale = HAS_HALVES ? s.scale * float(s.factors[h]) : s.scale;
    if (!HAS_MINIMUM) return levels * scale;
    return fma(levels, vec4(scale),
               vec4(HAS_HALVES ? -s.minimum * float(s.min_factors[h]) : -s.minimum));
}

// Moves the next 16 weights to the front, so that a loop can go through a unit in registers.
void drop_sixteen(inout Unit u, bool ends_group) {
    const uint WORDS = SCALES == FLOATS ? 8 : LOW_BITS / 2;
    UNROLL
    for (uint i = 0; i + WORDS < 2 * LOW_BITS; i++)
        u.low[i / 4][i % 4] = u.low[(i + WORDS) / 4][(i + WORDS) % 4];
    if (HIGH_BITS == 1) u.high.x = ends_group ? u.high.y : u.high.x >> 4;
    if (HIGH_BITS == 2) u.high = u.high.yzww;
    if (HAS_HALVES) u.own.x >>= 8;
    if (ends_group && (SCALES == GROUP_SCALES || SCALES == GROUP_FACTORS)) u.own.x >>= 16;
    if (ends_group && SCALES == GROUP_ADDENDS) u.own.x = u.own.y;
}
