#include "formats/source.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

void tks_source_open(tks_source *source, int descriptor) {
    source->descriptor = descriptor;
    source->error = 0;
    source->ended = false;
    source->size = TKS_UNKNOWN;
    source->origin = source->fetched = 0;
    source->at = source->end = 0;

    /* A size of 0 says nothing: files that the kernel makes up report it too. */
    struct stat file;
    const off_t origin = lseek(descriptor, 0, SEEK_CUR);
    if (fstat(descriptor, &file) != 0 || !S_ISREG(file.st_mode)) return;
    if (origin < 0 || file.st_size <= origin) return;
    source->origin = origin;
    source->size = file.st_size - origin;
}

void tks_source_close(tks_source *source) { close(source->descriptor); }

tks_status tks_source_verdict(const tks_source *source, tks_status status) {
    return source->error ? TKS_BAD("cannot read: %s", strerror(source->error)) : status;
}

/* One read from the descriptor; 0 at the end. */
static size_t fetch(tks_source *source, void *bytes, size_t count) {
    while (!source->ended) {
        const ssize_t got = source->size == TKS_UNKNOWN ? read(source->descriptor, bytes, count)
                                                        : pread(source->descriptor, bytes, count,
                                                                source->origin + source->fetched);
        if (got > 0) {
            source->fetched += got;
            return (size_t)got;
        }
        if (got < 0 && errno == EINTR) continue;
        if (got < 0) source->error = errno;
        source->ended = true;
    }
    return 0;
}

size_t tks_source_fill(tks_source *source, size_t wanted) {
    if (source->end - source->at >= wanted) return source->end - source->at;
    memmove(source->buffer, tks_source_bytes(source), source->end - source->at);
    source->end -= source->at;
    source->at = 0;
    while (source->end < wanted && !source->ended)
        source->end +=
            fetch(source, source->buffer + source->end, sizeof source->buffer - source->end);
    return source->end;
}

bool tks_source_starts_with(tks_source *source, const char *bytes, size_t count) {
    return tks_source_fill(source, count) >= count &&
           memcmp(tks_source_bytes(source), bytes, count) == 0;
}

void tks_source_seek(tks_source *source, int64_t position) {
    if (source->size != TKS_UNKNOWN) {
        source->fetched = position < source->size ? position : source->size;
        source->at = source->end = 0;
        source->ended = false;
        return;
    }
    while (tks_source_position(source) < position && tks_source_fill(source, 1)) {
        const size_t gap = (size_t)(position - tks_source_position(source));
        source->at = gap < source->end - source->at ? source->at + gap : source->end;
    }
}

size_t tks_source_read(tks_source *source, void *bytes, size_t count) {
    size_t done = source->end - source->at < count ? source->end - source->at : count;
    memcpy(bytes, tks_source_bytes(source), done);
    source->at += done;
    while (done < count && !source->ended)
        done += fetch(source, (char *)bytes + done, count - done);
    return done;
}

tks_status tks_source_spool(tks_source *source, int64_t limit, tks_progress progress) {
    if (source->size != TKS_UNKNOWN) return TKS_OK;
    int scratch;
    TKS_TRY(tks_scratch_create(&scratch));
    const int64_t start = tks_source_position(source);
    int64_t copied = 0;
    tks_status status = TKS_OK;
    while (status == TKS_OK && copied < limit && tks_source_fill(source, 1)) {
        const size_t count = source->end - source->at;
        status = tks_scratch_write(scratch, copied, tks_source_bytes(source), count);
        source->at = source->end;
        copied += (int64_t)count;
        tks_report(progress, "buffering", copied, limit);
    }
    tks_source_close(source);
    source->descriptor = scratch;
    source->origin = -start;
    source->size = start + copied;
    tks_source_seek(source, start);
    return status;
}

/* /tmp is often memory, which is what a scratch file is meant to spare. */
static const char *scratch_folder(void) {
    const char *folder = getenv("TMPDIR");
    if (folder && *folder) return folder;
    return access("/var/tmp", W_OK) == 0 ? "/var/tmp" : "/tmp";
}

static tks_status scratch_failure(void) {
    return TKS_FAIL(TKS_DEVICE_FAILURE,
                    "cannot write a scratch file in %.100s: %s; set TMPDIR to another folder",
                    scratch_folder(), strerror(errno));
}

tks_status tks_scratch_create(int *descriptor) {
    char path[4096];
    snprintf(path, sizeof path, "%s/tokstep-XXXXXX", scratch_folder());
    *descriptor = mkstemp(path);
    if (*descriptor < 0) return scratch_failure();
    unlink(path);
    return TKS_OK;
}

tks_status tks_scratch_write(int descriptor, int64_t position, const void *bytes, size_t count) {
    for (size_t done = 0; done < count;) {
        const ssize_t wrote =
            pwrite(descriptor, (const char *)bytes + done, count - done, position + (off_t)done);
        if (wrote < 0 && errno != EINTR) return scratch_failure();
        if (wrote > 0) done += (size_t)wrote;
    }
    return TKS_OK;
}
