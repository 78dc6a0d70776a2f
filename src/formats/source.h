/* Buffered bytes from a file or a pipe, with look-ahead, so that a format can be told by content.
 */
#ifndef TKS_FORMATS_SOURCE_H
#define TKS_FORMATS_SOURCE_H

#include <stdbool.h>

#include "core/status.h"

#define TKS_BAD(...) TKS_FAIL(TKS_BAD_FILE, __VA_ARGS__)
#define TKS_NO_MEMORY() TKS_FAIL(TKS_DEVICE_FAILURE, "out of host memory")

#define TKS_UNKNOWN INT64_C(-1)

enum { TKS_SOURCE_BUFFER_BYTES = 1 << 16 };

/* Hears of long work. `stage` is a word such as "reading"; `total` may be TKS_UNKNOWN. */
typedef struct tks_progress {
    void (*report)(void *listener, const char *stage, int64_t bytes, int64_t total);
    void *listener;
} tks_progress;

static inline void tks_report(tks_progress to, const char *stage, int64_t bytes, int64_t total) {
    if (to.report) to.report(to.listener, stage, bytes, total);
}

/* A failed read looks like the end of the input, and is remembered for tks_source_verdict. */
typedef struct tks_source {
    int descriptor;
    int error;       /* errno of the first failed read */
    bool ended;      /* so that a terminal is not asked for its end twice */
    int64_t size;    /* TKS_UNKNOWN for a pipe, which can only go forward */
    int64_t origin;  /* where byte 0 lies in the descriptor's file */
    int64_t fetched; /* the position of the byte after the buffered ones */
    size_t at, end;  /* the unread part of the buffer */
    unsigned char buffer[TKS_SOURCE_BUFFER_BYTES];
} tks_source;

/* The source takes the descriptor over, and starts where that stands. */
void tks_source_open(tks_source *source, int descriptor);
void tks_source_close(tks_source *source);

/* `status`, unless a read has failed: that is then the true cause. */
tks_status tks_source_verdict(const tks_source *source, tks_status status);

/* Buffers `wanted` bytes, or as many as are left, and returns how many are buffered. */
size_t tks_source_fill(tks_source *source, size_t wanted);

static inline const unsigned char *tks_source_bytes(const tks_source *source) {
    return source->buffer + source->at;
}

static inline int64_t tks_source_position(const tks_source *source) {
    return source->fetched - (int64_t)(source->end - source->at);
}

/* The next byte, or -1 at the end. */
static inline int tks_source_peek(tks_source *source) {
    return source->at < source->end || tks_source_fill(source, 1) ? *tks_source_bytes(source) : -1;
}

bool tks_source_starts_with(tks_source *source, const char *bytes, size_t count);

/* Goes to `position`, or to the end if that comes first. A pipe cannot go back. */
void tks_source_seek(tks_source *source, int64_t position);

/* Returns how many bytes there were. */
size_t tks_source_read(tks_source *source, void *bytes, size_t count);

/* Copies up to `limit` more bytes of a pipe to a scratch file, and goes on from there as a file. */
tks_status tks_source_spool(tks_source *source, int64_t limit, tks_progress progress);

/* Makes a file with no name, which therefore vanishes with the process, in TMPDIR. */
tks_status tks_scratch_create(int *descriptor);
tks_status tks_scratch_write(int descriptor, int64_t position, const void *bytes, size_t count);

#endif
