// One product of the expert layer, over a layout and a path: each batch of slots times its expert's
// matrix. A batch takes the smallest capacity that holds it.
#pragma once

#include "cuda/experts/schedule.cuh"
#include "cuda/weights/matvec_kernel.cuh"

namespace tks {

// The most batches that a block's teams may span.
constexpr int kBlockBatches = kWarp;

// A stack whose experts the next kernel will read. They are sent ahead to L2.
struct NextStack {
    const char *data; // or null
    int matrix_bytes;
    int share_bytes; // for each slice of each strip of this product
};

struct RoutedParams {
    Schedule schedule;
    Routing routing;
    const BatchCounts *counts; // null if each block sorts the slots for itself
    const Batch *batches;
    Activations x;
    SlotDivisor row_of_slot;
    const void *prepared; // null if each warp prepares its activations for itself
    float *y;             // [slots, the strips' rows]
    tks_gate_function gate_function;
    bool y_holds_gate; // from a launch of its own
    NextStack next;
    // In shared memory, after any table, the batches and the rings:
    int ring_bytes, prepared_at, warp_prepared_bytes, sums_at, team_sums_bytes;
    int experiment;
};

constexpr int kBlockBatchBytes = kBlockBatches * sizeof(Batch);

template <class Layout> class TeamWarp {
  public:
    TKS_DEVICE TeamWarp(const RoutedParams &p, char *shared, int warp, int team,
                        const Ring<Stages<Layout>::kBytes> &ring, const Run &run)
        : p_(p), share_(p.schedule.share), shared_(shared), warp_(warp), team_(team),
          slice_(warp - team * share_.slices), run_(run), stream_(p.schedule, ring, run, slice_),
          has_started_(p.prepared) {
        if (has_started_) stream_.start();
    }

    TKS_DEVICE bool has_work() const { return run_.strips_left > 0; }
    TKS_DEVICE int next_count() const { return run_.batch->count; }

    // The team's part of the next batch.
    template <class Product, bool kMayPrepare = false> TKS_DEVICE void multiply_batch() {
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
                if (step != loaded_step) load<kMayPrepare>(product, step);
                loaded_step = step;
                if (kMayPrepare && sweep == 0 && p_.experiment == 1) send_next_ahead(strips);
                if (sweep == 0) join_team(); // the last sums are used
                float2 *mine =
                    sums + ((sweep & share_.gated) * share_.slices + slice_) * kSliceSums;
#pragma unroll 1
                for (int strip = 0; strip < strips; strip++, mine += strip_sums)
                    multiply_step<Layout>(product, stream_, table, mine, step == slice_);
                if (kMayPrepare && sweep == 0 && p_.experiment == 2) send_next_ahead(strips);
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

    // The first copies start only after the first loads, which would otherwise queue behind them.
    template <class Step> TKS_DEVICE const Step *prepare(int step) {
        auto *own =
            reinterpret_cast<Step *>(shared_ + p_.prepared_at + warp_ * p_.warp_prepared_bytes);
        __syncwarp();
#pragma unroll 1
        for (int column = 0; column < run_.batch->count; column++) {
            const RawActivations raw = fetch_activations(
                p_.x, p_.row_of_slot.quotient(run_.batch->slots[column]), step, Layout::kSplit);
            if (!has_started_) stream_.start();
            has_started_ = true;
            own[column].prepare(raw, p_.x);
        }
        __syncwarp();
        return own;
    }

    template <bool kMayPrepare, class Product> TKS_DEVICE void load(Product &product, int step) {
        using Step = typename Product::Step;
        const bool is_own = kMayPrepare && !p_.prepared;
        const Step *rows = is_own ? prepare<Step>(step)
                                  : static_cast<const Step *>(p_.prepared) + step * p_.x.tokens;
        const Batch &batch = *run_.batch;
        product.load([&](int column) {
            const int seat = min(column, batch.count - 1);
            return rows + (is_own ? seat : p_.row_of_slot.quotient(batch.slots[seat]));
        });
    }

    TKS_DEVICE void send_next_ahead(int strips) const {
        constexpr int kLineBytes = 128;
        const NextStack &next = p_.next;
        if (!next.data) return;
        const char *matrix = next.data + int64_t{next.matrix_bytes} * run_.batch->expert;
        const int first = (run_.strip * share_.slices + slice_ * strips) * next.share_bytes;
        const int end = min(first + strips * next.share_bytes, next.matrix_bytes);
#pragma unroll 1
        for (int at = first + lane_id() * kLineBytes; at < end; at += kWarp * kLineBytes)
            prefetch(matrix + at);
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

    const RoutedParams &p_;
    const Share &share_;
    char *const shared_;
    const int warp_, team_, slice_;
    Run run_;
    RoutedStream<Layout> stream_;
    bool has_started_;
};

// By a block: puts its batches in shared memory, and returns the run of one of its teams. A barrier
// must follow.
TKS_DEVICE Run find_run(const RoutedParams &p, Batch *batches, int warp, int team) {
    const Schedule &s = p.schedule;
    const int first_team = static_cast<int>(blockIdx.x) * s.share.teams;
    BatchCounts counts = {};
    int first_batch = 0;
    await_predecessor();
    if (p.counts) {
        counts = *p.counts;
        first_batch = start_of_team(s, counts, first_team).batch;
        const int all = counts.of_size[0] + counts.of_size[1] + counts.of_size[2];
        constexpr int kWords = sizeof(Batch) / sizeof(int);
        if (thread_id() < min(all - first_batch, kBlockBatches) * kWords)
            reinterpret_cast<int *>(batches)[thread_id()] =
                reinterpret_cast<const int *>(p.batches + first_batch)[thread_id()];
    } else {
        counts.of_size[0] = sort_few_slots(p.routing, warp == 0 ? batches : nullptr);
    }
    const Position begin = start_of_team(s, counts, first_team + team);
    const Position end = start_of_team(s, counts, first_team + team + 1);
    const int strips = (end.batch - begin.batch) * s.strips + end.strip - begin.strip;
    return {batches + (begin.batch - first_batch), begin.strip, team < s.share.teams ? strips : 0};
}

// `Small` is the product of the least capacity, which may be 4 or 8.
template <class Layout, template <class, int> class Product, int kSmall>
__global__
TKS_MAX_REGISTERS(kMatvecThreads,
                  kMatvecRegisters) void routed_kernel(const __grid_constant__ RoutedParams p) {
    extern __shared__ uint4 shared_vectors[];
    char *const shared = reinterpret_cast<char *>(shared_vectors);
    char *const batches = shared + Layout::kTableWords * 4;
    const int warp = __shfl_sync(kAllLanes, warp_id(), 0); // tells the compiler that it is uniform
    const Share &share = p.schedule.share;
    const int team = share.team_of(warp);

    TableLoad<Layout, kMatvecThreads>().store(reinterpret_cast<unsigned *>(shared));
    const Ring<Stages<Layout>::kBytes> ring(batches + kBlockBatchBytes + warp * p.ring_bytes,
                                            team < share.teams ? share.stages : 0);
    const Run run = find_run(p, reinterpret_cast<Batch *>(batches), warp, team);
    __syncthreads();

    TeamWarp<Layout> me(p, shared, warp, team, ring, run);
#pragma unroll 1
    while (me.has_work()) {
        const int count = me.next_count();
        if (count <= kSmall)
            me.template multiply_batch<Product<Layout, kSmall>, true>();
        else if (count > 8)
            me.template multiply_batch<Product<Layout, 16>>();
        else if constexpr (kSmall < 8)
            me.template multiply_batch<Product<Layout, 8>>();
    }
}

// A kernel, with what the host must know to launch it.
struct RoutedKernel {
    void (*function)(RoutedParams);
    int least_capacity;
    int stage_bytes, table_bytes;
    bool split;
};

template <class Layout, template <class, int> class Product, int kSmall>
RoutedKernel describe_routed() {
    return {routed_kernel<Layout, Product, kSmall>, kSmall, Stages<Layout>::kBytes,
            Layout::kTableWords * 4, Layout::kSplit};
}

// The paths compile apart.
RoutedKernel quantized_routed_kernel(tks_type layout);
RoutedKernel float_routed_kernel(tks_type layout);

} // namespace tks
