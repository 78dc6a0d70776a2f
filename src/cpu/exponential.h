/* The exponential of a logit, and its way to a probability, with no subnormal arithmetic.
 *
 * A multiplication that meets a subnormal costs over a hundred cycles on many processors, and low
 * temperatures put much of a row there. Flushing to zero would change the caller's environment and
 * lose bf16's smallest outputs. So exponentials carry a factor of 2^32 and stop at 2^-152, which
 * keeps them normal, and a probability's subnormal bits are put together with integers.
 */
#ifndef TKS_CPU_EXPONENTIAL_H
#define TKS_CPU_EXPONENTIAL_H

#include <float.h>

#include "cpu/simd.h"

#define EXP_GAIN 0x1p32f
#define PROBABILITY_GAIN 0x1p96f

/* A temperature in the forms that the kernels use. */
typedef struct scaling {
    double inverse;
    float to_log2; /* log2(e) / temperature */
    float lowest;  /* how far below the maximum a probability rounds to 0, as a mask's must */
    bool valid;
} scaling;

INLINE scaling scaling_of(float temperature) {
    const double log2_e = 1.4426950408889634;
    const bool valid = tks_temperature_is_valid(temperature);
    const double used = valid ? temperature : 1, inverse = 1 / used;
    return (scaling){inverse, (float)(log2_e * inverse), (float)(-152 / log2_e * used), valid};
}

typedef struct exponent_map {
    vf max, to_log2, lowest;
} exponent_map;

INLINE exponent_map exponent_map_of(const scaling *scale, float max) {
    /* Among masks alone, -inf - -inf would be NaN. */
    return (exponent_map){vf_set(max > -FLT_MAX ? max : -FLT_MAX), vf_set(scale->to_log2),
                          vf_set(scale->lowest)};
}

/* The degree of a minimax polynomial for 2^f on [-1/2, 1/2] that is exact at 0. */
typedef enum precision {
    COARSE = 4, /* within 3e-6: for sums and 16-bit results */
    FINE = 5    /* within 2e-7: for f32 probabilities */
} precision;

INLINE precision precision_for(tks_type result) { return result == TKS_F32 ? FINE : COARSE; }

/* A product that is exact, so that it may be fused into a sum or not. */
typedef struct factors {
    vf mantissa, power_of_two;
} factors;

/* EXP_GAIN * exp((x - max) / temperature), for x <= max. NaN for NaN, and for +inf. */
INLINE factors exponential_factors(precision degree, const exponent_map *map, vf x) {
    static const float coarse[] = {1, 0.693124175f, 0.240240991f, 0.0559064262f, 0.00958285294f};
    static const float fine[] = {
        1, 0.693147004f, 0.240222424f, 0.0555073358f, 0.00967151299f, 0.00132647273f};
    const float *coefficients = degree == FINE ? fine : coarse;
    /* Adding this rounds to an integer, and leaves the result's exponent field in the low bits. */
    const vf rounder = vf_set(0x1.8p23f + 127 + 32);
    const vf below = vf_max_or_nan(x - map->max, map->lowest);
    const vf whole = vf_fma(below, map->to_log2, rounder);
    const vf fraction = vf_fma(below, map->to_log2, rounder - whole);
    vf mantissa = vf_set(coefficients[degree]);
    UNROLL
    for (int i = (int)degree - 1; i >= 0; i--)
        mantissa = vf_fma(fraction, mantissa, vf_set(coefficients[i]));
    return (factors){mantissa, vf_bits_to_exponent(whole)};
}

INLINE vf product_of(factors x) { return x.mantissa * x.power_of_two; }

/* p, from a product that is PROBABILITY_GAIN * p. With c the image of the least normal number,
 * p + c has the mantissa of a subnormal p, and 2p that of a normal one. The larger is the one that
 * applies, and either's bits exceed p's by the bits of c. */
INLINE vf probability(vf exponentials, vf factor) {
    const float c = PROBABILITY_GAIN * FLT_MIN;
    const vf raised = vf_fma(exponentials, factor, vf_set(c));
    const vf doubled = vf_fma(raised, vf_set(2), vf_set(-2 * c));
    return vf_subtract_bits(vf_max(raised, doubled), vf_set(c));
}

#endif
