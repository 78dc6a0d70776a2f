/* Writes a call's inputs into the image of its memory. All else stays poisoned. */
#include <string.h>

#include "check/attention/call.h"

static const sequence *sequence_of(const scene_call *call, const member *one) {
    return &call->all->sequences[one->sequence];
}

static void store_positions(const scene_call *call, int32_t index, span positions) {
    const scene *all = call->all;
    const roster *line = &call->line;
    const sequence *whole = sequence_of(call, &line->members[index]);
    for (int32_t position = positions.first; position < positions.end; position++) {
        const int64_t slot = roster_slot(line, index, position);
        for (int side = CACHE_KEYS; side <= CACHE_VALUES && slot >= 0; side++)
            for (int32_t head = 0; head < all->shape.kv_heads && scene_stores(all, side); head++)
                memcpy(rig_input(&call->stand, side, slot / line->page_slots,
                                 slot % line->page_slots, head),
                       scene_row(all, whole, side, position, head), all->row_bytes[side]);
    }
}

/* The stored positions that tks_kv_append is to write. */
static span appended(const scene_call *call, const member *one) {
    span positions = roster_stored(call->all, &call->line, one);
    const int32_t first = positions.end - (call->all->appends ? one->tokens : 0);
    if (first > positions.first) positions.first = first;
    return positions;
}

void call_expect_appended(const scene_call *call) {
    for (int32_t i = 0; i < call->line.batch; i++)
        store_positions(call, i, appended(call, &call->line.members[i]));
}

static void fill_cache(const scene_call *call) {
    bool is_stored[MAX_SEQUENCES] = {false};
    for (int32_t i = 0; i < call->line.batch; i++) {
        const member *one = &call->line.members[i];
        if (call->line.is_shared && is_stored[one->sequence]) continue;
        is_stored[one->sequence] = true;
        const span stored = roster_stored(call->all, &call->line, one);
        store_positions(call, i, (span){stored.first, appended(call, one).first});
    }
}

static void fill_new_tokens(const scene_call *call, int32_t index, int32_t *slots) {
    const scene *all = call->all;
    const member *one = &call->line.members[index];
    const span positions = appended(call, one);
    for (int32_t position = positions.first; position < positions.end; position++) {
        const int32_t row = one->first_row + position - positions.first;
        slots[row] = (int32_t)roster_slot(&call->line, index, position);
        for (int side = CACHE_KEYS; side <= CACHE_VALUES; side++)
            for (int32_t head = 0; head < all->shape.kv_heads && scene_stores(all, side); head++)
                storage_read(rig_input(&call->stand, NEW_KEYS + side, row, head, 0),
                             all->cache_type,
                             scene_row(all, sequence_of(call, one), side, position, head),
                             call->stand.operands[NEW_KEYS + side].width);
    }
}

static void fill_queries(const scene_call *call, const member *one, int32_t token) {
    const scene *all = call->all;
    const sequence *whole = sequence_of(call, one);
    const int32_t row = one->first_row + token - one->first_token;
    const span seen = scene_seen(all, whole, token);
    const size_t bytes = blocks_bytes(all->q_type, all->shape.key_dim);
    for (int32_t head = 0; head < all->heads; head++) {
        const int64_t query = (int64_t)token * all->heads + head;
        if (all->computes != STAGE_APPLY)
            memcpy(rig_input(&call->stand, QUERIES, row, head, 0),
                   (const char *)whole->queries + (size_t)query * bytes, bytes);
        else if (seen.end)
            memcpy((float *)rig_input(&call->stand, SCORES, row, head, 0) + seen.first,
                   (const float *)whole->queries + query * sequence_span(whole) + seen.first -
                       whole->first,
                   (size_t)(seen.end - seen.first) * sizeof(float));
    }
}

/* A length at either limit is now and then put beyond it, for the kernel to clamp. */
static int32_t stated_length(const scene_call *call, const member *one) {
    const roster *line = &call->line;
    const int32_t below[] = {0, -1, INT32_MIN};
    const int32_t above[] = {line->capacity, line->capacity + 1, INT32_MAX};
    if (one->length == 0) return RANDOM_CHOICE(call->stand.random, below);
    if (one->length < line->capacity || line->is_ring) return one->length;
    return RANDOM_CHOICE(call->stand.random, above);
}

/* An idle sequence at either end of the batch gets an offset outside the rows. */
static void fill_offsets(const scene_call *call, int32_t *offsets) {
    const roster *line = &call->line;
    offsets[0] = 0;
    for (int32_t i = 0; i < line->batch; i++) {
        offsets[i] = line->members[i].first_row;
        offsets[i + 1] = offsets[i] + line->members[i].rows;
    }
    if (line->batch < 2) return;
    if (!line->members[0].tokens) offsets[0] = -1;
    if (!line->members[line->batch - 1].tokens) offsets[line->batch] = line->rows + 1;
}

static void *input_or_null(const scene_call *call, int index) {
    return rig_has(&call->stand, index) ? rig_input(&call->stand, index, 0, 0, 0) : NULL;
}

void call_fill(void *opaque, int round) {
    scene_call *call = opaque;
    const roster *line = &call->line;
    if (round) roster_reverse(&call->line);
    int32_t *lengths = input_or_null(call, LENGTHS), *slots = input_or_null(call, NEW_SLOTS);
    fill_cache(call);
    for (int32_t i = 0; i < line->batch; i++) {
        const member *one = &line->members[i];
        if (lengths) lengths[i] = stated_length(call, one);
        if (slots) fill_new_tokens(call, i, slots);
        if (line->table_width)
            memcpy(rig_input(&call->stand, PAGE_TABLE, i, 0, 0),
                   line->tables + (int64_t)one->home * line->table_width,
                   (size_t)line->table_width * sizeof(int32_t));
        for (int32_t t = 0; t < one->tokens; t++) fill_queries(call, one, one->first_token + t);
    }
    if (line->is_ragged) fill_offsets(call, input_or_null(call, OFFSETS));
    if (call->all->sinks)
        memcpy(input_or_null(call, SINKS), call->all->sinks,
               (size_t)call->all->heads * sizeof(float));
}
