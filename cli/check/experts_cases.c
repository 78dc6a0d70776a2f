/* The expert layer's cases: every type on both paths, over the shapes and the loads at which a
 * kernel may change its method. The seed chooses the other options. */
#include "check/activations.h"
#include "check/experts.h"

/* A planned case's options: these flags, and then its place among the shapes. */
enum { FLOAT_PATH = 1, PLANES = 2, OTHER_DOWN = 4, OTHER_GATE = 8, ROUTED = 16, PLACE = 32 };

/* The first two are rounded up to whole blocks. */
typedef struct shape {
    int64_t width, expert_width, rows, experts, k;
    int64_t max_tokens; /* 0 for no limit */
} shape;

enum {
    CROWDED = 0,
    SMALL = CROWDED + 5,
    MIDDLING = SMALL + 11,
    WIDE = MIDDLING + 7,
    BUSY = WIDE + 5,
    SQUARE = BUSY + 7,
    SHAPES = SQUARE + 5
};

static const shape shapes[SHAPES] = {
    /* From 1 to 33 tokens, these pass 24 slots in all, and 8 and 16 on one expert. */
    [CROWDED] = {96, 32, 35, 1, 1, 0},
    {64, 96, 17, 3, 2, 0},
    {288, 64, 48, 2, 3, 0},
    {32, 160, 70, 5, 4, 0},
    {128, 32, 16, 9, 8, 0},
    /* Around tiles of 16 rows, records of 64 and steps of 256. */
    [SMALL] = {1, 1, 1, 1, 1, 0},
    {7, 17, 7, 4, 2, 0},
    {33, 100, 129, 7, 3, 0},
    {255, 31, 64, 33, 6, 0},
    {64, 64, 64, 2, 32, 0},
    {192, 224, 15, 64, 1, 0},
    {320, 128, 257, 8, 2, 0},
    {256, 256, 256, 16, 4, 0},
    {100, 2, 530, 129, 5, 0},
    {160, 288, 2, 3, 9, 0},
    {32, 32, 33, 256, 17, 0},
    /* Rows of several steps, and more tiles than a GPU has multiprocessors. */
    [MIDDLING] = {2048, 512, 2048, 4, 8, 0},
    {1280, 768, 100, 6, 2, 0},
    {512, 1792, 500, 3, 4, 0},
    {2304, 96, 2100, 12, 10, 0},
    {768, 2304, 31, 2, 1, 0},
    {1001, 1408, 1001, 5, 6, 0},
    {4352, 256, 4300, 3, 2, 0},
    [WIDE] = {2048, 512, 2048, 256, 8, 0},
    {8448, 256, 8200, 3, 2, 0},
    {256, 8448, 130, 2, 2, 0},
    {7168, 2048, 7168, 2, 3, 0},
    {4096, 14336, 40, 2, 1, 0},
    /* Hundreds of tokens: a whole pass, one more, and several; on few experts, and on very many. */
    [BUSY] = {32, 32, 20, 8, 2, 1100},
    {32, 32, 16, 1024, 32, 512},
    {64, 32, 33, 1, 1, 4500},
    {32, 64, 48, 1000, 7, 513},
    {64, 64, 17, 2, 32, 1100},
    {256, 256, 80, 65, 8, 530},
    {32, 32, 250, 513, 32, 1100},
    /* For chains, whose outputs go back in. */
    [SQUARE] = {256, 64, 256, 8, 2, 0},
    {256, 32, 256, 64, 8, 0},
    {512, 256, 512, 5, 1, 0},
    {2048, 512, 2048, 16, 4, 0},
    {256, 256, 256, 40, 32, 0},
};

typedef struct planner {
    plan *cases;
    tks_type type;
    unsigned options;
} planner;

/* Takes the shapes from `first` to before `end` in turn. */
static void add(planner next, case_style style, int first, int end, int turn, unsigned options,
                bool is_quick) {
    const int place = first + turn % (end - first);
    plan_add(next.cases,
             (planned_case){style, next.type, shapes[place].width, .is_quick = is_quick,
                            .options = next.options | options | (unsigned)place * PLACE});
}

/* A stack of many experts, each at least a block square, would take long to pack. */
static bool has_small_blocks(tks_type type) { return tks_block_width(type) <= 64; }

static void plan_path(planner next, int turn) {
    static const unsigned mixes[] = {0, OTHER_DOWN, OTHER_GATE | OTHER_DOWN, 0, OTHER_GATE};
    const bool is_small = has_small_blocks(next.type);
    add(next, STYLE_TOKEN_COUNTS, CROWDED, SMALL, turn, 0, is_small && turn % 3 == 0);
    add(next, STYLE_TOKENS, CROWDED, SMALL - 1, turn + 1, 0, true);
    for (int i = 0; i < (is_small ? 10 : 5); i++)
        add(next, STYLE_TOKENS, SMALL, MIDDLING - (is_small ? 0 : 1), 5 * turn + i, mixes[i % 5],
            (5 * turn + i) % 11 < 4 && is_small);
    add(next, STYLE_TOKENS, MIDDLING, WIDE, turn, 0, false);
    add(next, STYLE_TOKENS, MIDDLING, WIDE, turn + 3, mixes[1 + turn / 2 % 2], false);
    if (is_small)
        add(next, STYLE_BATCHES, BUSY, SQUARE, turn, 0, turn == 0);
    else if (turn % 3 == 0)
        add(next, STYLE_BATCHES, BUSY + 5, BUSY + 6, turn, turn % 2 ? 0 : OTHER_GATE, false);
    add(next, STYLE_CHAIN, SQUARE, SHAPES, turn, turn % 4 == 3 ? 0 : ROUTED,
        turn == 0 || turn == 6 || turn == 35);
    if (turn % 6 == 0) add(next, STYLE_ALIGNMENTS, CROWDED, SMALL, turn, 0, turn == 6);
}

void experts_plan(plan *cases) {
    for (int i = 0, turn = 0; i <= WEIGHT_TYPES; i++)
        for (unsigned path = 0; path <= FLOAT_PATH; path++) {
            const bool has_planes = i == WEIGHT_TYPES;
            plan_path((planner){cases, has_planes ? TKS_Q2_0 : weight_type(i),
                                path | (has_planes ? PLANES : 0)},
                      turn++);
        }
    static const tks_type wide_types[] = {TKS_Q3_K, TKS_Q4_0, TKS_Q6_K, TKS_Q2_0, TKS_Q4_K};
    for (int turn = 0; turn < BUSY - WIDE; turn++)
        add((planner){cases, wide_types[turn], 0}, STYLE_TOKENS, WIDE, BUSY, turn, 0, false);
    add((planner){cases, TKS_F16, 0}, STYLE_TOKENS, WIDE, BUSY, 1, 0, false);
    add((planner){cases, TKS_Q4_K, FLOAT_PATH}, STYLE_TOKENS, WIDE, BUSY, 2, 0, false);
    for (int turn = 0; turn < SQUARE - BUSY; turn++)
        add((planner){cases, TKS_Q4_0, 0}, STYLE_BATCHES, BUSY, SQUARE, turn, 0, turn == 1);
    add((planner){cases, TKS_Q8_0, 0}, STYLE_BATCHES, BUSY, SQUARE, 0, OTHER_GATE, false);
}

static tks_type another_type(tks_type taken, bool must_be_small, random_state *random) {
    for (;;) {
        const tks_type type = random_one_in(random, 4)
                                  ? plan_type(random_below(random, TYPES))
                                  : weight_type(random_below(random, WEIGHT_TYPES));
        if (type != taken && (!must_be_small || has_small_blocks(type))) return type;
    }
}

static int64_t whole_blocks(int64_t width, tks_type type) {
    const int64_t block = tks_block_width(type);
    return (width + block - 1) / block * block;
}

static experts_options planned_options(const planned_case *planned, random_state *random) {
    const shape *own = &shapes[planned->options / PLACE];
    const unsigned others[EXPERTS_STACKS] = {OTHER_GATE, 0, OTHER_DOWN};
    experts_options options = {mixture_create(own->k, own->rows, own->experts), .x_type = TKS_F32,
                               .activation = planned->options & FLOAT_PATH ? TKS_ACTIVATION_FLOAT
                                                                           : TKS_ACTIVATION_Q8_0,
                               .is_routed = planned->options & ROUTED};
    for (int i = 0; i < EXPERTS_STACKS; i++) {
        const bool is_other = planned->options & others[i];
        options.types[i] =
            is_other ? another_type(planned->type, own->experts > 128, random) : planned->type;
        options.has_planes[i] = is_other ? options.types[i] == TKS_Q2_0 && random_one_in(random, 2)
                                         : planned->options & PLANES;
    }
    /* The same type to the caller, but packed in another way. */
    if (planned->options & OTHER_GATE && planned->type == TKS_Q2_0 && random_one_in(random, 2)) {
        options.types[EXPERTS_GATE] = TKS_Q2_0;
        options.has_planes[EXPERTS_GATE] = !options.has_planes[EXPERTS_UP];
    }
    options.width = whole_blocks(whole_blocks(own->width, options.types[EXPERTS_GATE]),
                                 options.types[EXPERTS_UP]);
    options.expert_width = whole_blocks(own->expert_width, options.types[EXPERTS_DOWN]);
    return options;
}

static void vary(experts_options *options, bool is_chain, random_state *random) {
    mixture *sum = &options->sum;
    mixture_vary(sum, random);
    if (random_one_in(random, 2)) options->x_type = plan_type(random_below(random, TYPES));
    options->gate_function = random_one_in(random, 3) ? TKS_GATE_GELU_TANH : TKS_GATE_SILU;
    options->is_quantized_ahead = !is_chain && options->activation == TKS_ACTIVATION_Q8_0 &&
                                  is_block_type(options->types[EXPERTS_GATE]) &&
                                  is_block_type(options->types[EXPERTS_UP]) &&
                                  random_one_in(random, 4);
    if (is_chain) sum->y_type = options->x_type;
    if (!options->is_routed) return;
    sum->indices_type = TKS_I32;
    sum->first_expert = 0;
}

problem experts_pose_planned(const planned_case *planned, bool quick, random_state *random) {
    const shape *own = &shapes[planned->options / PLACE];
    const bool is_chain = planned->style == STYLE_CHAIN;
    experts_options options = planned_options(planned, random);
    vary(&options, is_chain, random);
    const int64_t weights = own->k * options.expert_width * (2 * options.width + own->rows);
    const int64_t tokens = weights > 1 << 22            ? 3
                           : quick || weights > 1 << 20 ? 5
                                                        : TOKEN_MODERATE_KINDS;
    /* Where there are many experts, enough draws to name most of them. */
    const int64_t draws =
        own->max_tokens ? 1 + (quick ? 1 : 3) * own->experts / (own->k * tokens) : 1;
    problem posed =
        experts_pose(options, tokens, draws, is_chain ? 1 : TOKEN_MODERATE_KINDS, random);
    if (own->max_tokens) posed.max_rows = own->max_tokens;
    if (!options.is_routed) mixture_supply_awkward_ids(&posed, &options.sum, random);
    return posed;
}
