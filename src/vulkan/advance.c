#include "vulkan/kernels.h"
#include "vulkan/params/attention.h"

extern const tks_vk_shader tks_shader_advance;

static tks_status run(const tks_exec *exec, struct advance_params params, int64_t threads) {
    const tks_vk_kernel kernel = {.shader = &tks_shader_advance, .threads = TKS_VK_THREADS};
    return tks_vk_dispatch(exec, &kernel, tks_vk_grid_of_teams(&kernel, 0, tks_vk_max(threads, 1)),
                           TKS_VK_PARAMS(params));
}

static tks_status run_advance(const tks_exec *exec, const tks_advance_args *args) {
    struct advance_params params = {
        .lengths = tks_vk_address(args->lengths),
        .new_lengths = tks_vk_address(args->new_lengths),
        .positions = tks_vk_address(args->positions),
        .slots = tks_vk_address(args->slots),
        .query_offsets = tks_vk_address(args->query_offsets),
        .page_table = tks_vk_address(args->page_table),
        .page_table_stride = args->page_table_stride * (int64_t)sizeof(int32_t),
        .tokens = (uint32_t)args->tokens,
        .rows = (uint32_t)args->rows,
        .page_slots = (uint32_t)args->page_slots,
        .capacity = (uint32_t)(args->page_slots * (args->page_table ? args->page_table_width : 1)),
        .is_ring = (uint32_t)args->ring,
        .has_wide_slots = args->slots_type == TKS_I64,
        .clears = args->query_offsets != NULL};
    if (params.clears && args->batch > TKS_VK_THREADS) {
        TKS_TRY(run(exec, params, args->rows));
        params.clears = false;
    }
    params.batch = (uint32_t)args->batch;
    return run(exec, params, args->batch);
}

void tks_vk_install_advance(tks_kernels *kernels) { kernels->advance = run_advance; }
