/* What tks_kv_append writes, to the byte, and where. */
#include "attention.h"
#include "check/blocks.h"

/* One key and the same value, into a cache of one slot that was all ones in binary. */
static void *appended(const float *row, tks_type type) {
    enum { DIM = 64 };
    unsigned char ones[2 * DIM * sizeof(float)];
    char *memory = device_copy(memset(ones, 0xff, sizeof ones), sizeof ones);
    const size_t bytes = blocks_bytes(type, DIM);
    const tks_kv_cache cache = kv_cache(memory, memory + bytes, type, 1, 1, 1, DIM);
    const void *input = device_values(row, DIM, TKS_F32);
    const tks_kv_append_args args = kv_append_args(&cache, input, input, ON_DEVICE(int32_t, 0), 1);
    RUN(kv_append, &args);
    device_read(ones, cache.keys, bytes);
    EXPECT(device_holds(cache.values, ones, bytes));
    return memory;
}

static void conversions(void) {
    /* Ties go to the even neighbour, also at the edges of f16's range. */
    const float halves[64] = {1 + 0x1p-11f, 1 + 0x3p-11f, 65519, 65520, 0x1p-25f, 0x3p-25f, -0.0f};
    EXPECT(
        HOLDS(appended(halves, TKS_F16), uint16_t, 0x3c00, 0x3c02, 0x7bff, 0x7c00, 0, 2, 0x8000));
    const float brains[64] = {1 + 0x1p-8f, 1 + 0x3p-8f, -INFINITY, 0x1p-133f, -0.0f};
    EXPECT(HOLDS(appended(brains, TKS_BF16), uint16_t, 0x3f80, 0x3f82, 0xff80, 1, 0x8000));
    EXPECT(device_holds(appended(brains, TKS_F32), brains, sizeof brains));

    float codes[64] = {127, 0.5f, 2.5f, -0.5f, [32] = 3, [63] = NAN};
    EXPECT(
        HOLDS(appended(codes, TKS_Q8_0), int8_t, 0x00, 0x3c, 127, 1, 3, -1, [35] = 0x7e, [67] = 0));
    for (int i = 0; i < COUNT_OF(all_types); i++)
        EXPECT(isnan(device_value(appended(codes, all_types[i]), 63, all_types[i])));
    release_memory();
}

/* The cache has two pages of three slots. Token i's key is i + 1, and its value -i - 1. */
static void slots(tks_type slots_type, const void *given) {
    enum { DIM = 8, SLOTS = 6, TOKENS = 7 };
    float *keys = device_filled((SLOTS + 2) * DIM, 0), *values = device_filled(SLOTS * DIM, 0);
    const tks_kv_cache cache = kv_cache(keys + DIM, values, TKS_F32, 2, 3, 1, DIM);
    tks_kv_append_args args = kv_append_args(
        &cache, device_rows(NUMBERS(1, 2, 3, 4, 5, 6, 7), DIM, TKS_F32), NULL, given, TOKENS);
    args.slots_type = slots_type;
    RUN(kv_append, &args);
    EXPECT_ROWS(keys, DIM, 0, 3, 0, 0, 7, 0, 1, 0);
    EXPECT_ROWS(values, SLOTS * DIM, 0);
    args.values = device_rows(NUMBERS(-1, -2, -3, -4, -5, -6, -7), DIM, TKS_F32);
    RUN(kv_append, &args);
    EXPECT_ROWS(values, DIM, -3, 0, 0, -7, 0, -1);

    const tks_kv_cache empty = kv_cache(NULL, NULL, TKS_F32, 0, 3, 1, DIM);
    args.cache = &empty;
    RUN(kv_append, &args);
    release_memory();
}

enum { TOKENS = 5, KV_HEADS = 3, PAGES = 3, PAGE_SLOTS = 2, PATTERN = 0x5a };

/* Puts one row where tks_convert or tks_quantize, which have tests of their own, say it goes. */
static void expect_row(char *expected, tks_type type, const float *row, int64_t dim) {
    if (type != TKS_Q8_0) {
        must(tks_convert(expected, type, row, TKS_F32, dim));
        return;
    }
    const size_t bytes = blocks_bytes(type, dim);
    const tks_quantize_args args =
        quantize_args(device_values(row, dim, TKS_F32), device_zeros(bytes), type, 1, dim);
    RUN(quantize, &args);
    device_read(expected, args.output, bytes);
    release_memory();
}

/* Keys and values come out of one projection, and go to one array of [pages, heads, slots] whose
 * pages run backwards. Each of its entries is a key, a value and a gap. */
static void strides(tks_type type, tks_type input_type, int64_t key_dim, int64_t value_dim) {
    static const int32_t places[TOKENS] = {4, -1, 1, 2, 5};
    const int64_t head = key_dim + value_dim + 1, count = TOKENS * KV_HEADS * head;
    float *numbers = random_logits(count, (uint64_t)head);
    for (int64_t i = 0; i < count; i++) numbers[i] = roundf(16 * numbers[i]) / 16; /* fits bf16 */
    const int64_t unit = stride_unit(type), key_bytes = (int64_t)blocks_bytes(type, key_dim);
    const int64_t entry = key_bytes + (int64_t)blocks_bytes(type, value_dim) + (unit > 2 ? 4 : 2);
    const int64_t page = KV_HEADS * PAGE_SLOTS * entry, first_page = (PAGES - 1) * page;
    char *expected = must_allocate(PAGES, (size_t)page), *before = must_allocate(PAGES, page);
    memset(before, PATTERN, PAGES * (size_t)page), memset(expected, PATTERN, PAGES * (size_t)page);
    for (int i = 0; i < TOKENS * KV_HEADS; i++) {
        const int32_t place = places[i / KV_HEADS];
        if (place < 0) continue;
        char *row = expected + first_page - place / PAGE_SLOTS * page +
                    (i % KV_HEADS * PAGE_SLOTS + place % PAGE_SLOTS) * entry;
        expect_row(row, type, numbers + i * head, key_dim);
        expect_row(row + key_bytes, type, numbers + i * head + key_dim, value_dim);
    }

    char *memory = device_copy(before, PAGES * (size_t)page);
    tks_kv_cache cache = kv_cache(memory + first_page, memory + first_page + key_bytes, type, PAGES,
                                  PAGE_SLOTS, KV_HEADS, key_dim);
    cache.value_dim = value_dim;
    cache.keys_slot_stride = cache.values_slot_stride = entry / unit;
    cache.keys_head_stride = cache.values_head_stride = PAGE_SLOTS * entry / unit;
    cache.keys_page_stride = cache.values_page_stride = -page / unit;
    const char *input = device_values(numbers, count, input_type);
    tks_kv_append_args args =
        kv_append_args(&cache, input, input + key_dim * stride_unit(input_type),
                       device_copy(places, sizeof places), TOKENS);
    args.type = input_type, args.keys_head_stride = args.values_head_stride = head;
    RUN(kv_append, &args);
    EXPECT(device_holds(memory, expected, PAGES * (size_t)page));
    free(numbers);
    free(expected);
    free(before);
    release_memory();
}

bool test_kv_append(void) {
    conversions();
    slots(TKS_I32, ON_DEVICE(int32_t, 5, -1, 0, 6, INT32_MAX, INT32_MIN, 3));
    slots(TKS_I64, ON_DEVICE(int64_t, 5, -1, 0, 6, (INT64_C(1) << 32) + 1, INT64_MIN, 3));
    for (int i = 0; i < COUNT_OF(cache_types); i++)
        for (int j = 0; j < COUNT_OF(all_types); j++) {
            strides(cache_types[i], all_types[j], TKS_MAX_HEAD_DIM, 32 << j);
            if (cache_types[i] != TKS_Q8_0) strides(cache_types[i], all_types[j], 8, 40 + 16 * j);
        }
    return true;
}
