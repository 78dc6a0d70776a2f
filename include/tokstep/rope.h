/* Rotary embedding: all that lies between a layer's projections and its attention, in one call.
 * For each head of the queries and of the keys:
 *
 *     1. With a weight, RMSNorm over the head, as tks_rms_norm defines it.
 *     2. Pair j of its first `rotary_dim` elements turns by the angle position * frequencies[j]:
 *
 *            (a, b) -> (a * cos - b * sin, b * cos + a * sin) * scale
 *
 *        The pair is (j, j + rotary_dim / 2), as in transformers, or if `interleaved`
 *        (2 * j, 2 * j + 1), as in GPT-J and GGUF's llama. The other elements stay as they are.
 *     3. The result is rounded to `type`. With a cache, it and the values are then appended, with
 *        the bytes that tks_kv_append would write.
 *
 * The caller's table of frequencies carries any base and any scaling, such as Llama 3's or YaRN's.
 * The angle is the exact product, so a late position is as accurate as an early one.
 *
 * On one back end and instruction set, a head's results have the same bits whatever the other heads
 * and tokens, any address or stride, or the thread count.
 *
 * Error against exact arithmetic, before the rounding: 2e-6 of the turned pair's length, for angles
 * up to 2^30. NaN and infinities stay within their pair, or with a norm their head.
 *
 * Pointers are to device memory and need only their element's alignment. An output may be its own
 * input, with the same strides. Otherwise it overlaps nothing.
 */
#ifndef TOKSTEP_ROPE_H
#define TOKSTEP_ROPE_H

#include <tokstep/kv_cache.h>
#include <tokstep/norm.h>

#define TKS_ROPE_WHOLE_HEAD INT64_C(-1)

typedef struct tks_rope_args {
    size_t size;
    const void *positions;    /* [tokens]; may be negative, to turn back */
    const float *frequencies; /* [rotary_dim / 2], in radians per position */
    const void *q;            /* [tokens, heads, dim] */
    void *q_out;              /* likewise */
    int64_t heads;            /* 0, for no queries, to TKS_MAX_HEADS */
    int64_t dim;              /* a multiple of 8, up to TKS_MAX_HEAD_DIM */
    int64_t tokens;           /* 0 to TKS_MAX_ROWS; default 1 */

    const void *keys; /* [tokens, kv_heads, dim] */
    void *keys_out;   /* likewise; with a cache it may be null */
    int64_t kv_heads; /* 0, the default, for no keys, to TKS_MAX_HEADS */

    /* Default null. Its `kv_heads` and `key_dim` must be these. The next two are as for
     * tks_kv_append, and need a cache. */
    const tks_kv_cache *cache;
    const void *values; /* [tokens, kv_heads, value_dim]; null appends only the keys */
    const void *slots;  /* [tokens] */

    int64_t rotary_dim;  /* even, from 0 to dim; default TKS_ROPE_WHOLE_HEAD */
    int32_t interleaved; /* 0, the default, or 1 */
    float scale;         /* finite; default 1. YaRN calls it the attention factor. */

    const void *q_weight;    /* [dim]; default null, for no norm */
    const void *keys_weight; /* likewise */
    float epsilon;           /* TKS_MIN_EPSILON to TKS_MAX_EPSILON; default 1e-6 */
    float weight_offset;     /* finite; default 0 */

    tks_type type;           /* of all heads, in and out: a float type; default TKS_F32 */
    tks_type weight_type;    /* a float type; default TKS_F32 */
    tks_type positions_type; /* TKS_I32, the default, or TKS_I64 */
    tks_type slots_type;     /* likewise */

    /* From token to token, and from head to head. Default TKS_DENSE. */
    int64_t q_stride;
    int64_t q_head_stride;
    int64_t q_out_stride;
    int64_t q_out_head_stride;
    int64_t keys_stride;
    int64_t keys_head_stride;
    int64_t keys_out_stride;
    int64_t keys_out_head_stride;
    int64_t values_stride;
    int64_t values_head_stride;
} tks_rope_args;

TKS_API void tks_rope_init(tks_rope_args *args, size_t size);

/* Checks all but the pointers to device memory, which may be null. */
TKS_API tks_status tks_rope_workspace(const tks_device *device, const tks_rope_args *args,
                                      size_t *bytes);

TKS_API tks_status tks_rope(const tks_exec *exec, const tks_rope_args *args);

#endif
