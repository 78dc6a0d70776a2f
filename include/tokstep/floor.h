/* The yardstick for benchmarks: a plain kernel that reads or copies bytes and computes nothing. It
 * is launched like any other operation, so its time is the floor for one that moves as much. */
#ifndef TOKSTEP_FLOOR_H
#define TOKSTEP_FLOOR_H

#include <tokstep/device.h>

/* Pointers are to device memory, aligned to 16 bytes. */
typedef struct tks_floor_args {
    size_t size;
    const void *input;
    void *output;  /* gets a copy, and must not overlap the input; default: null, to only read */
    int64_t bytes; /* a multiple of 16 */
} tks_floor_args;

TKS_API void tks_floor_init(tks_floor_args *args, size_t size);
TKS_API tks_status tks_floor_workspace(const tks_device *device, const tks_floor_args *args,
                                       size_t *bytes);
TKS_API tks_status tks_floor(const tks_exec *exec, const tks_floor_args *args);

#endif
