/* Operands that lie flush against a page that cannot be touched. */
#ifndef TKS_TESTS_PAGES_H
#define TKS_TESTS_PAGES_H

#include "testing.h"

/* A call's first operand, which takes back the rooms of all earlier ones. */
void *start_with(const float *values, int64_t count, tks_type type);

void *operand_of(int64_t count, size_t size);
float *floats(int64_t count);
float *floats_of(int64_t count, float value);
void *values_of(const float *values, int64_t count, tks_type type);
int32_t *integers_of(int64_t count, int32_t first, int32_t step);
tks_exec exec_with(size_t workspace_bytes);

/* Random blocks, or with `has_planes` Q2_0's planes, packed into such an operand. */
const tks_weights *packed_weights(tks_type type, bool has_planes, int64_t experts, int64_t rows,
                                  int64_t width);

void expert_pages(const float *values);
void attention_pages(const float *values);
void layer_pages(const float *values);

#define EXPECT_RUNS(name, args)                                                                    \
    do {                                                                                           \
        size_t bytes;                                                                              \
        must(tks_##name##_workspace(on.device, args, &bytes));                                     \
        const tks_exec exec = exec_with(bytes);                                                    \
        EXPECT(tks_##name(&exec, args) == TKS_OK);                                                 \
    } while (0)

#endif
