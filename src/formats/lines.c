#include "formats/lines.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

tks_status tks_grow(tks_growing *memory, size_t bytes) {
    if (memory->bytes && bytes <= memory->capacity) return TKS_OK;
    size_t capacity = 256;
    while (capacity < bytes) capacity *= 2;
    void *grown = realloc(memory->bytes, capacity);
    if (!grown) return TKS_NO_MEMORY();
    *memory = (tks_growing){grown, capacity};
    return TKS_OK;
}

tks_status tks_expect_text(tks_source *source) {
    enum { INSPECTED_BYTES = 512 };
    if (tks_source_starts_with(source, "\xff\xfe", 2) ||
        tks_source_starts_with(source, "\xfe\xff", 2))
        return TKS_BAD("this is UTF-16; save it as UTF-8, or pipe it through iconv -f utf-16");
    if (tks_source_starts_with(source, "\xef\xbb\xbf", 3)) source->at += 3;
    const size_t count = tks_source_fill(source, INSPECTED_BYTES);
    if (memchr(tks_source_bytes(source), 0, count < INSPECTED_BYTES ? count : INSPECTED_BYTES))
        return TKS_BAD("this is binary data, in no format that can be read here");
    return TKS_OK;
}

static size_t bytes_before_break(const unsigned char *bytes, size_t count) {
    /* In short steps, or a file with only one kind of break would be searched to the buffer's end
     * for the other on every line. */
    if (count > 256) count = 256;
    const unsigned char *feed = memchr(bytes, '\n', count);
    if (feed) count = (size_t)(feed - bytes);
    const unsigned char *carriage = memchr(bytes, '\r', count);
    return carriage ? (size_t)(carriage - bytes) : count;
}

tks_status tks_lines_next(tks_lines *lines, tks_span *line) {
    tks_source *source = lines->source;
    *line = (tks_span){NULL, 0};
    if (tks_source_peek(source) < 0) return TKS_OK;
    lines->number++;
    size_t length = 0, piece;
    do {
        const size_t buffered = tks_source_fill(source, 1);
        piece = bytes_before_break(tks_source_bytes(source), buffered);
        if (length + piece > lines->max_bytes)
            return TKS_BAD("oversized: line %" PRId64 " is longer than the limit of %zu bytes",
                           lines->number, lines->max_bytes);
        TKS_TRY(tks_grow(&lines->storage, length + piece));
        length += tks_source_read(source, (char *)lines->storage.bytes + length, piece);
    } while (piece > 0);
    lines->has_break = tks_source_peek(source) >= 0;
    if (tks_source_peek(source) == '\r') source->at++;
    if (tks_source_peek(source) == '\n') source->at++;
    *line = (tks_span){lines->storage.bytes, length};
    return TKS_OK;
}
