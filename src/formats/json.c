#include "formats/json.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void tks_json_start(tks_json *json, tks_source *source, int64_t end) {
    json->source = source;
    json->end = end;
    json->token = TKS_JSON_START;
    json->natural = -1;
    json->length = 0;
    json->depth = 0;
    json->objects = 0;
}

void tks_json_fail(tks_json *json, const char *format, ...) {
    if (json->token == TKS_JSON_FAILED) return;
    char reason[256];
    va_list values;
    va_start(values, format);
    vsnprintf(reason, sizeof reason, format, values);
    va_end(values);
    tks_set_error("%s", reason);
    json->token = TKS_JSON_FAILED;
}

static int peek(tks_json *json) {
    return tks_source_position(json->source) < json->end ? tks_source_peek(json->source) : -1;
}

static bool take(tks_json *json, int byte) {
    if (peek(json) != byte) return false;
    json->source->at++;
    return true;
}

static void skip_space(tks_json *json) {
    while (take(json, ' ') || take(json, '\n') || take(json, '\r') || take(json, '\t')) continue;
}

/* Always false, so that a reader of one token can return it. */
static bool expected(tks_json *json, const char *what) {
    tks_json_fail(json, "%s JSON at byte %" PRId64 ": expected %s",
                  peek(json) < 0 ? "truncated" : "malformed", tks_source_position(json->source),
                  what);
    return false;
}

static void keep(tks_json *json, const char *bytes, size_t count) {
    if (json->length + count <= sizeof json->text) memcpy(json->text + json->length, bytes, count);
    json->length += count;
}

static bool read_hex4(tks_json *json, uint32_t *code) {
    *code = 0;
    for (int i = 0; i < 4; i++, json->source->at++) {
        const int byte = peek(json), lower = byte | 0x20;
        if (byte >= '0' && byte <= '9')
            *code = *code << 4 | (uint32_t)(byte - '0');
        else if (lower >= 'a' && lower <= 'f')
            *code = *code << 4 | (uint32_t)(lower - 'a' + 10);
        else
            return expected(json, "four hexadecimal digits");
    }
    return true;
}

static bool read_escape(tks_json *json) {
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    for (size_t i = 0; letters[i]; i++) {
        if (!take(json, letters[i])) continue;
        keep(json, &meanings[i], 1);
        return true;
    }
    uint32_t code, low;
    if (!take(json, 'u')) return expected(json, "an escape");
    if (!read_hex4(json, &code)) return false;
    if (code >> 11 == 0xd800 >> 11) {
        if (code >= 0xdc00 || !take(json, '\\') || !take(json, 'u') || !read_hex4(json, &low) ||
            low >> 10 != 0xdc00 >> 10)
            return expected(json, "both halves of a surrogate pair");
        code = 0x10000 + ((code & 0x3ff) << 10 | (low & 0x3ff));
    }
    char bytes[4];
    keep(json, bytes, tks_utf8_encode(code, bytes));
    return true;
}

/* From after the opening quote. */
static bool read_string(tks_json *json) {
    for (json->length = 0; !take(json, '"');) {
        if (peek(json) < ' ') return expected(json, "a closing quote");
        if (take(json, '\\')) {
            if (!read_escape(json)) return false;
            continue;
        }
        const size_t buffered = tks_source_fill(json->source, 4);
        const tks_span ahead = {(const char *)tks_source_bytes(json->source), buffered};
        uint32_t code;
        const size_t length = tks_utf8_decode(ahead, &code);
        if (length == 0) return expected(json, "UTF-8");
        keep(json, ahead.bytes, length);
        json->source->at += length;
    }
    return true;
}

static bool read_digits(tks_json *json) {
    int byte = peek(json);
    if (byte < '0' || byte > '9') return expected(json, "a digit");
    for (; byte >= '0' && byte <= '9'; byte = peek(json)) {
        const bool fits = json->natural >= 0 && json->natural < (INT64_C(1) << 62) / 10;
        json->natural = fits ? json->natural * 10 + (byte - '0') : -1;
        json->source->at++;
    }
    return true;
}

static bool read_number(tks_json *json) {
    json->natural = take(json, '-') ? -1 : 0;
    if (!take(json, '0') && !read_digits(json)) return false;
    if (take(json, '.')) {
        json->natural = -1;
        if (!read_digits(json)) return false;
    }
    if (!take(json, 'e') && !take(json, 'E')) return true;
    json->natural = -1;
    if (!take(json, '+')) take(json, '-');
    return read_digits(json);
}

static bool read_literal(tks_json *json) {
    const char *word = peek(json) == 't' ? "true" : peek(json) == 'f' ? "false" : "null";
    for (; *word; word++)
        if (!take(json, *word)) return expected(json, "a value");
    return true;
}

static tks_json_token read_value(tks_json *json) {
    const int byte = peek(json);
    if (take(json, '"')) return read_string(json) ? TKS_JSON_STRING : TKS_JSON_FAILED;
    if (byte == '-' || (byte >= '0' && byte <= '9'))
        return read_number(json) ? TKS_JSON_NUMBER : TKS_JSON_FAILED;
    if (!take(json, '{') && !take(json, '['))
        return read_literal(json) ? TKS_JSON_LITERAL : TKS_JSON_FAILED;
    if (json->depth == TKS_JSON_MAX_DEPTH) {
        tks_json_fail(json, "JSON is nested deeper than %d levels", TKS_JSON_MAX_DEPTH);
        return TKS_JSON_FAILED;
    }
    const uint64_t bit = UINT64_C(1) << json->depth++;
    json->objects = byte == '{' ? json->objects | bit : json->objects & ~bit;
    return byte == '{' ? TKS_JSON_OBJECT : TKS_JSON_ARRAY;
}

static bool take_after_space(tks_json *json, int byte, const char *what) {
    skip_space(json);
    return take(json, byte) || expected(json, what);
}

static tks_json_token read_token(tks_json *json) {
    skip_space(json);
    if (json->depth == 0 || json->token == TKS_JSON_KEY) return read_value(json);
    const bool in_object = json->objects >> (json->depth - 1) & 1;
    if (take(json, in_object ? '}' : ']')) {
        json->depth--;
        return TKS_JSON_CLOSE;
    }
    const bool first = json->token == TKS_JSON_OBJECT || json->token == TKS_JSON_ARRAY;
    if (!first && !take_after_space(json, ',', in_object ? "a comma or }" : "a comma or ]"))
        return TKS_JSON_FAILED;
    skip_space(json);
    if (!in_object) return read_value(json);
    const bool key = take_after_space(json, '"', "a quoted key") && read_string(json) &&
                     take_after_space(json, ':', "a colon");
    return key ? TKS_JSON_KEY : TKS_JSON_FAILED;
}

tks_json_token tks_json_next(tks_json *json) {
    json->natural = -1;
    if (json->token != TKS_JSON_FAILED) json->token = read_token(json);
    return json->token;
}

bool tks_json_member(tks_json *json) {
    const tks_json_token token = tks_json_next(json);
    return token != TKS_JSON_CLOSE && token != TKS_JSON_FAILED;
}

void tks_json_skip(tks_json *json) {
    if (json->token != TKS_JSON_OBJECT && json->token != TKS_JSON_ARRAY) return;
    const int inside = json->depth;
    while (json->depth >= inside && tks_json_next(json) != TKS_JSON_FAILED) continue;
}

tks_span tks_json_text(tks_json *json) {
    if (json->length <= sizeof json->text) return (tks_span){json->text, json->length};
    tks_json_fail(json, "the string before byte %" PRId64 " has %zu bytes, but the limit is %d",
                  tks_source_position(json->source), json->length, TKS_JSON_MAX_TEXT);
    return (tks_span){json->text, 0};
}

tks_status tks_json_finish(tks_json *json) {
    skip_space(json);
    if (peek(json) >= 0) expected(json, "the end");
    return json->token == TKS_JSON_FAILED ? TKS_BAD_FILE : TKS_OK;
}
