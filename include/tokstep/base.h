/* Version, status codes, element types and the limits that operations share. */
#ifndef TOKSTEP_BASE_H
#define TOKSTEP_BASE_H

#include <stddef.h>
#include <stdint.h>

#define TKS_VERSION_MAJOR 0
#define TKS_VERSION_MINOR 1
#define TKS_VERSION_PATCH 0

#if defined(__GNUC__)
#define TKS_VISIBLE __attribute__((visibility("default")))
#else
#define TKS_VISIBLE
#endif

#ifdef __cplusplus
#define TKS_API extern "C" TKS_VISIBLE
#else
#define TKS_API TKS_VISIBLE
#endif

/* The default of every stride: rows follow each other with no gap. Strides count elements, or
 * bytes where the type is a block type, and may be negative. An input's stride of 0 repeats one
 * row. */
#define TKS_DENSE INT64_MIN

#define TKS_MAX_ROWS INT64_C(0x7fffffff)
#define TKS_MAX_VOCAB (INT64_C(1) << 22)
#define TKS_MAX_WIDTH (INT64_C(1) << 24) /* of a row of weights or activations */

/* Between these, the reciprocal of a temperature is a normal f32. */
#define TKS_MIN_TEMPERATURE 1.17549435e-38f
#define TKS_MAX_TEMPERATURE 1e30f

/* Enumerations cross the interface as int32_t, whose size no compiler flag changes. */
typedef int32_t tks_status;
enum {
    TKS_OK = 0,
    TKS_INVALID_ARGUMENT = 1,
    TKS_UNSUPPORTED = 2, /* valid, but not in this build or on this device */
    TKS_WORKSPACE_TOO_SMALL = 3,
    TKS_DEVICE_FAILURE = 4, /* a driver's error, or no memory left */
    TKS_BAD_FILE = 5
};

/* The values are GGUF's type numbers. The integer types are for token ids. */
typedef int32_t tks_type;
enum { TKS_F32 = 0, TKS_F16 = 1, TKS_I32 = 26, TKS_I64 = 27, TKS_BF16 = 30 };

/* The block types that weights can have, besides the three float types. */
enum {
    TKS_Q4_0 = 2,
    TKS_Q4_1 = 3,
    TKS_Q5_0 = 6,
    TKS_Q5_1 = 7,
    TKS_Q8_0 = 8,
    TKS_Q2_K = 10,
    TKS_Q3_K = 11,
    TKS_Q4_K = 12,
    TKS_Q5_K = 13,
    TKS_Q6_K = 14,
    TKS_IQ2_XXS = 16,
    TKS_IQ3_XXS = 18,
    TKS_IQ1_S = 19,
    TKS_IQ4_NL = 20,
    TKS_IQ4_XS = 23,
    TKS_TQ1_0 = 34,
    TKS_TQ2_0 = 35,
    TKS_MXFP4 = 39,
    TKS_Q2_0 = 42
};

/* The version of the library that is running, as "major.minor.patch". */
TKS_API const char *tks_version(void);

/* Why this thread's latest failed call failed: the argument, its value and the limit. Read it
 * before the thread's next call. */
TKS_API const char *tks_last_error(void);

/* "invalid argument" and so on. Never null. */
TKS_API const char *tks_status_name(tks_status status);

/* "f32", "q4_k" and so on, for every type that GGUF has, supported or not. Null for any other. */
TKS_API const char *tks_type_name(tks_type type);

/* The type of that name, in either case. */
TKS_API tks_status tks_type_from_name(const char *name, tks_type *type);

/* Bytes per element; 0 for a block type or an unknown one. */
TKS_API size_t tks_type_size(tks_type type);

/* The elements and the bytes of one block. A plain type's block is one element. 0 if unknown. */
TKS_API int64_t tks_block_width(tks_type type);
TKS_API size_t tks_block_bytes(tks_type type);

/* 1 if weights can have this type, else 0. On Vulkan some cannot: ask tks_weights_bytes. */
TKS_API int32_t tks_is_weight_type(tks_type type);

/* The bytes of `width` elements. Fails if the type is unknown, or if that is no whole number of
 * blocks. */
TKS_API tks_status tks_row_bytes(tks_type type, int64_t width, size_t *bytes);

/* Converts floats in host memory, rounding to nearest with ties to even. The arrays must not
 * overlap. */
TKS_API tks_status tks_convert(void *output, tks_type output_type, const void *input,
                               tks_type input_type, int64_t count);

#endif
