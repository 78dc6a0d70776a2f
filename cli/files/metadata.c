#include "files/metadata.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "files/print.h"

enum { NAME_COLUMNS = 42, SHOWN_ELEMENTS = 4 };

typedef enum style { SHORTENED, WHOLE, AS_JSON } style;

/* The fewest digits, from six on, that give the value back. */
static void print_float(double value, bool is_f32) {
    char text[32];
    for (int digits = 6; digits <= 17; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, plain(value));
        if (is_f32 ? strtof(text, NULL) == (float)value : strtod(text, NULL) == value) break;
    }
    fputs(text, stdout);
}

static void print_element(const tks_gguf *file, const tks_gguf_key *key, int64_t index, style as) {
    if (key->type == TKS_GGUF_STRING) {
        tks_span text;
        must(tks_gguf_get_string(file, key->name, index, &text.bytes, &text.length));
        if (as == AS_JSON) json_print_string(stdout, text.bytes, text.length);
        if (as == WHOLE) print_quoted(stdout, text);
        if (as == SHORTENED) fputs(tks_quote(text).text, stdout);
    } else if (key->type == TKS_GGUF_F32 || key->type == TKS_GGUF_F64) {
        double value;
        must(tks_gguf_get_number(file, key->name, index, &value));
        if (as == AS_JSON && !isfinite(value))
            fputs("null", stdout);
        else
            print_float(value, key->type == TKS_GGUF_F32);
    } else if (key->type == TKS_GGUF_U64) {
        uint64_t value; /* which the getter's int64_t may not hold */
        memcpy(&value, (const char *)key->data + (size_t)index * sizeof value, sizeof value);
        printf("%" PRIu64, value);
    } else if (key->type == TKS_GGUF_ARRAY) {
        fputs(as == AS_JSON ? "null" : "[...]", stdout);
    } else {
        int64_t value;
        must(tks_gguf_get_integer(file, key->name, index, &value));
        if (key->type == TKS_GGUF_BOOL)
            fputs(value ? "true" : "false", stdout);
        else
            printf("%" PRId64, value);
    }
}

static void print_object(const tks_gguf *file, const tks_gguf_key *key) {
    fputs("{\"kind\":\"key\",\"name\":", stdout);
    json_print_string(stdout, key->name, strlen(key->name));
    printf(",\"type\":\"%s\",\"value\":%s", tks_gguf_type_name(key->type),
           key->is_array ? "[" : "");
    for (int64_t i = 0; i < key->count; i++) {
        if (i) putchar(',');
        print_element(file, key, i, AS_JSON);
    }
    puts(key->is_array ? "]}" : "}");
}

static void print_line(const tks_gguf *file, const tks_gguf_key *key) {
    char type[32];
    snprintf(type, sizeof type, key->is_array ? "%s[%" PRId64 "]" : "%s",
             tks_gguf_type_name(key->type), key->count);
    print_cell(tks_span_of(key->name), NAME_COLUMNS);
    printf("  %-14s", type);
    for (int64_t i = 0; i < key->count && i < SHOWN_ELEMENTS; i++) {
        fputs(i ? ", " : "  ", stdout);
        print_element(file, key, i, SHORTENED);
    }
    puts(key->count > SHOWN_ELEMENTS ? ", ..." : "");
}

void print_metadata(const tks_gguf *file, bool json) {
    tks_gguf_info info;
    must(tks_gguf_get_info(file, &info, sizeof info));
    if (!json && info.keys) printf("\n  %-*s  %-14s  value\n", NAME_COLUMNS, "key", "type");
    for (int64_t i = 0; i < info.keys; i++) {
        tks_gguf_key key;
        must(tks_gguf_key_at(file, i, &key, sizeof key));
        (json ? print_object : print_line)(file, &key);
    }
}

void print_metadata_key(const tks_gguf *file, const char *name, bool json) {
    tks_gguf_key key;
    must(tks_gguf_find_key(file, name, &key, sizeof key));
    if (json) print_object(file, &key);
    for (int64_t i = 0; !json && i < key.count; i++) {
        print_element(file, &key, i, WHOLE);
        putchar('\n');
    }
}
