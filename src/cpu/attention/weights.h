/* From scores to weights. */
#ifndef TKS_CPU_ATTENTION_WEIGHTS_H
#define TKS_CPU_ATTENTION_WEIGHTS_H

#include "cpu/exponential.h"
#include "cpu/products/words.h"

/* exp(x) for x <= 0: exactly 1 at 0, and NaN for NaN. Below what any error budget can notice it is
 * exactly 0, so masks add nothing, and products with values are not subnormal. */
INLINE vf weight_of(vf x) {
    const vf lowest = vf_set(-44), to_log2 = vf_set((float)LOG2_E);
    const vf rounder = vf_set(EXP_ROUNDER - 32); /* without EXP_GAIN */
    const vf rounded = vf_fma(x, to_log2, rounder);
    const vf weight = product_of(factors_of(FINE, rounded, vf_fma(x, to_log2, rounder - rounded)));
    return vf_where_at_least(lowest, x, vf_set(0), weight);
}

/* cap * tanh(score / cap). Near 0, where exponentials would cancel, it is a Pade approximant. */
INLINE vf soft_capped(vf score, float cap) {
    const vw sign = (vw)score & 0x80000000;
    const vf one = vf_set(1), x = (vf)((vw)score ^ sign) * (1 / cap);
    const vf square = x * x, decay = weight_of(x * -2);
    const vf above = vf_fma(square + 105, square, vf_set(945));
    const vf below = vf_fma(vf_fma(square, vf_set(15), vf_set(420)), square, vf_set(945));
    return vf_where_at_least(x, one, (vf)(sign | tks_float_bits(cap)), score) *
           (vf_where_at_least(x, one, one - decay, above) /
            vf_where_at_least(x, one, one + decay, below));
}

#endif
