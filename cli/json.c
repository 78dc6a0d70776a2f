#include <math.h>

#include "cli.h"

/* The length of the well-formed UTF-8 sequence of two bytes or more at `text`, or 0. */
static size_t sequence_length(const unsigned char *text, size_t available) {
    const unsigned lead = text[0];
    const size_t length = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : 2;
    if (lead < 0xc2 || lead > 0xf4 || length > available) return 0;
    /* The second byte's range rules out overlong forms, surrogates and values past U+10FFFF. */
    const unsigned low = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
    const unsigned high = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
    if (text[1] < low || text[1] > high) return 0;
    for (size_t i = 2; i < length; i++)
        if ((text[i] & 0xc0) != 0x80) return 0;
    return length;
}

void json_print_string(FILE *out, const char *text, size_t length) {
    const unsigned char *bytes = (const unsigned char *)text;
    fputc('"', out);
    for (size_t at = 0; at < length;) {
        const unsigned char byte = bytes[at];
        const size_t sequence = byte < 0x80 ? 1 : sequence_length(bytes + at, length - at);
        if (sequence == 0)
            fputs("\\ufffd", out);
        else if (byte == '"' || byte == '\\')
            fprintf(out, "\\%c", byte);
        else if (byte < ' ' || byte == 0x7f)
            fprintf(out, "\\u%04x", byte);
        else
            fwrite(bytes + at, 1, sequence, out);
        at += sequence ? sequence : 1;
    }
    fputc('"', out);
}

void json_print_number(FILE *out, double value) {
    if (isfinite(value))
        fprintf(out, "%.9g", value);
    else
        fputs("null", out);
}
