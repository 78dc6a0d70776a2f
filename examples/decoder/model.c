#include "model.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct loader {
    machine *on;
    source *from;
    bool is_rehearsal; /* checks and counts, but loads nothing */
    char prefix[16];   /* of the current layer's tensors */
    size_t packed_bytes;
    obstacle *found; /* keeps the first */
} loader;

/* Notes what the device lacks. Any other failure is the model's, and fatal. */
static void must_or_note(const loader *load, tks_status status, const char *what) {
    if (status != TKS_UNSUPPORTED)
        must(status);
    else if (!load->found->text[0])
        snprintf(load->found->text, sizeof load->found->text, "%s: %s", what, tks_last_error());
}

typedef struct name {
    char text[NAME_BYTES];
} name;

static name name_of(const loader *load, const char *stem, const char *ending) {
    name made;
    snprintf(made.text, sizeof made.text, "%s%s.%s", load->prefix, stem, ending);
    return made;
}

static bool has(const loader *load, const char *stem, const char *ending) {
    return load->from->has(load->from, name_of(load, stem, ending).text);
}

static void read_floats(const loader *load, name own, int64_t count, float *to) {
    const tensor found = load->from->get(load->from, own.text, count, 1, 1);
    if (tks_block_width(found.type) > 1)
        die("%s has type %s, but a vector must hold floats", own.text, tks_type_name(found.type));
    must(tks_convert(to, TKS_F32, found.data, found.type, count));
}

/* Frees the host's copy. */
static const float *send_floats(const loader *load, float *host, int64_t count, const char *what) {
    const float *sent = load->is_rehearsal ? NULL : machine_floats(load->on, host, count, what);
    free(host);
    return sent;
}

static const float *load_vector(const loader *load, const char *stem, int64_t count) {
    const name own = name_of(load, stem, "weight");
    float *host = host_memory((size_t)count, sizeof *host);
    read_floats(load, own, count, host);
    return send_floats(load, host, count, own.text);
}

/* A matrix of the file, which may be joined with others. */
typedef struct part {
    const char *stem;
    int64_t rows;
    tensor found;
} part;

static part find_part(const loader *load, const char *stem, int64_t rows, int64_t width,
                      int64_t experts) {
    return (part){
        stem, rows,
        load->from->get(load->from, name_of(load, stem, "weight").text, width, rows, experts)};
}

static const float *load_bias(const loader *load, const part *parts, int count, int64_t rows) {
    float *bias = NULL;
    for (int64_t i = 0, row = 0; i < count; row += parts[i++].rows) {
        if (!has(load, parts[i].stem, "bias")) continue;
        if (!bias) bias = host_memory((size_t)rows, sizeof *bias);
        read_floats(load, name_of(load, parts[i].stem, "bias"), parts[i].rows, bias + row);
    }
    return bias ? send_floats(load, bias, rows, "a bias") : NULL;
}

/* Packs parts of one type as one matrix, each below the one before. */
static matrix pack(loader *load, const part *parts, int count, int64_t width, int64_t experts) {
    matrix made = {.type = parts[0].found.type};
    for (int i = 0; i < count; i++) made.rows += parts[i].rows, made.bytes += parts[i].found.bytes;
    if (experts == 1) made.bias = load_bias(load, parts, count, made.rows);
    tks_weights_args args;
    tks_weights_init(&args, sizeof args);
    args.rows = made.rows, args.width = width, args.experts = experts, args.type = made.type;
    const name own = name_of(load, parts[0].stem, "weight");
    size_t packed_bytes = 0;
    must_or_note(load, tks_weights_bytes(load->on->device, &args, &packed_bytes), own.text);
    load->packed_bytes += packed_bytes;
    if (load->is_rehearsal) return made;

    char *joined = count > 1 ? host_memory(made.bytes, 1) : NULL;
    for (size_t i = 0, at = 0; joined && i < (size_t)count; at += parts[i++].found.bytes)
        memcpy(joined + at, parts[i].found.data, parts[i].found.bytes);
    args.blocks = joined ? joined : parts[0].found.data;
    made.weights = machine_weights(load->on, &args, own.text);
    free(joined);
    return made;
}

static matrix load_matrix(loader *load, const char *stem, int64_t rows, int64_t width,
                          int64_t experts) {
    const part whole = find_part(load, stem, rows, width, experts);
    return pack(load, &whole, 1, width, experts);
}

static void load_attention(loader *load, const config *shape, layer *to) {
    const int64_t q_rows = shape->heads * shape->head_dim,
                  kv_rows = shape->kv_heads * shape->head_dim;
    to->attention_norm = load_vector(load, "attn_norm", shape->width);
    const char *const stems[] = {"attn_q", "attn_k", "attn_v"};
    part parts[3];
    for (int i = 0; i < 3; i++)
        parts[i] = find_part(load, stems[i], i ? kv_rows : q_rows, shape->width, 1);
    matrix *next = to->qkv;
    for (int first = 0, end = 1; end <= 3; end++) {
        if (end < 3 && parts[end].found.type == parts[first].found.type) continue;
        *next++ = pack(load, parts + first, end - first, shape->width, 1);
        first = end;
    }
    if (shape->family != LLAMA && shape->family != QWEN2) {
        to->q_norm = load_vector(load, "attn_q_norm", shape->head_dim);
        to->k_norm = load_vector(load, "attn_k_norm", shape->head_dim);
    }
    to->output = load_matrix(load, "attn_output", shape->width, q_rows, 1);
    if (shape->family == GEMMA3)
        to->post_attention_norm = load_vector(load, "post_attention_norm", shape->width);
}

static void load_feed_forward(loader *load, const config *shape, layer *to) {
    const int64_t width = shape->width, ff = shape->ff_width, experts = shape->experts;
    to->ffn_norm = load_vector(load, "ffn_norm", width);
    if (experts) {
        to->router = load_matrix(load, "ffn_gate_inp", experts, width, 1);
        to->gate = load_matrix(load, "ffn_gate_exps", ff, width, experts);
        to->up = load_matrix(load, "ffn_up_exps", ff, width, experts);
        to->down = load_matrix(load, "ffn_down_exps", width, ff, experts);
    } else {
        to->gate = load_matrix(load, "ffn_gate", ff, width, 1);
        to->up = load_matrix(load, "ffn_up", ff, width, 1);
        to->down = load_matrix(load, "ffn_down", width, ff, 1);
        if (to->gate.type != to->up.type)
            die("%sffn_gate has type %s and %sffn_up %s, but a dense layer needs one type for both",
                load->prefix, tks_type_name(to->gate.type), load->prefix,
                tks_type_name(to->up.type));
    }
    if (shape->family == GEMMA3) to->post_ffn_norm = load_vector(load, "post_ffw_norm", width);
}

/* How much of the stretch a pair gets. YaRN (Peng et al., 2023) spares those that turn more than
 * beta_fast times in the original context, and gives all of it to those under beta_slow. */
static double share_of_stretch(const config *shape, int64_t pair) {
    const stretch *by = &shape->stretched;
    if (!by->is_yarn) return 1;
    const double turns = by->original_context / (8 * atan(1));
    const double pairs_per_log = (double)shape->rotary_dim / 2 / log(shape->rope_base);
    const double low = fmax(floor(log(turns / by->beta_fast) * pairs_per_log), 0);
    const double high =
        fmin(ceil(log(turns / by->beta_slow) * pairs_per_log), (double)shape->rotary_dim - 1);
    return fmin(fmax(((double)pair - low) / fmax(high - low, 1e-3), 0), 1);
}

static const float *load_frequencies(const loader *load, const config *shape, bool is_local) {
    const int64_t pairs = shape->rotary_dim / 2;
    float *table = host_memory((size_t)pairs, sizeof *table);
    const bool has_divisors = shape->family == LLAMA && has(load, "rope_freqs", "weight");
    if (has_divisors) read_floats(load, name_of(load, "rope_freqs", "weight"), pairs, table);
    for (int64_t j = 0; j < pairs; j++) {
        const double base = is_local ? shape->local_rope_base : shape->rope_base;
        const double share = is_local ? 0 : share_of_stretch(shape, j);
        table[j] = (float)(pow(base, -(double)j / (double)pairs) / (has_divisors ? table[j] : 1) *
                           (1 - share + share / shape->stretched.factor));
    }
    return send_floats(load, table, pairs, "the rotary frequencies");
}

static void load_all(loader *load, model *to) {
    const config *shape = &load->from->shape;
    to->shape = *shape;
    to->embeddings = to->logits = load_matrix(load, "token_embd", shape->vocab, shape->width, 1);
    if (has(load, "output", "weight"))
        to->logits = load_matrix(load, "output", shape->vocab, shape->width, 1);
    to->final_norm = load_vector(load, "output_norm", shape->width);
    to->frequencies[0] = load_frequencies(load, shape, false);
    if (shape->window) to->frequencies[1] = load_frequencies(load, shape, true);
    for (int i = 0; i < shape->layers; i++) {
        snprintf(load->prefix, sizeof load->prefix, "blk.%d.", i);
        load_attention(load, shape, &to->layers[i]);
        load_feed_forward(load, shape, &to->layers[i]);
    }
}

static void check_experts(const loader *load) {
    const config *shape = &load->from->shape;
    tks_experts_args args;
    tks_experts_init(&args, sizeof args);
    args.k = shape->experts_used, args.width = shape->width, args.expert_width = shape->ff_width;
    size_t bytes;
    must_or_note(load, tks_experts_workspace(load->on->device, &args, &bytes),
                 "the model is a mixture of experts");
}

static void rehearse(machine *on, source *from, double other_bytes, model *to, obstacle *found) {
    loader rehearsal = {on, from, .is_rehearsal = true, .found = found};
    if (from->shape.experts) check_experts(&rehearsal);
    if (found->text[0]) return;
    load_all(&rehearsal, to);
    if (from->require_all_used) from->require_all_used(from);
    const double weights = (double)rehearsal.packed_bytes, present = (double)on->info.memory_bytes;
    if (!found->text[0] && present > 0 && weights + other_bytes > present)
        snprintf(found->text, sizeof found->text,
                 "too little memory: the weights need %.2f GB and the cache %.2f GB, but %s has "
                 "%.2f GB",
                 weights * 1e-9, other_bytes * 1e-9, on->info.name, present * 1e-9);
}

model *model_load(machine *on, source *from, double other_bytes, obstacle *found) {
    model *made = host_memory(1, sizeof *made);
    *found = (obstacle){0};
    rehearse(on, from, other_bytes, made, found);
    if (found->text[0]) {
        free(made);
        return NULL;
    }
    load_all(&(loader){on, from, .is_rehearsal = false, .found = found}, made);
    return made;
}
