/* The vectors that every CPU kernel is written in. The build names one simd/<isa>.h, which gives
 * these types and constants and defines every function declared below:
 *
 *     vf, LANES       f32 lanes, with the compiler's + - * operators
 *     vi              as many int32 lanes
 *     vd              f64 lanes, which hold sums
 *     vkey, KEY_LANES f64 lanes, which hold sort keys
 *
 * A `type` is always a constant where these are inlined. Addresses need only element alignment.
 */
#ifndef TKS_CPU_SIMD_H
#define TKS_CPU_SIMD_H

#include <math.h>

#include "core/types.h"

#ifdef TKS_SANITIZE
#define INLINE static inline /* Instrumenting every inlined copy would take minutes. */
#else
#define INLINE static inline __attribute__((always_inline))
#endif
/* Clang unrolls these loops unasked, and does it worse if asked before inlining. */
#if defined(__clang__) || defined(TKS_SANITIZE)
#define UNROLL
#else
#define UNROLL _Pragma("GCC unroll 16")
#endif
#define ROLLED _Pragma("GCC unroll 1") /* Copies of this loop would only slow the build. */

/* tks_cpu_NAME_ISA: a symbol that each compilation of a kernel has its own copy of. */
#define PER_ISA(name) PER_ISA_EXPAND(name, TKS_ISA)
#define PER_ISA_EXPAND(name, isa) PER_ISA_JOIN(name, isa)
#define PER_ISA_JOIN(name, isa) tks_cpu_##name##_##isa

/* Calls function(type, ...) with the type as a constant, so that each gets its own inlined copy. */
#define WITH_TYPE(type, function, ...)                                                             \
    ((type) == TKS_F32   ? function(TKS_F32, __VA_ARGS__)                                          \
     : (type) == TKS_F16 ? function(TKS_F16, __VA_ARGS__)                                          \
                         : function(TKS_BF16, __VA_ARGS__))

enum { LINE_BYTES = 64, BUNDLE = 8 /* vectors that are reduced side by side */ };

#include TKS_ISA_HEADER

/* NOLINTBEGIN(readability-redundant-declaration): these are the contract of every header. */
INLINE vf vf_set(float x);
INLINE vf vf_fma(vf a, vf b, vf c); /* a * b + c, rounded once */
INLINE vf vf_sqrt(vf x);
INLINE vf vf_in_register(vf x); /* x, loaded once and not again by each instruction that uses it */

/* In these three, `bound` is never NaN. A NaN in x may be a signalling one. */
INLINE vf vf_max(vf x, vf bound);        /* `bound` where x is NaN */
INLINE vf vf_max_or_nan(vf x, vf bound); /* NaN where x is NaN */
INLINE vf vf_min(vf x, vf bound);        /* NaN or `bound` where x is NaN */
INLINE vf vf_bits_to_exponent(vf x);     /* the bits, shifted left by 23 */
INLINE vf vf_subtract_bits(vf a, vf b);  /* the bits, subtracted as integers */
INLINE uint32_t vf_at_least(vf a, vf b); /* bit i: a[i] >= b[i] */
INLINE uint32_t vf_above(vf a, vf b);    /* bit i: a[i] > b[i] */
INLINE uint32_t vf_equal(vf a, vf b);    /* bit i: a[i] == b[i] */

INLINE vf vf_where_at_least(vf a, vf b, vf yes, vf no);
INLINE vf vf_where_allowed(uint32_t bits, int first, vf x); /* -inf where bit first + i is clear */

/* Stores a whole vector that begins with the flagged lanes, in order, and returns their count. */
INLINE int64_t vf_store_flagged(float *to, vf x, uint32_t flags);
INLINE void vf_store_truncated(int32_t *to, vf x);

/* The `first` forms touch only `count` elements, from 1 to LANES - 1; other lanes load as -inf.
 * Stores round to nearest, and are never given NaN unless the type is f32. */
INLINE vf vf_load(const void *from, tks_type type);
INLINE vf vf_load_first(const void *from, tks_type type, int64_t count);
INLINE void vf_store(void *to, tks_type type, vf x);
INLINE void vf_store_first(void *to, tks_type type, vf x, int64_t count);

/* A store that bypasses the caches, aligned to its size. A task fences after its last one. */
INLINE void vf_stream(void *to, tks_type type, vf x);
INLINE void stream_fence(void);

/* Reductions over lanes, in a fixed tree. The `each` forms reduce BUNDLE vectors to as many floats,
 * every one by the same tree. Maxima are never given NaN. */
INLINE float vf_reduce_max(vf x);
INLINE float vf_reduce_sum(vf x);
INLINE void vf_reduce_max_each(float *to, const vf *bundle);
INLINE void vf_reduce_sum_each(float *to, const vf *bundle);
INLINE vf vf_sums_of(const vf x[LANES]); /* lane i is the sum of x[i], every one by the same tree */

INLINE vi vi_zero(void);
INLINE vi vi_count_at_least(vi counts, vf a, vf b); /* adds 1 where a >= b */
INLINE vi vi_count_above(vi counts, vf a, vf b);    /* adds 1 where a > b */
INLINE int32_t vi_reduce_sum(vi x);
INLINE vf vf_where_count_reaches(vi counts, int32_t least, vf x); /* -inf elsewhere */

INLINE vd vd_zero(void);
INLINE vd vd_add_lanes(vd sums, vf x); /* adds each lane of x to one of the sums */
INLINE double vd_reduce_sum(vd x);

INLINE vkey vkey_load(const uint64_t *from);
INLINE void vkey_store(uint64_t *to, vkey x);
INLINE vkey vkey_max(vkey a, vkey b);
INLINE vkey vkey_min(vkey a, vkey b);
INLINE vkey vkey_swap_lanes(vkey x, int mask);          /* lane i gets lane i ^ mask */
INLINE vkey vkey_select(int bit, vkey clear, vkey set); /* by whether a lane's number has `bit` */
/* NOLINTEND(readability-redundant-declaration) */

INLINE int64_t min_i64(int64_t a, int64_t b) { return a < b ? a : b; }
INLINE int64_t max_i64(int64_t a, int64_t b) { return a > b ? a : b; }
INLINE int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

/* The vector at `index`, where the array has `count` elements, of which at least one is left. */
INLINE vf vf_load_within(const void *array, tks_type type, int64_t index, int64_t count) {
    const void *from = tks_element(array, type, index);
    return count - index >= LANES ? vf_load(from, type) : vf_load_first(from, type, count - index);
}

/* The same, for WITH_TYPE in loops that are not worth a copy for each type. */
INLINE vf load_within(tks_type type, const void *array, int64_t index, int64_t count) {
    return vf_load_within(array, type, index, count);
}

/* The same address, but the compiler no longer knows what lies there. So it loads single elements
 * from memory, which is cheaper than taking them out of the vector that it has just stored. */
INLINE const void *in_memory(const void *array) {
    __asm__("" : "+r"(array));
    return array;
}

/* The bytes of the lines that hold so many 32-bit words. */
INLINE size_t whole_lines(int64_t words) {
    return (size_t)divide_up(words * 4, LINE_BYTES) * LINE_BYTES;
}

/* How many elements lie before the first line boundary. */
INLINE int64_t elements_to_line(const void *array, tks_type type) {
    return (int64_t)(-(uintptr_t)array % LINE_BYTES) / tks_element_bytes(type);
}

/* Starts to fetch the lines of `bytes` bytes at `offset`. It never faults, so the address is formed
 * as an integer: it may lie past the array's end. */
INLINE void prefetch_bytes(const void *array, int64_t offset, int64_t bytes) {
    const uintptr_t start = (uintptr_t)array + (uintptr_t)offset;
    UNROLL
    for (int64_t at = 0; at < bytes; at += LINE_BYTES)
        __builtin_prefetch((const void *)(start + at), 0, 2);
}

INLINE void prefetch(const void *array, tks_type type, int64_t index, int64_t count) {
    prefetch_bytes(array, index * tks_element_bytes(type), count * tks_element_bytes(type));
}

#endif
