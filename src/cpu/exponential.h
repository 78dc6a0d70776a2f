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

/* EXP_GAIN * exp((x - max) / temperature), for x <= max. NaN for NaN, and for +inf. */
INLINE vf exponential(const exponent_map *map, vf x) {
    /* Adding this rounds to an integer, and leaves the result's exponent field in the low bits. */
    const vf rounder = vf_set(0x1.8p23f + 127 + 32);
    const vf below = vf_max_or_nan(x - map->max, map->lowest);
    const vf whole = vf_fma(below, map->to_log2, rounder);
    const vf fraction = vf_fma(below, map->to_log2, rounder - whole);
    /* Minimax for 2^f on [-1/2, 1/2], exact at 0; the relative error is 1e-7. */
    vf power = vf_fma(fraction, vf_set(0.00132647273f), vf_set(0.00967151299f));
    power = vf_fma(fraction, power, vf_set(0.0555073358f));
    power = vf_fma(fraction, power, vf_set(0.240222424f));
    power = vf_fma(fraction, power, vf_set(0.693147004f));
    power = vf_fma(fraction, power, vf_set(1));
    return power * vf_bits_to_exponent(whole);
}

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
