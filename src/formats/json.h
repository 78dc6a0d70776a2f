/* A strict JSON (RFC 8259) reader that hands out one token at a time, in constant memory. */
#ifndef TKS_FORMATS_JSON_H
#define TKS_FORMATS_JSON_H

#include "formats/source.h"
#include "formats/unicode.h"

enum { TKS_JSON_MAX_DEPTH = 64, TKS_JSON_MAX_TEXT = 1 << 16 };

typedef enum tks_json_token {
    TKS_JSON_START, /* nothing is read yet */
    TKS_JSON_OBJECT,
    TKS_JSON_ARRAY,
    TKS_JSON_CLOSE, /* of either */
    TKS_JSON_KEY,
    TKS_JSON_STRING,
    TKS_JSON_NUMBER,
    TKS_JSON_LITERAL, /* true, false or null */
    TKS_JSON_FAILED
} tks_json_token;

/* A failure is final and sets the thread's message; after it, every loop over tks_json_member ends.
 * So a caller may walk the whole document and ask tks_json_finish once. */
typedef struct tks_json {
    tks_source *source;
    int64_t end; /* the document ends at this position, or with the source */
    tks_json_token token;
    int64_t natural; /* a number's value if it is written as a whole one below 2^62; otherwise -1 */
    size_t length;   /* of a key or string, of which `text` keeps the start */
    int depth;
    uint64_t objects; /* bit d: the container at depth d + 1 is an object */
    char text[TKS_JSON_MAX_TEXT];
} tks_json;

void tks_json_start(tks_json *json, tks_source *source, int64_t end);
tks_json_token tks_json_next(tks_json *json);

/* Reads an object's next key, or the first token of an array's next value. False at the close. */
bool tks_json_member(tks_json *json);

/* Reads the rest of the value whose first token was just read. */
void tks_json_skip(tks_json *json);

/* The latest key or string. Fails the document if it was too long to keep. */
tks_span tks_json_text(tks_json *json);

/* Fails the document for the caller's reason, unless it has failed already. */
void tks_json_fail(tks_json *json, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Call after the top value: only white space may follow. */
tks_status tks_json_finish(tks_json *json);

#endif
