/* The norm and the rotary embedding, with every operand against a forbidden page. */
#include "attention.h"
#include "check/blocks.h"
#include "pages.h"

static void norm(const float *values, int64_t width, tks_type type) {
    const int64_t rows = 1 + width % 2;
    tks_rms_norm_args args;
    tks_rms_norm_init(&args, sizeof args);
    args.x = start_with(values, rows * width, type), args.rows = rows, args.width = width;
    args.x_type = args.residual_type = args.weight_type = type;
    args.y_type = width % 32 ? type : TKS_Q8_0;
    args.y = operand_of(rows, blocks_bytes(args.y_type, width));
    args.weight = values_of(values + 1, width, type);
    EXPECT_RUNS(rms_norm, &args);
    args.residual = values_of(values + 2, rows * width, type);
    args.sum = operand_of(rows * width, tks_type_size(type));
    EXPECT_RUNS(rms_norm, &args);
    args.residual_after = 1, args.next_weight = args.weight;
    EXPECT_RUNS(rms_norm, &args);
}

static void rope(const float *values, int64_t dim, int64_t pairs, tks_type type) {
    tks_rope_args args;
    tks_rope_init(&args, sizeof args);
    args.q = start_with(values, 2 * dim, type), args.q_out = values_of(values, 2 * dim, type);
    args.keys = args.values = values_of(values + 1, dim, type);
    args.q_weight = args.keys_weight = pairs % 3 ? NULL : args.keys;
    args.heads = 2, args.kv_heads = 1, args.dim = dim, args.rotary_dim = 2 * pairs;
    args.type = args.weight_type = type, args.frequencies = floats_of(pairs, 0.5f);
    args.positions = args.slots = integers_of(1, 0, 0);
    const tks_type kept = dim % 32 ? TKS_F16 : TKS_Q8_0;
    const size_t row = blocks_bytes(kept, dim);
    const tks_kv_cache cache = kv_cache(operand_of(1, row), operand_of(1, row), kept, 1, 1, 1, dim);
    args.cache = &cache;
    for (args.interleaved = 0; args.interleaved < 2; args.interleaved++) EXPECT_RUNS(rope, &args);
}

void layer_pages(const float *values) {
    for (int i = 0; i < COUNT_OF(all_types); i++) {
        for (int64_t width = 1; width < 1100; width += width < 70 ? 1 : 37)
            norm(values, width, all_types[i]);
        for (int64_t dim = 8; dim <= 40; dim += 8)
            for (int64_t pairs = 1; pairs <= dim / 2; pairs++)
                rope(values, dim, pairs, all_types[i]);
    }
}
