/* The rotary embedding, and appending to a cache. All their operands would not fit the push
 * constants, so queries, keys and values are a dispatch each, with no barrier between. */
#include "vulkan/kernels.h"
#include "vulkan/params/attention.h"

extern const tks_vk_shader tks_shader_heads;

enum { THREADS = 128 }; /* enough for the largest head */

static struct heads_params reading(const tks_heads *from, int32_t tokens, int32_t heads,
                                   int32_t dim) {
    return (struct heads_params){.from = tks_vk_address(from->data),
                                 .from_stride = (int32_t)from->stride,
                                 .from_head_stride = (int32_t)from->head_stride,
                                 .tokens = (uint32_t)tokens,
                                 .heads = (uint32_t)heads,
                                 .options = tks_vk_field(tks_vk_type(from->type), FROM_TYPE_FIELD) |
                                            tks_vk_field(dim / 8, OCTETS_FIELD)};
}

static void add_cache(struct heads_params *params, const tks_append_job *job,
                      const tks_kv_side *side) {
    const tks_kv *cache = &job->cache;
    params->cache = tks_vk_address(side->data), params->slots = tks_vk_address(job->slots);
    params->page_stride = tks_vk_cache_stride(cache, side->page_bytes);
    params->slot_stride = tks_vk_cache_stride(cache, side->slot_bytes);
    params->head_stride = tks_vk_cache_stride(cache, side->head_bytes);
    params->pages = (uint32_t)cache->pages, params->page_slots = (uint32_t)cache->page_slots;
    params->options |= tks_vk_field(tks_vk_type(cache->type), STORED_TYPE_FIELD) | HAS_CACHE |
                       tks_vk_flag(job->slots_type == TKS_I64, WIDE_SLOTS);
}

static uint32_t form_of(const tks_vk_traits *traits, const struct heads_params *params) {
    const int32_t strides =
        params->from_stride | params->from_head_stride | params->to_stride | params->to_head_stride;
    const int32_t stored = params->page_stride | params->slot_stride | params->head_stride;
    const bool is_q8_0 = field(params->options, STORED_TYPE_FIELD) == Q8_0;
    return tks_vk_form(traits, params->options,
                       params->from | params->to | params->weight | (is_q8_0 ? 0 : params->cache),
                       strides | (is_q8_0 ? 0 : stored));
}

static tks_status run(const tks_exec *exec, struct heads_params params, bool rotates,
                      bool is_independent) {
    const uint32_t octets = field(params.options, OCTETS_FIELD), team_shift = tks_vk_log2(octets);
    const uint32_t each =
        (int64_t)params.tokens * params.heads * 8 * octets > TKS_VK_FEW_ELEMENTS ? 2 : 1;
    const uint32_t teams = ceil_div(params.heads, each);
    const uint32_t heads_shift = tks_vk_log2(tks_vk_min(teams, THREADS >> team_shift));
    params.options |= tks_vk_field(heads_shift, HEADS_SHIFT_FIELD);
    const uint32_t form = form_of(tks_vk_traits_of(exec->device), &params),
                   turns = !rotates ? 1 : THREADS >> field(form, HEADS_SHIFT_FIELD);
    const tks_vk_kernel kernel = {&tks_shader_heads, THREADS, {rotates, each, turns}, form};
    tks_vk_grid grid = tks_vk_grid_of_teams(&kernel, team_shift + heads_shift, params.tokens);
    grid.inner = ceil_div(teams, 1U << heads_shift), grid.is_independent = is_independent;
    return tks_vk_dispatch(exec, &kernel, grid, TKS_VK_PARAMS(params));
}

static tks_status append(const tks_exec *exec, const tks_append_job *job, const tks_heads *from,
                         const tks_kv_side *side, bool is_independent) {
    if (!from->data) return TKS_OK;
    struct heads_params params = reading(from, job->tokens, job->cache.kv_heads, side->dim);
    add_cache(&params, job, side);
    return run(exec, params, false, is_independent);
}

static tks_status run_append(const tks_exec *exec, const tks_append_job *job) {
    TKS_TRY(append(exec, job, &job->keys, &job->cache.keys, false));
    return append(exec, job, &job->values, &job->cache.values, true);
}

static struct heads_params rotating(const tks_rope_job *job, const tks_rope_side *side) {
    struct heads_params params = reading(&side->from, job->tokens, side->heads, job->dim);
    params.to = tks_vk_address(side->to.data), params.weight = tks_vk_address(side->weight);
    params.to_stride = (int32_t)side->to.stride;
    params.to_head_stride = (int32_t)side->to.head_stride;
    params.positions = tks_vk_address(job->positions);
    params.frequencies = tks_vk_address(job->frequencies);
    params.scale = job->scale;
    params.epsilon = job->epsilon, params.weight_offset = job->weight_offset;
    params.options |= tks_vk_field(tks_vk_type(job->weight_type), NORM_TYPE_FIELD) |
                      tks_vk_field(job->rotary_dim / 2, PAIRS_FIELD) |
                      tks_vk_flag(side->weight, HAS_NORM) |
                      tks_vk_flag(job->positions_type == TKS_I64, WIDE_POSITIONS) |
                      tks_vk_flag(job->is_interleaved, IS_INTERLEAVED);
    return params;
}

static tks_status run_rope(const tks_exec *exec, const tks_rope_job *job) {
    const tks_append_job *into = &job->append;
    if (job->q.heads) TKS_TRY(run(exec, rotating(job, &job->q), true, false));
    if (!job->keys.heads) return TKS_OK;
    struct heads_params keys = rotating(job, &job->keys);
    if (into->slots) add_cache(&keys, into, &into->cache.keys);
    TKS_TRY(run(exec, keys, true, job->q.heads > 0));
    return into->slots ? append(exec, into, &into->values, &into->cache.values, true) : TKS_OK;
}

void tks_vk_install_heads(tks_kernels *kernels) {
    kernels->kv_append = run_append;
    kernels->rope = run_rope;
}
