/* Reads GGUF model files: little-endian, versions 2 and 3, whole or split into shards.
 *
 * The files are mapped, so opening reads only their headers, and a file must not change while it is
 * open. Every count and offset is checked against the file's size. A file that cannot be read, is
 * malformed, or lacks what is asked of it gives TKS_BAD_FILE, and a message that names the file and
 * the cause.
 *
 * Pointers that these functions give are to read-only host memory, and last until tks_gguf_close.
 * Names and strings are the file's own bytes, so escape them before they reach a terminal.
 *
 * For each struct, pass its sizeof. Afterwards its `size` tells how many bytes this library filled.
 */
#ifndef TOKSTEP_GGUF_H
#define TOKSTEP_GGUF_H

#include <tokstep/base.h>

/* A model, with all its shards. Immutable, so threads may share it. */
typedef struct tks_gguf tks_gguf;

/* Of one file's metadata and table of tensors. */
#define TKS_GGUF_MAX_HEADER_BYTES (INT64_C(1) << 30)

/* Any shard of a split model opens them all. They lie in one folder, and their names end as in
 * "-00002-of-00005.gguf". A tensor of an unsupported or unknown type is no error. */
TKS_API tks_status tks_gguf_open(const char *path, tks_gguf **file);

/* Null is ignored. */
TKS_API void tks_gguf_close(tks_gguf *file);

typedef struct tks_gguf_info {
    size_t size;
    int64_t tensors; /* of all shards */
    size_t bytes;    /* likewise */
    int32_t shards;  /* 1 if the model is not split */

    /* The rest is of the first shard, which holds the model's metadata. */
    int32_t version;
    int64_t keys;
    int64_t alignment;   /* "general.alignment", or 32 */
    int64_t data_offset; /* the header's end, rounded up to the alignment */
} tks_gguf_info;

TKS_API tks_status tks_gguf_get_info(const tks_gguf *file, tks_gguf_info *info, size_t size);

#define TKS_GGUF_MAX_DIMS 4

typedef struct tks_gguf_tensor {
    size_t size;
    const char *name;
    const void *data; /* dense; as aligned as the file says */
    size_t bytes;     /* for an unknown type, all up to the next tensor or the file's end */
    /* In GGUF's order, fastest first: the width, the rows, the experts. 1 from `dims` on. */
    int64_t shape[TKS_GGUF_MAX_DIMS];
    int32_t dims;
    tks_type type;  /* any number: see tks_type_name and tks_is_weight_type */
    int64_t offset; /* of the data, from the start of its shard */
    int32_t shard;  /* from 0 */
    int32_t reserved;
} tks_gguf_tensor;

/* In the files' order, from 0. */
TKS_API tks_status tks_gguf_tensor_at(const tks_gguf *file, int64_t index, tks_gguf_tensor *tensor,
                                      size_t size);
TKS_API tks_status tks_gguf_find_tensor(const tks_gguf *file, const char *name,
                                        tks_gguf_tensor *tensor, size_t size);

/* 1 or 0. */
TKS_API int32_t tks_gguf_has_tensor(const tks_gguf *file, const char *name);

/* The types of metadata, with GGUF's numbers. */
typedef int32_t tks_gguf_type;
enum {
    TKS_GGUF_U8 = 0,
    TKS_GGUF_I8 = 1,
    TKS_GGUF_U16 = 2,
    TKS_GGUF_I16 = 3,
    TKS_GGUF_U32 = 4,
    TKS_GGUF_I32 = 5,
    TKS_GGUF_F32 = 6,
    TKS_GGUF_BOOL = 7,
    TKS_GGUF_STRING = 8,
    TKS_GGUF_ARRAY = 9,
    TKS_GGUF_U64 = 10,
    TKS_GGUF_I64 = 11,
    TKS_GGUF_F64 = 12
};

/* "u8", "bool", "string" and so on. Null for any other number. */
TKS_API const char *tks_gguf_type_name(tks_gguf_type type);

typedef struct tks_gguf_key {
    size_t size;
    const char *name;
    /* Of the value, or of an array's elements. TKS_GGUF_ARRAY is thus an array of arrays, which
     * only `data` gives. */
    tks_gguf_type type;
    int32_t is_array;
    int64_t count;    /* of an array's elements; otherwise 1 */
    const void *data; /* the value or the elements as the file has them, at any address */
    size_t bytes;
} tks_gguf_key;

/* In the file's order, from 0. */
TKS_API tks_status tks_gguf_key_at(const tks_gguf *file, int64_t index, tks_gguf_key *key,
                                   size_t size);
TKS_API tks_status tks_gguf_find_key(const tks_gguf *file, const char *name, tks_gguf_key *key,
                                     size_t size);

/* 1 or 0. */
TKS_API int32_t tks_gguf_has_key(const tks_gguf *file, const char *name);

/* The getters' `index` is an array's element, reached in constant time, or this to refuse an array.
 * A single value answers every index, since files give a value per layer either way. A getter that
 * fails writes nothing. */
#define TKS_GGUF_SINGLE INT64_C(-1)

/* Any integer that fits, or a bool as 0 or 1. */
TKS_API tks_status tks_gguf_get_integer(const tks_gguf *file, const char *name, int64_t index,
                                        int64_t *value);

/* Any float or integer. */
TKS_API tks_status tks_gguf_get_number(const tks_gguf *file, const char *name, int64_t index,
                                       double *value);

/* The text is followed by a NUL, but a token may hold one too. `length` may be null. */
TKS_API tks_status tks_gguf_get_string(const tks_gguf *file, const char *name, int64_t index,
                                       const char **text, size_t *length);

#endif
