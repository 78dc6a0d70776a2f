/* Maps a model's files, and joins its shards. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "formats/gguf/model.h"
#include "ops/arguments.h"

enum { MAX_SHARDS = UINT16_MAX };

/* What a shard says of its place. `tensors` is of the whole model, or -1 if it does not say. */
typedef struct split {
    int64_t number, count, tensors;
} split;

typedef struct name_ending {
    char text[48];
} name_ending;

static tks_status map_descriptor(tks_gguf_shard *shard, int descriptor) {
    struct stat file;
    if (fstat(descriptor, &file) != 0)
        return TKS_GGUF_BAD_FILE(shard, "cannot read: %s", strerror(errno));
    if (!S_ISREG(file.st_mode))
        return TKS_GGUF_BAD_FILE(shard, "is %s, but a GGUF model must be a regular file",
                                 S_ISDIR(file.st_mode) ? "a folder" : "a pipe or a device");
    if (file.st_size == 0) return TKS_OK;
    const void *bytes = mmap(NULL, (size_t)file.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (bytes == MAP_FAILED)
        return TKS_FAIL(errno == ENOMEM ? TKS_DEVICE_FAILURE : TKS_BAD_FILE, "%s: cannot map: %s",
                        shard->label, strerror(errno));
    shard->bytes = bytes;
    shard->size = (size_t)file.st_size;
    return TKS_OK;
}

/* `what` follows "cannot open" in a message. */
static tks_status load(tks_gguf_shard *shard, const char *path, const char *what, split *place) {
    tks_gguf_set_label(shard, path);
    /* Opening a pipe would otherwise wait for its writer. */
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0) return TKS_GGUF_BAD_FILE(shard, "cannot open%s: %s", what, strerror(errno));
    const tks_status mapped = map_descriptor(shard, descriptor);
    close(descriptor);
    TKS_TRY(mapped);
    TKS_TRY(tks_gguf_read_header(shard));

    *place = (split){.count = 1, .tensors = -1};
    TKS_TRY(tks_gguf_optional_integer(shard, "split.count", 0, MAX_SHARDS, &place->count));
    /* A file that was merged from shards keeps their keys, with a count of 0. */
    if (place->count <= 1) {
        place->count = 1;
        return TKS_OK;
    }
    TKS_TRY(tks_gguf_optional_integer(shard, "split.no", 0, place->count - 1, &place->number));
    return tks_gguf_optional_integer(shard, "split.tensors.count", 0, INT64_MAX, &place->tensors);
}

static void unload(tks_gguf_shard *shard) {
    tks_gguf_release_header(shard);
    if (shard->bytes) munmap((void *)shard->bytes, shard->size);
}

static name_ending ending_of(int64_t number, int64_t count) {
    name_ending ending;
    snprintf(ending.text, sizeof ending.text, "-%05d-of-%05d.gguf", (int)number + 1, (int)count);
    return ending;
}

static tks_status load_sibling(tks_gguf_shard *shard, const char *path, split wanted) {
    const name_ending ending = ending_of(wanted.number, wanted.count);
    char what[64], *sibling = strdup(path);
    if (!sibling) return TKS_FAIL(TKS_DEVICE_FAILURE, "out of host memory");
    memcpy(sibling + strlen(path) - strlen(ending.text), ending.text, strlen(ending.text) + 1);
    snprintf(what, sizeof what, " shard %d of %d", (int)wanted.number + 1, (int)wanted.count);
    split found;
    const tks_status status = load(shard, sibling, what, &found);
    free(sibling);
    TKS_TRY(status);
    if (found.number != wanted.number || found.count != wanted.count)
        return TKS_GGUF_BAD_FILE(shard, "should be%s, but says that it is shard %d of %d", what,
                                 (int)found.number + 1, (int)found.count);
    if (found.tensors >= 0 && wanted.tensors >= 0 && found.tensors != wanted.tensors)
        return TKS_GGUF_BAD_FILE(
            shard, "is of a model with %" PRId64 " tensors, but the shard opened says %" PRId64,
            found.tensors, wanted.tensors);
    return TKS_OK;
}

static tks_status check_name(const tks_gguf_shard *shard, const char *path, split place) {
    const name_ending ending = ending_of(place.number, place.count);
    const size_t length = strlen(ending.text);
    if (place.count == 1 ||
        (strlen(path) >= length && strcmp(path + strlen(path) - length, ending.text) == 0))
        return TKS_OK;
    return TKS_GGUF_BAD_FILE(shard, "is shard %d of %d, so its name must end in %s",
                             (int)place.number + 1, (int)place.count, ending.text);
}

static tks_status index_tensors(tks_gguf *file) {
    const size_t count = (size_t)file->info.tensors;
    file->in_order = calloc(count + 1, sizeof(tks_gguf_tensor *));
    file->tensors.sorted = calloc(count + 1, sizeof *file->tensors.sorted);
    if (!file->in_order || !file->tensors.sorted) return TKS_GGUF_NO_MEMORY(file->shards);
    for (int32_t number = 0; number < file->info.shards; number++) {
        for (int64_t i = 0; i < file->shards[number].tensor_count; i++) {
            tks_gguf_tensor *tensor = &file->shards[number].tensors[i];
            tensor->shard = number;
            file->in_order[file->tensors.count] = tensor;
            file->tensors.sorted[file->tensors.count++] = (tks_gguf_named){tensor->name, tensor};
        }
    }
    const char *twice = tks_gguf_index_sort(&file->tensors);
    if (!twice) return TKS_OK;
    const tks_gguf_tensor *blamed = tks_gguf_index_find(&file->tensors, twice);
    return TKS_GGUF_BAD(&file->shards[blamed->shard], "tensor", twice, "occurs twice in the model");
}

/* The shard at `path` is loaded already. */
static tks_status join(tks_gguf *file, const char *path, split opened) {
    const tks_gguf_shard *first = file->shards;
    for (split place = {0, opened.count, opened.tensors}; place.number < place.count;
         place.number++) {
        tks_gguf_shard *shard = &file->shards[place.number];
        if (place.number != opened.number) TKS_TRY(load_sibling(shard, path, place));
        TKS_TRY(tks_gguf_place_tensors(shard, shard == first ? NULL : first));
        file->info.tensors += shard->tensor_count;
        file->info.bytes += shard->size;
    }
    if (opened.tensors >= 0 && opened.tensors != file->info.tensors)
        return TKS_GGUF_BAD_FILE(&file->shards[opened.number],
                                 "the model should have %" PRId64
                                 " tensors, but its shards hold %" PRId64,
                                 opened.tensors, file->info.tensors);
    file->info.version = first->version;
    file->info.keys = first->key_count;
    file->info.alignment = first->alignment;
    file->info.data_offset = first->data_offset;
    return index_tensors(file);
}

static tks_status fill(tks_gguf *file, const char *path) {
    tks_gguf_shard opened = {0};
    split place;
    tks_status status = load(&opened, path, "", &place);
    if (status == TKS_OK) status = check_name(&opened, path, place);
    if (status == TKS_OK) {
        file->shards = calloc((size_t)place.count, sizeof *file->shards);
        if (!file->shards) status = TKS_GGUF_NO_MEMORY(&opened);
    }
    if (status != TKS_OK) {
        unload(&opened);
        return status;
    }
    file->info.shards = (int32_t)place.count;
    file->shards[place.number] = opened;
    return join(file, path, place);
}

tks_status tks_gguf_open(const char *path, tks_gguf **file) {
    TKS_TRY(tks_check_present("path", path));
    TKS_TRY(tks_check_present("file", file));
    tks_gguf *made = calloc(1, sizeof *made);
    if (!made) return TKS_FAIL(TKS_DEVICE_FAILURE, "out of host memory");
    const tks_status status = fill(made, path);
    if (status == TKS_OK)
        *file = made;
    else
        tks_gguf_close(made);
    return status;
}

void tks_gguf_close(tks_gguf *file) {
    if (!file) return;
    for (int32_t i = 0; i < file->info.shards; i++) unload(&file->shards[i]);
    free(file->shards);
    free(file->in_order);
    free(file->tensors.sorted);
    free(file);
}
