/* The profile as an SVG: one layer's times on logarithmic axes, beside bars for a whole token. */
#include <inttypes.h>
#include <string.h>

#include "profile/attention.h"

enum { WIDTH = 1000, HEIGHT = 500, MARGIN = 24, TOP = 112, BOTTOM = 410 };
enum { LINES_LEFT = 80, LINES_RIGHT = 560, BARS_LEFT = 650, BARS_RIGHT = WIDTH - MARGIN };
enum { LEGEND_Y = 478, LETTER_WIDTH = 7 };

#define INK "#1f2328"
#define MUTED "#656d76"
#define GRID "#d8dee4"
#define FAILURE "#cf222e"
#define GLOBAL "#0969da"
#define WINDOWED "#9cc3f0"

typedef struct series {
    const char *name, *colour, *dashes;
    double width;
} series;

static const series column_series[COLUMNS] = {
    [COLUMN_SCORES] = {"scores", "#1a7f37", "none", 1.2},
    [COLUMN_SOFTMAX] = {"softmax", "#8250df", "none", 1.2},
    [COLUMN_APPLY] = {"apply", "#bf8700", "none", 1.2},
    [COLUMN_STAGED] = {"staged", "#bc4c00", "none", 2},
    [COLUMN_FUSED] = {"fused", GLOBAL, "none", 3},
    [COLUMN_FLOOR] = {"floor", INK, "6 4", 1.5},
};
static const series launch_series = {"launch", MUTED, "2 3", 1.5};
static const series grid_series = {NULL, GRID, "none", 1};

/* A device's name may hold anything. */
static void write_escaped(FILE *out, const char *text) {
    for (const unsigned char *at = (const unsigned char *)text; *at; at++)
        if (strchr("<>&", *at))
            fprintf(out, "&#%d;", *at);
        else
            fputc(*at < ' ' ? ' ' : *at, out);
}

static void write_text(FILE *out, double x, double y, const char *style, const char *text) {
    fprintf(out, "<text x=\"%.1f\" y=\"%.1f\" %s>", x, y, style);
    write_escaped(out, text);
    fputs("</text>\n", out);
}

#define STYLE(colour, anchor) "fill=\"" colour "\" text-anchor=\"" anchor "\""
#define HEADING(size) STYLE(INK, "start") " font-weight=\"bold\" font-size=\"" #size "\""

static void end_path(FILE *out, const series *look) {
    fprintf(out, "\" fill=\"none\" stroke=\"%s\" stroke-width=\"%g\" stroke-dasharray=\"%s\"/>\n",
            look->colour, look->width, look->dashes);
}

static void draw_rule(FILE *out, double left, double right, double y, const series *look) {
    fprintf(out, "<path d=\"M%.1f %.1fH%.1f", left, y, right);
    end_path(out, look);
}

static void draw_box(FILE *out, double x, double y, double width, double height,
                     const char *colour) {
    fprintf(out, "<rect x=\"%.1f\" y=\"%.1f\" width=\"%.1f\" height=\"%.1f\" fill=\"%s\"/>\n", x, y,
            width, height, colour);
}

static phrase describe_time(double us) {
    const int thousands = (us >= 999.5) + (us >= 999.5e3);
    static const char *const units[] = {"µs", "ms", "s"};
    phrase words;
    snprintf(words.text, sizeof words.text, "%.3g %s", us / pow(1e3, thousands), units[thousands]);
    return words;
}

static void draw_level(FILE *out, double left, double right, double y, double us) {
    draw_rule(out, left, right, y, &grid_series);
    write_text(out, left - 8, y + 4, STYLE(MUTED, "end"), describe_time(us).text);
}

/* Leaves out a label that would run into the one before it, which ended at `*taken`. */
static void label_span(FILE *out, double x, int64_t span, double *taken) {
    char text[24];
    const double half = snprintf(text, sizeof text, "%" PRId64, span) * LETTER_WIDTH / 2.0;
    if (x - half < *taken) return;
    write_text(out, x, BOTTOM + 18, STYLE(MUTED, "middle"), text);
    *taken = x + half + 4;
}

static void mark_failure(FILE *out, double x) {
    write_text(out, x, BOTTOM - 8, STYLE(FAILURE, "middle"), "failed");
}

/* The next of 1, 2, 5, 10, 20 and so on; `index` 0 is 1. */
static double round_number(int index) {
    static const double digits[] = {1, 2, 5};
    const int digit = (index % 3 + 3) % 3, decade = (index - digit) / 3;
    return digits[digit] * pow(10, decade);
}

static int round_number_above(double value) {
    int index = -12;
    while (index < 60 && round_number(index) < value) index++;
    return index;
}

/* The round numbers at both ends of the logarithmic axis. */
typedef struct time_axis {
    int low, high;
} time_axis;

static time_axis fit_times(const profile *run) {
    double least = run->launch_us, most = run->launch_us;
    for (int i = 0; i < run->options.span_count; i++)
        for (int which = 0; which < COLUMNS && run->spans[i].is_verified; which++) {
            least = fmin(least, run->spans[i].us[which]);
            most = fmax(most, run->spans[i].us[which]);
        }
    return (time_axis){round_number_above(least) - 1, round_number_above(most)};
}

static double time_y(time_axis axis, double us) {
    const double low = round_number(axis.low);
    return BOTTOM - (BOTTOM - TOP) * log(us / low) / log(round_number(axis.high) / low);
}

static double span_x(const profile_options *options, int index) {
    const double first = (double)options->spans[0];
    const double range = log((double)options->spans[options->span_count - 1] / first);
    const double share = range > 0 ? log((double)options->spans[index] / first) / range : 0.5;
    return LINES_LEFT + MARGIN + (LINES_RIGHT - LINES_LEFT - 2 * MARGIN) * share;
}

/* The line breaks at a failed row. */
static void draw_series(const profile *run, FILE *out, time_axis axis, column which) {
    const series *look = &column_series[which];
    const span_row *rows = run->spans;
    fputs("<path d=\"", out);
    for (int i = 0; i < run->options.span_count; i++)
        if (rows[i].is_verified)
            fprintf(out, "%c%.1f %.1f", i && rows[i - 1].is_verified ? 'L' : 'M',
                    span_x(&run->options, i), time_y(axis, rows[i].us[which]));
    end_path(out, look);
    for (int i = 0; i < run->options.span_count; i++)
        if (rows[i].is_verified)
            fprintf(out,
                    "<circle cx=\"%.1f\" cy=\"%.1f\" r=\"%g\" fill=\"%s\"><title>%s at %" PRId64
                    ": %s</title></circle>\n",
                    span_x(&run->options, i), time_y(axis, rows[i].us[which]), look->width + 1,
                    look->colour, look->name, rows[i].span, describe_time(rows[i].us[which]).text);
}

/* Returns where the next entry starts. */
static double draw_legend_entry(FILE *out, double x, const series *look) {
    draw_rule(out, x, x + 18, LEGEND_Y - 4, look);
    write_text(out, x + 23, LEGEND_Y, STYLE(INK, "start"), look->name);
    return x + 34 + (double)strlen(look->name) * LETTER_WIDTH;
}

static void draw_layer(const profile *run, FILE *out) {
    const time_axis axis = fit_times(run);
    const bool only_decades = axis.high - axis.low > 9;
    write_text(out, MARGIN, TOP - 20, HEADING(13), "One global layer");
    for (int i = axis.low; i <= axis.high; i++)
        if (!only_decades || i % 3 == 0)
            draw_level(out, LINES_LEFT, LINES_RIGHT, time_y(axis, round_number(i)),
                       round_number(i));
    draw_rule(out, LINES_LEFT, LINES_RIGHT, time_y(axis, run->launch_us), &launch_series);
    double taken = 0, legend = MARGIN;
    for (int i = 0; i < run->options.span_count; i++) {
        label_span(out, span_x(&run->options, i), run->spans[i].span, &taken);
        if (!run->spans[i].is_verified) mark_failure(out, span_x(&run->options, i));
    }
    for (int which = 0; which < COLUMNS; which++) {
        draw_series(run, out, axis, (column)which);
        legend = draw_legend_entry(out, legend, &column_series[which]);
    }
    draw_legend_entry(out, legend, &launch_series);
}

static void draw_bar(FILE *out, const token_row *row, double x, double room, double scale) {
    const double half = fmin(room * 0.35, 30), top = BOTTOM - scale * token_us(row);
    draw_box(out, x - half, top, 2 * half, scale * row->global_us, GLOBAL);
    draw_box(out, x - half, BOTTOM - scale * row->windowed_us, 2 * half, scale * row->windowed_us,
             WINDOWED);
    draw_rule(out, x - half - 2, x + half + 2, BOTTOM - scale * row->floor_us,
              &column_series[COLUMN_FLOOR]);
    if (room >= 6 * LETTER_WIDTH)
        write_text(out, x, fmin(top, BOTTOM - scale * row->floor_us) - 6,
                   STYLE(INK, "middle") " font-size=\"11\"", describe_time(token_us(row)).text);
}

static void draw_token(const profile *run, FILE *out) {
    const int count = run->options.span_count;
    double most = run->launch_us, taken = 0;
    for (const token_row *row = run->tokens; row < run->tokens + count; row++)
        if (row->is_verified) most = fmax(most, fmax(token_us(row), row->floor_us));
    const double step = round_number(round_number_above(most / 6));
    const int levels = (int)ceil(most * 1.06 / step); /* with room for the tallest bar's label */
    const double scale = (BOTTOM - TOP) / (levels * step);
    const double room = (double)(BARS_RIGHT - BARS_LEFT) / count;
    write_text(out, BARS_LEFT - 56, TOP - 20, HEADING(13), "Attention per token");
    for (int i = 0; i <= levels; i++)
        draw_level(out, BARS_LEFT, BARS_RIGHT, BOTTOM - scale * i * step, i * step);
    for (int i = 0; i < count; i++) {
        const double x = BARS_LEFT + room * (i + 0.5);
        label_span(out, x, run->tokens[i].span, &taken);
        if (run->tokens[i].is_verified)
            draw_bar(out, &run->tokens[i], x, room, scale);
        else
            mark_failure(out, x);
    }
    double legend = draw_legend_entry(out, BARS_LEFT, &(series){"global", GLOBAL, "none", 10});
    if (run->options.model.windowed_layers)
        legend = draw_legend_entry(out, legend, &(series){"windowed", WINDOWED, "none", 10});
    draw_legend_entry(out, legend, &column_series[COLUMN_FLOOR]);
}

void draw_chart(const profile *run, FILE *out) {
    char title[2 * sizeof(phrase) + 8], setting[sizeof(target_words) + sizeof(phrase) + 8];
    snprintf(title, sizeof title, "%s; %s", describe_shape(&run->options).text,
             describe_layers(&run->options.model).text);
    snprintf(setting, sizeof setting, "%s; %s", target_describe(&run->on).text,
             describe_rotation(&run->options).text);
    fprintf(out,
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" "
            "viewBox=\"0 0 %d %d\" font-family=\"Helvetica, Arial, sans-serif\" font-size=\"12\" "
            "role=\"img\">\n<title>Attention of %s</title>\n",
            WIDTH, HEIGHT, WIDTH, HEIGHT, title);
    draw_box(out, 0, 0, WIDTH, HEIGHT, "#fff");
    write_text(out, MARGIN, 34, HEADING(15), title);
    write_text(out, MARGIN, 55, STYLE(MUTED, "start"), setting);
    draw_layer(run, out);
    draw_token(run, out);
    const char *const unit = "span, in tokens";
    write_text(out, (LINES_LEFT + LINES_RIGHT) / 2.0, BOTTOM + 38, STYLE(MUTED, "middle"), unit);
    write_text(out, (BARS_LEFT + BARS_RIGHT) / 2.0, BOTTOM + 38, STYLE(MUTED, "middle"), unit);
    fputs("</svg>\n", out);
}
