/* The state behind a Vulkan tks_device, and the services that its parts give each other. */
#ifndef TKS_VULKAN_GPU_H
#define TKS_VULKAN_GPU_H

#include <pthread.h>

#include "vulkan/launch.h"

/* Calls collect in a command buffer until something needs them to run. */
typedef struct tks_vk_stream {
    const void *mark; /* tells it from a command buffer, which has the loader's pointer here */
    struct tks_vk_stream *next;
    struct tks_vk_batch *open; /* null while it has none */
    uint32_t dispatches;       /* in that */
    uint64_t ticket;           /* the timeline's value once all that it submitted is done */
    struct tks_vk_graph *recording;
    VkResult loss; /* why collected calls never ran, until the stream's owner has been told */
} tks_vk_stream;

enum { TKS_VK_PIPELINE_LISTS = 256 };

typedef struct tks_vk_gpu {
    tks_vk_api api;
    tks_vk_traits traits;
    VkDevice device;
    VkQueue queue;
    bool is_adopted;

    /* Guards the queue, the pool, the streams and the lists. It is never held during a wait or
     * a compilation. */
    pthread_mutex_t lock;
    VkCommandPool pool;
    VkSemaphore timeline;
    uint64_t last_ticket;
    tks_vk_stream default_stream; /* the first of the list */
    struct tks_vk_batch *batches;
    VkPipelineLayout layout;
    struct tks_vk_pipeline *pipelines[TKS_VK_PIPELINE_LISTS];
    struct tks_vk_allocation *allocations;

    pthread_mutex_t staging_lock; /* held for a whole transfer, and taken before the other */
    struct tks_vk_allocation *staging;
} tks_vk_gpu;

static inline tks_vk_gpu *tks_vk_gpu_of(const tks_device *device) { return device->state; }

static inline tks_status tks_vk_out_of_memory(void) {
    return TKS_FAIL(TKS_DEVICE_FAILURE, "out of host memory");
}

/* Each part's close also takes one that never opened, or only partly. */

/* pipelines.c. Call the last without the lock. */
tks_status tks_vk_pipelines_open(tks_vk_gpu *gpu);
void tks_vk_pipelines_close(tks_vk_gpu *gpu);
tks_status tks_vk_find_pipeline(tks_vk_gpu *gpu, const tks_vk_kernel *kernel, VkPipeline *pipeline);

/* streams.c */
tks_status tks_vk_streams_open(tks_vk_gpu *gpu);
void tks_vk_streams_close(tks_vk_gpu *gpu);
/* Submits what every stream has collected, and waits for it. */
void tks_vk_finish_all(tks_vk_gpu *gpu);
tks_status tks_vk_stream_create(const tks_device *device, void **stream);
void tks_vk_stream_destroy(const tks_device *device, void *stream);
/* Refuses the caller's command buffer, and a stream that is recording. */
tks_status tks_vk_check_can_wait(const tks_exec *exec);
tks_status tks_vk_synchronize(const tks_exec *exec);
tks_status tks_vk_graph_begin(const tks_exec *exec);
tks_status tks_vk_graph_end(const tks_exec *exec, void **graph);
void tks_vk_graph_destroy(const tks_device *device, void *graph);
tks_status tks_vk_graph_launch(const tks_exec *exec, void *graph, double *seconds);

/* memory.c */
void tks_vk_memory_close(tks_vk_gpu *gpu);
tks_status tks_vk_allocate(const tks_device *device, size_t bytes, void **address);
void tks_vk_release(const tks_device *device, void *address);
tks_status tks_vk_copy(const tks_exec *exec, void *to, const void *from, size_t bytes,
                       tks_direction direction);
tks_status tks_vk_zero(const tks_exec *exec, void *address, size_t bytes);

#endif
