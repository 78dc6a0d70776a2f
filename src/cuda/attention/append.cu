// New keys and values into a cache. A thread takes eight elements, and loads them beside the slot.
#include "core/attention.h"
#include "cuda/gpu.cuh"
#include "cuda/pieces.cuh"

namespace tks {
namespace {

constexpr int kThreads = 128;

struct AppendSide {
    tks_heads from;
    tks_kv_side to;
    int pieces; // of a token
    bool reads_fours, writes_fours;
};

struct AppendParams {
    tks_append_job job;
    AppendSide sides[2];
    unsigned token_blocks;
};

TKS_DEVICE void load_piece(const AppendSide &side, int64_t first, float (&x)[kPiece]) {
    const tks_heads &from = side.from;
    const auto load_fours = [&](auto element) {
        using E = decltype(element);
        const auto *at = static_cast<const typename E::Bits *>(from.data) + first;
        load_four<E>(at, x), load_four<E>(at + 4, x + 4);
    };
    if (!side.reads_fours) {
#pragma unroll
        for (int i = 0; i < kPiece; i++) x[i] = load_float(from.data, from.type, first + i);
    } else if (from.type == TKS_F32) {
        load_fours(F32{});
    } else if (from.type == TKS_F16) {
        load_fours(F16{});
    } else {
        load_fours(BF16{});
    }
}

__global__ __launch_bounds__(kThreads) void append_kernel(const __grid_constant__ AppendParams p) {
    const int64_t token = blockIdx.x / p.token_blocks;
    const int own = static_cast<int>(blockIdx.x % p.token_blocks) * kThreads + thread_id();
    const bool is_value = own >= p.sides[0].pieces;
    const AppendSide &side = p.sides[is_value];
    const int piece = is_value ? own - p.sides[0].pieces : own;
    const bool is_inside = piece < side.pieces;
    const int head = piece * kPiece / side.to.dim, column = piece * kPiece - head * side.to.dim;
    await_predecessor();

    float x[kPiece] = {};
    if (is_inside) load_piece(side, tks_head_start(&side.from, token, head) + column, x);
    const tks_kv_place place = tks_place_to_append(&p.job, token);
    char *row = is_inside && place.page >= 0 ? tks_kv_row(&side.to, place, head) : nullptr;
    const tks_type type = p.job.cache.type;
    if (type == TKS_Q8_0) return quantize_piece(row ? row + codes_offset(column) : nullptr, x);
    if (!row) return;
    if (side.writes_fours) {
        store_four(row, type, column, {x[0], x[1], x[2], x[3]});
        store_four(row, type, column + 4, {x[4], x[5], x[6], x[7]});
    } else {
#pragma unroll
        for (int i = 0; i < kPiece; i++) store_float(row, type, column + i, x[i]);
    }
}

AppendSide side_of(const tks_kv &cache, const tks_heads &from, const tks_kv_side &to) {
    const int64_t four_bytes = 4 * tks_stride_unit(cache.type);
    const int64_t addresses =
        reinterpret_cast<int64_t>(to.data) | to.page_bytes | to.slot_bytes | to.head_bytes;
    return {from, to, from.data ? cache.kv_heads * to.dim / kPiece : 0,
            is_in_fours(from.data, from.type, from.stride | from.head_stride),
            addresses % four_bytes == 0};
}

tks_status run_append(const tks_exec *exec, const tks_append_job *job) {
    AppendParams p = {*job, {side_of(job->cache, job->keys, job->cache.keys)}, 0};
    p.sides[1] = p.sides[0], p.sides[1].pieces = 0;
    if (job->values.data) p.sides[1] = side_of(job->cache, job->values, job->cache.values);
    p.token_blocks = ceil_div(p.sides[0].pieces + p.sides[1].pieces, kThreads);
    return launch(exec, append_kernel, {int64_t{job->tokens} * p.token_blocks, kThreads}, p);
}

} // namespace

tks_status install_kv_append(Gpu &gpu, tks_kernels &kernels) {
    kernels.kv_append = run_append;
    return load_for_overlap(gpu, append_kernel);
}

} // namespace tks
