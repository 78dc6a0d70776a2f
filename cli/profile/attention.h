/* `tokstep profile attention`: what is asked for, what is measured, and how that is shown. */
#ifndef TKS_CLI_PROFILE_ATTENTION_H
#define TKS_CLI_PROFILE_ATTENTION_H

#include "bench/attention.h"

enum { MAX_SPANS = 64 };

typedef struct attention_model {
    const char *preset, *title; /* null for a shape that is no preset's */
    int64_t heads, kv_heads, head_dim, value_dim;
    int64_t global_layers, windowed_layers, window;
} attention_model;

typedef struct profile_options {
    attention_model model;
    tks_type type;
    int64_t spans[MAX_SPANS]; /* ascending */
    int span_count;
    int64_t rotate; /* 0 for as many copies as outgrow the device's caches */
    const char *device, *svg;
    int64_t threads;
    bool json, no_dependent_launch;
} profile_options;

/* What is timed at each span, on one global layer. */
typedef enum column {
    COLUMN_SCORES,
    COLUMN_SOFTMAX,
    COLUMN_APPLY,
    COLUMN_STAGED,
    COLUMN_FUSED,
    COLUMN_FLOOR,
    COLUMNS
} column;

typedef struct span_row {
    int64_t span, cache_bytes, copies;
    double us[COLUMNS];
    bool is_verified;
    verdict fault;
} span_row;

/* All of a model's layers, for one token. */
typedef struct token_row {
    int64_t span, cache_bytes;
    double global_us, windowed_us, floor_us;
    bool is_verified;
    verdict fault;
} token_row;

typedef struct profile {
    profile_options options;
    target on;
    stopwatch watch;
    double launch_us;
    span_row spans[MAX_SPANS];
    token_row tokens[MAX_SPANS];
} profile;

int profile_attention(int argc, char **argv);

profile_options profile_parse(int argc, char **argv);

/* A table or JSON, on standard output. */
void report_setup(const profile *run);
void report_span(const profile *run, const span_row *row);
void report_token_heading(const profile *run);
void report_token(const profile *run, const token_row *row);

typedef struct phrase {
    char text[192];
} phrase;

phrase describe_shape(const profile_options *options);
phrase describe_layers(const attention_model *model);
phrase describe_rotation(const profile_options *options);

void draw_chart(const profile *run, FILE *out);

static inline double token_us(const token_row *row) { return row->global_us + row->windowed_us; }

#endif
