/* Streams and graphs. A submit can cost 0.3 ms, so a stream collects its calls in one command
 * buffer. A graph is a command buffer that is submitted again and again. Every submit moves the
 * device's one timeline on, and to wait is to wait for a value of that: a ticket. */
#include <stdlib.h>

#include "vulkan/gpu.h"

/* So that a caller who never waits still sees progress. */
enum { MAX_DISPATCHES = 2048 };

/* A stream's command buffer after its submit. It is used again once its ticket is reached. */
typedef struct tks_vk_batch {
    struct tks_vk_batch *next;
    VkCommandBuffer commands;
    uint64_t ticket;
} tks_vk_batch;

typedef struct tks_vk_graph {
    VkCommandBuffer commands;
    VkQueryPool timestamps; /* null if the queue has none */
    uint64_t ticket;        /* of its latest replay */
} tks_vk_graph;

tks_status tks_vk_streams_open(tks_vk_gpu *gpu) {
    const VkCommandPoolCreateInfo pool = {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                          .flags = VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
                                          .queueFamilyIndex = gpu->traits.queue_family};
    TKS_TRY(tks_vk_check(gpu->api.CreateCommandPool(gpu->device, &pool, NULL, &gpu->pool),
                         "create a command pool"));
    const VkSemaphoreTypeCreateInfo type = {.sType = VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO,
                                            .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE};
    const VkSemaphoreCreateInfo info = {.sType = VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO,
                                        .pNext = &type};
    return tks_vk_check(gpu->api.CreateSemaphore(gpu->device, &info, NULL, &gpu->timeline),
                        "create a semaphore");
}

void tks_vk_streams_close(tks_vk_gpu *gpu) {
    if (gpu->timeline) {
        tks_vk_finish_all(gpu);
        gpu->api.DestroySemaphore(gpu->device, gpu->timeline, NULL);
    }
    for (tks_vk_batch *batch = gpu->batches, *next; batch; batch = next)
        next = batch->next, free(batch);
    if (gpu->pool) gpu->api.DestroyCommandPool(gpu->device, gpu->pool, NULL);
}

static tks_status wait_for(const tks_vk_gpu *gpu, uint64_t ticket) {
    const VkSemaphoreWaitInfo info = {.sType = VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO,
                                      .semaphoreCount = 1,
                                      .pSemaphores = &gpu->timeline,
                                      .pValues = &ticket};
    return tks_vk_check(gpu->api.WaitSemaphores(gpu->device, &info, UINT64_MAX), "finish its work");
}

/* From here to the entry points, the lock is held. */

static const char stream_mark;

/* Gives null if the handle is the caller's command buffer. */
static tks_status find_stream(tks_vk_gpu *gpu, const void *handle, tks_vk_stream **stream) {
    *stream = &gpu->default_stream;
    while (handle && *stream && *stream != handle) *stream = (*stream)->next;
    if (*stream || *(const void *const *)handle != &stream_mark) return TKS_OK;
    return TKS_FAIL(TKS_INVALID_ARGUMENT, "exec.stream belongs to another device");
}

static tks_status find_idle_stream(tks_vk_gpu *gpu, const void *handle, tks_vk_stream **stream) {
    TKS_TRY(find_stream(gpu, handle, stream));
    if (!*stream)
        return TKS_FAIL(TKS_INVALID_ARGUMENT,
                        "exec.stream is the caller's command buffer, but this call needs a stream "
                        "from tks_stream_create, or null");
    if (!(*stream)->recording) return TKS_OK;
    return TKS_FAIL(TKS_INVALID_ARGUMENT,
                    "exec.stream is recording a graph, and this call cannot be recorded");
}

static tks_status allocate_commands(const tks_vk_gpu *gpu, VkCommandBuffer *commands) {
    const VkCommandBufferAllocateInfo info = {.sType =
                                                  VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                              .commandPool = gpu->pool,
                                              .commandBufferCount = 1};
    return tks_vk_check(gpu->api.AllocateCommandBuffers(gpu->device, &info, commands),
                        "allocate a command buffer");
}

static tks_status begin(const tks_vk_gpu *gpu, VkCommandBuffer commands,
                        VkCommandBufferUsageFlags usage) {
    const VkCommandBufferBeginInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                           .flags = usage};
    return tks_vk_check(gpu->api.BeginCommandBuffer(commands, &info), "begin a command buffer");
}

/* The host may read whatever a finished command buffer wrote. */
static VkResult end(const tks_vk_gpu *gpu, VkCommandBuffer commands) {
    const VkMemoryBarrier barrier = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, NULL,
                                     VK_ACCESS_SHADER_WRITE_BIT, VK_ACCESS_HOST_READ_BIT};
    gpu->api.CmdPipelineBarrier(commands, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT,
                                VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &barrier, 0, NULL, 0, NULL);
    return gpu->api.EndCommandBuffer(commands);
}

static tks_status open_batch(tks_vk_gpu *gpu, tks_vk_stream *stream) {
    uint64_t reached;
    TKS_TRY(tks_vk_check(gpu->api.GetSemaphoreCounterValue(gpu->device, gpu->timeline, &reached),
                         "finish its work"));
    tks_vk_batch *batch = gpu->batches;
    while (batch && batch->ticket > reached) batch = batch->next;
    if (!batch) {
        VkCommandBuffer commands;
        TKS_TRY(allocate_commands(gpu, &commands));
        batch = malloc(sizeof *batch);
        if (!batch) return tks_vk_out_of_memory();
        *batch = (tks_vk_batch){gpu->batches, commands, 0};
        gpu->batches = batch;
    }
    TKS_TRY(begin(gpu, batch->commands, VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT));
    batch->ticket = UINT64_MAX;
    stream->open = batch, stream->dispatches = 0;
    return TKS_OK;
}

/* Submits what the stream has collected, and with it the graph unless that is null. Any thread may
 * do that, so a failure is left for take_loss. */
static void submit(tks_vk_gpu *gpu, tks_vk_stream *stream, tks_vk_graph *graph) {
    VkCommandBuffer commands[2];
    uint32_t count = 0;
    tks_vk_batch *batch = stream->open;
    stream->open = NULL;
    VkResult result = batch ? end(gpu, commands[count++] = batch->commands) : VK_SUCCESS;
    if (graph) commands[count++] = graph->commands;
    if (count == 0) return;
    const uint64_t ticket = gpu->last_ticket + 1;
    const VkTimelineSemaphoreSubmitInfo values = {
        .sType = VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO,
        .signalSemaphoreValueCount = 1,
        .pSignalSemaphoreValues = &ticket};
    const VkSubmitInfo info = {.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                               .pNext = &values,
                               .commandBufferCount = count,
                               .pCommandBuffers = commands,
                               .signalSemaphoreCount = 1,
                               .pSignalSemaphores = &gpu->timeline};
    if (result == VK_SUCCESS) result = gpu->api.QueueSubmit(gpu->queue, 1, &info, VK_NULL_HANDLE);
    if (result != VK_SUCCESS) {
        stream->loss = result;
        if (batch) batch->ticket = 0;
        return;
    }
    gpu->last_ticket = stream->ticket = ticket;
    if (batch) batch->ticket = ticket;
    if (graph) graph->ticket = ticket;
}

static tks_status take_loss(tks_vk_stream *stream) {
    const VkResult loss = stream->loss;
    stream->loss = VK_SUCCESS;
    return tks_vk_check(loss, "submit the stream's calls");
}

/* Only the caller records transfers, so only on its device can one come before. */
static void record_barrier(const tks_vk_gpu *gpu, VkCommandBuffer commands) {
    const bool after_transfers = gpu->is_adopted;
    const VkMemoryBarrier barrier = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, NULL,
                                     VK_ACCESS_SHADER_WRITE_BIT |
                                         tks_vk_flag(after_transfers, VK_ACCESS_TRANSFER_WRITE_BIT),
                                     VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT};
    const VkPipelineStageFlags compute = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT;
    gpu->api.CmdPipelineBarrier(
        commands, compute | tks_vk_flag(after_transfers, VK_PIPELINE_STAGE_TRANSFER_BIT), compute,
        0, 1, &barrier, 0, NULL, 0, NULL);
}

static tks_status record(tks_vk_gpu *gpu, void *handle, VkPipeline pipeline, tks_vk_grid grid,
                         const void *params, size_t bytes) {
    const int64_t layers = tks_vk_ceil_div(grid.outer, TKS_VK_GRID);
    if (layers > TKS_VK_GRID)
        return TKS_FAIL(TKS_UNSUPPORTED, "this call needs more than Vulkan's 2^32 workgroups");
    tks_vk_stream *stream;
    TKS_TRY(find_stream(gpu, handle, &stream));
    const bool collects = stream && !stream->recording;
    if (collects && !stream->open) TKS_TRY(open_batch(gpu, stream));
    VkCommandBuffer commands = collects ? stream->open->commands
                               : stream ? stream->recording->commands
                                        : handle;
    if (!grid.is_independent) record_barrier(gpu, commands);
    gpu->api.CmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline);
    gpu->api.CmdPushConstants(commands, gpu->layout, VK_SHADER_STAGE_COMPUTE_BIT, 0,
                              (uint32_t)bytes, params);
    gpu->api.CmdDispatch(commands, (uint32_t)grid.inner,
                         (uint32_t)tks_vk_ceil_div(grid.outer, layers), (uint32_t)layers);
    if (!collects || ++stream->dispatches < MAX_DISPATCHES) return TKS_OK;
    submit(gpu, stream, NULL);
    return take_loss(stream);
}

static void free_graph(const tks_vk_gpu *gpu, tks_vk_graph *graph) {
    if (graph->commands) gpu->api.FreeCommandBuffers(gpu->device, gpu->pool, 1, &graph->commands);
    if (graph->timestamps) gpu->api.DestroyQueryPool(gpu->device, graph->timestamps, NULL);
    free(graph);
}

static void stamp(const tks_vk_gpu *gpu, const tks_vk_graph *graph, uint32_t which) {
    if (!graph->timestamps) return;
    if (which == 0) gpu->api.CmdResetQueryPool(graph->commands, graph->timestamps, 0, 2);
    gpu->api.CmdWriteTimestamp(graph->commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT,
                               graph->timestamps, which);
}

static tks_status start_graph(const tks_vk_gpu *gpu, tks_vk_graph *graph) {
    const VkQueryPoolCreateInfo info = {.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                        .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                        .queryCount = 2};
    if (gpu->traits.timestamp_bits)
        TKS_TRY(tks_vk_check(gpu->api.CreateQueryPool(gpu->device, &info, NULL, &graph->timestamps),
                             "create a query pool"));
    TKS_TRY(allocate_commands(gpu, &graph->commands));
    TKS_TRY(begin(gpu, graph->commands, VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT));
    stamp(gpu, graph, 0);
    return TKS_OK;
}

static tks_status begin_graph(tks_vk_gpu *gpu, const void *handle) {
    tks_vk_stream *stream;
    TKS_TRY(find_idle_stream(gpu, handle, &stream));
    tks_vk_graph *graph = calloc(1, sizeof *graph);
    if (!graph) return tks_vk_out_of_memory();
    const tks_status status = start_graph(gpu, graph);
    if (status == TKS_OK)
        stream->recording = graph;
    else
        free_graph(gpu, graph);
    return status;
}

static tks_status end_graph(tks_vk_gpu *gpu, const void *handle, void **made) {
    tks_vk_stream *stream;
    TKS_TRY(find_stream(gpu, handle, &stream));
    if (!stream || !stream->recording)
        return TKS_FAIL(TKS_INVALID_ARGUMENT, "exec.stream is not recording a graph");
    tks_vk_graph *graph = stream->recording;
    stream->recording = NULL;
    stamp(gpu, graph, 1);
    const tks_status status = tks_vk_check(end(gpu, graph->commands), "end a command buffer");
    if (status == TKS_OK)
        *made = graph;
    else
        free_graph(gpu, graph);
    return status;
}

/* The entry points. */

static tks_vk_gpu *lock(const tks_device *device) {
    tks_vk_gpu *gpu = tks_vk_gpu_of(device);
    pthread_mutex_lock(&gpu->lock);
    return gpu;
}

static tks_status unlock(tks_vk_gpu *gpu, tks_status status) {
    pthread_mutex_unlock(&gpu->lock);
    return status;
}

tks_status tks_vk_dispatch(const tks_exec *exec, const tks_vk_kernel *kernel, tks_vk_grid grid,
                           const void *params, size_t bytes) {
    VkPipeline pipeline;
    TKS_TRY(tks_vk_find_pipeline(tks_vk_gpu_of(exec->device), kernel, &pipeline));
    tks_vk_gpu *gpu = lock(exec->device);
    return unlock(gpu, record(gpu, exec->stream, pipeline, grid, params, bytes));
}

tks_status tks_vk_check_can_wait(const tks_exec *exec) {
    tks_vk_gpu *gpu = lock(exec->device);
    tks_vk_stream *stream;
    return unlock(gpu, find_idle_stream(gpu, exec->stream, &stream));
}

static tks_status flush(const tks_exec *exec, tks_vk_graph *graph, bool waits) {
    tks_vk_gpu *gpu = lock(exec->device);
    tks_vk_stream *stream;
    tks_status status = find_idle_stream(gpu, exec->stream, &stream);
    if (status == TKS_OK) submit(gpu, stream, graph), status = take_loss(stream);
    const uint64_t ticket = stream ? stream->ticket : 0;
    TKS_TRY(unlock(gpu, status));
    return waits ? wait_for(gpu, ticket) : TKS_OK;
}

tks_status tks_vk_synchronize(const tks_exec *exec) { return flush(exec, NULL, true); }

void tks_vk_finish_all(tks_vk_gpu *gpu) {
    pthread_mutex_lock(&gpu->lock);
    for (tks_vk_stream *stream = &gpu->default_stream; stream; stream = stream->next)
        submit(gpu, stream, NULL);
    const uint64_t ticket = gpu->last_ticket;
    pthread_mutex_unlock(&gpu->lock);
    wait_for(gpu, ticket);
}

tks_status tks_vk_stream_create(const tks_device *device, void **stream) {
    tks_vk_stream *made = calloc(1, sizeof *made);
    if (!made) return tks_vk_out_of_memory();
    tks_vk_gpu *gpu = lock(device);
    made->mark = &stream_mark;
    made->next = gpu->default_stream.next, gpu->default_stream.next = made;
    *stream = made;
    return unlock(gpu, TKS_OK);
}

void tks_vk_stream_destroy(const tks_device *device, void *stream) {
    tks_vk_gpu *gpu = lock(device);
    tks_vk_stream **link = &gpu->default_stream.next;
    while (*link && *link != stream) link = &(*link)->next;
    tks_vk_stream *found = *link;
    if (found) {
        submit(gpu, found, NULL);
        if (found->recording) free_graph(gpu, found->recording);
        *link = found->next;
        free(found);
    }
    unlock(gpu, TKS_OK);
}

tks_status tks_vk_graph_begin(const tks_exec *exec) {
    tks_vk_gpu *gpu = lock(exec->device);
    return unlock(gpu, begin_graph(gpu, exec->stream));
}

tks_status tks_vk_graph_end(const tks_exec *exec, void **graph) {
    tks_vk_gpu *gpu = lock(exec->device);
    return unlock(gpu, end_graph(gpu, exec->stream, graph));
}

void tks_vk_graph_destroy(const tks_device *device, void *graph) {
    wait_for(tks_vk_gpu_of(device), ((const tks_vk_graph *)graph)->ticket);
    tks_vk_gpu *gpu = lock(device);
    free_graph(gpu, graph);
    unlock(gpu, TKS_OK);
}

tks_status tks_vk_graph_launch(const tks_exec *exec, void *graph, double *seconds) {
    const tks_vk_gpu *gpu = tks_vk_gpu_of(exec->device);
    VkQueryPool timestamps = ((const tks_vk_graph *)graph)->timestamps;
    if (seconds && !timestamps)
        return TKS_FAIL(TKS_UNSUPPORTED, "%s has no timestamps", exec->device->info.name);
    TKS_TRY(flush(exec, graph, seconds != NULL));
    if (!seconds) return TKS_OK;
    uint64_t ticks[2];
    TKS_TRY(tks_vk_check(gpu->api.GetQueryPoolResults(
                             gpu->device, timestamps, 0, 2, sizeof ticks, ticks, sizeof *ticks,
                             VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
                         "read its timestamps"));
    const uint64_t elapsed =
        (ticks[1] - ticks[0]) & UINT64_MAX >> (64 - gpu->traits.timestamp_bits);
    *seconds = (double)elapsed * gpu->traits.properties.limits.timestampPeriod * 1e-9;
    return TKS_OK;
}
