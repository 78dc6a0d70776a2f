/* Devices, and the execution context that comes with each call. */
#ifndef TOKSTEP_DEVICE_H
#define TOKSTEP_DEVICE_H

#include <tokstep/base.h>

/* Immutable once open, so threads may share it. */
typedef struct tks_device tks_device;

typedef int32_t tks_backend;
enum { TKS_BACKEND_CPU = 0, TKS_BACKEND_CUDA = 1, TKS_BACKEND_VULKAN = 2 };

#define TKS_DEVICE_NAME_BYTES 32
#define TKS_ALL_THREADS INT64_C(-1)

typedef void (*tks_task)(void *job, int64_t index);

/* Calls task(job, i) once for each i in [0, count), in any order and on any threads, and returns
 * when all are done. Tasks never wait for each other. Each may use 128 kB of stack, and so may
 * any operation on the thread that calls it. */
typedef void (*tks_parallel_for)(void *pool, int64_t count, tks_task task, void *job);

/* Options for the CPU. Other devices ignore them. */
typedef struct tks_device_options {
    size_t size;
    /* The highest instruction set to use: "reference", "avx2", "avx512" or "neon". Default: null,
     * which takes the environment's TOKSTEP_ISA, or else the best that the processor has. One
     * that this build lacks, such as "neon" on x86, sets no limit. */
    const char *max_isa;
    /* The most threads to split work for, up to 1024. Default: TKS_ALL_THREADS. */
    int64_t threads;
    tks_parallel_for parallel_for; /* default: null, for OpenMP */
    void *pool;                    /* passed to parallel_for */
} tks_device_options;

typedef struct tks_device_info {
    size_t size;
    char name[TKS_DEVICE_NAME_BYTES]; /* as tks_device_open takes it: "cuda:0", "cpu:avx2" */
    char isa[32];    /* the code that runs: "avx512", "compute_90", "lanes32+dot" */
    char model[128]; /* the maker's name for the hardware */
    int64_t memory_bytes;
    int64_t cache_bytes; /* the last level; 0 if unknown */
    int32_t processors;  /* threads in use on a CPU, multiprocessors on a GPU; 0 if unknown */
    tks_backend backend;
} tks_device_info;

/* Writes the names of up to `capacity` devices, best first, and returns how many there are. Each
 * instruction set that the processor has, and TOKSTEP_ISA allows, is listed. A Vulkan driver that
 * runs on the CPU is not, though it opens by name. A later release may order them otherwise, and
 * Vulkan lacks some operations: see vulkan.h. */
TKS_API size_t tks_device_list(char (*names)[TKS_DEVICE_NAME_BYTES], size_t capacity);

TKS_API void tks_device_options_init(tks_device_options *options, size_t size);

/* Opens "cuda" (the same as "cuda:0"), "cuda:N", "vulkan" and "vulkan:N" likewise, "cpu" (the best
 * instruction set allowed), or one of "cpu:avx512", "cpu:avx2", "cpu:neon" and "cpu:reference".
 * `options` may be null.
 *
 * A CUDA device adopts the calling thread's current context if that is on the same GPU, and the
 * GPU's primary context otherwise. A context that the caller created must outlast the device.
 * Every call leaves the thread's current context as it was. */
TKS_API tks_status tks_device_open(const char *name, const tks_device_options *options,
                                   tks_device **device);

/* Destroy the device's buffers, weights, streams and graphs first. Null is ignored. */
TKS_API void tks_device_close(tks_device *device);

/* Pass sizeof *info. Afterwards info->size tells how many bytes this library filled. */
TKS_API tks_status tks_device_get_info(const tks_device *device, tks_device_info *info,
                                       size_t size);

/* On Hopper and later, a kernel is launched while the one before it still runs, and waits for that
 * one before it touches any memory but packed weights. This flag launches it the ordinary way.
 *
 * Either way, the kernel lets its successor start early. So a caller's own kernel that asks for
 * dependent launch must wait before it reads what any earlier kernel wrote, not only the last. */
#define TKS_NO_DEPENDENT_LAUNCH UINT64_C(1)

#define TKS_WORKSPACE_ALIGNMENT 16

/* A workspace begins with counters that are zero between calls. The rest may hold anything. */
#define TKS_WORKSPACE_HEADER_BYTES 16384

/* Where and how a call runs.
 *
 * The workspace is device memory, zeroed once. It then serves every operation, in any order, on one
 * stream (on a CPU, one calling thread) at a time. The size for a shape covers every smaller one.
 */
typedef struct tks_exec {
    size_t size;
    const tks_device *device;
    /* From tks_stream_create, or any cudaStream_t or VkCommandBuffer. Default: null, the default
     * stream. */
    void *stream;
    void *workspace;
    size_t workspace_bytes;
    uint64_t flags;
} tks_exec;

TKS_API void tks_exec_init(tks_exec *exec, size_t size);

/* Queues the zeroing of the workspace's counters: for memory that was never zeroed, or after a call
 * that was cut short. */
TKS_API tks_status tks_workspace_reset(const tks_exec *exec);

#endif
