/* tks_convert, on every 16-bit value. `check` and the reference both stand on it. */
#include "testing.h"

static float widened(uint32_t bits, tks_type type) {
    const uint16_t stored = (uint16_t)bits;
    float value;
    must(tks_convert(&value, TKS_F32, &stored, type, 1));
    return value;
}

static uint32_t narrowed(float value, tks_type type) {
    uint16_t stored;
    must(tks_convert(&stored, type, &value, TKS_F32, 1));
    return stored;
}

/* The magnitude by IEEE 754's definition. Infinity's bits give the power of two past the range. */
static double magnitude_of(uint32_t bits, int fraction_bits) {
    const int exponent = (int)(bits >> fraction_bits), bias = (1 << (14 - fraction_bits)) - 1;
    const double fraction = ldexp(bits & ((1U << fraction_bits) - 1), -fraction_bits);
    return exponent ? ldexp(1 + fraction, exponent - bias) : ldexp(fraction, 1 - bias);
}

static void every_value(tks_type type, int fraction_bits, uint32_t sign) {
    const uint32_t infinity = 0x7fffU >> fraction_bits << fraction_bits;
    const double direction = sign ? -1 : 1;
    for (uint32_t bits = 0; bits < infinity; bits++) {
        const double low = magnitude_of(bits, fraction_bits);
        const float value = (float)(direction * low);
        const float tie = (float)(direction * (low + magnitude_of(bits + 1, fraction_bits)) / 2);
        EXPECT(widened(sign | bits, type) == value && narrowed(value, type) == (sign | bits));
        EXPECT(narrowed(nextafterf(tie, 0), type) == (sign | bits));
        EXPECT(narrowed(tie, type) == (sign | (bits + bits % 2)));
        EXPECT(narrowed(nextafterf(tie, (float)direction * INFINITY), type) == (sign | (bits + 1)));
    }
    EXPECT(widened(sign | infinity, type) == direction * INFINITY);
    EXPECT(narrowed((float)direction * INFINITY, type) == (sign | infinity));
    for (uint32_t bits = infinity + 1; bits <= 0x7fff; bits++)
        EXPECT(isnan(widened(narrowed(widened(sign | bits, type), type), type)));

    const uint32_t barely_nan_bits = sign << 16 | 0x7f800001;
    float barely_nan;
    memcpy(&barely_nan, &barely_nan_bits, sizeof barely_nan);
    EXPECT(isnan(widened(narrowed(barely_nan, type), type)));
}

bool test_convert(void) {
    for (uint32_t sign = 0; sign <= 0x8000; sign += 0x8000) {
        every_value(TKS_F16, 10, sign);
        every_value(TKS_BF16, 7, sign);
    }
    float value = 0;
    const tks_status invalid = TKS_INVALID_ARGUMENT;
    EXPECT(tks_convert(NULL, TKS_F16, NULL, TKS_F32, 0) == TKS_OK);
    EXPECT_ERROR(tks_convert(&value, 9, &value, TKS_F32, 1), invalid, "output_type is 9");
    EXPECT_ERROR(tks_convert(&value, TKS_F32, NULL, TKS_F16, 1), invalid, "input is null");
    EXPECT_ERROR(tks_convert(&value, TKS_F32, &value, TKS_F16, -1), invalid, "count is -1");
    return true;
}
