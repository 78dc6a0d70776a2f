/* Writes logits as a .npy file of f32 rows, in any order. It has a temporary name until it is
 * whole, and a program that ends early leaves nothing behind. Only one can be open. */
#ifndef DECODER_LOGITS_FILE_H
#define DECODER_LOGITS_FILE_H

#include <stdio.h>

#include "machine.h"

typedef struct logits_file {
    const char *path;
    FILE *file;
    int64_t vocab;
} logits_file;

logits_file logits_file_open(const char *path, int64_t rows, int64_t vocab);
void logits_file_write(const logits_file *to, int64_t row, const float *values);
void logits_file_close(logits_file *to);

#endif
