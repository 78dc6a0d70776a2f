/* Random weights in a known model's shape, with the types that llama.cpp's Q4_K_M gives it. They
 * take a real file's time, and say nothing. */
#include <stdlib.h>
#include <string.h>

#include "source.h"

typedef struct preset {
    const char *name;
    architecture family;
    int64_t layers, width, ff_width, heads, kv_heads, head_dim, vocab;
    bool is_tied; /* the embeddings also give the logits */
    int64_t experts, experts_used, window;
} preset;

static const preset presets[] = {
    {"smollm2-135m", LLAMA, 30, 576, 1536, 9, 3, 64, 49152, true, 0, 0, 0},
    {"llama3-8b", LLAMA, 32, 4096, 14336, 32, 8, 128, 128256, false, 0, 0, 0},
    {"r1-distill-qwen-1.5b", QWEN2, 28, 1536, 8960, 12, 2, 128, 151936, false, 0, 0, 0},
    {"qwen3-0.6b", QWEN3, 28, 1024, 3072, 16, 8, 128, 151936, true, 0, 0, 0},
    {"qwen3-30b-a3b", QWEN3_MOE, 48, 2048, 768, 32, 4, 128, 151936, false, 128, 8, 0},
    {"gemma3-1b", GEMMA3, 26, 1152, 6912, 4, 1, 256, 262144, true, 0, 0, 512},
};

/* Where a block keeps its f16 scales, and values that make its weights about 0 +- 0.02. */
static const struct {
    tks_type type;
    size_t offset;
    float scales[2]; /* the second, if it is not 0, is of the minimums */
} block_scales[] = {
    {TKS_Q4_K, 0, {8e-5f, 6e-4f}},
    {TKS_Q6_K, 208, {1.5e-5f}},
    {TKS_Q5_0, 0, {2e-3f}},
    {TKS_Q8_0, 0, {2.7e-4f}},
};

/* Tensors of one type are windows into one pool, each a little further on. */
enum { SPARE_BLOCKS = 1 << 16, WINDOW_STEP = 7919 };

typedef struct pool {
    struct pool *next;
    tks_type type;
    size_t blocks;
    unsigned char bytes[];
} pool;

typedef struct random_source {
    source base;
    bool is_tied;
    pool *pools;
    size_t windows;
} random_source;

static bool has(const source *base, const char *name) {
    if (strcmp(name, "output.weight") == 0) return !((const random_source *)base)->is_tied;
    const bool is_qkv = strstr(name, "attn_") && !strstr(name, "attn_output");
    return strstr(name, ".bias") && is_qkv && base->shape.family == QWEN2;
}

/* The values and the down projections get more bits in the first and last eighth of the layers, and
 * in every third between. K types need whole blocks of 256. */
static tks_type type_of(const random_source *from, const char *name, int64_t width, int64_t rows) {
    if (rows == 1 || strstr(name, "ffn_gate_inp")) return TKS_F32;
    bool has_more_bits = strcmp(name, from->is_tied ? "token_embd.weight" : "output.weight") == 0;
    if (strstr(name, "attn_v") || strstr(name, "ffn_down")) {
        const int64_t layer = strtol(name + strlen("blk."), NULL, 10),
                      all = from->base.shape.layers;
        has_more_bits = layer < all / 8 || layer >= 7 * all / 8 || (layer - all / 8) % 3 == 2;
    }
    if (width % 256) return has_more_bits ? TKS_Q8_0 : TKS_Q5_0;
    return has_more_bits ? TKS_Q6_K : TKS_Q4_K;
}

/* Any codes are valid, so only the scales need care. */
static void fill(pool *made) {
    const size_t block_bytes = tks_block_bytes(made->type);
    uint64_t state = 0;
    for (size_t at = 0; at < made->blocks * block_bytes; at += sizeof(float)) {
        const uint32_t bits = random_bits(&state);
        const float value = (float)bits * 0x1p-31f - 1;
        memcpy(made->bytes + at, made->type == TKS_F32 ? (const void *)&value : &bits,
               sizeof value);
    }
    for (int i = 0; i < COUNT_OF(block_scales); i++) {
        uint16_t scales[2];
        must(tks_convert(scales, TKS_F16, block_scales[i].scales, TKS_F32, 2));
        for (size_t block = 0; block_scales[i].type == made->type && block < made->blocks; block++)
            memcpy(made->bytes + block * block_bytes + block_scales[i].offset, scales,
                   scales[1] ? 4 : 2);
    }
}

static tensor get(source *base, const char *name, int64_t width, int64_t rows, int64_t experts) {
    random_source *from = (random_source *)base;
    const tks_type type = type_of(from, name, width, rows);
    const size_t blocks = (size_t)(width / tks_block_width(type) * rows * experts);
    const size_t block_bytes = tks_block_bytes(type);
    pool *found = from->pools;
    while (found && (found->type != type || found->blocks < blocks + SPARE_BLOCKS))
        found = found->next;
    if (!found) {
        found = host_memory(1, sizeof *found + (blocks + SPARE_BLOCKS + 1) * block_bytes);
        found->next = from->pools, found->type = type, found->blocks = blocks + SPARE_BLOCKS;
        fill(from->pools = found);
    }
    const size_t first = from->windows++ * WINDOW_STEP % SPARE_BLOCKS;
    return (tensor){found->bytes + first * block_bytes, blocks * block_bytes, type};
}

static void close_pools(source *base) {
    for (pool *held = ((random_source *)base)->pools, *next; held; held = next) {
        next = held->next;
        free(held);
    }
    free(base);
}

static const preset *find_preset(const char *name) {
    char known[COUNT_OF(presets) * NAME_BYTES], *end = known;
    for (int i = 0; i < COUNT_OF(presets); i++) {
        if (strcmp(name, presets[i].name) == 0) return &presets[i];
        end = stpcpy(stpcpy(end, i ? ", " : ""), presets[i].name);
    }
    die("--random is \"%s\", but must be one of %s", name, known);
}

source *source_open_random(const char *name) {
    const preset *like = find_preset(name);
    random_source *from = host_memory(1, sizeof *from);
    from->is_tied = like->is_tied;
    from->base = (source){.has = has, .get = get, .close = close_pools};
    from->base.shape = (config){like->family,
                                like->layers,
                                like->width,
                                like->ff_width,
                                like->heads,
                                like->kv_heads,
                                like->head_dim,
                                like->vocab,
                                .context = TKS_ATTENTION_MAX_SPAN,
                                .experts = like->experts,
                                .experts_used = like->experts_used,
                                .epsilon = 1e-6,
                                .rotary_dim = like->head_dim,
                                .rope_base = 1e6,
                                .rope_scale = 1,
                                .stretched = {.factor = 1},
                                .window = like->window,
                                .local_rope_base = 1e4};
    config_alternate(&from->base.shape, 6);
    return &from->base;
}
