/* Converts between floats and GGUF's blocks, byte for byte as a file holds them.
 *
 * Pointers are to device memory. Floats need only their element's alignment, and blocks none.
 * Input and output must not overlap. Every back end gives the same bytes.
 */
#ifndef TOKSTEP_QUANTIZE_H
#define TOKSTEP_QUANTIZE_H

#include <tokstep/device.h>

/* The bytes are those of ggml's scalar reference. For Q8_0, the scale is the largest magnitude over
 * 127, and a code is the value times the scale's inverse, with ties rounded away from zero.
 *
 * Where ggml leaves the result open: a block with a NaN or an infinity, or whose scale overflows
 * f16, gets the scale 0x7E00 (NaN) and code bytes of 0. If the scale's inverse overflows f32, the
 * codes are those of zeros. */
typedef struct tks_quantize_args {
    size_t size;
    const void *input;    /* [rows, width] */
    void *output;         /* [rows, tks_row_bytes] */
    int64_t rows;         /* 0 to TKS_MAX_ROWS; default 1 */
    int64_t width;        /* whole blocks, up to TKS_MAX_WIDTH */
    tks_type input_type;  /* a float type; default TKS_F32 */
    tks_type output_type; /* TKS_Q8_0, the default; on a CPU also TKS_Q4_0, TKS_Q2_0, TKS_TQ2_0 */

    int64_t input_stride;  /* from row to row; default TKS_DENSE */
    int64_t output_stride; /* likewise, in bytes; rows must not overlap */
} tks_quantize_args;

TKS_API void tks_quantize_init(tks_quantize_args *args, size_t size);

/* Checks all but the pointers, which may be null. */
TKS_API tks_status tks_quantize_workspace(const tks_device *device, const tks_quantize_args *args,
                                          size_t *bytes);

TKS_API tks_status tks_quantize(const tks_exec *exec, const tks_quantize_args *args);

/* An f32 result has ggml's bits, but for a NaN's payload. A 16-bit one is that, rounded to nearest.
 */
typedef struct tks_dequantize_args {
    size_t size;
    const void *input;    /* [rows, tks_row_bytes] */
    void *output;         /* [rows, width] */
    int64_t rows;         /* 0 to TKS_MAX_ROWS; default 1 */
    int64_t width;        /* whole blocks, up to TKS_MAX_WIDTH */
    tks_type input_type;  /* any type that weights can have; default TKS_Q8_0 */
    tks_type output_type; /* a float type; default TKS_F32 */

    int64_t input_stride;  /* from row to row; default TKS_DENSE */
    int64_t output_stride; /* likewise; rows must not overlap */
} tks_dequantize_args;

TKS_API void tks_dequantize_init(tks_dequantize_args *args, size_t size);

/* Checks all but the pointers, which may be null. */
TKS_API tks_status tks_dequantize_workspace(const tks_device *device,
                                            const tks_dequantize_args *args, size_t *bytes);

TKS_API tks_status tks_dequantize(const tks_exec *exec, const tks_dequantize_args *args);

#endif
