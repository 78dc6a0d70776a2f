#include "vulkan/params/softmax.h"
#include "vulkan/kernels.h"

extern const tks_vk_shader tks_shader_softmax;

enum {
    MAX_VECTORS = 8,   /* that a thread holds */
    SLACK_BYTES = 128, /* leaves room for a misaligned start, and keeps tiles aligned */
    TILE_VECTORS = 4,
    TILE_BYTES = TKS_VK_THREADS * TILE_VECTORS * VECTOR_BYTES - SLACK_BYTES,
    MAX_JOINED_TILES = 1024,
    FEW_VECTORS = 1 << 17 /* up to here, latency counts, and threads take fewer each */
};

static int64_t tiles_of(const tks_device *device, int64_t width, int64_t element_bytes) {
    const int64_t held =
        (int64_t)tks_vk_traits_of(device)->max_threads * MAX_VECTORS * VECTOR_BYTES;
    const int64_t bytes = width * element_bytes;
    return bytes <= held - SLACK_BYTES ? 1 : tks_vk_ceil_div(bytes, TILE_BYTES);
}

static size_t softmax_workspace(const tks_device *device, const tks_softmax_args *args) {
    const int64_t tiles = tiles_of(device, args->width, tks_element_bytes(args->type));
    if (tiles == 1) return 0;
    return TKS_WORKSPACE_HEADER_BYTES + (size_t)(args->rows * (tiles + 1)) * 2 * sizeof(float);
}

/* The geometry changes no bit, so it is free to follow the batch and the alignment. */
static tks_status run_whole(const tks_exec *exec, const tks_softmax_args *args,
                            struct softmax_params params) {
    const tks_vk_traits *traits = tks_vk_traits_of(exec->device);
    const uint32_t max_threads = traits->max_threads;
    const bool is_aligned =
        (params.to | (args->rows > 1 ? params.to_stride : 0)) % VECTOR_BYTES == 0;
    const int64_t vectors =
        tks_vk_ceil_div(args->width * tks_element_bytes(args->type), VECTOR_BYTES) + !is_aligned;
    uint32_t each = vectors * args->rows <= FEW_VECTORS || vectors <= 8 ? 2 : 4;
    if (vectors > (int64_t)each * (each == 2 ? max_threads : TKS_VK_THREADS)) each *= 2;
    if (vectors > (int64_t)each * max_threads) each = MAX_VECTORS;
    const uint32_t team_shift = tks_vk_log2(tks_vk_ceil_div(vectors, each));
    if (each > 4) each = (uint32_t)tks_vk_ceil_div(vectors, 1 << team_shift);
    const uint32_t threads = (uint32_t)tks_vk_max(1 << team_shift, traits->threads);
    const tks_vk_kernel kernel = {
        .shader = &tks_shader_softmax,
        .threads = threads,
        .constants = {tks_vk_type(args->type), each, SOFTMAX_WHOLE, 1U << team_shift}};
    const tks_vk_grid grid = tks_vk_grid_of_teams(&kernel, team_shift, args->rows);
    return tks_vk_dispatch(exec, &kernel, grid, TKS_VK_PARAMS(params));
}

static tks_status run_stage(const tks_exec *exec, const tks_softmax_args *args, uint32_t stage,
                            struct softmax_params params) {
    const tks_vk_kernel kernel = {
        .shader = &tks_shader_softmax,
        .threads = TKS_VK_THREADS,
        .constants = {tks_vk_type(args->type), TILE_VECTORS, stage, TKS_VK_THREADS}};
    const int64_t units = args->rows * (stage == SOFTMAX_TOTAL ? 1 : params.tiles);
    params.units = (uint32_t)units;
    return tks_vk_dispatch(exec, &kernel, (tks_vk_grid){1, units, false}, TKS_VK_PARAMS(params));
}

static tks_status run_tiles(const tks_exec *exec, const tks_softmax_args *args,
                            struct softmax_params params) {
    TKS_TRY(run_stage(exec, args, SOFTMAX_MEASURE, params));
    if (params.has_total) TKS_TRY(run_stage(exec, args, SOFTMAX_TOTAL, params));
    return run_stage(exec, args, SOFTMAX_NORMALIZE, params);
}

static tks_status run_softmax(const tks_exec *exec, const tks_softmax_args *args) {
    const int64_t bytes = tks_element_bytes(args->type);
    const int64_t tiles = tiles_of(exec->device, args->width, bytes);
    const struct softmax_params params = {
        .from = tks_vk_address(args->input),
        .to = tks_vk_address(args->output),
        .temperature = tks_vk_setting(args->temperatures, 0, args->temperature),
        .lengths = tks_vk_address(args->lengths),
        .totals = tks_vk_scratch(exec),
        .from_stride = args->input_stride * bytes,
        .to_stride = args->output_stride * bytes,
        .units = (uint32_t)args->rows,
        .width = (uint32_t)args->width,
        .tile_width = (uint32_t)(tiles == 1 ? args->width : TILE_BYTES / bytes),
        .tiles = (uint32_t)tiles,
        .has_temperatures = args->temperatures != NULL,
        .has_total = tiles > MAX_JOINED_TILES,
        .as_log = (uint32_t)args->log};
    return tiles == 1 ? run_whole(exec, args, params) : run_tiles(exec, args, params);
}

void tks_vk_install_softmax(tks_kernels *kernels) {
    kernels->softmax_workspace = softmax_workspace;
    kernels->softmax = run_softmax;
}
