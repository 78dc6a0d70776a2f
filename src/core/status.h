/* How a failure is reported. */
#ifndef TKS_CORE_STATUS_H
#define TKS_CORE_STATUS_H

#include <tokstep/base.h>

/* Marks a function that the CUDA back end shares with the C code. */
#ifdef __cplusplus
#define TKS_C_LINKAGE extern "C"
#else
#define TKS_C_LINKAGE
#endif

TKS_C_LINKAGE void tks_set_error(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Sets the thread's message and yields `status`. A macro, so that analysers see the value. */
#define TKS_FAIL(status, ...) (tks_set_error(__VA_ARGS__), (tks_status)(status))

/* Returns from the calling function if `call` fails. */
#define TKS_TRY(call)                                                                              \
    do {                                                                                           \
        const tks_status tried_ = (call);                                                          \
        if (tried_ != TKS_OK) return tried_;                                                       \
    } while (0)

#endif
