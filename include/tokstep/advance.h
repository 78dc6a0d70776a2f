/* A step's bookkeeping, on the device, so that a graph can be replayed token after token with no
 * word from the host. For a sequence that has `length` tokens and gets n more, new token t has:
 *
 *     position   = length + t                   for tks_rope
 *     slot       = where the cache keeps that   for tks_rope or tks_kv_append
 *     new_length = length + n                   for tks_attention
 *
 * The fields that tks_attention_args has too mean the same here. Layers with another kind of cache,
 * such as a ring, get their slots from a call of their own, ahead of the one that writes `lengths`.
 *
 * A negative length counts as 0, and lengths and positions stop at INT32_MAX. The slot is -1, to
 * which nothing is appended, if the position is past the capacity and that is no ring, if its page
 * is negative, or if the slot does not fit its type. That does not stop the length, so the host
 * can tell. A row of no sequence gets position 0 and slot -1.
 *
 * Pointers are to device memory and need only their element's alignment. Each output may be null,
 * and overlaps nothing, but `new_lengths` may be `lengths` itself. Every back end gives the same.
 */
#ifndef TOKSTEP_ADVANCE_H
#define TOKSTEP_ADVANCE_H

#include <tokstep/attention.h>

#define TKS_ADVANCE_MAX_ROWS (INT64_C(1) << 20)

typedef struct tks_advance_args {
    size_t size;
    const int32_t *lengths; /* [batch]: the tokens before this step */
    int32_t *new_lengths;   /* [batch] */
    int32_t *positions;     /* [rows] */
    void *slots;            /* [rows] */
    int64_t page_slots;     /* the cache's: 1 to TKS_MAX_ROWS; without `slots` also 0 */
    int64_t batch;          /* 0 to TKS_ATTENTION_MAX_BATCH; default 1 */

    int64_t tokens;               /* 0 to TKS_ATTENTION_MAX_TOKENS; default 1 */
    const int32_t *query_offsets; /* [batch + 1]; default null */
    /* Default TKS_DENSE: batch * tokens. With `query_offsets`, up to TKS_ADVANCE_MAX_ROWS. */
    int64_t rows;

    tks_type slots_type;       /* TKS_I32, the default, or TKS_I64 */
    int32_t ring;              /* 0, the default, or 1 */
    const int32_t *page_table; /* [batch, page_table_width]; default null, with a width of 0 */
    int64_t page_table_width;
    int64_t page_table_stride; /* default TKS_DENSE */
} tks_advance_args;

TKS_API void tks_advance_init(tks_advance_args *args, size_t size);

/* Checks all but the pointers, which may be null. */
TKS_API tks_status tks_advance_workspace(const tks_device *device, const tks_advance_args *args,
                                         size_t *bytes);

TKS_API tks_status tks_advance(const tks_exec *exec, const tks_advance_args *args);

#endif
