#include "vulkan/kernels.h"
#include "vulkan/params/rows.h"

extern const tks_vk_shader tks_shader_norm;

/* With more, the operands that a thread holds would not fit its registers. */
enum { MAX_THREADS = 512 };

static tks_status run_norm(const tks_exec *exec, const tks_rms_norm_args *args) {
    const tks_vk_traits *traits = tks_vk_traits_of(exec->device);
    const int64_t wanted = tks_vk_ceil_div(args->width, (int64_t)8 * NORM_OCTETS);
    const int64_t most =
        tks_vk_min(traits->max_threads, traits->is_software ? TKS_VK_THREADS : MAX_THREADS);
    const int64_t residual_bytes = tks_element_bytes(args->residual_type);
    const uint32_t team_shift = tks_vk_log2(tks_vk_min(tks_vk_max(wanted, 4), most));
    const struct norm_params params = {
        .x = tks_vk_address(args->x),
        .y = tks_vk_address(args->y),
        .weight = tks_vk_address(args->weight),
        .residual = tks_vk_address(args->residual),
        .sum = tks_vk_address(args->sum),
        .next_weight = tks_vk_address(args->next_weight),
        .x_stride = args->x_stride * tks_element_bytes(args->x_type),
        .y_stride = args->y_stride * tks_stride_unit(args->y_type),
        .residual_stride = args->residual_stride * residual_bytes,
        .sum_stride = args->sum_stride * residual_bytes,
        .rows = (uint32_t)args->rows,
        .width = (uint32_t)args->width,
        .options = tks_vk_field(tks_vk_type(args->x_type), X_TYPE_FIELD) |
                   tks_vk_field(tks_vk_type(args->y_type), Y_TYPE_FIELD) |
                   tks_vk_field(tks_vk_type(args->weight_type), WEIGHT_TYPE_FIELD) |
                   tks_vk_field(tks_vk_type(args->residual_type), RESIDUAL_TYPE_FIELD) |
                   tks_vk_field(team_shift, TEAM_SHIFT_FIELD) |
                   tks_vk_flag(args->weight, HAS_WEIGHT) |
                   tks_vk_flag(args->next_weight, HAS_NEXT_WEIGHT),
        .epsilon = args->epsilon,
        .weight_offset = args->weight_offset};
    const uint64_t bytes =
        params.x | params.weight | params.residual | params.sum | params.next_weight |
        (uint64_t)(params.x_stride | params.residual_stride | params.sum_stride) |
        tks_vk_misalignment(args->y_type, params.y | (uint64_t)params.y_stride);
    const tks_vk_kernel kernel = {
        .shader = &tks_shader_norm,
        .threads = (uint32_t)(traits->is_software && 1U << team_shift > traits->threads
                                  ? most
                                  : tks_vk_max(1 << team_shift, traits->threads)),
        .constants = {args->residual != NULL, (uint32_t)args->residual_after, wanted <= most},
        .form = tks_vk_form(traits, params.options, bytes, args->width)};
    return tks_vk_dispatch(exec, &kernel, tks_vk_grid_of_teams(&kernel, team_shift, args->rows),
                           TKS_VK_PARAMS(params));
}

void tks_vk_install_norm(tks_kernels *kernels) { kernels->rms_norm = run_norm; }
