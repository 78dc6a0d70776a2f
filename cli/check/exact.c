#include "check/exact.h"

double exact_dot(const float *weights, const float *x, int64_t width) {
    /* Not an array, which a sanitizer would keep in memory. */
    double a = 0, b = 0, c = 0, d = 0;
    int64_t i = 0;
    for (; i + 4 <= width; i += 4) {
        const float *w = weights + i, *v = x + i;
        a += (double)w[0] * v[0];
        b += (double)w[1] * v[1];
        c += (double)w[2] * v[2];
        d += (double)w[3] * v[3];
    }
    for (; i < width; i++) a += (double)weights[i] * x[i];
    const double sum = (a + b) + (c + d);
    return isfinite(sum) ? sum : NAN;
}

double root_mean_square(const double *values, int64_t count) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++) sum += values[i] * values[i];
    return sqrt(sum / (double)count);
}

opening open_gate(tks_gate_function function, double g) {
    const bool is_silu = function == TKS_GATE_SILU;
    const double linear = is_silu ? 1 : 1.5957691216057308; /* 2 sqrt(2 / pi) */
    const double cubic = is_silu ? 0 : 0.044715 * linear;
    const double share = 1 / (1 + exp(-g * (linear + cubic * g * g)));
    const double slope = share + g * share * (1 - share) * (linear + 3 * cubic * g * g);
    return (opening){share, slope};
}

float *widened(const void *array, tks_type type, int64_t count) {
    if (!array) return NULL;
    float *values = must_allocate((size_t)count, sizeof *values);
    must(tks_convert(values, TKS_F32, array, type, count));
    return values;
}

double excess(float got, double expected, double allowed, tks_type type) {
    if (isnan(got) || isnan(expected)) return isnan(got) && isnan(expected) ? 0 : INFINITY;
    const double beyond = type == TKS_F16 ? 65520 : 0x1p128;
    const double distance =
        isinf(got) ? beyond - (got > 0 ? expected : -expected) : fabs(got - expected);
    const bool is_rounded = type != TKS_F32 && !isinf(got);
    const double rest = distance - allowed - (is_rounded ? unit_in_last_place(type, got) / 2 : 0);
    return rest > 0 ? rest : 0;
}

matrix quantized_rows(const problem *posed, const target *reference) {
    const size_t row_bytes = blocks_bytes(TKS_Q8_0, posed->width);
    matrix quantized = {TKS_Q8_0, .width = posed->width, .distinct = posed->distinct,
                        .row_bytes = row_bytes,
                        .blocks = must_allocate((size_t)posed->distinct, row_bytes)};
    tks_quantize_args args;
    tks_quantize_init(&args, sizeof args);
    args.input = posed->logits;
    args.output = quantized.blocks;
    args.rows = posed->distinct;
    args.width = posed->width;
    must(tks_quantize(&reference->exec, &args));
    matrix_solve(&quantized, reference);
    return quantized;
}
