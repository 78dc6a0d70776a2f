/* The integer vectors that packed weights are decoded and multiplied in. The compiler's own vector
 * operators do most of it. For the rest, the build names one simd/<isa>_words.h, which gives:
 *
 *     REGISTERS         how many vectors the processor holds
 *     SHIFTS_BYTES      whether it can shift each byte on its own
 *     LARGEST_INDEX     the largest byte that vw_look_up takes
 *     DOT_IS_SIGNED     whether vw_dot reads codes as signed bytes
 *     DOT_LARGEST_CODE  the largest code that it takes, signed or not
 *     partial_dot       what it adds to
 *     entry_table       256 entries of 16 bits, arranged for vw_look_up_entries
 *
 * and defines every function declared below. No address needs any alignment.
 */
#ifndef TKS_CPU_PRODUCTS_WORDS_H
#define TKS_CPU_PRODUCTS_WORDS_H

#include "cpu/simd.h"

/* LANES words of 32 bits, and the same bits in other guises. */
typedef uint32_t vw __attribute__((vector_size(sizeof(vf))));
typedef int32_t vw_signed __attribute__((vector_size(sizeof(vf))));
typedef uint16_t vw_halves __attribute__((vector_size(sizeof(vf))));
typedef uint8_t vw_bytes __attribute__((vector_size(sizeof(vf))));

/* For loops of a constant length that are worthless unless they fold away. Clang leaves the longer
 * of these rolled unless it is told. */
#if defined(__clang__) && !defined(TKS_SANITIZE)
#define UNROLL_ALL _Pragma("clang loop unroll(full)")
#else
#define UNROLL_ALL UNROLL
#endif

#define EACH_BYTE(x) (0x01010101U * (x))

INLINE vw vw_set(uint32_t x) { return (vw){0} + x; }
INLINE vf vw_to_float(vw x) { return __builtin_convertvector((vw_signed)x, vf); }
INLINE vw vw_select(vw_signed mask, vw yes, vw no) { return (yes & (vw)mask) | (no & ~(vw)mask); }
INLINE void vw_store(void *to, vw x) { memcpy(to, &x, sizeof x); }

INLINE vw vw_load(const void *from) {
    vw x;
    memcpy(&x, from, sizeof x);
    return x;
}

/* Within each 16 bits, exchanges a's high byte with b's low byte. */
INLINE void vw_exchange_bytes(vw *a, vw *b) {
    const vw lows = (*a & 0x00ff00ff) | (vw)((vw_halves)*b << 8);
    *b = (vw)((vw_halves)*a >> 8) | (*b & 0xff00ff00), *a = lows;
}

#include TKS_ISA_WORDS_HEADER

/* NOLINTBEGIN(readability-redundant-declaration): these are the contract of every header. */
INLINE vw vw_load_bytes(const void *from); /* LANES bytes, one to a word */
INLINE vw vw_load_signed_bytes(const void *from);
INLINE void vw_store_bytes(void *to, vw x);          /* of words from -128 to 127 */
INLINE vw vw_narrow_pair(vf a, vf b, tks_type type); /* to 16 bits each, as vf_store would */
INLINE vw vw_max_signed(vw a, vw b);
INLINE vw vw_multiply_high(vw x, uint16_t factor); /* the upper half of each 16 bits' product */
INLINE void vw_transpose(vw x[LANES]);

/* 16 bytes, repeated; and for each byte of `indices`, the byte of its 16 in `table` that its low
 * four bits name. */
INLINE vw vw_load_table(const void *from);
INLINE vw vw_look_up(vw table, vw indices);

/* For each of one or two vectors of byte indices, a vector of those entries' low bytes and one of
 * their high bytes. */
INLINE void fill_entry_table(entry_table *table, const uint16_t entries[256]);
INLINE void vw_look_up_entries(const entry_table *table, int count, const vw *indices, vw *bytes);

/* vw_dot adds to each word's partial sum the products of its four codes, of magnitudes up to
 * `largest`, and a quad of the 32 bytes at x. A partial sum starts as zeros, and takes up to
 * longest_dot(largest) of these. vw_end_dot then makes it an exact integer, times a constant. */
INLINE int longest_dot(int largest);
INLINE partial_dot vw_dot(partial_dot partial, vw codes, int largest, const int8_t *x, int quad);
INLINE vw vw_end_dot(partial_dot partial, int weight);

/* x, which must be worked out here: compilers regroup long sums until the registers run out. */
INLINE vw vw_pin(vw x);
/* NOLINTEND(readability-redundant-declaration) */

/* The bits of `mask`, after a shift to the right. The mask must drop any that cross into another
 * byte, unless those do no harm. */
INLINE vw vw_field(vw x, int shift, uint32_t mask) {
    if (!SHIFTS_BYTES) return x >> shift & mask;
    const vw shifted = (vw)((vw_bytes)x >> (uint8_t)shift);
    return mask == EACH_BYTE(0xffU >> shift) ? shifted : shifted & mask;
}

/* As vf_store and vf_store_first want it: rounded to nearest with ties to even, which they do only
 * for f16, and with NaN in a form that they keep. */
INLINE vf vf_round_for(tks_type type, vf x) {
    if (type != TKS_BF16) return x;
    const vw bits = (vw)x, rounded = bits + 0x7fff + (bits >> 16 & 1);
    const vw_signed is_nan = (vw_signed)(bits & 0x7fffffff) > 0x7f800000;
    return (vf)(vw_select(is_nan, bits | 0x400000, rounded) & 0xffff0000);
}

/* Stores `count` lanes, from 1 to LANES, and takes any value. */
INLINE void store_rounded(tks_type type, void *array, int64_t index, vf x, int64_t count) {
    void *to = tks_element(array, type, index);
    if (count == LANES)
        vf_store(to, type, vf_round_for(type, x));
    else
        vf_store_first(to, type, vf_round_for(type, x), count);
}

#endif
