#include "vulkan/kernels.h"
#include "vulkan/params/rows.h"

extern const tks_vk_shader tks_shader_combine;

static tks_status run_pass(const tks_exec *exec, const tks_combine_args *args, int64_t first,
                           int64_t tokens) {
    const size_t y_bytes = tks_type_size(args->y_type);
    const struct combine_params params = {
        .outputs = tks_vk_address_at(args->outputs, first * args->outputs_stride,
                                     tks_type_size(args->outputs_type)),
        .weights = TKS_VK_ADDRESS_AT(args->weights, first * args->weights_stride),
        .y = tks_vk_address_at(args->y, first * args->y_stride, y_bytes),
        .shared_output = tks_vk_address_at(args->shared, first * args->shared_stride,
                                           tks_type_size(args->shared_type)),
        .shared_gate = tks_vk_address_at(args->shared_gate, first * args->shared_gate_stride,
                                         tks_type_size(args->shared_gate_type)),
        .residual = tks_vk_address_at(args->residual, first * args->residual_stride, y_bytes),
        .indices = tks_vk_address_at(args->indices, first * args->indices_stride,
                                     tks_type_size(args->indices_type)),
        .slot_bytes = args->outputs_slot_stride * tks_element_bytes(args->outputs_type),
        .outputs_stride = (int32_t)args->outputs_stride,
        .weights_stride = (int32_t)args->weights_stride,
        .y_stride = (int32_t)args->y_stride,
        .shared_stride = (int32_t)args->shared_stride,
        .shared_gate_stride = (int32_t)args->shared_gate_stride,
        .residual_stride = (int32_t)args->residual_stride,
        .indices_stride = (int32_t)args->indices_stride,
        .width = (uint32_t)args->width,
        .first_expert = (uint32_t)args->first_expert,
        .experts = (uint32_t)args->experts,
        .options = tks_vk_field(tks_vk_type(args->outputs_type), X_TYPE_FIELD) |
                   tks_vk_field(tks_vk_type(args->y_type), Y_TYPE_FIELD) |
                   tks_vk_field(tks_vk_type(args->shared_type), SHARED_TYPE_FIELD) |
                   tks_vk_field(tks_vk_type(args->shared_gate_type), GATE_TYPE_FIELD) |
                   tks_vk_field(args->k, K_FIELD) | tks_vk_flag(args->indices, HAS_INDICES) |
                   tks_vk_flag(args->indices_type == TKS_I64, WIDE_INDICES)};
    const int64_t strides = args->outputs_slot_stride | args->outputs_stride | args->y_stride |
                            args->shared_stride | args->residual_stride;
    const uint64_t bytes =
        params.outputs | params.y | params.shared_output | params.residual | (uint64_t)strides % 8;
    /* A few tokens are spread over as many workgroups as can be. */
    const uint32_t threads = tokens * args->width > TKS_VK_FEW_ELEMENTS
                                 ? 128
                                 : tks_vk_traits_of(exec->device)->subgroup_size;
    const tks_vk_kernel kernel = {
        .shader = &tks_shader_combine,
        .threads = threads,
        .form = tks_vk_form(tks_vk_traits_of(exec->device), params.options, bytes, args->width)};
    const tks_vk_grid grid = {ceil_div(params.width, 8 * threads), tokens, first > 0};
    return tks_vk_dispatch(exec, &kernel, grid, TKS_VK_PARAMS(params));
}

static tks_status run_combine(const tks_exec *exec, const tks_combine_args *args) {
    const int64_t strides[] = {args->outputs_stride,    args->weights_stride,  args->y_stride,
                               args->shared_stride,     args->residual_stride, args->indices_stride,
                               args->shared_gate_stride};
    int64_t step = TKS_VK_GRID;
    for (size_t i = 0; i < sizeof strides / sizeof *strides; i++)
        if (tks_vk_is_far(strides[i])) step = 1;
    for (int64_t first = 0; first < args->tokens; first += step)
        TKS_TRY(run_pass(exec, args, first, tks_vk_min(step, args->tokens - first)));
    return TKS_OK;
}

void tks_vk_install_combine(tks_kernels *kernels) { kernels->combine = run_combine; }
