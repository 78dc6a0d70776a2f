/* The weighted sum of a token's experts. A lane adds its column's terms in the order of the slots,
 * so no schedule changes its bits. */
#include "core/experts.h"
#include "cpu/kernels.h"
#include "cpu/products/words.h"
#include "cpu/schedule.h"

enum {
    STEP_VECTORS = 4, /* whose sums are interleaved, to hide their latency */
    STEP = STEP_VECTORS * LANES,
    TERMS_PER_LOGIT = 4 /* that take about as long */
};

/* The slots that count, and the token's other rows, which may be null. */
typedef struct terms {
    const void *outputs[TKS_ROUTE_MAX_K], *shared, *residual;
    float weights[TKS_ROUTE_MAX_K], shared_weight;
    int64_t count;
    void *y;
} terms;

static void find_terms(const tks_combine_args *args, int64_t token, terms *to) {
    to->count = 0, to->shared = to->residual = NULL, to->shared_weight = 1;
    for (int64_t slot = 0; slot < args->k; slot++) {
        if (!tks_slot_counts(args, token, slot)) continue;
        to->outputs[to->count] =
            tks_element(args->outputs, args->outputs_type,
                        token * args->outputs_stride + slot * args->outputs_slot_stride);
        to->weights[to->count++] = args->weights[token * args->weights_stride + slot];
    }
    if (args->shared)
        to->shared = tks_element(args->shared, args->shared_type, token * args->shared_stride);
    if (args->shared_gate) {
        const double gate =
            tks_load(args->shared_gate, args->shared_gate_type, token * args->shared_gate_stride);
        to->shared_weight = (float)(1 / (1 + exp(-gate)));
    }
    if (args->residual)
        to->residual = tks_element(args->residual, args->y_type, token * args->residual_stride);
    to->y = tks_element(args->y, args->y_type, token * args->y_stride);
}

/* Columns that are summed together: whole vectors, or one that may be cut short. */
typedef struct span {
    int64_t first, vectors, lanes;
} span;

INLINE void add_row(tks_type type, const void *row, float weight, span at, vf *sums) {
    UNROLL
    for (int64_t i = 0; i < at.vectors; i++) {
        const void *from = tks_element(row, type, at.first + i * LANES);
        sums[i] = vf_fma(vf_load_within(from, type, 0, at.lanes), vf_set(weight), sums[i]);
    }
}

INLINE void add_slots(tks_type type, const terms *token, span at, vf *sums) {
    for (int64_t i = 0; i < token->count; i++)
        add_row(type, token->outputs[i], token->weights[i], at, sums);
}

INLINE void finish_span(tks_type type, const terms *token, span at, vf *sums) {
    if (token->residual) add_row(type, token->residual, 1, at, sums);
    UNROLL
    for (int64_t i = 0; i < at.vectors; i++)
        store_rounded(type, token->y, at.first + i * LANES, sums[i], at.lanes);
}

INLINE void combine_span(const tks_combine_args *args, const terms *token, span at) {
    vf sums[STEP_VECTORS] = {{0}};
    WITH_TYPE(args->outputs_type, add_slots, token, at, sums);
    if (token->shared)
        WITH_TYPE(args->shared_type, add_row, token->shared, token->shared_weight, at, sums);
    WITH_TYPE(args->y_type, finish_span, token, at, sums);
}

/* The items are the steps of all tokens. */
static void combine_range(const void *opaque, int64_t first, int64_t end, int64_t worker) {
    const tks_combine_args *args = opaque;
    const int64_t steps = divide_up(args->width, STEP);
    for (int64_t index = first / steps; index * steps < end; index++) {
        terms token;
        find_terms(args, index, &token);
        const int64_t stop = min_i64((end - index * steps) * STEP, args->width);
        int64_t column = max_i64(first - index * steps, 0) * STEP;
        for (; column + STEP <= stop; column += STEP)
            combine_span(args, &token, (span){column, STEP_VECTORS, LANES});
        for (; column < stop; column += LANES)
            combine_span(args, &token, (span){column, 1, min_i64(stop - column, LANES)});
    }
}

tks_status PER_ISA(combine)(const tks_exec *exec, const tks_combine_args *args) {
    run_ranges(exec->device, args->tokens * divide_up(args->width, STEP),
               (args->k + 1) * STEP / TERMS_PER_LOGIT, combine_range, args);
    return TKS_OK;
}
