/* Weights, packed for one device, and the two ways to get their rows back.
 *
 * GGUF blocks go in once, and are rearranged without loss for the device's kernels. The packed form
 * is private and may change with any release, so do not store it.
 */
#ifndef TOKSTEP_WEIGHTS_H
#define TOKSTEP_WEIGHTS_H

#include <tokstep/device.h>

/* A matrix, or a stack of experts' matrices. Immutable, so threads and streams may share it.
 *
 * It serves the device that made it. A CPU's also serves any other CPU device with the same
 * instruction set, such as one with other threads. */
typedef struct tks_weights tks_weights;

#define TKS_MAX_EXPERTS INT64_C(65536)
#define TKS_WEIGHTS_ALIGNMENT 64

/* Packed weights are at most 15% larger than their source (25% for Q2_K and TQ1_0), once the rows
 * are rounded up to a multiple of 16 and the width to one of 64. A stack holds at most 2^48
 * weights. */
typedef struct tks_weights_args {
    size_t size;
    /* [experts, rows, tks_row_bytes], dense, at any address. This and `scales` are in host memory
     * or, except on Vulkan, the device's. They are not needed once the weights exist. */
    const void *blocks;
    int64_t rows;     /* outputs of one matrix: 1 to TKS_MAX_ROWS */
    int64_t width;    /* inputs: whole blocks, up to TKS_MAX_WIDTH */
    tks_type type;    /* see tks_is_weight_type; default TKS_F32 */
    int32_t reserved; /* 0 */

    int64_t experts; /* 1, the default, to TKS_MAX_EXPERTS */
    /* TKS_Q2_0 from separate planes: [experts, rows, width / 64] scales, kept as f32. `blocks` is
     * then [experts, rows, width / 4] bytes of codes alone, lowest bits first. Default: null. */
    const float *scales;
    /* The caller's device memory to pack into, aligned to TKS_WEIGHTS_ALIGNMENT. It must outlast
     * the weights, stay unchanged, and not overlap the source. Default: null, to allocate. */
    void *memory;
    size_t memory_bytes; /* at least what tks_weights_bytes says */
} tks_weights_args;

TKS_API void tks_weights_init(tks_weights_args *args, size_t size);

/* The device memory that the packed weights take. No pointer is read, but whether `scales` is null
 * matters. */
TKS_API tks_status tks_weights_bytes(const tks_device *device, const tks_weights_args *args,
                                     size_t *bytes);

/* Packs after the work queued on the stream, and waits until done. It needs no workspace, but may
 * allocate for the while, so no graph can capture it. */
TKS_API tks_status tks_weights_create(const tks_exec *exec, const tks_weights_args *args,
                                      tks_weights **weights);

/* Call it after the work that uses the weights has finished, and before the device is closed. Null
 * is ignored. */
TKS_API void tks_weights_destroy(tks_weights *weights);

typedef struct tks_weights_info {
    size_t size;
    int64_t rows, width, experts;
    size_t bytes; /* packed */
    tks_type type;
    int32_t reserved;
} tks_weights_info;

/* Pass sizeof *info. Afterwards info->size tells how many bytes this library filled. */
TKS_API tks_status tks_weights_get_info(const tks_weights *weights, tks_weights_info *info,
                                        size_t size);

/* Gathers rows by id: output[i] = weights[ids[i]] * scale.
 *
 * The product is of tks_dequantize's f32 value, is rounded to f32, and then to the output's type.
 * Only the sign of a zero may differ between back ends. An id outside the rows gives zeros. */
typedef struct tks_embed_args {
    size_t size;
    const tks_weights *weights; /* one matrix */
    const void *ids;            /* [tokens] */
    void *output;               /* [tokens, width] */
    int64_t tokens;             /* 0 to TKS_MAX_ROWS; default 1 */

    tks_type ids_type;     /* TKS_I32, the default, or TKS_I64 */
    tks_type output_type;  /* a float type; default TKS_F32 */
    int64_t output_stride; /* from row to row; default TKS_DENSE; rows must not overlap */
    float scale;           /* finite; default 1 */
    int32_t reserved;      /* 0 */
} tks_embed_args;

TKS_API void tks_embed_init(tks_embed_args *args, size_t size);

/* Checks all but the pointers to device memory, which may be null. */
TKS_API tks_status tks_embed_workspace(const tks_device *device, const tks_embed_args *args,
                                       size_t *bytes);

TKS_API tks_status tks_embed(const tks_exec *exec, const tks_embed_args *args);

/* Expands a range of rows at memory speed, so that a long prompt can go through the engine's own
 * matrix product. The values are tks_dequantize's, but for the sign of a zero. */
typedef struct tks_unpack_args {
    size_t size;
    const tks_weights *weights;
    void *output; /* [rows, width] */
    int64_t rows; /* how many; default 1 */

    int64_t first_row;     /* default 0 */
    int64_t expert;        /* which matrix of a stack; default 0 */
    int64_t output_stride; /* from row to row; default TKS_DENSE; rows must not overlap */
    tks_type output_type;  /* a float type; default TKS_F32 */
    int32_t reserved;      /* 0 */
} tks_unpack_args;

TKS_API void tks_unpack_init(tks_unpack_args *args, size_t size);

/* Checks all but `output`, which may be null. */
TKS_API tks_status tks_unpack_workspace(const tks_device *device, const tks_unpack_args *args,
                                        size_t *bytes);

TKS_API tks_status tks_unpack(const tks_exec *exec, const tks_unpack_args *args);

#endif
