#include "logits_file.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { HEADER_BYTES = 128, PREAMBLE_BYTES = 10 };

static char temporary[4096]; /* static, for the signal handler */

static void remove_temporary(void) { unlink(temporary); }

static void remove_and_end(int number) {
    unlink(temporary);
    signal(number, SIG_DFL);
    raise(number);
}

static void require(const logits_file *to, bool done) {
    if (!done) die("%s: cannot write: %s", to->path, strerror(errno));
}

logits_file logits_file_open(const char *path, int64_t rows, int64_t vocab) {
    logits_file to = {path, NULL, vocab};
    errno = ENAMETOOLONG;
    require(&to, snprintf(temporary, sizeof temporary, "%s.%ld.tmp", path, (long)getpid()) <
                     (int)sizeof temporary);
    to.file = fopen(temporary, "wbx");
    require(&to, to.file);
    atexit(remove_temporary);
    const int endings[] = {SIGHUP, SIGINT, SIGTERM, SIGPIPE};
    for (int i = 0; i < COUNT_OF(endings); i++)
        if (signal(endings[i], remove_and_end) == SIG_IGN) signal(endings[i], SIG_IGN);
    signal(SIGXFSZ, SIG_IGN); /* the write then fails, and is reported */

    char header[HEADER_BYTES];
    snprintf(header, sizeof header,
             "{'descr': '<f4', 'fortran_order': False, 'shape': (%" PRId64 ", %" PRId64 ")}", rows,
             vocab);
    const int length = HEADER_BYTES - PREAMBLE_BYTES;
    require(&to, fprintf(to.file, "\x93NUMPY\1%c%c%c%-*s\n", 0, length, 0, length - 1, header) > 0);
    return to;
}

void logits_file_write(const logits_file *to, int64_t row, const float *values) {
    const size_t bytes = (size_t)to->vocab * sizeof *values;
    require(to, fseeko(to->file, HEADER_BYTES + row * (int64_t)bytes, SEEK_SET) == 0 &&
                    fwrite(values, bytes, 1, to->file) == 1);
}

void logits_file_close(logits_file *to) {
    require(to, fclose(to->file) == 0 && rename(temporary, to->path) == 0);
}
