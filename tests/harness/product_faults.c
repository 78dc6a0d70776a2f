/* Wrong kernels for quantizing, packed weights and the product. */
#include <math.h>
#include <string.h>

#include "check/blocks.h"
#include "faults.h"

tks_status __real_tks_weights_bytes(const tks_device *device, const tks_weights_args *args,
                                    size_t *bytes);
tks_status __real_tks_weights_create(const tks_exec *exec, const tks_weights_args *args,
                                     tks_weights **weights);

tks_status __wrap_tks_weights_bytes(const tks_device *device, const tks_weights_args *args,
                                    size_t *bytes) {
    const tks_status status = __real_tks_weights_bytes(device, args, bytes);
    if (fault_is("packs_loosely")) *bytes += *bytes / 5;
    return status;
}

tks_status __wrap_tks_weights_create(const tks_exec *exec, const tks_weights_args *given,
                                     tks_weights **weights) {
    tks_weights_args args = *given;
    if (fault_is("aligns_source"))
        args.blocks = (const void *)((uintptr_t)args.blocks & ~(uintptr_t)1);
    if (fault_is("packs_past_memory") && args.memory) ((char *)args.memory)[args.memory_bytes] = 0;
    return __real_tks_weights_create(exec, &args, weights);
}

tks_status faulty_quantize(const tks_exec *exec, tks_quantize_args args) {
    const tks_status status = __real_tks_quantize(exec, &args);
    if (args.input_type != TKS_F32 || args.output_type != TKS_Q8_0) return status;
    const int64_t input_stride = step_of(args.input_stride, args.width);
    for (int64_t row = 0; row < args.rows && args.output_stride == TKS_DENSE; row++) {
        const float *values = (const float *)args.input + row * input_stride;
        int8_t *block = (int8_t *)args.output + row * (args.width / 32 * 34);
        float largest = 0;
        for (int i = 0; i < 32; i++) largest = fmaxf(largest, fabsf(values[i]));
        for (int i = 0; i < 32 && fault_is("ties_to_even") && largest > 1 && largest < 1e3f; i++)
            if (block[2 + i]) block[2 + i] = (int8_t)rintf(values[i] * (1 / (largest / 127)));
        if (fault_is("infinite_scale") && block[0] == 0 && block[1] == 0x7e) block[1] = 0x7c;
    }
    return status;
}

tks_status faulty_dequantize(const tks_exec *exec, tks_dequantize_args args) {
    const tks_status status = __real_tks_dequantize(exec, &args);
    float *values = args.output;
    for (int64_t i = 0; i < args.width && args.output_type == TKS_F32; i++)
        if (values[i] == 0 && fault_is("unsigned_zeros")) values[i] = 0;
    return status;
}

tks_status faulty_embed(const tks_exec *exec, tks_embed_args args) {
    if (fault_is("narrow_ids")) args.ids_type = TKS_I32;
    if (fault_is("inexact_scale")) nudge(&args.scale);
    return __real_tks_embed(exec, &args);
}

tks_status faulty_unpack(const tks_exec *exec, tks_unpack_args args) {
    if (fault_is("starts_on_a_tile")) args.first_row &= ~INT64_C(15);
    if (fault_is("writes_early") && is_busy) return TKS_OK; /* its predecessor writes last */
    return __real_tks_unpack(exec, &args);
}

static void change_call(tks_matvec_args *args, int64_t rows) {
    if (fault_is("one_path")) args->activation = TKS_ACTIVATION_Q8_0;
    if (fault_is("first_expert")) args->expert = 0;
    if (fault_is("always_silu")) args->gate_function = TKS_GATE_SILU;
    if (fault_is("drops_gate_bias")) args->gate_bias = NULL;
    if (fault_is("one_pass") && args->tokens > 16) args->tokens = 16;
    if (fault_is("reads_x_early") && is_busy) args->residual = NULL;
    if (fault_is("clears_y_first") && args->residual && args->y == args->residual)
        memset(args->y, 0, (size_t)rows * tks_type_size(args->y_type));
}

static bool all_exceed(const float *values, int64_t count, float limit) {
    for (int64_t i = 0; i < count; i++)
        if (!(fabsf(values[i]) > limit) || (values[i] > 0) != (values[0] > 0)) return false;
    return true;
}

static float spoiled(float y, const tks_matvec_args *args, tks_type type, const float *x) {
    const bool is_float_path = args->activation == TKS_ACTIVATION_FLOAT;
    if (fault_is("inexact_sums") && !is_float_path) return y * 1.000004f;
    if (fault_is("inexact_floats") && is_float_path) return y * 1.0007f;
    if (fault_is("coarse_codes") && !is_float_path) return y * 1.012f;
    if (fault_is("inexact_minimum") && has_minimum(type) && all_exceed(x, 32, 1))
        return y * 1.0002f;
    if (fault_is("overflows_f16") && is_float_path && fabsf(x[0]) > 1e20f) return NAN;
    if (fault_is("underflows_f16") && is_float_path && fabsf(y) < 1e-20f) return 0;
    if (fault_is("hides_nan") && isnan(y)) return 0;
    if (fault_is("bits_follow_tokens") && args->tokens > 8) nudge(&y);
    return y;
}

tks_status faulty_matvec(const tks_exec *exec, tks_matvec_args args) {
    tks_weights_info info;
    tks_weights_get_info(args.weights, &info, sizeof info);
    change_call(&args, info.rows);

    const tks_status status = __real_tks_matvec(exec, &args);

    /* In every token, so that only the budget can catch it. */
    for (int64_t token = 0; token < args.tokens && args.y_type != TKS_F32; token++)
        if (fault_is("one_ulp"))
            ((uint16_t *)args.y)[token * step_of(args.y_stride, info.rows)] ^= 1;
    if (args.y_type != TKS_F32) return status;
    float *y = args.y;
    if (fault_is("fills_last_tile") && info.rows % 16 && args.tokens == 1) y[info.rows] = 0;
    for (int64_t token = 0; token < args.tokens && args.x_type == TKS_F32; token++) {
        const float *x = (const float *)args.x + token * step_of(args.x_stride, info.width);
        float *row = y + token * step_of(args.y_stride, info.rows);
        for (int64_t i = 0; i < info.rows; i++) row[i] = spoiled(row[i], &args, info.type, x);
    }
    return status;
}
