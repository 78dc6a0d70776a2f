/* The checked form in which every back end gets attention and its stages, and who sees what. */
#ifndef TKS_CORE_ATTENTION_H
#define TKS_CORE_ATTENTION_H

#include <tokstep/attention_stages.h>

#include "core/types.h"

/* A cache's keys, or its values. Strides are in bytes. */
typedef struct tks_kv_side {
    char *data;
    int64_t page_bytes, slot_bytes, head_bytes;
    int32_t dim, row_bytes;
} tks_kv_side;

typedef struct tks_kv {
    tks_kv_side keys, values;
    int32_t pages, page_slots, kv_heads;
    tks_type type;
} tks_kv;

/* Floats of the shape [rows, heads, any]. Strides are in elements. */
typedef struct tks_heads {
    void *data;
    int64_t stride, head_stride;
    tks_type type;
} tks_heads;

/* What a stage does not use is null, or 0. */
typedef struct tks_attention_job {
    tks_kv cache;
    tks_heads q, out, lse;
    tks_heads scores; /* written by the first stage; the last reads its probabilities here */
    const int32_t *lengths, *query_offsets, *page_table;
    const float *sinks;
    int64_t page_table_stride;
    int32_t batch, tokens, rows, heads;
    int32_t group;    /* query heads per KV head */
    int32_t capacity; /* of a sequence */
    int32_t window;   /* INT32_MAX for none */
    float scale, softcap;
    bool is_paged, is_ring, is_causal;
} tks_attention_job;

typedef struct tks_append_job {
    tks_kv cache;
    tks_heads keys, values; /* the latter's data may be null */
    const void *slots;
    tks_type slots_type;
    int32_t tokens;
} tks_append_job;

typedef struct tks_sequence {
    int32_t length, first_row, tokens;
} tks_sequence;

/* The positions from `first` up to `end`. */
typedef struct tks_span {
    int32_t first, end;
} tks_span;

/* What `lengths` and `query_offsets` say of a sequence, if the job has them. */
typedef struct tks_stated {
    int32_t length, first_row, end_row;
} tks_stated;

/* How many rows two query offsets give a sequence. */
TKS_EVERYWHERE int32_t tks_rows_between(int32_t first, int32_t end, int32_t rows, int32_t most) {
    return first >= 0 && first <= end && end <= rows && end - first <= most ? end - first : 0;
}

TKS_EVERYWHERE tks_sequence tks_sequence_from(const tks_attention_job *job, int32_t index,
                                              tks_stated stated) {
    tks_sequence sequence = {job->capacity, index * job->tokens, job->tokens};
    if (job->lengths && (job->is_ring || stated.length < job->capacity))
        sequence.length = stated.length < 0 ? 0 : stated.length;
    if (job->query_offsets) {
        sequence.first_row = stated.first_row;
        sequence.tokens =
            tks_rows_between(stated.first_row, stated.end_row, job->rows, job->tokens);
    }
    return sequence;
}

TKS_EVERYWHERE tks_sequence tks_sequence_of(const tks_attention_job *job, int32_t index) {
    tks_stated stated = {job->lengths ? job->lengths[index] : 0, 0, 0};
    if (job->query_offsets)
        stated.first_row = job->query_offsets[index],
        stated.end_row = job->query_offsets[index + 1];
    return tks_sequence_from(job, index, stated);
}

TKS_EVERYWHERE tks_span tks_seen_by(const tks_attention_job *job, tks_sequence sequence,
                                    int32_t token) {
    const int32_t later = job->is_causal ? sequence.tokens - 1 - token : 0;
    const int32_t end = sequence.length > later ? sequence.length - later : 0;
    const tks_span seen = {end > job->window ? end - job->window : 0, end};
    return seen;
}

/* All that a sequence's queries see between them. */
TKS_EVERYWHERE tks_span tks_seen_by_any(const tks_attention_job *job, tks_sequence sequence) {
    tks_span seen = {0, 0};
    if (sequence.tokens > 0)
        seen.first = tks_seen_by(job, sequence, 0).first, seen.end = sequence.length;
    return seen;
}

/* The most positions that one query can see. */
static inline int32_t tks_longest_span(const tks_attention_job *job) {
    return job->window < job->capacity ? job->window : job->capacity;
}

typedef struct tks_kv_place {
    int32_t page; /* -1 if the cache has none for it */
    int32_t slot;
} tks_kv_place;

/* Where a position below the sequence's length is kept. */
static inline tks_kv_place tks_place_of(const tks_attention_job *job, int32_t sequence,
                                        int32_t position) {
    tks_kv_place place = {sequence, job->is_ring ? position % job->capacity : position};
    if (!job->is_paged) return place;
    const int32_t page =
        job->page_table[sequence * job->page_table_stride + place.slot / job->cache.page_slots];
    place.page = page >= 0 && page < job->cache.pages ? page : -1;
    place.slot %= job->cache.page_slots;
    return place;
}

TKS_EVERYWHERE tks_kv_place tks_place_of_slot(const tks_kv *cache, int64_t slot) {
    const int64_t page_slots = cache->page_slots;
    tks_kv_place place = {-1, 0};
    if (slot >= 0 && slot < cache->pages * page_slots)
        place.page = (int32_t)(slot / page_slots), place.slot = (int32_t)(slot % page_slots);
    return place;
}

/* Where a token's keys and values go. */
TKS_EVERYWHERE tks_kv_place tks_place_to_append(const tks_append_job *job, int64_t token) {
    return tks_place_of_slot(&job->cache, tks_load_id(job->slots, job->slots_type, token));
}

TKS_EVERYWHERE char *tks_kv_row(const tks_kv_side *side, tks_kv_place place, int32_t kv_head) {
    return side->data + place.page * side->page_bytes + place.slot * side->slot_bytes +
           kv_head * side->head_bytes;
}

/* The index of a head's first element. */
TKS_EVERYWHERE int64_t tks_head_start(const tks_heads *array, int64_t row, int32_t head) {
    return row * array->stride + head * array->head_stride;
}

/* For the host, from which nvcc would not let it call the above. */
static inline void *tks_head_address(const tks_heads *array, int64_t row, int32_t head) {
    return tks_element(array->data, array->type, row * array->stride + head * array->head_stride);
}

#endif
