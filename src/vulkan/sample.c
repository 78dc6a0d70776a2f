#include "vulkan/params/sample.h"
#include "vulkan/kernels.h"
#include "vulkan/summary.h"

extern const tks_vk_shader tks_shader_adjust, tks_shader_draw;

/* Adjusted rows that do not fit go in passes. */
enum { MAX_SCRATCH_BYTES = 64 << 20 };

/* A mask does not show in a query for the size, so there is always room for adjusted rows. */
static int64_t scratch_bytes(const tks_device *device, const tks_sample_args *args) {
    const int64_t row = adjusted_bytes((uint32_t)args->vocab, tks_vk_traits_of(device)->lanes);
    return tks_vk_min(tks_vk_min(args->rows, TKS_VK_GRID) * row, MAX_SCRATCH_BYTES);
}

static size_t sample_workspace(const tks_device *device, const tks_sample_args *args) {
    return TKS_WORKSPACE_HEADER_BYTES + (size_t)scratch_bytes(device, args);
}

/* The two paths sum in different groups, so no setting may choose between them. */
static bool is_adjusted(const tks_sample_args *args) {
    return args->mask || args->bias_count > 0 || args->history_capacity > 0;
}

static uint32_t shared_flags(const tks_sample_args *args) {
    return (uint32_t)args->vocab | tks_vk_flag(args->temperatures, PER_ROW_TEMPERATURE) |
           tks_vk_flag(args->history_type == TKS_I64, WIDE_HISTORY);
}

static tks_status adjust(const tks_exec *exec, const tks_sample_args *args, int64_t first,
                         int64_t rows, const struct draw_params *draw) {
    const struct adjust_params params = {
        .logits = draw->logits,
        .summaries = draw->summaries,
        .mask = TKS_VK_ADDRESS_AT(args->mask, first * args->mask_stride),
        .bias_tokens = TKS_VK_ADDRESS_AT(args->bias_tokens, first * args->bias_stride),
        .bias_values = TKS_VK_ADDRESS_AT(args->bias_values, first * args->bias_stride),
        .history = draw->history,
        .history_lengths = draw->history_lengths,
        .prompt_lengths = TKS_VK_ADDRESS_AT(args->prompt_lengths, first),
        .temperature = draw->temperature,
        .repetition = tks_vk_setting(args->repetition_penalties, first, args->repetition_penalty),
        .frequency = tks_vk_setting(args->frequency_penalties, first, args->frequency_penalty),
        .presence = tks_vk_setting(args->presence_penalties, first, args->presence_penalty),
        .stride = draw->stride,
        .mask_stride = (int32_t)args->mask_stride,
        .bias_stride = (int32_t)args->bias_stride,
        .history_stride = draw->history_stride,
        .vocab = shared_flags(args) | tks_vk_flag(args->repetition_penalties, PER_ROW_REPETITION) |
                 tks_vk_flag(args->frequency_penalties, PER_ROW_FREQUENCY) |
                 tks_vk_flag(args->presence_penalties, PER_ROW_PRESENCE),
        .bias_count = (uint32_t)args->bias_count,
        .capacity = (uint32_t)args->history_capacity};
    const tks_vk_kernel kernel = {.shader = &tks_shader_adjust,
                                  .threads = TKS_VK_THREADS,
                                  .constants = {tks_vk_type(args->type)}};
    const tks_vk_grid grid = {ceil_div(groups_of(4 * (uint32_t)args->vocab), TKS_VK_THREADS), rows,
                              false};
    return tks_vk_dispatch(exec, &kernel, grid, TKS_VK_PARAMS(params));
}

static struct draw_params draw_params_of(const tks_exec *exec, const tks_sample_args *args,
                                         int64_t first) {
    return (struct draw_params){
        .logits =
            tks_vk_address_at(args->logits, first * args->logits_stride, tks_type_size(args->type)),
        .summaries = tks_vk_scratch(exec),
        .tokens = TKS_VK_ADDRESS_AT(args->tokens, first),
        .logprobs = TKS_VK_ADDRESS_AT(args->logprobs, first),
        .valid = TKS_VK_ADDRESS_AT(args->valid, first),
        .history = tks_vk_address_at(args->history, first * args->history_stride,
                                     tks_type_size(args->history_type)),
        .history_lengths = TKS_VK_ADDRESS_AT(args->history_lengths, first),
        .temperature = tks_vk_setting(args->temperatures, first, args->temperature),
        .top_k = args->top_ks ? TKS_VK_ADDRESS_AT(args->top_ks, first)
                              : (uint64_t)tks_vk_min(args->top_k, args->vocab),
        .top_p = tks_vk_setting(args->top_ps, first, args->top_p),
        .min_p = tks_vk_setting(args->min_ps, first, args->min_p),
        .seed = args->seeds ? TKS_VK_ADDRESS_AT(args->seeds, first) : args->seed,
        .offset = args->offsets ? TKS_VK_ADDRESS_AT(args->offsets, first) : args->offset,
        .first_stream = args->first_stream + (uint64_t)first,
        .stride = (int32_t)args->logits_stride,
        .history_stride = (int32_t)args->history_stride,
        .vocab = shared_flags(args) | tks_vk_flag(args->top_ks, PER_ROW_TOP_K) |
                 tks_vk_flag(args->top_ps, PER_ROW_TOP_P) |
                 tks_vk_flag(args->min_ps, PER_ROW_MIN_P) | tks_vk_flag(args->seeds, PER_ROW_SEED) |
                 tks_vk_flag(args->offsets, PER_ROW_OFFSET) |
                 tks_vk_type(args->type) << RAW_TYPE_BIT,
        .capacity = (uint32_t)args->history_capacity | tks_vk_flag(is_adjusted(args), IS_ADJUSTED) |
                    tks_vk_flag(args->temperature_last, TEMPERATURE_LAST) |
                    tks_vk_flag(args->filtered_logprobs, FILTERED_LOGPROBS) |
                    tks_vk_flag(args->advance_offsets, ADVANCE_OFFSETS) |
                    tks_vk_flag(args->append_history, APPEND_HISTORY)};
}

/* For the size of a workgroup, on which no result depends. */
static int64_t likely_kept(const tks_sample_args *args) {
    if (args->temperatures || args->top_ks || args->top_ps || args->min_ps) return args->vocab;
    if (args->temperature == 0) return 1;
    /* With no filter it is a tile, which must fit the pool: a small one holds only half of some. */
    if (args->top_p == 1 && args->min_p == 0 && (args->top_k == 0 || args->top_k >= args->vocab))
        return TKS_VK_SMALL_POOL;
    return args->top_k > 0 ? tks_vk_min(args->top_k, args->vocab) : args->vocab;
}

static tks_status run_pass(const tks_exec *exec, const tks_sample_args *args, int64_t first,
                           int64_t rows) {
    const struct draw_params params = draw_params_of(exec, args, first);
    const struct summarize_params row = {
        .logits = params.logits,
        .summaries = params.summaries,
        .temperature = params.temperature,
        .repetitions = TKS_VK_ADDRESS_AT(args->repetition_penalties, first),
        .frequencies = TKS_VK_ADDRESS_AT(args->frequency_penalties, first),
        .presences = TKS_VK_ADDRESS_AT(args->presence_penalties, first),
        .prompt_lengths = TKS_VK_ADDRESS_AT(args->prompt_lengths, first),
        .stride = args->logits_stride * tks_element_bytes(args->type),
        .vocab = (uint32_t)args->vocab,
        .has_temperatures = args->temperatures != NULL};
    TKS_TRY(is_adjusted(args) ? adjust(exec, args, first, rows, &params)
                              : tks_vk_summarize(exec, args->type, rows, true, row));
    const tks_vk_kernel kernel = tks_vk_ranking_kernel(exec->device, &tks_shader_draw,
                                                       is_adjusted(args) ? TKS_F32 : args->type,
                                                       rows, args->vocab, likely_kept(args));
    return tks_vk_dispatch(exec, &kernel, (tks_vk_grid){1, rows, false}, TKS_VK_PARAMS(params));
}

static int64_t rows_per_pass(const tks_device *device, const tks_sample_args *args) {
    if (tks_vk_is_far(args->logits_stride) || tks_vk_is_far(args->mask_stride) ||
        tks_vk_is_far(args->bias_stride) || tks_vk_is_far(args->history_stride))
        return 1;
    const uint32_t vocab = (uint32_t)args->vocab, lanes = tks_vk_traits_of(device)->lanes;
    const int64_t row = is_adjusted(args)
                            ? adjusted_bytes(vocab, lanes)
                            : summary_bytes(vocab * (uint32_t)tks_element_bytes(args->type), lanes);
    return tks_vk_min(scratch_bytes(device, args) / row, TKS_VK_GRID);
}

static tks_status run_sample(const tks_exec *exec, const tks_sample_args *args) {
    const int64_t step = rows_per_pass(exec->device, args);
    for (int64_t first = 0; first < args->rows; first += step)
        TKS_TRY(run_pass(exec, args, first, tks_vk_min(step, args->rows - first)));
    return TKS_OK;
}

void tks_vk_install_sample(tks_kernels *kernels) {
    kernels->sample_workspace = sample_workspace;
    kernels->sample = run_sample;
}
