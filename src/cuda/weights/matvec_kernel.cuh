// The product's one kernel, over a layout, a path and a capacity of tokens.
//
// A block has a multiprocessor to itself, and an even share of the rows. It starts its weights on
// their way before it waits for the kernel ahead, and prepares the activations while they arrive.
#pragma once

#include "cuda/weights/epilogue.cuh"
#include "cuda/weights/prepare.cuh"

namespace tks {

struct MatvecParams {
    Share share;
    Activations x;
    const void *prepared; // null if each block prepares the activations for itself
    Epilogue epilogue;
    int block_strips, longer_blocks; // the first blocks have one strip more
    // In shared memory, after any table and the rings:
    int ring_bytes, prepared_at, sums_at;
};

// Multiplies the stream's next step, and adds it to a slice's sums, or starts them with it.
template <class Layout, class Product, class Stream>
TKS_DEVICE void multiply_step(Product &product, Stream &stream, const unsigned *table, float2 *sums,
                              bool starts) {
    using Stage = Stages<Layout>;
    using Seats = Columns<Product::kTokens>;
    product.clear();
#pragma unroll
    for (int part = 0; part < Stage::kPerStep; part++) {
        const char *stage = stream.next();
#pragma unroll
        for (int r = 0; r < Stage::kRecords; r++) {
            Layout record;
            record.load(stage + r * Layout::kBytes, lane_id());
            product.add(record, (part * Stage::kRecords + r) * Layout::kTiles, table, stage);
        }
        if (part == Stage::kPerStep - 1) {
#pragma unroll
            for (int n = 0; n < Seats::kPerLane; n++)
                sums[n * kWarp] = product.result(n / Seats::kPerSet, n % Seats::kPerSet,
                                                 starts ? float2{} : sums[n * kWarp]);
        }
        stream.refill();
    }
}

// Only a path's smallest kernel can prepare activations, which for more tokens would cost every
// block more than a launch does.
template <class Layout, class Product, bool kMayPrepare>
__global__
TKS_MAX_REGISTERS(kMatvecThreads,
                  kMatvecRegisters) void matvec_kernel(const __grid_constant__ MatvecParams p) {
    using Seats = Columns<Product::kTokens>;
    using Step = typename Product::Step;
    extern __shared__ uint4 shared_vectors[];
    char *const shared = reinterpret_cast<char *>(shared_vectors);
    auto *const table = reinterpret_cast<unsigned *>(shared);
    auto *const sums = reinterpret_cast<float2 *>(shared + p.sums_at);

    const Share &share = p.share;
    const int warp = uniform(warp_id());
    const int team = share.team_of(warp), slice = warp - team * share.slices;
    const int block = static_cast<int>(blockIdx.x);
    const int first_strip = block * p.block_strips + min(block, p.longer_blocks);
    const int strips = p.block_strips + (block < p.longer_blocks);
    const bool prepares = kMayPrepare && !p.prepared;
    if (prepares) prefetch_activations(p.x, block * kMatvecThreads + thread_id());
    TableLoad<Layout, kMatvecThreads> table_load;
    // Only a codebook's short ring gains by starting all at once.
    const bool is_paced = !prepares || Layout::kTableWords == 0;
    WeightStream<Layout> stream(share, shared + Layout::kTableWords * 4 + warp * p.ring_bytes,
                                first_strip, strips, slice, team, is_paced);
    table_load.store(table);

    const Step *prepared = static_cast<const Step *>(p.prepared);
    if (prepares) {
        auto *own = reinterpret_cast<Step *>(shared + p.prepared_at);
        prepare_steps(p.x, Layout::kSplit, own, warp, kMatvecWarps);
        prepared = own;
    }
    await_predecessor();
    Product product;
    int loaded_step = -1;
#pragma unroll 1
    for (int round = 0; round < strips; round += share.round_strips) {
        const int count = min(share.round_strips, strips - round);
        __syncthreads(); // the table and the activations are ready, and the last sums are used
#pragma unroll 1
        for (int sweep = 0, step = team < share.teams ? slice : share.steps; step < share.steps;
             step = share.step_of(++sweep, slice)) {
            const Step *tokens = prepared + step * p.x.tokens;
            if (step != loaded_step)
                product.load([&](int column) { return tokens + min(column, p.x.tokens - 1); });
            loaded_step = step;
            constexpr int kSliceSums = Seats::kPerLane * kWarp;
            const int strip_sums = (share.slices << share.gated) * kSliceSums;
            float2 *const mine =
                sums + ((sweep & share.gated) * share.slices + slice) * kSliceSums + lane_id();
#pragma unroll 1
            for (int strip = team; strip < count; strip += share.teams)
                multiply_step<Layout>(product, stream, table, mine + strip * strip_sums,
                                      step == slice);
        }
        finish_round<Seats>(p.epilogue, share, p.x.tokens, sums, first_strip + round, count, warp);
    }
}

// A kernel, with what the host must know to launch it.
struct MatvecKernel {
    void (*function)(MatvecParams);
    int capacity;
    int stage_bytes, table_bytes;
    bool may_prepare, split;
};

template <class Layout, class Product, bool kMayPrepare = false> MatvecKernel describe_kernel() {
    return {matvec_kernel<Layout, Product, kMayPrepare>,
            Product::kTokens,
            Stages<Layout>::kBytes,
            Layout::kTableWords * 4,
            kMayPrepare,
            Layout::kSplit};
}

// The smallest kernel of each path for this many tokens, up to 16. They compile apart.
MatvecKernel quantized_matvec_kernel(tks_type layout, int tokens);
MatvecKernel float_matvec_kernel(tks_type layout, int tokens);

} // namespace tks
