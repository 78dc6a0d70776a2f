/* The result is an f32, so the first 19 digits and one f64 operation nearly always decide it. Only
 * a value next to a rounding boundary, or with a large exponent, goes to strtod. */
#include "formats/number.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_LENGTH = 400, EXACT_POWERS = 22 };

typedef struct decimal {
    uint64_t digits;
    int exponent;
} decimal;

static bool is_digit(char byte) { return byte >= '0' && byte <= '9'; }

static const char *read_digits(const char *at, const char *end, bool fraction, decimal *value) {
    for (; at < end && is_digit(*at); at++) {
        const bool fits = value->digits < UINT64_C(1000000000000000000);
        if (fits) value->digits = value->digits * 10 + (uint64_t)(*at - '0');
        value->exponent += (int)!fits - (int)fraction;
    }
    return at;
}

/* From after the letter. Null if there is no digit. */
static const char *read_exponent(const char *at, const char *end, decimal *value) {
    const bool negative = at < end && *at == '-';
    if (at < end && (*at == '-' || *at == '+')) at++;
    if (at == end || !is_digit(*at)) return NULL;
    int exponent = 0;
    for (; at < end && is_digit(*at); at++)
        if (exponent < 100000) exponent = exponent * 10 + (*at - '0');
    value->exponent += negative ? -exponent : exponent;
    return at;
}

static float round_to_float(decimal value, tks_span text) {
    static const double powers[EXACT_POWERS + 1] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                                    1e8,  1e9,  1e10, 1e11, 1e12, 1e13, 1e14, 1e15,
                                                    1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};
    if (abs(value.exponent) <= EXACT_POWERS) {
        /* Within 3 units in the last place of f64. f32 drops 29 bits, and turns at their half. */
        const double near = value.exponent < 0 ? (double)value.digits / powers[-value.exponent]
                                               : (double)value.digits * powers[value.exponent];
        uint64_t bits;
        memcpy(&bits, &near, sizeof bits);
        if (abs((int)(bits & 0x1fffffff) - 0x10000000) > 8) return (float)near;
    }
    char copy[MAX_LENGTH + 1];
    memcpy(copy, text.bytes, text.length);
    copy[text.length] = '\0';
    char *comma = strchr(copy, ',');
    if (comma) *comma = '.';
    return (float)strtod(copy, NULL);
}

static bool parse_word(tks_span text, tks_number *number) {
    static const char *const infinities[] = {"inf", "infinity", NULL}, *const nans[] = {"nan",
                                                                                        NULL};
    number->value = tks_span_is_any(text, nans) ? NAN : INFINITY;
    return isnan(number->value) || tks_span_is_any(text, infinities);
}

static bool parse_unsigned(tks_span text, tks_number *number) {
    const char *const start = text.bytes, *const end = start + text.length;
    decimal value = {0, 0};
    const char *at = read_digits(start, end, false, &value);
    const ptrdiff_t before = at - start;
    ptrdiff_t after = 0;
    number->whole = at == end && before > 0;
    number->padded = before > 1 && *start == '0';
    if (at < end && (*at == '.' || *at == ',')) {
        number->mark = *at++;
        after = read_digits(at, end, true, &value) - at;
        at += after;
        number->grouped = at == end && after == 3 && before >= 1 && before <= 3 && *start != '0';
        if (number->mark == ',' && after == 0) return false; /* a separator, more likely */
    }
    if (before + after == 0) return parse_word(text, number);
    if (at < end && (*at == 'e' || *at == 'E')) at = read_exponent(at + 1, end, &value);
    if (at != end) return false;
    number->value = round_to_float(value, text);
    number->overflowed = isinf(number->value);
    return true;
}

bool tks_parse_number(tks_span text, tks_number *number) {
    *number = (tks_number){0};
    if (text.length == 0 || text.length > MAX_LENGTH) return false;
    const char first = text.bytes[0];
    const bool typographic = first == '\xe2' && tks_span_starts_with(text, "\xe2\x88\x92");
    const size_t sign_bytes = typographic ? 3 : first == '-' || first == '+';
    if (!parse_unsigned(tks_span_after(text, sign_bytes), number)) return false;
    number->value = copysignf(number->value, typographic || first == '-' ? -1.0F : 1.0F);
    return true;
}
