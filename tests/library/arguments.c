/* Each operation's arguments, with the required fields set. */
#include "testing.h"

tks_topk_args topk_args(const void *logits, tks_type type, int64_t rows, int64_t vocab, int64_t k) {
    tks_topk_args args;
    tks_topk_init(&args, sizeof args);
    args.logits = logits;
    args.type = type;
    args.rows = rows;
    args.vocab = vocab;
    args.k = k;
    return args;
}

tks_softmax_args softmax_args(const void *input, void *output, tks_type type, int64_t rows,
                              int64_t width) {
    tks_softmax_args args;
    tks_softmax_init(&args, sizeof args);
    args.input = input;
    args.output = output;
    args.type = type;
    args.rows = rows;
    args.width = width;
    return args;
}

tks_topk_merge_args topk_merge_args(int64_t shards, int64_t rows, int64_t k) {
    tks_topk_merge_args args;
    tks_topk_merge_init(&args, sizeof args);
    args.shards = shards;
    args.rows = rows;
    args.k = k;
    return args;
}

tks_sample_args sample_args(const void *logits, tks_type type, int64_t rows, int64_t vocab) {
    tks_sample_args args;
    tks_sample_init(&args, sizeof args);
    args.logits = logits;
    args.type = type;
    args.rows = rows;
    args.vocab = vocab;
    return args;
}

tks_logprobs_args logprobs_args(const void *logits, tks_type type, int64_t rows, int64_t vocab) {
    tks_logprobs_args args;
    tks_logprobs_init(&args, sizeof args);
    args.logits = logits;
    args.type = type;
    args.rows = rows;
    args.vocab = vocab;
    return args;
}

tks_compare_args compare_args(const void *base, const void *other, tks_type type, int64_t rows,
                              int64_t vocab) {
    tks_compare_args args;
    tks_compare_init(&args, sizeof args);
    args.base = base;
    args.other = other;
    args.base_type = args.other_type = type;
    args.rows = rows;
    args.vocab = vocab;
    return args;
}

tks_quantize_args quantize_args(const void *input, void *output, tks_type output_type, int64_t rows,
                                int64_t width) {
    tks_quantize_args args;
    tks_quantize_init(&args, sizeof args);
    args.input = input;
    args.output = output;
    args.output_type = output_type;
    args.rows = rows;
    args.width = width;
    return args;
}

tks_dequantize_args dequantize_args(const void *input, void *output, tks_type input_type,
                                    int64_t rows, int64_t width) {
    tks_dequantize_args args;
    tks_dequantize_init(&args, sizeof args);
    args.input = input;
    args.output = output;
    args.input_type = input_type;
    args.rows = rows;
    args.width = width;
    return args;
}

tks_weights_args weights_args(const void *source, tks_type type, int64_t rows, int64_t width) {
    tks_weights_args args;
    tks_weights_init(&args, sizeof args);
    args.blocks = source;
    args.type = type;
    args.rows = rows;
    args.width = width;
    return args;
}

tks_embed_args embed_args(const tks_weights *weights, const void *ids, void *output,
                          int64_t tokens) {
    tks_embed_args args;
    tks_embed_init(&args, sizeof args);
    args.weights = weights;
    args.ids = ids;
    args.output = output;
    args.tokens = tokens;
    return args;
}

tks_unpack_args unpack_args(const tks_weights *weights, void *output, tks_type type, int64_t rows) {
    tks_unpack_args args;
    tks_unpack_init(&args, sizeof args);
    args.weights = weights;
    args.output = output;
    args.output_type = type;
    args.rows = rows;
    return args;
}

tks_matvec_args matvec_args(const tks_weights *weights, const void *x, void *y, int64_t tokens) {
    tks_matvec_args args;
    tks_matvec_init(&args, sizeof args);
    args.weights = weights;
    args.x = x;
    args.y = y;
    args.tokens = tokens;
    return args;
}

tks_route_args route_args(const void *logits, tks_type type, int64_t tokens, int64_t experts,
                          int64_t k) {
    tks_route_args args;
    tks_route_init(&args, sizeof args);
    args.logits = logits;
    args.type = type;
    args.tokens = tokens;
    args.experts = experts;
    args.k = k;
    return args;
}

tks_combine_args combine_args(const void *outputs, const float *weights, void *y, int64_t tokens,
                              int64_t k, int64_t width) {
    tks_combine_args args;
    tks_combine_init(&args, sizeof args);
    args.outputs = outputs;
    args.weights = weights;
    args.y = y;
    args.tokens = tokens;
    args.k = k;
    args.width = width;
    return args;
}

tks_experts_args experts_args(const tks_weights *gate, const tks_weights *up,
                              const tks_weights *down, int64_t tokens, int64_t k) {
    tks_experts_args args;
    tks_experts_init(&args, sizeof args);
    args.gate = gate;
    args.up = up;
    args.down = down;
    args.tokens = tokens;
    args.k = k;
    return args;
}
