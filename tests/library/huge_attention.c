/* Caches, queries and partial results whose offsets pass 2^31 and 2^32. Few pages are touched. */
#include "attention.h"
#include "check/blocks.h"

#define FAR (INT64_C(1) << 32) /* bytes */

enum { DIM = 64, ROOM = 1 << 14 };

/* Q8_0 keeps 127 * 2^n exactly. */
static void append(const tks_kv_cache *cache, const float *numbers, int64_t count,
                   const void *slots) {
    const void *rows = device_rows(numbers, count, cache->key_dim, TKS_F32);
    tks_kv_append_args args = kv_append_args(cache, rows, NULL, slots, count / cache->kv_heads);
    args.slots_type = TKS_I64;
    if (cache->values != cache->keys) args.values = rows;
    RUN(kv_append, &args);
}

/* The last page starts past `bytes`. A query sees its one value, and the first page's zeros. */
static bool last_page(tks_type type, int64_t dim, int64_t bytes, float value) {
    enum { SLOTS = 16 };
    const int64_t page_bytes = SLOTS * (int64_t)blocks_bytes(type, dim);
    const int64_t last = bytes / page_bytes + 1;
    char *memory = device_sparse_zeros((size_t)((last + 1) * page_bytes), 0);
    if (!memory) return false;
    const tks_kv_cache cache = kv_cache(memory, memory, type, last + 1, SLOTS, 1, dim);
    append(&cache, &value, 1, ON_DEVICE(int64_t, last * SLOTS));
    EXPECT(!HOLDS(memory + last * page_bytes, int32_t, 0));

    tks_attention_args args =
        attention_args(&cache, device_filled(2 * dim, 0), device_filled(2 * dim, UNWRITTEN), 1, 2);
    args.page_table = ON_DEVICE(int32_t, (int32_t)last, -1, 0, (int32_t)last);
    args.page_table_width = 2, args.lengths = ON_DEVICE(int32_t, 1, 2 * SLOTS);
    RUN(attention, &args);
    EXPECT_ROWS(args.out, dim, value, value / (2 * SLOTS));
    release_memory();
    return true;
}

/* Three pages of three slots of three KV heads, with `far` bytes between those of one axis. All is
 * zero but the last slot of the last page. */
static void far_axis(char *memory, tks_type type, int axis, int64_t far) {
    enum { N = 3, COUNT = N * N };
    const int64_t unit = stride_unit(type), row = (int64_t)blocks_bytes(type, DIM) / unit;
    int64_t strides[] = {N * N * row, N * row, row};
    const int64_t most = on_vulkan() ? INT32_MAX - 1 : INT64_MAX, wanted = far / unit;
    strides[axis] = wanted > most ? most : wanted < -most ? -most : wanted;
    tks_kv_cache cache = kv_cache(memory, memory + ROOM / 2, type, N, N, N, DIM);
    cache.keys_page_stride = cache.values_page_stride = strides[0];
    cache.keys_slot_stride = cache.values_slot_stride = strides[1];
    cache.keys_head_stride = cache.values_head_stride = strides[2];
    append(&cache, NUMBERS(127, 254, 508), ON_DEVICE(int64_t, COUNT - 1));
    const int64_t last = (N - 1) * (strides[0] + strides[1] + strides[2]) * unit;
    EXPECT(!HOLDS(memory + last, int32_t, 0));

    float *floats = device_filled(COUNT * (DIM + N), UNWRITTEN), *scores = floats + COUNT * DIM;
    tks_attention_args fused = attention_args(&cache, device_filled(DIM, 1), floats, N, N);
    fused.q_head_stride = 0, fused.scale = 1.0f / DIM;
    RUN(attention, &fused);
    EXPECT_ROWS(fused.out, DIM, 0, 0, 0, 0, 0, 0, 127, 254, 508);
    const tks_attention_scores_args first = scores_stage(&fused, scores);
    const tks_attention_apply_args third = apply_stage(&fused, scores);
    RUN(attention_scores, &first);
    RUN(attention_apply, &third);
    EXPECT_ROWS(third.out, DIM, 0, 0, 0, 0, 0, 0, 127 * 127, 254 * 254, 508 * 508);
}

/* Sequence i has two slots, of 0 and of i + 1, and every other operand's row i lies i * 2^30 floats
 * on. Then the three outputs are merged as parts, and as rows. */
static void far_rows(float *memory) {
    enum {
        N = 3,
        Q = 0,
        OUT = DIM,
        SUM = 2 * DIM,
        LSE = 3 * DIM,
        SCORES = LSE + 1,
        PAGE = LSE + 3
    };
    const int64_t far = FAR / 4 + 1;
    for (int32_t i = 0; i < N; i++) {
        float q[DIM];
        for (int j = 0; j < DIM; j++) q[j] = (float)i + 1;
        device_write(memory + i * far + Q, q, sizeof q);
        device_write(memory + i * far + PAGE, &i, sizeof i);
    }
    const tks_kv_cache cache = kv_cache(device_filled(2 * N * DIM, 0),
                                        device_filled(2 * N * DIM, 0), TKS_F32, N, 2, 1, DIM);
    tks_kv_append_args appended =
        kv_append_args(&cache, memory + Q, memory + Q, ON_DEVICE(int32_t, 1, 3, 5), N);
    appended.keys_stride = appended.values_stride = far;
    RUN(kv_append, &appended);

    tks_attention_args fused = attention_args(&cache, memory + Q, memory + OUT, 1, N);
    fused.lse = memory + LSE, fused.scale = 100.0f / DIM;
    fused.page_table = (int32_t *)(memory + PAGE), fused.page_table_width = 1;
    fused.q_stride = fused.out_stride = fused.lse_stride = fused.page_table_stride = far;
    RUN(attention, &fused);
    EXPECT_ROWS(memory + 2 * far + OUT, DIM, 3);
    EXPECT_LOGS(memory + 2 * far + LSE, 900);

    tks_attention_merge_args merged =
        attention_merge_args(fused.out, fused.lse, memory + SUM, N, 1, DIM);
    merged.outs_part_stride = merged.lses_part_stride = far;
    RUN(attention_merge, &merged);
    EXPECT_ROWS(memory + SUM, DIM, 3);
    merged.parts = 1, merged.rows = N, merged.lse = memory + SCORES;
    merged.outs_stride = merged.lses_stride = merged.out_stride = merged.lse_stride = far;
    RUN(attention_merge, &merged);
    EXPECT_ROWS(memory + 2 * far + SUM, DIM, 3);
    EXPECT_LOGS(memory + 2 * far + SCORES, 900);

    tks_attention_scores_args first = scores_stage(&fused, memory + SCORES);
    tks_attention_apply_args third = apply_stage(&fused, memory + SCORES);
    first.scores_stride = third.probs_stride = far;
    RUN(attention_scores, &first);
    RUN(attention_apply, &third);
    EXPECT_ROWS(memory + 2 * far + OUT, DIM, 2700);
}

bool test_huge_attention(void) {
    if (!last_page(TKS_F16, DIM, 2 * FAR, 7)) return false;
    last_page(TKS_Q8_0, 2 * DIM, FAR, 127);
    last_page(TKS_F32, DIM + 8, 2 * FAR, 7);
    last_page(TKS_BF16, 8, 8 * FAR, 7); /* its slot's number passes 2^31, where there is room */
    for (int turn = 0; turn < 6; turn++) {
        char *memory = device_sparse_zeros(2 * FAR + 2 * ROOM, 0);
        const int64_t far = turn < 3 ? FAR + 4 : -FAR - 4;
        far_axis(far < 0 ? memory - 2 * far : memory, cache_types[(turn + 1) % 4], turn % 3, far);
        release_memory();
    }
    far_rows(device_sparse_zeros(2 * FAR + ROOM, 0));
    return true;
}
