/* A table of numbers in text, as people and their programs save it. */
#ifndef TKS_FORMATS_TEXT_H
#define TKS_FORMATS_TEXT_H

#include "formats/tensor.h"

enum { TKS_TEXT_MAX_WIDTH = 1 << 22, TKS_TEXT_MAX_LINE_BYTES = 64 << 20 };

typedef struct tks_text tks_text;

/* Reads up to the end of the first row. Close the reader even if this fails. */
tks_status tks_text_open(tks_source *source, const tks_tensor_options *options, tks_text **text,
                         tks_tensor_info *info);
void tks_text_close(tks_text *text);

tks_status tks_text_read(tks_text *text, float *values, int64_t capacity, int64_t *count);
bool tks_text_ends_abruptly(const tks_text *text);

#endif
