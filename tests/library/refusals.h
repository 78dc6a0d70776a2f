/* What the tests of refusals share. Each operation has a good_NAME(), which gives a good call. */
#ifndef TKS_TESTS_REFUSALS_H
#define TKS_TESTS_REFUSALS_H

#include "testing.h"

enum { ROWS = 2, WIDTH = 8, K = 2 };

extern char *memory; /* 1 kB, which holds every operand */

void restore_memory(void);
bool is_untouched(void);
static inline void *odd_address(void) { return memory + 770; }

void sampling_refusals(void);
void product_refusals(void);
void expert_refusals(void);
void attention_refusals(void);
void layer_refusals(void);
void refuses_foreign_stacks(const tks_weights *foreign); /* after expert_refusals */

/* Makes one change to a good call's `args` or `exec`. */
#define REFUSES(name, change, status, text)                                                        \
    do {                                                                                           \
        tks_exec exec = on.exec;                                                                   \
        tks_##name##_args args = good_##name();                                                    \
        change;                                                                                    \
        EXPECT_ERROR(tks_##name(&exec, &args), status, text);                                      \
        EXPECT(is_untouched());                                                                    \
    } while (0)

#define INVALID(name, change, text) REFUSES(name, change, TKS_INVALID_ARGUMENT, text)

/* A fault that does not concern pointers, which the workspace function must find as well. */
#define BAD_SHAPE(name, change, text)                                                              \
    do {                                                                                           \
        INVALID(name, change, text);                                                               \
        tks_##name##_args args = good_##name();                                                    \
        change;                                                                                    \
        size_t bytes = 77;                                                                         \
        EXPECT_ERROR(tks_##name##_workspace(on.device, &args, &bytes), TKS_INVALID_ARGUMENT,       \
                     text);                                                                        \
        EXPECT(bytes == 77);                                                                       \
    } while (0)

#define BAD_POINTER(name, field)                                                                   \
    do {                                                                                           \
        INVALID(name, args.field = NULL, #field " is null");                                       \
        INVALID(name, args.field = odd_address(), #field " is 0x");                                \
    } while (0)

#define BAD_STRIDE(name, field)                                                                    \
    BAD_SHAPE(name, args.field = INT64_MAX, #field " is 9223372036854775807")

/* What all operations check in the same way. */
#define BAD_CALLS(name)                                                                            \
    do {                                                                                           \
        BAD_SHAPE(name, args.size = 0, "_args.size is 0");                                         \
        BAD_SHAPE(name, args.size -= 4, "must be a multiple of 8");                                \
        REFUSES(name, args.size += 8, TKS_UNSUPPORTED, "from a newer header");                     \
        INVALID(name, exec.device = NULL, "exec.device is null");                                  \
        INVALID(name, exec.size = 8, "tks_exec.size is 8");                                        \
        INVALID(name, exec.flags = 6, "exec.flags is 0x6");                                        \
        const tks_##name##_args good = good_##name();                                              \
        size_t size;                                                                               \
        EXPECT_ERROR(tks_##name(NULL, &good), TKS_INVALID_ARGUMENT, "tks_exec is null");           \
        EXPECT_ERROR(tks_##name(&on.exec, NULL), TKS_INVALID_ARGUMENT, "_args is null");           \
        EXPECT_ERROR(tks_##name##_workspace(NULL, &good, &size), TKS_INVALID_ARGUMENT,             \
                     "device is null");                                                            \
        EXPECT_ERROR(tks_##name##_workspace(on.device, &good, NULL), TKS_INVALID_ARGUMENT,         \
                     "bytes is null");                                                             \
    } while (0)

/* The good call does write; with no rows it needs no pointer and no workspace. */
#define WRITES_UNLESS_EMPTY(name, count, output)                                                   \
    do {                                                                                           \
        tks_##name##_args args = good_##name();                                                    \
        RUN(name, &args);                                                                          \
        EXPECT(!is_untouched());                                                                   \
        restore_memory();                                                                          \
        tks_exec exec = on.exec;                                                                   \
        exec.workspace_bytes = 0;                                                                  \
        args.count = 0;                                                                            \
        EXPECT(tks_##name(&exec, &args) == TKS_OK && is_untouched());                              \
        args.output = NULL;                                                                        \
        EXPECT(tks_##name(&exec, &args) == TKS_OK);                                                \
    } while (0)

#endif
