/* Times attention, its stages and its floor on a rotation of caches, and verifies what they wrote.
 * `bench` and `profile` share this. */
#ifndef TKS_CLI_BENCH_ATTENTION_H
#define TKS_CLI_BENCH_ATTENTION_H

#include "bench/caches.h"
#include "bench/timer.h"

/* What one timed call does: any of these, in this order. A stage reads what the one before it last
 * wrote. */
enum {
    CALL_SCORES = 1,
    CALL_SOFTMAX = 2,
    CALL_APPLY = 4,
    CALL_STAGES = CALL_SCORES | CALL_SOFTMAX | CALL_APPLY,
    CALL_FUSED = 8
};

/* What such a call reads of the cache. */
size_t attention_bytes(const attention_shape *shape, unsigned parts);

/* Microseconds per call, on the first `copies` in turn. */
double time_attention(stopwatch *watch, const cache_rotation *caches, int64_t copies,
                      unsigned parts);

/* The same for a plain read of `bytes` in a call, up to as many as the queries see. */
double time_cache_floor(stopwatch *watch, const cache_rotation *caches, int64_t copies,
                        size_t bytes);

/* Makes one such call, untimed. */
void run_attention(const cache_rotation *caches, unsigned parts);

/* These hold what was written to sums in double, under the headers' budgets. */
bool verify_scores(const cache_rotation *caches, verdict *result);
bool verify_outputs(const cache_rotation *caches, attention_way way, int64_t copies,
                    verdict *result);

/* Whether the probabilities sum to 1, and both ways' f32 outputs are finite, not zero, and equal
 * within their budgets. */
bool verify_ways_agree(const cache_rotation *caches, verdict *result);

#endif
