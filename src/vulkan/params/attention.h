/* For attention, and for what fills its cache. A stride of 32 bits counts elements, or the bytes of
 * a Q8_0 cache. */
#ifndef TKS_VULKAN_PARAMS_ATTENTION_H
#define TKS_VULKAN_PARAMS_ATTENTION_H

#include "common.h"

/* In place of a cache's type: the one in `options`, at any alignment. */
#define ANY_FLOATS 4U

#define FUSED 0U
#define SCORES 1U
#define APPLY 2U

/* A workgroup takes a tile of positions at a time: four for each `row_lanes` of its threads. */
#define THREAD_POSITIONS 4U
IN_BOTH uint32_t tile_positions(uint32_t threads, uint32_t row_lanes) {
    return threads / row_lanes * THREAD_POSITIONS;
}

/* What a query sees is cut into parts of whole tiles, from its first position on. The cut follows
 * from its own span and the KV heads alone, so the batch and the cache's capacity change no bit.
 * One sequence gets parts enough to fill a GPU, and none is so long that its sums lose accuracy. */
#define WANTED_WORKGROUPS 256U
#define MIN_WANTED_PARTS 16U
#define MAX_PART_TILES 32U

IN_BOTH uint32_t most_parts(uint32_t tiles, uint32_t kv_heads) {
    uint32_t parts = WANTED_WORKGROUPS / kv_heads;
    if (parts < MIN_WANTED_PARTS) parts = MIN_WANTED_PARTS;
    if (parts * MAX_PART_TILES < tiles) parts = ceil_div(tiles, MAX_PART_TILES);
    return parts < tiles ? parts : tiles;
}

IN_BOTH uint32_t part_tiles(uint32_t tiles, uint32_t kv_heads) {
    return tiles == 0U ? 1U : ceil_div(tiles, most_parts(tiles, kv_heads));
}

/* The workspace holds, for each query and each of most_parts: a vector that starts with the
 * greatest score and the sum of the weights, and then the weighted sum of the values. */
IN_BOTH uint32_t part_bytes(uint32_t value_dim) { return VECTOR_BYTES + 4U * value_dim; }

/* Fields of `options`, which a pipeline may have built in, and of `call`. */
#define KEY_OCTETS_FIELD 0, 7
#define VALUE_OCTETS_FIELD 7, 7
#define GROUP_FIELD 14, 11
#define Q_TYPE_FIELD 25, 2
#define CACHE_TYPE_FIELD 27, 2
#define HAS_SOFTCAP (1U << 29)
#define BATCH_FIELD 0, 17
#define TOKENS_FIELD 17, 5
#define IS_CAUSAL (1U << 22)
#define IS_RING (1U << 23)

/* A position that is not seen reads zeros from the workspace's header, this far before the
 * address in `parts`. */
#define ZEROS_BYTES 4096U

/* A stage has no page table. SCORES has its scores in place of the values, with the strides of a
 * row and of a head in those of a page and of a head. APPLY has the probabilities in place of
 * the queries. */
struct attention_params {
    uint64_t q, keys, values, lengths, query_offsets, page_table, parts;
    int32_t q_stride, q_head_stride, page_table_stride;
    int32_t keys_page_stride, keys_slot_stride, keys_head_stride;
    int32_t values_page_stride, values_slot_stride, values_head_stride;
    uint32_t pages, page_slots, capacity, window, rows, options, call;
    float scale, softcap;
};

#define FINISH_COLUMNS 32U /* of a workgroup */

struct finish_params {
    uint64_t parts, to, lse, sinks, lengths, query_offsets;
    int32_t to_stride, to_head_stride, lse_stride;
    uint32_t capacity, window, rows, call;
    uint32_t heads, kv_heads, dim, room, tile_shift, to_type, normalizes;
};

/* Fields of heads_params' `options`. */
#define FROM_TYPE_FIELD 0, 2
#define STORED_TYPE_FIELD 2, 2
#define NORM_TYPE_FIELD 4, 2
#define HEADS_SHIFT_FIELD 6, 4 /* teams for one token in a workgroup */
#define OCTETS_FIELD 10, 7     /* of a head */
#define PAIRS_FIELD 17, 9      /* that turn */
#define WIDE_POSITIONS (1U << 26)
#define WIDE_SLOTS (1U << 27)
#define IS_INTERLEAVED (1U << 28)
#define HAS_NORM (1U << 29)
#define HAS_CACHE (1U << 30)

struct heads_params {
    uint64_t from, to, cache, slots, positions, frequencies, weight;
    int32_t from_stride, from_head_stride, to_stride, to_head_stride;
    int32_t page_stride, slot_stride, head_stride;
    uint32_t pages, page_slots, tokens, heads, options, zero;
    float scale, epsilon, weight_offset;
};

struct advance_params {
    uint64_t lengths, new_lengths, positions, slots, query_offsets, page_table;
    int64_t page_table_stride;
    uint32_t batch, tokens, rows, page_slots, capacity, is_ring, has_wide_slots, clears;
};

#endif
