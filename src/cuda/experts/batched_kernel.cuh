// One product of the expert layer, over a layout and a path: each batch of slots times its expert's
// matrix. A batch takes the smallest capacity that holds it.
#pragma once

#include "cuda/experts/schedule.cuh"
#include "cuda/weights/matvec_kernel.cuh"

namespace tks {

// The most batches that a block's teams may span.
constexpr int kBlockBatches = kWarp;

struct BatchedParams {
    Schedule schedule;
    const BatchCounts *counts;
    const Batch *batches;
    const void *prepared; // [steps, rows]
    int rows;             // of activations: tokens or slots
    SlotDivisor row_of_slot;
    float *y; // [slots, the strips' rows]
    tks_gate_function gate_function;
    bool y_holds_gate;      // from a launch of its own
    bool are_batches_ready; // an earlier product waited for them
    // In shared memory, after any table, the batches and the rings:
    int ring_bytes, sums_at, team_sums_bytes;
};

template <class Layout> class TeamWarp {
  public:
    TKS_DEVICE TeamWarp(const BatchedParams &p, char *shared, int warp, int team,
                        const Ring<Stages<Layout>::kBytes> &ring, const Run &run)
        : p_(p), share_(p.schedule.share), shared_(shared), team_(team),
          slice_(warp - team * share_.slices), run_(run), stream_(p.schedule, ring, run, slice_) {}

    TKS_DEVICE bool has_work() const { return run_.strips_left > 0; }
    TKS_DEVICE int next_count() const { return run_.batch->count; }

    // The team's part of the next batch.
    template <class Product> TKS_DEVICE void multiply_batch() {
        using Seats = Columns<Product::kTokens>;
        constexpr int kSliceSums = Seats::kPerLane * kWarp;
        const auto *table = reinterpret_cast<const unsigned *>(shared_);
        float2 *const sums =
            reinterpret_cast<float2 *>(shared_ + p_.sums_at + team_ * p_.team_sums_bytes) +
            lane_id();
        const int strip_sums = (share_.slices << share_.gated) * kSliceSums;
        Product product = {}; // or every capacity's registers would stay live through the others
        int loaded_step = -1, strips = 0;
#pragma unroll 1
        do {
            strips = run_.round_strips(p_.schedule);
#pragma unroll 1
            for (int sweep = 0, step = slice_; step < share_.steps;
                 step = share_.step_of(++sweep, slice_)) {
                if (step != loaded_step) load(product, step);
                loaded_step = step;
                if (sweep == 0) join_team(); // the last sums are used
                float2 *mine =
                    sums + ((sweep & share_.gated) * share_.slices + slice_) * kSliceSums;
#pragma unroll 1
                for (int strip = 0; strip < strips; strip++, mine += strip_sums)
                    multiply_step<Layout>(product, stream_, table, mine, step == slice_);
            }
            join_team();
            finish<Seats>(sums, strips);
        } while (run_.advance(p_.schedule, strips));
    }

  private:
    TKS_DEVICE void join_team() const {
        if (share_.slices == 1) return __syncwarp(); // there are too few barriers for 16 teams
        asm volatile("bar.sync %0, %1;" ::"r"(team_ + 1), "r"(share_.slices * kWarp) : "memory");
    }

    template <class Product> TKS_DEVICE void load(Product &product, int step) {
        const auto *rows =
            static_cast<const typename Product::Step *>(p_.prepared) + step * p_.rows;
        const Batch &batch = *run_.batch;
        product.load([&](int column) {
            return rows + p_.row_of_slot.quotient(batch.slots[min(column, batch.count - 1)]);
        });
    }

    // The team's warps take turns at a strip and a set of columns.
    template <class Seats> TKS_DEVICE void finish(const float2 *sums, int strips) const {
        constexpr int kColumns = Seats::kPerSet;
        const Batch &batch = *run_.batch;
        const int matrix_sums = share_.slices * Seats::kPerLane * kWarp;
        int strip = slice_;
#pragma unroll 1
        for (int set = 0; set < Seats::kSets; set++, strip -= strips) {
            if (strip >= strips) continue;
            float *rows[kColumns];
#pragma unroll
            for (int c = 0; c < kColumns; c++) {
                const int column = Seats::got(set, c);
                const int64_t slot = batch.slots[min(column, batch.count - 1)];
                rows[c] =
                    p_.y + (slot * p_.schedule.strips + run_.strip) * kTileRows + lane_id() / 4;
            }
            const int columns = batch.count - Seats::got(set, 0);
#pragma unroll 1
            for (; strip < strips; strip += share_.slices) {
                const float2 *mine =
                    sums + (strip << share_.gated) * matrix_sums + set * kColumns * kWarp;
                float2 y[kColumns];
                add_slices<Seats>(mine, share_.slices, y);
                if (share_.gated || p_.y_holds_gate)
                    open_gates<Seats>(mine + matrix_sums, rows, strip, columns, y);
#pragma unroll
                for (int c = 0; c < kColumns; c++) {
                    float *to = rows[c] + strip * kTileRows;
                    if (c < columns) to[0] = y[c].x, to[kQuads] = y[c].y;
                }
            }
        }
    }

    template <class Seats, int kColumns>
    TKS_DEVICE void open_gates(const float2 *sums, float *const (&rows)[kColumns], int strip,
                               int columns, float2 (&y)[kColumns]) const {
        float2 gates[kColumns] = {};
        if (share_.gated) add_slices<Seats>(sums, share_.slices, gates);
#pragma unroll
        for (int c = 0; c < kColumns; c++) {
            const float *held = rows[c] + strip * kTileRows;
            if (p_.y_holds_gate && c < columns) gates[c] = {held[0], held[kQuads]};
            y[c].x *= open_gate(p_.gate_function, gates[c].x);
            y[c].y *= open_gate(p_.gate_function, gates[c].y);
        }
    }

    const BatchedParams &p_;
    const Share &share_;
    char *const shared_;
    const int team_, slice_;
    Run run_;
    BatchedStream<Layout> stream_;
};

// By a block: puts its batches in shared memory, and returns the run of one of its teams. A barrier
// must follow.
TKS_DEVICE Run find_run(const BatchedParams &p, Batch *batches, int team) {
    const Schedule &s = p.schedule;
    const int first_team = static_cast<int>(blockIdx.x) * s.share.teams;
    const int4 loaded = __ldcg(reinterpret_cast<const int4 *>(p.counts)); // maybe ahead of the wait
    const BatchCounts counts = {{loaded.x, loaded.y, loaded.z}};
    const int all = counts.of_size[0] + counts.of_size[1] + counts.of_size[2];
    const int skipped = start_of_team(s, counts, first_team).batch;
    constexpr int kWords = sizeof(Batch) / sizeof(int);
    if (thread_id() < min(all - skipped, kBlockBatches) * kWords)
        reinterpret_cast<int *>(batches)[thread_id()] =
            __ldcg(reinterpret_cast<const int *>(p.batches + skipped) + thread_id());
    const Position begin = start_of_team(s, counts, first_team + team);
    const Position end = start_of_team(s, counts, first_team + team + 1);
    const int strips = (end.batch - begin.batch) * s.strips + end.strip - begin.strip;
    return {batches + (begin.batch - skipped), begin.strip, team < s.share.teams ? strips : 0};
}

// kSmall is the least capacity, 4 or 8.
template <class Layout, template <class, int> class Product, int kSmall>
__global__
TKS_MAX_REGISTERS(kMatvecThreads,
                  kMatvecRegisters) void batched_kernel(const __grid_constant__ BatchedParams p) {
    extern __shared__ uint4 shared_vectors[];
    char *const shared = reinterpret_cast<char *>(shared_vectors);
    auto *const batches = reinterpret_cast<Batch *>(shared + Layout::kTableWords * 4);
    const Share &share = p.schedule.share;
    const int warp = uniform(warp_id()), team = share.team_of(warp);

    TableLoad<Layout, kMatvecThreads>().store(reinterpret_cast<unsigned *>(shared));
    const Ring<Stages<Layout>::kBytes> ring(reinterpret_cast<char *>(batches + kBlockBatches) +
                                                warp * p.ring_bytes,
                                            team < share.teams ? share.stages : 0);
    if (!p.are_batches_ready) await_predecessor<Release::kAfterWait>();
    const Run run = find_run(p, batches, team);
    __syncthreads();

    TeamWarp<Layout> me(p, shared, warp, team, ring, run);
    await_predecessor();
#pragma unroll 1
    while (me.has_work()) {
        const int count = me.next_count();
        if (count <= kSmall)
            me.template multiply_batch<Product<Layout, kSmall>>();
        else if (count > 8)
            me.template multiply_batch<Product<Layout, 16>>();
        else if constexpr (kSmall < 8)
            me.template multiply_batch<Product<Layout, 8>>();
    }
}

// A kernel, with what the host must know to launch it.
struct BatchedKernel {
    void (*function)(BatchedParams);
    int least_capacity;
    int stage_bytes, table_bytes;
    bool split;
};

template <class Layout, template <class, int> class Product, int kSmall>
BatchedKernel describe_batched() {
    return {batched_kernel<Layout, Product, kSmall>, kSmall, Stages<Layout>::kBytes,
            Layout::kTableWords * 4, Layout::kSplit};
}

// The paths compile apart.
BatchedKernel quantized_batched_kernel(tks_type layout);
BatchedKernel float_batched_kernel(tks_type layout);

} // namespace tks
