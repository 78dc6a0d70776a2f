/* Finds each tensor's bytes in a file, and checks that they lie inside it and apart.
 *
 * GGUF does not store a tensor's size. It follows from the type, so the room up to the next tensor
 * is the only evidence that the writer meant the same blocks by that type's number. */
#include <inttypes.h>
#include <stdlib.h>

#include "formats/gguf/model.h"

enum { DEFAULT_ALIGNMENT = 32 };

/* Some writers give Q2_0's number to blocks of this shape. */
enum { OTHER_Q2_0_WIDTH = 128, OTHER_Q2_0_BYTES = 34 };

/* No type comes near this, and it keeps a sum of elements from overflowing. */
enum { MAX_ELEMENTS_PER_BYTE = 64 };

#define BAD(shard, blamed, ...) TKS_GGUF_BAD(shard, "tensor", (blamed)->name, __VA_ARGS__)

static int64_t round_up(int64_t value, int64_t step) { return (value + step - 1) / step * step; }

static int64_t elements(const tks_gguf_tensor *tensor) {
    return tensor->shape[0] * tensor->shape[1] * tensor->shape[2] * tensor->shape[3];
}

/* An empty tensor shares its offset with the next one. */
static int compare_places(const void *left, const void *right) {
    const tks_gguf_tensor *a = *(tks_gguf_tensor *const *)left,
                          *b = *(tks_gguf_tensor *const *)right;
    if (a->offset != b->offset) return a->offset < b->offset ? -1 : 1;
    return (elements(a) > 0) - (elements(b) > 0);
}

/* Only the first shard carries the alignment key. The gguf package pads the others to it all the
 * same, and gguf-split pads them to the default. A shard's size tells which: where both fit it, the
 * data starts at the same byte. */
static bool is_padded_to(const tks_gguf_shard *shard, int64_t alignment) {
    int64_t end = 0;
    for (const tks_gguf_tensor *at = shard->tensors; at < shard->tensors + shard->tensor_count;
         at++) {
        if (at->offset % alignment) return false;
        if (at->offset + (int64_t)at->bytes > end) end = at->offset + (int64_t)at->bytes;
    }
    return round_up((int64_t)shard->header_bytes, alignment) + round_up(end, alignment) ==
           (int64_t)shard->size;
}

static tks_status find_data(tks_gguf_shard *shard, const tks_gguf_shard *first) {
    static const char key[] = "general.alignment";
    int64_t alignment = DEFAULT_ALIGNMENT;
    if (first && is_padded_to(shard, first->alignment)) alignment = first->alignment;
    TKS_TRY(tks_gguf_optional_integer(shard, key, 1, UINT32_MAX, &alignment));
    /* The specification asks for the one, and ggml for the other. */
    if (alignment % 8 && (alignment & (alignment - 1)))
        return TKS_GGUF_BAD(shard, "key", key,
                            "is %" PRId64 ", but must be a multiple of 8 or a power of two",
                            alignment);
    shard->alignment = alignment;
    shard->data_offset = round_up((int64_t)shard->header_bytes, alignment);
    return TKS_OK;
}

static bool is_other_q2_0(const tks_gguf_tensor *tensor, int64_t room, int64_t alignment) {
    const int64_t bytes = elements(tensor) / OTHER_Q2_0_WIDTH * OTHER_Q2_0_BYTES;
    return tensor->type == TKS_Q2_0 && tensor->shape[0] % OTHER_Q2_0_WIDTH == 0 && bytes <= room &&
           room <= round_up(bytes, alignment);
}

/* `next` is null for the tensor that lies last. */
static tks_status place(const tks_gguf_shard *shard, tks_gguf_tensor *tensor,
                        const tks_gguf_tensor *next) {
    if (tensor->offset % shard->alignment)
        return BAD(shard, tensor,
                   "has the offset %" PRId64 ", which is no multiple of the alignment, %" PRId64,
                   tensor->offset, shard->alignment);
    const int64_t start = shard->data_offset + tensor->offset, size = (int64_t)shard->size;
    const bool is_last = !next || shard->data_offset + next->offset > size;
    const int64_t room = is_last ? size - start : next->offset - tensor->offset;
    const bool is_known = tks_block_width(tensor->type) > 0;
    const int64_t needed =
        is_known ? (int64_t)tensor->bytes
                 : round_up(elements(tensor), MAX_ELEMENTS_PER_BYTE) / MAX_ELEMENTS_PER_BYTE;
    if (needed <= room) {
        if (!is_known) tensor->bytes = (size_t)room;
        tensor->offset = start;
        tensor->data = shard->bytes + start;
        return TKS_OK;
    }
    if (is_other_q2_0(tensor, room, shard->alignment))
        return BAD(shard, tensor,
                   "has 34-byte groups of 128 weights, but GGUF's Q2_0 has 18-byte blocks of 64");
    if (is_last)
        return BAD(shard, tensor, "runs to byte %" PRId64 ", but the file is cut short at %" PRId64,
                   start + needed, size);
    return BAD(shard, tensor, "needs %" PRId64 " bytes, but overlaps the next after %" PRId64,
               needed, room);
}

tks_status tks_gguf_place_tensors(tks_gguf_shard *shard, const tks_gguf_shard *first) {
    TKS_TRY(find_data(shard, first));
    const size_t count = (size_t)shard->tensor_count;
    tks_gguf_tensor **by_place = calloc(count + 1, sizeof(tks_gguf_tensor *));
    if (!by_place) return TKS_GGUF_NO_MEMORY(shard);
    for (size_t i = 0; i < count; i++) by_place[i] = &shard->tensors[i];
    qsort(by_place, count, sizeof(tks_gguf_tensor *), compare_places);
    tks_status status = TKS_OK;
    for (size_t i = 0; status == TKS_OK && i < count; i++)
        status = place(shard, by_place[i], by_place[i + 1]);
    free(by_place);
    return status;
}
