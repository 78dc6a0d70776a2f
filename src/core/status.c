#include "core/status.h"

#include <stdarg.h>
#include <stdio.h>

#define TEXT(token) #token
#define VERSION_TEXT(major, minor, patch) TEXT(major) "." TEXT(minor) "." TEXT(patch)

static _Thread_local char message[256];

void tks_set_error(const char *format, ...) {
    va_list values;
    va_start(values, format);
    vsnprintf(message, sizeof message, format, values);
    va_end(values);
}

const char *tks_last_error(void) { return message; }

const char *tks_version(void) {
    return VERSION_TEXT(TKS_VERSION_MAJOR, TKS_VERSION_MINOR, TKS_VERSION_PATCH);
}

const char *tks_status_name(tks_status status) {
    static const char *const names[] = {
        [TKS_OK] = "ok",
        [TKS_INVALID_ARGUMENT] = "invalid argument",
        [TKS_UNSUPPORTED] = "unsupported",
        [TKS_WORKSPACE_TOO_SMALL] = "workspace too small",
        [TKS_DEVICE_FAILURE] = "device failure",
        [TKS_BAD_FILE] = "bad file",
    };
    return (size_t)status < sizeof names / sizeof *names ? names[status] : "unknown status";
}
