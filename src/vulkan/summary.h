/* What top-k and sampling share: a summary of each row, and one workgroup to work from it. */
#ifndef TKS_VULKAN_SUMMARY_H
#define TKS_VULKAN_SUMMARY_H

#include "vulkan/launch.h"
#include "vulkan/params/ranking.h"

extern const tks_vk_shader tks_shader_summarize;

enum {
    /* How many tokens a workgroup can sort. With fewer, more workgroups run at once. */
    TKS_VK_SMALL_POOL = 512,
    TKS_VK_LARGE_POOL = TKS_TOPK_MAX_K,
    TKS_VK_FEW_ROWS = 264 /* a large GPU runs this many large workgroups at once */
};

static inline tks_status tks_vk_summarize(const tks_exec *exec, tks_type type, int64_t rows,
                                          bool also_at_1, struct summarize_params params) {
    const uint32_t groups = groups_of(params.vocab * (uint32_t)tks_element_bytes(type));
    const uint32_t threads = (uint32_t)tks_vk_min(tks_vk_traits_of(exec->device)->threads, 128);
    const tks_vk_kernel kernel = {.shader = &tks_shader_summarize,
                                  .threads = threads,
                                  .constants = {tks_vk_type(type), also_at_1}};
    return tks_vk_dispatch(exec, &kernel, (tks_vk_grid){ceil_div(groups, threads), rows, false},
                           TKS_VK_PARAMS(params));
}

/* A row is a chain of latencies, so a few get large workgroups, and many get small ones that
 * overlap. On a CPU only long rows need large ones: lavapipe ends a thread's loops after 65535
 * turns in all. `kept` is about how many tokens a row keeps. */
static inline tks_vk_kernel tks_vk_ranking_kernel(const tks_device *device,
                                                  const tks_vk_shader *shader, tks_type type,
                                                  int64_t rows, int64_t vocab, int64_t kept) {
    const tks_vk_traits *traits = tks_vk_traits_of(device);
    int64_t threads = traits->threads;
    if (traits->is_software && vocab > 1 << 15)
        threads = vocab > 1 << 17 ? 1024 : TKS_VK_THREADS;
    else if (!traits->is_software && vocab > 1 << 13 && rows <= TKS_VK_FEW_ROWS)
        threads = kept > TKS_VK_SMALL_POOL && rows <= TKS_VK_FEW_ROWS / 2 ? 1024 : 512;
    threads = tks_vk_min(threads, traits->max_threads);
    const bool is_small =
        !traits->is_software && threads <= TKS_VK_THREADS && kept + kept / 2 <= TKS_VK_SMALL_POOL;
    return (tks_vk_kernel){
        .shader = shader,
        .threads = (uint32_t)threads,
        .constants = {tks_vk_type(type), is_small ? TKS_VK_SMALL_POOL : TKS_VK_LARGE_POOL}};
}

#endif
