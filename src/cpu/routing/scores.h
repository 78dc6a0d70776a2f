/* The score functions, in forms that lose nothing where the scores themselves would underflow. */
#ifndef TKS_CPU_ROUTING_SCORES_H
#define TKS_CPU_ROUTING_SCORES_H

#include <tokstep/route.h>

#include "cpu/exponential.h"

/* exp((x - top) * rate), for x <= top. It is 0 below 2^-100, far inside the budget, so no later
 * step meets a subnormal. */
INLINE vf decay(vf x, float top, float rate) {
    const exponent_map map = {vf_set(top), vf_set((float)LOG2_E * rate), vf_set(-69 / rate)};
    const vf gained = product_of(exponential_factors(FINE, &map, x));
    return vf_where_at_least(map.lowest, x - map.max, vf_set(0), gained * (1 / EXP_GAIN));
}

/* log(1 + t) / t for t from 0 to 1, by the series of 2 atanh(t / (2 + t)). */
INLINE vf log1p_ratio(vf t) {
    enum { TERMS = 7 };
    const vf inverse = 1 / (2 + t), s = t * inverse;
    vf series = vf_set(2.0F / (2 * TERMS - 1));
    UNROLL
    for (int i = TERMS - 2; i >= 0; i--)
        series = vf_fma(series, s * s, vf_set(2 / (float)(2 * i + 1)));
    return series * inverse;
}

/* Below 0, a sigmoid is exp(logit) and the root of a softplus is exp(logit / 2), each times a
 * factor near 1. If `is_relative`, that exponential is divided by the one of `top`, the largest
 * logit. The softmax's always is, and still wants dividing by its sum. */
INLINE vf scores_of(tks_score_function score, bool is_relative, vf logits, float top) {
    if (score == TKS_SCORE_SOFTMAX) return decay(logits, top, 1);
    const float rate = score == TKS_SCORE_SIGMOID ? 1 : 0.5F;
    const vf zero = vf_set(0),
             tail = decay(vf_where_at_least(logits, zero, -logits, logits), 0, rate);
    const vf exponential = is_relative ? decay(vf_min(logits, zero), top < 0 ? top : 0, rate)
                                       : vf_where_at_least(logits, zero, vf_set(1), tail);
    if (score == TKS_SCORE_SIGMOID) return exponential / (1 + tail);
    const vf root = vf_max_or_nan(tail, vf_set(0x1p-24F)), t = root * root, ratio = log1p_ratio(t);
    return exponential * vf_sqrt(vf_where_at_least(logits, zero, vf_fma(t, ratio, logits), ratio));
}

#endif
