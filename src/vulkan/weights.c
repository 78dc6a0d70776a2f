/* The types that weights can have here, and rows out of them. */
#include "vulkan/weights.h"

#include "vulkan/kernels.h"

extern const tks_vk_shader tks_shader_rows;

/* The types whose codes index a table are missing: GLSL has no fast lookup of bytes. */
static const struct weight_format formats[] = {
    [TKS_F32] = {8, 0, F32, FLOATS},       [TKS_F16] = {8, 0, F16, FLOATS},
    [TKS_BF16] = {8, 0, BF16, FLOATS},     [TKS_Q2_0] = {2, 0, 1, UNIT_F16},
    [TKS_Q4_0] = {4, 0, 8, GROUP_SCALES},  [TKS_Q4_1] = {4, 0, 0, GROUP_ADDENDS},
    [TKS_Q5_0] = {4, 1, 16, GROUP_SCALES}, [TKS_Q5_1] = {4, 1, 0, GROUP_ADDENDS},
    [TKS_Q8_0] = {8, 0, 0, GROUP_SCALES},  [TKS_Q2_K] = {2, 0, 0, HALF_NIBBLES},
    [TKS_Q3_K] = {2, 1, 4, HALF_FACTORS},  [TKS_Q4_K] = {4, 0, 0, GROUP_FACTORS},
    [TKS_Q5_K] = {4, 1, 0, GROUP_FACTORS}, [TKS_Q6_K] = {4, 2, 32, HALF_FACTORS},
    [TKS_TQ1_0] = {2, 0, 1, SHARED_ONLY},  [TKS_TQ2_0] = {2, 0, 1, SHARED_ONLY}};

static bool has_weight_type(tks_type type) {
    return (size_t)type < sizeof formats / sizeof *formats && formats[type].low_bits > 0;
}

struct weight_format tks_vk_format_of(const tks_weights *weights) {
    struct weight_format format = formats[weights->type];
    if (weights->has_f32_scales) format.scales = UNIT_F32;
    return format;
}

/* A team is narrow, so that a workgroup reads many rows of a strip, unless those are scattered. */
static tks_status expand(const tks_exec *exec, const tks_weights *weights,
                         struct rows_params params) {
    const struct weight_format format = tks_vk_format_of(weights);
    const tks_vk_kernel kernel = {
        .shader = &tks_shader_rows,
        .threads = TKS_VK_THREADS,
        .constants = {format.low_bits, format.high_bits, format.zero, format.scales}};
    const int64_t threads = tks_vk_ceil_div(weights->width, (int64_t)8 * ROWS_OCTETS);
    params.rows = (uint32_t)weights->rows, params.width = (uint32_t)weights->width;
    params.team_shift =
        tks_vk_log2(tks_vk_min(threads, TKS_VK_THREADS / (params.ids ? 4 : STRIP_ROWS)));
    tks_vk_grid grid = tks_vk_grid_of_teams(&kernel, params.team_shift, params.count);
    grid.inner = tks_vk_ceil_div(threads, 1 << params.team_shift);
    return tks_vk_dispatch(exec, &kernel, grid, TKS_VK_PARAMS(params));
}

static tks_status run_embed(const tks_exec *exec, const tks_embed_args *args) {
    return expand(exec, args->weights,
                  (struct rows_params){.matrix = tks_vk_address(args->weights->data),
                                       .ids = tks_vk_address(args->ids),
                                       .to = tks_vk_address(args->output),
                                       .to_stride = args->output_stride *
                                                    tks_element_bytes(args->output_type),
                                       .count = (uint32_t)args->tokens,
                                       .to_type = tks_vk_type(args->output_type),
                                       .has_wide_ids = args->ids_type == TKS_I64,
                                       .scale = args->scale});
}

static tks_status run_unpack(const tks_exec *exec, const tks_unpack_args *args) {
    return expand(exec, args->weights,
                  (struct rows_params){
                      .matrix = tks_vk_address(tks_matrix(args->weights, args->expert)),
                      .to = tks_vk_address(args->output),
                      .to_stride = args->output_stride * tks_element_bytes(args->output_type),
                      .count = (uint32_t)args->rows,
                      .first_row = (uint32_t)args->first_row,
                      .to_type = tks_vk_type(args->output_type),
                      .scale = 1});
}

void tks_vk_install_weights(tks_kernels *kernels) {
    kernels->has_weight_type = has_weight_type;
    kernels->packs_from_host = true;
    kernels->matrix_bytes = tks_vk_matrix_bytes;
    kernels->pack = tks_vk_pack;
    kernels->embed = run_embed;
    kernels->unpack = run_unpack;
}
