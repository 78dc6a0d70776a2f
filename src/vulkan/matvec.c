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

/* What one call's passes share. */
typedef struct plan {
    struct weight_format format;
    bool is_quantized;
    uint32_t unit, unit_vectors, slices, threads, form;
} plan;

/* This fixes the order of a row's sum, so it follows from the matrix and the path alone. Very wide
 * rows get the most slices in any case, which keeps each one's sum short. */
static uint32_t slices_of(const tks_vk_traits *traits, const tks_weights *weights,
                          uint32_t unit_vectors) {
    const int64_t units = tks_vk_units(weights);
    const int64_t wanted =
        tks_vk_min(tks_vk_max(WANTED_SLICES / tks_vk_strips(weights), units / 32), units);
    uint32_t slices = SIDE_BY_SIDE;
    if (traits->is_software && units <= 256) return slices;
    while (slices < wanted && slices < MAX_SLICES &&
           2 * (2 * slices * ROW_LANES) <= traits->max_threads &&
           2 * slices * MAX_TOKENS * unit_vectors <= STAGED_VECTORS)
        slices *= 2;
    return slices;
}

static plan plan_of(const tks_vk_traits *traits, const tks_matvec_args *args) {
    plan how = {.format = tks_vk_format_of(args->weights),
                .is_quantized = args->activation == TKS_ACTIVATION_Q8_0};
    how.unit = UNIT_WIDTH(how.format.scales, how.format.zero);
    how.unit_vectors = how.is_quantized ? QUANTIZED_VECTORS : how.unit / 4;
    how.slices = slices_of(traits, args->weights, how.unit_vectors);
    how.threads = (uint32_t)tks_vk_max((int64_t)how.slices * ROW_LANES *
                                           (args->gate || traits->is_software ? 2 : 1),
                                       traits->threads);
    const int64_t stride = args->tokens > 1 ? args->x_stride * tks_stride_unit(args->x_type) : 0;
    if (!traits->is_software)
        how.form = tks_vk_form(
            traits, tks_vk_type(args->x_type),
            tks_vk_misalignment(args->x_type, tks_vk_address(args->x) | (uint64_t)stride),
            args->weights->width);
    return how;
}

/* The shared memory that a token needs for one round's activations, and then for its sums. */
static uint32_t round_vectors(const plan *how) {
    const uint32_t sums = how->threads / how->slices * THREAD_ROWS * (how->slices / 4 + 1);
    return (uint32_t)tks_vk_max((int64_t)how->slices * how->unit_vectors, sums);
}

static uint32_t tokens_per_thread(const tks_vk_traits *traits, const plan *how, int64_t tokens) {
    uint32_t each = 1U << tks_vk_log2(tks_vk_min(tokens, traits->is_software ? 2 : MAX_TOKENS));
    while (each * round_vectors(how) > STAGED_VECTORS) each /= 2;
    return each;
}

static tks_status run_pass(const tks_exec *exec, const plan *how, struct matvec_params params) {
    const tks_vk_traits *traits = tks_vk_traits_of(exec->device);
    const uint32_t tokens = tokens_per_thread(traits, how, params.tokens);
    const uint32_t whole = vectors_per_token(params.width, how->unit, how->unit_vectors);
    const bool is_staged = tokens == 1 && whole <= STAGED_VECTORS;
    /* In coarse steps, since each size is a pipeline. */
    const uint32_t step = traits->is_software ? STAGED_VECTORS : STAGED_VECTORS / 6;
    const uint32_t vectors =
        ceil_div((uint32_t)tks_vk_max((int64_t)tokens * round_vectors(how), is_staged ? whole : 0),
                 step) *
        step;
    if (!is_staged) {
        const tks_vk_kernel kernel = {&tks_shader_activations,
                                      TKS_VK_THREADS,
                                      {how->is_quantized, how->unit, tokens},
                                      how->form};
        const tks_vk_grid grid = {how->is_quantized ? ceil_div(params.width, 8 * TKS_VK_THREADS)
                                                    : 1,
                                  params.tokens, false};
        TKS_TRY(tks_vk_dispatch(exec, &kernel, grid, TKS_VK_PARAMS(params)));
    }
    const bool has_dot = how->is_quantized && traits->features & TKS_VULKAN_INTEGER_DOT_PRODUCT;
    const struct weight_format format = how->format;
    const tks_vk_kernel kernel = {has_dot ? &tks_shader_matvec_dot : &tks_shader_matvec,
                                  how->threads,
                                  {format.low_bits, format.high_bits, format.zero, format.scales,
                                   how->is_quantized, tokens, how->slices, vectors},
                                  is_staged ? how->form | STAGES_X : 0};
    const int64_t teams = tks_vk_ceil_div(params.rows, STRIP_ROWS) * (params.gate ? 2 : 1);
    tks_vk_grid grid =
        tks_vk_grid_of_teams(&kernel, tks_vk_log2((int64_t)how->slices * ROW_LANES), teams);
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
        .gate_function = (uint32_t)args->gate_function};
    const plan how = plan_of(tks_vk_traits_of(exec->device), args);
    for (int64_t first = 0; first < args->tokens; first += PASS_TOKENS) {
        params.tokens = (uint32_t)tks_vk_min(args->tokens - first, PASS_TOKENS);
        params.x = tks_vk_address_at(args->x, first * params.x_stride, 1);
        params.y = tks_vk_address_at(args->y, first * params.y_stride, 1);
        params.residual = tks_vk_address_at(args->residual, first * params.residual_stride, 1);
        TKS_TRY(run_pass(exec, &how, params));
    }
    return TKS_OK;
}

void tks_vk_install_matvec(tks_kernels *kernels) {
    kernels->matvec_workspace = matvec_workspace;
    kernels->matvec = run_matvec;
}
