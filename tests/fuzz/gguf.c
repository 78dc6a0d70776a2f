#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "formats/gguf/model.h"
#include "harness.h"

static char folder[1024], paths[2][1100];

static void remove_files(void) {
    unlink(paths[0]);
    unlink(paths[1]);
    rmdir(folder);
}

static void write_shard(int number, const uint8_t *data, size_t size) {
    if (!*folder) {
        const char *parent = getenv("TMPDIR");
        snprintf(folder, sizeof folder, "%s/tokstep-XXXXXX", parent ? parent : "/tmp");
        require(mkdtemp(folder) && atexit(remove_files) == 0);
    }
    snprintf(paths[number], sizeof *paths, "%s/m-%05d-of-00002.gguf", folder, number + 1);
    const int file = open(paths[number], O_WRONLY | O_CREAT | O_TRUNC, 0600);
    require(file >= 0 && tks_scratch_write(file, 0, data, size) == TKS_OK);
    close(file);
}

static void require_verdict(tks_status status) {
    require(status == TKS_OK || status == TKS_BAD_FILE);
    if (status != TKS_OK) require_printable(tks_last_error());
}

/* The sanitizer sees a read past libFuzzer's buffer, but not one past a mapped file's end. */
static void read_in_memory(const uint8_t *data, size_t size) {
    tks_gguf_shard shard = {.label = "memory", .bytes = data, .size = size};
    const tks_status status = tks_gguf_read_header(&shard);
    require_verdict(status == TKS_OK ? tks_gguf_place_tensors(&shard, NULL) : status);
    for (int64_t i = 0; status == TKS_OK && i < shard.key_count; i++) {
        const tks_gguf_key *key = &shard.entries[i].key;
        require((const uint8_t *)key->data + key->bytes <= data + size);
    }
    tks_gguf_release_header(&shard);
}

static void read_key(const tks_gguf *file, int64_t index) {
    tks_gguf_key key, found;
    require(tks_gguf_key_at(file, index, &key, sizeof key) == TKS_OK);
    require(tks_gguf_find_key(file, key.name, &found, sizeof found) == TKS_OK);
    require(found.data == key.data && (size_t)key.count <= key.bytes);
    const int64_t indices[] = {TKS_GGUF_SINGLE, key.count / 2, key.count - 1, key.count};
    for (size_t i = 0; i < sizeof indices / sizeof *indices; i++) {
        int64_t integer;
        double number;
        tks_span text = {"", 0};
        require_verdict(tks_gguf_get_integer(file, key.name, indices[i], &integer));
        require_verdict(tks_gguf_get_number(file, key.name, indices[i], &number));
        require_verdict(tks_gguf_get_string(file, key.name, indices[i], &text.bytes, &text.length));
        require(text.bytes[text.length] == '\0');
    }
}

static void read_model(const char *path, const tks_span shards[2]) {
    tks_gguf *file;
    const tks_status status = tks_gguf_open(path, &file);
    require_verdict(status);
    if (status != TKS_OK) return;
    tks_gguf_info info;
    require(tks_gguf_get_info(file, &info, sizeof info) == TKS_OK);
    for (int64_t i = 0; i < info.keys; i++) read_key(file, i);
    size_t bytes = 0;
    for (int64_t i = 0; i < info.tensors; i++) {
        tks_gguf_tensor tensor, found;
        require(tks_gguf_tensor_at(file, i, &tensor, sizeof tensor) == TKS_OK);
        require(tks_gguf_find_tensor(file, tensor.name, &found, sizeof found) == TKS_OK);
        require(found.name == tensor.name && tensor.shard < info.shards);
        const tks_span shard = shards[info.shards == 1 ? path == paths[1] : tensor.shard];
        require((size_t)tensor.offset <= shard.length);
        require(tensor.bytes <= shard.length - (size_t)tensor.offset);
        require(memcmp(tensor.data, shard.bytes + tensor.offset, tensor.bytes) == 0);
        bytes += tensor.bytes;
    }
    require(bytes <= info.bytes);
    tks_gguf_close(file);
}

/* A second "GGUF" in the input starts a second shard. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    read_in_memory(data, size);
    size_t cut = size > 0;
    while (cut < size && (size - cut < 4 || memcmp(data + cut, "GGUF", 4) != 0)) cut++;
    const tks_span shards[2] = {{(const char *)data, cut}, {(const char *)data + cut, size - cut}};
    write_shard(0, data, cut);
    write_shard(1, data + cut, size - cut);
    read_model(paths[0], shards);
    if (cut < size) read_model(paths[1], shards);
    return 0;
}
