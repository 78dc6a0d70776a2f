// Plans the products of a layer whose slots are sorted into batches.
#include "cuda/experts/batched_kernel.cuh"
#include "cuda/experts/layer.cuh"

namespace tks {
namespace {

constexpr int kSortThreads = TKS_ROUTE_MAX_EXPERTS, kSortWarps = kSortThreads / kWarp;

static_assert(TKS_MAX_WIDTH / kStepWidth * kPassSlots <= INT32_MAX, "an int numbers all steps");

struct SortParams {
    Routing routing;
    BatchCounts *counts;
    Batch *batches;
    PrepareParams prepare;
};

// The first block sorts the slots, while the others prepare the activations.
template <class Step>
__global__ __launch_bounds__(kSortThreads) void sort_kernel(const __grid_constant__ SortParams p) {
    if (blockIdx.x == 0) return sort_slots(p.routing, p.counts, p.batches);
    prepare_steps(p.prepare.x, p.prepare.split, static_cast<Step *>(p.prepare.prepared),
                  (static_cast<int>(blockIdx.x) - 1) * kSortWarps + warp_id(),
                  (static_cast<int>(gridDim.x) - 1) * kSortWarps);
    await_predecessor(); // for a warp with no step
}

// Ahead of the first product, this sorts the slots too.
tks_status prepare(const tks_exec *exec, const Layer &layer, int number, bool split) {
    constexpr int kBlocksEach = 8; // multiprocessor
    const int multiprocessors = gpu_of(exec->device).multiprocessors;
    const LayerProduct &product = layer.products[number];
    const PrepareParams params = {product.x, layer.prepared, split};
    if (number > 0)
        return launch_prepare(exec, product.path, params, kBlocksEach * multiprocessors);
    const int steps = product.x.steps() << product.x.token_bits;
    const int blocks = 1 + std::min(ceil_div(steps, kSortWarps), multiprocessors);
    return launch(
        exec,
        product.path == TKS_ACTIVATION_Q8_0 ? sort_kernel<QuantizedStep> : sort_kernel<FloatStep>,
        {blocks, kSortThreads}, SortParams{layer.routing, layer.counts, layer.batches, params});
}

// Divides shared memory between the table, the batches, the rings and the sums. One stage and one
// strip for each team always fit: they take at most 98 kB, and the smallest GPUs allow 99.
void plan_shared(BatchedParams &p, const BatchedKernel &kernel, int limit) {
    constexpr int kStages = 2; // more would shorten the rounds, and delay the loads of activations
    Share &share = p.schedule.share;
    const int warps = share.slices * share.teams;
    const auto round_bytes = [&](int slots) { // for a strip of every team
        const int capacity = std::max(slots, kernel.least_capacity);
        return (warps << share.gated) * kTileRows * capacity * int{sizeof(float)};
    };
    const int rings_at = kernel.table_bytes + kBlockBatches * int{sizeof(Batch)};
    const int room = limit - rings_at - warps * kRingBarrierBytes - round_bytes(kBatchSlots);
    share.stages = std::min(kStages, room / (warps * kernel.stage_bytes));
    p.ring_bytes = kRingBarrierBytes + share.stages * kernel.stage_bytes;
    p.sums_at = rings_at + warps * p.ring_bytes;
    p.team_sums_bytes = (limit - p.sums_at) / share.teams / kVectorBytes * kVectorBytes;
    for (int size = 0; size < kBatchSizes; size++)
        p.schedule.round_strips[size] =
            p.team_sums_bytes * share.teams / round_bytes(kSmallBatch << size);
}

// Returns the number of blocks: one for each multiprocessor, or so many more that none spans too
// many batches.
int plan_teams(Schedule &s, const Routing &routing, int multiprocessors) {
    // The time of a strip, by the batch's size. Any from 1 to 2 would do, but for the balance.
    constexpr float kCosts[kBatchSizes] = {1, 1.12f, 1.45f};
    for (int size = 0; size < kBatchSizes; size++)
        s.costs[size] = kCosts[size], s.inverse_costs[size] = 1 / kCosts[size];
    constexpr int kWholeBatches = kBlockBatches - 3; // both ends are cut, and rounded
    const int most_cost = 2 * most_batches(routing.slots, routing.experts);
    const int blocks = multiprocessors * ceil_div(most_cost, kWholeBatches * multiprocessors);
    s.all_teams = blocks * s.share.teams;
    s.team_fraction = 1 / static_cast<float>(s.all_teams);
    return blocks;
}

tks_status run_product(const tks_exec *exec, const Layer &layer, int number) {
    const Gpu &gpu = gpu_of(exec->device);
    const LayerProduct &product = layer.products[number];
    const tks_weights &weights = *product.weights;
    const BatchedKernel kernel =
        (product.path == TKS_ACTIVATION_Q8_0 ? quantized_batched_kernel
                                             : float_batched_kernel)(layout_of(weights));
    BatchedParams p = {};
    p.schedule.share = share_of(weights, weights.data, product.gate_data());
    p.schedule.matrix_bytes = static_cast<int64_t>(weights.matrix_bytes);
    p.schedule.strips = Packing(weights).strips;
    p.counts = layer.counts, p.batches = layer.batches, p.are_batches_ready = number > 0;
    p.prepared = layer.prepared, p.rows = product.x.tokens, p.row_of_slot = product.row_of_slot;
    p.y = product.y, p.y_holds_gate = product.y_holds_gate, p.gate_function = layer.gate_function;
    const int shared_bytes = product_shared_bytes(gpu);
    plan_shared(p, kernel, shared_bytes);
    const int blocks = plan_teams(p.schedule, layer.routing, gpu.multiprocessors);
    TKS_TRY(prepare(exec, layer, number, kernel.split));
    return launch(exec, kernel.function,
                  {blocks, kMatvecThreads, static_cast<size_t>(shared_bytes)}, p);
}

} // namespace

tks_status run_batched(const tks_exec *exec, const Layer &layer) {
    for (int number = 0; number < layer.product_count; number++)
        TKS_TRY(run_product(exec, layer, number));
    return exec->device->kernels.combine(exec, &layer.sum);
}

tks_status load_batched(Gpu &gpu) {
    for (const tks_type layout : kLayouts)
        for (const auto find : {quantized_batched_kernel, float_batched_kernel})
            TKS_TRY(load_for_overlap(gpu, find(layout).function, product_shared_bytes(gpu)));
    TKS_TRY(load_for_overlap(gpu, sort_kernel<QuantizedStep>));
    return load_for_overlap(gpu, sort_kernel<FloatStep>);
}

} // namespace tks
