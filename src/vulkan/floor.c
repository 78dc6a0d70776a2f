#include "vulkan/kernels.h"
#include "vulkan/params/copy.h"

extern const tks_vk_shader tks_shader_floor;

static tks_status run_floor(const tks_exec *exec, const tks_floor_args *args) {
    const struct copy_params params = {tks_vk_address(args->output), tks_vk_address(args->input),
                                       (uint64_t)args->bytes};
    const tks_vk_kernel kernel = {.shader = &tks_shader_floor,
                                  .threads = TKS_VK_THREADS,
                                  .constants = {args->output != NULL}};
    const int64_t groups =
        tks_vk_ceil_div(args->bytes, (int64_t)TKS_VK_THREADS * FLOOR_VECTORS * VECTOR_BYTES);
    return tks_vk_dispatch(exec, &kernel, (tks_vk_grid){1, groups, false}, TKS_VK_PARAMS(params));
}

void tks_vk_install_floor(tks_kernels *kernels) { kernels->floor = run_floor; }
