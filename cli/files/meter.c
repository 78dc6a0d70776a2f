#include "files/meter.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "formats/source.h"

enum { MEGABYTE = 1000000, STEP_BYTES = 64 * MEGABYTE, LOGGED_STEPS = 10 };

/* There is one standard error, so there is one meter. */
static struct {
    const char *stage;
    int64_t next_bytes;
    bool drawn, among_results;
} meter = {"", 0, false, false};

void meter_report(void *listener, const char *stage, int64_t bytes, int64_t total) {
    if (strcmp(stage, meter.stage) != 0) {
        meter.stage = stage;
        meter.next_bytes = STEP_BYTES;
    }
    if (bytes < meter.next_bytes) return;

    meter_erase();
    fprintf(stderr, "%s %" PRId64, stage, bytes / MEGABYTE);
    if (total == TKS_UNKNOWN)
        fputs(" MB", stderr);
    else
        fprintf(stderr, " of %" PRId64 " MB (%.0f%%)", total / MEGABYTE,
                100 * (double)bytes / (double)total);
    meter.drawn = isatty(STDERR_FILENO);
    meter.among_results = isatty(STDOUT_FILENO);
    if (!meter.drawn) fputc('\n', stderr);

    const int64_t logged_step = (total == TKS_UNKNOWN ? bytes * 2 : total) / LOGGED_STEPS;
    if (meter.drawn)
        meter.next_bytes = bytes + STEP_BYTES / 8;
    else
        meter.next_bytes = bytes + (logged_step > STEP_BYTES ? logged_step : STEP_BYTES);
}

void meter_erase(void) {
    if (meter.drawn) fputs("\r\033[K", stderr);
    meter.drawn = false;
}

void meter_make_way(void) {
    if (meter.among_results) meter_erase();
}
