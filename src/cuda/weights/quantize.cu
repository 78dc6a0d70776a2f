// Floats to Q8_0, and GGUF's blocks to floats.
#include "cuda/gpu.cuh"
#include "cuda/pieces.cuh"

namespace tks {
namespace {

constexpr int kThreads = 128;

// A division of 64 bits takes several times as long as one of 32.
TKS_DEVICE int64_t divide(int64_t value, int divisor) {
    return value >> 32 ? value / divisor
                       : static_cast<unsigned>(value) / static_cast<unsigned>(divisor);
}

struct QuantizeParams {
    Activations input;
    char *output;
    int64_t output_stride, rows;
};

// A warp takes eight blocks.
__global__ __launch_bounds__(kThreads) void quantize_kernel(QuantizeParams p) {
    const int steps = ceil_div(p.input.width, kStepWidth);
    const int64_t n = int64_t{blockIdx.x} * (kThreads / kWarp) + warp_id(), row = divide(n, steps);
    const int step = static_cast<int>(n - row * steps),
              column = step * kStepWidth + lane_id() * kPiece;
    if (row >= p.rows) return await_predecessor();
    const QuantizedLane mine =
        quantize_lane(fetch_activations(p.input, row, step, false), p.input.type);
    if (column < p.input.width)
        store_quantized(p.output + row * p.output_stride + codes_offset(column), mine);
}

tks_status run_quantize(const tks_exec *exec, const tks_quantize_args *args) {
    const int64_t warps = args->rows * ceil_div<int64_t>(args->width, kStepWidth);
    const QuantizeParams p = {{args->input, args->input_type, args->input_stride, args->width, 1},
                              static_cast<char *>(args->output),
                              args->output_stride,
                              args->rows};
    return launch(exec, quantize_kernel, {ceil_div<int64_t>(warps, kThreads / kWarp), kThreads}, p);
}

struct DequantizeParams {
    tks_source source;
    OutputRows output;
    int64_t rows;
    bool is_float;
};

// Each thread reads a group. Then four threads write each, so that the stores are whole lines.
__global__
__launch_bounds__(kThreads) void dequantize_kernel(const __grid_constant__ DequantizeParams p) {
    __shared__ tks_group groups[kThreads];
    await_predecessor();
    const int row_groups = ceil_div<int>(p.output.width, TKS_GROUP);
    const int64_t first = int64_t{blockIdx.x} * kThreads;
    if (const int64_t row = divide(first + thread_id(), row_groups); row < p.rows && !p.is_float) {
        tks_group group;
        tks_read_group(&group, &p.source, row, first + thread_id() - row * row_groups);
        groups[thread_id()] = group;
    }
    __syncthreads();
#pragma unroll 1
    for (int n = thread_id() / 4; n < kThreads; n += kThreads / 4) {
        const int64_t row = divide(first + n, row_groups);
        if (row >= p.rows) break;
        const int within = thread_id() % 4 * 8;
        const int column = static_cast<int>(first + n - row * row_groups) * TKS_GROUP + within;
        const uint8_t *floats = p.source.blocks + row * p.source.row_bytes;
        float x[8] = {};
#pragma unroll
        for (int i = 0; i < 8; i++) {
            if (!p.is_float)
                x[i] = tks_group_weight(&groups[n], within + i);
            else if (column + i < p.output.width)
                x[i] = load_float(floats, p.source.type, column + i);
        }
        p.output.store(row, column, x);
    }
}

tks_status run_dequantize(const tks_exec *exec, const tks_dequantize_args *args) {
    const DequantizeParams p = {{static_cast<const uint8_t *>(args->input), nullptr,
                                 args->input_stride * tks_stride_unit(args->input_type),
                                 args->input_type},
                                {args->output, args->output_type, args->output_stride, args->width},
                                args->rows,
                                tks_type_is_float(args->input_type)};
    const int64_t groups = args->rows * ceil_div<int64_t>(args->width, TKS_GROUP);
    return launch(exec, dequantize_kernel, {ceil_div<int64_t>(groups, kThreads), kThreads}, p);
}

} // namespace

tks_status install_quantize(Gpu &gpu, tks_kernels &kernels) {
    kernels.quantize = run_quantize, kernels.dequantize = run_dequantize;
    TKS_TRY(load_kernel(gpu, quantize_kernel));
    return load_kernel(gpu, dequantize_kernel);
}

} // namespace tks
