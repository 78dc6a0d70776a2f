// The rotary embedding. A block takes some heads of one token, and a thread a piece of one head.
//
// The block works out each angle once. Its table of them and the heads meet in shared memory, at
// one barrier, so any pairing finds its partners there, and all is read before anything is written.
// Values are heads too, with nothing to turn.
#include "core/rope.h"
#include "cuda/gpu.cuh"
#include "cuda/norm.cuh"

namespace tks {
namespace {

constexpr int kThreads = 128;

struct RopeSide {
    tks_heads from, to;
    tks_kv_side cache; // its data is null unless the side is appended
    char *weight;
    int first_head, dim, rotary_dim;
};

struct RopeParams {
    tks_append_job append;
    RopeSide sides[3]; // queries, keys, values
    const void *positions;
    const float *frequencies;
    int heads, pairs, team_bits, element_bytes, weight_bytes, cache_bytes;
    unsigned token_blocks;
    tks_type type, weight_type, positions_type;
    float scale, inverse_dim, epsilon, weight_offset;
    bool is_interleaved, has_norm;
};

// For each column, y = x * cosine + partner * sine.
struct alignas(16) Rotation {
    float cosines[TKS_MAX_HEAD_DIM], sines[TKS_MAX_HEAD_DIM];

    // The whole turns come off in double. The special functions are good to 5e-7 on the rest.
    TKS_DEVICE void set(const RopeParams &p, int pair, float frequency, int64_t position) {
        const double turns = static_cast<double>(position) * TKS_TURNS_PER_RADIAN * frequency;
        const float angle = static_cast<float>((turns - rint(turns)) * (1 / TKS_TURNS_PER_RADIAN));
        const int first = p.is_interleaved ? 2 * pair : pair;
        const int second = first + (p.is_interleaved ? 1 : p.pairs);
        const float sine = __sinf(angle) * p.scale;
        cosines[first] = cosines[second] = __cosf(angle) * p.scale;
        sines[first] = -sine, sines[second] = sine;
    }
};

TKS_DEVICE void load_eight(const float *from, Piece &to) {
    load_four<F32>(reinterpret_cast<const unsigned *>(from), to);
    load_four<F32>(reinterpret_cast<const unsigned *>(from) + 4, to + 4);
}

// `head` is in shared memory. In vectors, a piece is all rotary, and its halves have whole
// partners.
template <bool kInVectors>
TKS_DEVICE void rotate(const RopeParams &p, const Rotation &by, const float *head, int column,
                       Piece &x) {
    const auto partner_of = [&](int own) { return own < p.pairs ? own + p.pairs : own - p.pairs; };
    Piece partners, cosines, sines;
    load_eight(by.cosines + column, cosines), load_eight(by.sines + column, sines);
    if (p.is_interleaved) {
#pragma unroll
        for (int i = 0; i < kPiece; i++) partners[i] = x[i ^ 1];
    } else if (kInVectors) {
#pragma unroll
        for (int i = 0; i < kPiece; i += 4)
            load_four<F32>(reinterpret_cast<const unsigned *>(head + partner_of(column + i)),
                           partners + i);
    } else {
#pragma unroll
        for (int i = 0; i < kPiece; i++) partners[i] = head[partner_of(column + i)];
    }
#pragma unroll
    for (int i = 0; i < kPiece; i++)
        if (kInVectors || column + i < 2 * p.pairs)
            x[i] = fmaf(partners[i], sines[i], x[i] * cosines[i]);
}

template <bool kInVectors>
__global__ __launch_bounds__(kThreads) void rope_kernel(const __grid_constant__ RopeParams p) {
    __shared__ Rotation rotation;
    __shared__ uint4 heads[kThreads][2];
    __shared__ Partials partials[2]; // a block has no more teams of several warps
    const int64_t token = blockIdx.x / p.token_blocks;
    const int team = thread_id() >> p.team_bits, leader = team << p.team_bits;
    const int number =
        static_cast<int>(blockIdx.x % p.token_blocks) * (kThreads >> p.team_bits) + team;
    const RopeSide &side =
        p.sides[(number >= p.sides[1].first_head) + (number >= p.sides[2].first_head)];
    const int head = number - side.first_head, column = (thread_id() - leader) * kPiece;
    const int count = number < p.heads ? side.dim - column : 0;
    const auto piece_of = [&](const tks_heads &array) {
        return static_cast<char *>(array.data) +
               (tks_head_start(&array, token, head) + column) * p.element_bytes;
    };
    const tks_type cache_type = p.append.cache.type;
    const int64_t in_slot =
        head * side.cache.head_bytes +
        (cache_type == TKS_Q8_0 ? codes_offset(column) : column * p.cache_bytes);
    const auto only_if = [&](const void *array, char *at) {
        return pinned(array && count > 0 ? at : nullptr);
    };
    const char *const from = pinned(piece_of(side.from));
    const char *const weight_at = only_if(side.weight, side.weight + column * p.weight_bytes);
    char *const to = only_if(side.to.data, piece_of(side.to));
    char *const first_slot = only_if(side.cache.data, side.cache.data + in_slot);
    const int64_t page_bytes = pinned(side.cache.page_bytes),
                  slot_bytes = pinned(side.cache.slot_bytes);
    const int rotary_dim = pinned(side.rotary_dim);
    const TeamSum<1> head_sum(partials[team % 2], 1 << p.team_bits, thread_id() - leader);
    if (weight_at) prefetch(weight_at);
    if (thread_id() < p.pairs) prefetch(p.frequencies + thread_id());
    await_predecessor();

    RawPiece raw, weight;
    raw.fetch<kInVectors>(from, p.type, count);
    weight.fetch<kInVectors>(weight_at, p.weight_type, weight_at ? kPiece : 0);
    const float frequency = thread_id() < p.pairs ? p.frequencies[thread_id()] : 0;
    const int64_t slot = first_slot ? tks_load_id(p.append.slots, p.append.slots_type, token) : -1;
    const int64_t position = tks_load_id(p.positions, p.positions_type, token);
#pragma unroll 1
    for (int pair = thread_id(); pair < p.pairs; pair += kThreads)
        rotation.set(p, pair, pair < kThreads ? frequency : p.frequencies[pair], position);

    Piece x;
    raw.widen(p.type, x);
    if (p.has_norm) {
        float own[] = {sum_of_squares(x)};
        const float squares = head_sum(own);
        if (weight_at)
            scale_piece(x, inverse_rms(squares, p.inverse_dim, p.epsilon), weight, p.weight_type,
                        p.weight_offset);
    }
    heads[thread_id()][0] = F32::pack({x[0], x[1], x[2], x[3]});
    heads[thread_id()][1] = F32::pack({x[4], x[5], x[6], x[7]});
    __syncthreads();
    if (column < rotary_dim)
        rotate<kInVectors>(p, rotation, reinterpret_cast<const float *>(heads[leader]), column, x);
    if (to) store_piece<kInVectors>(to, p.type, kPiece, x);

    if (__all_sync(kAllLanes, !first_slot)) return;
    const tks_kv_place place = tks_place_of_slot(&p.append.cache, slot);
    char *const kept =
        place.page < 0 ? nullptr : first_slot + place.page * page_bytes + place.slot * slot_bytes;
    round_piece(p.type, x);
    if (cache_type == TKS_Q8_0)
        quantize_piece(kept, x);
    else if (kept)
        store_piece<kInVectors>(kept, cache_type, kPiece, x);
}

bool takes_vectors(const RopeSide &side, const RopeParams &p) {
    const auto has_vectors = [&](const tks_heads &heads) {
        return is_in_vectors(heads.data, (heads.stride | heads.head_stride) * p.element_bytes);
    };
    const tks_kv_side &cache = side.cache;
    return has_vectors(side.from) && has_vectors(side.to) && is_in_vectors(side.weight, 0) &&
           side.rotary_dim % kPiece == 0 &&
           (p.append.cache.type == TKS_Q8_0 ||
            is_in_vectors(cache.data, cache.page_bytes | cache.slot_bytes | cache.head_bytes));
}

tks_status run_rope(const tks_exec *exec, const tks_rope_job *job) {
    const tks_append_job &append = job->append;
    const auto side_of = [&](const tks_rope_side &side, tks_kv_side cache, int first_head) {
        return RopeSide{side.from,      side.to,
                        cache,          static_cast<char *>(const_cast<void *>(side.weight)),
                        first_head,     job->dim,
                        job->rotary_dim};
    };
    RopeParams p = {};
    p.append = append, p.heads = job->q.heads + job->keys.heads;
    p.sides[0] = side_of(job->q, {}, 0);
    p.sides[1] = side_of(job->keys, append.cache.keys, job->q.heads);
    RopeSide &values = p.sides[2];
    values.first_head = p.heads;
    if (append.values.data) {
        values.from = append.values, values.cache = append.cache.values;
        values.dim = values.cache.dim, p.heads += job->keys.heads;
    }
    p.positions = job->positions, p.frequencies = job->frequencies, p.pairs = job->rotary_dim / 2;
    p.team_bits = ceil_log2(std::max(job->dim, values.dim) / kPiece);
    p.token_blocks = ceil_div(p.heads, kThreads >> p.team_bits);
    p.type = job->type, p.weight_type = job->weight_type, p.positions_type = job->positions_type;
    p.element_bytes = static_cast<int>(tks_element_bytes(p.type));
    p.weight_bytes = static_cast<int>(tks_element_bytes(p.weight_type));
    p.cache_bytes = static_cast<int>(tks_element_bytes(append.cache.type));
    p.scale = job->scale, p.inverse_dim = 1 / static_cast<float>(job->dim);
    p.epsilon = job->epsilon, p.weight_offset = job->weight_offset;
    p.is_interleaved = job->is_interleaved, p.has_norm = job->q.weight || job->keys.weight;
    const bool in_vectors = std::all_of(
        p.sides, p.sides + 3, [&](const RopeSide &side) { return takes_vectors(side, p); });
    return launch(exec, in_vectors ? rope_kernel<true> : rope_kernel<false>,
                  {int64_t{job->tokens} * p.token_blocks, kThreads}, p);
}

} // namespace

tks_status install_rope(Gpu &gpu, tks_kernels &kernels) {
    kernels.rope = run_rope;
    TKS_TRY(load_for_overlap(gpu, rope_kernel<true>));
    return load_for_overlap(gpu, rope_kernel<false>);
}

} // namespace tks
