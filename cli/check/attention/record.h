/* Judges a result against estimates when it first comes, and from then on against its own bits. */
#ifndef TKS_CLI_CHECK_ATTENTION_RECORD_H
#define TKS_CLI_CHECK_ATTENTION_RECORD_H

#include "check/exact.h"

#define ATTENTION_BUDGET 1e-5

/* What an input that is not finite excuses. */
typedef enum leniency {
    STRICT,
    MAY_BE_NAN,    /* any element may be NaN or infinite */
    MAY_BE_UNKNOWN /* that, and where the estimate is not finite, anything */
} leniency;

typedef struct expectation {
    measure quantity;
    tks_type type;
    const estimate *estimates;
    int64_t count;
    int64_t first; /* the number of the first element, for a report */
    leniency excuses;
} expectation;

/* `got` has been widened from the expectation's type. */
bool expectation_is_met(const expectation *right, const float *got, verdict *result);

/* The first bits of a number of results, and the calls that gave them. */
typedef struct record {
    unsigned char *bits;
    size_t result_bytes;
    const char **calls; /* null for a result that has not come yet */
} record;

record record_create(int64_t results, size_t result_bytes);
void record_destroy(record *seen);

/* `call` puts the call into a few words, and must outlive the record. */
bool record_accepts(record *seen, int64_t index, const void *got, const expectation *right,
                    const char *call, verdict *result);

#endif
