#include "files/print.h"

#include <inttypes.h>
#include <locale.h>
#include <math.h>
#include <string.h>
#include <wchar.h>

#include "files/meter.h"

/* A bar of BAR_COLUMNS is probability 1. A token wider than its column pushes its line along. */
enum { BAR_COLUMNS = 40, MIN_TOKEN_COLUMNS = 14, MAX_TOKEN_COLUMNS = 32 };

void print_quoted(FILE *out, tks_span text) {
    if (!text.bytes) return;
    fputc('"', out);
    while (text.length) fputs(tks_show_next(&text, false).text, out);
    fputc('"', out);
}

void print_json_label(const tks_labels *labels, int64_t index) {
    const tks_span label = tks_label(labels, index);
    if (label.bytes)
        json_print_string(stdout, label.bytes, label.length);
    else
        fputs("null", stdout);
}

int quoted_columns(tks_span text) {
    /* Text is UTF-8 whatever the user's locale, and wcwidth must know. */
    static bool locale_is_set;
    if (!locale_is_set && !setlocale(LC_CTYPE, "C.UTF-8")) setlocale(LC_CTYPE, "");
    locale_is_set = true;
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
    fputs(result->are_weights ? ",\"weights\":[" : ",\"probs\":[", stdout);
}

void print_json_close(const file_job *job) {
    if (job->row_labels) {
        fputs(",\"row_label\":", stdout);
        print_json_label(job->row_labels, job->rows_done);
    }
    printf(",\"device\":\"%s\"}\n", job->on.info.name);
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
    print_json_close(job);
}

static void print_json(const file_job *job, const row_result *result) {
    if (result->first == 0) print_json_start(job, result);
    for (int64_t i = 0; i < result->count; i++) {
        if (result->first + i > 0) putchar(',');
        json_print_number(stdout, result->probs[i]);
    }
    if (!result->continues) print_json_end(job, result);
}

int print_bar(double columns) {
    static const char *const eighths[] = {"", "▏", "▎", "▍", "▌", "▋", "▊", "▉", "█"};
    int printed = 0;
    for (long left = isnan(columns) ? 0 : lround(columns * 8); left > 0; left -= 8, printed++)
        printf("%s%s", printed ? "" : "  ", eighths[left < 8 ? left : 8]);
    return printed ? printed + 2 : 0;
}

double plain(double value) { return isnan(value) ? NAN : value; }

void print_cell(tks_span text, int columns) {
    const int spare = columns - quoted_columns(text);
    fputs("  ", stdout);
    print_quoted(stdout, text);
    printf("%*s", spare > 0 ? spare : 0, "");
}

void print_probability(double value) {
    const bool fixed = value == 0 || (fabs(value) >= 1e-4 && fabs(value) < 1e4);
    printf(fixed ? "  %12.6f" : "  %12.3e", value);
}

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
        if (job->labels) print_cell(tks_label(job->labels, index_at(result, i)), token_columns);
        const double value = plain(result->probs[i]);
        print_probability(value);
        print_bar(BAR_COLUMNS * (job->log ? exp(value) : value));
        putchar('\n');
    }
}

/* A router's choices are few and its tokens many, so each token takes one line. */
static void print_choices(const file_job *job, const row_result *result) {
    if (job->rows_done == 0) {
        print_heading(job);
        printf("\n%7s  expert:weight, best first\n", "row");
    }
    const int digits = snprintf(NULL, 0, "%" PRId64, job->vocab - 1);
    printf("%7" PRId64, job->rows_done);
    for (int64_t i = 0; i < result->count; i++)
        printf("  %*d:%6.4f", digits, result->indices[i], plain(result->probs[i]));
    if (job->row_labels) print_cell(tks_label(job->row_labels, job->rows_done), 0);
    putchar('\n');
}

void print_result(const file_job *job, const row_result *result) {
    meter_make_way();
    if (job->options.json)
        print_json(job, result);
    else if (result->are_weights)
        print_choices(job, result);
    else
        print_table(job, result);
    if (ferror(stdout)) die("could not write to standard output");
}

const char *plural(int64_t count) { return count == 1 ? "" : "s"; }

void print_heading(const file_job *job) {
    const tks_tensor_info *input = &job->input.info;
    if (input->rows != TKS_UNKNOWN)
        printf("%" PRId64 " row%s of ", input->rows, plural(input->rows));
    printf("%" PRId64 " %s logit%s%s", job->vocab, tks_type_name(input->type), plural(job->vocab),
           input->rows == TKS_UNKNOWN ? " a row" : "");
    if (job->temperature != 1) printf(" at temperature %g", job->temperature);
    if (job->seed) printf(", seed %" PRIu64, *job->seed);
    printf(", on %s (%s)\n", job->on.info.name, job->on.info.model);
}

void print_written(const file_job *job, FILE *out) {
    if (job->options.quiet && out == stderr && !job->seed_is_fresh) return;
    if (job->options.json) {
        fputs("{\"output\":", out);
        json_print_string(out, job->output_path, strlen(job->output_path));
        fprintf(out, ",\"rows\":%" PRId64, job->rows_done);
        if (job->seed) fprintf(out, ",\"seed\":%" PRIu64, *job->seed);
        fprintf(out, ",\"device\":\"%s\"}\n", job->on.info.name);
        return;
    }
    fprintf(out, "wrote %" PRId64 " row%s to ", job->rows_done, plural(job->rows_done));
    print_quoted(out, (tks_span){job->output_path, strlen(job->output_path)});
    if (job->seed) fprintf(out, ", seed %" PRIu64, *job->seed);
    fprintf(out, ", on %s (%s)\n", job->on.info.name, job->on.info.model);
}
