// The product's one kernel, over a layout, a path and a capacity of tokens.
//
// A block has a multiprocessor to itself, and an even share of the rows. It starts its weights on
// their way before it waits for the kernel ahead, and prepares the activations while they arrive.
#pragma once

#include <cstdio>
#include "cuda/gpu.cuh"
#include "cuda/weights/float_rows.cuh"
#include "cuda/weights/products.cuh"
#include "cuda/weights/stream.cuh"

namespace tks {

// What becomes of the sums.
struct Epilogue {
    void *y;
    const void *residual;
    const float *bias, *gate_bias;
    int64_t y_stride, residual_stride;
    unsigned rows;
    tks_type y_type;
    tks_gate_function gate_function;
};

struct MatvecParams {
    Share share;
    Activations x;
    const void *prepared; // null if each block prepares the activations for itself
    Epilogue epilogue;
    int block_strips, longer_blocks; // the first blocks have one strip more
    int team_multiplier;             // a warp's team is its number times this, over 256
    // In shared memory, after any table and the rings:
    int ring_bytes, prepared_at, sums_at;
    int trigger;
};

// (1 + tanh(u)) / 2 is the sigmoid of 2u.
TKS_DEVICE float open_gate(tks_gate_function function, float g) {
    constexpr float kSqrt8OverPi = 1.5957691216f;
    const float u = function == TKS_SILU ? g : kSqrt8OverPi * g * fmaf(0.044715f * g, g, 1);
    const float small = expf(-fabsf(u));
    return g * ((u < 0 ? small : 1) * fast_reciprocal(1 + small));
}

// A lane's two rows of the output, or of an array like it.
struct RowPair {
    unsigned upper;
    bool has_upper, has_lower;

    TKS_DEVICE float2 load(const void *array, tks_type type, int64_t offset) const {
        if (!array) return {};
        return {has_upper ? load_float(array, type, offset + upper) : 0,
                has_lower ? load_float(array, type, offset + upper + kQuads) : 0};
    }
    TKS_DEVICE void store(void *array, tks_type type, int64_t offset, float2 values) const {
        if (type == TKS_F32) {
            float *at = static_cast<float *>(array) + offset + upper;
            if (has_upper) at[0] = values.x;
            if (has_lower) at[kQuads] = values.y;
        } else {
            const unsigned bits = type == TKS_F16 ? F16Word::join(values.x, values.y)
                                                  : BF16Word::join(values.x, values.y);
            uint16_t *at = static_cast<uint16_t *>(array) + offset + upper;
            if (has_upper) at[0] = static_cast<uint16_t>(bits);
            if (has_lower) at[kQuads] = static_cast<uint16_t>(bits >> 16);
        }
    }
};

// One token's sums for a lane's two rows, over the slices in order.
template <class Seats> TKS_DEVICE float2 add_slices(const float2 *first, int slices) {
    float2 total = {};
    const auto add = [&](int slice) {
        const float2 part = first[slice * Seats::kPerLane * kWarp];
        total.x += part.x, total.y += part.y;
    };
    int slice = 0;
#pragma unroll 1
    for (; slice + 8 <= slices; slice += 8) {
#pragma unroll
        for (int i = 0; i < 8; i++) add(slice + i);
    }
#pragma unroll 1
    for (; slice < slices; slice++) add(slice);
    return total;
}

// Waits for the round's sums, and writes the outputs. A lane takes rows and a token that it
// multiplied, and loads what is added to them ahead of the barrier.
template <class Seats>
TKS_DEVICE void finish_round(const MatvecParams &p, const float2 *sums, int first_strip, int strips,
                             int warp) {
    const Epilogue &e = p.epilogue;
    const int slices = p.share.slices, matrix_sums = slices * Seats::kPerLane * kWarp;
#pragma unroll 1
    for (int n = warp; n == warp || n < strips * Seats::kPerLane; n += kMatvecWarps) {
        const int strip = n / Seats::kPerLane, result = n % Seats::kPerLane;
        const int token = Seats::got(result / Seats::kPerSet, result % Seats::kPerSet);
        const unsigned row = static_cast<unsigned>(first_strip + strip) * kTileRows + lane_id() / 4;
        const bool is_mine = strip < strips && token < p.x.tokens;
        const RowPair rows = {row, is_mine && row < e.rows, is_mine && row + kQuads < e.rows};
        const float2 bias = rows.load(e.bias, TKS_F32, 0);
        const float2 gate_bias = rows.load(e.gate_bias, TKS_F32, 0);
        const float2 residual = rows.load(e.residual, e.y_type, token * e.residual_stride);
        if (n == warp) __syncthreads();
        if (strip >= strips) break;
        const float2 *mine =
            sums + (strip << p.share.gated) * matrix_sums + result * kWarp + lane_id();
        float2 y = add_slices<Seats>(mine, slices);
        y = {y.x + bias.x, y.y + bias.y};
        if (p.share.gated) {
            const float2 gate = add_slices<Seats>(mine + matrix_sums, slices);
            y.x *= open_gate(e.gate_function, gate.x + gate_bias.x);
            y.y *= open_gate(e.gate_function, gate.y + gate_bias.y);
        }
        rows.store(e.y, e.y_type, token * e.y_stride, {y.x + residual.x, y.y + residual.y});
    }
}

// Multiplies the stream's next step, and adds it to a slice's sums, or starts them with it.
template <class Layout, class Product>
TKS_DEVICE void multiply_step(Product &product, WeightStream<Layout> &stream, const unsigned *table,
                              float2 *sums, bool starts) {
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

#if __CUDA_ARCH__ >= 900
#define TRIGGER(n) if (p.trigger == n) asm volatile("griddepcontrol.launch_dependents;")
#define WAIT asm volatile("griddepcontrol.wait;" ::: "memory")
#else
#define TRIGGER(n)
#define WAIT
#endif
#ifdef MARKS
static __device__ unsigned launches;
static __device__ int kept[8];
#define MARK0 __shared__ int marks[8]
#define MARK(n) if (thread_id() == 0) marks[n] = (int)clock()
#define MARKEND if (thread_id() == 0 && blockIdx.x == 0) { unsigned n = atomicAdd(&launches, 1); \
  if (n % 256 == 77 && n < 1100) printf("marks issue %d wait %d prep %d sync %d sweeps %d sync %d finish %d\n", marks[1]-marks[0], marks[2]-marks[1], marks[3]-marks[2], marks[4]-marks[3], marks[5]-marks[4], marks[6]-marks[5], marks[7]-marks[6]); }
#else
#define MARK0
#define MARK(n)
#define MARKEND
#endif
#ifndef BATCH
#define BATCH 2
#endif

// Only a path's smallest kernel can prepare activations, which for more tokens would cost every
// block more than a launch does.
template <class Layout, class Product, bool kMayPrepare>
__global__ __maxnreg__(120) void matvec_kernel(const __grid_constant__ MatvecParams p) {
    using Seats = Columns<Product::kTokens>;
    using Step = typename Product::Step;
    extern __shared__ uint4 shared_vectors[];
    char *const shared = reinterpret_cast<char *>(shared_vectors);
    auto *const table = reinterpret_cast<unsigned *>(shared);
    auto *const sums = reinterpret_cast<float2 *>(shared + p.sums_at);

    const Share &share = p.share;
    TRIGGER(0);
    MARK0; MARK(0);
    const int warp = __shfl_sync(kAllLanes, warp_id(), 0); // tells the compiler that it is uniform
    const int team = warp * p.team_multiplier >> 8, slice = warp - team * share.slices;
    const int block = static_cast<int>(blockIdx.x);
    const int first_strip = block * p.block_strips + min(block, p.longer_blocks);
    const int strips = p.block_strips + (block < p.longer_blocks);
    const bool prepares = kMayPrepare && !p.prepared;
    if (prepares) prefetch_activations(p.x, block * kMatvecThreads + thread_id());
    TableLoad<Layout, kMatvecThreads> table_load;
    WeightStream<Layout> stream(share, shared + Layout::kTableWords * 4 + warp * p.ring_bytes,
                                first_strip, strips, slice, team);
    table_load.store(table);
    MARK(1);
    WAIT;
    MARK(2);
    TRIGGER(1);

    const Step *prepared = static_cast<const Step *>(p.prepared);
    if (prepares) {
        auto *own = reinterpret_cast<Step *>(shared + p.prepared_at);
        prepare_steps(p.x, Layout::kSplit, own, warp, kMatvecWarps);
        prepared = own;
    }
    TRIGGER(2); MARK(3);
    Product product;
    int loaded_step = -1;
#pragma unroll 1
    for (int round = 0; round < strips; round += share.round_strips) {
        const int count = min(share.round_strips, strips - round);
        __syncthreads(); MARK(4);
#pragma unroll 1
        for (int sweep = 0, step = team < share.teams ? slice : share.steps; step < share.steps;
             step = share.step_of(++sweep, slice)) {
            if (step != loaded_step) product.load(prepared + step * p.x.tokens, p.x.tokens);
            loaded_step = step;
            constexpr int kSliceSums = Seats::kPerLane * kWarp;
            const int strip_sums = (share.slices << share.gated) * kSliceSums;
            float2 *const mine =
                sums + ((sweep & share.gated) * share.slices + slice) * kSliceSums + lane_id();
#pragma unroll 1
            for (int strip = team; strip < count; strip += share.teams)
                multiply_step(product, stream, table, mine + strip * strip_sums, step == slice);
        }
        MARK(5); MARK(6);
        finish_round<Seats>(p, sums, first_strip + round, count, warp);
    }
    MARK(7); MARKEND;
}

// A kernel, with what the host must know to launch it.
struct MatvecKernel {
    void (*function)(MatvecParams);
    int capacity;
    int stage_bytes, table_bytes;
    bool may_prepare, split;
};

template <class Layout, class Product, bool kMayPrepare = false> MatvecKernel describe_kernel() {
    return {matvec_kernel<Layout, Product, kMayPrepare>, Product::kTokens,
            Stages<Layout>::kBytes, Layout::kTableWords * 4, kMayPrepare, Layout::kSplit};
}

// The smallest kernel of each path for this many tokens, up to 16. They compile apart.
MatvecKernel quantized_matvec_kernel(tks_type layout, int tokens);
MatvecKernel float_matvec_kernel(tks_type layout, int tokens);

} // namespace tks
