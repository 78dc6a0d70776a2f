#include "bench/caches.h"

#include <stdlib.h>
#include <string.h>

#include "bench/data.h"

enum { ALIGNMENT = 256 };

static int64_t seen_positions(const attention_shape *shape) {
    return shape->length - shape_first_seen(shape, 0);
}

size_t shape_seen_bytes(const attention_shape *shape, int side) {
    return (size_t)(shape->batch * seen_positions(shape) * shape->kv_heads) *
           blocks_bytes(shape->type, shape->dims[side]);
}

static size_t floats_bytes(const attention_shape *shape, int side) {
    return (size_t)(shape_queries(shape) * shape->dims[side]) * tks_type_size(shape->float_type);
}

/* Over a very short context, the queries outweigh the cache, and so count instead. */
int64_t caches_needed(const target *on, const attention_shape *shape, size_t bytes, int64_t limit) {
    const size_t queries = floats_bytes(shape, KEYS);
    const size_t needed = (bytes_beyond_caches(on) - 1) / (bytes > queries ? bytes : queries) + 1;
    return needed < (size_t)limit ? (int64_t)needed : limit;
}

/* The pages that hold what a sequence sees. In a ring they may wrap round its table. */
static int64_t first_seen_page(const attention_shape *shape) {
    return shape_first_seen(shape, 0) / shape->page;
}

static int64_t seen_pages(const cache_rotation *caches) {
    const attention_shape *shape = &caches->shape;
    const int64_t pages = (shape->length - 1) / shape->page + 1 - first_seen_page(shape);
    return pages < caches->table_width ? pages : caches->table_width;
}

static void plan_pages(cache_rotation *caches) {
    attention_shape *shape = &caches->shape;
    if (!shape->capacity)
        shape->capacity = shape->is_ring ? shape->window + shape->tokens - 1 : shape->length;
    caches->pages = shape->batch, caches->page_slots = shape->capacity;
    if (!shape->page) return;
    caches->table_width = (shape->capacity - 1) / shape->page + 1;
    shape->capacity = caches->table_width * shape->page;
    caches->pages = shape->batch * seen_pages(caches), caches->page_slots = shape->page;
}

static int64_t rows_per_slot(const attention_shape *shape) {
    return shape->is_head_major ? 1 : shape->kv_heads;
}

static int64_t cache_rows(const cache_rotation *caches) {
    return caches->pages * caches->page_slots * caches->shape.kv_heads;
}

/* The fewest rows, in steps of `step`, from one aligned key and value to another. */
static int64_t aligned_rows(const cache_rotation *caches, int64_t rows, int64_t step) {
    while ((size_t)rows * caches->sides[KEYS].row_bytes % ALIGNMENT ||
           (size_t)rows * caches->sides[VALUES].row_bytes % ALIGNMENT)
        rows += step;
    return rows;
}

static void plan_banks(cache_rotation *caches) {
    const attention_shape *shape = &caches->shape;
    const int64_t slot = rows_per_slot(shape);
    caches->period = aligned_rows(caches, seen_positions(shape) * slot, slot);
    caches->bank_copies = shape->page ? 1 : shape->capacity * slot / caches->period;
    if (caches->bank_copies < 2)
        caches->bank_copies = 1, caches->period = aligned_rows(caches, cache_rows(caches), 1);
    caches->bank_rows = (int64_t)round_up((size_t)cache_rows(caches), (size_t)caches->period);
}

static int64_t first_row(const cache_rotation *caches, int64_t copy) {
    return copy / caches->bank_copies * caches->bank_rows +
           copy % caches->bank_copies * caches->period;
}

/* It also has room for the floor to read each copy's bytes in one aligned piece. */
static size_t side_bytes(const cache_rotation *caches, int side) {
    const int64_t rows = first_row(caches, caches->copies - 1) + caches->bank_rows;
    return (size_t)rows * caches->sides[side].row_bytes + (size_t)caches->copies * ALIGNMENT;
}

static void plan_operands(cache_rotation *caches) {
    const attention_shape *shape = &caches->shape;
    const size_t per_sequence = (size_t)shape->batch * sizeof(int32_t);
    caches->lengths_offset = round_up(floats_bytes(shape, KEYS), ALIGNMENT);
    caches->table_offset = caches->lengths_offset + round_up(per_sequence, ALIGNMENT);
    caches->input_bytes =
        caches->table_offset + round_up(per_sequence * (size_t)caches->table_width, ALIGNMENT);
    caches->lse_offset = round_up(floats_bytes(shape, VALUES), ALIGNMENT);
    caches->output_bytes =
        caches->lse_offset + round_up((size_t)shape_queries(shape) * sizeof(float), ALIGNMENT);
}

/* A page that nothing is seen on is -1. */
static void deal_pages(cache_rotation *caches, random_state *random) {
    const int64_t width = caches->table_width, first = first_seen_page(&caches->shape);
    const int64_t each = seen_pages(caches);
    const size_t entries = (size_t)(caches->shape.batch * width);
    caches->table = must_allocate(entries, sizeof *caches->table);
    memset(caches->table, -1, entries * sizeof *caches->table);
    int32_t *deck = data_shuffle(caches->pages, random);
    for (int64_t i = 0; i < caches->pages; i++)
        caches->table[i / each * width + (first + i % each) % width] = deck[i];
    free(deck);
}

static void fill_side(cache_rotation *caches, int which, random_state *random) {
    const tks_exec *exec = &caches->on->exec;
    cache_side *side = &caches->sides[which];
    void *rows = data_draw_rows(caches->shape.type, DISTINCT_KV_ROWS, caches->shape.dims[which],
                                &side->rows, random);
    const size_t period = (size_t)caches->period * side->row_bytes;
    send_repeated(exec, caches->memory, side->offset, period, rows,
                  DISTINCT_KV_ROWS * side->row_bytes);
    repeat_on_device(exec, caches->memory, side->offset, side_bytes(caches, which), period);
    free(rows);
}

static void fill_inputs(cache_rotation *caches, random_state *random) {
    const attention_shape *shape = &caches->shape;
    char *one = must_allocate(caches->input_bytes, 1);
    void *q = data_draw_rows(shape->float_type, shape_queries(shape), shape->dims[KEYS], &caches->q,
                             random);
    memcpy(one, q, floats_bytes(shape, KEYS));
    int32_t *lengths = (int32_t *)(one + caches->lengths_offset);
    for (int64_t i = 0; i < shape->batch; i++) lengths[i] = (int32_t)shape->length;
    if (caches->table)
        memcpy(one + caches->table_offset, caches->table,
               (size_t)(shape->batch * caches->table_width) * sizeof *caches->table);
    send_repeated(&caches->on->exec, caches->inputs, 0,
                  (size_t)caches->copies * caches->input_bytes, one, caches->input_bytes);
    free(q);
    free(one);
}

static void allocate(cache_rotation *caches, const char *name, bool with_stages) {
    const tks_device *device = caches->on->device;
    const size_t copies = (size_t)caches->copies;
    const int ways = with_stages ? WAYS : 1;
    const size_t scores =
        (size_t)(shape_queries(&caches->shape) * caches->shape.capacity) * sizeof(float);
    /* In double, and before any size that could overflow. */
    const double rows =
        (double)caches->bank_rows * ceil((double)copies / (double)caches->bank_copies);
    require_memory(
        caches->on, name,
        rows * (double)(caches->sides[KEYS].row_bytes + caches->sides[VALUES].row_bytes) +
            (double)copies * ((double)caches->input_bytes + ways * (double)caches->output_bytes) +
            (with_stages ? 2 * (double)scores : 0));
    caches->sides[VALUES].offset = side_bytes(caches, KEYS);
    must(tks_buffer_create(device, side_bytes(caches, KEYS) + side_bytes(caches, VALUES),
                           &caches->memory));
    must(tks_buffer_create(device, copies * caches->input_bytes, &caches->inputs));
    for (int way = 0; way < ways; way++)
        must(tks_buffer_create(device, copies * caches->output_bytes, &caches->outputs[way]));
    if (!with_stages) return;
    must(tks_buffer_create(device, scores, &caches->scores));
    must(tks_buffer_create(device, scores, &caches->probs));
}

cache_rotation caches_create(target *on, const char *name, attention_shape shape, int64_t copies,
                             bool with_stages) {
    cache_rotation caches = {.on = on, .shape = shape, .copies = copies};
    for (int side = 0; side < SIDES; side++)
        caches.sides[side].row_bytes = blocks_bytes(shape.type, shape.dims[side]);
    plan_pages(&caches);
    plan_banks(&caches);
    plan_operands(&caches);
    allocate(&caches, name, with_stages);
    random_state random = {0};
    for (int side = 0; side < SIDES; side++) fill_side(&caches, side, &random);
    if (shape.page) deal_pages(&caches, &random);
    fill_inputs(&caches, &random);
    return caches;
}

void caches_destroy(cache_rotation *caches) {
    tks_buffer *const buffers[] = {caches->memory,          caches->inputs, caches->outputs[FUSED],
                                   caches->outputs[STAGED], caches->scores, caches->probs};
    for (int i = 0; i < COUNT_OF(buffers); i++) tks_buffer_destroy(buffers[i]);
    for (int side = 0; side < SIDES; side++) free(caches->sides[side].rows);
    free(caches->table);
    free(caches->q);
}

static void *side_address(const cache_rotation *caches, int side, int64_t copy) {
    return (char *)tks_buffer_address(caches->memory) + caches->sides[side].offset +
           (size_t)first_row(caches, copy) * caches->sides[side].row_bytes;
}

/* A row, in the unit of a cache's strides. */
static int64_t row_stride(tks_type type, int64_t dim) {
    return type == TKS_Q8_0 ? (int64_t)blocks_bytes(type, dim) : dim;
}

void cache_make_head_major(tks_kv_cache *cache) {
    cache->keys_slot_stride = row_stride(cache->type, cache->key_dim);
    cache->keys_head_stride = cache->keys_slot_stride * cache->page_slots;
    cache->keys_page_stride = cache->keys_head_stride * cache->kv_heads;
    cache->values_slot_stride = row_stride(cache->type, cache->value_dim);
    cache->values_head_stride = cache->values_slot_stride * cache->page_slots;
    cache->values_page_stride = cache->values_head_stride * cache->kv_heads;
}

tks_kv_cache caches_describe(const cache_rotation *caches, int64_t copy) {
    const attention_shape *shape = &caches->shape;
    tks_kv_cache cache;
    tks_kv_cache_init(&cache, sizeof cache);
    cache.keys = side_address(caches, KEYS, copy);
    cache.values = side_address(caches, VALUES, copy);
    cache.pages = caches->pages, cache.page_slots = caches->page_slots;
    cache.kv_heads = shape->kv_heads, cache.type = shape->type;
    cache.key_dim = shape->dims[KEYS], cache.value_dim = shape->dims[VALUES];
    if (shape->is_head_major) cache_make_head_major(&cache);
    return cache;
}

int caches_distinct_row(const cache_rotation *caches, int64_t sequence, int64_t kv_head,
                        int64_t position) {
    const attention_shape *shape = &caches->shape;
    int64_t page = sequence, slot = shape->is_ring ? position % shape->capacity : position;
    if (caches->table) {
        page = caches->table[sequence * caches->table_width + slot / shape->page];
        slot %= shape->page;
    }
    const int64_t row = shape->is_head_major
                            ? (page * shape->kv_heads + kv_head) * caches->page_slots + slot
                            : (page * caches->page_slots + slot) * shape->kv_heads + kv_head;
    return (int)(row % caches->period % DISTINCT_KV_ROWS);
}
