// The kernel that prepares activations ahead of a product, once for all its blocks.
#pragma once

#include "cuda/gpu.cuh"
#include "cuda/weights/activations.cuh"
#include "cuda/weights/stream.cuh"

namespace tks {

// It fits beside a block of a product, which can then start on its weights. So that block keeps to
// these registers and this much shared memory.
constexpr int kMatvecRegisters = 120;

inline int product_shared_bytes(const Gpu &gpu) {
    constexpr int kReservedBytes = 1 << 10; // what the driver keeps for any block
    return gpu.shared_bytes - kReservedBytes;
}

struct PrepareParams {
    Activations x;
    void *prepared;
    bool split;
};

tks_status launch_prepare(const tks_exec *exec, tks_activation path, const PrepareParams &params,
                          int most_blocks);

} // namespace tks
