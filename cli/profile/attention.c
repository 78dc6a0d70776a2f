/* Measures one layer at each span, and then adds up a model's. */
#include "profile/attention.h"

#include <inttypes.h>
#include <stdlib.h>

#include "files/output_file.h"

/* Where a turn is short, the launch of a small graph would show in the time of its calls. */
enum { LONG_GRAPH_CALLS = 256 };

static const unsigned parts_of[COLUMN_FLOOR] = {[COLUMN_SCORES] = CALL_SCORES,
                                                [COLUMN_SOFTMAX] = CALL_SOFTMAX,
                                                [COLUMN_APPLY] = CALL_APPLY,
                                                [COLUMN_STAGED] = CALL_STAGES,
                                                [COLUMN_FUSED] = CALL_FUSED};

static attention_shape layer_shape(const profile *run, int64_t span) {
    const attention_model *model = &run->options.model;
    return (attention_shape){.batch = 1,
                             .tokens = 1,
                             .heads = model->heads,
                             .kv_heads = model->kv_heads,
                             .dims = {model->head_dim, model->value_dim},
                             .length = span,
                             .type = run->options.type,
                             .float_type = TKS_F32};
}

static int64_t copies_for(const profile *run, const attention_shape *shape, unsigned parts) {
    if (run->options.rotate) return run->options.rotate;
    const size_t bytes = attention_bytes(shape, parts == CALL_SOFTMAX ? CALL_SCORES : parts);
    return caches_needed(&run->on, shape, bytes, MAX_TURN_CALLS);
}

static cache_rotation create_caches(profile *run, attention_shape shape, int64_t copies,
                                    bool with_stages) {
    char name[32];
    snprintf(name, sizeof name, "span %" PRId64, shape.length);
    return caches_create(&run->on, name, shape, copies, with_stages);
}

/* The least that any kernel takes: one that reads 16 bytes. */
static double measure_launch(profile *run) {
    cache_rotation caches = create_caches(run, layer_shape(run, 1), 1, false);
    run->watch.graph_calls = LONG_GRAPH_CALLS;
    const double us = time_cache_floor(&run->watch, &caches, 1, 16);
    run->watch.graph_calls = run->options.rotate ? LONG_GRAPH_CALLS : 0;
    caches_destroy(&caches);
    return us;
}

static span_row measure_span(profile *run, int64_t span) {
    const attention_shape shape = layer_shape(run, span);
    const size_t bytes = attention_bytes(&shape, CALL_FUSED);
    int64_t copies[COLUMN_FLOOR], most = 0;
    for (int i = 0; i < COLUMN_FLOOR; i++) {
        copies[i] = copies_for(run, &shape, parts_of[i]);
        if (copies[i] > most) most = copies[i];
    }
    span_row row = {span, (int64_t)bytes, .copies = copies[COLUMN_FUSED]};
    cache_rotation caches = create_caches(run, shape, most, true);
    for (int i = 0; i < COLUMN_FLOOR; i++)
        row.us[i] = time_attention(&run->watch, &caches, copies[i], parts_of[i]);
    row.us[COLUMN_FLOOR] = time_cache_floor(&run->watch, &caches, row.copies, bytes);
    row.is_verified = verify_ways_agree(&caches, &row.fault) &&
                      verify_scores(&caches, &row.fault) &&
                      verify_outputs(&caches, STAGED, copies[COLUMN_APPLY], &row.fault) &&
                      verify_outputs(&caches, FUSED, row.copies, &row.fault);
    caches_destroy(&caches);
    return row;
}

/* Each keeps a ring as large as its window. */
static bool add_windowed_layers(profile *run, token_row *row) {
    const attention_model *model = &run->options.model;
    attention_shape shape = layer_shape(run, row->span);
    shape.window = model->window, shape.is_ring = true;
    const size_t bytes = attention_bytes(&shape, CALL_FUSED);
    const int64_t copies = copies_for(run, &shape, CALL_FUSED);
    const double layers = (double)model->windowed_layers;
    cache_rotation caches = create_caches(run, shape, copies, false);
    row->cache_bytes += model->windowed_layers * (int64_t)bytes;
    row->windowed_us = layers * time_attention(&run->watch, &caches, copies, CALL_FUSED);
    row->floor_us += layers * time_cache_floor(&run->watch, &caches, copies, bytes);
    verdict own = {0};
    const bool passed = verify_outputs(&caches, FUSED, copies, &own) ||
                        verdict_reject(&row->fault, "in a windowed layer, %s", own.reason);
    caches_destroy(&caches);
    return passed;
}

static token_row measure_token(profile *run, const span_row *layer) {
    const attention_model *model = &run->options.model;
    token_row row = {layer->span, model->global_layers * layer->cache_bytes,
                     .global_us = (double)model->global_layers * layer->us[COLUMN_FUSED],
                     .floor_us = (double)model->global_layers * layer->us[COLUMN_FLOOR]};
    row.is_verified = !model->windowed_layers || add_windowed_layers(run, &row);
    if (!layer->is_verified)
        row.is_verified = verdict_reject(&row.fault, "the row of one layer failed");
    return row;
}

static bool measure_and_report(profile *run) {
    run->launch_us = measure_launch(run);
    report_setup(run);
    for (int i = 0; i < run->options.span_count; i++) {
        run->spans[i] = measure_span(run, run->options.spans[i]);
        report_span(run, &run->spans[i]);
    }
    report_token_heading(run);
    bool passed = true;
    for (int i = 0; i < run->options.span_count; i++) {
        run->tokens[i] = measure_token(run, &run->spans[i]);
        report_token(run, &run->tokens[i]);
        passed = passed && run->tokens[i].is_verified;
    }
    return passed;
}

int profile_attention(int argc, char **argv) {
    profile *run = must_allocate(1, sizeof *run);
    run->options = profile_parse(argc, argv);
    output_file chart = {0};
    if (run->options.svg) output_file_open(&chart, run->options.svg);
    if (chart.file == stdout) die("--svg needs a file, as the rows go to standard output");
    run->on = target_open_for(
        OPERATION_LIST("attention", "attention_scores", "softmax", "attention_apply"),
        run->options.device, run->options.threads);
    if (run->options.no_dependent_launch) run->on.exec.flags |= TKS_NO_DEPENDENT_LAUNCH;
    const bool passed = measure_and_report(run);
    if (chart.file) {
        draw_chart(run, chart.file);
        output_file_close(&chart);
    }
    target_close(&run->on);
    free(run);
    return passed ? EXIT_SUCCESS : EXIT_CHECK_FAILED;
}
