#include "files/print.h"

#include <inttypes.h>
#include <locale.h>
#include <math.h>
#include <string.h>
#include <wchar.h>

#include "files/meter.h"

/* A bar of BAR_COLUMNS is probability 1. A token wider than its column pushes its line along. */
enum { BAR_COLUMNS = 40, MIN_TOKEN_COLUMNS = 14, MAX_TOKEN_COLUMNS = 32 };

/* A label that the vocabulary lacks has null bytes: nothing in a table, and null in JSON. */
static void print_quoted(FILE *out, tks_span text) {
    if (!text.bytes) return;
    fputc('"', out);
    while (text.length) fputs(tks_show_next(&text, false).text, out);
    fputc('"', out);
}

static void print_json_label(const tks_labels *labels, int64_t index) {
    const tks_span label = tks_label(labels, index);
    if (label.bytes)
        json_print_string(stdout, label.bytes, label.length);
    else
        fputs("null", stdout);
}

static int quoted_columns(tks_span text) {
    int columns = text.bytes ? 2 : 0;
    while (text.length) {
        const tks_shown shown = tks_show_next(&text, false);
        const int width = shown.code ? wcwidth((wchar_t)shown.code) : (int)strlen(shown.text);
        columns += width < 0 ? 1 : width;
    }
    return columns;
}

static int64_t index_at(const row_result *result, int64_t i) {
    return result->indices ? result->indices[i] : result->first + i;
}

static void print_json_start(const file_job *job, const row_result *result) {
    printf("{\"row\":%" PRId64, job->rows_done);
    if (result->indices) {
        fputs(",\"indices\":[", stdout);
        for (int64_t i = 0; i < result->count; i++) printf(i ? ",%d" : "%d", result->indices[i]);
        putchar(']');
    }
    fputs(",\"probs\":[", stdout);
}

static void print_json_end(const file_job *job, const row_result *result) {
    putchar(']');
    if (result->lse) {
        fputs(",\"lse\":", stdout);
        json_print_number(stdout, *result->lse);
    }
    if (job->labels) {
        fputs(",\"labels\":[", stdout);
        for (int64_t i = 0; i < result->first + result->count; i++) {
            if (i) putchar(',');
            print_json_label(job->labels, result->indices ? result->indices[i] : i);
        }
        putchar(']');
    }
    if (job->row_labels) {
        fputs(",\"row_label\":", stdout);
        print_json_label(job->row_labels, job->rows_done);
    }
    printf(",\"device\":\"%s\"}\n", job->on.info.name);
}

static void print_json(const file_job *job, const row_result *result) {
    if (result->first == 0) print_json_start(job, result);
    for (int64_t i = 0; i < result->count; i++) {
        if (result->first + i > 0) putchar(',');
        json_print_number(stdout, result->probs[i]);
    }
    if (!result->continues) print_json_end(job, result);
}

static void print_bar(double probability) {
    static const char *const eighths[] = {"", "▏", "▎", "▍", "▌", "▋", "▊", "▉", "█"};
    long left = isnan(probability) ? 0 : lround(probability * BAR_COLUMNS * 8);
    if (left > 0) fputs("  ", stdout);
    for (; left > 0; left -= 8) fputs(eighths[left < 8 ? left : 8], stdout);
}

/* Not "-nan", which the sign of a NaN would make. */
static double plain(float value) { return isnan(value) ? NAN : value; }

static void print_table_start(const file_job *job, const row_result *result, int token_columns) {
    if (job->rows_done == 0) print_heading(job);
    printf("\nrow %" PRId64, job->rows_done);
    if (job->row_labels) {
        fputs("  ", stdout);
        print_quoted(stdout, tks_label(job->row_labels, job->rows_done));
    }
    if (result->lse) printf("  (log-sum-exp %.6g)", plain(*result->lse));
    printf("\n%9s", "index");
    if (job->labels) printf("  %-*s", token_columns, "token");
    printf("  %12s\n", job->log ? "log prob" : "probability");
}

static void print_table(const file_job *job, const row_result *result) {
    int token_columns = MIN_TOKEN_COLUMNS;
    for (int64_t i = 0; job->labels && i < result->count; i++) {
        const int columns = quoted_columns(tks_label(job->labels, index_at(result, i)));
        if (columns > token_columns && columns <= MAX_TOKEN_COLUMNS) token_columns = columns;
    }
    if (result->first == 0) print_table_start(job, result, token_columns);

    for (int64_t i = 0; i < result->count; i++) {
        printf("%9" PRId64, index_at(result, i));
        if (job->labels) {
            const tks_span token = tks_label(job->labels, index_at(result, i));
            const int spare = token_columns - quoted_columns(token);
            fputs("  ", stdout);
            print_quoted(stdout, token);
            printf("%*s", spare > 0 ? spare : 0, "");
        }
        const double value = plain(result->probs[i]);
        const bool fixed = value == 0 || (fabs(value) >= 1e-4 && fabs(value) < 1e4);
        printf(fixed ? "  %12.6f" : "  %12.3e", value);
        print_bar(job->log ? exp(value) : value);
        putchar('\n');
    }
}

void print_result(const file_job *job, const row_result *result) {
    /* Tokens are UTF-8 whatever the user's locale, and wcwidth must know. */
    if (job->rows_done == 0 && job->labels && !setlocale(LC_CTYPE, "C.UTF-8"))
        setlocale(LC_CTYPE, "");
    meter_make_way();
    if (job->json)
        print_json(job, result);
    else
        print_table(job, result);
    if (ferror(stdout)) die("could not write to standard output");
}

static const char *plural(int64_t count) { return count == 1 ? "" : "s"; }

void print_heading(const file_job *job) {
    const tks_tensor_info *input = &job->input;
    if (input->rows != TKS_UNKNOWN)
        printf("%" PRId64 " row%s of ", input->rows, plural(input->rows));
    printf("%" PRId64 " %s logit%s%s", input->width, tks_type_name(input->type),
           plural(input->width), input->rows == TKS_UNKNOWN ? " a row" : "");
    if (job->temperature != 1) printf(" at temperature %g", job->temperature);
    printf(", on %s (%s)\n", job->on.info.name, job->on.info.model);
}

void print_written(const file_job *job, FILE *out) {
    if (job->quiet && out == stderr) return;
    if (job->json) {
        fputs("{\"output\":", out);
        json_print_string(out, job->output_path, strlen(job->output_path));
        fprintf(out, ",\"rows\":%" PRId64 ",\"device\":\"%s\"}\n", job->rows_done,
                job->on.info.name);
        return;
    }
    fprintf(out, "wrote %" PRId64 " row%s to ", job->rows_done, plural(job->rows_done));
    print_quoted(out, (tks_span){job->output_path, strlen(job->output_path)});
    fprintf(out, ", on %s (%s)\n", job->on.info.name, job->on.info.model);
}
