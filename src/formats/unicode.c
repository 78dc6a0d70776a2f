#include "formats/unicode.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

bool tks_span_starts_with(tks_span span, const char *prefix) {
    return span.length >= strlen(prefix) && memcmp(span.bytes, prefix, strlen(prefix)) == 0;
}

bool tks_span_is(tks_span span, const char *text) {
    return span.length == strlen(text) && tks_span_starts_with(span, text);
}

bool tks_span_is_any(tks_span span, const char *const *words) {
    for (; *words; words++)
        if (span.length == strlen(*words) && strncasecmp(span.bytes, *words, span.length) == 0)
            return true;
    return false;
}

static size_t encoded_length(uint32_t code) {
    return 1U + (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
}

size_t tks_utf8_decode(tks_span text, uint32_t *code) {
    const unsigned char *bytes = (const unsigned char *)text.bytes;
    *code = bytes[0];
    if (*code < 0x80) return 1;
    const size_t length = 2U + (*code >= 0xe0) + (*code >= 0xf0);
    if (*code < 0xc0 || *code >= 0xf8 || length > text.length) return 0;
    *code &= 0x7fU >> length;
    for (size_t i = 1; i < length; i++) {
        if (bytes[i] >> 6 != 2) return 0;
        *code = *code << 6 | (bytes[i] & 0x3f);
    }
    const bool surrogate = *code >= 0xd800 && *code <= 0xdfff;
    return encoded_length(*code) == length && !surrogate && *code <= 0x10ffff ? length : 0;
}

size_t tks_utf8_encode(uint32_t code, char bytes[4]) {
    static const unsigned char leads[] = {0, 0, 0xc0, 0xe0, 0xf0};
    const size_t length = encoded_length(code);
    for (size_t i = length - 1; i > 0; i--, code >>= 6) bytes[i] = (char)(0x80 | (code & 0x3f));
    bytes[0] = (char)(leads[length] | code);
    return length;
}

static bool is_hidden(uint32_t code) {
    static const uint32_t ranges[][2] = {{0, 0x1f},        {0x7f, 0xa0},     {0xad, 0xad},
                                         {0x61c, 0x61c},   {0x200b, 0x200f}, {0x2028, 0x202f},
                                         {0x2060, 0x206f}, {0xfeff, 0xfeff}, {0xfff9, 0xfffb}};
    for (size_t i = 0; i < sizeof ranges / sizeof *ranges && code >= ranges[i][0]; i++)
        if (code <= ranges[i][1]) return true;
    return false;
}

tks_shown tks_show_next(tks_span *text, bool for_json) {
    static const char special[] = "\"\\\n\r\t", letters[] = "\"\\nrt";
    tks_shown shown = {{0}, 0};
    uint32_t code;
    const size_t length = tks_utf8_decode(*text, &code);
    const char *found = length == 1 ? memchr(special, (int)code, sizeof special - 1) : NULL;
    if (found) {
        shown.text[0] = '\\';
        shown.text[1] = letters[found - special];
    } else if (length == 0 && !for_json) {
        snprintf(shown.text, sizeof shown.text, "\\x%02x", (unsigned char)text->bytes[0]);
    } else if (length == 0 || is_hidden(code)) {
        snprintf(shown.text, sizeof shown.text, "\\u%04x", length ? code & 0xffff : 0xfffd);
    } else {
        memcpy(shown.text, text->bytes, length);
        shown.code = code;
    }
    *text = tks_span_after(*text, length ? length : 1);
    return shown;
}

tks_quoted tks_quote(tks_span text) {
    tks_quoted quoted = {"\""};
    size_t used = 1;
    while (text.length && used + sizeof(tks_shown) + sizeof "...\"" <= sizeof quoted.text)
        used += (size_t)snprintf(quoted.text + used, sizeof quoted.text - used, "%s",
                                 tks_show_next(&text, false).text);
    snprintf(quoted.text + used, sizeof quoted.text - used, "%s\"", text.length ? "..." : "");
    return quoted;
}
