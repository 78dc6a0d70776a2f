#include "vulkan/params/route.h"
#include "vulkan/kernels.h"

extern const tks_vk_shader tks_shader_route;

static tks_status run_route(const tks_exec *exec, const tks_route_args *args) {
    const tks_vk_traits *traits = tks_vk_traits_of(exec->device);
    const struct route_params params = {
        .logits = tks_vk_address(args->logits),
        .indices = tks_vk_address(args->indices),
        .weights = tks_vk_address(args->weights),
        .bias = tks_vk_address(args->bias),
        .expert_scales = tks_vk_address(args->expert_scales),
        .stride = args->logits_stride * tks_element_bytes(args->type),
        .tokens = (uint32_t)args->tokens,
        .groups = (uint32_t)args->groups,
        .top_groups = (uint32_t)args->top_groups,
        .options = tks_vk_field(tks_vk_type(args->type), TYPE_FIELD) |
                   tks_vk_field(args->score, SCORE_FIELD) | tks_vk_field(args->k, K_FIELD) |
                   tks_vk_field(args->experts, EXPERTS_FIELD) |
                   tks_vk_flag(args->group_score == TKS_GROUP_SCORE_TOP2_SUM, SUMS_TWO) |
                   tks_vk_flag(args->renormalize, RENORMALIZES) |
                   tks_vk_flag(args->bias, HAS_BIAS) | tks_vk_flag(args->groups > 1, HAS_GROUPS),
        .scale = args->scale};
    /* A GPU gets a pipeline for each router. A CPU shares them, since it is slow to compile. */
    const uint32_t slots = ceil_div((uint32_t)args->experts, traits->lanes);
    const tks_vk_kernel kernel = {
        .shader = &tks_shader_route,
        .threads =
            (uint32_t)tks_vk_max((int64_t)ROUTE_WARPS * traits->lanes, traits->subgroup_size),
        .constants = {traits->is_software ? 1U << tks_vk_log2(tks_vk_max(slots, 4)) : slots},
        .form = traits->is_software ? 0 : params.options};
    const tks_vk_grid grid = {1, tks_vk_ceil_div(args->tokens, ROUTE_WARPS), false};
    return tks_vk_dispatch(exec, &kernel, grid, TKS_VK_PARAMS(params));
}

void tks_vk_install_route(tks_kernels *kernels) { kernels->route = run_route; }
