// Plans the expert layer: gate and up, down, and the sum, each with what it needs ahead of it.
//
// For a few tokens those three launches are all: every block sorts the slots, and every warp
// prepares its activations. For more, a kernel ahead of each product does so once.
#include <cstdlib>

#include "cuda/experts/routed_kernel.cuh"

namespace tks {
namespace {

int knob(const char *name, int fallback) {
    const char *text = getenv(name);
    return text ? atoi(text) : fallback;
}

constexpr int kSortThreads = TKS_ROUTE_MAX_EXPERTS, kSortWarps = kSortThreads / kWarp;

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

int64_t padded_rows(const tks_weights &weights) {
    return ceil_div<int64_t>(weights.rows, kTileRows) * kTileRows;
}

// Offsets in the workspace.
struct Scratch {
    size_t counts, batches, prepared, hidden, outputs, end = TKS_WORKSPACE_HEADER_BYTES;

    explicit Scratch(const tks_experts_args &args) {
        const int64_t slots = args.tokens * args.k;
        const int64_t steps =
            std::max(args.tokens * steps_of(*args.up), slots * steps_of(*args.down));
        counts = take(sizeof(BatchCounts));
        batches =
            take(most_batches(static_cast<int>(slots), TKS_ROUTE_MAX_EXPERTS) * sizeof(Batch));
        prepared = take(steps * std::max(sizeof(QuantizedStep), sizeof(FloatStep)));
        hidden = take(slots * padded_rows(*args.up) * sizeof(float));
        outputs = take(slots * padded_rows(*args.down) * sizeof(float));
    }

  private:
    size_t take(size_t bytes) {
        constexpr size_t kLineBytes = 128;
        const size_t first = end;
        end += ceil_div(bytes, kLineBytes) * kLineBytes;
        return first;
    }
};

size_t experts_workspace(const tks_device *device, const tks_experts_args *args) {
    return Scratch(*args).end;
}

// Divides shared memory between the table, the batches, the rings, any activations and the sums.
// Returns how much that takes, or 0 if the activations leave a ring under two stages.
int plan_shared(RoutedParams &p, const RoutedKernel &kernel, int limit, int largest_batch) {
    Schedule &s = p.schedule;
    Share &share = s.share;
    const int warps = share.slices * share.teams;
    const auto round_bytes = [&](int slots) { // for a strip of every team
        const int capacity = std::max(1 << ceil_log2(slots), kernel.least_capacity);
        return (warps << share.gated) * kTileRows * capacity * int{sizeof(float)};
    };
    const int rings_at = kernel.table_bytes + kBlockBatchBytes;
    const int room = limit - rings_at - warps * (kRingBarrierBytes + p.warp_prepared_bytes);
    const auto stages_beside = [&](int strips) {
        return (room - strips * round_bytes(largest_batch)) / (warps * kernel.stage_bytes);
    };
    constexpr int kLongRound = 2; // strips; a longer one is not worth a stage
    share.stages = std::min({knob("STAGES", wanted_stages(kernel.stage_bytes, kernel.table_bytes)),
                             std::max(stages_beside(kLongRound), 2), stages_beside(1)});
    if (p.warp_prepared_bytes > 0 && share.stages < 2) return 0;
    p.ring_bytes = kRingBarrierBytes + share.stages * kernel.stage_bytes;
    p.prepared_at = rings_at + warps * p.ring_bytes;
    p.sums_at = p.prepared_at + warps * p.warp_prepared_bytes;
    p.team_sums_bytes = (limit - p.sums_at) / share.teams / kVectorBytes * kVectorBytes;
    for (int size = 0; size < kBatchSizes; size++)
        s.round_strips[size] = p.team_sums_bytes * share.teams / round_bytes(kSmallBatch << size);
    return limit;
}

class Layer {
  public:
    Layer(const tks_exec *exec, const tks_experts_args &args)
        : exec_(exec), gpu_(gpu_of(exec->device)), args_(args), scratch_(args), routing_(args),
          is_small_(args.tokens <= kSmallBatch && routing_.slots <= kWarp && knob("SMALL", 1)) {}

    tks_status run() {
        const tks_experts_args &a = args_;
        float *const hidden = at<float>(scratch_.hidden), *const outputs =
                                                              at<float>(scratch_.outputs);
        RoutedParams up = {};
        up.x = Activations(a.x, a.x_type, a.x_stride, a.up->width, static_cast<int>(a.tokens));
        up.row_of_slot = routing_.by_k, up.y = hidden, up.gate_function = a.gate_function;
        const bool has_one_type = tks_have_one_type(a.gate, a.up);
        if (!has_one_type) TKS_TRY(multiply(*a.gate, nullptr, up));
        up.y_holds_gate = !has_one_type;
        up.next = next_stack();
        TKS_TRY(multiply(*a.up, has_one_type ? a.gate : nullptr, up));

        RoutedParams down = {};
        down.x = Activations(hidden, TKS_F32, padded_rows(*a.up), a.down->width, routing_.slots);
        down.y = outputs;
        TKS_TRY(multiply(*a.down, nullptr, down));

        tks_combine_args sum = tks_combine_of(&a, outputs);
        sum.slot_stride = padded_rows(*a.down), sum.outputs_stride = a.k * sum.slot_stride;
        if (knob("NOSUM", 0)) return TKS_OK;
        return exec_->device->kernels.combine(exec_, &sum);
    }

  private:
    template <class T> T *at(size_t offset) const {
        return reinterpret_cast<T *>(static_cast<char *>(exec_->workspace) + offset);
    }

    // Memory is idle between two short kernels, unless the first sends for the second's weights.
    NextStack next_stack() const {
        const auto bytes = static_cast<int64_t>(args_.down->matrix_bytes);
        if (!is_small_ || bytes * routing_.slots > exec_->device->info.cache_bytes / 3) return {};
        const int64_t shares = int64_t{Packing(*args_.up).strips} *
                               share_of(*args_.up, args_.up->data, nullptr).slices;
        return {args_.down->data, static_cast<int>(bytes),
                static_cast<int>(ceil_div(bytes, shares))};
    }

    // Returns the number of blocks: one for each multiprocessor, or so many more that none spans
    // too many batches.
    int plan_teams(Schedule &s) const {
        const float costs[kBatchSizes] = {1, knob("COST8", 112) / 100.f,
                                          knob("COST16", 145) / 100.f};
        for (int size = 0; size < kBatchSizes; size++)
            s.costs[size] = costs[size], s.inverse_costs[size] = 1 / costs[size];
        const int most_cost = 2 * most_batches(routing_.slots, routing_.experts);
        const int blocks =
            gpu_.multiprocessors * ceil_div(most_cost, (kBlockBatches - 3) * gpu_.multiprocessors);
        s.all_teams = blocks * s.share.teams;
        s.team_fraction = 1 / static_cast<float>(s.all_teams);
        return blocks;
    }

    // The first call for many slots sorts them too.
    tks_status prepare(tks_activation path, const PrepareParams &params) {
        if (is_small_ || is_sorted_) {
            return launch_prepare(exec_, path, params, knob("PREP", 8) * gpu_.multiprocessors);
        }
        is_sorted_ = true;
        const int blocks = std::min(ceil_div(params.x.steps() << params.x.token_bits, kSortWarps),
                                    gpu_.multiprocessors - 1);
        return launch(exec_,
                      path == TKS_ACTIVATION_Q8_0 ? sort_kernel<QuantizedStep>
                                                  : sort_kernel<FloatStep>,
                      {1 + std::max(blocks, 1), kSortThreads},
                      SortParams{routing_, at<BatchCounts>(scratch_.counts),
                                 at<Batch>(scratch_.batches), params});
    }

    tks_status multiply(const tks_weights &weights, const tks_weights *gate, RoutedParams p) {
        const tks_activation path = tks_path_of(&weights, args_.activation);
        const bool is_quantized = path == TKS_ACTIVATION_Q8_0;
        const RoutedKernel kernel =
            (is_quantized ? quantized_routed_kernel : float_routed_kernel)(layout_of(weights));
        Schedule &s = p.schedule;
        s.share = share_of(weights, weights.data, gate ? gate->data : nullptr);
        s.matrix_bytes = static_cast<int64_t>(weights.matrix_bytes);
        s.strips = Packing(weights).strips;
        p.routing = routing_;
        p.experiment = knob("AHEAD", 1);
        const int blocks = plan_teams(s), limit = product_shared_bytes(gpu_);

        int shared_bytes = 0;
        if (is_small_) {
            p.warp_prepared_bytes = std::min(kSmallBatch, routing_.slots) *
                                    int(is_quantized ? sizeof(QuantizedStep) : sizeof(FloatStep));
            shared_bytes = plan_shared(p, kernel, limit, kSmallBatch);
        } else {
            p.counts = at<BatchCounts>(scratch_.counts), p.batches = at<Batch>(scratch_.batches);
        }
        if (shared_bytes == 0) {
            p.warp_prepared_bytes = 0, p.prepared = at<char>(scratch_.prepared);
            shared_bytes = plan_shared(p, kernel, limit, is_small_ ? kSmallBatch : kBatchSlots);
            TKS_TRY(prepare(path, {p.x, at<char>(scratch_.prepared), kernel.split}));
        }
        return launch(exec_, kernel.function,
                      {blocks, kMatvecThreads, static_cast<size_t>(shared_bytes)}, p);
    }

    const tks_exec *exec_;
    const Gpu &gpu_;
    const tks_experts_args &args_;
    const Scratch scratch_;
    const Routing routing_;
    const bool is_small_;
    bool is_sorted_ = false;
};

tks_status run_experts(const tks_exec *exec, const tks_experts_args *args) {
    return Layer(exec, *args).run();
}

} // namespace

tks_status install_experts(Gpu &gpu, tks_kernels &kernels) {
    kernels.experts_workspace = experts_workspace, kernels.experts = run_experts;
    for (const tks_type layout : kLayouts)
        for (const auto find : {quantized_routed_kernel, float_routed_kernel})
            TKS_TRY(load_for_overlap(gpu, find(layout).function, product_shared_bytes(gpu)));
    TKS_TRY(load_for_overlap(gpu, sort_kernel<QuantizedStep>));
    return load_for_overlap(gpu, sort_kernel<FloatStep>);
}

} // namespace tks
