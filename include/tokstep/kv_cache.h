/* A layer's cache of keys and values, and how new ones get into it.
 *
 * The memory is the caller's: a number of pages, each with a number of slots, each with a key and a
 * value for every KV head. A dense cache or a ring has one page for each sequence.
 */
#ifndef TOKSTEP_KV_CACHE_H
#define TOKSTEP_KV_CACHE_H

#include <tokstep/device.h>

#define TKS_MAX_HEADS 1024
#define TKS_MAX_HEAD_DIM 576

/* Describes the memory, and owns none of it. An operation reads this struct during the call only.
 *
 * Pointers are to device memory and need only their element's alignment. For TKS_Q8_0 a key or a
 * value is GGUF's blocks, strides count bytes, and pointers and strides are even. `values` may
 * point into the keys, as with a latent cache: give it the keys' strides then, and append only
 * keys. */
typedef struct tks_kv_cache {
    size_t size;
    void *keys;         /* [pages, page_slots, kv_heads, key_dim] */
    void *values;       /* [pages, page_slots, kv_heads, value_dim] */
    int64_t page_slots; /* 1 to TKS_MAX_ROWS */
    int64_t kv_heads;   /* 1 to TKS_MAX_HEADS */
    int64_t key_dim;    /* a multiple of 8, or of 32 for TKS_Q8_0, up to TKS_MAX_HEAD_DIM */
    int64_t value_dim;  /* likewise */
    int64_t pages;      /* 0 to TKS_MAX_ROWS; default 1 */

    tks_type type;    /* a float type or TKS_Q8_0; default TKS_F16 */
    int32_t reserved; /* 0 */

    /* Each defaults to TKS_DENSE: the next one's stride times that one's count. */
    int64_t keys_page_stride;
    int64_t keys_slot_stride;
    int64_t keys_head_stride;
    int64_t values_page_stride;
    int64_t values_slot_stride;
    int64_t values_head_stride;
} tks_kv_cache;

TKS_API void tks_kv_cache_init(tks_kv_cache *cache, size_t size);

/* Writes each token's keys and values to its slot. Floats are rounded to nearest, and Q8_0 has the
 * bytes of tks_quantize, on every back end (but for a NaN's payload).
 *
 * Slots count through the whole cache: page * page_slots + the slot within the page. One that the
 * cache does not have, such as -1, writes nothing. A slot that several tokens name ends up with a
 * mix of theirs. The inputs must not overlap the cache. */
typedef struct tks_kv_append_args {
    size_t size;
    const tks_kv_cache *cache;
    const void *keys;   /* [tokens, kv_heads, key_dim] */
    const void *values; /* [tokens, kv_heads, value_dim]; null writes only the keys */
    const void *slots;  /* [tokens] */
    int64_t tokens;     /* 0 to TKS_MAX_ROWS; default 1 */

    tks_type type;       /* of `keys` and `values`: a float type; default TKS_F32 */
    tks_type slots_type; /* TKS_I32, the default, or TKS_I64 */

    /* From token to token, and from head to head. Default TKS_DENSE. */
    int64_t keys_stride;
    int64_t keys_head_stride;
    int64_t values_stride;
    int64_t values_head_stride;
} tks_kv_append_args;

TKS_API void tks_kv_append_init(tks_kv_append_args *args, size_t size);

/* Checks all but the pointers to device memory, which may be null. */
TKS_API tks_status tks_kv_append_workspace(const tks_device *device, const tks_kv_append_args *args,
                                           size_t *bytes);

TKS_API tks_status tks_kv_append(const tks_exec *exec, const tks_kv_append_args *args);

#endif
