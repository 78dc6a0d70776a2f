/* The refusals of sampling, the scores and the merge of shards. */
#include "refusals.h"

enum { BIASES = 2, CAPACITY = 3 };

static void *output(int index) { return memory + 512 + 64 * index; }

static tks_sample_args good_sample(void) {
    tks_sample_args args = sample_args(memory, TKS_F32, ROWS, WIDTH);
    args.tokens = output(0);
    args.history = output(1);
    args.history_lengths = output(2);
    args.offsets = output(3);
    args.history_capacity = CAPACITY;
    args.append_history = args.advance_offsets = 1;
    args.bias_tokens = (const int32_t *)memory;
    args.bias_values = (const float *)memory;
    args.bias_count = BIASES;
    return args;
}

static tks_logprobs_args good_logprobs(void) {
    tks_logprobs_args args = logprobs_args(memory, TKS_F32, ROWS, WIDTH);
    args.targets = memory;
    args.logprobs = output(0);
    return args;
}

static tks_compare_args good_compare(void) {
    tks_compare_args args = compare_args(memory, memory, TKS_F32, ROWS, WIDTH);
    args.kl = output(0);
    return args;
}

static tks_topk_merge_args good_topk_merge(void) {
    tks_topk_merge_args args = topk_merge_args(2, ROWS, K);
    args.shard_values = args.shard_max = args.shard_sum = (const float *)memory;
    args.shard_indices = (const int32_t *)memory;
    args.indices = output(0);
    args.probs = output(1);
    return args;
}

/* The message gives the field's name and then its value, which may be spelled in another way. */
#define BAD_VALUE(name, field, value) BAD_SHAPE(name, args.field = (value), #field " is ")
#define MISSING(name, field) INVALID(name, args.field = NULL, #field " is null")
#define MISALIGNED(name, field) INVALID(name, args.field = odd_address(), #field " is 0x")

static void sample_values(void) {
    BAD_CALLS(sample);
    BAD_VALUE(sample, type, TKS_I32);
    BAD_VALUE(sample, rows, -1);
    BAD_VALUE(sample, vocab, 0);
    BAD_VALUE(sample, vocab, TKS_MAX_VOCAB + 1);
    BAD_SHAPE(sample, args.temperature = -1, "temperature is -1, but must be 0 (greedy), or from");
    BAD_VALUE(sample, temperature, 1e-39f);
    BAD_VALUE(sample, temperature, 2e30f);
    BAD_VALUE(sample, temperature, NAN);
    BAD_SHAPE(sample, args.top_k = -1, "top_k is -1, but must be 0 (off) or more");
    BAD_SHAPE(sample, args.top_p = 1.5f, "top_p is 1.5, but must be from 0 to 1");
    BAD_VALUE(sample, top_p, -0.1f);
    BAD_VALUE(sample, top_p, NAN);
    BAD_VALUE(sample, min_p, 1.5f);
    BAD_VALUE(sample, min_p, NAN);
    BAD_VALUE(sample, temperature_last, 2);
    BAD_VALUE(sample, filtered_logprobs, -1);
    BAD_VALUE(sample, advance_offsets, 2);
    BAD_VALUE(sample, append_history, 2);
    BAD_VALUE(sample, bias_count, -1);
    BAD_VALUE(sample, bias_count, TKS_SAMPLE_MAX_BIASES + 1);
    BAD_VALUE(sample, history_capacity, 0); /* with nowhere to append */
    BAD_VALUE(sample, history_capacity, TKS_SAMPLE_MAX_HISTORY + 1);
    BAD_VALUE(sample, history_type, TKS_F32);
    BAD_VALUE(sample, repetition_penalty, 0);
    BAD_VALUE(sample, repetition_penalty, INFINITY);
    BAD_VALUE(sample, frequency_penalty, -INFINITY);
    BAD_VALUE(sample, presence_penalty, NAN);
    BAD_VALUE(sample, logits_stride, INT64_MAX);
    BAD_VALUE(sample, mask_stride, INT64_MAX);
    BAD_VALUE(sample, bias_stride, -INT64_MAX);
    BAD_VALUE(sample, history_stride, INT64_MAX);
    BAD_SHAPE(sample, args.history_stride = 1 - CAPACITY, "history_stride is -2, but to append");
}

static void sample_pointers(void) {
    MISSING(sample, logits);
    MISSING(sample, tokens);
    MISSING(sample, bias_tokens);
    MISSING(sample, bias_values);
    MISSING(sample, history);
    MISSING(sample, history_lengths);
    MISSING(sample, offsets);
    MISALIGNED(sample, logits);
    MISALIGNED(sample, tokens);
    MISALIGNED(sample, logprobs);
    MISALIGNED(sample, temperatures);
    MISALIGNED(sample, top_ks);
    MISALIGNED(sample, top_ps);
    MISALIGNED(sample, min_ps);
    MISALIGNED(sample, seeds);
    MISALIGNED(sample, offsets);
    MISALIGNED(sample, mask);
    MISALIGNED(sample, bias_tokens);
    MISALIGNED(sample, bias_values);
    MISALIGNED(sample, history);
    MISALIGNED(sample, history_lengths);
    MISALIGNED(sample, prompt_lengths);
    MISALIGNED(sample, repetition_penalties);
    MISALIGNED(sample, frequency_penalties);
    MISALIGNED(sample, presence_penalties);
    INVALID(sample, (args.history = memory + 4, args.history_type = TKS_I64), "aligned to 8 bytes");
}

/* Unchanged, the call succeeds and writes. With no rows it needs nothing, and writes nothing. */
#define GOOD_CALLS(name)                                                                           \
    do {                                                                                           \
        tks_##name##_args good = good_##name();                                                    \
        RUN(name, &good);                                                                          \
        EXPECT(!is_untouched());                                                                   \
        restore_memory();                                                                          \
        good.rows = 0;                                                                             \
        tks_exec bare = on.exec;                                                                   \
        bare.workspace_bytes = 0;                                                                  \
        EXPECT(tks_##name(&bare, &good) == TKS_OK && is_untouched());                              \
    } while (0)

/* The longest row is refused before it is read. */
#define SHORT_WORKSPACE(name)                                                                      \
    do {                                                                                           \
        tks_##name##_args wide = good_##name();                                                    \
        wide.vocab = TKS_MAX_VOCAB;                                                                \
        size_t needed;                                                                             \
        must(tks_##name##_workspace(on.device, &wide, &needed));                                   \
        if (needed > 0)                                                                            \
            REFUSES(name, (args = wide, exec.workspace_bytes = needed - 1),                        \
                    TKS_WORKSPACE_TOO_SMALL, "this call needs");                                   \
    } while (0)

static void logprobs_refusals(void) {
    GOOD_CALLS(logprobs);
    SHORT_WORKSPACE(logprobs);
    BAD_CALLS(logprobs);
    BAD_VALUE(logprobs, type, TKS_I64);
    BAD_VALUE(logprobs, targets_type, TKS_F32);
    BAD_VALUE(logprobs, rows, -1);
    BAD_VALUE(logprobs, vocab, 0);
    BAD_VALUE(logprobs, temperature, 0);
    BAD_VALUE(logprobs, reserved, 1);
    BAD_VALUE(logprobs, logits_stride, INT64_MAX);
    MISSING(logprobs, logits);
    MISSING(logprobs, targets);
    MISALIGNED(logprobs, logits);
    MISALIGNED(logprobs, targets);
    MISALIGNED(logprobs, logprobs);
    MISALIGNED(logprobs, ranks);
    MISALIGNED(logprobs, entropies);
    MISALIGNED(logprobs, temperatures);
}

static void compare_refusals(void) {
    GOOD_CALLS(compare);
    SHORT_WORKSPACE(compare);
    BAD_CALLS(compare);
    BAD_VALUE(compare, base_type, 2);
    BAD_VALUE(compare, other_type, TKS_I32);
    BAD_VALUE(compare, rows, TKS_MAX_ROWS + 1);
    BAD_VALUE(compare, vocab, TKS_MAX_VOCAB + 1);
    BAD_VALUE(compare, base_stride, INT64_MAX);
    BAD_VALUE(compare, other_stride, -INT64_MAX);
    MISSING(compare, base);
    MISSING(compare, other);
    MISALIGNED(compare, base);
    MISALIGNED(compare, other);
    MISALIGNED(compare, kl);
}

static void merge_refusals(void) {
    GOOD_CALLS(topk_merge);
    BAD_CALLS(topk_merge);
    BAD_VALUE(topk_merge, shards, 0);
    BAD_VALUE(topk_merge, shards, TKS_TOPK_MAX_SHARDS + 1);
    BAD_VALUE(topk_merge, rows, -1);
    BAD_VALUE(topk_merge, k, 0);
    BAD_VALUE(topk_merge, k, TKS_TOPK_MAX_K + 1);
    BAD_VALUE(topk_merge, shard_vocab, -1);
    BAD_VALUE(topk_merge, shard_vocab, INT32_MAX);
    BAD_VALUE(topk_merge, temperature, 0);
    BAD_VALUE(topk_merge, log, 2);
    BAD_VALUE(topk_merge, renormalize, 2);
    BAD_VALUE(topk_merge, reserved, 1);
    BAD_VALUE(topk_merge, list_stride, INT64_MAX);
    BAD_VALUE(topk_merge, total_stride, INT64_MAX);
    MISSING(topk_merge, shard_values);
    MISSING(topk_merge, shard_indices);
    MISSING(topk_merge, shard_max);
    MISSING(topk_merge, shard_sum);
    MISSING(topk_merge, indices);
    MISALIGNED(topk_merge, shard_values);
    MISALIGNED(topk_merge, shard_indices);
    MISALIGNED(topk_merge, shard_max);
    MISALIGNED(topk_merge, shard_sum);
    MISALIGNED(topk_merge, shard_starts);
    MISALIGNED(topk_merge, temperatures);
    MISALIGNED(topk_merge, indices);
    MISALIGNED(topk_merge, probs);
    MISALIGNED(topk_merge, lse);
    MISALIGNED(topk_merge, values);
    MISALIGNED(topk_merge, row_max);
    MISALIGNED(topk_merge, row_sum);
}

void sampling_refusals(void) {
    GOOD_CALLS(sample);
    SHORT_WORKSPACE(sample);
    sample_values();
    sample_pointers();
    if (HAS(logprobs)) logprobs_refusals();
    if (HAS(compare)) compare_refusals();
    if (HAS(topk_merge)) merge_refusals();
}
