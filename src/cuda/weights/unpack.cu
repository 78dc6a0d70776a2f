// Rows out of packed weights, through the product's own decoders: a range of rows, or rows by id.
//
// For a range, a warp decodes two tiles of a strip. By id, each quad reads only its own row's share
// of them. Either way the values cross shared memory, so that the stores are whole lines.
#include "cuda/gpu.cuh"
#include "cuda/weights/float_rows.cuh"
#include "cuda/weights/layouts.cuh"

namespace tks {
namespace {

constexpr int kWarps = 4, kPairWidth = 2 * kTileWidth;
constexpr int64_t kMaxBlocks = 1 << 24;

struct UnpackParams {
    const char *matrix;
    const void *ids; // null for a range
    OutputRows output;
    int64_t matrix_rows, first_row, rows;
    int64_t bands;          // of output rows that a warp takes together
    int strip_bytes, pairs; // of tiles, in a row
    tks_type ids_type;
    float scale;
};

// A pair of tiles. The padding spreads the rows over the banks.
using Staged = float[kTileRows][kPairWidth + 4];

// The lane's eight weights of one tile and row.
template <class Layout>
TKS_DEVICE void weights_of(const Layout &record, const char *at, int lane, const unsigned *table,
                           int tile, int side, float (&weights)[8]) {
    if constexpr (Layout::kIsFloat) {
#pragma unroll
        for (int i = 0; i < 8; i++) weights[i] = record.weight(paired_order(8 * tile + i), side);
    } else {
        const auto mine = [&](float2 rows) { return side ? rows.y : rows.x; };
        unsigned bytes[4];
        record.decode(tile, table, bytes);
        float minimum = 0;
        if constexpr (constexpr int kPerTile = Layout::Minimums::kParts / 2; kPerTile > 0) {
            const auto minimums = Layout::minimums(at, lane, tile / 2);
            const int part = tile % 2 * kPerTile + (kPerTile > 1 ? lane % 4 / 2 : 0);
            minimum = mine(minimums.outer()) * mine(minimums.inner(part));
        }
        constexpr int kOffset = Layout::Codes::kSigned ? 128 : 0;
#pragma unroll
        for (int i = 0; i < 8; i++) {
            const int word = i / 4 * 2 + side;
            float scale = mine(record.scales.outer()) * mine(record.scales.inner(tile));
            if constexpr (Layout::kSplit)
                scale *= static_cast<float>(record.scales.factor(tile, word));
            const float level = byte_as_float(bytes[word] ^ kOffset * kEachByte, i % 4, kOffset) *
                                Layout::Codes::kUnit;
            weights[i] = fmaf(scale, level, -minimum); // the product is exact
        }
    }
}

template <class Layout>
TKS_DEVICE void stage_pair(const char *at, int lane, const unsigned *table, int pair,
                           Staged &staged) {
    Layout record;
    record.load(at, lane);
#pragma unroll
    for (int n = 0; n < 4; n++) {
        const int tile = n / 2, side = n % 2;
        float w[8];
        weights_of(record, at, lane, table, 2 * pair + tile, side, w);
        float *row = staged[lane_id() / 4 + side * kQuads] + tile * kTileWidth;
        *reinterpret_cast<float4 *>(row + first_column(lane, 0, Layout::kSplit)) = {w[0], w[1],
                                                                                    w[2], w[3]};
        *reinterpret_cast<float4 *>(row + first_column(lane, 1, Layout::kSplit)) = {w[4], w[5],
                                                                                    w[6], w[7]};
    }
}

// Eight lanes write each row. `id` is that of the lane's quad, or -1 if it is outside the matrix.
TKS_DEVICE void write_pair(const UnpackParams &p, const Staged &staged, int64_t band, int id,
                           int first) {
    const int column = lane_id() % 8 * 8;
#pragma unroll 1
    for (int n = lane_id() / 8; n < (p.ids ? kQuads : kTileRows); n += 4) {
        int64_t row = band * kTileRows + n - p.first_row % kTileRows;
        int from = n;
        bool is_known = true;
        if (p.ids) {
            const int wanted = __shfl_sync(kAllLanes, id, 4 * n);
            row = band * kQuads + n, from += wanted & kQuads, is_known = wanted >= 0;
        }
        if (row < 0 || row >= p.rows) continue;
        const auto *values = reinterpret_cast<const float4 *>(staged[from] + column);
        const float4 low = values[0], high = values[1];
        float x[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
        if (p.ids) {
#pragma unroll
            for (float &value : x) value = is_known ? value * p.scale : 0;
        }
        p.output.store(row, first + column, x);
    }
}

TKS_DEVICE int id_of_quad(const UnpackParams &p, int64_t band) {
    const int64_t token = band * kQuads + lane_id() / 4;
    const int64_t id = token < p.rows ? tks_load_id(p.ids, p.ids_type, token) : -1;
    return id >= 0 && id < p.matrix_rows ? static_cast<int>(id) : -1;
}

template <class Layout>
__global__
__launch_bounds__(kWarps *kWarp) void unpack_kernel(const __grid_constant__ UnpackParams p) {
    __shared__ __align__(16) Staged staged[kWarps];
    __shared__ __align__(16) unsigned table[Layout::kTableWords + 1];
    TableLoad<Layout, kWarps * kWarp>().store(table);
    __syncthreads();
    await_predecessor();
    // The grid's warps advance by whole bands and some pairs, which spares a division.
    const int warps = static_cast<int>(gridDim.x) * kWarps;
    const int warp = static_cast<int>(blockIdx.x) * kWarps + warp_id();
    const int bands_on = warps / p.pairs, pairs_on = warps % p.pairs;
    int index = warp % p.pairs;
    for (int64_t band = warp / p.pairs; band < p.bands;) {
        const int id = p.ids ? id_of_quad(p, band) : 0, row = max(id, 0);
        const int64_t strip = p.ids ? row / kTileRows : p.first_row / kTileRows + band;
        const int lane = p.ids ? row % kQuads * 4 + lane_id() % 4 : lane_id();
        constexpr int kPairs = Layout::kTiles / 2;
        const char *at = p.matrix + strip * p.strip_bytes + index / kPairs * Layout::kBytes;
#pragma unroll
        for (int pair = 0; pair < kPairs; pair++) // the decoders need constants
            if (pair == index % kPairs)
                stage_pair<Layout>(at, lane, table, pair, staged[warp_id()]);
        __syncwarp();
        write_pair(p, staged[warp_id()], band, id, index * kPairWidth);
        __syncwarp();
        index += pairs_on, band += bands_on;
        if (index >= p.pairs) index -= p.pairs, band++;
    }
}

auto kernel_for(tks_type layout) {
    return with_layout(layout, [](auto tag) -> void (*)(UnpackParams) {
        return unpack_kernel<typename decltype(tag)::Type>;
    });
}

tks_status run(const tks_exec *exec, const tks_weights &weights, UnpackParams p) {
    const Packing packing(weights);
    p.matrix_rows = weights.rows, p.strip_bytes = packing.strip_bytes(),
    p.pairs = packing.records * packing.record_width / kPairWidth;
    // Short blocks keep memory busiest, but each must make up for loading its table.
    const int turns = with_layout(
        layout_of(weights), [](auto tag) { return 1 + decltype(tag)::Type::kTableWords / 256; });
    const int64_t work = ceil_div<int64_t>(p.bands * p.pairs, kWarps);
    const int64_t few = std::min<int64_t>(work, gpu_of(exec->device).multiprocessors * 4);
    const int64_t blocks = std::clamp(work / turns, few, kMaxBlocks);
    return launch(exec, kernel_for(layout_of(weights)), {blocks, kWarps * kWarp}, p);
}

tks_status run_embed(const tks_exec *exec, const tks_embed_args *args) {
    const OutputRows output(args->output, args->output_type, args->output_stride,
                            args->weights->width);
    return run(exec, *args->weights,
               {args->weights->data, args->ids, output, 0, 0, args->tokens,
                ceil_div<int64_t>(args->tokens, kQuads), 0, 0, args->ids_type, args->scale});
}

tks_status run_unpack(const tks_exec *exec, const tks_unpack_args *args) {
    const OutputRows output(args->output, args->output_type, args->output_stride,
                            args->weights->width);
    const auto bands = ceil_div<int64_t>(args->first_row % kTileRows + args->rows, kTileRows);
    return run(exec, *args->weights,
               {tks_matrix(args->weights, args->expert), nullptr, output, 0, args->first_row,
                args->rows, bands, 0, 0, TKS_I32, 1});
}

} // namespace

tks_status install_unpack(Gpu &gpu, tks_kernels &kernels) {
    kernels.embed = run_embed, kernels.unpack = run_unpack;
    for (const tks_type layout : kLayouts) TKS_TRY(load_kernel(gpu, kernel_for(layout)));
    return TKS_OK;
}

} // namespace tks
