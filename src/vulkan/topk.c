#include "vulkan/kernels.h"
#include "vulkan/summary.h"

extern const tks_vk_shader tks_shader_select;

/* With the header, this keeps the size within what topk.h promises. */
enum { SPARE_BYTES = 40 << 10 };

static int64_t row_summary_bytes(const tks_device *device, const tks_topk_args *args) {
    return summary_bytes((uint32_t)(args->vocab * tks_element_bytes(args->type)),
                         tks_vk_traits_of(device)->lanes);
}

/* Short rows have summaries that are large beside them, and so go in more passes. */
static int64_t scratch_bytes(const tks_device *device, const tks_topk_args *args) {
    const int64_t rows = tks_vk_min(args->rows, TKS_VK_GRID);
    const int64_t allowed = rows * args->vocab * tks_element_bytes(args->type) / 8 + SPARE_BYTES;
    return tks_vk_min(rows * row_summary_bytes(device, args), allowed);
}

static size_t topk_workspace(const tks_device *device, const tks_topk_args *args) {
    return TKS_WORKSPACE_HEADER_BYTES + (size_t)scratch_bytes(device, args);
}

static tks_status run_pass(const tks_exec *exec, const tks_topk_args *args, int64_t first,
                           int64_t rows) {
    const size_t bytes = tks_type_size(args->type);
    const struct summarize_params row = {
        .logits = tks_vk_address_at(args->logits, first * args->logits_stride, bytes),
        .summaries = tks_vk_scratch(exec),
        .temperature = tks_vk_setting(args->temperatures, first, args->temperature),
        .stride = args->logits_stride * (int64_t)bytes,
        .vocab = (uint32_t)args->vocab,
        .has_temperatures = args->temperatures != NULL};
    TKS_TRY(tks_vk_summarize(exec, args->type, rows, false, row));
    const struct select_params params = {.logits = row.logits,
                                         .summaries = row.summaries,
                                         .temperature = row.temperature,
                                         .indices =
                                             TKS_VK_ADDRESS_AT(args->indices, first * args->k),
                                         .probs = TKS_VK_ADDRESS_AT(args->probs, first * args->k),
                                         .lse = TKS_VK_ADDRESS_AT(args->lse, first),
                                         .values = TKS_VK_ADDRESS_AT(args->values, first * args->k),
                                         .row_max = TKS_VK_ADDRESS_AT(args->row_max, first),
                                         .row_sum = TKS_VK_ADDRESS_AT(args->row_sum, first),
                                         .stride = row.stride,
                                         .vocab = row.vocab,
                                         .k = (uint32_t)args->k,
                                         .has_temperatures = row.has_temperatures,
                                         .as_log = (uint32_t)args->log,
                                         .renormalizes = (uint32_t)args->renormalize};
    const tks_vk_kernel kernel = tks_vk_ranking_kernel(exec->device, &tks_shader_select, args->type,
                                                       rows, args->vocab, args->k);
    return tks_vk_dispatch(exec, &kernel, (tks_vk_grid){1, rows, false}, TKS_VK_PARAMS(params));
}

static tks_status run_topk(const tks_exec *exec, const tks_topk_args *args) {
    const int64_t step = scratch_bytes(exec->device, args) / row_summary_bytes(exec->device, args);
    for (int64_t first = 0; first < args->rows; first += step)
        TKS_TRY(run_pass(exec, args, first, tks_vk_min(step, args->rows - first)));
    return TKS_OK;
}

void tks_vk_install_topk(tks_kernels *kernels) {
    kernels->topk_workspace = topk_workspace;
    kernels->topk = run_topk;
}
