#include "vulkan/kernels.h"
#include "vulkan/params/rows.h"

extern const tks_vk_shader tks_shader_quantize;

static tks_status run_quantize(const tks_exec *exec, const tks_quantize_args *args) {
    const uint32_t octets = args->rows * args->width > TKS_VK_FEW_ELEMENTS ? 2 : 1;
    const int64_t threads = tks_vk_ceil_div(args->width, (int64_t)8 * octets);
    const struct quantize_params params = {
        .from = tks_vk_address(args->input),
        .to = tks_vk_address(args->output),
        .from_stride = args->input_stride * tks_element_bytes(args->input_type),
        .to_stride = args->output_stride,
        .rows = (uint32_t)args->rows,
        .width = (uint32_t)args->width,
        .team_shift = tks_vk_log2(tks_vk_min(tks_vk_max(threads, 4), TKS_VK_THREADS))};
    const tks_vk_kernel kernel = {
        .shader = &tks_shader_quantize,
        .threads = TKS_VK_THREADS,
        .constants = {tks_vk_type(args->input_type), octets},
        .form =
            tks_vk_form(tks_vk_traits_of(exec->device), 0,
                        params.from | (uint64_t)params.from_stride |
                            tks_vk_misalignment(TKS_Q8_0, params.to | (uint64_t)params.to_stride),
                        args->width)};
    tks_vk_grid grid = tks_vk_grid_of_teams(&kernel, params.team_shift, args->rows);
    grid.inner = tks_vk_ceil_div(threads, TKS_VK_THREADS);
    return tks_vk_dispatch(exec, &kernel, grid, TKS_VK_PARAMS(params));
}

void tks_vk_install_quantize(tks_kernels *kernels) { kernels->quantize = run_quantize; }
