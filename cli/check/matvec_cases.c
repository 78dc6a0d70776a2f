/* The matrix-vector product's cases: every type on both paths, over the shapes at which a kernel
 * may change its method. The seed chooses the other options. */
#include "check/activations.h"
#include "check/matvec.h"

/* A planned case's options. */
enum { FLOAT_PATH = 1, PLANES = 2, GAP = 4 };

/* Around tiles of 16 rows. */
static const int64_t low_rows[] = {1, 64, 7, 33, 16, 129, 2, 48, 17, 100, 15, 257, 31, 65, 530};

/* Around records of 64, steps of 256, and rows that are split into several slices of steps. Those
 * that are no multiple of 32 are for float weights. */
static const int64_t widths[] = {32,   64,   96,   128,  192,  256,  320,  512,  768,   1152,
                                 1280, 1792, 2048, 2304, 2592, 4096, 4352, 8448, 14336, 1,
                                 2,    7,    8,    17,   31,   33,   100,  255,  1001,  2049};

typedef struct planner {
    plan *cases;
    tks_type type;
    unsigned options;
    int64_t turn;
} planner;

/* The width is rounded up to whole blocks. */
static void add(const planner *next, case_style style, int64_t rows, int64_t width, bool is_quick) {
    const int64_t block = tks_block_width(next->type);
    plan_add(next->cases,
             (planned_case){style, next->type, (width + block - 1) / block * block,
                            .is_quick = is_quick, .outputs = rows, .options = next->options});
}

static void plan_widths(const planner *next) {
    int64_t turn = next->turn;
    for (int i = 0; i < COUNT_OF(widths); i++) {
        if (widths[i] % tks_block_width(next->type)) continue;
        int64_t rows = low_rows[turn++ % COUNT_OF(low_rows)];
        if (rows * widths[i] > 1 << 19) rows = 20 + rows % 32;
        add(next, STYLE_TOKENS, rows, widths[i], turn % 4 == 0 && rows * widths[i] < 1 << 17);
    }
}

/* A GPU gives each multiprocessor one tile, several, or several rounds of them. */
static void plan_heights(const planner *next) {
    static const int64_t middling[][2] = {{2100, 1024}, {2500, 2304}, {4300, 512}, {9001, 256},
                                          {1000, 4352}, {6000, 1280}, {3000, 320}};
    static const int64_t tall[][2] = {{20001, 768}, {70001, 32},  {36000, 256}, {80000, 64},
                                      {9000, 2304}, {25000, 160}, {45007, 512}};
    const int64_t *shape = middling[next->turn % COUNT_OF(middling)];
    add(next, STYLE_TOKENS, shape[0], shape[1], next->turn % 14 == 6);
    shape = tall[next->turn % COUNT_OF(tall)];
    add(next, STYLE_TOKENS, shape[0], shape[1], next->turn == 15);
}

static void plan_path(const planner *next) {
    static const int64_t sides[] = {256, 1024, 512, 2048, 768};
    const int64_t turn = next->turn, side = sides[turn % COUNT_OF(sides)];
    add(next, STYLE_TOKEN_COUNTS, 35, turn % 3 ? 288 : 2304, turn % 3 == 1);
    plan_widths(next);
    plan_heights(next);
    add(next, STYLE_CHAIN, side, side, turn % 10 == 0 || turn == 5);
    if (turn % 5 == 0) add(next, STYLE_ALIGNMENTS, 19, 288, turn % 25 == 0);
    if (turn % 7 == 1) add(next, STYLE_BATCHES, 17, 64, turn == 1);
}

void matvec_plan(plan *cases) {
    for (int i = 0; i < WEIGHT_TYPES && is_block_type(weight_type(i)); i++) {
        const planner gap = {cases, weight_type(i), GAP, 0};
        if (gap.type == TKS_Q2_0) add(&gap, STYLE_TOKENS, 64, 2560, true);
        /* Over 64 outputs, chance alone would take one gap in some thousands close to 1%. */
        add(&gap, STYLE_TOKENS, 130, 1280, true);
    }
    for (int i = 0, turn = 0; i <= WEIGHT_TYPES; i++)
        for (unsigned path = 0; path <= FLOAT_PATH; path++) {
            const bool has_planes = i == WEIGHT_TYPES;
            const planner next = {cases, has_planes ? TKS_Q2_0 : weight_type(i),
                                  path | (has_planes ? PLANES : 0), turn++};
            plan_path(&next);
        }
    const planner wide = {cases, TKS_Q4_K, 0, 0}, wide_floats = {cases, TKS_Q2_0, FLOAT_PATH, 0};
    add(&wide, STYLE_TOKENS, 20000, 4096, false);
    add(&wide, STYLE_TOKENS, 40, 53248, false);
    add(&wide_floats, STYLE_TOKENS, 20000, 4352, false);
    add(&wide_floats, STYLE_TOKENS, 40, 53248, false);
}

static void vary(matvec_options *options, bool is_chain, random_state *random) {
    matrix *weights = &options->weights;
    if (random_one_in(random, 2)) options->x_type = plan_type(random_below(random, TYPES));
    if (random_one_in(random, 3)) options->y_type = plan_type(random_below(random, TYPES));
    if (is_chain) options->y_type = options->x_type;
    options->is_quantized_ahead = options->activation == TKS_ACTIVATION_Q8_0 &&
                                  is_block_type(weights->type) && random_one_in(random, 4);
    if (weights->rows * weights->width < 1 << 22 && random_one_in(random, 3)) {
        weights->experts = 2 + random_below(random, 3);
        options->expert = random_below(random, weights->experts);
    }
    /* A bias would drown the products of small scales, and a gate overflow with large ones. */
    if (!is_chain && random_one_in(random, 8)) {
        weights->kind = random_one_in(random, 2) ? SCALES_SMALL : SCALES_LARGE;
        return;
    }
    if (random_one_in(random, 3)) return;
    options->has_bias = random_one_in(random, 2);
    options->has_residual = random_one_in(random, 2);
    options->has_gate = random_one_in(random, 2);
    options->has_gate_bias = options->has_gate && random_one_in(random, 2);
    options->gate_function = random_one_in(random, 2) ? TKS_GATE_SILU : TKS_GATE_GELU_TANH;
}

problem matvec_pose_planned(const planned_case *planned, bool quick, random_state *random) {
    matvec_options options = {{planned->type, planned->outputs, planned->width, 1,
                               .has_planes = planned->options & PLANES},
                              .x_type = TKS_F32,
                              .y_type = TKS_F32,
                              .activation = planned->options & FLOAT_PATH ? TKS_ACTIVATION_FLOAT
                                                                          : TKS_ACTIVATION_Q8_0,
                              .measures_gap = planned->options & GAP};
    const bool is_chain = planned->style == STYLE_CHAIN;
    if (!options.measures_gap) vary(&options, is_chain, random);
    if (options.measures_gap || is_chain) return matvec_pose(options, 5, 1, random);

    const bool is_delicate = options.has_gate || options.weights.kind != SCALES_ORDINARY;
    const bool is_costly = planned->outputs > 1000 || planned->width > 4000;
    return matvec_pose(options,
                       is_costly ? 5
                       : quick   ? 7
                                 : TOKEN_PRODUCT_KINDS,
                       is_delicate ? TOKEN_MODERATE_KINDS : TOKEN_PRODUCT_KINDS, random);
}
