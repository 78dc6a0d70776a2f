/* What the tests of argument structs share. */
#ifndef TKS_TESTS_STRUCTS_H
#define TKS_TESTS_STRUCTS_H

#include "check/verdict.h"
#include "testing.h"

enum { GARBAGE = 0xa5 }; /* fills a struct before its init function */

void older_structs(void);
void attention_structs(void);
void layer_structs(void);

/* The struct has no padding, so each of its bytes has a default. */
#define EXPECT_DEFAULTS(name, ...)                                                                 \
    do {                                                                                           \
        tks_##name##_args args;                                                                    \
        memset(&args, GARBAGE, sizeof args);                                                       \
        tks_##name##_init(&args, sizeof args);                                                     \
        const tks_##name##_args expected = {sizeof args, __VA_ARGS__};                             \
        EXPECT(first_difference(&args, &expected, sizeof args) == sizeof args);                    \
    } while (0)

static inline bool is_garbage_from(const void *object, size_t from, size_t size) {
    for (size_t i = from; i < size; i++)
        if (((const unsigned char *)object)[i] != GARBAGE) return false;
    return true;
}

/* Declares `args` as a caller whose header ends at `bytes` would. */
#define SHORTER(name, bytes)                                                                       \
    tks_##name##_args args;                                                                        \
    memset(&args, GARBAGE, sizeof args);                                                           \
    tks_##name##_init(&args, bytes);                                                               \
    EXPECT(args.size == (bytes) && is_garbage_from(&args, bytes, sizeof args))

/* From the shortest struct that an operation takes, which ends before `field`, to the whole. */
#define EVERY_SIZE(name, field)                                                                    \
    for (size_t size = offsetof(tks_##name##_args, field); size <= sizeof(tks_##name##_args);      \
         size += 8)                                                                                \
    shorter_##name(size)

#endif
