/* Token ids as text: a prompt on each line, with spaces, tabs or commas between its ids. */
#ifndef DECODER_PROMPTS_H
#define DECODER_PROMPTS_H

#include "step.h"

typedef struct prompts {
    int count;
    int32_t *tokens[MAX_SEQUENCES];
    int64_t lengths[MAX_SEQUENCES];
} prompts;

/* "-" is standard input. Dies at an id outside the vocabulary, or a prompt beyond the context. */
prompts prompts_read(const char *path, const config *shape);
void prompts_free(prompts *all);

#endif
