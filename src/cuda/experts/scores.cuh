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
    float value;
};

// A token's score function.
struct Scorer {
    tks_score_function function;
    float top = 0, inverse_sum = 1; // of the softmax, which needs neither to renormalize

    TKS_DEVICE Score of(float logit) const {
        if (function == TKS_SCORE_SOFTMAX) return softmax(logit);
        return function == TKS_SCORE_SIGMOID ? sigmoid(logit) : sqrt_softplus(logit);
    }

    // Turns logits into scores, with one branch for all.
    template <int kCount> TKS_DEVICE void apply(float (&x)[kCount]) const {
        if (function == TKS_SCORE_SOFTMAX) {
#pragma unroll
            for (float &one : x) one = softmax(one).value;
        } else if (function == TKS_SCORE_SIGMOID) {
#pragma unroll
            for (float &one : x) one = sigmoid(one).value;
        } else {
#pragma unroll
            for (float &one : x) one = sqrt_softplus(one).value;
        }
    }

  private:
    TKS_DEVICE Score softmax(float logit) const {
        return {logit - top, inverse_sum, fast_exp(logit - top) * inverse_sum};
    }
    static TKS_DEVICE Score sigmoid(float logit) {
        const float t = fast_exp(-fabsf(logit)), factor = fast_reciprocal(1 + t);
        return {fminf(logit, 0), factor, logit < 0 ? t * factor : factor};
    }
    static TKS_DEVICE Score sqrt_softplus(float logit) {
        const float root = fast_exp(-fabsf(logit) / 2), t = root * root, ratio = log1p_ratio(t);
        const float factor = fast_sqrt(logit < 0 ? ratio : fmaf(ratio, t, logit));
        return {fminf(logit, 0) / 2, factor, logit < 0 ? root * factor : factor};
    }
};

} // namespace tks
