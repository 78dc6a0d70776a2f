/* The lines of a text, whether they end in LF, CRLF or CR. */
#ifndef TKS_FORMATS_LINES_H
#define TKS_FORMATS_LINES_H

#include "formats/source.h"
#include "formats/unicode.h"

/* Memory that grows. Starts zeroed, and ends with free(bytes). */
typedef struct tks_growing {
    void *bytes;
    size_t capacity;
} tks_growing;

tks_status tks_grow(tks_growing *memory, size_t bytes);

/* Steps over UTF-8's byte-order mark, and refuses UTF-16 and binary data. */
tks_status tks_expect_text(tks_source *source);

/* Set the first two fields and zero the rest; end with free(storage.bytes). */
typedef struct tks_lines {
    tks_source *source;
    size_t max_bytes; /* of one line */
    int64_t number;   /* of the latest line, from 1 */
    bool has_break;   /* the latest line ended in one */
    tks_growing storage;
} tks_lines;

/* The line lasts until the next call. Its `bytes` are null after the last. */
tks_status tks_lines_next(tks_lines *lines, tks_span *line);

#endif
