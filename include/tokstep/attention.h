/* Attention of a few new tokens per sequence over a cache that already holds them.
 *
 * Query head h uses KV head h / (heads / kv_heads). Over the positions i that a query sees:
 *
 *     score[i] = scale * dot(q, key[i]), then softcap * tanh(score[i] / softcap)
 *     lse      = log(sum of exp(score[i]) + exp(sink))
 *     out      = sum of exp(score[i] - lse) * value[i]
 *
 * A sequence's n queries are its last n tokens, so query t is at position length - n + t. It sees
 * that position and the earlier ones, or with a window the last `window` of those. One that sees
 * nothing gets an `out` of 0, and an `lse` of -inf, or its sink.
 *
 * Slots that none of a sequence's queries sees are not read, and may hold anything. NaN in a query
 * or in a key that it sees makes its results NaN; in a value, that element of `out`. An infinity,
 * or a value or score above 1e30, may do the same. Either may also reach the `out` of the
 * sequence's other new tokens, but never another sequence or KV head.
 *
 * On one back end and instruction set, a query's results have the same bits whatever the other
 * sequences, the other new tokens of its own, the cache's capacity, pages or ring, any address or
 * stride, or the thread count.
 *
 * Error against exact arithmetic on the stored keys and values, where A is the greatest
 * |scale| * sum of |q[j] * key[i][j]| that the query sees, and r = max(1, A / 8):
 *
 *     lse   1e-5 * max(r, |lse|)
 *     out   1e-5 * r * sum of p[i] * |value[i]|, before it is rounded to its type. Each probability
 *           p[i] counts as at least 1e-6 of the largest.
 *
 * In A, a subnormal f16 key counts as 2^-14.
 *
 * Pointers are to device memory and need only their element's alignment. Outputs overlap nothing.
 */
#ifndef TOKSTEP_ATTENTION_H
#define TOKSTEP_ATTENTION_H

#include <tokstep/kv_cache.h>

#define TKS_ATTENTION_MAX_BATCH 65536
#define TKS_ATTENTION_MAX_TOKENS 16

/* The most positions that a query can see: the capacity, or the window if that is less. */
#define TKS_ATTENTION_MAX_SPAN (INT64_C(1) << 20)

/* The default of `scale`, which stands for 1 / sqrt(key_dim). */
#define TKS_ATTENTION_DEFAULT_SCALE (-3.40282347e38f)

typedef struct tks_attention_args {
    size_t size;
    const tks_kv_cache *cache;
    const void *q; /* [rows, heads, key_dim] */
    void *out;     /* [rows, heads, value_dim] */
    int64_t heads; /* a multiple of kv_heads, up to TKS_MAX_HEADS */
    int64_t batch; /* sequences: 0 to TKS_ATTENTION_MAX_BATCH; default 1 */

    tks_type q_type;   /* a float type; default TKS_F32 */
    tks_type out_type; /* likewise */
    float *lse;        /* [rows, heads]; default null */

    /* [batch]: all tokens so far, the new ones included. Each is clamped to from 0 to the capacity,
     * which only a ring's may pass. Default null: the capacity. */
    const int32_t *lengths;

    /* Each sequence's queries, or with `query_offsets` the most that one may have:
     * 0 to TKS_ATTENTION_MAX_TOKENS; default 1. */
    int64_t tokens;
    /* [batch + 1]. Sequence b has the rows from query_offsets[b] up to query_offsets[b + 1]. If
     * those are not 0 to `tokens` of the `rows`, it has none. A row of no sequence is not written,
     * and no row may belong to two. Default null: the rows from b * tokens. */
    const int32_t *query_offsets;
    /* Default TKS_DENSE: batch * tokens. With `query_offsets`, any number up to TKS_MAX_ROWS. */
    int64_t rows;

    int64_t window; /* positions seen, a query's own included; default 0, for all */
    /* 1, the default, or 0: every query stands at the sequence's last position, as is right for a
     * part of the context that ends before the new tokens. */
    int32_t causal;
    float scale;   /* finite; default TKS_ATTENTION_DEFAULT_SCALE */
    float softcap; /* 1e-30 to 1e30; default 0, for none */

    /* 1: a position is kept at its remainder by the capacity. That needs a window, and a capacity
     * of at least window + tokens - 1. Default 0. */
    int32_t ring;
    /* [batch, page_table_width]: each sequence's pages in order, so that its capacity is
     * page_table_width * page_slots, up to TKS_MAX_ROWS. No query sees the positions on a page that
     * the cache does not have, such as -1. Default null, with a width of 0: sequence b has page b,
     * and its capacity is page_slots. */
    const int32_t *page_table;
    int64_t page_table_width;

    const float *sinks; /* [heads]: logits that have no value; -inf for none. Default null. */

    /* From row to row, and from head to head. Default TKS_DENSE, which for a row of `q` or `out` is
     * `heads` times the head's stride. */
    int64_t q_stride;
    int64_t q_head_stride;
    int64_t out_stride;
    int64_t out_head_stride;
    int64_t lse_stride;
    int64_t page_table_stride;
} tks_attention_args;

TKS_API void tks_attention_init(tks_attention_args *args, size_t size);

/* Checks all but the pointers to device memory, which may be null. The size covers any lengths,
 * types and options, and every call with no greater batch, tokens, heads, heads per KV head, head
 * sizes and span. With no rows it is 0. */
TKS_API tks_status tks_attention_workspace(const tks_device *device, const tks_attention_args *args,
                                           size_t *bytes);

TKS_API tks_status tks_attention(const tks_exec *exec, const tks_attention_args *args);

#define TKS_ATTENTION_MAX_PARTS 1024

/* Joins the results that the same queries got over separate parts of a context. A row is one head
 * of one token. Give the sinks to one part only.
 *
 *     lse = log(sum of exp(lses[part]))
 *     out = sum of exp(lses[part] - lse) * outs[part]
 *
 * A part whose log-sum-exp is -inf changes no bit, whatever its `outs` hold. If all are, `out` is 0
 * and `lse` is -inf. One that is NaN or +inf makes the row's results NaN.
 *
 * Error: 1e-5 * max(1, |lse|) for `lse`. For `out`, before it is rounded, 1e-5 of the sum of the
 * terms' magnitudes, where a part's weight counts as at least 1e-12. */
typedef struct tks_attention_merge_args {
    size_t size;
    const void *outs;  /* [parts, rows, dim] */
    const float *lses; /* [parts, rows] */
    void *out;         /* [rows, dim] */
    int64_t parts;     /* 1 to TKS_ATTENTION_MAX_PARTS */
    int64_t dim;       /* 1 to TKS_MAX_HEAD_DIM */
    int64_t rows;      /* 0 to TKS_MAX_ROWS; default 1 */

    tks_type outs_type; /* a float type; default TKS_F32 */
    tks_type out_type;  /* likewise */
    float *lse;         /* [rows]; default null */

    /* From part to part, and from row to row. Default TKS_DENSE. */
    int64_t outs_part_stride;
    int64_t outs_stride;
    int64_t lses_part_stride;
    int64_t lses_stride;
    int64_t out_stride;
    int64_t lse_stride;
} tks_attention_merge_args;

TKS_API void tks_attention_merge_init(tks_attention_merge_args *args, size_t size);

/* Checks all but the pointers, which may be null. */
TKS_API tks_status tks_attention_merge_workspace(const tks_device *device,
                                                 const tks_attention_merge_args *args,
                                                 size_t *bytes);

TKS_API tks_status tks_attention_merge(const tks_exec *exec, const tks_attention_merge_args *args);

#endif
