/* What the tests of attention share: its arguments, and arrays whose rows each repeat one number.
 */
#ifndef TKS_TESTS_ATTENTION_H
#define TKS_TESTS_ATTENTION_H

#include "testing.h"

#define UNWRITTEN (-77.0f) /* what an output holds before a call */

extern const tks_type cache_types[4];

tks_kv_cache kv_cache(void *keys, void *values, tks_type type, int64_t pages, int64_t page_slots,
                      int64_t kv_heads, int64_t dim);
tks_kv_append_args kv_append_args(const tks_kv_cache *cache, const void *keys, const void *values,
                                  const void *slots, int64_t tokens);
tks_attention_args attention_args(const tks_kv_cache *cache, const void *q, void *out,
                                  int64_t heads, int64_t batch);
tks_attention_merge_args attention_merge_args(const void *outs, const float *lses, void *out,
                                              int64_t parts, int64_t rows, int64_t dim);

/* The first and the last stage of a fused call. */
tks_attention_scores_args scores_stage(const tks_attention_args *fused, float *scores);
tks_attention_apply_args apply_stage(const tks_attention_args *fused, const float *probs);

static inline int64_t rows_of(const tks_attention_args *args) {
    return args->rows == TKS_DENSE ? args->batch * args->tokens : args->rows;
}

/* What a stride of this type counts, in bytes. */
static inline int64_t stride_unit(tks_type type) {
    return type == TKS_Q8_0 ? 1 : (int64_t)tks_type_size(type);
}

/* Row i is numbers[i] throughout. A Q8_0 block has that as its scale, and codes of 1. */
void *device_rows(const float *numbers, int64_t count, int64_t width, tks_type type);
float *device_filled(int64_t count, float value);

/* For numbers that are spelled out: device_rows(NUMBERS(1, 2), width, type). */
#define NUMBERS(...) (const float[]){__VA_ARGS__}, COUNT_OF(((const float[]){__VA_ARGS__}))

/* Whether f32 row i is expected[i] throughout, within 1e-5 * max(least, |expected[i]|). NaN and
 * the infinities match themselves. */
bool rows_are(const void *array, int64_t width, float least, const float *expected, int64_t count);

#define EXPECT_ROWS(array, width, ...) EXPECT(rows_are(array, width, 0, NUMBERS(__VA_ARGS__)))
#define EXPECT_LOGS(array, ...) EXPECT(rows_are(array, 1, 1, NUMBERS(__VA_ARGS__)))

#endif
