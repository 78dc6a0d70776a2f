/* The matrix-vector product for `bench`, beside a read of the weights as GGUF holds them. */
#include <math.h>
#include <stdlib.h>

#include "bench/data.h"
#include "check/matvec.h"

static const char *const names[] = {
    "matvec/14336x4096/m1/q2_0",       "matvec/14336x4096/m8/q2_0",
    "matvec/14336x4096/m1/tq2_0",      "matvec/14336x4096/m1/iq1_s",
    "matvec/14336x4096/m1/q3_k",       "matvec/14336x4096/m1/q4_0",
    "matvec/14336x4096/m1/q4_k",       "matvec/14336x4096/m8/q4_k",
    "matvec/14336x4096/m1/q6_k",       "matvec/14336x4096/m1/q8_0",
    "matvec/14336x4096/m8/q8_0",       "matvec/14336x4096/m1/f16",
    "matvec/4096x4096/m1/q2_0",        "matvec/4096x4096/m1/q4_k",
    "matvec/151936x2048/m1/q2_0",      "matvec/151936x2048/m1/q6_k",
    "matvec/64x2560/m1/q2_0",          "matvec/14336x4096/m1/tq1_0",
    "matvec/14336x4096/m1/iq2_xxs",    "matvec/14336x4096/m1/q2_k",
    "matvec/14336x4096/m1/iq3_xxs",    "matvec/14336x4096/m1/iq4_xs",
    "matvec/14336x4096/m1/mxfp4",      "matvec/14336x4096/m1/iq4_nl",
    "matvec/14336x4096/m1/q4_1",       "matvec/14336x4096/m1/q5_0",
    "matvec/14336x4096/m1/q5_1",       "matvec/14336x4096/m1/q5_k",
    "matvec/14336x4096/m1/bf16",       "matvec/14336x4096/m1/f32",
    "matvec/14336x4096/m16/q4_k",      "matvec/14336x4096/m1/q2_0/float",
    "matvec/14336x4096/m1/q4_k/float", "matvec/14336x4096/m8/q4_k/float",
    "matvec/14336x4096/m1/q8_0/float", "matvec/14336x4096/m1/q4_k/ahead",
    "matvec/14336x4096/m1/q4_k/gate",  NULL,
};

/* With an infinity, or sums that overflow f32, no kernel could be verified. */
static bool has_ordinary_values(matrix weights) {
    target reference = target_open("cpu:reference", 1);
    matrix_solve(&weights, &reference);
    target_close(&reference);
    bool are_ordinary = true;
    for (int64_t i = 0; are_ordinary && i < weights.distinct * weights.width; i++)
        are_ordinary = fabsf(weights.values[i]) < 0x1p64F;
    free(weights.values);
    return are_ordinary;
}

static void take_rows(matrix *weights, const bench_case *timed, random_state *random) {
    matrix_take_rows(weights, timed->blocks);
    if (has_ordinary_values(*weights)) return;
    remark("the model's weights for %s are not finite, or are huge, so random ones stand in",
           timed->name);
    matrix_destroy(weights);
    matrix_draw(weights, random);
}

static problem pose(const bench_case *timed, random_state *random) {
    const matvec_options options = {
        case_matrix(timed),
        .x_type = timed->second_type,
        .y_type = timed->second_type,
        .activation = timed->terms[TERM_FLOAT] > 0 ? TKS_ACTIVATION_FLOAT : TKS_ACTIVATION_Q8_0,
        .has_gate = timed->terms[TERM_GATE] > 0,
        .is_quantized_ahead = timed->terms[TERM_AHEAD] > 0};
    problem posed = matvec_pose(options, timed->batch < 17 ? timed->batch + 1 : 17, 1, random);
    data_fill_normal(posed.logits, posed.distinct * posed.width, 1, random);
    /* Low matrices give too few outputs for a steady measure of the error. */
    if (timed->blocks && timed->rows >= posed.matrices[MATVEC_WEIGHTS].distinct)
        take_rows(&posed.matrices[MATVEC_WEIGHTS], timed, random);
    posed.follows_place = true; /* each call has another matrix */
    return posed;
}

const benchmark matvec_benchmark = {
    .operation = &matvec_operation,
    .names = names,
    .max_width = MAX_WEIGHTS_WIDTH,
    .terms = TERM_BIT(TERM_TOKENS) | TERM_BIT(TERM_FLOAT) | TERM_BIT(TERM_AHEAD) |
             TERM_BIT(TERM_GATE) | TERM_BIT(TERM_PLANES),
    .required_terms = TERM_BIT(TERM_TOKENS),
    .has_second_type = true,
    .pose = pose,
    .outputs = 1U << MATVEC_Y,
    .floor = FLOOR_READS_WEIGHTS,
};
