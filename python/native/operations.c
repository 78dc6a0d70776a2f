/* The tables of the operations on logits, and the list of all. */
#include "tables.h"

#define WORDS (BIT(INT64) | BIT(UINT64))

#define ARGS tks_softmax_args
ADAPT(softmax)
static const parameter softmax_parameters[] = {
    {ARRAY("x", INPUT, "*v", ANY_FLOAT, input), .type = AT(type), .stride = AT(input_stride),
     .may_be_result = true},
    {FLOATS(temperature, temperatures)},
    {FLAG(log)},
    {ARRAY("lengths", SETTING, "*", BIT(INT32), lengths), .is_optional = true},
    {ARRAY("out", RESULT, "*v", 0, output), .stride = AT(output_stride)},
};
OPERATION(softmax, softmax, .rows = AT(rows), .sizes = {{'v', AT(width)}});
#undef ARGS

#define ARGS tks_topk_args
ADAPT(topk)
static const parameter topk_parameters[] = {
    {LOGITS_INPUT},
    {NUMBER("k", AS_INTEGER, k)},
    {FLOATS(temperature, temperatures)},
    {FLAG(log)},
    {FLAG(renormalize)},
    {OUT("probs", "*k", FLOAT32, probs)},
    {OUT("indices", "*k", INT32, indices)},
    {OUT("lse", "*", FLOAT32, lse)},
};
OPERATION(topk, topk, .rows = AT(rows), .sizes = {{'v', AT(vocab)}, {'k', AT(k)}});

static const parameter topk_shard_parameters[] = {
    {LOGITS_INPUT},
    {NUMBER("k", AS_INTEGER, k)},
    {FLOATS(temperature, temperatures)},
    {OUT("values", "*k", FLOAT32, values)},
    {OUT("indices", "*k", INT32, indices)},
    {OUT("row_max", "*", FLOAT32, row_max)},
    {OUT("row_sum", "*", FLOAT32, row_sum)},
};
OPERATION(topk_shard, topk, .rows = AT(rows), .sizes = {{'v', AT(vocab)}, {'k', AT(k)}});
#undef ARGS

#define ARGS tks_topk_merge_args
ADAPT(topk_merge)
static const parameter topk_merge_parameters[] = {
    {ARRAY("values", INPUT, "s*k", BIT(FLOAT32), shard_values), .outer_stride = AT(list_stride)},
    {ARRAY("indices", INPUT, "s*k", BIT(INT32), shard_indices), .shares_strides = true},
    {ARRAY("row_max", INPUT, "s*", BIT(FLOAT32), shard_max), .outer_stride = AT(total_stride)},
    {ARRAY("row_sum", INPUT, "s*", BIT(FLOAT32), shard_sum), .shares_strides = true},
    {ARRAY("starts", SETTING, "s", BIT(INT32), shard_starts), .scalar = AT(shard_vocab),
     .scalar_type = AS_INTEGER},
    {FLOATS(temperature, temperatures)},
    {FLAG(log)},
    {FLAG(renormalize)},
    {OUT("probs", "*k", FLOAT32, probs)},
    {OUT("indices", "*k", INT32, indices)},
    {OUT("lse", "*", FLOAT32, lse)},
};
OPERATION(topk_merge, topk_merge, .rows = AT(rows), .sizes = {{'s', AT(shards)}, {'k', AT(k)}});
#undef ARGS

#define ARGS tks_sample_args
ADAPT(sample)
static const parameter sample_parameters[] = {
    {LOGITS_INPUT},
    {NUMBER("advance", AS_FLAG, advance_offsets)},
    {NUMBER("append", AS_FLAG, append_history)},
    {PER_ROW(seed, AS_SEED, WORDS, seeds)},
    {PER_ROW(offset, AS_COUNTER, WORDS, offsets), .written_if = AT(advance_offsets)},
    {FLOATS(temperature, temperatures)},
    {PER_ROW(top_k, AS_INTEGER, BIT(INT32), top_ks)},
    {FLOATS(top_p, top_ps)},
    {FLOATS(min_p, min_ps)},
    {ARRAY("mask", SETTING, "*w", BIT(INT32) | BIT(UINT32), mask), .stride = AT(mask_stride),
     .is_optional = true, .is_verbatim = true},
    {ARRAY("bias.tokens", SETTING, "*b", BIT(INT32), bias_tokens), .stride = AT(bias_stride),
     .is_optional = true},
    {ARRAY("bias.values", SETTING, "*b", BIT(FLOAT32), bias_values), .stride = AT(bias_stride),
     .is_optional = true, .shares_strides = true},
    {ARRAY("history", SETTING, "*h", TOKENS, history), .type = AT(history_type),
     .stride = AT(history_stride), .is_optional = true, .written_if = AT(append_history)},
    {ARRAY("history_lengths", SETTING, "*", BIT(INT32), history_lengths), .is_optional = true,
     .written_if = AT(append_history)},
    {ARRAY("prompt_lengths", SETTING, "*", BIT(INT32), prompt_lengths), .is_optional = true},
    {FLOATS(repetition_penalty, repetition_penalties)},
    {FLOATS(frequency_penalty, frequency_penalties)},
    {FLOATS(presence_penalty, presence_penalties)},
    {FLAG(temperature_last)},
    {FLAG(filtered_logprobs)},
    {OUT("tokens", "*", INT32, tokens)},
    {OUT("logprobs", "*", FLOAT32, logprobs)},
    {OUT("valid", "*", BOOL, valid)},
};

static bool derive_mask_words(call_state *call) {
    SIZE_OF(call, 'w') = (SIZE_OF(call, 'v') + 31) / 32;
    return true;
}

static bool check_history(const call_state *call) {
    if (SIZE_OF(call, 'h') >= 0) return true;
    const ARGS *args = (const ARGS *)call->args;
    const char *name =
        args->repetition_penalty != 1 || args->repetition_penalties ? "repetition_penalty"
        : args->frequency_penalty != 0 || args->frequency_penalties ? "frequency_penalty"
        : args->presence_penalty != 0 || args->presence_penalties   ? "presence_penalty"
        : args->history_lengths                                     ? "history_lengths"
        : args->prompt_lengths                                      ? "prompt_lengths"
                                                                    : NULL;
    return !name || RAISE(ValueError, "%s is given, but history is not", name);
}

OPERATION(sample, sample, .rows = AT(rows), .first_row = AT(first_stream),
          .derive = derive_mask_words, .check = check_history,
          .sizes = {{'v', AT(vocab)}, {'b', AT(bias_count)}, {'h', AT(history_capacity)}});
#undef ARGS

#define ARGS tks_logprobs_args
ADAPT(logprobs)
static const parameter logprobs_parameters[] = {
    {LOGITS_INPUT},
    {ARRAY("targets", SETTING, "*", TOKENS, targets), .type = AT(targets_type), .is_exact = true},
    {FLOATS(temperature, temperatures)},
    {OUT("logprob", "*", FLOAT32, logprobs)},
    {OUT("rank", "*", INT32, ranks)},
    {OUT("entropy", "*", FLOAT32, entropies)},
};
OPERATION(logprobs, logprobs, .rows = AT(rows), .sizes = {{'v', AT(vocab)}});
#undef ARGS

#define ARGS tks_compare_args
ADAPT(compare)
static const parameter compare_parameters[] = {
    {ARRAY("base", INPUT, "*v", ANY_FLOAT, base), .type = AT(base_type), .stride = AT(base_stride)},
    {ARRAY("other", INPUT, "*v", ANY_FLOAT, other), .type = AT(other_type),
     .stride = AT(other_stride)},
    {OUT("kl", "*", FLOAT32, kl)},
    {OUT("same_top", "*", BOOL, same_top)},
};
OPERATION(compare, compare, .rows = AT(rows), .sizes = {{'v', AT(vocab)}});
#undef ARGS

/* weight_operations.c */
extern const operation quantize_operation, dequantize_operation, embed_operation, unpack_operation,
    matvec_operation;
/* expert_operations.c */
extern const operation route_operation, combine_operation, experts_operation;
/* attention_operations.c */
extern const operation attention_operation, attention_merge_operation, attention_scores_operation,
    attention_apply_operation, kv_append_operation, rope_operation, rope_append_operation,
    advance_operation;
/* norm_operations.c */
extern const operation rms_norm_operation, rms_norm_blocks_operation, add_rms_norm_operation,
    add_rms_norm_blocks_operation;

const operation *const operations[] = {&softmax_operation,
                                       &topk_operation,
                                       &topk_shard_operation,
                                       &topk_merge_operation,
                                       &sample_operation,
                                       &logprobs_operation,
                                       &compare_operation,
                                       &quantize_operation,
                                       &dequantize_operation,
                                       &embed_operation,
                                       &unpack_operation,
                                       &matvec_operation,
                                       &route_operation,
                                       &combine_operation,
                                       &experts_operation,
                                       &attention_operation,
                                       &attention_merge_operation,
                                       &attention_scores_operation,
                                       &attention_apply_operation,
                                       &kv_append_operation,
                                       &rms_norm_operation,
                                       &rms_norm_blocks_operation,
                                       &add_rms_norm_operation,
                                       &add_rms_norm_blocks_operation,
                                       &rope_operation,
                                       &rope_append_operation,
                                       &advance_operation,
                                       NULL};
