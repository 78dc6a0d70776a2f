/* Names by number: a vocabulary, or captions for rows.
 *
 * The file has one name a line, or is JSON: a list of names, a map from name to number
 * (vocab.json), or a tokenizer.json. */
#ifndef TKS_FORMATS_LABELS_H
#define TKS_FORMATS_LABELS_H

#include "formats/source.h"
#include "formats/unicode.h"

enum { TKS_MAX_LABELS = 1 << 22, TKS_MAX_LABEL_BYTES = 16 << 20 };

typedef struct tks_labels tks_labels;

/* Takes the descriptor over, even on failure. */
tks_status tks_labels_load(int descriptor, tks_labels **labels);
void tks_labels_free(tks_labels *labels);

/* If the names are tokens in byte-level BPE's or SentencePiece's spelling, turns each into the
 * bytes that it stands for. */
void tks_labels_decode_tokens(tks_labels *labels);

/* One more than the highest number. */
int64_t tks_labels_count(const tks_labels *labels);

/* `bytes` is null for a number with no name. */
tks_span tks_label(const tks_labels *labels, int64_t number);

#endif
