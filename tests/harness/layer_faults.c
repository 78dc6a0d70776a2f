/* Wrong kernels for the norm, the rotary embedding and the step's bookkeeping. */
#include <math.h>

#include "faults.h"

tks_status faulty_rms_norm(const tks_exec *exec, tks_rms_norm_args args) {
    if (fault_is("drops_offset")) args.weight_offset = 0;
    if (fault_is("adds_first") && !args.next_weight) args.residual_after = 0;
    const tks_status status = __real_tks_rms_norm(exec, &args);
    if (args.rows == 0) return status;
    if (fault_is("inexact_norm") && args.y_type == TKS_F32) *(float *)args.y *= 1.000002f;
    /* The scale's last bit is within the allowance. */
    if (fault_is("other_blocks") && args.y_type == TKS_Q8_0) *(unsigned char *)args.y ^= 1;
    return status;
}

tks_status faulty_rope(const tks_exec *exec, tks_rope_args args) {
    float table[TKS_MAX_HEAD_DIM / 2];
    if (fault_is("inexact_angles")) { /* as much as an f32 product would lose */
        for (int64_t j = 0; j < (args.rotary_dim < 0 ? args.dim : args.rotary_dim) / 2; j++)
            table[j] = nextafterf(args.frequencies[j], 2);
        args.frequencies = table;
    }
    if (fault_is("other_pairing")) args.interleaved = !args.interleaved;
    tks_status status = __real_tks_rope(exec, &args);
    if (status != TKS_OK || !fault_is("appends_unturned") || !args.cache) return status;
    args.q = args.q_out = args.keys_out = NULL, args.heads = args.rotary_dim = 0;
    return __real_tks_rope(exec, &args);
}

tks_status faulty_advance(const tks_exec *exec, tks_advance_args args) {
    if (fault_is("forgets_ring")) args.ring = 0;
    if (fault_is("ignores_offsets") && args.query_offsets) args.tokens = 0;
    return __real_tks_advance(exec, &args);
}
