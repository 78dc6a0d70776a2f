/* The parts of sampling that every back end must do to the bit: a row's settings, the adjustments
 * and the random numbers. This compiles as C, and as CUDA for the device. */
#ifndef TKS_CORE_SAMPLING_H
#define TKS_CORE_SAMPLING_H

#include <float.h>
#include <math.h>
#include <stdbool.h>

#include <tokstep/sample.h>

#include "core/types.h"

/* Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011): the first two words of its output. */
TKS_EVERYWHERE uint64_t tks_philox(uint64_t seed, uint64_t offset, uint64_t stream) {
    uint32_t key0 = (uint32_t)seed, key1 = (uint32_t)(seed >> 32);
    uint32_t w0 = (uint32_t)offset, w1 = (uint32_t)(offset >> 32);
    uint32_t w2 = (uint32_t)stream, w3 = (uint32_t)(stream >> 32);
    for (int round = 0; round < 10; round++) {
        const uint64_t low = (uint64_t)w0 * 0xD2511F53U, high = (uint64_t)w2 * 0xCD9E8D57U;
        w0 = (uint32_t)(high >> 32) ^ w1 ^ key0, w1 = (uint32_t)high;
        w2 = (uint32_t)(low >> 32) ^ w3 ^ key1, w3 = (uint32_t)low;
        key0 += 0x9E3779B9U, key1 += 0xBB67AE85U;
    }
    return (uint64_t)w1 << 32 | w0;
}

/* The row's u, times 2^64. */
TKS_EVERYWHERE uint64_t tks_random_bits(const tks_sample_args *args, int64_t row) {
    return tks_philox(args->seeds ? args->seeds[row] : args->seed,
                      args->offsets ? args->offsets[row] : args->offset,
                      args->seeds ? 0 : args->first_stream + (uint64_t)row);
}

/* A row's filters. Temperature 0 is restated as top-k 1. */
typedef struct tks_filters {
    float temperature;        /* of the draw */
    float filter_temperature; /* that top-p and min-p see; the same if both are off */
    int32_t top_k;            /* 0 if off, else below vocab */
    float top_p, min_p;
    bool valid; /* if not, the rest is that of temperature 0 */
} tks_filters;

TKS_EVERYWHERE bool tks_is_fraction(float value) { return value >= 0 && value <= 1; }

TKS_EVERYWHERE tks_filters tks_filters_of(const tks_sample_args *args, int64_t row) {
    const float temperature = args->temperatures ? args->temperatures[row] : args->temperature;
    const int64_t top_k = args->top_ks ? args->top_ks[row] : args->top_k;
    tks_filters filters;
    filters.temperature = temperature;
    filters.top_k = top_k < args->vocab ? (int32_t)top_k : 0;
    filters.top_p = args->top_ps ? args->top_ps[row] : args->top_p;
    filters.min_p = args->min_ps ? args->min_ps[row] : args->min_p;
    const bool weighs = filters.top_p < 1 || filters.min_p > 0;
    filters.filter_temperature = args->temperature_last && weighs ? 1 : temperature;
    filters.valid = top_k >= 0 && tks_is_fraction(filters.top_p) &&
                    tks_is_fraction(filters.min_p) && temperature <= TKS_MAX_TEMPERATURE &&
                    (temperature >= TKS_MIN_TEMPERATURE || temperature == 0);
    if (temperature == 0 || !filters.valid) {
        filters.temperature = filters.filter_temperature = filters.top_p = 1;
        filters.top_k = 1, filters.min_p = 0;
    }
    return filters;
}

/* Whether the draw lines the tokens up by rank, not by index. */
TKS_EVERYWHERE bool tks_any_filter(const tks_filters *filters) {
    return filters->top_k > 0 || filters->top_p < 1 || filters->min_p > 0;
}

/* The least f32 that min-p keeps, given the row's largest logit. -inf is never kept. */
TKS_EVERYWHERE float tks_min_p_floor(const tks_filters *filters, float max) {
    if (filters->min_p == 0) return -FLT_MAX;
    const double depth = filters->filter_temperature * log((double)filters->min_p);
    const float nearest = (float)fmax(max + depth, -FLT_MAX);
    return (double)nearest - max < depth ? nextafterf(nearest, FLT_MAX) : nearest;
}

/* A row's penalties, and the part of its ring that they see. */
typedef struct tks_penalties {
    float repetition, frequency, presence;
    int32_t length, prompt_length;
    int32_t slots;     /* in use, from the first; 0 if not valid */
    int32_t next_slot; /* where position `length` goes */
    bool valid;
} tks_penalties;

TKS_EVERYWHERE tks_penalties tks_penalties_of(const tks_sample_args *args, int64_t row) {
    const int32_t capacity = (int32_t)args->history_capacity;
    tks_penalties own;
    own.repetition =
        args->repetition_penalties ? args->repetition_penalties[row] : args->repetition_penalty;
    own.frequency =
        args->frequency_penalties ? args->frequency_penalties[row] : args->frequency_penalty;
    own.presence =
        args->presence_penalties ? args->presence_penalties[row] : args->presence_penalty;
    own.length = args->history_lengths ? args->history_lengths[row] : capacity;
    own.prompt_length = args->prompt_lengths ? args->prompt_lengths[row] : 0;
    own.valid = own.repetition > 0 && own.repetition <= FLT_MAX &&
                fabsf(own.frequency) <= FLT_MAX && fabsf(own.presence) <= FLT_MAX &&
                own.length >= 0 && own.length < INT32_MAX && own.prompt_length >= 0;
    own.slots = own.next_slot = 0;
    if (own.valid && capacity > 0) {
        own.slots = own.length < capacity ? own.length : capacity;
        own.next_slot = own.length < capacity ? own.length : own.length % capacity;
    }
    return own;
}

/* Whether a slot in use holds a position after the prompt. */
TKS_EVERYWHERE bool tks_slot_is_generated(const tks_penalties *own, int32_t slot) {
    const int32_t age = own->next_slot - slot + (slot < own->next_slot ? 0 : own->slots);
    return own->length - age >= own->prompt_length;
}

/* An id as a token, or -1 for padding. */
TKS_EVERYWHERE int32_t tks_token_of(const tks_sample_args *args, int64_t id) {
    return (uint64_t)id < (uint64_t)args->vocab ? (int32_t)id : -1;
}

TKS_EVERYWHERE int32_t tks_history_token(const tks_sample_args *args, int64_t row, int32_t slot) {
    const int64_t at = row * args->history_stride + slot;
    return tks_token_of(args, tks_load_id(args->history, args->history_type, at));
}

TKS_EVERYWHERE int32_t tks_bias_token(const tks_sample_args *args, int64_t row, int32_t entry) {
    return tks_token_of(args, args->bias_tokens[row * args->bias_stride + entry]);
}

/* For a token that is in the history, `count` times after the prompt. */
TKS_EVERYWHERE float tks_penalize(const tks_penalties *own, float x, int32_t count) {
    x = x < 0 ? x * own->repetition : x / own->repetition;
    return count > 0 ? x - fmaf((float)count, own->frequency, own->presence) : x;
}

/* Writes a row's results and moves its state on. A negative token means that it is not valid. */
TKS_EVERYWHERE void tks_sample_finish(const tks_sample_args *args, int64_t row,
                                      const tks_penalties *own, int32_t token, float logprob) {
    args->tokens[row] = token < 0 ? 0 : token;
    if (args->logprobs) args->logprobs[row] = token < 0 ? NAN : logprob;
    if (args->valid) args->valid[row] = token >= 0;
    if (args->advance_offsets) args->offsets[row]++;
    if (!args->append_history || token < 0) return;
    const int64_t at = row * args->history_stride + own->next_slot;
    if (args->history_type == TKS_I64)
        ((int64_t *)args->history)[at] = token;
    else
        ((int32_t *)args->history)[at] = token;
    args->history_lengths[row] = own->length + 1;
}

#endif
