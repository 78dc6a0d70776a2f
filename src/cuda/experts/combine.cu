// The weighted sum of the experts' outputs. A thread takes a few columns of one token, and has
// eight slots' loads in flight.
#include "core/experts.h"
#include "cuda/experts/addends.cuh"
#include "cuda/gpu.cuh"
#include "cuda/weights/float_rows.cuh"

namespace tks {
namespace {

constexpr int kThreads = 128, kSlotsAtOnce = 8;
// Up to this many outputs, loading them all takes less than waiting for the ids.
constexpr int64_t kFewOutputs = 1 << 19;

struct CombineParams {
    tks_combine_args args;
    unsigned token_blocks;
};

// With kSkips, the ids come first, and outputs that do not count are left in memory. Without, all
// loads are under way at once.
template <tks_type kType, int kColumns, bool kSkips>
__global__
__launch_bounds__(kThreads) void combine_kernel(const __grid_constant__ CombineParams p) {
    const tks_combine_args &a = p.args;
    const int64_t token = blockIdx.x / p.token_blocks;
    const int own = static_cast<int>(blockIdx.x % p.token_blocks) * kThreads + thread_id();
    const int column = min(own * kColumns, static_cast<int>(a.width) - kColumns);
    const bool is_inside = column == own * kColumns;
    const int k = static_cast<int>(a.k), own_slot = min(lane_id(), k - 1);
    const int64_t first = pinned(token * a.outputs_stride + column);
    RawColumns<kColumns> outputs[kSlotsAtOnce];
    Addends<kColumns> addends;
    const auto fetch_outputs = [&](int slot, unsigned wanted) {
#pragma unroll
        for (int s = 0; s < kSlotsAtOnce; s++)
            if (wanted >> s & 1)
                outputs[s].fetch(a.outputs, kType, first + (slot + s) * a.outputs_slot_stride);
    };
    const unsigned slots = kAllLanes >> (kWarp - k);
    await_predecessor();

    if (!kSkips) fetch_outputs(0, slots);
    const float weight = a.weights[token * a.weights_stride + own_slot];
    if (is_inside) addends.fetch(a, token, column);
    unsigned counted = __ballot_sync(kAllLanes, tks_slot_counts(&a, token, own_slot)) & slots;

    float y[kColumns] = {};
#pragma unroll 1
    for (int slot = 0; slot < k; slot += kSlotsAtOnce, counted >>= kSlotsAtOnce) {
        if (kSkips || slot > 0) fetch_outputs(slot, counted);
#pragma unroll
        for (int s = 0; s < kSlotsAtOnce; s++) {
            const float factor = __shfl_sync(kAllLanes, weight, slot + s);
#pragma unroll
            for (int i = 0; i < kColumns; i++)
                if (counted >> s & 1) y[i] = fmaf(factor, outputs[s].at(kType, i), y[i]);
        }
    }
    if (!is_inside) return;
    addends.add_to(a, y);
    if constexpr (kColumns == 4)
        store_four(a.y, a.y_type, token * a.y_stride + column, y);
    else
        store_float(a.y, a.y_type, token * a.y_stride + column, y[0]);
}

template <tks_type kType> auto kernel_of(bool in_fours, bool skips) {
    if (!in_fours) return combine_kernel<kType, 1, true>;
    return skips ? combine_kernel<kType, 4, true> : combine_kernel<kType, 4, false>;
}

auto kernel_of(tks_type type, bool in_fours, bool skips) {
    if (type == TKS_F32) return kernel_of<TKS_F32>(in_fours, skips);
    return (type == TKS_F16 ? kernel_of<TKS_F16> : kernel_of<TKS_BF16>)(in_fours, skips);
}

tks_status run_combine(const tks_exec *exec, const tks_combine_args *args) {
    const tks_combine_args &a = *args;
    const bool in_fours = is_in_fours(a.outputs, a.outputs_type,
                                      a.outputs_stride | a.outputs_slot_stride | a.width) &&
                          is_in_fours(a.y, a.y_type, a.y_stride) &&
                          (!a.shared || is_in_fours(a.shared, a.shared_type, a.shared_stride)) &&
                          (!a.residual || is_in_fours(a.residual, a.y_type, a.residual_stride));
    const int64_t token_blocks = ceil_div<int64_t>(a.width, in_fours ? 4 * kThreads : kThreads);
    const bool skips = a.indices && a.tokens > kFewOutputs / (a.k * a.width);
    return launch(exec, kernel_of(a.outputs_type, in_fours, skips),
                  {a.tokens * token_blocks, kThreads},
                  CombineParams{a, static_cast<unsigned>(token_blocks)});
}

} // namespace

tks_status install_combine(Gpu &gpu, tks_kernels &kernels) {
    kernels.combine = run_combine;
    for (const tks_type type : kFloatTypes)
        for (const bool in_fours : {false, true})
            for (const bool skips : {false, true})
                TKS_TRY(load_for_overlap(gpu, kernel_of(type, in_fours, skips)));
    return TKS_OK;
}

} // namespace tks
