#include "prompts.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct reader {
    const char *name;
    const config *shape;
    int64_t line, capacity;
    bool has_ids; /* on this line */
    prompts all;
} reader;

static void add_id(reader *text, const char *word, size_t length) {
    prompts *all = &text->all;
    if (strspn(word, "0123456789") != length)
        die("%s, line %" PRId64 ": \"%s\" is not a token id; chat.py takes text", text->name,
            text->line, word);
    const int64_t id = strtoll(word, NULL, 10);
    if (id >= text->shape->vocab)
        die("%s, line %" PRId64 ": token %s is outside the vocabulary of %" PRId64, text->name,
            text->line, word, text->shape->vocab);
    if (!text->has_ids) {
        if (all->count == MAX_SEQUENCES)
            die("%s has more than %d prompts, and each line is one", text->name, MAX_SEQUENCES);
        all->count++, text->capacity = 0, text->has_ids = true;
    }
    int32_t **tokens = &all->tokens[all->count - 1];
    int64_t *count = &all->lengths[all->count - 1];
    if (*count == text->shape->context)
        die("%s, line %" PRId64 ": context overflow: the model holds only %" PRId64 " tokens",
            text->name, text->line, text->shape->context);
    if (*count == text->capacity) {
        text->capacity = 2 * text->capacity + 64;
        int32_t *grown = realloc(*tokens, (size_t)text->capacity * sizeof *grown);
        if (!grown) die("out of host memory for the prompts");
        *tokens = grown;
    }
    (*tokens)[(*count)++] = (int32_t)id;
}

static void read_ids(reader *text, FILE *file) {
    char word[24];
    size_t length = 0;
    for (int letter = 0, before = 0; letter != EOF; before = letter) {
        letter = getc(file);
        const bool ends_word = letter == EOF || (letter && strchr(" \t,\r\n", letter));
        if (!ends_word) word[length++] = (char)letter;
        word[length] = '\0';
        if (strcmp(word, "\xef\xbb\xbf") == 0) length = 0; /* UTF-8's byte order mark */
        if (length == sizeof word - 1)
            die("%s, line %" PRId64 ": \"%s...\" is not a token id", text->name, text->line, word);
        if (!ends_word) continue;
        if (length) add_id(text, word, length);
        length = 0;
        if (letter == '\r' || (letter == '\n' && before != '\r'))
            text->line++, text->has_ids = false;
    }
}

prompts prompts_read(const char *path, const config *shape) {
    const bool is_standard = strcmp(path, "-") == 0;
    reader text = {is_standard ? "standard input" : path, shape, .line = 1};
    FILE *file = is_standard ? stdin : fopen(path, "rb");
    if (!file) die("%s: cannot open: %s", path, strerror(errno));
    read_ids(&text, file);
    if (ferror(file)) die("%s: cannot read: %s", text.name, strerror(errno));
    if (!is_standard) fclose(file);
    if (text.all.count == 0) die("%s holds no token ids", text.name);
    return text.all;
}

void prompts_free(prompts *all) {
    for (int i = 0; i < all->count; i++) free(all->tokens[i]);
}
