/* Where a model comes from: a GGUF file, or random numbers in a known model's shape. */
#ifndef DECODER_SOURCE_H
#define DECODER_SOURCE_H

#include "machine.h"

enum { MAX_LAYERS = 256, NAME_BYTES = 64 };

typedef enum architecture { LLAMA, QWEN2, QWEN3, QWEN3_MOE, GEMMA3, ARCHITECTURES } architecture;

/* Positions are stretched by `factor`: all frequencies alike, or with YaRN only the slow ones. */
typedef struct stretch {
    double factor;
    bool is_yarn;
    double original_context, beta_fast, beta_slow;
} stretch;

typedef struct config {
    architecture family;
    int64_t layers, width, ff_width, heads, kv_heads, head_dim, vocab, context;
    int64_t experts, experts_used; /* 0 for a dense model; `ff_width` is then one expert's */
    double epsilon;

    int64_t rotary_dim;
    double rope_base, rope_scale;
    stretch stretched;

    /* Local layers see a window, and have their own base with no stretch. */
    int64_t window;
    double local_rope_base;
    bool is_local[MAX_LAYERS];
} config;

typedef struct tensor {
    const void *data; /* on the host, until the source is closed */
    size_t bytes;
    tks_type type;
} tensor;

typedef struct source {
    config shape;
    bool (*has)(const struct source *from, const char *name);
    /* Dies unless the tensor is there, has this shape, and has a type that weights can have. */
    tensor (*get)(struct source *from, const char *name, int64_t width, int64_t rows,
                  int64_t experts);
    /* Dies if a tensor was never asked for, since the model would then be another. May be null. */
    void (*require_all_used)(const struct source *from);
    void (*close)(struct source *from);
} source;

source *source_open_gguf(const char *path);
source *source_open_random(const char *name);

/* Every `period`-th layer is global, and with a period of 0 none. */
static inline void config_alternate(config *shape, int64_t period) {
    for (int64_t i = 0; i < shape->layers; i++)
        shape->is_local[i] = shape->window > 0 && (period == 0 || (i + 1) % period != 0);
}

#endif
