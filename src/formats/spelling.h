/* How vocabularies spell their tokens. A file does not always say, so its tokens vote. */
#ifndef TKS_FORMATS_SPELLING_H
#define TKS_FORMATS_SPELLING_H

#include "formats/unicode.h"

typedef struct tks_spelling_votes {
    int64_t byte_level, not_byte_level, sentencepiece;
} tks_spelling_votes;

void tks_spelling_vote(tks_spelling_votes *votes, tks_span token);

/* Rewrites a token as the bytes that it stands for, and returns their number, which is no larger.
 */
size_t tks_spelling_decode(const tks_spelling_votes *votes, char *token, size_t length);

#endif
