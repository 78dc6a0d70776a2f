/* The refusals of the norm, the rotary embedding and the step's bookkeeping. */
#include "attention.h"
#include "refusals.h"

enum { SECOND = 128, THIRD = 256, FOURTH = 384, KEYS = 512, VALUES = 640 };

static tks_kv_cache cache; /* each good call starts it afresh */
static const int32_t *numbers;

static tks_rms_norm_args good_rms_norm(void) {
    tks_rms_norm_args args;
    tks_rms_norm_init(&args, sizeof args);
    args.x = memory, args.residual = memory + SECOND, args.y = memory + THIRD;
    args.sum = memory + FOURTH, args.weight = memory + KEYS, args.rows = ROWS, args.width = WIDTH;
    return args;
}

static tks_rope_args good_rope(void) {
    cache = kv_cache(memory + KEYS, memory + VALUES, TKS_F16, 1, 4, 1, WIDTH);
    tks_rope_args args;
    tks_rope_init(&args, sizeof args);
    args.q = args.q_out = memory, args.keys = memory + SECOND, args.values = memory + THIRD;
    args.frequencies = (const float *)(memory + FOURTH), args.positions = args.slots = numbers;
    args.tokens = ROWS, args.heads = 2, args.kv_heads = 1, args.dim = WIDTH, args.cache = &cache;
    return args;
}

static tks_advance_args good_advance(void) {
    tks_advance_args args;
    tks_advance_init(&args, sizeof args);
    args.lengths = numbers, args.new_lengths = (int32_t *)memory;
    args.positions = (int32_t *)(memory + SECOND), args.slots = memory + THIRD;
    args.batch = ROWS, args.page_slots = 4;
    return args;
}

static void norm_refusals(void) {
    BAD_CALLS(rms_norm);
    BAD_SHAPE(rms_norm, args.rows = -1, "rows is -1");
    BAD_SHAPE(rms_norm, args.width = 0, "width is 0");
    BAD_SHAPE(rms_norm, args.width = TKS_MAX_WIDTH + 1, "width is 16777217");
    BAD_SHAPE(rms_norm, args.y_type = TKS_Q8_0, "32");
    REFUSES(rms_norm, args.y_type = TKS_Q4_0, TKS_UNSUPPORTED, "y_type is 2, but must be");
    BAD_SHAPE(rms_norm, args.x_type = TKS_Q8_0, "x_type is 8");
    BAD_SHAPE(rms_norm, args.residual_type = TKS_I32, "residual_type is 26");
    BAD_SHAPE(rms_norm, args.weight_type = -1, "weight_type is -1");
    BAD_SHAPE(rms_norm, args.epsilon = 0, "epsilon is 0, but must be from 1e-30 to 1e+30");
    BAD_SHAPE(rms_norm, args.epsilon = NAN, "epsilon is nan");
    BAD_SHAPE(rms_norm, args.weight_offset = INFINITY, "weight_offset is inf");
    BAD_SHAPE(rms_norm, args.residual_after = 2, "residual_after is 2");
    BAD_SHAPE(rms_norm, args.reserved = 1, "reserved is 1");
    BAD_SHAPE(rms_norm, args.y_stride = 7, "y_stride is 7, so rows of width 8 would overlap");
    BAD_SHAPE(rms_norm, args.sum_stride = 0, "sum_stride is 0");
    BAD_STRIDE(rms_norm, x_stride);
    BAD_STRIDE(rms_norm, residual_stride);
    BAD_POINTER(rms_norm, x);
    BAD_POINTER(rms_norm, y);
    INVALID(rms_norm, args.weight = odd_address(), "weight is 0x");
    INVALID(rms_norm, args.residual = NULL, "sum needs a residual");
    INVALID(rms_norm, (args.residual = args.sum = NULL, args.residual_after = 1),
            "residual_after needs a residual");
    INVALID(rms_norm, args.next_weight = args.weight, "next_weight needs residual_after");
    INVALID(rms_norm, args.sum = args.y, "y overlaps sum");
    INVALID(rms_norm, args.weight = args.y, "y overlaps weight");
    INVALID(rms_norm, (args.y = memory, args.y_type = TKS_F16),
            "y is x itself, but its type is f16");
    INVALID(rms_norm, (args.residual = args.sum, args.sum_stride = 9),
            "sum is residual itself, but its stride is 9, not 8");
    WRITES_UNLESS_EMPTY(rms_norm, rows, y);
}

static void rope_refusals(void) {
    BAD_CALLS(rope);
    BAD_SHAPE(rope, args.tokens = -1, "tokens is -1");
    BAD_SHAPE(rope, args.heads = 1025, "heads is 1025");
    BAD_SHAPE(rope, args.dim = 12, "dim is 12, but for f32 must be a multiple of 8");
    BAD_SHAPE(rope, args.dim = 16, "dim 16, but cache.kv_heads is 1 and cache.key_dim 8");
    BAD_SHAPE(rope, args.kv_heads = 2, "kv_heads is 2 and");
    BAD_SHAPE(rope, args.rotary_dim = 10, "rotary_dim is 10, but must be from 0 to 8");
    BAD_SHAPE(rope, args.rotary_dim = 3, "rotary_dim is 3, but must be even");
    BAD_SHAPE(rope, args.interleaved = 2, "interleaved is 2");
    BAD_SHAPE(rope, args.scale = NAN, "scale is nan");
    BAD_SHAPE(rope, args.epsilon = -1, "epsilon is -1");
    BAD_SHAPE(rope, args.type = TKS_Q8_0, "type is 8");
    BAD_SHAPE(rope, args.positions_type = TKS_F32, "positions_type is 0");
    BAD_SHAPE(rope, args.q_out_head_stride = 4, "q_out_head_stride is 4");
    BAD_SHAPE(rope, cache.keys_slot_stride = 0, "cache.keys_slot_stride is 0");
    BAD_STRIDE(rope, keys_stride);
    BAD_STRIDE(rope, values_stride);
    BAD_POINTER(rope, positions);
    BAD_POINTER(rope, frequencies);
    BAD_POINTER(rope, q);
    BAD_POINTER(rope, q_out);
    BAD_POINTER(rope, keys);
    BAD_POINTER(rope, slots);
    INVALID(rope, args.keys_weight = odd_address(), "keys_weight is 0x");
    INVALID(rope, args.heads = 0, "q is given, but heads is 0");
    INVALID(rope, args.cache = NULL, "keys_out is null");
    INVALID(rope, (args.cache = NULL, args.keys_out = memory + KEYS), "values needs a cache");
    INVALID(rope, args.q_out_stride = 32, "q_out is q itself, but has other strides");
    INVALID(rope, args.keys_out = memory, "keys_out overlaps q");
    WRITES_UNLESS_EMPTY(rope, tokens, q_out);
}

static void advance_refusals(void) {
    BAD_CALLS(advance);
    BAD_SHAPE(advance, args.batch = 65537, "batch is 65537");
    BAD_SHAPE(advance, args.tokens = 17, "tokens is 17");
    BAD_SHAPE(advance, args.rows = TKS_ADVANCE_MAX_ROWS + 1, "rows is 1048577");
    BAD_SHAPE(advance, args.page_slots = 0, "page_slots is 0, but must be from 1");
    BAD_SHAPE(advance, args.page_table_width = 1 << 29, "page_table_width is 536870912");
    BAD_SHAPE(advance, args.slots_type = TKS_F32, "slots_type is 0");
    BAD_SHAPE(advance, args.ring = -1, "ring is -1");
    BAD_POINTER(advance, lengths);
    INVALID(advance, args.slots = odd_address(), "slots is 0x");
    INVALID(advance, args.rows = 3, "rows is 3, but without query_offsets must be batch * tokens");
    INVALID(advance, args.page_table = numbers, "page_table_width is 0");
    INVALID(advance, args.page_table_width = 1, "page_table is null");
    INVALID(advance, args.positions = args.new_lengths, "positions overlaps new_lengths");
    INVALID(advance, args.slots = args.positions, "slots overlaps positions");
    WRITES_UNLESS_EMPTY(advance, batch, lengths);
}

void layer_refusals(void) {
    numbers = ON_DEVICE(int32_t, 1, 2);
    norm_refusals();
    rope_refusals();
    advance_refusals();
}
