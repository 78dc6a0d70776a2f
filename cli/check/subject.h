/* A device under test: its memory, the ways to run a call on it, and its record so far. */
#ifndef TKS_CLI_CHECK_SUBJECT_H
#define TKS_CLI_CHECK_SUBJECT_H

#include "check/verdict.h"

enum { MAX_VARIANTS = 5 };

/* A way to run a call that must not change its bits. */
typedef struct variant {
    const char *name;
    tks_exec exec;
    tks_device *own_device; /* null if it uses the target's */
} variant;

typedef struct tally {
    int64_t cases, calls, failures;
    int64_t unsupported_cases; /* left out for the type of their weights */
    verdict errors;
} tally;

typedef struct subject {
    target on;
    variant variants[MAX_VARIANTS]; /* the first is the ordinary way */
    int variant_count;
    bool runs_on_cpu; /* and so cannot afford a GPU's batches */
    bool is_lost;     /* it reported a fault, after which nothing runs on it */

    /* One block of device memory for all of a call's operands, with two host images of it. */
    tks_buffer *memory;
    unsigned char *sent, *received;
    size_t capacity;

    tally record;      /* for the current operation */
    char call[1024];   /* the latest call, in words */
    char reason[1024]; /* why it failed */
} subject;

subject subject_open(const char *name);
void subject_close(subject *tested);

static inline bool subject_has_passed(const subject *tested) {
    return !tested->record.failures && !tested->is_lost;
}

/* Makes room for `bytes`. The contents are lost. */
void subject_reserve(subject *tested, size_t bytes);

/* Sets the reason, and returns false. */
bool subject_fail(subject *tested, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Whether the status is TKS_OK. If not, the library's message becomes the reason. */
bool subject_accepts(subject *tested, tks_status status);

/* Bytes of the memory that stay on the device, because moving them would tell nothing. */
typedef struct byte_gap {
    size_t start, end;
} byte_gap;

/* Copy the first `bytes` of `sent` to the device, and of the device to `received`. Sending fills
 * the gap with copies of the GAP_PATTERN_BYTES before it. */
enum { GAP_PATTERN_BYTES = 1 << 19 };
bool subject_send(subject *tested, size_t bytes, byte_gap skipped);
bool subject_receive(subject *tested, const tks_exec *after, size_t bytes, byte_gap skipped);

/* Adds to the description of the latest call. */
void subject_describe(subject *tested, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

#endif
