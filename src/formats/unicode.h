/* UTF-8, and how to show a file's bytes without letting them drive the terminal. */
#ifndef TKS_FORMATS_UNICODE_H
#define TKS_FORMATS_UNICODE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* Bytes that belong to someone else. They may hold NUL, and need not end in one. */
typedef struct tks_span {
    const char *bytes;
    size_t length;
} tks_span;

/* A null text gives null bytes. */
static inline tks_span tks_span_of(const char *text) {
    return (tks_span){text, text ? strlen(text) : 0};
}

static inline tks_span tks_span_after(tks_span span, size_t count) {
    return (tks_span){span.bytes + count, span.length - count};
}

bool tks_span_starts_with(tks_span span, const char *prefix);
bool tks_span_is(tks_span span, const char *text);
/* Whether it is one of a null-terminated list, in either case of ASCII. */
bool tks_span_is_any(tks_span span, const char *const *words);

/* The length of the first character, or 0 if it is not well-formed. `text` is not empty. */
size_t tks_utf8_decode(tks_span text, uint32_t *code);
size_t tks_utf8_encode(uint32_t code, char bytes[4]);

/* One character as it stands between double quotes. */
typedef struct tks_shown {
    char text[8];
    uint32_t code; /* of a character that stands for itself; 0 for an escape */
} tks_shown;

/* Takes the first character off `text`. Controls, and marks that are invisible or reorder text,
 * get JSON's escapes. A byte that is not UTF-8 becomes \xNN, or for JSON U+FFFD. */
tks_shown tks_show_next(tks_span *text, bool for_json);

/* For messages: the start of `text`, escaped and in quotes. */
typedef struct tks_quoted {
    char text[80];
} tks_quoted;
tks_quoted tks_quote(tks_span text);

#endif
