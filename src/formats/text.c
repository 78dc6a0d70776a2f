/* The first row of numbers fixes the separator and the width, and the first decimal mark fixes the
 * mark. Whatever departs from them later, or could be read in two ways, is refused with its line,
 * its value and the fix. */
#include "formats/text.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "formats/lines.h"
#include "formats/number.h"
#include "formats/text_fields.h"

#define BAD_LINE(text, format, ...)                                                                \
    TKS_BAD("line %" PRId64 ": " format, (text)->lines.number, __VA_ARGS__)

/* The last line of names above the numbers. */
typedef struct header {
    int64_t line, names;
    char separator;
    bool quoted, names_rows;
} header;

struct tks_text {
    tks_lines lines;
    char separator, mark;
    bool mark_is_given, start_is_given;
    bool ends_abruptly; /* a row after the first has no line break */
    bool has_row_names; /* in the first column, which is skipped */
    int64_t columns, first_line, rows;

    bool first_row_counts;      /* it is 0, 1, 2, ..., which is also how pandas names columns */
    bool only_digit_pairs;      /* every line so far is like 12,5: two values, or one? */
    tks_quoted likely_fraction; /* one of them that hardly passes for two values */
    int64_t likely_fraction_line;

    tks_growing values; /* floats that are parsed but not yet delivered */
    int64_t parsed, delivered;
};

/* What was seen in one row. */
typedef struct row_facts {
    int64_t count;
    bool counts_from_zero, whole;
    tks_span doubtful; /* 1,234 before anything showed the comma to be a decimal one */
} row_facts;

static tks_status next_content(tks_text *text, tks_span *line) {
    do {
        TKS_TRY(tks_lines_next(&text->lines, line));
        if (line->bytes) *line = tks_line_content(*line);
    } while (line->bytes && line->length == 0);
    if (line->bytes) text->ends_abruptly = !text->lines.has_break;
    return TKS_OK;
}

static tks_status not_a_number(const tks_text *text, tks_span field, int64_t column) {
    if (field.length == 0)
        return BAD_LINE(text, "column %" PRId64 " is empty; write a number, or -inf for a mask",
                        column);
    if (text->rows == 0)
        return BAD_LINE(
            text,
            "%s in column %" PRId64
            " is not a number; write one row a line, of numbers alone, or if the line is a "
            "heading pass --skip-lines %" PRId64,
            tks_quote(field).text, column, text->lines.number);
    return BAD_LINE(text,
                    "%s in column %" PRId64 " is not a number; write it like -1234.5 or -inf, and "
                    "separate values as in line %" PRId64,
                    tks_quote(field).text, column, text->first_line);
}

static const char *mark_name(char mark) { return mark == ',' ? "comma" : "point"; }

static tks_status check_mark(tks_text *text, tks_span field, tks_number number, row_facts *row) {
    if (!number.mark || number.mark == text->mark) return TKS_OK;
    if (text->mark)
        return BAD_LINE(text,
                        "%s has a %s, but %s decimal %ss; use one mark, and no thousands "
                        "separators",
                        tks_quote(field).text, mark_name(number.mark),
                        text->mark_is_given ? "--decimal asks for" : "earlier values have",
                        mark_name(text->mark));
    /* Semicolons are what those who write decimal commas separate with. */
    const bool doubtful = number.grouped || text->columns == 1;
    if (number.mark == ',' && text->separator != ';' && doubtful)
        row->doubtful = field;
    else
        text->mark = number.mark;
    return TKS_OK;
}

static tks_status parse_value(tks_text *text, tks_span field, row_facts *row) {
    tks_number number;
    if (!tks_parse_number(field, &number))
        return not_a_number(text, field, row->count + 1 + text->has_row_names);
    TKS_TRY(check_mark(text, field, number, row));
    if (number.overflowed && number.value > 0)
        return BAD_LINE(text, "%s is too large for f32, whose limit is 3.4e38",
                        tks_quote(field).text);
    if (number.padded && text->separator == ',' && row->count > 0 && !text->mark_is_given)
        return BAD_LINE(text,
                        "%s after a comma looks like the rest of a number; remove thousands "
                        "separators, or pass --decimal comma or --decimal point",
                        tks_quote(field).text);
    if (text->parsed == TKS_TEXT_MAX_WIDTH)
        return BAD_LINE(text, "oversized: a row of text may have %d values; save it as .npy",
                        TKS_TEXT_MAX_WIDTH);
    const size_t bytes = (size_t)(text->parsed + 1) * sizeof(float);
    if (bytes > text->values.capacity) TKS_TRY(tks_grow(&text->values, bytes));
    ((float *)text->values.bytes)[text->parsed++] = number.value;
    row->whole &= number.whole;
    row->counts_from_zero &= number.whole && number.value == (float)row->count;
    row->count++;
    return TKS_OK;
}

/* 1,2 over 3,4 is a table, but 1,2345 over -3,141 is more likely a column with decimal commas. */
static tks_status check_digit_pairs(tks_text *text, tks_span line) {
    tks_number number;
    line = tks_fields_of(line, ' ').rest;
    text->only_digit_pairs = tks_parse_number(line, &number) && number.mark == ',';
    if (!text->only_digit_pairs) return TKS_OK;
    const char *comma = memchr(line.bytes, ',', line.length);
    const ptrdiff_t before = comma - line.bytes - (line.bytes[0] == '-');
    const ptrdiff_t after = line.bytes + line.length - comma - 1;
    if (after > before || tks_span_starts_with(line, "-0,")) {
        text->likely_fraction = tks_quote(line);
        text->likely_fraction_line = text->lines.number;
    }
    if (text->rows == 0 || !text->likely_fraction_line) return TKS_OK;
    return TKS_BAD("line %" PRId64 ": %s could be one value or two; pass --decimal comma for one, "
                   "or --decimal point for two",
                   text->likely_fraction_line, text->likely_fraction.text);
}

static tks_status check_row(tks_text *text, const row_facts *row) {
    if (row->doubtful.bytes && text->mark != ',')
        return BAD_LINE(text,
                        "the comma in %s may not be a decimal one; if it is, pass --decimal comma, "
                        "and if not, remove it",
                        tks_quote(row->doubtful).text);
    if (text->rows == 0) {
        text->columns = row->count;
        text->first_row_counts = row->counts_from_zero && !text->start_is_given;
    } else if (row->count != text->columns) {
        return BAD_LINE(text,
                        "%" PRId64 " value%s, but line %" PRId64 " has %" PRId64
                        "; give every row the same number, padding with -inf",
                        row->count, row->count == 1 ? "" : "s", text->first_line, text->columns);
    } else if (text->first_row_counts && !row->whole) {
        return TKS_BAD("line %" PRId64 ": numbers from 0 could be column names or values; pass "
                       "--skip-lines %" PRId64 " for names, or --skip-lines 0 for values",
                       text->first_line, text->first_line);
    }
    return TKS_OK;
}

/* A single column is one row, so the names beside it are tokens, whose index is their place. */
static tks_status check_token_id(const tks_text *text, tks_span name) {
    tks_number id;
    if (!tks_parse_number(name, &id) || id.value == (float)text->rows) return TKS_OK;
    return BAD_LINE(text,
                    "%s stands beside token %" PRId64 "; list every token in order from 0, or "
                    "remove the first column",
                    tks_quote(name).text, text->rows);
}

/* Adds a line's values to those parsed. */
static tks_status parse_row(tks_text *text, tks_span line) {
    row_facts row = {.counts_from_zero = true, .whole = true};
    tks_fields fields = tks_fields_of(line, text->separator);
    tks_span field, name = {"", 0};
    if (text->has_row_names) tks_fields_next(&fields, &name);
    while (tks_fields_next(&fields, &field)) TKS_TRY(parse_value(text, field, &row));
    if (row.count == 0) return not_a_number(text, (tks_span){"", 0}, 2);
    TKS_TRY(check_row(text, &row));
    if (text->has_row_names && text->columns == 1) TKS_TRY(check_token_id(text, name));
    if (text->only_digit_pairs) TKS_TRY(check_digit_pairs(text, line));
    text->rows++;
    return TKS_OK;
}

/* A header holds nothing like a value, unless it numbers its columns, as in pandas' ",0,1,2". */
static bool read_header(const tks_text *text, tks_span line, char separator, header *names) {
    header found = {text->lines.number, 0, separator, line.bytes[0] == '"', false};
    bool values = false, numbered = separator != ' ', unnamed = false;
    tks_fields fields = tks_fields_of(line, separator);
    for (tks_span field; tks_fields_next(&fields, &field); found.names++) {
        values |= tks_field_is_like_value(field);
        if (found.names == 0) {
            found.names_rows = tks_field_names_rows(field);
            unnamed = field.length == 0;
            continue;
        }
        /* After an empty cell, any numbers but 0, 1, 2 are a row that lacks its first value. */
        tks_number number;
        numbered &= tks_parse_number(field, &number) && number.whole &&
                    (!unnamed || number.value == (float)(found.names - 1));
        found.names_rows &= field.length > 0;
    }
    found.names_rows &= found.names > 1;
    if (values && !(found.names_rows && numbered)) return false;
    *names = found;
    return true;
}

/* A title says nothing of the columns. A line that is separated like them must count them. */
static tks_status check_header(const tks_text *text, const header *names, tks_span first_row) {
    const int64_t columns = text->columns + text->has_row_names;
    const bool separated = names->separator == text->separator && names->names > 1 &&
                           (names->separator != ' ' || names->quoted || names->names_rows);
    if (names->names == 1 && text->only_digit_pairs)
        return BAD_LINE(text,
                        "two values under one name in line %" PRId64 "; pass --decimal "
                        "comma if they are one, or --decimal point",
                        names->line);
    /* A printed data frame has no name over its index. */
    const bool indexed = names->separator == ' ' && text->separator == ' ' && names->names > 0 &&
                         names->names == columns - 1 &&
                         tks_span_starts_with(tks_fields_of(first_row, ' ').rest, "0 ");
    if (!(separated || indexed) || names->names == columns) return TKS_OK;
    return BAD_LINE(text,
                    "%" PRId64 " values, but line %" PRId64 " names %" PRId64
                    " columns; make them agree, or pass --skip-lines %" PRId64,
                    columns, names->line, names->names, names->line);
}

/* numpy.savetxt writes its header as a comment. That matters only if it names an index column. */
static void read_commented_header(const tks_text *text, tks_span line, header *names) {
    if (!tks_span_starts_with(line, "#") || line.length == 1) return;
    line = tks_span_after(line, 1);
    header found;
    const char separator = tks_guess_separator(line, text->mark);
    if (separator != ' ' && read_header(text, line, separator, &found) && found.names_rows)
        *names = found;
}

static tks_status parse_first_row(tks_text *text) {
    header names = {0};
    tks_span line;
    for (bool found = false; !found;) {
        tks_span whole;
        TKS_TRY(tks_lines_next(&text->lines, &whole));
        if (!whole.bytes) return TKS_BAD("it holds no numbers; give .npy, safetensors or text");
        line = tks_line_content(whole);
        if (line.length == 0) {
            read_commented_header(text, whole, &names);
            continue;
        }
        text->separator = tks_guess_separator(line, text->mark);
        found = !read_header(text, line, text->separator, &names);
    }
    text->first_line = text->lines.number;
    text->has_row_names = names.names_rows && names.separator == text->separator;
    text->only_digit_pairs = text->separator == ',' && !text->mark_is_given && names.names < 2;
    text->start_is_given |= names.line > 0;
    TKS_TRY(parse_row(text, line));
    return check_header(text, &names, line);
}

tks_status tks_text_open(tks_source *source, const tks_tensor_options *options, tks_text **text,
                         tks_tensor_info *info) {
    TKS_TRY(tks_expect_text(source));
    tks_text *made = *text = calloc(1, sizeof *made);
    if (!made) return TKS_NO_MEMORY();
    made->lines = (tks_lines){.source = source, .max_bytes = TKS_TEXT_MAX_LINE_BYTES};
    made->mark = options->decimal_mark;
    made->mark_is_given = options->decimal_mark != 0;
    made->start_is_given = options->first_line != 0;
    tks_span line = {"", 0};
    while (line.bytes && made->lines.number + 1 < options->first_line)
        TKS_TRY(tks_lines_next(&made->lines, &line));
    TKS_TRY(parse_first_row(made));
    if (made->columns > 1) {
        *info = (tks_tensor_info){
            TKS_F32, {2, {TKS_UNKNOWN, made->columns}}, TKS_UNKNOWN, made->columns};
        return TKS_OK;
    }
    /* One value a line is how a vector is saved. Rows of one would all have probability 1. */
    for (;;) {
        TKS_TRY(next_content(made, &line));
        if (!line.bytes) break;
        TKS_TRY(parse_row(made, line));
    }
    *info = (tks_tensor_info){TKS_F32, {1, {made->parsed}}, 1, made->parsed};
    return TKS_OK;
}

bool tks_text_ends_abruptly(const tks_text *text) { return text->ends_abruptly; }

void tks_text_close(tks_text *text) {
    if (!text) return;
    free(text->lines.storage.bytes);
    free(text->values.bytes);
    free(text);
}

tks_status tks_text_read(tks_text *text, float *values, int64_t capacity, int64_t *count) {
    for (*count = 0;;) {
        /* Stays a row ahead, so that a doubt which the second row raises comes before any result.
         */
        if (text->delivered == text->parsed) {
            tks_span line;
            TKS_TRY(next_content(text, &line));
            if (!line.bytes) return TKS_OK;
            text->parsed = text->delivered = 0;
            TKS_TRY(parse_row(text, line));
        }
        if (*count == capacity) return TKS_OK;
        int64_t piece = text->parsed - text->delivered;
        if (piece > capacity - *count) piece = capacity - *count;
        memcpy(values + *count, (float *)text->values.bytes + text->delivered,
               (size_t)piece * sizeof(float));
        text->delivered += piece;
        *count += piece;
    }
}
