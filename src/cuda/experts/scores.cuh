// A router's scores, each as exp(lead) * factor. Only the first part can underflow, so a common
// shift of the leads renormalizes safely.
#pragma once

#include <tokstep/route.h>

#include "cuda/primitives.cuh"

namespace tks {

TKS_DEVICE float fast_exp(float x) { return fast_exp2(x * kLog2E); }

// log(1 + t) / t for t from 0 to 1, by the series of 2 * atanh(t / (2 + t)).
TKS_DEVICE float log1p_ratio(float t) {
    const float over = fast_reciprocal(2 + t), square = t * over * (t * over);
    float series = 2.0f / 13;
#pragma unroll
    for (int n = 11; n > 0; n -= 2) series = fmaf(series, square, 2.0f / static_cast<float>(n));
    return series * over;
}

TKS_DEVICE float fast_sqrt(float x) {
    asm("sqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

struct Score {
    float lead, factor;

    TKS_DEVICE float value(float shift = 0) const { return fast_exp(lead - shift) * factor; }
};

// A token's score function.
struct Scorer {
    tks_score_function function;
    float top = 0, inverse_sum = 1; // of the softmax, which needs neither to renormalize

    template <tks_score_function kFunction> TKS_DEVICE Score as(float logit) const {
        if constexpr (kFunction == TKS_SCORE_SOFTMAX) return {logit - top, inverse_sum};
        const float t = fast_exp(-fabsf(logit));
        if constexpr (kFunction == TKS_SCORE_SIGMOID)
            return {fminf(logit, 0), fast_reciprocal(1 + t)};
        const float ratio = log1p_ratio(t);
        return {fminf(logit, 0) / 2, fast_sqrt(logit < 0 ? ratio : fmaf(ratio, t, logit))};
    }

    template <int kCount>
    TKS_DEVICE void score(const float (&logits)[kCount], Score (&scores)[kCount]) const {
        if (function == TKS_SCORE_SOFTMAX)
            score_as<TKS_SCORE_SOFTMAX>(logits, scores);
        else if (function == TKS_SCORE_SIGMOID)
            score_as<TKS_SCORE_SIGMOID>(logits, scores);
        else
            score_as<TKS_SCORE_SQRT_SOFTPLUS>(logits, scores);
    }

  private:
    template <tks_score_function kFunction, int kCount>
    TKS_DEVICE void score_as(const float (&logits)[kCount], Score (&scores)[kCount]) const {
#pragma unroll
        for (int i = 0; i < kCount; i++) scores[i] = as<kFunction>(logits[i]);
    }
};

} // namespace tks
