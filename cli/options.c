#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "cli.h"

arguments arguments_start(int argc, char **argv, const char *usage) {
    return (arguments){.count = argc, .words = argv, .usage = usage};
}

bool arguments_next(arguments *args) {
    if (++args->index >= args->count) return false;
    if (option_flag(args, "--help") || option_flag(args, "-h")) {
        fputs(args->usage, stdout);
        exit(EXIT_SUCCESS);
    }
    if (!option_flag(args, "--")) return true;
    args->past_options = true;
    return ++args->index < args->count;
}

bool option_flag(const arguments *args, const char *name) {
    return !args->past_options && strcmp(args->words[args->index], name) == 0;
}

bool option_value(arguments *args, const char *name) {
    const char *word = args->words[args->index];
    const size_t length = strlen(name);
    if (args->past_options || strncmp(word, name, length) != 0) return false;
    const char *rest = word + length;
    if (*rest == '\0') {
        args->index++;
        if (args->index >= args->count || strncmp(args->words[args->index], "--", 2) == 0)
            die("%s needs a value", name);
        args->value = args->words[args->index];
    } else if (*rest == '=') {
        args->value = rest + 1;
    } else if (length == 2) { /* -k5 */
        args->value = rest;
    } else {
        return false;
    }
    args->option = name;
    return true;
}

const char *as_operand(const arguments *args) {
    const char *word = args->words[args->index];
    if (!args->past_options && word[0] == '-' && word[1] != '\0')
        die("unknown option %s; see tokstep %s --help", word, args->words[0]);
    return word;
}

int64_t value_as_integer(const arguments *args, int64_t low, int64_t high) {
    char *end;
    errno = 0;
    const int64_t value = strtoll(args->value, &end, 10);
    if (end == args->value || *end || errno || value < low || value > high)
        die("%s is \"%s\", but must be a whole number from %" PRId64 " to %" PRId64, args->option,
            args->value, low, high);
    return value;
}

double value_as_number(const arguments *args) {
    char *end;
    const double value = strtod(args->value, &end);
    if (end == args->value || *end)
        die("%s is \"%s\", but must be a number", args->option, args->value);
    return value;
}

float value_as_float(const arguments *args, float low, float high, const char *rule) {
    const float value = (float)value_as_number(args);
    if (!(value >= low && value <= high))
        die("%s is %s, but must be %s", args->option, args->value, rule);
    return value;
}

bool type_from_name(const char *name, tks_type *type) {
    static const tks_type types[] = {TKS_F32, TKS_F16, TKS_BF16};
    for (size_t i = 0; i < sizeof types / sizeof *types; i++) {
        if (strcmp(name, tks_type_name(types[i])) != 0) continue;
        *type = types[i];
        return true;
    }
    return false;
}
