/* What a product should be: sums in double over the dequantized weights, and over the activations
 * as the path rounds them. It shares no code with any back end's product. */
#include <inttypes.h>
#include <stdlib.h>

#include "check/activations.h"
#include "check/exact.h"
#include "check/matvec.h"

static double *sums_of(const problem *posed, tks_activation path, int64_t token, int which) {
    const int64_t place = (path * posed->distinct + token) * MATVEC_MATRICES + which;
    return ((const product *)posed->own)->sums + place * posed->matrices[MATVEC_WEIGHTS].distinct;
}

static void multiply(const problem *posed, tks_activation path, const float *x) {
    const int64_t width = posed->width;
    for (int i = 0; i < MATVEC_MATRICES && posed->matrices[i].blocks; i++)
        for (int64_t row = 0; row < posed->matrices[i].distinct; row++)
            for (int64_t token = 0; token < posed->distinct; token++)
                sums_of(posed, path, token, i)[row] =
                    exact_dot(posed->matrices[i].values + row * width, x + token * width, width);
}

static void multiply_quantized(problem *posed, const target *reference) {
    matrix quantized = quantized_rows(posed, reference);
    multiply(posed, TKS_ACTIVATION_Q8_0, quantized.values);
    if (((const product *)posed->own)->options.is_quantized_ahead) {
        problem_replace_logits(posed, quantized.blocks, quantized.row_bytes);
        quantized.blocks = NULL;
    }
    matrix_destroy(&quantized);
}

static tks_activation path_of(const matvec_options *options, int array) {
    return array == MATVEC_FLOAT_Y || !is_block_type(options->weights.type) ? TKS_ACTIVATION_FLOAT
                                                                            : options->activation;
}

void matvec_solve(problem *posed, target *reference) {
    product *own = posed->own;
    const int64_t count =
        posed->distinct * MATVEC_MATRICES * posed->matrices[MATVEC_WEIGHTS].distinct;
    own->sums = must_allocate(2 * (size_t)count, sizeof *own->sums);
    const bool is_float = path_of(&own->options, MATVEC_Y) == TKS_ACTIVATION_FLOAT;
    if (is_float || own->options.measures_gap) multiply(posed, TKS_ACTIVATION_FLOAT, posed->logits);
    if (!is_float) multiply_quantized(posed, reference);
}

/* One token's exact products, and what its epilogue adds. */
typedef struct token_terms {
    const matvec_options *options;
    const double *up, *gate;
    double up_size, gate_size; /* of a typical product */
    const float *bias, *gate_bias, *residual;
} token_terms;

typedef struct expectation {
    double value;
    double size;     /* how far the value moves if the products move by their own size */
    double rounding; /* what the epilogue's own f32 arithmetic may add */
} expectation;

static expectation expect(const token_terms *terms, int64_t output, int64_t distinct_row) {
    const double up = terms->up[distinct_row];
    expectation y = {up + (terms->bias ? terms->bias[output] : 0), fabs(up), 0};
    if (terms->bias) y.rounding = 0x1p-24 * fabs(y.value);
    if (terms->options->has_gate) {
        const double gate = terms->gate[distinct_row];
        const double g = gate + (terms->gate_bias ? terms->gate_bias[output] : 0);
        const opening open = open_gate(terms->options->gate_function, g);
        y.size = fabs(g * open.share) * fmax(y.size, terms->up_size) +
                 fabs(open.slope * y.value) * fmax(fabs(gate), terms->gate_size);
        y.rounding = 0x1p-21 * fabs(g * y.value) + 0x1p-126;
        y.value *= g * open.share;
    }
    if (terms->residual) {
        y.value += terms->residual[output];
        y.rounding += 0x1p-24 * fabs(y.value);
    }
    return y;
}

static bool is_close(const problem *posed, const token_terms *terms, int64_t expert,
                     const float *got, measure quantity, verdict *result) {
    const matrix *weights = &posed->matrices[MATVEC_WEIGHTS];
    double errors = 0, sizes = 0, worst = 0;
    int64_t worst_at = 0, wrong = 0, row = matrix_distinct_row(weights, expert, 0);
    for (int64_t i = 0; i < weights->rows; i++, row = row + 1 < weights->distinct ? row + 1 : 0) {
        const expectation y = expect(terms, i, row);
        const double error = excess(got[i], y.value, y.rounding, terms->options->y_type);
        errors += error * error;
        sizes += y.size * y.size;
        wrong += error > 0 && !(error <= 10 * budgets[quantity].limit * terms->up_size);
        if (error <= worst) continue;
        worst = error;
        worst_at = i;
    }
    if (weights->rows < STEADY_OUTPUTS)
        sizes = terms->options->has_gate
                    ? sizes * STEADY_OUTPUTS / (double)weights->rows
                    : fmax(sizes, STEADY_OUTPUTS * terms->up_size * terms->up_size);
    const double error = errors == 0 || isinf(errors) ? errors : sqrt(errors / sizes);
    return verdict_admits(result, quantity, error) ||
           verdict_reject(
               result,
               "error %.3g of the norm, budget %g; element %" PRId64 " is %.9g, not %.9g (%" PRId64
               " of %" PRId64 " are far off)",
               error, budgets[quantity].limit, worst_at, got[worst_at],
               expect(terms, worst_at, matrix_distinct_row(weights, expert, worst_at)).value, wrong,
               weights->rows);
}

/* Too small a gap means that one path is quietly the other. */
static bool has_gap(const outcome *made, int64_t rows, verdict *result) {
    const float *quantized = made->got[MATVEC_Y], *kept = made->got[MATVEC_FLOAT_Y];
    double differences = 0, sizes = 0;
    for (int64_t i = 0; i < rows; i++) {
        differences += ((double)quantized[i] - kept[i]) * ((double)quantized[i] - kept[i]);
        sizes += (double)kept[i] * kept[i];
    }
    const double gap = sqrt(differences / sizes);
    return verdict_admits(result, MEASURE_GAP, gap) ||
           verdict_reject(result, "the gap between the paths is %.3g, but must be from %g to %g",
                          gap, budgets[MEASURE_GAP].minimum, budgets[MEASURE_GAP].limit);
}

static measure measure_of(const problem *posed, tks_activation path, int64_t token) {
    if (path == TKS_ACTIVATION_FLOAT) return MEASURE_FLOAT_PATH;
    return has_minimum(posed->matrices[MATVEC_WEIGHTS].type) && activations_are_offset(posed, token)
               ? MEASURE_MINIMUM
               : MEASURE_Q8_0_PATH;
}

bool matvec_judge(const problem *posed, int array, const outcome *made, verdict *result) {
    const matvec_options *options = &((const product *)posed->own)->options;
    const matrix *weights = &posed->matrices[MATVEC_WEIGHTS];
    if (options->measures_gap && array == MATVEC_Y && !has_gap(made, weights->rows, result))
        return false;
    const tks_activation path = path_of(options, array);
    float *got = widened(made->got[array], options->y_type, weights->rows);
    float *residual =
        widened(problem_input(posed, MATVEC_RESIDUAL, made->row), options->y_type, weights->rows);
    token_terms terms = {options,
                         sums_of(posed, path, made->row, MATVEC_WEIGHTS),
                         sums_of(posed, path, made->row, MATVEC_GATE),
                         .bias = problem_input(posed, MATVEC_BIAS, 0),
                         .gate_bias = problem_input(posed, MATVEC_GATE_BIAS, 0),
                         .residual = residual};
    terms.up_size = root_mean_square(terms.up, weights->distinct);
    terms.gate_size = root_mean_square(terms.gate, weights->distinct);
    const bool passed = is_close(posed, &terms, options->expert + made->where->step, got,
                                 measure_of(posed, path, made->row), result);
    free(got);
    free(residual);
    return passed;
}
