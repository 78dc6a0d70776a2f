#include <stdarg.h>
#include <stdlib.h>

#include "cli.h"

static void print_line(const char *format, va_list values) {
    char line[1024];
    vsnprintf(line, sizeof line, format, values);
    /* Messages quote file names, which must not break the line or drive the terminal. The second
     * test finds the controls from U+0080 to U+009F. */
    for (unsigned char *at = (unsigned char *)line; *at; at++) {
        if (*at < ' ' || *at == 0x7f) *at = '?';
        if (at[0] == 0xc2 && at[1] >= 0x80 && at[1] <= 0x9f) at[0] = at[1] = '?';
    }
    fflush(stdout);
    fprintf(stderr, "tokstep: %s\n", line);
}

void remark(const char *format, ...) {
    va_list values;
    va_start(values, format);
    print_line(format, values);
    va_end(values);
}

void die(const char *format, ...) {
    va_list values;
    va_start(values, format);
    print_line(format, values);
    va_end(values);
    exit(EXIT_BAD_INPUT);
}

void must(tks_status status) {
    if (status != TKS_OK) die("%s", tks_last_error());
}

void *must_allocate(size_t count, size_t size) {
    void *memory = calloc(count ? count : 1, size ? size : 1);
    if (!memory) die("out of memory for %zu items of %zu bytes", count, size);
    return memory;
}
