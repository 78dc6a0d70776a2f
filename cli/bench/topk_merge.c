/* The merge of shards for `bench`, beside one read of their lists and totals. */
#include "check/topk_merge.h"
#include "bench/cases.h"

static const char *const names[] = {"topk_merge/64x151936/k50-shards8/f32", NULL};

static void prepare(problem *posed, const bench_case *timed, bench_inputs inputs,
                    random_state *random) {
    topk_merge_split_evenly(posed, (int64_t)timed->terms[TERM_SHARDS]);
}

const benchmark topk_merge_benchmark = {
    .operation = &topk_merge_operation,
    .names = names,
    .max_width = TKS_MAX_VOCAB,
    .terms = TERM_BIT(TERM_K) | TERM_BIT(TERM_SHARDS),
    .required_terms = TERM_BIT(TERM_K) | TERM_BIT(TERM_SHARDS),
    .prepare = prepare,
    .outputs = 1U << TOPK_INDICES | 1U << TOPK_PROBS | 1U << TOPK_LSE,
    .last_read = MERGE_SUMS,
};
