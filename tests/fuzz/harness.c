#include "harness.h"

#include <string.h>
#include <unistd.h>

int open_input(const uint8_t *data, size_t size) {
    static int file = -1;
    if (file < 0) require(tks_scratch_create(&file) == TKS_OK);
    require(tks_scratch_write(file, 0, data, size) == TKS_OK && ftruncate(file, (off_t)size) == 0);
    lseek(file, 0, SEEK_SET);
    return dup(file);
}

void require_printable(const char *text) {
    require(*text);
    for (tks_span rest = {text, strlen(text)}; rest.length;) {
        uint32_t code;
        const size_t length = tks_utf8_decode(rest, &code);
        require(length > 0 && code >= ' ' && (code < 0x7f || code > 0x9f));
        rest = tks_span_after(rest, length);
    }
}

/* Returns the bytes delivered, or -1 for a refusal. */
static int64_t read_all(const uint8_t *data, size_t size, const tks_tensor_options *options,
                        int64_t piece, void *elements) {
    tks_tensor *tensor;
    tks_tensor_info info;
    tks_set_error("%s", "");
    tks_status status = tks_tensor_open(open_input(data, size), options, &tensor, &info);
    int64_t bytes = 0, total = 0;
    if (status == TKS_OK) {
        for (int64_t count = 1; status == TKS_OK && count > 0; total += count) {
            bytes = total * (int64_t)tks_type_size(info.type);
            status = tks_tensor_read(tensor, (char *)elements + bytes, piece, &count);
        }
        tks_tensor_close(tensor);
    }
    if (status != TKS_OK) {
        require(status == TKS_BAD_FILE);
        require_printable(tks_last_error());
        return -1;
    }
    require(info.width > 0 && total % info.width == 0);
    require(info.rows == TKS_UNKNOWN || total == info.rows * info.width);
    return bytes;
}

void read_both_ways(const uint8_t *data, size_t size, tks_tensor_options options) {
    enum { LARGE_PIECE = 1000, SMALL_PIECE = 7 };
    /* Every element takes at least a byte of the input. */
    float *first = calloc(size + LARGE_PIECE, sizeof(float));
    float *second = calloc(size + SMALL_PIECE, sizeof(float));
    require(first && second);
    const int64_t bytes = read_all(data, size, &options, LARGE_PIECE, first);
    options.as_pipe = true;
    options.block_bytes = 1 + size / 5;
    require(read_all(data, size, &options, SMALL_PIECE, second) == bytes);
    require(bytes < 0 || memcmp((char *)first, (char *)second, (size_t)bytes) == 0);
    free(first);
    free(second);
}
