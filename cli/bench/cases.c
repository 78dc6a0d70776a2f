#include "bench/cases.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static const benchmark *const benchmarks[] = {&topk_benchmark, &softmax_benchmark};

/* Reads `before` and then a number, which saturates. */
static bool take_number(const char **text, const char *before, int64_t *number) {
    const size_t length = strlen(before);
    if (strncmp(*text, before, length) != 0 || !isdigit((unsigned char)(*text)[length]))
        return false;
    char *end;
    *number = strtoll(*text + length, &end, 10);
    *text = end;
    return true;
}

static void require_range(const char *text, const char *name, int64_t value, int64_t limit) {
    if (value < 1 || value > limit) die("in %s, %s must be from 1 to %" PRId64, text, name, limit);
}

static bool parse_shape(const benchmark *of, const char *text, bench_case *shape) {
    const size_t length = strlen(of->operation->name);
    if (strncmp(text, of->operation->name, length) != 0) return false;
    const char *at = text + length;
    *shape = (bench_case){.of = of, .type = TKS_F32};
    if (!take_number(&at, "/", &shape->rows) || !take_number(&at, "x", &shape->width) ||
        (of->max_k && !take_number(&at, "/k", &shape->k)) ||
        (*at && (*at != '/' || !type_from_name(at + 1, &shape->type))))
        return false;
    require_range(text, "the number of rows", shape->rows, TKS_MAX_ROWS);
    require_range(text, "the width", shape->width, of->max_width);
    char k[24] = "";
    if (of->max_k) {
        require_range(text, "k", shape->k, shape->width < of->max_k ? shape->width : of->max_k);
        snprintf(k, sizeof k, "/k%" PRId64, shape->k);
    }
    snprintf(shape->name, sizeof shape->name, "%s/%" PRId64 "x%" PRId64 "%s/%s",
             of->operation->name, shape->rows, shape->width, k, tks_type_name(shape->type));
    return true;
}

static void add_shape(case_list *list, const benchmark *of, const char *text) {
    bench_case shape;
    if (!parse_shape(of, text, &shape)) return;
    bench_case *grown = realloc(list->cases, (list->count + 1) * sizeof shape);
    if (!grown) die("out of memory");
    list->cases = grown;
    list->cases[list->count++] = shape;
}

/* A prefix never ends inside a number: "k5" is not a way to say "k50". */
static bool is_prefix(const char *text, const char *name) {
    const size_t length = strlen(text);
    return strncmp(text, name, length) == 0 &&
           !(length && isdigit((unsigned char)text[length - 1]) &&
             isdigit((unsigned char)name[length]));
}

void case_list_add(case_list *list, const char *text) {
    const size_t before = list->count;
    for (int i = 0; i < COUNT_OF(benchmarks); i++)
        for (const char *const *name = benchmarks[i]->names; *name; name++)
            if (is_prefix(text, *name)) add_shape(list, benchmarks[i], *name);
    for (int i = 0; i < COUNT_OF(benchmarks) && list->count == before; i++)
        add_shape(list, benchmarks[i], text);
    if (list->count == before)
        die("\"%s\" is neither the start of a name in tokstep bench --list nor a shape such as "
            "topk/8x32000/k40/bf16 or softmax/8x32000/f32",
            text);
}
