/* Attention and its stages for `bench`, beside a read of the keys and values that are seen. */
#include "bench/attention.h"

#include <inttypes.h>

static const char *const fused_names[] = {
    "attention/b1/h4-kv1-d256/512/f16", /* Gemma 3 1B */
    "attention/b1/h4-kv1-d256/8288/f16",
    "attention/b1/h4-kv1-d256/32768/f16",
    "attention/b1/h16-kv2-d256/32768/f16", /* Qwen3.5 35B-A3B */
    "attention/b1/h32-kv8-d128/1024/f16",  /* Llama 3 8B */
    "attention/b1/h32-kv8-d128/8192/f16",
    "attention/b32/h32-kv8-d128/4096/f16",
    "attention/b1/h4-kv1-d256/8288/f16/page16",
    "attention/b1/h32-kv8-d128/8192/f16/page16",
    "attention/b32/h32-kv8-d128/4096/f16/page16",
    "attention/b1/h4-kv1-d256/8288/f16/tokens4",
    "attention/b1/h32-kv8-d128/8192/f16/tokens4",
    "attention/b1/h4-kv1-d256/32768/q8_0",
    "attention/b1/h32-kv8-d128/8192/q8_0",
    "attention/b32/h32-kv8-d128/4096/q8_0",
    "attention/b1/h4-kv1-d256/512/f16/capacity32768",
    "attention/b1/h32-kv8-d128/1024/f16/capacity131072",
    "attention/b1/h4-kv1-d256/8288/f16/window512-ring",
    "attention/b1/h32-kv8-d128/8288/f16",
    "attention/b1/h32-kv8-d128/8192/f16/head_major",
    "attention/b1/h32-kv8-d128/8192/bf16",
    "attention/b1/h32-kv8-d64/8192/f16",
    "attention/b1/h32-kv8-d80/8192/f16",
    "attention/b1/h32-kv8-d96/8192/f16",
    NULL,
};
static const char *const scores_names[] = {"attention_scores/b1/h4-kv1-d256/8288/f16",
                                           "attention_scores/b1/h32-kv8-d128/8192/f16", NULL};
static const char *const apply_names[] = {"attention_apply/b1/h4-kv1-d256/8288/f16",
                                          "attention_apply/b1/h32-kv8-d128/8192/f16", NULL};
static const char *const stages_names[] = {"attention_stages/b1/h4-kv1-d256/512/f16",
                                           "attention_stages/b1/h4-kv1-d256/8288/f16",
                                           "attention_stages/b1/h32-kv8-d128/8192/f16", NULL};

static attention_shape shape_of(const bench_case *timed) {
    const double *terms = timed->terms;
    const term value_dim = timed->given & TERM_BIT(TERM_VALUE_DIM) ? TERM_VALUE_DIM : TERM_KEY_DIM;
    return (attention_shape){.batch = timed->rows,
                             .tokens = (int64_t)fmax(1, terms[TERM_QUERY_TOKENS]),
                             .heads = (int64_t)terms[TERM_HEADS],
                             .kv_heads = (int64_t)terms[TERM_KV_HEADS],
                             .dims = {(int64_t)terms[TERM_KEY_DIM], (int64_t)terms[value_dim]},
                             .length = timed->width,
                             .capacity = (int64_t)terms[TERM_CAPACITY],
                             .window = (int64_t)terms[TERM_WINDOW],
                             .page = (int64_t)terms[TERM_PAGE],
                             .is_ring = terms[TERM_RING] > 0,
                             .is_head_major = terms[TERM_HEAD_MAJOR] > 0,
                             .type = timed->type,
                             .float_type = timed->second_type};
}

static void require_fit(const char *text, const bench_case *timed) {
    const attention_shape shape = shape_of(timed);
    const int step = head_size_step(shape.type);
    if (shape.heads % shape.kv_heads) die("in %s, h must be a multiple of kv", text);
    if (shape.dims[KEYS] % step || shape.dims[VALUES] % step)
        die("in %s, a head's size must be a multiple of %d", text, step);
    if (shape.tokens > shape.length) die("in %s, tokens must be at most the span", text);
    if (shape.is_ring && !shape.window) die("in %s, ring needs a window", text);
    const int64_t needed = shape.is_ring ? shape.window + shape.tokens - 1 : shape.length;
    if (shape.capacity && shape.capacity < needed)
        die("in %s, capacity must be at least %" PRId64, text, needed);
}

static unsigned parts_of(const benchmark *of) {
    return of == &attention_scores_benchmark   ? CALL_SCORES
           : of == &attention_apply_benchmark  ? CALL_APPLY
           : of == &attention_stages_benchmark ? CALL_STAGES
                                               : CALL_FUSED;
}

static bool measure_attention(stopwatch *watch, target *on, const bench_case *timed, timing *times,
                              verdict *result) {
    const attention_shape shape = shape_of(timed);
    const unsigned parts = parts_of(timed->of);
    const size_t bytes = attention_bytes(&shape, parts);
    const int64_t copies = caches_needed(on, &shape, bytes, max_turn_calls(watch));
    cache_rotation caches = caches_create(on, timed->name, shape, copies, parts != CALL_FUSED);
    if (parts == CALL_APPLY) run_attention(&caches, CALL_SCORES | CALL_SOFTMAX);
    times->bytes = (int64_t)bytes;
    times->us = time_attention(watch, &caches, copies, parts);
    const bool passed =
        parts == CALL_SCORES
            ? verify_scores(&caches, result)
            : verify_outputs(&caches, parts == CALL_FUSED ? FUSED : STAGED, copies, result);
    if (passed) times->floor_us = time_cache_floor(watch, &caches, copies, bytes);
    caches_destroy(&caches);
    return passed;
}

#define REQUIRED_TERMS (TERM_BIT(TERM_HEADS) | TERM_BIT(TERM_KV_HEADS) | TERM_BIT(TERM_KEY_DIM))
#define DENSE_TERMS                                                                                \
    (REQUIRED_TERMS | TERM_BIT(TERM_VALUE_DIM) | TERM_BIT(TERM_QUERY_TOKENS) |                     \
     TERM_BIT(TERM_CAPACITY) | TERM_BIT(TERM_WINDOW) | TERM_BIT(TERM_HEAD_MAJOR))
#define ON_A_CACHE                                                                                 \
    .max_width = TKS_ATTENTION_MAX_SPAN, .required_terms = REQUIRED_TERMS,                         \
    .has_second_type = true, .has_floats_or_q8_0 = true, .has_span = true,                         \
    .require_fit = require_fit, .measure = measure_attention

const benchmark attention_benchmark = {
    "attention", .names = fused_names,
    .terms = DENSE_TERMS | TERM_BIT(TERM_PAGE) | TERM_BIT(TERM_RING), ON_A_CACHE};
const benchmark attention_scores_benchmark = {"attention_scores", .names = scores_names,
                                              .terms = DENSE_TERMS, ON_A_CACHE};
const benchmark attention_apply_benchmark = {"attention_apply", .names = apply_names,
                                             .terms = DENSE_TERMS, ON_A_CACHE};
const benchmark attention_stages_benchmark = {"attention_stages", .names = stages_names,
                                              .terms = DENSE_TERMS, ON_A_CACHE};
