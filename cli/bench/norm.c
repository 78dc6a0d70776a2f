/* RMSNorm for `bench`, beside a copy that moves as many bytes. A case's type is y's. */
#include "check/norm.h"
#include "bench/data.h"

static const char *const names[] = {
    "rms_norm/1x4096/f32",
    "rms_norm/1x4096/q8_0/residual",
    "rms_norm/1x1152/q8_0/residual-after-next", /* Gemma 3 1B */
    "rms_norm/16x4096/q8_0/residual",
    "rms_norm/4096x4096/bf16-bf16",
    "rms_norm/4096x4096/bf16-bf16/residual",
    "rms_norm/131072x128/bf16-bf16",
    NULL,
};

static void require_fit(const char *text, const bench_case *shape) {
    const double *terms = shape->terms;
    if (shape->width % tks_block_width(shape->type))
        die("in %s, the width must be a multiple of 32", text);
    if (terms[TERM_NEXT] > terms[TERM_AFTER] || terms[TERM_AFTER] > terms[TERM_RESIDUAL])
        die("in %s, next needs after, and after needs residual", text);
}

static problem pose(const bench_case *timed, random_state *random) {
    const double *terms = timed->terms;
    const tks_type floats = timed->second_type;
    const norm_options options = {
        (norm_form)(terms[TERM_RESIDUAL] + terms[TERM_AFTER] + terms[TERM_NEXT]),
        .x_type = floats,
        .y_type = timed->type,
        .residual_type = floats,
        .weight_type = floats,
        .epsilon = 1e-6f,
        .has_weight = true};
    return norm_pose(options, timed->width, (1 << 19) / timed->width | 1, random);
}

const benchmark rms_norm_benchmark = {
    .operation = &rms_norm_operation,
    .names = names,
    .max_width = TKS_MAX_WIDTH,
    .terms = TERM_BIT(TERM_RESIDUAL) | TERM_BIT(TERM_AFTER) | TERM_BIT(TERM_NEXT),
    .has_second_type = true,
    .has_floats_or_q8_0 = true,
    .require_fit = require_fit,
    .pose = pose,
    .outputs = 1U << NORM_SUM | 1U << NORM_Y,
    .floor = FLOOR_MOVES_AS_MUCH,
};
