/* Top-k for `bench`, beside a read of as many bytes and beside the naive method: a softmax written
 * to memory, then a selection from that. Both halves of it are this library's tuned kernels. */
#include "check/topk.h"
#include "bench/rotation.h"
#include "check/softmax.h"

static const char *const names[] = {
    "topk/1x50257/k50/f32",
    "topk/1x50257/k256/f32",
    "topk/1x151936/k50/bf16",
    "topk/1x262144/k64/f32",
    "topk/32x128256/k50/bf16",
    "topk/64x128256/k1024/f32",
    "topk/256x151936/k20/bf16",
    "topk/4096x32000/k128/f32",
    "topk/4096x50257/k256/f32",
    "topk/2048x151936/k20/bf16",
    NULL,
};

enum { NAIVE_OUTPUTS = 1U << TOPK_INDICES | 1U << TOPK_VALUES };

static size_t naive_workspace(const rotation *slots) {
    const binding shape = binding_create(slots->timed->rows);
    size_t bytes;
    must(softmax_operation.workspace(slots->on->device, slots->posed, &shape, &bytes));
    return bytes;
}

static tks_status naive(const rotation *slots, int64_t slot) {
    binding selection = rotation_binding(slots, slot, NAIVE_OUTPUTS);
    binding softmax = rotation_binding(slots, slot, 0);
    softmax.addresses[SOFTMAX_OUTPUT] = tks_buffer_address(slots->spare);
    selection.addresses[LOGITS_ARRAY] = tks_buffer_address(slots->spare);
    const tks_status status = softmax_operation.launch(&slots->on->exec, slots->posed, &softmax);
    if (status != TKS_OK) return status;
    return topk_operation.launch(&slots->on->exec, slots->posed, &selection);
}

/* The selected values are probabilities in the logits' type. Rounding to it makes new ties, so the
 * indices may differ from the reference's, and are only held to be in range. */
static bool judge_naive(const problem *posed, int array, const outcome *made, verdict *result) {
    const void *got = made->got[array];
    if (array == TOPK_INDICES) {
        const int32_t *indices = got;
        for (int i = 0; i < posed->k; i++)
            if (indices[i] < 0 || indices[i] >= posed->width)
                return verdict_reject(result, "element %d is %d, out of range", i, indices[i]);
        return true;
    }
    float stored[TKS_TOPK_MAX_K];
    must(tks_convert(stored, posed->type, got, TKS_F32, posed->k));
    return verdict_close(result, MEASURE_PROBABILITY, posed->type, stored,
                         problem_expected(posed, TOPK_PROBS, made->row), posed->k);
}

const benchmark topk_benchmark = {
    .operation = &topk_operation,
    .names = names,
    .max_width = TKS_MAX_VOCAB,
    .terms = TERM_BIT(TERM_K),
    .required_terms = TERM_BIT(TERM_K),
    .outputs = 1U << TOPK_INDICES | 1U << TOPK_PROBS | 1U << TOPK_LSE,
    .naive = naive,
    .naive_outputs = NAIVE_OUTPUTS,
    .naive_workspace = naive_workspace,
    .judge_naive = judge_naive,
};
