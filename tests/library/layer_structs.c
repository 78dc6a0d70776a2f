/* The layout and the defaults of the norm's, the rotary embedding's and the advance's structs. */
#include "attention.h"
#include "structs.h"

_Static_assert(offsetof(tks_rms_norm_args, residual_type) == 68 &&
                   offsetof(tks_rms_norm_args, reserved) == 100 &&
                   offsetof(tks_rms_norm_args, sum_stride) == 128,
               "tks_rms_norm_args changed");
_Static_assert(offsetof(tks_rope_args, scale) == 124 &&
                   offsetof(tks_rope_args, slots_type) == 164 &&
                   offsetof(tks_rope_args, values_head_stride) == 240,
               "tks_rope_args changed");
_Static_assert(offsetof(tks_advance_args, ring) == 84 &&
                   offsetof(tks_advance_args, page_table_stride) == 104,
               "tks_advance_args changed");

static void defaults(void) {
    EXPECT_DEFAULTS(rms_norm, .rows = 1, .x_type = TKS_F32, .y_type = TKS_F32,
                    .weight_type = TKS_F32, .epsilon = 1e-6f, .residual_type = TKS_F32,
                    .x_stride = TKS_DENSE, .y_stride = TKS_DENSE, .residual_stride = TKS_DENSE,
                    .sum_stride = TKS_DENSE);
    EXPECT_DEFAULTS(
        rope, .tokens = 1, .rotary_dim = TKS_ROPE_WHOLE_HEAD, .scale = 1, .epsilon = 1e-6f,
        .type = TKS_F32, .weight_type = TKS_F32, .positions_type = TKS_I32, .slots_type = TKS_I32,
        .q_stride = TKS_DENSE, .q_head_stride = TKS_DENSE, .q_out_stride = TKS_DENSE,
        .q_out_head_stride = TKS_DENSE, .keys_stride = TKS_DENSE, .keys_head_stride = TKS_DENSE,
        .keys_out_stride = TKS_DENSE, .keys_out_head_stride = TKS_DENSE, .values_stride = TKS_DENSE,
        .values_head_stride = TKS_DENSE);
    EXPECT_DEFAULTS(advance, .batch = 1, .tokens = 1, .rows = TKS_DENSE, .slots_type = TKS_I32,
                    .page_table_stride = TKS_DENSE);
}

static void shorter_rms_norm(size_t size) {
    SHORTER(rms_norm, size);
    args.x = ON_DEVICE(float, 1, -7), args.y = device_filled(3, 0), args.width = 2;
    RUN(rms_norm, &args);
    EXPECT_ROWS(args.y, 1, 0.2f, -1.4f, 0);
    release_memory();
}

/* Each of the four pairs turns by an eighth. */
static void shorter_rope(size_t size) {
    SHORTER(rope, size);
    args.q = ON_DEVICE(float, 3, 3, 3, 3, 1, 1, 1, 1), args.q_out = device_filled(12, 0);
    args.positions = ON_DEVICE(int32_t, 2), args.frequencies = device_filled(4, 0.39269908f);
    args.heads = 1, args.dim = 8;
    RUN(rope, &args);
    EXPECT_ROWS(args.q_out, 4, 1.41421356f, 2.82842712f, 0);
    release_memory();
}

static void shorter_advance(size_t size) {
    SHORTER(advance, size);
    int32_t *numbers = ON_DEVICE(int32_t, 5, 0, 0, 7);
    args.lengths = args.new_lengths = numbers, args.positions = numbers + 1;
    args.slots = numbers + 2, args.page_slots = 5;
    RUN(advance, &args);
    EXPECT(HOLDS(numbers, int32_t, 6, 5, -1, 7));
    release_memory();
}

void layer_structs(void) {
    defaults();
    EVERY_SIZE(rms_norm, rows);
    EVERY_SIZE(rope, tokens);
    EVERY_SIZE(advance, batch);
}
