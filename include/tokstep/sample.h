/* Draws the next token of each row: bias, penalties, mask, temperature, top-k, top-p and min-p, in
 * that order, in one call. The logits are not modified. docs/sampling.md has examples.
 *
 * Adjustments, in f32, with the same bits on every back end:
 *   bias        x + value
 *   repetition  x < 0 ? x * penalty : x / penalty, once for a token anywhere in the history
 *   frequency   x - fmaf(count, frequency, presence), for a token that occurs count > 0 times in
 *   + presence  the history after the prompt
 *   mask        -inf
 *
 * Filters keep a prefix of the tokens in rank order: larger first, ties to the lower index.
 *   top-k  exactly k tokens
 *   top-p  the shortest prefix, of one token at least, whose share of what top-k kept reaches p
 *   min-p  the tokens at least min_p times as likely as the best
 * None has a cap on how many tokens it keeps. Temperature 0 takes the best token.
 *
 * The draw. Philox4x32-10 with the key (seed) and the counter (offset, stream), low words first,
 * gives words w0 to w3; u = (w1 * 2^32 + w0) / 2^64. The kept tokens share [0, 1) in proportion to
 * their probabilities, and the one that holds u is drawn. They lie in rank order, or in index order
 * if no filter is on.
 *
 * A row is not valid if its logits hold NaN or +inf (even under the mask), if an adjustment makes
 * an allowed one so, if every token is masked or -inf, or if a per-row value is outside the limits
 * of its scalar. It gets token 0 and log-probability NaN. Other rows are unaffected.
 *
 * On one back end and instruction set, a row's results have the same bits whatever the batch, the
 * row's address or stride, the thread count, or whether a setting is a scalar or per row. Only the
 * stream differs: with `seed` it follows the row's place, and with `seeds` it is 0.
 *
 * Error against exact arithmetic: 1e-6 in p and in u, so back ends draw the same token unless one
 * of those lies that close to a boundary; 1e-5 * max(1, |value|) for log-probabilities. A token
 * under 1e-12 times as likely as the best may never be drawn, and one at -inf never is. A logit
 * more than FLT_MAX below its row's maximum counts as -inf.
 */
#ifndef TOKSTEP_SAMPLE_H
#define TOKSTEP_SAMPLE_H

#include <tokstep/device.h>

#define TKS_SAMPLE_MAX_BIASES (INT64_C(1) << 22)
#define TKS_SAMPLE_MAX_HISTORY (INT64_C(1) << 22)

/* Pointers are to device memory and need only their element's alignment. What is written overlaps
 * nothing. Unless stated, a pointer's default is null and a number's is 0. */
typedef struct tks_sample_args {
    size_t size;
    const void *logits; /* [rows, vocab] */
    int64_t rows;       /* 0 to TKS_MAX_ROWS; default 1 */
    int64_t vocab;      /* 1 to TKS_MAX_VOCAB */
    tks_type type;      /* of the logits; default TKS_F32 */
    float temperature;  /* 0, or TKS_MIN_TEMPERATURE to TKS_MAX_TEMPERATURE; default 1 */
    uint64_t seed;
    int32_t *tokens; /* [rows] */

    /* [rows]: the token's log-probability under the raw logits: at temperature 1, before any
     * adjustment or filter. */
    float *logprobs;
    uint8_t *valid;        /* [rows]: 1 or 0 */
    int64_t logits_stride; /* from row to row; default TKS_DENSE */
    uint64_t offset;       /* use another for every step */
    uint64_t first_stream; /* with `seed`, row i has stream first_stream + i; with `seeds`, 0 */
    int64_t top_k;         /* 0 or more; 0, and vocab or more, turn it off */
    float top_p;           /* 0 to 1; default 1, which turns it off */
    float min_p;           /* 0 to 1; 0 turns it off */
    /* 1: llama.cpp's order. The filters see temperature 1, and only the draw sees the row's. */
    int32_t temperature_last;
    /* 1: `logprobs` are under the distribution that was drawn from: 0 at temperature 0. */
    int32_t filtered_logprobs;

    /* Each is [rows], in place of its scalar. */
    const float *temperatures;
    const int32_t *top_ks;
    const float *top_ps;
    const float *min_ps;
    const uint64_t *seeds;
    uint64_t *offsets; /* written only with `advance_offsets` */

    /* [rows, ceil(vocab / 32)], as in xgrammar: bit t % 32 of word t / 32 allows token t. */
    const uint32_t *mask;
    int64_t mask_stride; /* default TKS_DENSE */

    /* Both [rows, bias_count]. A token outside [0, vocab) is padding. If a row lists a token more
     * than once, its last entry counts. */
    const int32_t *bias_tokens;
    const float *bias_values;
    int64_t bias_count;  /* 0 to TKS_SAMPLE_MAX_BIASES */
    int64_t bias_stride; /* of both; default TKS_DENSE */

    /* [rows, history_capacity]: a ring, with the token of position p at p % history_capacity. So
     * penalties see the latest history_capacity tokens. One outside [0, vocab) is padding. */
    void *history;
    int64_t history_capacity; /* 0, which turns the penalties off, to TKS_SAMPLE_MAX_HISTORY */
    int64_t history_stride;   /* default TKS_DENSE */
    /* [rows], each 0 to INT32_MAX - 1: the tokens so far. Null stands for history_capacity. */
    int32_t *history_lengths;
    /* [rows], each 0 or more: the positions that only the repetition penalty sees. */
    const int32_t *prompt_lengths;
    tks_type history_type;    /* TKS_I32, the default, or TKS_I64 */
    float repetition_penalty; /* finite and above 0; default 1 */
    float frequency_penalty;  /* finite */
    float presence_penalty;   /* finite */
    /* Each is [rows], in place of its scalar. */
    const float *repetition_penalties;
    const float *frequency_penalties;
    const float *presence_penalties;

    /* With these, a graph draws afresh on every replay. */
    int32_t advance_offsets; /* 1: adds 1 to every row's entry in `offsets` */
    int32_t append_history;  /* 1: a valid row's token joins `history` and `history_lengths` */
} tks_sample_args;

TKS_API void tks_sample_init(tks_sample_args *args, size_t size);

/* Checks all but the pointers, which may be null. The size follows from rows, vocab, bias_count and
 * history_capacity alone. On CUDA, a capacity of many thousands adds 12 bytes a slot, up to vocab
 * slots, for each of 16 blocks a row and at most one a multiprocessor. Vulkan takes
 * about 4.5 bytes a logit, up to 64 MiB. */
TKS_API tks_status tks_sample_workspace(const tks_device *device, const tks_sample_args *args,
                                        size_t *bytes);

TKS_API tks_status tks_sample(const tks_exec *exec, const tks_sample_args *args);

#endif
