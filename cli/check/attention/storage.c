#include "check/attention/storage.h"

#include <string.h>

tks_type cache_type(int64_t turn) {
    static const tks_type types[CACHE_TYPES] = {TKS_F16, TKS_BF16, TKS_Q8_0, TKS_F32};
    return types[turn % CACHE_TYPES];
}

int32_t storage_round_dim(tks_type type, int64_t dim) {
    const int64_t step = head_size_step(type);
    return (int32_t)((dim + step - 1) / step * step);
}

/* The largest code is 127, so that quantizing what a block stands for gives the block again. */
static void write_block(int8_t *block, const float *values) {
    float largest = 0;
    for (int i = 0; i < Q8_0_WIDTH; i++)
        if (fabsf(values[i]) > largest || isnan(values[i])) largest = fabsf(values[i]);
    const float scale = largest / 127, inverse = isnormal(scale) ? 1 / scale : 0;
    must(tks_convert(block, TKS_F16, &scale, TKS_F32, 1));
    for (int i = 0; i < Q8_0_WIDTH; i++)
        block[2 + i] = (int8_t)(inverse ? (int)(values[i] * inverse + 128.5f) - 128 : i % 2);
}

void storage_write(void *row, tks_type type, const float *values, int64_t dim) {
    if (type != TKS_Q8_0) {
        must(tks_convert(row, type, values, TKS_F32, dim));
        return;
    }
    for (int64_t i = 0; i < dim / Q8_0_WIDTH; i++)
        write_block((int8_t *)row + i * Q8_0_BYTES, values + i * Q8_0_WIDTH);
}

void storage_read(float *values, tks_type type, const void *row, int64_t dim) {
    if (type != TKS_Q8_0) {
        must(tks_convert(values, TKS_F32, row, type, dim));
        return;
    }
    const int8_t *block = row;
    for (int64_t at = 0; at < dim; at += Q8_0_WIDTH, block += Q8_0_BYTES) {
        float scale;
        must(tks_convert(&scale, TKS_F32, block, TKS_F16, 1));
        for (int i = 0; i < Q8_0_WIDTH; i++) values[at + i] = scale * (float)block[2 + i];
    }
}

operand storage_operand(const tks_kv_cache *shape, int side) {
    const size_t unit = shape->type == TKS_F32 ? 4 : 2;
    const int64_t dim = side == CACHE_KEYS ? shape->key_dim : shape->value_dim;
    return (operand){side == CACHE_KEYS ? "cache.keys" : "cache.values", unit,
                     (int64_t)(blocks_bytes(shape->type, dim) / unit), .axes = 3,
                     .counts = {shape->pages, shape->page_slots, shape->kv_heads}};
}

static int64_t stride_of(const operand *side, int axis, tks_type type) {
    const int64_t stride = operand_stride(side, axis);
    return type == TKS_Q8_0 && stride != TKS_DENSE ? 2 * stride : stride;
}

tks_kv_cache storage_bind(tks_kv_cache shape, const rig *stand, int64_t values_at) {
    const operand *keys = &stand->operands[CACHE_KEYS];
    operand values = stand->operands[CACHE_VALUES];
    shape.keys = rig_address(stand, CACHE_KEYS);
    shape.values = rig_address(stand, CACHE_VALUES);
    if (!values.name && values_at >= 0) {
        values = *keys;
        values.is_dense = false;
        if (shape.keys) shape.values = (char *)shape.keys + blocks_bytes(shape.type, values_at);
    }
    shape.keys_page_stride = stride_of(keys, 0, shape.type);
    shape.keys_slot_stride = stride_of(keys, 1, shape.type);
    shape.keys_head_stride = stride_of(keys, 2, shape.type);
    shape.values_page_stride = stride_of(&values, 0, shape.type);
    shape.values_slot_stride = stride_of(&values, 1, shape.type);
    shape.values_head_stride = stride_of(&values, 2, shape.type);
    return shape;
}

void storage_add_tokens(rig *stand, const tks_kv_cache *shape, int64_t tokens, tks_type type,
                        tks_type slots_type, bool has_values) {
    operand input = {"keys", tks_type_size(type), shape->key_dim, .axes = 2,
                     .counts = {tokens, shape->kv_heads}};
    rig_add(stand, NEW_KEYS, input);
    input.name = "values", input.width = shape->value_dim;
    if (has_values) rig_add(stand, NEW_VALUES, input);
    rig_add(stand, NEW_SLOTS, (operand){"slots", tks_type_size(slots_type), .width = tokens});
}

tks_kv_append_args storage_append_arguments(const rig *stand, const tks_kv_cache *cache,
                                            tks_type type) {
    const operand *arrays = stand->operands;
    tks_kv_append_args args;
    tks_kv_append_init(&args, sizeof args);
    args.cache = cache;
    args.keys = rig_address(stand, NEW_KEYS);
    args.values = rig_address(stand, NEW_VALUES);
    args.slots = rig_address(stand, NEW_SLOTS);
    args.tokens = arrays[NEW_SLOTS].width;
    args.type = type;
    args.slots_type = arrays[NEW_SLOTS].unit == sizeof(int64_t) ? TKS_I64 : TKS_I32;
    args.keys_stride = operand_stride(&arrays[NEW_KEYS], 0);
    args.keys_head_stride = operand_stride(&arrays[NEW_KEYS], 1);
    args.values_stride = operand_stride(&arrays[NEW_VALUES], 0);
    args.values_head_stride = operand_stride(&arrays[NEW_VALUES], 1);
    return args;
}

void storage_allow_for_blocks(estimate *values, int64_t width) {
    for (estimate *block = values; block < values + width; block += Q8_0_WIDTH) {
        double largest = 0;
        for (int i = 0; i < Q8_0_WIDTH; i++)
            largest = isnan(block[i].value) ? INFINITY : fmax(largest, fabs(block[i].value));
        for (int i = 0; i < Q8_0_WIDTH; i++) {
            block[i].allowance += largest * (0.5 / 127 + 0x1p-10) + 127 * 0x1p-25;
            if (largest >= 127 * 65520.0) block[i].value = NAN;
        }
    }
}

int64_t *storage_add_cache(rig *stand, tks_kv_cache *shape, int64_t tokens, tks_type type,
                           bool has_values) {
    random_state *random = stand->random;
    shape->page_slots = random_size(random, tokens + 16);
    shape->pages = tokens / shape->page_slots + 1 + random_below(random, 2);
    for (int side = CACHE_KEYS; side <= CACHE_VALUES; side++)
        rig_add(stand, side, storage_operand(shape, side));
    storage_add_tokens(stand, shape, tokens, type, random_one_in(random, 2) ? TKS_I32 : TKS_I64,
                       has_values);
    return must_allocate((size_t)(shape->pages * shape->page_slots), sizeof(int64_t));
}

void storage_draw_slots(const rig *stand, const tks_kv_cache *shape, int64_t *slots) {
    random_state *random = stand->random;
    const operand *sent = &stand->operands[NEW_SLOTS];
    const int64_t count = shape->pages * shape->page_slots;
    const int64_t outside[] = {-1, -1, count, INT32_MIN,
                               sent->unit == sizeof(int64_t) ? INT64_C(1) << 32 : INT32_MAX};
    for (int64_t i = 0; i < count; i++) {
        const int64_t other = random_below(random, i + 1);
        slots[i] = slots[other], slots[other] = i;
    }
    for (int64_t token = 0; token < sent->width; token++) {
        const bool is_outside = token > 0 && random_one_in(random, 5);
        rig_set_id(stand, NEW_SLOTS, token,
                   is_outside ? RANDOM_CHOICE(random, outside) : slots[token]);
        if (is_outside) slots[token] = -1;
    }
}

unsigned char *storage_convert(const target *reference, tks_type type, const void *input,
                               tks_type input_type, int64_t rows, int64_t dim) {
    unsigned char *output = must_allocate((size_t)rows, blocks_bytes(type, dim));
    tks_quantize_args args;
    tks_quantize_init(&args, sizeof args);
    args.input = input, args.input_type = input_type;
    args.output = output, args.rows = rows, args.width = dim;
    must(type == TKS_Q8_0 ? tks_quantize(&reference->exec, &args)
                          : tks_convert(output, type, input, input_type, rows * dim));
    return output;
}

/* A NaN's payload is free. */
static bool is_stored_as(const unsigned char *got, const unsigned char *right, tks_type type,
                         size_t bytes) {
    if (memcmp(got, right, bytes) == 0) return true;
    if (type == TKS_Q8_0) return false;
    const size_t unit = tks_type_size(type);
    for (size_t at = 0; at < bytes; at += unit) {
        float pair[2];
        storage_read(&pair[0], type, got + at, 1), storage_read(&pair[1], type, right + at, 1);
        if (memcmp(got + at, right + at, unit) != 0 && !(isnan(pair[0]) && isnan(pair[1])))
            return false;
    }
    return true;
}

bool storage_holds(const rig *stand, const tks_kv_cache *shape, int side, int64_t slot,
                   int64_t head, const unsigned char *right) {
    const operand *rows = &stand->operands[side];
    return slot < 0 ||
           is_stored_as(
               rig_claim(stand, side, slot / shape->page_slots, slot % shape->page_slots, head),
               right, shape->type, operand_row_bytes(rows)) ||
           subject_fail(stand->tested, "%s of KV head %d, in slot %d: not the reference's bytes",
                        rows->name, (int)head, (int)slot);
}
