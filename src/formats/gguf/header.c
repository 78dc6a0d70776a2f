/* Parses one file's header: its metadata, then its table of tensors.
 *
 * A count is believed only if the bytes left could hold that many items, so time and memory stay in
 * proportion to the header. Each byte is read once, and what later steps rely on is copied. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "formats/gguf/model.h"

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "the GGUF reader needs a little-endian host"
#endif

/* The fewest bytes that each item can take. */
enum { STRING_BYTES = 8, ARRAY_BYTES = 12, KEY_BYTES = 13, TENSOR_BYTES = 24 };
enum { MAX_NAME_BYTES = 65535, MAX_NESTING = 16 };

/* No size in bytes can then overflow. */
#define MAX_ELEMENTS (UINT64_C(1) << 56)

typedef struct cursor {
    tks_gguf_shard *shard;
    size_t at, end;
    const char *kind, *name; /* the key or tensor being read, once its name is known */
} cursor;

#define BAD(in, ...)                                                                               \
    TKS_GGUF_BAD((in)->shard, (in)->name ? (in)->kind : NULL, (in)->name, __VA_ARGS__)

static tks_status need(const cursor *in, uint64_t count, size_t each, const char *items) {
    if (count <= (in->end - in->at) / each) return TKS_OK;
    return BAD(in, "%sneeds %" PRIu64 " %s at byte %zu, but %s %zu", in->name ? "" : "the header ",
               count, items, in->at,
               in->end < in->shard->size ? "the limit for a header is" : "the file is cut short at",
               in->end);
}

static tks_status take(cursor *in, void *value, size_t bytes) {
    TKS_TRY(need(in, bytes, 1, "bytes"));
    memcpy(value, in->shard->bytes + in->at, bytes);
    in->at += bytes;
    return TKS_OK;
}

static tks_status take_length(cursor *in, uint64_t *length) {
    TKS_TRY(take(in, length, sizeof *length));
    return need(in, *length, 1, "bytes of text");
}

static tks_status take_name(cursor *in, const char **name) {
    uint64_t length;
    in->name = NULL;
    TKS_TRY(take_length(in, &length));
    if (length == 0 || length > MAX_NAME_BYTES)
        return BAD(in, "the %s's name at byte %zu has %" PRIu64 " bytes, but must have 1 to %d",
                   in->kind, in->at, length, MAX_NAME_BYTES);
    char *copy = calloc(length + 1, 1);
    if (!copy) return TKS_GGUF_NO_MEMORY(in->shard);
    in->name = *name = copy;
    TKS_TRY(take(in, copy, length));
    return strlen(copy) == length ? TKS_OK : BAD(in, "has a NUL in its name");
}

static tks_status take_type(cursor *in, tks_gguf_type *type) {
    TKS_TRY(take(in, type, sizeof *type));
    return tks_gguf_type_name(*type) ? TKS_OK : BAD(in, "has the unknown value type %d", *type);
}

static tks_status take_array_start(cursor *in, tks_gguf_type *type, uint64_t *count) {
    TKS_TRY(take_type(in, type));
    TKS_TRY(take(in, count, sizeof *count));
    if (*type == TKS_GGUF_STRING) return need(in, *count, STRING_BYTES, "strings");
    if (*type == TKS_GGUF_ARRAY) return need(in, *count, ARRAY_BYTES, "arrays");
    return need(in, *count, tks_gguf_type_bytes(*type), "elements");
}

static tks_status skip_values(cursor *in, tks_gguf_type type, uint64_t count, int depth) {
    if (depth > MAX_NESTING) return BAD(in, "nests arrays more than %d deep", MAX_NESTING);
    const size_t bytes = count * tks_gguf_type_bytes(type);
    TKS_TRY(need(in, bytes, 1, "bytes"));
    in->at += bytes;
    for (uint64_t i = 0, length; type == TKS_GGUF_STRING && i < count; i++) {
        TKS_TRY(take_length(in, &length));
        in->at += length;
    }
    for (uint64_t i = 0, length; type == TKS_GGUF_ARRAY && i < count; i++) {
        tks_gguf_type inner;
        TKS_TRY(take_array_start(in, &inner, &length));
        TKS_TRY(skip_values(in, inner, length, depth + 1));
    }
    return TKS_OK;
}

static tks_status take_strings(cursor *in, tks_gguf_entry *entry) {
    entry->starts = calloc((size_t)entry->key.count + 1, sizeof *entry->starts);
    if (!entry->starts) return TKS_GGUF_NO_MEMORY(in->shard);
    size_t used = 0, capacity = 0;
    for (int64_t i = 0; i < entry->key.count; i++) {
        uint64_t length;
        TKS_TRY(take_length(in, &length));
        if (!entry->text || used + length >= capacity) {
            capacity = 2 * used + length + 1;
            char *larger = realloc(entry->text, capacity);
            if (!larger) return TKS_GGUF_NO_MEMORY(in->shard);
            entry->text = larger;
        }
        TKS_TRY(take(in, entry->text + used, length));
        entry->text[used + length] = '\0';
        entry->starts[i + 1] = used += length + 1;
    }
    return TKS_OK;
}

static tks_status take_entry(cursor *in, tks_gguf_entry *entry) {
    tks_gguf_key *key = &entry->key;
    uint64_t count = 1;
    TKS_TRY(take_name(in, &key->name));
    TKS_TRY(take_type(in, &key->type));
    key->is_array = key->type == TKS_GGUF_ARRAY;
    if (key->is_array) TKS_TRY(take_array_start(in, &key->type, &count));
    key->count = (int64_t)count;

    const size_t start = in->at;
    TKS_TRY(key->type == TKS_GGUF_STRING ? take_strings(in, entry)
                                         : skip_values(in, key->type, count, 1));
    key->data = in->shard->bytes + start;
    key->bytes = in->at - start;
    return TKS_OK;
}

static tks_status take_shape(cursor *in, tks_gguf_tensor *tensor) {
    uint32_t dims;
    TKS_TRY(take(in, &dims, sizeof dims));
    if (dims > TKS_GGUF_MAX_DIMS)
        return BAD(in, "has %u dimensions, but the limit is %d", dims, TKS_GGUF_MAX_DIMS);
    tensor->dims = (int32_t)dims;
    uint64_t room = MAX_ELEMENTS;
    for (uint32_t i = 0; i < TKS_GGUF_MAX_DIMS; i++) {
        uint64_t extent = 1;
        if (i < dims) TKS_TRY(take(in, &extent, sizeof extent));
        if (extent > room) return BAD(in, "has a shape of more than 2^56 elements");
        if (extent) room /= extent;
        tensor->shape[i] = (int64_t)extent;
    }
    return TKS_OK;
}

static tks_status take_tensor(cursor *in, tks_gguf_tensor *tensor) {
    uint64_t offset;
    TKS_TRY(take_name(in, &tensor->name));
    TKS_TRY(take_shape(in, tensor));
    TKS_TRY(take(in, &tensor->type, sizeof tensor->type));
    TKS_TRY(take(in, &offset, sizeof offset));
    if (offset > MAX_ELEMENTS) return BAD(in, "has the impossible offset %" PRIu64, offset);
    tensor->offset = (int64_t)offset;

    const int64_t *shape = tensor->shape, block = tks_block_width(tensor->type);
    if (block == 0) return TKS_OK;
    if (shape[0] % block)
        return BAD(in, "is %" PRId64 " wide, which is no multiple of %s's block of %" PRId64,
                   shape[0], tks_type_name(tensor->type), block);
    tensor->bytes =
        (size_t)(shape[0] / block * shape[1] * shape[2] * shape[3]) * tks_block_bytes(tensor->type);
    return TKS_OK;
}

static bool skip_text(cursor *in, const char *text) {
    const size_t length = strlen(text);
    if (in->end < length || memcmp(in->shard->bytes, text, length) != 0) return false;
    in->at = length;
    return true;
}

static tks_status take_version(cursor *in) {
    if (in->end == 0) return BAD(in, "the file is empty");
    if (skip_text(in, "version https://git-lfs"))
        return BAD(in, "a Git LFS pointer, not the GGUF file itself; run git lfs pull");
    if (!skip_text(in, "GGUF")) return BAD(in, "not a GGUF file: it does not start with \"GGUF\"");
    uint32_t version;
    TKS_TRY(take(in, &version, sizeof version));
    if (version != 0 && version % (1U << 24) == 0)
        return BAD(in, "the file is big-endian, but only little-endian GGUF is supported");
    if (version != 2 && version != 3)
        return BAD(in, "GGUF version %u, but only versions 2 and 3 are supported", version);
    in->shard->version = (int32_t)version;
    return TKS_OK;
}

static tks_status take_entries(cursor *in, uint64_t count) {
    tks_gguf_shard *shard = in->shard;
    TKS_TRY(need(in, count, KEY_BYTES, "keys"));
    shard->entries = calloc(count + 1, sizeof *shard->entries);
    shard->keys.sorted = calloc(count + 1, sizeof *shard->keys.sorted);
    if (!shard->entries || !shard->keys.sorted) return TKS_GGUF_NO_MEMORY(shard);
    in->kind = "key";
    for (uint64_t i = 0; i < count; i++) {
        tks_gguf_entry *entry = &shard->entries[shard->key_count++];
        TKS_TRY(take_entry(in, entry));
        shard->keys.sorted[shard->keys.count++] = (tks_gguf_named){entry->key.name, entry};
    }
    in->name = tks_gguf_index_sort(&shard->keys);
    return in->name ? BAD(in, "occurs twice") : TKS_OK;
}

static tks_status take_tensors(cursor *in, uint64_t count) {
    tks_gguf_shard *shard = in->shard;
    TKS_TRY(need(in, count, TENSOR_BYTES, "tensors"));
    shard->tensors = calloc(count + 1, sizeof *shard->tensors);
    if (!shard->tensors) return TKS_GGUF_NO_MEMORY(shard);
    in->kind = "tensor";
    for (uint64_t i = 0; i < count; i++)
        TKS_TRY(take_tensor(in, &shard->tensors[shard->tensor_count++]));
    return TKS_OK;
}

tks_status tks_gguf_read_header(tks_gguf_shard *shard) {
    const size_t limit = TKS_GGUF_MAX_HEADER_BYTES;
    cursor in = {.shard = shard, .end = shard->size < limit ? shard->size : limit};
    uint64_t tensors, keys;
    TKS_TRY(take_version(&in));
    TKS_TRY(take(&in, &tensors, sizeof tensors));
    TKS_TRY(take(&in, &keys, sizeof keys));
    TKS_TRY(take_entries(&in, keys));
    TKS_TRY(take_tensors(&in, tensors));
    shard->header_bytes = in.at;
    return TKS_OK;
}

void tks_gguf_release_header(tks_gguf_shard *shard) {
    for (int64_t i = 0; i < shard->key_count; i++) {
        free((char *)shard->entries[i].key.name);
        free(shard->entries[i].text);
        free(shard->entries[i].starts);
    }
    for (int64_t i = 0; i < shard->tensor_count; i++) free((char *)shard->tensors[i].name);
    free(shard->entries);
    free(shard->keys.sorted);
    free(shard->tensors);
}
