/* A GGUF file as a source. The keys and their defaults are llama.cpp's. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "source.h"

#define REQUIRED (-1)

static const char *const architecture_names[ARCHITECTURES] = {"llama", "qwen2", "qwen3", "qwen3moe",
                                                              "gemma3"};

typedef struct gguf_source {
    source base;
    const char *path;
    tks_gguf *file;
    tks_gguf_info info;
    bool *is_used; /* for each tensor */
} gguf_source;

typedef struct key {
    char name[2 * NAME_BYTES];
    bool exists;
} key;

static key key_of(const gguf_source *from, const char *ending) {
    key made;
    snprintf(made.name, sizeof made.name, "%s.%s", architecture_names[from->base.shape.family],
             ending);
    made.exists = tks_gguf_has_key(from->file, made.name);
    return made;
}

static int64_t integer(const gguf_source *from, const char *ending, int64_t value, int64_t least,
                       int64_t most) {
    const key own = key_of(from, ending);
    if (own.exists || value == REQUIRED)
        must(tks_gguf_get_integer(from->file, own.name, TKS_GGUF_SINGLE, &value));
    if (value < least || value > most)
        die("%s: %s is %" PRId64 ", but must be from %" PRId64 " to %" PRId64, from->path, own.name,
            value, least, most);
    return value;
}

/* Writers put 0 for a number that is not set. */
static double number(const gguf_source *from, const char *ending, double otherwise) {
    const key own = key_of(from, ending);
    double value = 0;
    if (own.exists || otherwise == REQUIRED)
        must(tks_gguf_get_number(from->file, own.name, TKS_GGUF_SINGLE, &value));
    if (!(value >= 0 && value <= 1e30))
        die("%s: %s is %g, but must be from 0 to 1e30", from->path, own.name, value);
    return value > 0 || otherwise == REQUIRED ? value : otherwise;
}

static architecture read_architecture(const gguf_source *from) {
    const char *name;
    must(tks_gguf_get_string(from->file, "general.architecture", TKS_GGUF_SINGLE, &name, NULL));
    for (int i = 0; i < ARCHITECTURES; i++)
        if (strcmp(name, architecture_names[i]) == 0) return (architecture)i;
    die("%s: the architecture is \"%.64s\", but must be llama, qwen2, qwen3, qwen3moe or gemma3",
        from->path, name);
}

static void read_rope(const gguf_source *from, config *shape) {
    shape->rotary_dim = integer(from, "rope.dimension_count", shape->head_dim, 2, shape->head_dim);
    shape->rope_base = number(from, "rope.freq_base", 10000);
    shape->rope_scale = number(from, "rope.scaling.attn_factor", 1);
    const key type_key = key_of(from, "rope.scaling.type");
    const char *type = "linear";
    if (type_key.exists)
        must(tks_gguf_get_string(from->file, type_key.name, TKS_GGUF_SINGLE, &type, NULL));
    shape->stretched =
        (stretch){number(from, "rope.scaling.factor", number(from, "rope.scale_linear", 1)),
                  strcmp(type, "yarn") == 0,
                  number(from, "rope.scaling.original_context_length", (double)shape->context),
                  number(from, "rope.scaling.yarn_beta_fast", 32),
                  number(from, "rope.scaling.yarn_beta_slow", 1)};
    if (shape->stretched.is_yarn)
        shape->rope_scale *= 1 + 0.1 * log(fmax(shape->stretched.factor, 1));
    else if (strcmp(type, "none") == 0)
        shape->stretched.factor = 1;
    else if (strcmp(type, "linear") != 0)
        die("%s: %s is \"%.64s\", but must be none, linear or yarn", from->path, type_key.name,
            type);
}

/* The pattern is a period, or a flag for each layer. */
static void read_window(const gguf_source *from, config *shape) {
    shape->window = integer(from, "attention.sliding_window", 0, 0, TKS_ATTENTION_MAX_SPAN);
    shape->local_rope_base = number(from, "rope.freq_base_swa", 10000);
    const key pattern = key_of(from, "attention.sliding_window_pattern");
    tks_gguf_key about = {0};
    if (pattern.exists) must(tks_gguf_find_key(from->file, pattern.name, &about, sizeof about));
    if (!about.is_array)
        config_alternate(shape,
                         integer(from, "attention.sliding_window_pattern", 6, 0, MAX_LAYERS));
    for (int64_t i = 0, flag; about.is_array && i < shape->layers; i++) {
        must(tks_gguf_get_integer(from->file, pattern.name, i, &flag));
        shape->is_local[i] = flag && shape->window > 0;
    }
}

static void refuse_unless_unset(const gguf_source *from, const char *ending, double neutral) {
    const double value = number(from, ending, neutral);
    if (value != neutral)
        die("%s: %s is %g, which is not supported", from->path, key_of(from, ending).name, value);
}

static void read_config(gguf_source *from) {
    const int64_t widest = 1 << 20;
    config *shape = &from->base.shape;
    shape->family = read_architecture(from);
    shape->layers = integer(from, "block_count", REQUIRED, 1, MAX_LAYERS);
    shape->width = integer(from, "embedding_length", REQUIRED, 1, widest);
    shape->context = integer(from, "context_length", REQUIRED, 1, INT32_MAX);
    shape->heads = integer(from, "attention.head_count", REQUIRED, 1, TKS_MAX_HEADS);
    shape->kv_heads = integer(from, "attention.head_count_kv", shape->heads, 1, shape->heads);
    shape->head_dim =
        integer(from, "attention.key_length", shape->width / shape->heads, 8, TKS_MAX_HEAD_DIM);
    integer(from, "attention.value_length", shape->head_dim, shape->head_dim, shape->head_dim);
    shape->epsilon = number(from, "attention.layer_norm_rms_epsilon", REQUIRED);
    shape->experts = integer(from, "expert_count", 0, 0, TKS_ROUTE_MAX_EXPERTS);
    if (shape->experts)
        shape->experts_used = integer(from, "expert_used_count", REQUIRED, 1, shape->experts);
    const bool has_own_width = shape->experts && key_of(from, "expert_feed_forward_length").exists;
    shape->ff_width =
        integer(from, has_own_width ? "expert_feed_forward_length" : "feed_forward_length",
                REQUIRED, 1, widest);
    read_rope(from, shape);
    if (shape->family == GEMMA3) read_window(from, shape);
    refuse_unless_unset(from, "final_logit_softcapping", 0);
    refuse_unless_unset(from, "attention.scale", 0);
    refuse_unless_unset(from, "expert_weights_scale", 1);
    refuse_unless_unset(from, "rope.scaling.yarn_log_multiplier", 0);

    tks_gguf_tensor embeddings;
    must(tks_gguf_find_tensor(from->file, "token_embd.weight", &embeddings, sizeof embeddings));
    shape->vocab = embeddings.shape[1];
    if (shape->vocab < 1 || shape->vocab > TKS_MAX_VOCAB)
        die("%s: the vocabulary has %" PRId64 " tokens, but must have from 1 to %" PRId64,
            from->path, shape->vocab, TKS_MAX_VOCAB);
}

static bool has(const source *base, const char *name) {
    return tks_gguf_has_tensor(((const gguf_source *)base)->file, name);
}

static const char *name_at(const gguf_source *from, int64_t index) {
    tks_gguf_tensor found;
    must(tks_gguf_tensor_at(from->file, index, &found, sizeof found));
    return found.name;
}

static tensor get(source *base, const char *name, int64_t width, int64_t rows, int64_t experts) {
    const gguf_source *from = (gguf_source *)base;
    tks_gguf_tensor found;
    must(tks_gguf_find_tensor(from->file, name, &found, sizeof found));
    if (memcmp(found.shape, (int64_t[]){width, rows, experts, 1}, sizeof found.shape) != 0)
        die("%s: %s is %" PRId64 " x %" PRId64 " x %" PRId64 ", but the metadata make it %" PRId64
            " x %" PRId64 " x %" PRId64,
            from->path, name, found.shape[0], found.shape[1], found.shape[2], width, rows, experts);
    if (!tks_is_weight_type(found.type))
        die("%s: %s has type %s (number %d), which is not supported", from->path, name,
            tks_type_name(found.type) ? tks_type_name(found.type) : "unknown", found.type);
    for (int64_t i = 0; i < from->info.tensors; i++)
        from->is_used[i] |= strcmp(name_at(from, i), name) == 0;
    return (tensor){found.data, found.bytes, found.type};
}

static void require_all_used(const source *base) {
    const gguf_source *from = (const gguf_source *)base;
    for (int64_t i = 0; i < from->info.tensors; i++)
        if (!from->is_used[i])
            die("%s: tensor \"%.100s\" has no place in the %s architecture as this decoder knows "
                "it",
                from->path, name_at(from, i), architecture_names[base->shape.family]);
}

static void close_file(source *base) {
    gguf_source *from = (gguf_source *)base;
    tks_gguf_close(from->file);
    free(from->is_used);
    free(from);
}

source *source_open_gguf(const char *path) {
    gguf_source *from = host_memory(1, sizeof *from);
    from->base =
        (source){.has = has, .get = get, .require_all_used = require_all_used, .close = close_file};
    from->path = path;
    must(tks_gguf_open(path, &from->file));
    must(tks_gguf_get_info(from->file, &from->info, sizeof from->info));
    from->is_used = host_memory((size_t)from->info.tensors, sizeof *from->is_used);
    read_config(from);
    return &from->base;
}
