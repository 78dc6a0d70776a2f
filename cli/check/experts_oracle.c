/* What the expert layer should give: sums in double, each with an allowance that follows from the
 * budgets of the products. It shares no code with any back end's layer.
 *
 * No fixed budget would do. On the Q8_0 path, an error of 1e-7 in a hidden value can change its
 * code, and so the outputs by 1e-3. But only codes near a boundary can change, so the allowance
 * has room for just those. */
#include <inttypes.h>
#include <stdlib.h>

#include "check/activations.h"
#include "check/exact.h"
#include "check/experts.h"

enum { BLOCK = 32, LARGEST_CODE = 127 }; /* of Q8_0 */

/* A budget bounds the norm of a product's errors; one of them may be this many times as large. */
#define WORST_OVER_TYPICAL 4
/* The errors of hidden values add as squares only on average. */
#define CHANCE 2

/* Activations, and how far a back end's may be from them. */
typedef struct hidden {
    float *values, *doubts;
    int64_t count;
} hidden;

static bool is_quantized(const problem *posed, int stack) {
    return ((const layer *)posed->own)->options.activation == TKS_ACTIVATION_Q8_0 &&
           is_block_type(posed->matrices[stack].type);
}

static double budget_of(const problem *posed, int stack, bool may_have_mean) {
    if (!is_quantized(posed, stack)) return budgets[MEASURE_FLOAT_PATH].limit;
    const bool cancels = may_have_mean && has_minimum(posed->matrices[stack].type);
    return budgets[cancels ? MEASURE_MINIMUM : MEASURE_Q8_0_PATH].limit;
}

/* The products of a stack's distinct rows, for the caller to free. */
static estimate *multiply(const matrix *stack, const float *x, double error) {
    double *sums = must_allocate((size_t)stack->distinct, sizeof *sums);
    for (int64_t row = 0; row < stack->distinct; row++)
        sums[row] = exact_dot(stack->values + row * stack->width, x, stack->width);
    const double typical = root_mean_square(sums, stack->distinct);
    estimate *products = must_allocate((size_t)stack->distinct, sizeof *products);
    for (int64_t row = 0; row < stack->distinct; row++)
        products[row] = (estimate){sums[row], error * fmax(fabs(sums[row]), typical)};
    free(sums);
    return products;
}

/* A token's hidden value for each distinct row of `gate` and `up`, for the caller to free. */
static estimate *open_gates(const problem *posed, int64_t token, const float *quantized_x) {
    estimate *products[2];
    for (int i = EXPERTS_GATE; i <= EXPERTS_UP; i++)
        products[i] =
            multiply(&posed->matrices[i],
                     (is_quantized(posed, i) ? quantized_x : posed->logits) + token * posed->width,
                     budget_of(posed, i, activations_are_offset(posed, token)));
    for (int64_t row = 0; row < posed->matrices[EXPERTS_UP].distinct; row++) {
        const estimate g = products[EXPERTS_GATE][row], up = products[EXPERTS_UP][row];
        const opening open = open_gate(((const layer *)posed->own)->options.gate_function, g.value);
        products[EXPERTS_UP][row] = (estimate){g.value * open.share * up.value,
                                               fabs(g.value * open.share) * up.allowance +
                                                   fabs(open.slope * up.value) * g.allowance +
                                                   0x1p-21 * fabs(g.value * up.value)};
    }
    free(products[EXPERTS_GATE]);
    return products[EXPERTS_UP];
}

static double half_scale(double largest) {
    const double scale = largest / LARGEST_CODE, unit = unit_in_last_place(TKS_F16, (float)scale);
    return rint(scale / unit) * unit;
}

static double code_of(double magnitude, double largest) {
    if (magnitude <= 0) return 0;
    return magnitude >= largest ? LARGEST_CODE : (int)(magnitude * LARGEST_CODE / largest + 0.5);
}

/* Quantizes three times: the values, and the least and the greatest that they may be. */
static void quantize_block(float *values, float *doubts) {
    double largest = 0, least = 0, most = 0;
    for (int i = 0; i < BLOCK; i++) {
        if (isnan(values[i])) return;
        const double magnitude = fabsf(values[i]), doubt = WORST_OVER_TYPICAL * doubts[i];
        if (magnitude > largest) largest = magnitude;
        if (magnitude - doubt > least) least = magnitude - doubt;
        if (magnitude + doubt > most) most = magnitude + doubt;
    }
    const double scale = half_scale(largest), low = half_scale(least), high = half_scale(most);
    for (int i = 0; i < BLOCK; i++) {
        const double magnitude = fabsf(values[i]), doubt = WORST_OVER_TYPICAL * doubts[i];
        const double rounded = code_of(magnitude, largest) * scale;
        const double below = rounded - code_of(magnitude - doubt, most) * low;
        const double above = code_of(magnitude + doubt, least) * high - rounded;
        values[i] = copysignf((float)rounded, values[i]);
        doubts[i] = (float)(below > above ? below : above);
    }
}

/* Adds to each product's allowance what the doubts may add to it. */
static void spread_doubts(const matrix *down, hidden inner, estimate *outputs) {
    double *squares = must_allocate((size_t)down->distinct, sizeof *squares);
    for (int64_t i = 0; i < inner.count; i++) {
        if (inner.doubts[i] == 0) continue;
        for (int64_t row = 0; row < down->distinct; row++) {
            const double change = (double)down->values[row * down->width + i] * inner.doubts[i];
            squares[row] += change * change;
        }
    }
    for (int64_t row = 0; row < down->distinct; row++)
        outputs[row].allowance += CHANCE * sqrt(squares[row]);
    free(squares);
}

static estimate *run_down(const problem *posed, const estimate *gated, int64_t first_row) {
    const matrix *down = &posed->matrices[EXPERTS_DOWN];
    float *memory = must_allocate(2 * (size_t)down->width, sizeof *memory);
    const hidden inner = {memory, memory + down->width, down->width};
    for (int64_t i = 0; i < inner.count; i++) {
        const estimate own = gated[(first_row + i) % posed->matrices[EXPERTS_UP].distinct];
        inner.values[i] = (float)own.value;
        inner.doubts[i] = (float)own.allowance;
    }
    for (int64_t i = 0; i < inner.count && is_quantized(posed, EXPERTS_DOWN); i += BLOCK)
        quantize_block(inner.values + i, inner.doubts + i);
    estimate *outputs = multiply(down, inner.values, budget_of(posed, EXPERTS_DOWN, true));
    spread_doubts(down, inner, outputs);
    free(memory);
    return outputs;
}

static estimate **outputs_of(const problem *posed, int64_t token, int64_t expert) {
    const matrix *up = &posed->matrices[EXPERTS_UP];
    return ((const layer *)posed->own)->outputs + token * up->distinct +
           matrix_distinct_row(up, expert, 0);
}

static void solve_token(const problem *posed, int64_t token, const float *quantized_x) {
    const mixture *sum = &((const layer *)posed->own)->options.sum;
    estimate *gated = open_gates(posed, token, quantized_x);
    for (int64_t key = token; key < problem_keys(posed); key += posed->distinct)
        for (int64_t slot = 0; slot < sum->k; slot++) {
            const int64_t expert = mixture_expert(posed, sum, key, slot);
            if (expert < 0 || *outputs_of(posed, token, expert)) continue;
            *outputs_of(posed, token, expert) = run_down(
                posed, gated, matrix_distinct_row(&posed->matrices[EXPERTS_UP], expert, 0));
        }
    free(gated);
}

static int64_t output_count(const problem *posed) {
    return posed->distinct * posed->matrices[EXPERTS_UP].distinct;
}

void experts_solve(problem *posed, target *reference) {
    layer *own = posed->own;
    own->outputs = (estimate **)must_allocate((size_t)output_count(posed), sizeof *own->outputs);
    if (own->options.is_routed) return;
    matrix quantized = {0};
    if (is_quantized(posed, EXPERTS_GATE) || is_quantized(posed, EXPERTS_UP))
        quantized = quantized_rows(posed, reference);
    for (int64_t token = 0; token < posed->distinct; token++)
        solve_token(posed, token, quantized.values);
    if (own->options.is_quantized_ahead) {
        problem_replace_logits(posed, quantized.blocks, quantized.row_bytes);
        quantized.blocks = NULL;
    }
    matrix_destroy(&quantized);
}

void experts_release(problem *posed) {
    const layer *own = posed->own;
    for (int64_t i = 0; i < output_count(posed); i++) free(own->outputs[i]);
    free((void *)own->outputs);
}

static total *exact_totals(const problem *posed, const outcome *made) {
    const mixture *sum = &((const layer *)posed->own)->options.sum;
    const matrix *down = &posed->matrices[EXPERTS_DOWN];
    const float *weights = problem_input(posed, MIXTURE_WEIGHTS, made->key);
    total *totals = mixture_start_totals(posed, sum, made->row);
    for (int64_t slot = 0; slot < sum->k; slot++) {
        const int64_t expert = mixture_expert(posed, sum, made->key, slot);
        if (expert < 0) continue;
        const estimate *outputs = *outputs_of(posed, made->row, expert);
        int64_t row = matrix_distinct_row(down, expert, 0);
        for (int64_t i = 0; i < sum->width; i++, row = row + 1 < down->distinct ? row + 1 : 0) {
            const double term = weights[slot] * outputs[row].value;
            totals[i].value += term;
            totals[i].magnitudes += fabs(term);
            totals[i].allowance += fabsf(weights[slot]) * outputs[row].allowance;
        }
    }
    return totals;
}

bool experts_judge(const problem *posed, int array, const outcome *made, verdict *result) {
    const mixture *sum = &((const layer *)posed->own)->options.sum;
    total *totals = exact_totals(posed, made);
    float *got = widened(made->got[array], sum->y_type, sum->width);
    double errors = 0, allowances = 0, worst = 0;
    int64_t at = 0;
    for (int64_t i = 0; i < sum->width; i++) {
        const double rounding = budgets[MEASURE_COMBINE].limit * totals[i].magnitudes + 0x1p-126;
        const double error = excess(got[i], totals[i].value, rounding, sum->y_type);
        errors += error * error;
        allowances += totals[i].allowance * totals[i].allowance;
        if (error <= worst) continue;
        worst = error;
        at = i;
    }
    if (sum->width < STEADY_OUTPUTS) allowances *= STEADY_OUTPUTS / (double)sum->width;
    const double share = errors == 0 || isinf(errors) ? errors : sqrt(errors / allowances);
    const bool passed = verdict_admits(result, MEASURE_LAYER, share) ||
                        verdict_reject(result,
                                       "the error is %.3g times the allowance; element %" PRId64
                                       " is %.9g, not %.9g (give or take %.3g)",
                                       share, at, got[at], totals[at].value, totals[at].allowance);
    free(got);
    free(totals);
    return passed;
}
