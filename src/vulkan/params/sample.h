#ifndef TKS_VULKAN_PARAMS_SAMPLE_H
#define TKS_VULKAN_PARAMS_SAMPLE_H

#include "ranking.h"

/* To fit the push constants, a count takes the low bits of a word, and flags the others. */
#define COUNT_BITS 23

/* Beside `vocab`, in both shaders. */
#define PER_ROW_TEMPERATURE (1U << 23)
#define WIDE_HISTORY (1U << 24)
/* Beside `vocab`, in adjust.comp. */
#define PER_ROW_REPETITION (1U << 25)
#define PER_ROW_FREQUENCY (1U << 26)
#define PER_ROW_PRESENCE (1U << 27)
/* Beside `vocab`, in draw.comp. */
#define PER_ROW_TOP_K (1U << 25)
#define PER_ROW_TOP_P (1U << 26)
#define PER_ROW_MIN_P (1U << 27)
#define PER_ROW_SEED (1U << 28)
#define PER_ROW_OFFSET (1U << 29)
#define RAW_TYPE_BIT 30 /* two bits */
/* Beside `capacity`, in draw.comp. */
#define IS_ADJUSTED (1U << 23)
#define TEMPERATURE_LAST (1U << 24)
#define FILTERED_LOGPROBS (1U << 25)
#define ADVANCE_OFFSETS (1U << 26)
#define APPEND_HISTORY (1U << 27)

/* Strides count elements. */
struct adjust_params {
    uint64_t logits, summaries, mask, bias_tokens, bias_values;
    uint64_t history, history_lengths, prompt_lengths;
    uint64_t temperature, repetition, frequency, presence;
    int32_t stride, mask_stride, bias_stride, history_stride;
    uint32_t vocab, bias_count, capacity;
};

struct draw_params {
    uint64_t logits, summaries, tokens, logprobs, valid, history, history_lengths;
    uint64_t temperature, top_k, top_p, min_p, seed, offset, first_stream;
    int32_t stride, history_stride;
    uint32_t vocab, capacity;
};

#endif
