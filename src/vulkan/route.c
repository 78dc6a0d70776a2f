#include "vulkan/params/route.h"
#include "vulkan/kernels.h"

extern const tks_vk_shader tks_shader_route;

static tks_status run_route(const tks_exec *exec, const tks_route_args *args) {
    const tks_vk_traits *traits = tks_vk_traits_of(exec->device);
    const struct route_params params = {.logits = tks_vk_address(args->logits),
                                        .indices = tks_vk_address(args->indices),
                                        .weights = tks_vk_address(args->weights),
                                        .bias = tks_vk_address(args->bias),
                                        .expert_scales = tks_vk_address(args->expert_scales),
                                        .stride =
                                            args->logits_stride * tks_element_bytes(args->type),
                                        .tokens = (uint32_t)args->tokens,
                                        .experts = (uint32_t)args->experts,
                                        .k = (uint32_t)args->k,
                                        .type = tks_vk_type(args->type),
                                        .score = (uint32_t)args->score,
                                        .groups = (uint32_t)args->groups,
                                        .top_groups = (uint32_t)args->top_groups,
                                        .sums_two = args->group_score == TKS_GROUP_TOP2_SUM,
                                        .renormalizes = (uint32_t)args->renormalize,
                                        .scale = args->scale};
    const uint32_t slots =
        1U << tks_vk_log2(tks_vk_max(ceil_div(params.experts, traits->lanes), 4));
    const tks_vk_kernel kernel = {
        &tks_shader_route,
        (uint32_t)tks_vk_max((int64_t)ROUTE_WARPS * traits->lanes, traits->subgroup_size),
        {slots, !args->bias && args->groups == 1}};
    const tks_vk_grid grid = {1, tks_vk_ceil_div(args->tokens, ROUTE_WARPS), false};
    return tks_vk_dispatch(exec, &kernel, grid, TKS_VK_PARAMS(params));
}

void tks_vk_install_route(tks_kernels *kernels) { kernels->route = run_route; }
