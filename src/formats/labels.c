#include "formats/labels.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "formats/json.h"
#include "formats/lines.h"
#include "formats/spelling.h"

typedef struct entry {
    uint32_t start;
    unsigned length : 30;
    unsigned present : 1;
    unsigned added : 1; /* a tokenizer's added token: plain text, which overrides its model's */
} entry;

struct tks_labels {
    tks_growing entries, text;
    int64_t count;
    size_t text_bytes;
};

typedef struct loader {
    tks_source source;
    tks_json json;
    tks_labels *labels;
} loader;

static entry *entry_at(const tks_labels *labels, int64_t number) {
    return (entry *)labels->entries.bytes + number;
}

/* In JSON, a name is read before its number is known. */
static tks_status store(tks_labels *labels, tks_span name, entry *stored) {
    if (labels->text_bytes + name.length > TKS_MAX_LABEL_BYTES)
        return TKS_BAD("oversized: the labels pass the limit of %d bytes", TKS_MAX_LABEL_BYTES);
    TKS_TRY(tks_grow(&labels->text, labels->text_bytes + name.length));
    memcpy((char *)labels->text.bytes + labels->text_bytes, name.bytes, name.length);
    *stored = (entry){(uint32_t)labels->text_bytes, (unsigned)name.length, 1, 0};
    labels->text_bytes += name.length;
    return TKS_OK;
}

static tks_status place(tks_labels *labels, int64_t number, entry stored) {
    const tks_span name = {(char *)labels->text.bytes + stored.start, stored.length};
    if (number < 0 || number >= TKS_MAX_LABELS)
        return TKS_BAD("label %s needs a whole number from 0 to %d", tks_quote(name).text,
                       TKS_MAX_LABELS - 1);
    if (number >= labels->count) {
        TKS_TRY(tks_grow(&labels->entries, (size_t)(number + 1) * sizeof(entry)));
        memset(entry_at(labels, labels->count), 0,
               (size_t)(number + 1 - labels->count) * sizeof(entry));
        labels->count = number + 1;
    }
    entry *slot = entry_at(labels, number);
    if (slot->present && slot->added == stored.added)
        return TKS_BAD("label %s has number %" PRId64 ", which another has too",
                       tks_quote(name).text, number);
    if (!slot->added) *slot = stored;
    return TKS_OK;
}

static tks_status read_lines(loader *file) {
    tks_lines lines = {.source = &file->source, .max_bytes = TKS_JSON_MAX_TEXT};
    tks_span line;
    tks_status status;
    /* An empty line is a label only if another follows: editors leave them at the end. */
    int64_t count = 0;
    while ((status = tks_lines_next(&lines, &line)) == TKS_OK && line.bytes) {
        entry stored;
        status = store(file->labels, line, &stored);
        if (status == TKS_OK) status = place(file->labels, lines.number - 1, stored);
        if (status != TKS_OK) break;
        if (line.length) count = lines.number;
    }
    file->labels->count = count;
    free(lines.storage.bytes);
    return status;
}

/* These two hand a failure to the JSON reader, which ends the walk. */
static entry store_text(loader *file) {
    entry stored = {0};
    const tks_span name = tks_json_text(&file->json);
    if (file->json.token != TKS_JSON_FAILED && store(file->labels, name, &stored) != TKS_OK)
        file->json.token = TKS_JSON_FAILED;
    return stored;
}

static void place_text(loader *file, int64_t number, entry stored) {
    if (file->json.token != TKS_JSON_FAILED && place(file->labels, number, stored) != TKS_OK)
        file->json.token = TKS_JSON_FAILED;
}

/* ["a", "b"], or a unigram model's [["a", score], ...]. */
static void read_list(loader *file) {
    tks_json *json = &file->json;
    for (int64_t number = 0; tks_json_member(json); number++) {
        const bool scored = json->token == TKS_JSON_ARRAY;
        if ((scored ? tks_json_next(json) : json->token) != TKS_JSON_STRING)
            tks_json_fail(json, "item %" PRId64 " of the list is not a string", number);
        place_text(file, number, store_text(file));
        while (scored && tks_json_member(json)) tks_json_skip(json);
    }
}

static void read_map(loader *file) {
    while (tks_json_member(&file->json)) {
        const entry stored = store_text(file);
        tks_json_next(&file->json);
        place_text(file, file->json.natural, stored);
    }
}

/* Reads a key's value up to its first token, and says whether the key was `name`. */
static bool enter(tks_json *json, const char *name) {
    const bool matches = tks_span_is(tks_json_text(json), name);
    tks_json_next(json);
    return matches;
}

static bool read_model(loader *file) {
    tks_json *json = &file->json;
    bool found = false;
    while (tks_json_member(json)) {
        const bool vocab = enter(json, "vocab");
        if (vocab && json->token == TKS_JSON_OBJECT)
            read_map(file);
        else if (vocab && json->token == TKS_JSON_ARRAY)
            read_list(file);
        else
            tks_json_skip(json);
        found |= vocab;
    }
    return found;
}

static void read_added_token(loader *file) {
    tks_json *json = &file->json;
    entry stored = {0};
    int64_t number = -1;
    if (json->token != TKS_JSON_OBJECT) tks_json_fail(json, "an added token is not an object");
    while (tks_json_member(json)) {
        const bool id = tks_span_is(tks_json_text(json), "id");
        if (enter(json, "content") && json->token == TKS_JSON_STRING) stored = store_text(file);
        if (id) number = json->natural;
        tks_json_skip(json);
    }
    if (!stored.present) tks_json_fail(json, "an added token has no content");
    stored.added = 1;
    place_text(file, number, stored);
}

/* vocab.json may well have a token "model", so the values tell it from tokenizer.json. */
static void read_object(loader *file) {
    tks_json *json = &file->json;
    bool numbers = false, others = false, vocab = false;
    while (tks_json_member(json)) {
        const entry key = store_text(file);
        const bool model = tks_span_is(tks_json_text(json), "model");
        const bool added = enter(json, "added_tokens");
        *(json->token == TKS_JSON_NUMBER ? &numbers : &others) = true;
        if (json->token == TKS_JSON_NUMBER && !others)
            place_text(file, json->natural, key);
        else if (model && json->token == TKS_JSON_OBJECT)
            vocab = read_model(file);
        else if (added && json->token == TKS_JSON_ARRAY)
            while (tks_json_member(json)) read_added_token(file);
        else
            tks_json_skip(json);
    }
    if (others && (numbers || !vocab))
        tks_json_fail(json, "this JSON is no vocabulary; give a list of strings, a vocab.json or "
                            "a tokenizer.json");
}

/* [PAD] and { are tokens too, so JSON is told by its first two signs. */
static bool looks_like_json(tks_source *source) {
    const size_t count = tks_source_fill(source, 256);
    char signs[3] = "";
    for (size_t at = 0, found = 0; at < count && found < 2; at++) {
        const char byte = (char)tks_source_bytes(source)[at];
        if (!strchr(" \t\r\n", byte)) signs[found++] = byte;
    }
    return strcmp(signs, "[\"") == 0 || strcmp(signs, "{\"") == 0 || strcmp(signs, "[[") == 0;
}

static tks_status read_labels(loader *file) {
    TKS_TRY(tks_expect_text(&file->source));
    if (looks_like_json(&file->source)) {
        tks_json_start(&file->json, &file->source, INT64_MAX);
        if (tks_json_next(&file->json) == TKS_JSON_ARRAY)
            read_list(file);
        else
            read_object(file);
        TKS_TRY(tks_json_finish(&file->json));
    } else {
        TKS_TRY(read_lines(file));
    }
    return file->labels->count ? TKS_OK : TKS_BAD("it holds no labels");
}

tks_status tks_labels_load(int descriptor, tks_labels **labels) {
    loader *file = malloc(sizeof *file);
    tks_labels *made = calloc(1, sizeof *made);
    tks_status status;
    if (file && made) {
        tks_source_open(&file->source, descriptor);
        file->labels = made;
        status = tks_source_verdict(&file->source, read_labels(file));
    } else {
        status = TKS_NO_MEMORY();
    }
    close(descriptor);
    free(file);
    if (status == TKS_OK)
        *labels = made;
    else
        tks_labels_free(made);
    return status;
}

void tks_labels_free(tks_labels *labels) {
    if (!labels) return;
    free(labels->entries.bytes);
    free(labels->text.bytes);
    free(labels);
}

void tks_labels_decode_tokens(tks_labels *labels) {
    tks_spelling_votes votes = {0};
    for (int64_t i = 0; i < labels->count; i++)
        if (entry_at(labels, i)->present && !entry_at(labels, i)->added)
            tks_spelling_vote(&votes, tks_label(labels, i));
    for (int64_t i = 0; i < labels->count; i++) {
        entry *token = entry_at(labels, i);
        if (!token->present || token->added) continue;
        token->length = (unsigned)tks_spelling_decode(
            &votes, (char *)labels->text.bytes + token->start, token->length);
    }
}

int64_t tks_labels_count(const tks_labels *labels) { return labels->count; }

tks_span tks_label(const tks_labels *labels, int64_t number) {
    if (number >= labels->count || !entry_at(labels, number)->present) return (tks_span){NULL, 0};
    const entry *found = entry_at(labels, number);
    return (tks_span){(char *)labels->text.bytes + found->start, found->length};
}
