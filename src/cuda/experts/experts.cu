// Lays out a pass of the expert layer, and chooses the way to run it.
#include "cuda/experts/layer.cuh"
#include "cuda/weights/stream.cuh"

namespace tks {
namespace {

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

Layer layer_of(const tks_experts_args &a, char *workspace) {
    const Scratch scratch(a);
    auto *const hidden = reinterpret_cast<float *>(workspace + scratch.hidden);
    auto *const outputs = reinterpret_cast<float *>(workspace + scratch.outputs);
    Layer layer = {};
    layer.routing = Routing(a), layer.gate_function = a.gate_function;
    layer.counts = reinterpret_cast<BatchCounts *>(workspace + scratch.counts);
    layer.batches = reinterpret_cast<Batch *>(workspace + scratch.batches);
    layer.prepared = workspace + scratch.prepared;
    layer.sum = tks_combine_of(&a, outputs);
    layer.sum.outputs_slot_stride = padded_rows(*a.down);
    layer.sum.outputs_stride = a.k * layer.sum.outputs_slot_stride;

    const auto add = [&](const tks_weights *weights, const Activations &x, SlotDivisor row_of_slot,
                         float *y) -> LayerProduct & {
        return layer.products[layer.product_count++] = {
                   weights, nullptr, tks_path_of(weights, a.activation), x, row_of_slot, y};
    };
    const Activations x(a.x, a.x_type, a.x_stride, a.up->width, static_cast<int>(a.tokens));
    if (tks_have_one_type(a.gate, a.up)) {
        add(a.up, x, layer.routing.by_k, hidden).gate = a.gate;
    } else {
        add(a.gate, x, layer.routing.by_k, hidden);
        add(a.up, x, layer.routing.by_k, hidden).y_holds_gate = true;
    }
    add(a.down, {hidden, TKS_F32, padded_rows(*a.up), a.down->width, layer.routing.slots}, {},
        outputs);
    return layer;
}

tks_status run_experts(const tks_exec *exec, const tks_experts_args *args) {
    const Layer layer = layer_of(*args, static_cast<char *>(exec->workspace));
    const std::optional<tks_status> direct = try_direct(exec, layer);
    return direct ? *direct : run_batched(exec, layer);
}

} // namespace

tks_status install_experts(Gpu &gpu, tks_kernels &kernels) {
    kernels.experts_workspace = experts_workspace, kernels.experts = run_experts;
    TKS_TRY(load_direct(gpu));
    return load_batched(gpu);
}

} // namespace tks
