/* tokstep inspect: a GGUF model's tensors, and their totals by type. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "cli.h"
#include "files/metadata.h"
#include "files/print.h"

static const char usage[] =
    "Usage: tokstep inspect MODEL.gguf [OPTIONS]\n\n"
    "Lists a GGUF model's tensors, their totals by type, and what tokstep cannot use as weights.\n"
    "Any shard of a split model stands for them all.\n\n"
    "  --summary    leave out the list of tensors\n"
    "  --metadata   list the keys too; the table shortens long values\n"
    "  --key NAME   print only this key's value, in full\n"
    "  --json       one object for the model, and for each key, tensor and type\n";

/* A longer name pushes its line along. */
enum { MAX_NAME_COLUMNS = 48 };

typedef struct total {
    tks_type type;
    int64_t tensors, elements;
    size_t bytes;
} total;

typedef struct model {
    const char *path;
    tks_gguf *file;
    tks_gguf_info info;
    total all, unsupported;
    total *by_type; /* the most bytes first */
    size_t types;
} model;

typedef struct short_text {
    char text[96];
} short_text;

static tks_gguf_tensor tensor_at(const model *of, int64_t index) {
    tks_gguf_tensor tensor;
    must(tks_gguf_tensor_at(of->file, index, &tensor, sizeof tensor));
    return tensor;
}

static total total_of(const tks_gguf_tensor *tensor) {
    const int64_t *shape = tensor->shape;
    return (total){tensor->type, 1, shape[0] * shape[1] * shape[2] * shape[3], tensor->bytes};
}

static void add(total *sum, total part) {
    sum->tensors += part.tensors;
    sum->elements += part.elements;
    sum->bytes += part.bytes;
}

static int compare_types(const void *left, const void *right) {
    const total *a = left, *b = right;
    return (a->type > b->type) - (a->type < b->type);
}

static int compare_bytes(const void *left, const void *right) {
    const total *a = left, *b = right;
    if (a->bytes == b->bytes) return compare_types(a, b);
    return a->bytes > b->bytes ? -1 : 1;
}

/* By sorting, since every tensor may have an unknown type of its own. */
static void add_up(model *of) {
    const size_t count = (size_t)of->info.tensors;
    total *parts = of->by_type = must_allocate(count, sizeof *parts);
    for (size_t i = 0; i < count; i++) {
        const tks_gguf_tensor tensor = tensor_at(of, (int64_t)i);
        parts[i] = total_of(&tensor);
        add(&of->all, parts[i]);
        if (!tks_is_weight_type(tensor.type)) add(&of->unsupported, parts[i]);
    }
    qsort(parts, count, sizeof *parts, compare_types);
    for (size_t i = 0; i < count; i++)
        if (of->types && parts[of->types - 1].type == parts[i].type)
            add(&parts[of->types - 1], parts[i]);
        else
            parts[of->types++] = parts[i];
    qsort(parts, of->types, sizeof *parts, compare_bytes);
}

/* Null bytes if the model has no such string. */
static tks_span optional_text(const model *of, const char *key) {
    tks_span text = {NULL, 0};
    tks_gguf_get_string(of->file, key, TKS_GGUF_SINGLE, &text.bytes, &text.length);
    return text;
}

static void print_json_text(const char *key, tks_span text) {
    printf(",\"%s\":", key);
    if (text.bytes)
        json_print_string(stdout, text.bytes, text.length);
    else
        fputs("null", stdout);
}

static void print_json_total(total sum) {
    print_json_text("type", tks_span_of(tks_type_name(sum.type)));
    printf(",\"type_id\":%d,\"elements\":%" PRId64 ",\"bytes\":%zu,\"supported\":%s}\n", sum.type,
           sum.elements, sum.bytes, tks_is_weight_type(sum.type) ? "true" : "false");
}

static void print_json(const model *of, bool with_keys, bool with_tensors) {
    fputs("{\"kind\":\"model\"", stdout);
    print_json_text("file", tks_span_of(of->path));
    print_json_text("name", optional_text(of, "general.name"));
    print_json_text("architecture", optional_text(of, "general.architecture"));
    printf(",\"version\":%d,\"shards\":%d,\"alignment\":%" PRId64 ",\"data_offset\":%" PRId64
           ",\"keys\":%" PRId64 ",\"tensors\":%" PRId64 ",\"unsupported_tensors\":%" PRId64
           ",\"elements\":%" PRId64 ",\"bytes\":%zu,\"file_bytes\":%zu}\n",
           of->info.version, of->info.shards, of->info.alignment, of->info.data_offset,
           of->info.keys, of->all.tensors, of->unsupported.tensors, of->all.elements, of->all.bytes,
           of->info.bytes);
    if (with_keys) print_metadata(of->file, true);
    for (int64_t i = 0; with_tensors && i < of->info.tensors; i++) {
        const tks_gguf_tensor tensor = tensor_at(of, i);
        fputs("{\"kind\":\"tensor\"", stdout);
        print_json_text("name", tks_span_of(tensor.name));
        fputs(",\"shape\":[", stdout);
        for (int d = 0; d < tensor.dims; d++) printf("%s%" PRId64, d ? "," : "", tensor.shape[d]);
        printf("],\"shard\":%d,\"offset\":%" PRId64, tensor.shard, tensor.offset);
        print_json_total(total_of(&tensor));
    }
    for (const total *sum = of->by_type; sum < of->by_type + of->types; sum++) {
        printf("{\"kind\":\"type\",\"tensors\":%" PRId64, sum->tensors);
        print_json_total(*sum);
    }
}

static short_text type_text(tks_type type) {
    short_text name;
    if (tks_type_name(type))
        snprintf(name.text, sizeof name.text, "%s", tks_type_name(type));
    else
        snprintf(name.text, sizeof name.text, "type %d", type);
    return name;
}

static short_text size_text(size_t bytes) {
    static const char *const units[] = {"B", "kB", "MB", "GB", "TB"};
    size_t unit = 0;
    double amount = (double)bytes;
    for (; amount >= 999.95 && unit + 1 < sizeof units / sizeof *units; unit++) amount /= 1000;
    short_text size;
    snprintf(size.text, sizeof size.text, "%.*f %s", unit > 0, amount, units[unit]);
    return size;
}

static short_text shape_text(const tks_gguf_tensor *tensor) {
    short_text shape;
    int used = snprintf(shape.text, sizeof shape.text, "%" PRId64, tensor->shape[0]);
    for (int d = 1; d < tensor->dims; d++)
        used += snprintf(shape.text + used, sizeof shape.text - (size_t)used, " x %" PRId64,
                         tensor->shape[d]);
    return shape;
}

static const char *verdict(tks_type type) {
    if (tks_is_weight_type(type)) return "";
    return tks_type_name(type) ? "  unsupported" : "  unknown";
}

static void print_title(const model *of) {
    const tks_span name = optional_text(of, "general.name");
    const tks_span architecture = optional_text(of, "general.architecture");
    fputs(tks_quote(name.bytes ? name : tks_span_of(of->path)).text, stdout);
    if (architecture.bytes) printf(", architecture %s", tks_quote(architecture).text);
    printf("\nGGUF version %d, %s", of->info.version, size_text(of->info.bytes).text);
    if (of->info.shards > 1) printf(" in %d shards", of->info.shards);
    printf(", %" PRId64 " key%s, %" PRId64 " tensor%s, alignment %" PRId64 "\n", of->info.keys,
           plural(of->info.keys), of->info.tensors, plural(of->info.tensors), of->info.alignment);
}

static void print_tensors(const model *of) {
    int columns = (int)strlen("tensor");
    for (int64_t i = 0; i < of->info.tensors; i++) {
        const int needed = quoted_columns(tks_span_of(tensor_at(of, i).name));
        if (needed > columns && needed <= MAX_NAME_COLUMNS) columns = needed;
    }
    printf("\n  %-*s  %-8s  %-19s  %9s\n", columns, "tensor", "type", "width x rows", "size");
    for (int64_t i = 0; i < of->info.tensors; i++) {
        const tks_gguf_tensor tensor = tensor_at(of, i);
        print_cell(tks_span_of(tensor.name), columns);
        printf("  %-8s  %-19s  %9s%s\n", type_text(tensor.type).text, shape_text(&tensor).text,
               size_text(tensor.bytes).text, verdict(tensor.type));
    }
}

static void print_total(const model *of, const char *name, total sum, const char *note) {
    const double bytes = (double)sum.bytes;
    printf("  %-8s  %7" PRId64 "  %13" PRId64 "  %9s  %5.2f  %5.1f%%%s\n", name, sum.tensors,
           sum.elements, size_text(sum.bytes).text,
           sum.elements ? 8 * bytes / (double)sum.elements : 0,
           sum.bytes ? 100 * bytes / (double)of->all.bytes : 0, note);
}

static void print_totals(const model *of) {
    printf("\n  %-8s  %7s  %13s  %9s  %5s  %6s\n", "type", "tensors", "weights", "size", "bits",
           "share");
    for (const total *sum = of->by_type; sum < of->by_type + of->types; sum++)
        print_total(of, type_text(sum->type).text, *sum, verdict(sum->type));
    print_total(of, "all", of->all, "");
    if (of->unsupported.tensors == 0) {
        puts("\nEvery tensor's type is supported.");
        return;
    }
    printf("\nUnsupported as weights: %" PRId64 " tensor%s (%s)", of->unsupported.tensors,
           plural(of->unsupported.tensors), size_text(of->unsupported.bytes).text);
    const char *separator = " of ";
    for (const total *sum = of->by_type; sum < of->by_type + of->types; sum++) {
        if (tks_is_weight_type(sum->type)) continue;
        printf("%s%s", separator, type_text(sum->type).text);
        separator = ", ";
    }
    puts(".");
}

static void print_tables(const model *of, bool with_keys, bool with_tensors) {
    print_title(of);
    if (with_keys) print_metadata(of->file, false);
    if (of->info.tensors == 0) return;
    if (with_tensors) print_tensors(of);
    print_totals(of);
}

int command_inspect(int argc, char **argv) {
    model of = {0};
    bool json = false, with_keys = false, with_tensors = true;
    const char *key = NULL;
    for (arguments args = arguments_start(argc, argv, usage); arguments_next(&args);)
        if (option_flag(&args, "--json"))
            json = true;
        else if (option_flag(&args, "--metadata"))
            with_keys = true;
        else if (option_flag(&args, "--summary"))
            with_tensors = false;
        else if (option_value(&args, "--key"))
            key = args.value;
        else if (!of.path)
            of.path = as_operand(&args);
        else
            die("unexpected argument \"%s\"; see tokstep inspect --help", as_operand(&args));
    if (!of.path) die("inspect needs a GGUF file; see tokstep inspect --help");
    if (strcmp(of.path, "-") == 0) die("inspect maps its file, so it cannot read standard input");

    must(tks_gguf_open(of.path, &of.file));
    must(tks_gguf_get_info(of.file, &of.info, sizeof of.info));
    if (key) {
        print_metadata_key(of.file, key, json);
    } else {
        add_up(&of);
        (json ? print_json : print_tables)(&of, with_keys, with_tensors);
    }
    free(of.by_type);
    tks_gguf_close(of.file);
    return EXIT_SUCCESS;
}
