/* A seeded generator for the property tests. */
#ifndef TKS_TESTS_FILES_RANDOM_H
#define TKS_TESTS_FILES_RANDOM_H

#include <stdint.h>

/* From 0 to limit - 1, off the high bits of Knuth's MMIX generator. */
static inline uint32_t random_below(uint32_t limit) {
    static uint64_t state = 1;
    state = state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (uint32_t)((state >> 32) * limit >> 32);
}

#endif
