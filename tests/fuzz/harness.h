/* What the fuzz targets share. Beyond the sanitizers' checks, a broken promise aborts. */
#ifndef TKS_TESTS_FUZZ_HARNESS_H
#define TKS_TESTS_FUZZ_HARNESS_H

#include <stdlib.h>

#include "formats/tensor.h"
#include "formats/unicode.h"

TKS_VISIBLE int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static inline void require(bool promise) {
    if (!promise) abort();
}

/* A descriptor at the start of a file that holds the input. */
int open_input(const uint8_t *data, size_t size);

/* The text is UTF-8 without control characters. */
void require_printable(const char *text);

/* Reads the input as a file, and again as a pipe in tiny pieces. Both fail with a message, or both
 * give the same whole rows. */
void read_both_ways(const uint8_t *data, size_t size, tks_tensor_options options);

#endif
