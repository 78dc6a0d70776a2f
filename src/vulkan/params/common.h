/* The headers in this folder compile as C and as GLSL, so that each shader's push constants are
 * declared once. Fields go from wide to narrow, which both languages lay out alike. Addresses are
 * uint64_t, and 0 is null. A field named `zero` is that, and hides a value from the optimiser. */
#ifndef TKS_VULKAN_PARAMS_COMMON_H
#define TKS_VULKAN_PARAMS_COMMON_H

#ifdef VULKAN /* the GLSL compiler defines it */
#define IN_BOTH
#else
#include <stdint.h>
#define IN_BOTH static inline
#endif

/* The specialization constants that every shader has, and the first of its own. */
#define THREADS_CONSTANT 0
#define LANES_CONSTANT 1
#define SUBGROUP_CONSTANT 2
#define HALVES_CONSTANT 3
#define SOFTWARE_CONSTANT 4
#define FORM_CONSTANT 5
#define FIRST_CONSTANT 6

/* Some shaders take their types and flags in one word of options. A pipeline may have that word
 * built in as its form, which leaves no branch on them. This flag in it promises that every row is
 * whole octets at an aligned address. Other calls share one pipeline, with a form of 0. */
#define IS_REGULAR (1U << 31)

/* Types, in two bits. */
#define F32 0U
#define F16 1U
#define BF16 2U
#define Q8_0 3U

#define VECTOR_BYTES 16U

IN_BOTH uint32_t field(uint32_t word, int first_bit, int bits) {
    return word >> first_bit & ((1U << bits) - 1U);
}

IN_BOTH uint32_t ceil_div(uint32_t a, uint32_t b) { return (a + b - 1U) / b; }

#endif
