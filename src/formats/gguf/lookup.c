/* Describes an open model, its tensors and its keys. */
#include <inttypes.h>

#include "formats/gguf/model.h"
#include "ops/arguments.h"

/* Fills as much of a caller's struct as both sides know. */
static tks_status give(const char *name, void *target, size_t size, const void *whole,
                       size_t whole_size) {
    TKS_TRY(tks_check_present(name, target));
    TKS_TRY(tks_check_range("size", (int64_t)size, sizeof size, 1 << 16));
    const tks_layout layout = {.defaults = whole, .size = whole_size};
    tks_struct_init(&layout, target, size < whole_size ? size : whole_size);
    return TKS_OK;
}

static tks_status check_index(int64_t index, int64_t count, const char *items) {
    if (index >= 0 && index < count) return TKS_OK;
    return TKS_FAIL(TKS_INVALID_ARGUMENT, "index is %" PRId64 ", but the model has %" PRId64 " %s",
                    index, count, items);
}

tks_status tks_gguf_get_info(const tks_gguf *file, tks_gguf_info *info, size_t size) {
    TKS_TRY(tks_check_present("file", file));
    return give("info", info, size, &file->info, sizeof *info);
}

tks_status tks_gguf_tensor_at(const tks_gguf *file, int64_t index, tks_gguf_tensor *tensor,
                              size_t size) {
    TKS_TRY(tks_check_present("file", file));
    TKS_TRY(check_index(index, file->info.tensors, "tensors"));
    return give("tensor", tensor, size, file->in_order[index], sizeof *tensor);
}

tks_status tks_gguf_find_tensor(const tks_gguf *file, const char *name, tks_gguf_tensor *tensor,
                                size_t size) {
    TKS_TRY(tks_check_present("file", file));
    TKS_TRY(tks_check_present("name", name));
    const tks_gguf_tensor *found = tks_gguf_index_find(&file->tensors, name);
    if (!found) return TKS_GGUF_BAD(file->shards, "tensor", name, "is missing");
    return give("tensor", tensor, size, found, sizeof *tensor);
}

int32_t tks_gguf_has_tensor(const tks_gguf *file, const char *name) {
    return file && name && tks_gguf_index_find(&file->tensors, name);
}

tks_status tks_gguf_key_at(const tks_gguf *file, int64_t index, tks_gguf_key *key, size_t size) {
    TKS_TRY(tks_check_present("file", file));
    TKS_TRY(check_index(index, file->info.keys, "keys"));
    return give("key", key, size, &file->shards->entries[index].key, sizeof *key);
}

tks_status tks_gguf_find_key(const tks_gguf *file, const char *name, tks_gguf_key *key,
                             size_t size) {
    const tks_gguf_entry *entry;
    TKS_TRY(tks_check_present("file", file));
    TKS_TRY(tks_gguf_find_entry(file->shards, name, &entry));
    return give("key", key, size, &entry->key, sizeof *key);
}

int32_t tks_gguf_has_key(const tks_gguf *file, const char *name) {
    return file && name && tks_gguf_index_find(&file->shards->keys, name);
}
