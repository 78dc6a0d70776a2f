/* What the library's tests share: the device under test, expectations, and device memory. */
#ifndef TKS_TESTS_TESTING_H
#define TKS_TESTS_TESTING_H

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "check/random.h"
#include "cli.h"

/* Each returns false if it cannot run here. */
bool test_attention(void);
bool test_attention_parts(void);
bool test_attention_workspace(void);
bool test_cases(void);
bool test_contexts(void);
bool test_convert(void);
bool test_devices(void);
bool test_draws(void);
bool test_experts(void);
bool test_huge_attention(void);
bool test_huge_experts(void);
bool test_huge_sampling(void);
bool test_huge_softmax(void);
bool test_huge_strides(void);
bool test_huge_tokens(void);
bool test_huge_topk(void);
bool test_huge_weights(void);
bool test_kv_append(void);
bool test_pages(void);
bool test_products(void);
bool test_refusals(void);
bool test_routing(void);
bool test_runtime(void);
bool test_sampling(void);
bool test_scores(void);
bool test_serving(void);
bool test_shards(void);
bool test_structs(void);
bool test_threads(void);
bool test_types(void);
bool test_unsupported(void);
bool test_without_driver(void);
bool test_workspace(void);

enum { MAX_PRINTED_FAILURES = 20 };

extern target on;
extern int failures;
extern const tks_type all_types[3];

static inline bool on_cpu(void) { return on.info.backend == TKS_BACKEND_CPU; }
static inline bool on_vulkan(void) { return on.info.backend == TKS_BACKEND_VULKAN; }

/* Only Vulkan may lack anything, and unsupported.c says exactly what. */
#define HAS(name) (!target_lacks_operation(&on, #name))
static inline bool has_weight_type(tks_type type) { return !target_lacks_weight_type(&on, type); }

/* A failed expectation is printed and counted, and the test goes on. */
#define EXPECT(condition) expect_true(condition, #condition, __FILE__, __LINE__)
/* Within 1e-5, relative. */
#define EXPECT_NEAR(got, expected) expect_near(got, expected, #got, __FILE__, __LINE__)
/* The call gives this status, and a message that holds this text. */
#define EXPECT_ERROR(call, status, text) expect_error(call, status, text, __FILE__, __LINE__)

bool expect_true(bool condition, const char *text, const char *file, int line);
void expect_near(double got, double expected, const char *text, const char *file, int line);
void expect_error(tks_status got, tks_status expected, const char *text, const char *file,
                  int line);

/* Device memory that lasts until release_memory(), and is addressed as the operations do it. */
void *device_zeros(size_t bytes);
void *device_copy(const void *host, size_t bytes);
void *device_values(const float *values, int64_t count, tks_type type);
void device_write(void *address, const void *host, size_t bytes);
void device_read(void *host, const void *address, size_t bytes);
float device_value(const void *array, int64_t index, tks_type type);
bool device_holds(const void *address, const void *expected, size_t bytes);
const tks_weights *device_packed(const tks_weights_args *args);
const tks_weights *device_stack(const void *source, tks_type type, int64_t experts, int64_t rows,
                                int64_t width);
const tks_weights *device_weights(const void *source, tks_type type, int64_t rows, int64_t width);
void release_memory(void);

/* For arrays that are spelled out: ON_DEVICE(int32_t, 4, 5), HOLDS(address, int32_t, 4, 5). */
#define ON_DEVICE(type, ...) device_copy((const type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__}))
#define HOLDS(address, type, ...)                                                                  \
    device_holds(address, (const type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__}))

/* Like device_zeros, but on a CPU a page costs nothing until it is written. Null if there is no
 * room for `bytes`, of which `written` will be written. */
void *device_sparse_zeros(size_t bytes, size_t written);

tks_topk_args topk_args(const void *logits, tks_type type, int64_t rows, int64_t vocab, int64_t k);
tks_softmax_args softmax_args(const void *input, void *output, tks_type type, int64_t rows,
                              int64_t width);
tks_topk_merge_args topk_merge_args(int64_t shards, int64_t rows, int64_t k);
tks_sample_args sample_args(const void *logits, tks_type type, int64_t rows, int64_t vocab);
tks_logprobs_args logprobs_args(const void *logits, tks_type type, int64_t rows, int64_t vocab);
tks_compare_args compare_args(const void *base, const void *other, tks_type type, int64_t rows,
                              int64_t vocab);
tks_quantize_args quantize_args(const void *input, void *output, tks_type output_type, int64_t rows,
                                int64_t width);
tks_dequantize_args dequantize_args(const void *input, void *output, tks_type input_type,
                                    int64_t rows, int64_t width);
tks_weights_args weights_args(const void *source, tks_type type, int64_t rows, int64_t width);
tks_embed_args embed_args(const tks_weights *weights, const void *ids, void *output,
                          int64_t tokens);
tks_unpack_args unpack_args(const tks_weights *weights, void *output, tks_type type, int64_t rows);
tks_matvec_args matvec_args(const tks_weights *weights, const void *x, void *y, int64_t tokens);
tks_route_args route_args(const void *logits, tks_type type, int64_t tokens, int64_t experts,
                          int64_t k);
tks_combine_args combine_args(const void *outputs, const float *weights, void *y, int64_t tokens,
                              int64_t k, int64_t width);
tks_experts_args experts_args(const tks_weights *gate, const tks_weights *up,
                              const tks_weights *down, int64_t tokens, int64_t k);

/* Grows the workspace for a call. */
#define RESERVE(name, args)                                                                        \
    do {                                                                                           \
        size_t reserved_bytes;                                                                     \
        must(tks_##name##_workspace(on.device, args, &reserved_bytes));                            \
        target_reserve_workspace(&on, reserved_bytes);                                             \
    } while (0)

/* Makes the call too, and dies if it fails. */
#define RUN(name, args)                                                                            \
    do {                                                                                           \
        RESERVE(name, args);                                                                       \
        must(tks_##name(&on.exec, args));                                                          \
    } while (0)

/* From -8 to 8, for the caller to free. */
float *random_logits(int64_t count, uint64_t seed);

#endif
