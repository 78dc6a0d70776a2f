/* What top-k and sampling share: a summary of each row, and one workgroup to work from it. */
#ifndef TKS_VULKAN_SUMMARY_H
#define TKS_VULKAN_SUMMARY_H

#include "vulkan/launch.h"
#include "vulkan/params/ranking.h"

extern const tks_vk_shader tks_shader_summarize;

static inline tks_status tks_vk_summarize(const tks_exec *exec, tks_type type, int64_t rows,
                                          bool also_at_1, struct summarize_params params) {
    const uint32_t threads = tks_vk_traits_of(exec->device)->threads;
    const tks_vk_kernel kernel = {
        &tks_shader_summarize, threads, {tks_vk_type(type), also_at_1}};
    const uint32_t groups = groups_of(params.vocab * (uint32_t)tks_element_bytes(type));
    const tks_vk_grid grid = {ceil_div(groups, threads), rows, false};
    return tks_vk_dispatch(exec, &kernel, grid, TKS_VK_PARAMS(params));
}

/* A few rows get the largest workgroups. Many get small ones, so that more of them overlap. */
static inline uint32_t tks_vk_threads_per_row(const tks_device *device, int64_t rows,
                                              int64_t vocab) {
    const tks_vk_traits *traits = tks_vk_traits_of(device);
    return rows <= 132 && vocab > 32 * (int64_t)TKS_VK_THREADS * (traits->is_software ? 16 : 1) ? traits->max_threads : traits->threads;
}

#endif
