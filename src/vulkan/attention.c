/* Attention, its stages, and the merge of its results. */
#include "vulkan/params/attention.h"
#include "vulkan/kernels.h"
#include "vulkan/params/rows.h"

extern const tks_vk_shader tks_shader_attention, tks_shader_attention_finish,
    tks_shader_attention_merge;

/* With more queries, a thread needs so many registers that too few run at once. */
enum { THREADS = 128, MAX_QUERIES = 4, MAX_ROW_LANES = 16 };

/* The threads that share a key. Each gets two octets of a usual head. */
static uint32_t row_lanes_of(const tks_vk_traits *traits, const tks_attention_job *job,
                             uint32_t stage) {
    const int64_t dim = tks_vk_max(stage == APPLY ? 0 : job->cache.keys.dim,
                                   stage == SCORES ? 0 : job->cache.values.dim);
    if (traits->is_software) return 8;
    return dim <= 64 ? 4 : dim <= 128 ? 8 : (uint32_t)tks_vk_min(MAX_ROW_LANES, traits->lanes);
}

/* An upper bound, which no smaller shape passes though it may get more parts for each head. */
static size_t parts_bytes(const tks_device *device, const tks_attention_job *job, uint32_t stage) {
    const uint32_t row_lanes = row_lanes_of(tks_vk_traits_of(device), job, stage);
    const int64_t tiles =
        tks_vk_ceil_div(tks_longest_span(job), tile_positions(THREADS, row_lanes));
    const int64_t least = tks_vk_max(MIN_WANTED_PARTS, tks_vk_ceil_div(tiles, MAX_PART_TILES));
    const int64_t parts =
        tks_vk_min(job->heads * tiles,
                   tks_vk_max(job->heads * least, (int64_t)job->group * WANTED_WORKGROUPS));
    return TKS_WORKSPACE_HEADER_BYTES + (size_t)((int64_t)job->batch * job->tokens * parts) *
                                            part_bytes((uint32_t)job->cache.values.dim);
}

static size_t attention_workspace(const tks_device *device, const tks_attention_job *job) {
    return parts_bytes(device, job, FUSED);
}

static size_t apply_workspace(const tks_device *device, const tks_attention_job *job) {
    return parts_bytes(device, job, APPLY);
}

/* For the zeros. */
static size_t scores_workspace(const tks_device *device, const tks_attention_job *job) {
    return TKS_WORKSPACE_HEADER_BYTES;
}

static bool is_aligned(const tks_kv_side *side) {
    const int64_t strides = side->page_bytes | side->slot_bytes | side->head_bytes;
    return (tks_vk_address(side->data) | (uint64_t)strides) % VECTOR_BYTES == 0;
}

typedef struct attention_plan {
    tks_vk_kernel kernel;
    uint32_t queries, tile; /* the heads of a workgroup, and the positions it takes at a time */
} attention_plan;

/* A GPU gets a pipeline for each shape. A CPU shares them, since it is slow to compile. */
static attention_plan plan_of(const tks_device *device, const tks_attention_job *job,
                              uint32_t stage, uint32_t options) {
    const tks_vk_traits *traits = tks_vk_traits_of(device);
    const tks_kv *cache = &job->cache;
    const bool has_vectors =
        cache->type == TKS_Q8_0 || ((stage == APPLY || is_aligned(&cache->keys)) &&
                                    (stage == SCORES || is_aligned(&cache->values)));
    const bool is_built_in = has_vectors && !traits->is_software;
    const uint32_t queries =
        is_built_in ? 1U << tks_vk_log2(tks_vk_min(job->group, MAX_QUERIES)) : MAX_QUERIES;
    const uint32_t row_lanes = row_lanes_of(traits, job, stage);
    const tks_vk_kernel kernel = {&tks_shader_attention,
                                  THREADS,
                                  {has_vectors ? tks_vk_type(cache->type) : ANY_FLOATS, stage,
                                   queries, row_lanes, is_built_in ? (uint32_t)cache->kv_heads : 0},
                                  is_built_in ? options : 0};
    return (attention_plan){kernel, queries, tile_positions(THREADS, row_lanes)};
}

static struct attention_params params_of(const tks_exec *exec, const tks_attention_job *job,
                                         const tks_heads *input) {
    const tks_kv *cache = &job->cache;
    return (struct attention_params){
        .q = tks_vk_address(input->data),
        .keys = tks_vk_address(cache->keys.data),
        .values = tks_vk_address(cache->values.data),
        .lengths = tks_vk_address(job->lengths),
        .query_offsets = tks_vk_address(job->query_offsets),
        .page_table = job->is_paged ? tks_vk_address(job->page_table) : 0,
        .parts = tks_vk_scratch(exec),
        .q_stride = (int32_t)input->stride,
        .q_head_stride = (int32_t)input->head_stride,
        .page_table_stride = (int32_t)job->page_table_stride,
        .keys_page_stride = tks_vk_cache_stride(cache, cache->keys.page_bytes),
        .keys_slot_stride = tks_vk_cache_stride(cache, cache->keys.slot_bytes),
        .keys_head_stride = tks_vk_cache_stride(cache, cache->keys.head_bytes),
        .values_page_stride = tks_vk_cache_stride(cache, cache->values.page_bytes),
        .values_slot_stride = tks_vk_cache_stride(cache, cache->values.slot_bytes),
        .values_head_stride = tks_vk_cache_stride(cache, cache->values.head_bytes),
        .pages = (uint32_t)cache->pages,
        .page_slots = (uint32_t)cache->page_slots,
        .capacity = (uint32_t)job->capacity,
        .window = (uint32_t)job->window,
        .rows = (uint32_t)job->rows,
        .options = tks_vk_field(cache->keys.dim / 8, KEY_OCTETS_FIELD) |
                   tks_vk_field(cache->values.dim / 8, VALUE_OCTETS_FIELD) |
                   tks_vk_field(job->group, GROUP_FIELD) |
                   tks_vk_field(tks_vk_type(input->type), Q_TYPE_FIELD) |
                   tks_vk_field(tks_vk_type(cache->type), CACHE_TYPE_FIELD) |
                   tks_vk_flag(job->softcap > 0, HAS_SOFTCAP),
        .call = tks_vk_field(job->batch, BATCH_FIELD) | tks_vk_field(job->tokens, TOKENS_FIELD) |
                tks_vk_flag(job->is_causal, IS_CAUSAL) | tks_vk_flag(job->is_ring, IS_RING),
        .scale = job->scale,
        .softcap = job->softcap};
}

static tks_status finish(const tks_exec *exec, const tks_attention_job *job,
                         const struct attention_params *from, uint32_t tile, uint32_t room,
                         bool normalizes) {
    const struct finish_params params = {.parts = from->parts,
                                         .to = tks_vk_address(job->out.data),
                                         .lse = tks_vk_address(job->lse.data),
                                         .sinks = tks_vk_address(job->sinks),
                                         .lengths = from->lengths,
                                         .query_offsets = from->query_offsets,
                                         .to_stride = (int32_t)job->out.stride,
                                         .to_head_stride = (int32_t)job->out.head_stride,
                                         .lse_stride = (int32_t)job->lse.stride,
                                         .capacity = from->capacity,
                                         .window = from->window,
                                         .rows = from->rows,
                                         .call = from->call,
                                         .heads = (uint32_t)job->heads,
                                         .kv_heads = (uint32_t)job->cache.kv_heads,
                                         .dim = (uint32_t)job->cache.values.dim,
                                         .room = room,
                                         .tile_shift = tks_vk_log2(tile),
                                         .to_type = tks_vk_type(job->out.type),
                                         .normalizes = normalizes};
    const tks_vk_kernel kernel = {.shader = &tks_shader_attention_finish,
                                  .threads = tks_vk_traits_of(exec->device)->threads};
    const tks_vk_grid grid = {tks_vk_ceil_div(job->cache.values.dim, FINISH_COLUMNS),
                              (int64_t)job->batch * job->tokens * job->heads, false};
    return tks_vk_dispatch(exec, &kernel, grid, TKS_VK_PARAMS(params));
}

static tks_status run(const tks_exec *exec, const tks_attention_job *job, uint32_t stage) {
    struct attention_params params = params_of(exec, job, stage == APPLY ? &job->scores : &job->q);
    const attention_plan plan = plan_of(exec->device, job, stage, params.options);
    uint32_t parts = most_parts(ceil_div((uint32_t)tks_longest_span(job), plan.tile),
                                (uint32_t)job->cache.kv_heads);
    if (stage == SCORES) {
        params.values = tks_vk_address(job->scores.data);
        params.values_page_stride = (int32_t)job->scores.stride;
        params.values_head_stride = (int32_t)job->scores.head_stride;
        parts = ceil_div(params.capacity, plan.tile);
    }
    const tks_vk_grid grid = {job->cache.kv_heads * tks_vk_ceil_div(job->group, plan.queries),
                              (int64_t)job->batch * job->tokens * parts, false};
    TKS_TRY(tks_vk_dispatch(exec, &plan.kernel, grid, TKS_VK_PARAMS(params)));
    return stage == SCORES ? TKS_OK : finish(exec, job, &params, plan.tile, parts, stage == FUSED);
}

static tks_status run_fused(const tks_exec *exec, const tks_attention_job *job) {
    return run(exec, job, FUSED);
}

static tks_status run_scores(const tks_exec *exec, const tks_attention_job *job) {
    return run(exec, job, SCORES);
}

static tks_status run_apply(const tks_exec *exec, const tks_attention_job *job) {
    return run(exec, job, APPLY);
}

static tks_status run_merge(const tks_exec *exec, const tks_attention_merge_args *args) {
    const int64_t outs_bytes = tks_element_bytes(args->outs_type), lse_bytes = sizeof(float);
    const struct merge_params params = {.outs = tks_vk_address(args->outs),
                                        .lses = tks_vk_address(args->lses),
                                        .to = tks_vk_address(args->out),
                                        .lse = tks_vk_address(args->lse),
                                        .outs_part_stride = args->outs_part_stride * outs_bytes,
                                        .outs_stride = args->outs_stride * outs_bytes,
                                        .lses_part_stride = args->lses_part_stride * lse_bytes,
                                        .lses_stride = args->lses_stride * lse_bytes,
                                        .to_stride =
                                            args->out_stride * tks_element_bytes(args->out_type),
                                        .lse_stride = args->lse_stride * lse_bytes,
                                        .rows = (uint32_t)args->rows,
                                        .parts = (uint32_t)args->parts,
                                        .dim = (uint32_t)args->dim,
                                        .team_shift = tks_vk_log2(tks_vk_ceil_div(args->dim, 8)),
                                        .outs_type = tks_vk_type(args->outs_type),
                                        .to_type = tks_vk_type(args->out_type)};
    const tks_vk_kernel kernel = {.shader = &tks_shader_attention_merge,
                                  .threads = TKS_VK_THREADS / 2};
    return tks_vk_dispatch(exec, &kernel,
                           tks_vk_grid_of_teams(&kernel, params.team_shift, args->rows),
                           TKS_VK_PARAMS(params));
}

void tks_vk_install_attention(tks_kernels *kernels) {
    kernels->max_attention_stride = INT32_MAX;
    kernels->attention_workspace = attention_workspace;
    kernels->attention_apply_workspace = apply_workspace;
    kernels->attention_scores_workspace = scores_workspace;
    kernels->attention = run_fused;
    kernels->attention_scores = run_scores;
    kernels->attention_apply = run_apply;
    kernels->attention_merge = run_merge;
}
