/* The types of metadata, and their values as a caller wants them. */
#include <inttypes.h>
#include <string.h>

#include "formats/gguf/model.h"
#include "ops/arguments.h"

enum { UNSIGNED = 1, SIGNED = 2, FLOAT = 4, BOOLEAN = 8, TEXT = 16 };

static const struct {
    const char *name;
    int bytes, family;
} types[] = {
    [TKS_GGUF_U8] = {"u8", 1, UNSIGNED},    [TKS_GGUF_I8] = {"i8", 1, SIGNED},
    [TKS_GGUF_U16] = {"u16", 2, UNSIGNED},  [TKS_GGUF_I16] = {"i16", 2, SIGNED},
    [TKS_GGUF_U32] = {"u32", 4, UNSIGNED},  [TKS_GGUF_I32] = {"i32", 4, SIGNED},
    [TKS_GGUF_U64] = {"u64", 8, UNSIGNED},  [TKS_GGUF_I64] = {"i64", 8, SIGNED},
    [TKS_GGUF_F32] = {"f32", 4, FLOAT},     [TKS_GGUF_F64] = {"f64", 8, FLOAT},
    [TKS_GGUF_BOOL] = {"bool", 1, BOOLEAN}, [TKS_GGUF_STRING] = {"string", 0, TEXT},
    [TKS_GGUF_ARRAY] = {"array", 0, 0},
};

/* One value, or one element of an array. */
typedef struct element {
    const tks_gguf_entry *entry;
    size_t index;
    int family;
} element;

const char *tks_gguf_type_name(tks_gguf_type type) {
    return (size_t)type < sizeof types / sizeof *types ? types[type].name : NULL;
}

size_t tks_gguf_type_bytes(tks_gguf_type type) { return (size_t)types[type].bytes; }

tks_status tks_gguf_find_entry(const tks_gguf_shard *shard, const char *name,
                               const tks_gguf_entry **entry) {
    TKS_TRY(tks_check_present("name", name));
    *entry = tks_gguf_index_find(&shard->keys, name);
    return *entry ? TKS_OK : TKS_GGUF_BAD(shard, "key", name, "is missing");
}

/* `wanted` puts the `families` in words. */
static tks_status find_element(const tks_gguf_shard *shard, const char *name, int64_t index,
                               int families, const char *wanted, element *found) {
    TKS_TRY(tks_check_range("index", index, TKS_GGUF_SINGLE, INT64_MAX));
    TKS_TRY(tks_gguf_find_entry(shard, name, &found->entry));
    const tks_gguf_key *key = &found->entry->key;
    found->family = types[key->type].family;
    found->index = key->is_array ? (size_t)index : 0;
    if (!(found->family & families) || (key->is_array && index == TKS_GGUF_SINGLE))
        return TKS_GGUF_BAD(shard, "key", name, "is %s %s, not %s",
                            key->is_array ? "an array of" : "of type", types[key->type].name,
                            wanted);
    if (found->index >= (size_t)key->count)
        return TKS_GGUF_BAD(shard, "key", name, "has %" PRId64 " elements, so none at %" PRId64,
                            key->count, index);
    return TKS_OK;
}

/* Widened to 64 bits, with the sign if it is a signed integer. */
static uint64_t bits_of(element of) {
    const size_t bytes = tks_gguf_type_bytes(of.entry->key.type);
    uint64_t bits = 0;
    memcpy(&bits, (const char *)of.entry->key.data + of.index * bytes, bytes);
    const uint64_t sign = of.family == SIGNED ? UINT64_C(1) << ((8 * bytes - 1) % 64) : 0;
    return (bits ^ sign) - sign;
}

static tks_status read_integer(const tks_gguf_shard *shard, const char *name, int64_t index,
                               int64_t *value) {
    element found;
    TKS_TRY(find_element(shard, name, index, UNSIGNED | SIGNED | BOOLEAN, "an integer", &found));
    const uint64_t bits = bits_of(found);
    if (found.family == UNSIGNED && bits > INT64_MAX)
        return TKS_GGUF_BAD(shard, "key", name, "is %" PRIu64 ", which is over 2^63 - 1", bits);
    *value = found.family == BOOLEAN ? bits != 0 : (int64_t)bits;
    return TKS_OK;
}

tks_status tks_gguf_optional_integer(const tks_gguf_shard *shard, const char *name, int64_t low,
                                     int64_t high, int64_t *value) {
    if (!tks_gguf_index_find(&shard->keys, name)) return TKS_OK;
    TKS_TRY(read_integer(shard, name, TKS_GGUF_SINGLE, value));
    if (*value >= low && *value <= high) return TKS_OK;
    return TKS_GGUF_BAD(shard, "key", name,
                        "is %" PRId64 ", but must be from %" PRId64 " to %" PRId64, *value, low,
                        high);
}

tks_status tks_gguf_get_integer(const tks_gguf *file, const char *name, int64_t index,
                                int64_t *value) {
    TKS_TRY(tks_check_present("file", file));
    TKS_TRY(tks_check_present("value", value));
    return read_integer(file->shards, name, index, value);
}

tks_status tks_gguf_get_number(const tks_gguf *file, const char *name, int64_t index,
                               double *value) {
    element found;
    TKS_TRY(tks_check_present("file", file));
    TKS_TRY(tks_check_present("value", value));
    TKS_TRY(find_element(file->shards, name, index, UNSIGNED | SIGNED | FLOAT, "a number", &found));
    const union {
        uint64_t u64;
        int64_t i64;
        float f32;
        double f64;
    } as = {bits_of(found)};
    if (found.family == FLOAT)
        *value = found.entry->key.type == TKS_GGUF_F32 ? as.f32 : as.f64;
    else
        *value = found.family == SIGNED ? (double)as.i64 : (double)as.u64;
    return TKS_OK;
}

tks_status tks_gguf_get_string(const tks_gguf *file, const char *name, int64_t index,
                               const char **text, size_t *length) {
    element found;
    TKS_TRY(tks_check_present("file", file));
    TKS_TRY(tks_check_present("text", text));
    TKS_TRY(find_element(file->shards, name, index, TEXT, "a string", &found));
    const size_t *start = found.entry->starts + found.index;
    *text = found.entry->text + start[0];
    if (length) *length = start[1] - start[0] - 1;
    return TKS_OK;
}
