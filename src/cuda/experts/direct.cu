// Plans the products of a layer with few slots.
#include "cuda/experts/direct_kernel.cuh"
#include "cuda/experts/layer.cuh"

namespace tks {
namespace {

struct Plan {
    DirectKernel kernel;
    DirectParams params;
    Grid grid;
};

// A block's warps and its shared memory. If there is no room, the rings get no stages.
void plan_block(Plan &plan, int limit) {
    constexpr int kStages = 2; // more would leave no room for the next product's blocks
    const DirectKernel &kernel = plan.kernel;
    DirectParams &p = plan.params;
    Share &share = p.share;
    p.team_warps = std::clamp(kernel.most_warps / share.teams, 1, share.slices);
    while (share.slices % p.team_warps != 0) p.team_warps--;
    const int warps = share.teams * p.team_warps;
    const int prepared_bytes = warps * kernel.prepared_bytes;
    const int sums_bytes =
        (share.teams * share.slices << share.gated) * kWarp * int{sizeof(float2)};
    const int terms_bytes = share.teams * kTileRows * int{sizeof(Term)};
    const int room = limit - kernel.table_bytes - prepared_bytes - sums_bytes - terms_bytes;
    const int needed = ceil_div(share.steps, p.team_warps) * kernel.step_stages << share.gated;
    share.stages =
        std::min({needed, kStages, (room / warps - kRingBarrierBytes) / kernel.stage_bytes});
    if (warps > kernel.most_warps) share.stages = 0;
    p.ring_bytes = kRingBarrierBytes + share.stages * kernel.stage_bytes;
    p.prepared_at = kernel.table_bytes + warps * p.ring_bytes;
    p.sums_at = p.prepared_at + prepared_bytes;
    p.terms_at = p.sums_at + sums_bytes;
    plan.grid.threads = warps * kWarp, plan.grid.shared_bytes = p.terms_at + terms_bytes;
}

Plan plan_product(const Gpu &gpu, const Layer &layer, int number) {
    const LayerProduct &product = layer.products[number];
    const tks_weights &weights = *product.weights;
    const bool is_last = number == layer.product_count - 1;
    Plan plan = {};
    plan.kernel = (product.path == TKS_ACTIVATION_Q8_0 ? quantized_direct_kernel
                                                       : float_direct_kernel)(layout_of(weights));
    DirectParams &p = plan.params;
    p.share = share_of(weights, weights.data, product.gate_data());
    p.share.teams = is_last ? layer.routing.k : 1;
    p.matrix_bytes = static_cast<int64_t>(weights.matrix_bytes);
    p.strips = Packing(weights).strips;
    p.strip_blocks = layer.routing.slots / p.share.teams;
    p.routing = layer.routing, p.are_ids_ready = number > 0;
    p.x = product.x, p.row_of_slot = product.row_of_slot;
    p.hidden = is_last ? nullptr : product.y, p.hidden_holds_gate = product.y_holds_gate;
    p.gate_function = layer.gate_function, p.sum = layer.sum;
    plan.grid.blocks = int64_t{p.strips} * p.strip_blocks;
    plan_block(plan, gpu.shared_bytes);
    return plan;
}

// Blocks start wherever the kernel ahead has left room, and the fullest multiprocessor ends last.
// So they ask for so much shared memory that none gets more than its share, if that leaves room for
// a block of the next product.
void spread_evenly(Grid &grid, const Grid &next, const Gpu &gpu) {
    constexpr size_t kReserved = 1024, kGranule = 128; // of each block's, by CUDA
    const size_t all = gpu.shared_bytes + kReserved;
    const auto share = static_cast<size_t>(ceil_div<int64_t>(grid.blocks, gpu.multiprocessors));
    const size_t each = (all / (share + 1) / kGranule + 1) * kGranule;
    if (share * each + next.shared_bytes + kReserved <= all)
        grid.shared_bytes = std::max(grid.shared_bytes + kReserved, each) - kReserved;
}

} // namespace

std::optional<tks_status> try_direct(const tks_exec *exec, const Layer &layer) {
    // Beyond these, the batched form's faster stream makes up for its three more launches. It
    // also decodes an expert once for all its tokens, and more tokens share more experts.
    constexpr int64_t kMostSlots = 24, kMostBytesEach = 384 << 10; // multiprocessor
    if (layer.routing.slots > kMostSlots) return std::nullopt;
    const Gpu &gpu = gpu_of(exec->device);
    Plan plans[kMostProducts];
    int64_t expert_bytes = 0;
    for (int number = 0; number < layer.product_count; number++) {
        plans[number] = plan_product(gpu, layer, number);
        const DirectParams &p = plans[number].params;
        if (p.share.stages < 1) return std::nullopt;
        expert_bytes += p.matrix_bytes << p.share.gated;
    }
    if (layer.routing.slots * expert_bytes > kMostBytesEach * gpu.multiprocessors)
        return std::nullopt;

    for (int number = 0; number < layer.product_count; number++) {
        Plan &plan = plans[number];
        if (number + 1 < layer.product_count) spread_evenly(plan.grid, plans[number + 1].grid, gpu);
        TKS_TRY(launch(exec, plan.kernel.function, plan.grid, plan.params));
    }
    return TKS_OK;
}

tks_status load_direct(Gpu &gpu) {
    for (const tks_type layout : kLayouts)
        for (const auto find : {quantized_direct_kernel, float_direct_kernel})
            TKS_TRY(load_for_overlap(gpu, find(layout).function, gpu.shared_bytes));
    return TKS_OK;
}

} // namespace tks
