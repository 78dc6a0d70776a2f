#include <math.h>

#include "cli.h"
#include "formats/unicode.h"

void json_print_string(FILE *out, const char *text, size_t length) {
    fputc('"', out);
    for (tks_span rest = {text, length}; rest.length > 0;)
        fputs(tks_show_next(&rest, true).text, out);
    fputc('"', out);
}

void json_print_number(FILE *out, double value) {
    if (isfinite(value))
        fprintf(out, "%.9g", value);
    else
        fputs("null", out);
}
