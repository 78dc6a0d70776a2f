/* The product in double precision. The two paths differ only in how the activations are rounded: a
 * Q8_0 code times its scale is exact in f32. */
#include <math.h>

#include "core/weights.h"
#include "reference/backend.h"

enum { PASS_TOKENS = 16 };

typedef struct pass {
    const tks_matvec_args *args;
    const float *activations; /* [tokens, width] */
    int64_t first_token, tokens;
} pass;

static int64_t pass_tokens(int64_t left) { return left < PASS_TOKENS ? left : PASS_TOKENS; }

size_t tks_reference_matvec_workspace(const tks_device *device, const tks_matvec_args *args) {
    return TKS_WORKSPACE_HEADER_BYTES +
           (size_t)(pass_tokens(args->tokens) * args->weights->width) * sizeof(float);
}

static void round_activations(const tks_matvec_args *args, int64_t token, float *rounded) {
    const int64_t width = args->weights->width;
    const tks_source x = {args->x, NULL, args->x_stride * tks_stride_unit(args->x_type),
                          args->x_type};
    tks_reference_expand(&x, width, token, 1, TKS_F32, rounded);
    if (args->activation == TKS_ACTIVATION_Q8_0 && args->x_type != TKS_Q8_0) {
        uint8_t block[TKS_Q8_0_BYTES];
        const tks_source quantized = {block, NULL, sizeof block, TKS_Q8_0};
        for (float *group = rounded; group < rounded + width; group += TKS_GROUP) {
            tks_reference_quantize_block(TKS_Q8_0, group, TKS_F32, block);
            tks_read_weights(group, &quantized, TKS_GROUP, 0, 0);
        }
    }
    for (int64_t i = 0; i < width; i++)
        if (!isfinite(rounded[i])) rounded[i] = NAN;
}

static void multiply(const pass *job, const tks_weights *weights, const float *bias, int64_t row,
                     double *sums) {
    const tks_source matrix = tks_reference_matrix(weights, job->args->expert);
    for (int64_t token = 0; token < job->tokens; token++) sums[token] = bias ? bias[row] : 0;
    for (int64_t first = 0; first < weights->width; first += TKS_GROUP) {
        float group[TKS_GROUP];
        const int count = tks_read_weights(group, &matrix, weights->width, row, first / TKS_GROUP);
        for (int64_t token = 0; token < job->tokens; token++) {
            const float *x = job->activations + token * weights->width + first;
            double sum = 0;
            for (int i = 0; i < count; i++) sum += (double)group[i] * x[i];
            sums[token] += sum;
        }
    }
}

/* (1 + tanh(u)) / 2 is the sigmoid of 2u. */
double tks_reference_open_gate(tks_gate_function function, double g) {
    const double sqrt_8_over_pi = 1.5957691216057308;
    const double u = function == TKS_GATE_SILU ? g : sqrt_8_over_pi * (g + 0.044715 * g * g * g);
    return g / (1 + exp(-u));
}

static void matvec_row(const void *opaque, int64_t row) {
    const pass *job = opaque;
    const tks_matvec_args *args = job->args;
    double sums[PASS_TOKENS], gates[PASS_TOKENS] = {0};
    multiply(job, args->weights, args->bias, row, sums);
    if (args->gate) multiply(job, args->gate, args->gate_bias, row, gates);
    for (int64_t i = 0; i < job->tokens; i++) {
        const int64_t token = job->first_token + i;
        double y = sums[i];
        if (args->gate) y *= tks_reference_open_gate(args->gate_function, gates[i]);
        if (args->residual)
            y += tks_load(args->residual, args->y_type, token * args->residual_stride + row);
        tks_store(args->y, args->y_type, token * args->y_stride + row, (float)y);
    }
}

tks_status tks_reference_matvec(const tks_exec *exec, const tks_matvec_args *args) {
    const int64_t width = args->weights->width;
    float *activations = (void *)((char *)exec->workspace + TKS_WORKSPACE_HEADER_BYTES);
    for (int64_t first = 0; first < args->tokens; first += PASS_TOKENS) {
        const pass job = {args, activations, first, pass_tokens(args->tokens - first)};
        for (int64_t i = 0; i < job.tokens; i++)
            round_activations(args, first + i, activations + i * width);
        tks_reference_rows(exec, args->weights->rows, width * job.tokens, matvec_row, &job);
    }
    return TKS_OK;
}
