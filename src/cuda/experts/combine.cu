// The weighted sum of the experts' outputs. A thread takes a few columns of one token, and has
// eight slots' loads in flight.
#include "core/experts.h"
#include "cuda/gpu.cuh"
#include "cuda/weights/float_rows.cuh"

namespace tks {
namespace {

constexpr int kThreads = 128, kSlotsAtOnce = 8;

struct CombineParams {
    tks_combine_args args;
    unsigned token_blocks;
};

template <class E, int kColumns>
TKS_DEVICE void load_columns(const void *array, int64_t index, float (&x)[kColumns]) {
    const auto *at = static_cast<const typename E::Bits *>(array) + index;
    if constexpr (kColumns == 4)
        load_four<E>(at, x);
    else
        x[0] = E::widen(*at);
}

template <int kColumns>
TKS_DEVICE void load_columns(const void *array, tks_type type, int64_t index,
                             float (&x)[kColumns]) {
    if (type == TKS_F32)
        load_columns<F32>(array, index, x);
    else if (type == TKS_F16)
        load_columns<F16>(array, index, x);
    else
        load_columns<BF16>(array, index, x);
}

template <int kColumns>
TKS_DEVICE void store_columns(void *array, tks_type type, int64_t index,
                              const float (&x)[kColumns]) {
    if constexpr (kColumns == 4)
        store_four(array, type, index, x);
    else
        store_float(array, type, index, x[0]);
}

template <class E, int kColumns>
__global__
__launch_bounds__(kThreads) void combine_kernel(const __grid_constant__ CombineParams p) {
    const tks_combine_args &a = p.args;
    const int64_t token = blockIdx.x / p.token_blocks;
    const int column =
        (static_cast<int>(blockIdx.x % p.token_blocks) * kThreads + thread_id()) * kColumns;
    const bool has_columns = column < a.width;
    const int k = static_cast<int>(a.k), lane = lane_id();
    const int64_t first = token * a.outputs_stride + column;
    await_predecessor();

    const float weight = lane < k ? a.weights[token * a.weights_stride + lane] : 0;
    float shared[kColumns] = {}, residual[kColumns] = {}, gate = INFINITY;
    if (a.shared_gate)
        gate = load_float(a.shared_gate, a.shared_gate_type, token * a.shared_gate_stride);
    if (a.shared && has_columns)
        load_columns(a.shared, a.shared_type, token * a.shared_stride + column, shared);
    if (a.residual && has_columns)
        load_columns(a.residual, a.y_type, token * a.residual_stride + column, residual);
    unsigned counted = __ballot_sync(kAllLanes, lane < k && tks_slot_counts(&a, token, lane));
    if (!has_columns) counted = 0;

    float y[kColumns] = {};
#pragma unroll 1
    for (int slot = 0; slot < k; slot += kSlotsAtOnce, counted >>= kSlotsAtOnce) {
        float outputs[kSlotsAtOnce][kColumns];
#pragma unroll
        for (int s = 0; s < kSlotsAtOnce; s++)
            if (counted >> s & 1)
                load_columns<E>(a.outputs, first + (slot + s) * a.slot_stride, outputs[s]);
#pragma unroll
        for (int s = 0; s < kSlotsAtOnce; s++) {
            const float factor = __shfl_sync(kAllLanes, weight, slot + s);
#pragma unroll
            for (int i = 0; i < kColumns; i++)
                if (counted >> s & 1) y[i] = fmaf(factor, outputs[s][i], y[i]);
        }
    }
    const float factor = sigmoid(gate);
#pragma unroll
    for (int i = 0; i < kColumns; i++) y[i] = fmaf(factor, shared[i], y[i]) + residual[i];
    if (has_columns) store_columns(a.y, a.y_type, token * a.y_stride + column, y);
}

auto kernel_of(tks_type type, bool in_fours) {
    return with_element(type, [&](auto element) {
        return in_fours ? combine_kernel<decltype(element), 4>
                        : combine_kernel<decltype(element), 1>;
    });
}

tks_status run_combine(const tks_exec *exec, const tks_combine_args *args) {
    const tks_combine_args &a = *args;
    const bool in_fours =
        is_in_fours(a.outputs, a.outputs_type, a.outputs_stride | a.slot_stride | a.width) &&
        is_in_fours(a.y, a.y_type, a.y_stride) &&
        (!a.shared || is_in_fours(a.shared, a.shared_type, a.shared_stride)) &&
        (!a.residual || is_in_fours(a.residual, a.y_type, a.residual_stride));
    const int64_t token_blocks = ceil_div<int64_t>(a.width, in_fours ? 4 * kThreads : kThreads);
    return launch(exec, kernel_of(a.outputs_type, in_fours), {a.tokens * token_blocks, kThreads},
                  CombineParams{a, static_cast<unsigned>(token_blocks)});
}

} // namespace

tks_status install_combine(Gpu &gpu, tks_kernels &kernels) {
    kernels.combine = run_combine;
    for (const tks_type type : kFloatTypes)
        for (const bool in_fours : {false, true})
            TKS_TRY(load_for_overlap(gpu, kernel_of(type, in_fours)));
    return TKS_OK;
}

} // namespace tks
