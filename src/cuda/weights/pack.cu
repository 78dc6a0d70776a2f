// Packs on the GPU, so that only the copy to it takes time. The source goes through a buffer of a
// few strips.
#include "cuda/gpu.cuh"
#include "cuda/weights/layouts.cuh"

namespace tks {
namespace {

constexpr int kThreads = kTileRows * kStepTiles; // one for each group of a step
constexpr int64_t kBufferBytes = 32 << 20;

// Strips and rows are counted through the whole stack.
struct PackParams {
    tks_weights weights;
    Packing packing;
    tks_source source; // from first_row on
    int64_t first_strip, first_row;
    tks_type layout;
};

__host__ __device__ int64_t row_of(int64_t strip, int64_t rows, int strips) {
    return strip / strips * rows + strip % strips * kTileRows;
}

// A block takes one step of one strip, and a warp one of its records.
__global__ __launch_bounds__(kThreads) void pack_kernel(const __grid_constant__ PackParams p) {
    __shared__ tks_group groups[kTileRows][kStepTiles];
    await_predecessor();
    const int width = static_cast<int>(p.weights.width), steps = ceil_div(width, kStepWidth);
    const int step = static_cast<int>(blockIdx.x) % steps, strips = p.packing.strips;
    const int64_t strip = p.first_strip + static_cast<int>(blockIdx.x) / steps;
    const int64_t first_row = row_of(strip, p.weights.rows, strips) - p.first_row;
    const int64_t rows = p.weights.rows - strip % strips * kTileRows;

    const int row = thread_id() / kStepTiles, tile = thread_id() % kStepTiles;
    const int index = step * kStepTiles + tile;
    if (row < rows && index * kTileWidth < width)
        tks_read_group(&groups[row][tile], &p.source, first_row + row, index);
    else
        groups[row][tile] = {};
    __syncthreads();

    const int first_column = step * kStepWidth + warp_id() * p.packing.record_width;
    if (warp_id() * p.packing.record_width >= kStepWidth || first_column >= width) return;
    char *record = p.weights.data + strip / strips * p.weights.matrix_bytes +
                   strip % strips * p.packing.strip_bytes() +
                   first_column / p.packing.record_width * p.packing.record_bytes;
    with_layout(p.layout, [&](auto tag) {
        using Layout = typename decltype(tag)::Type;
        if constexpr (Layout::kIsFloat) {
            const auto *elements =
                reinterpret_cast<const typename Layout::E::Bits *>(p.source.blocks);
            Layout::pack(record, lane_id(), [&](int r, int column) -> unsigned {
                if (r >= rows || first_column + column >= width) return 0;
                return elements[(first_row + r) * width + first_column + column];
            });
        } else {
            Layout::pack(record, {groups, warp_id() * Layout::kTiles, lane_id(), Layout::kSplit});
        }
    });
}

size_t matrix_bytes(const tks_weights *weights) {
    const Packing packing(*weights);
    return static_cast<size_t>(packing.strips) * packing.strip_bytes();
}

// The buffer has room for `batch` strips of blocks, and then for their scales.
tks_status pack_batches(const tks_exec *exec, PackParams p, char *buffer, int64_t batch) {
    const tks_source whole = p.source;
    const int64_t rows = p.weights.rows, row_scales = p.weights.width / 64;
    const int64_t strips = p.weights.experts * p.packing.strips;
    auto *scales = reinterpret_cast<float *>(buffer + batch * kTileRows * whole.row_bytes);
    p.source.blocks = reinterpret_cast<uint8_t *>(buffer);
    p.source.scales = whole.scales ? scales : nullptr;
    const auto copy = exec->device->runtime->copy;
    for (; p.first_strip < strips; p.first_strip += batch) {
        const int64_t end = std::min(p.first_strip + batch, strips);
        p.first_row = row_of(p.first_strip, rows, p.packing.strips);
        const int64_t count = row_of(end, rows, p.packing.strips) - p.first_row;
        TKS_TRY(copy(exec, buffer, whole.blocks + p.first_row * whole.row_bytes,
                     count * whole.row_bytes, TKS_TO_DEVICE));
        if (whole.scales)
            TKS_TRY(copy(exec, scales, whole.scales + p.first_row * row_scales,
                         count * row_scales * sizeof(float), TKS_TO_DEVICE));
        const int64_t steps = ceil_div<int64_t>(p.weights.width, kStepWidth);
        TKS_TRY(launch(exec, pack_kernel, {(end - p.first_strip) * steps, kThreads}, p));
    }
    return TKS_OK;
}

tks_status pack(const tks_exec *exec, const tks_weights *weights, const tks_weights_args *args) {
    const PackParams p = {*weights,
                          Packing(*weights),
                          tks_dense_source(args->type, args->width, args->blocks, args->scales),
                          0,
                          0,
                          layout_of(*weights)};
    const int64_t scale_bytes = args->scales ? args->width / 64 * int64_t{sizeof(float)} : 0;
    const int64_t strip_bytes = kTileRows * (p.source.row_bytes + scale_bytes);
    const int64_t batch =
        std::clamp<int64_t>(kBufferBytes / strip_bytes, 1, weights->experts * p.packing.strips);
    const tks_runtime &runtime = *exec->device->runtime;
    void *buffer = nullptr;
    TKS_TRY(runtime.allocate(exec->device, batch * strip_bytes, &buffer));
    tks_status status = pack_batches(exec, p, static_cast<char *>(buffer), batch);
    if (status == TKS_OK) status = runtime.synchronize(exec);
    runtime.release(exec->device, buffer);
    return status;
}

} // namespace

tks_status install_pack(Gpu &gpu, tks_kernels &kernels) {
    kernels.matrix_bytes = matrix_bytes, kernels.pack = pack;
    return load_kernel(gpu, pack_kernel);
}

} // namespace tks
