/* What top-k and sampling share: a summary of each row, and one workgroup to work from it. */
#ifndef TKS_VULKAN_SUMMARY_H
#define TKS_VULKAN_SUMMARY_H

#include "vulkan/launch.h"
#include "vulkan/params/ranking.h"

extern const tks_vk_shader tks_shader_summarize;

static inline tks_status tks_vk_summarize(const tks_exec *exec, tks_type type, int64_t rows,
                                          bool also_at_1, struct summarize_params params) {
    const uint32_t groups = groups_of(params.vocab * (uint32_t)tks_element_bytes(type));
    const bool is_large = rows * groups >= 1 << 20 && groups >= 4 * TKS_VK_THREADS;
    const uint32_t rounds = is_large ? (uint32_t)KNOB("SR", 4) : 1, threads = (uint32_t)tks_vk_min(tks_vk_traits_of(exec->device)->threads, 128);
    const tks_vk_kernel kernel = {.shader = &tks_shader_summarize, .threads = threads, .constants = {tks_vk_type(type), also_at_1, rounds}};
    const tks_vk_grid grid = {ceil_div(groups, threads * rounds), rows, false};
    if (getenv("TWICE")) tks_vk_dispatch(exec, &kernel, grid, TKS_VK_PARAMS(params)); /*KNOB*/
    return tks_vk_dispatch(exec, &kernel, grid, TKS_VK_PARAMS(params));
}

/* A row is a chain of latencies. A few get large workgroups, and many get small ones with little
 * shared memory, so that more of them overlap. `room` is how many tokens it must be able to sort. */
static inline tks_vk_kernel tks_vk_ranking_kernel(const tks_device *device, const tks_vk_shader *shader, tks_type type,
                                                  int64_t rows, int64_t vocab, int64_t room) {
    const tks_vk_traits *traits = tks_vk_traits_of(device);
    const bool is_wide = traits->is_software ? vocab > 1 << 15 : vocab > 1 << 13 && rows <= 160;
    const int64_t threads = is_wide ? tks_vk_min(traits->max_threads, traits->is_software && vocab > 1 << 17 ? 1024 : KNOB("RT", 512)) : tks_vk_min(traits->threads, KNOB("RS", 128));
    return (tks_vk_kernel){.shader = shader, .threads = (uint32_t)threads,
                           .constants = {tks_vk_type(type), !is_wide && room <= 512 ? 512 : TKS_TOPK_MAX_K, (uint32_t)KNOB("STOP", 0)}};
}

#endif
