// A thread takes a sequence. Only the threads of one block can clear all rows before any is
// written, so a call with query offsets gets no more.
#include "core/advance.h"
#include "cuda/gpu.cuh"

namespace tks {
namespace {

constexpr int kThreads = 128;

__global__
__launch_bounds__(kMaxThreads) void advance_kernel(const __grid_constant__ tks_advance_args args) {
    await_predecessor();
    if (args.query_offsets) {
        for (int row = thread_id(); row < args.rows; row += block_threads())
            tks_clear_row(&args, row);
        __syncthreads();
    }
    const int threads = static_cast<int>(gridDim.x) * block_threads();
    for (int sequence = static_cast<int>(blockIdx.x) * block_threads() + thread_id();
         sequence < args.batch; sequence += threads)
        tks_advance_sequence(&args, sequence);
}

tks_status run_advance(const tks_exec *exec, const tks_advance_args *args) {
    const Grid grid = args->query_offsets
                          ? Grid{1, args->rows > kMaxThreads ? kMaxThreads : kThreads}
                          : Grid{ceil_div<int64_t>(args->batch, kThreads), kThreads};
    return launch(exec, advance_kernel, grid, *args);
}

} // namespace

tks_status install_advance(Gpu &gpu, tks_kernels &kernels) {
    kernels.advance = run_advance;
    return load_for_overlap(gpu, advance_kernel);
}

} // namespace tks
