// Joins partial results of attention. A thread takes a few columns of one row, and adds the parts
// in order, so that an empty one changes no bit.
#include "core/attention.h"
#include "cuda/gpu.cuh"
#include "cuda/weights/float_rows.cuh"

namespace tks {
namespace {

constexpr int kThreads = 128, kPartsAtOnce = 8;

struct MergeParams {
    tks_attention_merge_args args;
    int row_threads;
};

template <class E, int kColumns> struct Parts {
    float lses[kPartsAtOnce], outs[kPartsAtOnce][kColumns];

    TKS_DEVICE void fetch(const tks_attention_merge_args &a, int first, int64_t row, int column) {
#pragma unroll
        for (int i = 0; i < kPartsAtOnce; i++) {
            const int part = first + i;
            lses[i] = -INFINITY;
            if (part >= a.parts) continue;
            lses[i] = a.lses[part * a.lses_part_stride + row * a.lses_stride];
            const auto *from = static_cast<const typename E::Bits *>(a.outs) +
                               part * a.outs_part_stride + row * a.outs_stride + column;
            if constexpr (kColumns == 4)
                load_four<E>(from, outs[i]);
            else
                outs[i][0] = E::widen(*from);
        }
    }
};

// Kahan's sum: a plain one over a thousand parts could pass the error bound.
struct CarefulSum {
    float value = 0, excess = 0;

    TKS_DEVICE void add(float term) {
        const float corrected = term - excess, sum = value + corrected;
        excess = isfinite(sum) ? (sum - value) - corrected : 0, value = sum;
    }
};

template <class E, int kColumns>
__global__ __launch_bounds__(kThreads) void merge_kernel(const __grid_constant__ MergeParams p) {
    const tks_attention_merge_args &a = p.args;
    const int64_t own = int64_t{blockIdx.x} * kThreads + thread_id(), row = own / p.row_threads;
    const int column = static_cast<int>(own - row * p.row_threads) * kColumns;
    await_predecessor();
    if (row >= a.rows) return;

    Parts<E, kColumns> parts;
    parts.fetch(a, 0, row, column);
    float most = -INFINITY;
#pragma unroll
    for (const float lse : parts.lses) most = larger_or_nan(most, lse);
#pragma unroll 8
    for (int part = kPartsAtOnce; part < a.parts; part++)
        most = larger_or_nan(most, a.lses[part * a.lses_part_stride + row * a.lses_stride]);

    CarefulSum total, sums[kColumns];
#pragma unroll 1
    for (int first = 0; first < a.parts; first += kPartsAtOnce) {
        if (first > 0) parts.fetch(a, first, row, column);
#pragma unroll
        for (int i = 0; i < kPartsAtOnce; i++) {
            if (parts.lses[i] == -INFINITY) continue;
            const float weight = expf(parts.lses[i] - most);
            total.add(weight);
#pragma unroll
            for (int c = 0; c < kColumns; c++) sums[c].add(weight * parts.outs[i][c]);
        }
    }
    float out[kColumns];
#pragma unroll
    for (int c = 0; c < kColumns; c++) out[c] = total.value == 0 ? 0 : sums[c].value / total.value;
    if constexpr (kColumns == 4)
        store_four(a.out, a.out_type, row * a.out_stride + column, out);
    else
        store_float(a.out, a.out_type, row * a.out_stride + column, out[0]);
    if (a.lse && column == 0) a.lse[row * a.lse_stride] = most + logf(total.value);
}

auto kernel_of(tks_type type, bool in_fours) {
    return with_element(type, [&](auto element) {
        using E = decltype(element);
        return in_fours ? merge_kernel<E, 4> : merge_kernel<E, 1>;
    });
}

tks_status run_merge(const tks_exec *exec, const tks_attention_merge_args *args) {
    const tks_attention_merge_args &a = *args;
    const bool in_fours =
        is_in_fours(a.outs, a.outs_type, a.outs_part_stride | a.outs_stride | a.dim) &&
        is_in_fours(a.out, a.out_type, a.out_stride);
    const int row_threads = static_cast<int>(in_fours ? a.dim / 4 : a.dim);
    return launch(exec, kernel_of(a.outs_type, in_fours),
                  {ceil_div<int64_t>(a.rows * row_threads, kThreads), kThreads},
                  MergeParams{a, row_threads});
}

} // namespace

tks_status install_attention_merge(Gpu &gpu, tks_kernels &kernels) {
    kernels.attention_merge = run_merge;
    for (const tks_type type : kFloatTypes)
        for (const bool in_fours : {false, true})
            TKS_TRY(load_for_overlap(gpu, kernel_of(type, in_fours)));
    return TKS_OK;
}

} // namespace tks
