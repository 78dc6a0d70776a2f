// One product of the expert layer for a few slots, over a layout and a path. Nothing is sorted: a
// block takes one strip of one slot, or for the last product one strip of all a token's slots, and
// then finishes the layer. Tokens that share an expert meet its weights in L2.
//
// Such a layer takes as long as its chain of latencies. So a warp has only a step or two, and
// blocks are small enough that the next product's wait beside them, with their weights on the way.
#pragma once

#include "cuda/experts/addends.cuh"
#include "cuda/experts/slots.cuh"
#include "cuda/weights/matvec_kernel.cuh"

namespace tks {

constexpr int kDirectCapacity = 4; // the least, of which one column is used

struct DirectParams {
    Share share; // `matrices` are the stacks. A team is a slot's warps.
    int64_t matrix_bytes;
    int strips;       // of a matrix
    int strip_blocks; // slots, or in the last product tokens
    int team_warps;   // divides the slices
    Routing routing;
    Activations x;
    SlotDivisor row_of_slot;
    float *hidden; // [slots, the strips' rows]; null in the last product
    tks_gate_function gate_function;
    bool hidden_holds_gate; // from a launch of its own
    bool are_ids_ready;     // an earlier product waited for them
    tks_combine_args sum;   // of the last product
    // In shared memory, after any table and the rings:
    int ring_bytes, prepared_at, sums_at, terms_at;
};

// A warp's steps of one strip, each followed by the gate's.
template <class Layout> class StripStream {
    using Stage = Stages<Layout>;

  public:
    TKS_DEVICE StripStream(const DirectParams &p, char *ring, int strip, int first_step)
        : p_(p), ring_(ring, p.share.stages), offset_(int64_t{strip} * p.share.strip_bytes),
          within_(first_step * Stage::kStepBytes) {}

    TKS_DEVICE void start(int expert) {
        offset_ += expert * p_.matrix_bytes;
#pragma unroll 1
        for (int stage = 0; stage < p_.share.stages; stage++) refill();
        ring_.rewind();
    }

    TKS_DEVICE const char *next() const { return ring_.await(); }

    // Gives up the stage that next() returned.
    TKS_DEVICE void refill() {
        const Share &share = p_.share;
        if (within_ < share.strip_bytes) {
            Stage::copy(ring_, share.matrix_of(side_) + offset_ + within_,
                        share.strip_bytes - within_, part_);
            if (Stage::kPerStep == 1 || ++part_ == Stage::kPerStep) {
                part_ = 0, side_ ^= share.gated;
                if (side_ == 0) within_ += p_.team_warps * Stage::kStepBytes;
            }
        }
        ring_.turn();
    }

  private:
    const DirectParams &p_;
    Ring<Stage::kBytes> ring_;
    int64_t offset_;
    int within_, side_ = 0, part_ = 0;
};

// A warp's part of a slot's strip. Returns whether the stack has the slot's expert.
template <class Layout, class Product>
TKS_DEVICE bool multiply_slot(const DirectParams &p, char *shared, int warp, int slot, int strip,
                              int first_step, float2 *sums) {
    const Share &share = p.share;
    auto *const prepared =
        reinterpret_cast<typename Product::Step *>(shared + p.prepared_at) + warp;
    StripStream<Layout> stream(p, shared + Layout::kTableWords * 4 + warp * p.ring_bytes, strip,
                               first_step);
    const int row = p.row_of_slot.quotient(slot);
    const auto start = [&] {
        const int expert = uniform(p.routing.expert_of<true>(slot));
        if (expert >= 0) stream.start(expert);
        return expert >= 0;
    };
    if (p.are_ids_ready && !start()) return false;
#pragma unroll 1
    for (int step = first_step, slice = step; step < share.steps; step += p.team_warps) {
        const RawActivations raw =
            fetch_activations<Release::kAfterWait>(p.x, row, step, Layout::kSplit);
        // Only now, or the activations would queue behind the weights.
        if (!p.are_ids_ready && step == first_step && !start()) return false;
        prepared->prepare(raw, p.x);
        __syncwarp();
        Product product;
        product.load([&](int column) { return prepared; });
#pragma unroll 1
        for (int side = 0; side <= share.gated; side++)
            multiply_step<Layout>(product, stream, reinterpret_cast<const unsigned *>(shared),
                                  sums + (side * share.slices + slice) * kWarp, step == slice);
        __syncwarp();
        slice = slice + p.team_warps < share.slices ? slice + p.team_warps : first_step;
    }
    return true;
}

// By the quads of a warp, from their rows' sums.
TKS_DEVICE void store_hidden(const DirectParams &p, const float2 *sums, int slot, int strip) {
    using Seats = Columns<kDirectCapacity>;
    const int slices = p.share.slices;
    float *const rows = p.hidden + (int64_t{slot} * p.strips + strip) * kTileRows + lane_id() / 4;
    if (lane_id() % 4 != 0) return;
    float2 y = add_slices<Seats>(sums, slices);
    if (p.share.gated || p.hidden_holds_gate) {
        const float2 gate = p.share.gated ? add_slices<Seats>(sums + slices * kWarp, slices)
                                          : float2{rows[0], rows[kQuads]};
        y.x *= open_gate(p.gate_function, gate.x), y.y *= open_gate(p.gate_function, gate.y);
    }
    rows[0] = y.x, rows[kQuads] = y.y;
}

struct Term {
    float weight, output;
};

// The end of the layer for a strip of a token, with the operations of tks_combine.
class LayerSum {
  public:
    // An earlier product has waited for all that this loads.
    TKS_DEVICE void fetch(const DirectParams &p, int token, int team, int strip) {
        weight_ = __ldcg(p.sum.weights + token * p.sum.weights_stride + team);
        if (has_row(p, strip)) addends_.fetch(p.sum, token, row_of(strip));
    }

    // By a block: a warp of each team adds up its slot's slices, and then a thread each row's
    // slots.
    TKS_DEVICE void finish(const DirectParams &p, char *shared, const float2 *sums, int token,
                           int team, int strip, bool leads_team, bool counts) const {
        auto *const terms = reinterpret_cast<Term(*)[kTileRows]>(shared + p.terms_at);
        const int lane = lane_id();
        __syncthreads();
        if (leads_team && lane % 4 == 0) {
            float2 output = {-0.0f, -0.0f}; // times 0, this leaves any sum as it is
            if (counts) output = add_slices<Columns<kDirectCapacity>>(sums, p.share.slices);
            terms[team][lane / 4] = {counts ? weight_ : 0, output.x};
            terms[team][lane / 4 + kQuads] = {counts ? weight_ : 0, output.y};
        }
        __syncthreads();
        if (!has_row(p, strip)) return;
        float y[1] = {};
#pragma unroll 8
        for (int slot = 0; slot < p.share.teams; slot++)
            y[0] = fmaf(terms[slot][lane].weight, terms[slot][lane].output, y[0]);
        addends_.add_to(p.sum, y);
        store_float(p.sum.y, p.sum.y_type, token * p.sum.y_stride + row_of(strip), y[0]);
    }

  private:
    static TKS_DEVICE int row_of(int strip) { return strip * kTileRows + thread_id(); }
    static TKS_DEVICE bool has_row(const DirectParams &p, int strip) {
        return thread_id() < kTileRows && row_of(strip) < p.sum.width;
    }

    float weight_ = 0;
    Addends<1> addends_;
};

template <class Layout, class Product, int kWarps>
__global__
__launch_bounds__(kWarps *kWarp) void direct_kernel(const __grid_constant__ DirectParams p) {
    extern __shared__ uint4 shared_vectors[]; // NOLINT(readability-redundant-declaration)
    char *const shared = reinterpret_cast<char *>(shared_vectors);
    const Share &share = p.share;
    const int warp = uniform(warp_id()), team = warp / p.team_warps;
    const int first_step = warp - team * p.team_warps;
    const int strip = static_cast<int>(blockIdx.x) / p.strip_blocks;
    const int owner = static_cast<int>(blockIdx.x) - strip * p.strip_blocks;
    const int slot = owner * share.teams + team;
    float2 *const sums =
        reinterpret_cast<float2 *>(shared + p.sums_at) + team * share.slices * kWarp + lane_id();
    if (!p.are_ids_ready && strip == 0)
        prefetch_activations(p.x, owner * block_threads() + thread_id());
    if constexpr (Layout::kTableWords > 0) {
#pragma unroll 4
        for (int i = thread_id(); i < Layout::kTableWords; i += block_threads())
            reinterpret_cast<unsigned *>(shared)[i] =
                Layout::Codes::table_word(i, Layout::Codes::table_entry(i));
        __syncthreads();
    }

    LayerSum sum;
    if (!p.hidden) sum.fetch(p, owner, team, strip);
    const bool counts =
        multiply_slot<Layout, Product>(p, shared, warp, slot, strip, first_step, sums);
    await_predecessor<Release::kAfterWait>();
    if (!p.hidden) {
        sum.finish(p, shared, sums, owner, team, strip, first_step == 0, counts);
    } else if (counts) {
        __syncthreads();
        if (warp == 0) store_hidden(p, sums, slot, strip);
    }
}

// A kernel, with what the host must know to launch it.
struct DirectKernel {
    void (*function)(DirectParams);
    int most_warps;
    int stage_bytes, step_stages, table_bytes, prepared_bytes;
};

template <class Layout, template <class, int> class Product, int kWarps>
DirectKernel describe_direct() {
    using Least = Product<Layout, kDirectCapacity>;
    return {direct_kernel<Layout, Least, kWarps>,
            kWarps,
            Stages<Layout>::kBytes,
            Stages<Layout>::kPerStep,
            Layout::kTableWords * 4,
            sizeof(typename Least::Step)};
}

// The paths compile apart.
DirectKernel quantized_direct_kernel(tks_type layout);
DirectKernel float_direct_kernel(tks_type layout);

} // namespace tks
