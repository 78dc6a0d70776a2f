#include "vulkan/kernels.h"
#include "vulkan/weights.h"

extern const tks_vk_shader tks_shader_activations, tks_shader_matvec, tks_shader_matvec_dot;

enum {
    MAX_TOKENS = 8, /* of a thread */
    MAX_SLICES = 32,
    WANTED_SLICES = 12000 /* over all strips, to fill a large GPU */
};

/* The float path's activations are the largest, and most padded with the widest unit. */
static size_t matvec_workspace(const tks_device *device, const tks_matvec_args *args) {
    const int64_t tokens = INT64_C(1) << tks_vk_log2(tks_vk_min(args->tokens, PASS_TOKENS));
    const int64_t vectors = vectors_per_token((uint32_t)args->weights->width, 64, 16);
    return TKS_WORKSPACE_HEADER_BYTES + FACTORS_BYTES + (size_t)(tokens * vectors * VECTOR_BYTES);
}

/* This fixes the order of a row's sum, so it follows from the matrix alone. Very wide rows get the
 * most slices in any case, which keeps each one's sum short. */
static uint32_t slice_shift_of(const tks_vk_traits *traits, const tks_weights *weights) {
    const int64_t units = tks_vk_units(weights),
                  most = tks_vk_min(MAX_SLICES, traits->max_threads / 16);
    const int64_t wanted =
        tks_vk_max(tks_vk_max(WANTED_SLICES / tks_vk_strips(weights), units / 32), 8);
    return tks_vk_log2(tks_vk_min(tks_vk_min(wanted, units), most));
}

static uint32_t tokens_per_thread(const tks_vk_traits *traits, int64_t tokens) {
    const int64_t most = traits->is_software ? 2 : MAX_TOKENS;
    return 1U << tks_vk_log2(tks_vk_min(tokens, most));
}

static tks_status run_pass(const tks_exec *exec, const tks_matvec_args *args,
                           struct matvec_params params) {
    const tks_vk_traits *traits = tks_vk_traits_of(exec->device);
    const struct weight_format format = tks_vk_format_of(args->weights);
    const bool is_quantized = args->activation == TKS_ACTIVATION_Q8_0;
    const uint32_t unit = UNIT_WIDTH(format.scales, format.zero);
    const uint32_t tokens = tokens_per_thread(traits, params.tokens);
    const bool is_staged =
        tokens == 1 &&
        vectors_per_token(params.width, unit, is_quantized ? QUANTIZED_VECTORS : unit / 4) <=
            STAGED_VECTORS;
    if (!is_staged) {
        const tks_vk_kernel kernel = {
            &tks_shader_activations, TKS_VK_THREADS, {is_quantized, unit, tokens}};
        const tks_vk_grid grid = {is_quantized ? ceil_div(params.width, 8 * TKS_VK_THREADS) : 1,
                                  params.tokens, false};
        TKS_TRY(tks_vk_dispatch(exec, &kernel, grid, TKS_VK_PARAMS(params)));
    }
    const uint32_t rows = tokens <= 2 ? 2 : 4, matrices = args->gate ? 2 : 1;
    const uint32_t team_shift = params.slice_shift + tks_vk_log2(STRIP_ROWS / rows);
    const bool has_dot = is_quantized && traits->features & TKS_VULKAN_INTEGER_DOT_PRODUCT;
    const tks_vk_kernel kernel = {
        has_dot ? &tks_shader_matvec_dot : &tks_shader_matvec,
        (uint32_t)tks_vk_max(matrices << team_shift,
                             rows == 2 ? TKS_VK_THREADS : TKS_VK_THREADS / 2),
        {format.low_bits, format.high_bits, format.zero, format.scales, is_quantized, tokens,
         is_staged, rows}};
    tks_vk_grid grid =
        tks_vk_grid_of_teams(&kernel, team_shift, tks_vk_strips(args->weights) * matrices);
    grid.inner =
        ceil_div(params.tokens, tokens); /* neighbours, so the cache serves the later ones */
    return tks_vk_dispatch(exec, &kernel, grid, TKS_VK_PARAMS(params));
}

static tks_status run_matvec(const tks_exec *exec, const tks_matvec_args *args) {
    const int64_t x_bytes = tks_stride_unit(args->x_type),
                  y_bytes = tks_element_bytes(args->y_type);
    struct matvec_params params = {
        .matrix = tks_vk_address(tks_matrix(args->weights, args->expert)),
        .gate = args->gate ? tks_vk_address(tks_matrix(args->gate, args->expert)) : 0,
        .bias = tks_vk_address(args->bias),
        .gate_bias = tks_vk_address(args->gate_bias),
        .prepared = tks_vk_scratch(exec),
        .x_stride = args->x_stride * x_bytes,
        .y_stride = args->y_stride * y_bytes,
        .residual_stride = args->residual_stride * y_bytes,
        .rows = (uint32_t)args->weights->rows,
        .width = (uint32_t)args->weights->width,
        .x_type = tks_vk_type(args->x_type),
        .y_type = tks_vk_type(args->y_type),
        .gate_function = (uint32_t)args->gate_function,
        .slice_shift = slice_shift_of(tks_vk_traits_of(exec->device), args->weights)};
    for (int64_t first = 0; first < args->tokens; first += PASS_TOKENS) {
        params.tokens = (uint32_t)tks_vk_min(args->tokens - first, PASS_TOKENS);
        params.x = tks_vk_address_at(args->x, first * params.x_stride, 1);
        params.y = tks_vk_address_at(args->y, first * params.y_stride, 1);
        params.residual = tks_vk_address_at(args->residual, first * params.residual_stride, 1);
        TKS_TRY(run_pass(exec, args, params));
    }
    return TKS_OK;
}

void tks_vk_install_matvec(tks_kernels *kernels) {
    kernels->matvec_workspace = matvec_workspace;
    kernels->matvec = run_matvec;
}
