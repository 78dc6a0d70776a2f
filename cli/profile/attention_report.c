/* The rows, as a table or as JSON. Each is flushed, since the next may take a while. */
#include <inttypes.h>
#include <string.h>

#include "profile/attention.h"

static const char *const column_names[COLUMNS] = {"scores", "softmax", "apply",
                                                  "staged", "fused",   "floor"};

static const char *plural(int64_t count) { return count == 1 ? "" : "s"; }

phrase describe_shape(const profile_options *options) {
    const attention_model *model = &options->model;
    char values[48] = "";
    if (model->value_dim != model->head_dim)
        snprintf(values, sizeof values, ", values of %" PRId64, model->value_dim);
    phrase words;
    snprintf(words.text, sizeof words.text,
             "%s%s%" PRId64 " head%s on %" PRId64 " KV head%s of %" PRId64 "%s, %s cache",
             model->title ? model->title : "", model->title ? ": " : "", model->heads,
             plural(model->heads), model->kv_heads, plural(model->kv_heads), model->head_dim,
             values, tks_type_name(options->type));
    return words;
}

phrase describe_layers(const attention_model *model) {
    phrase words;
    const int length = snprintf(words.text, sizeof words.text, "%" PRId64 " global layer%s",
                                model->global_layers, plural(model->global_layers));
    if (model->windowed_layers)
        snprintf(words.text + length, sizeof words.text - (size_t)length,
                 " and %" PRId64 " with a window of %" PRId64, model->windowed_layers,
                 model->window);
    return words;
}

phrase describe_rotation(const profile_options *options) {
    phrase words = {"calls rotate through copies of the cache"};
    if (options->rotate == 1) words = (phrase){"every call reads the same cache"};
    if (options->rotate > 1)
        snprintf(words.text, sizeof words.text, "calls take %" PRId64 " caches in turn",
                 options->rotate);
    return words;
}

static phrase describe_bytes(int64_t bytes) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    double amount = (double)bytes;
    int unit = 0;
    for (; amount >= 1024 && unit + 1 < COUNT_OF(units); unit++) amount /= 1024;
    phrase words;
    snprintf(words.text, sizeof words.text, "%.*f %s", unit > 0, amount, units[unit]);
    return words;
}

static void begin_object(const profile *run, const char *kind) {
    printf("{\"kind\":\"%s\",\"device\":\"%s\"", kind, run->on.info.name);
}

static void print_setup_json(const profile *run) {
    const profile_options *options = &run->options;
    const attention_model *model = &options->model;
    begin_object(run, "setup");
    target_print_json_setting(&run->on);
    if (model->preset)
        printf(",\"preset\":\"%s\"", model->preset);
    else
        printf(",\"preset\":null");
    printf(",\"heads\":%" PRId64 ",\"kv_heads\":%" PRId64 ",\"head_dim\":%" PRId64
           ",\"value_dim\":%" PRId64 ",\"global_layers\":%" PRId64 ",\"windowed_layers\":%" PRId64
           ",\"window\":%" PRId64 ",\"type\":\"%s\",\"launch_floor_us\":%.6g}\n",
           model->heads, model->kv_heads, model->head_dim, model->value_dim, model->global_layers,
           model->windowed_layers, model->window, tks_type_name(options->type), run->launch_us);
}

void report_setup(const profile *run) {
    if (run->options.json) {
        print_setup_json(run);
    } else {
        printf("%s\n%s; %s\n\nLaunch floor: %.2f us\n\nOne global layer, in us\n%8s",
               describe_shape(&run->options).text, target_describe(&run->on).text,
               describe_rotation(&run->options).text, run->launch_us, "span");
        for (int i = 0; i < COLUMNS; i++) printf(" %9s", column_names[i]);
        printf(" %8s %13s %10s\n", "x floor", "softmax share", "cache");
    }
    fflush(stdout);
}

/* A failed row gets its reason and no times. Returns `is_verified`. */
static bool begin_row(const profile *run, const char *kind, int64_t span, bool is_verified,
                      const verdict *fault) {
    if (!run->options.json) {
        printf("%8" PRId64, span);
        if (!is_verified) printf(" FAILED: %s", fault->reason);
        return is_verified;
    }
    begin_object(run, kind);
    printf(",\"span\":%" PRId64 ",\"verified\":%s", span, is_verified ? "true" : "false");
    if (!is_verified) {
        fputs(",\"reason\":", stdout);
        json_print_string(stdout, fault->reason, strlen(fault->reason));
    }
    return is_verified;
}

static void end_row(const profile *run) {
    puts(run->options.json ? "}" : "");
    fflush(stdout);
}

static void print_span_figures(const span_row *row, bool json) {
    const double *us = row->us, ratio = us[COLUMN_FUSED] / us[COLUMN_FLOOR];
    const double share =
        us[COLUMN_SOFTMAX] / (us[COLUMN_SCORES] + us[COLUMN_SOFTMAX] + us[COLUMN_APPLY]);
    for (int i = 0; i < COLUMNS; i++)
        if (json)
            printf(",\"%s_us\":%.6g", column_names[i], us[i]);
        else
            printf(" %9.2f", us[i]);
    if (json)
        printf(",\"floor_ratio\":%.4g,\"softmax_share\":%.4g,\"cache_bytes\":%" PRId64
               ",\"copies\":%" PRId64,
               ratio, share, row->cache_bytes, row->copies);
    else
        printf(" %8.2f %12.1f%% %10s", ratio, 100 * share, describe_bytes(row->cache_bytes).text);
}

void report_span(const profile *run, const span_row *row) {
    if (begin_row(run, "layer", row->span, row->is_verified, &row->fault))
        print_span_figures(row, run->options.json);
    end_row(run);
}

void report_token_heading(const profile *run) {
    if (run->options.json) return;
    printf("\nAttention per token, in us: %s\n%8s %10s %10s %10s %10s %8s %10s\n",
           describe_layers(&run->options.model).text, "span", "global", "windowed", "total",
           "floor", "x floor", "cache");
}

static void print_token_figures(const token_row *row, bool json) {
    const double us = token_us(row);
    if (json)
        printf(",\"global_us\":%.6g,\"windowed_us\":%.6g,\"us\":%.6g,\"floor_us\":%.6g,"
               "\"floor_ratio\":%.4g,\"cache_bytes\":%" PRId64,
               row->global_us, row->windowed_us, us, row->floor_us, us / row->floor_us,
               row->cache_bytes);
    else
        printf(" %10.1f %10.1f %10.1f %10.1f %8.2f %10s", row->global_us, row->windowed_us, us,
               row->floor_us, us / row->floor_us, describe_bytes(row->cache_bytes).text);
}

void report_token(const profile *run, const token_row *row) {
    if (begin_row(run, "token", row->span, row->is_verified, &row->fault))
        print_token_figures(row, run->options.json);
    end_row(run);
}
