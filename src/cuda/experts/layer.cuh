// A pass of the expert layer as its products, and the two ways to run them.
#pragma once

#include <optional>

#include "cuda/experts/batches.cuh"
#include "cuda/gpu.cuh"
#include "cuda/weights/activations.cuh"

namespace tks {

struct LayerProduct {
    const tks_weights *weights, *gate; // the gate is null, or of the same type
    tks_activation path;
    Activations x; // a row for each token, or for each slot
    SlotDivisor row_of_slot;
    float *y;                  // [slots, the rows filled up to whole strips]
    bool y_holds_gate = false; // from the product before

    const char *gate_data() const { return gate ? gate->data : nullptr; }
};

// Gate and up as one, or as two if their types differ. Then down.
constexpr int kMostProducts = 3;

struct Layer {
    Routing routing;
    tks_gate_function gate_function;
    LayerProduct products[kMostProducts];
    int product_count;
    tks_combine_args sum;
    // In the workspace:
    BatchCounts *counts;
    Batch *batches;
    void *prepared;
};

// Every slot by itself, in one launch for each product. If that does not suit the layer, this
// launches nothing and gives no status.
std::optional<tks_status> try_direct(const tks_exec *exec, const Layer &layer);
tks_status load_direct(Gpu &gpu);

// The slots sorted by expert, with one launch more ahead of each product, and one for the sum.
tks_status run_batched(const tks_exec *exec, const Layer &layer);
tks_status load_batched(Gpu &gpu);

} // namespace tks
