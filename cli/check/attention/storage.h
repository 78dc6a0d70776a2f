/* A cache's rows as bytes, and a cache as operands. */
#ifndef TKS_CLI_CHECK_ATTENTION_STORAGE_H
#define TKS_CLI_CHECK_ATTENTION_STORAGE_H

#include "check/attention/rig.h"
#include "check/blocks.h"
#include "check/exact.h"

/* The first of a rig's operands. */
enum { CACHE_KEYS, CACHE_VALUES, NEW_KEYS, NEW_VALUES, NEW_SLOTS, CACHE_OPERANDS };

enum { CACHE_TYPES = 4, Q8_0_WIDTH = 32, Q8_0_BYTES = 34 };

/* f16, bf16, Q8_0 and f32, round and round. */
tks_type cache_type(int64_t turn);

/* The least head size from `dim` up that the type can have. */
int32_t storage_round_dim(tks_type type, int64_t dim);

/* A Q8_0 block with a NaN or an infinity gets that as its scale. */
void storage_write(void *row, tks_type type, const float *values, int64_t dim);
void storage_read(float *values, tks_type type, const void *row, int64_t dim);

/* The keys or the values of a cache. Q8_0's elements are pairs of bytes. */
operand storage_operand(const tks_kv_cache *shape, int side);

/* Gives `shape` the addresses and strides of the rig's cache. Values that are no operand of their
 * own lie `values_at` elements into the keys, or if that is negative, nowhere. */
tks_kv_cache storage_bind(tks_kv_cache shape, const rig *stand, int64_t values_at);

/* Adds NEW_KEYS, NEW_SLOTS and perhaps NEW_VALUES. */
void storage_add_tokens(rig *stand, const tks_kv_cache *shape, int64_t tokens, tks_type type,
                        tks_type slots_type, bool has_values);

tks_kv_append_args storage_append_arguments(const rig *stand, const tks_kv_cache *cache,
                                            tks_type type);

/* Draws the pages of a cache with room for the tokens, and adds it and them. Returns room for
 * storage_draw_slots, for the caller to free. */
int64_t *storage_add_cache(rig *stand, tks_kv_cache *shape, int64_t tokens, tks_type type,
                           bool has_values);

/* Fills NEW_SLOTS. None is named twice, and for those not in the cache `slots` gets -1. */
void storage_draw_slots(const rig *stand, const tks_kv_cache *shape, int64_t *slots);

/* Rows as a cache of `type` should keep them, for the caller to free. */
unsigned char *storage_convert(const target *reference, tks_type type, const void *input,
                               tks_type input_type, int64_t rows, int64_t dim);

/* Claims one row of the cache, unless `slot` is -1, and holds it to those bytes. */
bool storage_holds(const rig *stand, const tks_kv_cache *shape, int side, int64_t slot,
                   int64_t head, const unsigned char *right);

/* Widens estimates by what Q8_0 loses: half a step, and the scale's rounding to f16. */
void storage_allow_for_blocks(estimate *values, int64_t width);

#endif
