/* What an open GGUF model holds, and the steps that fill it. */
#ifndef TKS_FORMATS_GGUF_MODEL_H
#define TKS_FORMATS_GGUF_MODEL_H

#include <stdbool.h>

#include <tokstep/gguf.h>

#include "core/status.h"

typedef struct tks_gguf_entry {
    tks_gguf_key key;
    /* Strings are copied, each with a NUL. `starts` has one element more than the key. */
    char *text;
    size_t *starts;
} tks_gguf_entry;

/* Names are found by bisection: unlike a hash table, it has no input that makes it slow. */
typedef struct tks_gguf_named {
    const char *name;
    const void *item;
} tks_gguf_named;

typedef struct tks_gguf_index {
    tks_gguf_named *sorted;
    int64_t count;
} tks_gguf_index;

/* One file. */
typedef struct tks_gguf_shard {
    char label[80]; /* its path, for messages */
    const unsigned char *bytes;
    size_t size, header_bytes;
    int32_t version;
    int64_t alignment, data_offset;
    int64_t key_count, tensor_count;
    tks_gguf_entry *entries;
    tks_gguf_index keys;
    tks_gguf_tensor *tensors;
} tks_gguf_shard;

struct tks_gguf {
    tks_gguf_info info;
    tks_gguf_shard *shards;
    const tks_gguf_tensor **in_order;
    tks_gguf_index tensors;
};

/* header.c: reads `bytes`, and leaves tensors' offsets relative to the data. Release the shard
 * even after a failure. */
tks_status tks_gguf_read_header(tks_gguf_shard *shard);
void tks_gguf_release_header(tks_gguf_shard *shard);

/* placement.c: finds the data, and each tensor in it. `first` is null for the first shard. */
tks_status tks_gguf_place_tensors(tks_gguf_shard *shard, const tks_gguf_shard *first);

/* values.c. A type without a fixed size has 0 bytes. */
size_t tks_gguf_type_bytes(tks_gguf_type type);
tks_status tks_gguf_find_entry(const tks_gguf_shard *shard, const char *name,
                               const tks_gguf_entry **entry);
/* Leaves `value` alone if the key is absent. */
tks_status tks_gguf_optional_integer(const tks_gguf_shard *shard, const char *name, int64_t low,
                                     int64_t high, int64_t *value);

/* names.c. Sorting returns a name that occurs twice, or null. */
const char *tks_gguf_index_sort(tks_gguf_index *index);
const void *tks_gguf_index_find(const tks_gguf_index *index, const char *name);
void tks_gguf_set_label(tks_gguf_shard *shard, const char *path);

/* Sets the message to `FILE: KIND "NAME" CAUSE`, or with a null `kind` to `FILE: CAUSE`. */
void tks_gguf_blame(const tks_gguf_shard *shard, const char *kind, const char *name,
                    const char *format, ...) __attribute__((format(printf, 4, 5)));

#define TKS_GGUF_BAD(...) (tks_gguf_blame(__VA_ARGS__), (tks_status)TKS_BAD_FILE)
#define TKS_GGUF_BAD_FILE(shard, ...) TKS_GGUF_BAD(shard, NULL, NULL, __VA_ARGS__)
#define TKS_GGUF_NO_MEMORY(shard)                                                                  \
    TKS_FAIL(TKS_DEVICE_FAILURE, "%s: out of host memory", (shard)->label)

#endif
