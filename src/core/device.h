/* What a back end fills in: a table of kernels and a table of runtime services. */
#ifndef TKS_CORE_DEVICE_H
#define TKS_CORE_DEVICE_H

#include <stdbool.h>

#include <tokstep/tokstep.h>

#include "core/attention.h"
#include "core/rope.h"
#include "core/status.h"

#define TKS_MAX_THREADS 1024

/* Kernels get checked arguments at this library's struct size, with strides resolved, at least one
 * row, and the workspace that they asked for. A workspace size never falls as a shape grows,
 * and unless it is 0 it includes the header. An operation that a back end lacks is null. */
typedef struct tks_kernels {
    size_t (*topk_workspace)(const tks_device *device, const tks_topk_args *args);
    tks_status (*topk)(const tks_exec *exec, const tks_topk_args *args);
    tks_status (*topk_merge)(const tks_exec *exec, const tks_topk_merge_args *args);
    size_t (*sample_workspace)(const tks_device *device, const tks_sample_args *args);
    tks_status (*sample)(const tks_exec *exec, const tks_sample_args *args);
    size_t (*logprobs_workspace)(const tks_device *device, const tks_logprobs_args *args);
    tks_status (*logprobs)(const tks_exec *exec, const tks_logprobs_args *args);
    size_t (*compare_workspace)(const tks_device *device, const tks_compare_args *args);
    tks_status (*compare)(const tks_exec *exec, const tks_compare_args *args);
    size_t (*softmax_workspace)(const tks_device *device, const tks_softmax_args *args);
    tks_status (*softmax)(const tks_exec *exec, const tks_softmax_args *args);
    tks_status (*quantize)(const tks_exec *exec, const tks_quantize_args *args);
    /* Null, unless this one type has a faster kernel. */
    tks_status (*quantize_q8_0)(const tks_exec *exec, const tks_quantize_args *args);
    tks_status (*dequantize)(const tks_exec *exec, const tks_dequantize_args *args);
    /* Of one matrix of the stack. `data` is not yet set. */
    size_t (*matrix_bytes)(const tks_weights *weights);
    /* Fills weights->data, and returns when that is done. */
    tks_status (*pack)(const tks_exec *exec, const tks_weights *weights,
                       const tks_weights_args *source);
    tks_status (*embed)(const tks_exec *exec, const tks_embed_args *args);
    tks_status (*unpack)(const tks_exec *exec, const tks_unpack_args *args);
    /* `activation` is the path to take: TKS_ACTIVATION_FLOAT whenever the weights are floats. */
    size_t (*matvec_workspace)(const tks_device *device, const tks_matvec_args *args);
    tks_status (*matvec)(const tks_exec *exec, const tks_matvec_args *args);
    /* `groups` is 1, or more than `top_groups`. */
    tks_status (*route)(const tks_exec *exec, const tks_route_args *args);
    tks_status (*combine)(const tks_exec *exec, const tks_combine_args *args);
    /* Gets only a pass's tokens, k and the stacks' shapes, and answers for any types and experts.
     */
    size_t (*experts_workspace)(const tks_device *device, const tks_experts_args *args);
    /* Gets one pass. `activation` is the caller's: see tks_path_of. */
    tks_status (*experts)(const tks_exec *exec, const tks_experts_args *args);
    size_t (*attention_workspace)(const tks_device *device, const tks_attention_job *job);
    tks_status (*attention)(const tks_exec *exec, const tks_attention_job *job);
    size_t (*attention_scores_workspace)(const tks_device *device, const tks_attention_job *job);
    tks_status (*attention_scores)(const tks_exec *exec, const tks_attention_job *job);
    size_t (*attention_apply_workspace)(const tks_device *device, const tks_attention_job *job);
    tks_status (*attention_apply)(const tks_exec *exec, const tks_attention_job *job);
    tks_status (*attention_merge)(const tks_exec *exec, const tks_attention_merge_args *args);
    tks_status (*kv_append)(const tks_exec *exec, const tks_append_job *job);
    tks_status (*rms_norm)(const tks_exec *exec, const tks_rms_norm_args *args);
    tks_status (*rope)(const tks_exec *exec, const tks_rope_job *job);
    tks_status (*advance)(const tks_exec *exec, const tks_advance_args *args);
    tks_status (*floor)(const tks_exec *exec, const tks_floor_args *args);
    bool (*has_weight_type)(tks_type type); /* null if it has them all */
    bool packs_from_host; /* `pack` reads the host's memory, which the device's is apart from */
    /* The greatest stride of a tks_heads, a tks_kv_side or a page table, in what the public struct
     * counts. 0 for no limit. */
    int64_t max_attention_stride;
    bool has_dots; /* whether a CPU's products may use instructions for dot products of bytes */
    bool prefers_one_stream; /* a CPU whose Q8_0 path is fastest reading one place at a time */
} tks_kernels;

typedef enum tks_direction { TKS_TO_DEVICE, TKS_TO_HOST, TKS_ON_DEVICE } tks_direction;

/* The services behind <tokstep/runtime.h>. */
typedef struct tks_runtime {
    void (*close)(tks_device *device);
    tks_status (*allocate)(const tks_device *device, size_t bytes, void **address);
    void (*release)(const tks_device *device, void *address);
    tks_status (*copy)(const tks_exec *exec, void *to, const void *from, size_t bytes,
                       tks_direction direction);
    tks_status (*zero)(const tks_exec *exec, void *address, size_t bytes);
    tks_status (*stream_create)(const tks_device *device, void **stream);
    void (*stream_destroy)(const tks_device *device, void *stream);
    tks_status (*synchronize)(const tks_exec *exec);
    tks_status (*graph_begin)(const tks_exec *exec);
    tks_status (*graph_end)(const tks_exec *exec, void **graph);
    void (*graph_destroy)(const tks_device *device, void *graph);
    /* Waits and times the replay, unless `seconds` is null. */
    tks_status (*graph_launch)(const tks_exec *exec, void *graph, double *seconds);
} tks_runtime;

struct tks_device {
    tks_device_info info;
    tks_kernels kernels;
    const tks_runtime *runtime;
    tks_parallel_for parallel_for;
    void *pool;
    void *state; /* the back end's own */
};

/* Runs task(job, i) for each i in [0, count) on the CPU device's threads. A single task runs on the
 * calling thread. */
TKS_C_LINKAGE void tks_parallel(const tks_device *device, int64_t count, tks_task task, void *job);

/* The same on the default threads, for what a GPU's back end does on the host. */
TKS_C_LINKAGE void tks_parallel_on_host(int64_t count, tks_task task, void *job);

/* The thread count that TKS_ALL_THREADS stands for. */
TKS_C_LINKAGE int tks_default_threads(const tks_device_options *options);

#endif
