#include "check/verdict.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <string.h>

#define F32_BUDGET 1e-5

enum { CHUNK = 1024 };

const budget budgets[MEASURES] = {
    [MEASURE_PROBABILITY] = {"probability", "probabilities, relative", F32_BUDGET, 0},
    [MEASURE_LOGARITHM] = {"logarithm", "logarithms, relative above 1", F32_BUDGET, 0},
    [MEASURE_SUM] = {"sum", "sums, relative", F32_BUDGET, 0},
    [MEASURE_ULP] = {"ulp", "16-bit outputs, in ULPs", 1, 0},
    [MEASURE_DRAW] = {"draw", "draws, in u", 1e-6, 0},
    [MEASURE_DIVERGENCE] = {"divergence", "KL, relative to 0.05 + KL", F32_BUDGET, 0},
    [MEASURE_Q8_0_PATH] = {"q8_0_path", "Q8_0 path, of the norm", 2e-6, 0},
    [MEASURE_MINIMUM] = {"minimum", "with a minimum and a mean", 1e-4, 0},
    [MEASURE_FLOAT_PATH] = {"float_path", "float path, of the norm", 5e-4, 0},
    [MEASURE_GAP] = {"gap", "gap between the paths", 0.01, 0.002},
    [MEASURE_COMBINE] = {"combine", "sums, of the terms' sizes", 3e-6, 0},
    [MEASURE_LAYER] = {"layer", "layer, of its allowance", 1, 0},
    [MEASURE_OUT] = {"out", "out, of its allowance", 1, 0},
    [MEASURE_LSE] = {"lse", "lse, of its allowance", 1, 0},
    [MEASURE_SCORE] = {"score", "scores, of their allowance", 1, 0},
    [MEASURE_NORM] = {"norm", "results, of their allowance", 1, 0},
    [MEASURE_BLOCKS] = {"blocks", "Q8_0, of its allowance", 1, 0},
    [MEASURE_ROTATION] = {"rotation", "heads, of their allowance", 1, 0},
};

bool verdict_reject(verdict *result, const char *format, ...) {
    va_list values;
    va_start(values, format);
    vsnprintf(result->reason, sizeof result->reason, format, values);
    va_end(values);
    return false;
}

bool verdict_equal(verdict *result, int64_t got, int64_t expected) {
    return got == expected ||
           verdict_reject(result, "it is %" PRId64 ", not %" PRId64, got, expected);
}

static double larger(double a, double b) { return a > b ? a : b; }

bool verdict_admits(verdict *result, measure quantity, double error) {
    if (!result->measured[quantity] || error < result->least[quantity])
        result->least[quantity] = error;
    result->measured[quantity] = true;
    result->worst[quantity] = larger(result->worst[quantity], error);
    return error >= budgets[quantity].minimum && error <= budgets[quantity].limit;
}

double unit_in_last_place(tks_type type, float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    bits &= 0x7f800000;
    float binade;
    memcpy(&binade, &bits, sizeof binade);
    return type == TKS_F16 ? larger(binade, 0x1p-14) * 0x1p-10 : larger(binade, 0x1p-126) * 0x1p-7;
}

static double error_of(measure quantity, tks_type type, float got, float expected) {
    if (got == expected || (isnan(got) && isnan(expected))) return 0;
    if (isnan(got) || !isfinite(expected)) return INFINITY;
    double distance = fabs((double)got - expected);
    if (isinf(got)) {
        /* Overflow is rounding to the value that would follow the type's largest. */
        const double beyond = type == TKS_F16 ? 0x1p16 : 0x1p128;
        distance = larger(0, beyond - (got > 0 ? expected : -expected));
    }
    if (quantity == MEASURE_DIVERGENCE) return distance / (0.05 + expected);
    const double scale = larger(fabsf(expected), quantity == MEASURE_LOGARITHM ? 1 : 1e-12);
    if (type == TKS_F32) return distance / scale;
    const double ulp = unit_in_last_place(type, expected);
    return distance / (quantity == MEASURE_LOGARITHM ? larger(ulp, F32_BUDGET * scale) : ulp);
}

static void widen(float *values, tks_type type, const void *array, int64_t first, int64_t count) {
    const char *from = (const char *)array + (size_t)first * tks_type_size(type);
    must(tks_convert(values, TKS_F32, from, type, count));
}

bool verdict_close(verdict *result, measure quantity, tks_type type, const void *got,
                   const float *expected, int64_t count) {
    const measure unit = type == TKS_F32 ? quantity : MEASURE_ULP;
    double worst = 0;
    int64_t worst_at = 0, wrong = 0;
    float values[CHUNK];
    for (int64_t first = 0; first < count; first += CHUNK) {
        const int64_t length = count - first < CHUNK ? count - first : CHUNK;
        widen(values, type, got, first, length);
        for (int64_t i = 0; i < length; i++) {
            const double error = error_of(quantity, type, values[i], expected[first + i]);
            wrong += error > budgets[unit].limit;
            if (error <= worst) continue;
            worst = error;
            worst_at = first + i;
        }
    }
    if (verdict_admits(result, unit, worst)) return true;
    widen(values, type, got, worst_at, 1);
    return verdict_reject(result,
                          "element %" PRId64 " is %.9g, not %.9g: error %.3g, budget %g (%" PRId64
                          " of %" PRId64 " are over)",
                          worst_at, values[0], expected[worst_at], worst, budgets[unit].limit,
                          wrong, count);
}

static uint32_t bits_at(const void *array, size_t size, int64_t index) {
    return size == 2 ? ((const uint16_t *)array)[index] : ((const uint32_t *)array)[index];
}

bool verdict_same(verdict *result, tks_type type, const void *got, const void *expected,
                  int64_t count, zeros_rule zeros) {
    const size_t size = tks_type_size(type);
    if (memcmp(got, expected, (size_t)count * size) == 0) return true;
    const uint32_t magnitude = size == 2 ? 0x7fff : 0x7fffffff;
    for (int64_t i = 0; i < count; i++) {
        const uint32_t one = bits_at(got, size, i), other = bits_at(expected, size, i);
        const uint32_t matters = zeros == ZEROS_ALIKE && !(other & magnitude) ? magnitude : ~0U;
        if (!((one ^ other) & matters)) continue;
        float values[2];
        widen(&values[0], type, got, i, 1);
        widen(&values[1], type, expected, i, 1);
        if (!isnan(values[0]) || !isnan(values[1]))
            return verdict_reject(result, "element %" PRId64 " is %.9g, not %.9g", i, values[0],
                                  values[1]);
    }
    return true;
}

bool verdict_masks(verdict *result, tks_type type, const void *got, const float *expected,
                   const float *logits, int64_t count) {
    float values[CHUNK];
    for (int64_t i = 0, first = 0, end = 0; i < count; i++) {
        /* A NaN logit whose result is not NaN lies past its row's length. */
        if (logits[i] > -INFINITY || isnan(expected[i])) continue;
        if (i >= end) {
            first = i;
            end = count - i < CHUNK ? count : i + CHUNK;
            widen(values, type, got, first, end - first);
        }
        if (values[i - first] != expected[i])
            return verdict_reject(result, "element %" PRId64 " is masked, but is %.9g, not %g", i,
                                  values[i - first], expected[i]);
    }
    return true;
}

size_t first_difference(const void *one, const void *other, size_t bytes) {
    if (memcmp(one, other, bytes) == 0) return bytes;
    size_t at = 0;
    while (((const char *)one)[at] == ((const char *)other)[at]) at++;
    return at;
}
