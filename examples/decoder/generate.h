/* Feeds the prompts, and then draws tokens for all of them together. */
#ifndef DECODER_GENERATE_H
#define DECODER_GENERATE_H

#include "logits_file.h"
#include "prompts.h"

enum { MAX_STOPS = 16 };

typedef struct request {
    prompts given;
    int64_t tokens;    /* to draw for each */
    int64_t pass_rows; /* that a prompt's pass takes: 1 to MAX_ROWS */
    int64_t stops[MAX_STOPS];
    int stop_count;
    const logits_file *logits; /* or null */
    bool json;
} request;

/* How many tokens the model sees of one sequence: all but the last that is drawn. */
static inline int64_t tokens_seen(const request *asked, int sequence) {
    return asked->given.lengths[sequence] + (asked->tokens ? asked->tokens - 1 : 0);
}

/* The tokens go to standard output as they come. */
void generate(const engine *self, const request *asked);

#endif
