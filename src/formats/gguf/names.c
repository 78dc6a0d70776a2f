/* Finding things by name, and naming them in messages. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "formats/gguf/model.h"
#include "formats/unicode.h"

static int compare_names(const void *left, const void *right) {
    return strcmp(((const tks_gguf_named *)left)->name, ((const tks_gguf_named *)right)->name);
}

const char *tks_gguf_index_sort(tks_gguf_index *index) {
    qsort(index->sorted, (size_t)index->count, sizeof *index->sorted, compare_names);
    for (const tks_gguf_named *at = index->sorted + 1; at < index->sorted + index->count; at++)
        if (compare_names(at - 1, at) == 0) return at->name;
    return NULL;
}

const void *tks_gguf_index_find(const tks_gguf_index *index, const char *name) {
    const tks_gguf_named wanted = {name, NULL};
    const tks_gguf_named *found =
        bsearch(&wanted, index->sorted, (size_t)index->count, sizeof wanted, compare_names);
    return found ? found->item : NULL;
}

/* A long path loses its start, since its end tells shards apart. */
void tks_gguf_set_label(tks_gguf_shard *shard, const char *path) {
    tks_span rest = tks_span_of(path);
    size_t length = 0;
    for (tks_span all = rest; all.length;) length += strlen(tks_show_next(&all, false).text);
    char *end = shard->label;
    *end = '\0';
    if (length >= sizeof shard->label) {
        end = stpcpy(end, "...");
        while (length + sizeof "..." > sizeof shard->label)
            length -= strlen(tks_show_next(&rest, false).text);
    }
    while (rest.length) end = stpcpy(end, tks_show_next(&rest, false).text);
}

void tks_gguf_blame(const tks_gguf_shard *shard, const char *kind, const char *name,
                    const char *format, ...) {
    char cause[176];
    va_list values;
    va_start(values, format);
    vsnprintf(cause, sizeof cause, format, values);
    va_end(values);
    if (kind)
        tks_set_error("%s: %s %s %s", shard->label, kind, tks_quote(tks_span_of(name)).text, cause);
    else
        tks_set_error("%s: %s", shard->label, cause);
}
