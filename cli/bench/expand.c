/* Embed and unpack for `bench`, beside a copy that moves as many bytes. */
#include "check/expand.h"
#include "bench/cases.h"

static const char *const embed_names[] = {"embed/151936x2048/m1/q6_k",
                                          "embed/151936x2048/m512/q6_k", NULL};
static const char *const unpack_names[] = {"unpack/14336x4096/q2_0-f16",
                                           "unpack/14336x4096/q4_k-f16",
                                           "unpack/14336x4096/q8_0-bf16", NULL};

static problem pose_embed(const bench_case *timed, random_state *random) {
    enum { IDS = 65537 };
    return embed_pose(case_matrix(timed), timed->second_type, IDS, random);
}

static problem pose_unpack(const bench_case *timed, random_state *random) {
    return unpack_pose(case_matrix(timed), timed->second_type, random);
}

const benchmark embed_benchmark = {
    .operation = &embed_operation,
    .names = embed_names,
    .max_width = MAX_WEIGHTS_WIDTH,
    .terms = TERM_BIT(TERM_TOKENS) | TERM_BIT(TERM_PLANES),
    .required_terms = TERM_BIT(TERM_TOKENS),
    .has_second_type = true,
    .pose = pose_embed,
    .outputs = 1U << EXPANDED_OUTPUT,
    .floor = FLOOR_MOVES_AS_MUCH,
    .gathers_rows = true,
};

const benchmark unpack_benchmark = {
    .operation = &unpack_operation,
    .names = unpack_names,
    .max_width = MAX_WEIGHTS_WIDTH,
    .terms = TERM_BIT(TERM_PLANES),
    .has_second_type = true,
    .pose = pose_unpack,
    .outputs = 1U << EXPANDED_OUTPUT,
    .floor = FLOOR_MOVES_AS_MUCH,
};
