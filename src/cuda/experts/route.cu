// Routing: a warp takes a token, and keeps its logits in registers. No step depends on the batch.
#include <cfloat>

#include "cuda/experts/choice.cuh"
#include "cuda/gpu.cuh"
#include "cuda/weights/float_rows.cuh"

namespace tks {
namespace {

constexpr int kFewWarps = 4, kManyWarps = 16;

struct RouteParams {
    const char *logits;
    int64_t stride; // in bytes
    const float *bias, *expert_scales;
    int32_t *indices;
    float *weights;
    unsigned tokens;
    int experts, k;
    tks_type type;
    tks_score_function score;
    float scale;
    bool renormalizes;
    bool needs_sum;                      // of the softmax, over all experts
    bool logits_in_fours, bias_in_fours; // every four are whole and aligned
    Grouping grouping;
};

// A lane's run of a row. -inf stands for what lies past the end.
template <class E, int kHeld>
TKS_DEVICE void load_held(const void *row, int count, bool in_fours, float (&x)[kHeld]) {
    const int first = lane_id() * kHeld;
    const auto *mine = static_cast<const typename E::Bits *>(row) + first;
#pragma unroll
    for (float &value : x) value = -INFINITY;
    if (in_fours) {
#pragma unroll
        for (int i = 0; i < kHeld; i += 4)
            if (first + i < count) load_four<E>(mine + i, x + i);
    } else {
#pragma unroll
        for (int i = 0; i < kHeld; i++)
            if (first + i < count) x[i] = E::widen(mine[i]);
    }
}

TKS_DEVICE float warp_max(float value) {
    return value_of<F32>(__reduce_max_sync(kAllLanes, rank_key(value)));
}

// `largest` is of the lane's logits.
template <int kHeld>
TKS_DEVICE void sum_softmax(Scorer &scorer, const float (&logits)[kHeld], float largest,
                            bool is_broken) {
    scorer.top = fmaxf(warp_max(largest), -FLT_MAX);
    float sums[4] = {};
#pragma unroll
    for (int i = 0; i < kHeld; i++) sums[i % 4] += fast_exp(logits[i] - scorer.top);
    // It is at least 1 unless all are masked.
    const float sum = fmaxf(lanes_sum((sums[0] + sums[1]) + (sums[2] + sums[3])), 1);
    scorer.inverse_sum = is_broken ? NAN : fast_reciprocal(sum);
}

// Lanes under k have the logit of a chosen expert.
TKS_DEVICE float weight_of(const RouteParams &p, const Scorer &scorer, float logit) {
    Score score[1];
    Scorer chosen = scorer;
    if (p.renormalizes) chosen.top = 0, chosen.inverse_sum = 1;
    chosen.score({logit}, score);
    if (!p.renormalizes) return score[0].value();
    // Ranked by their logits, the first has the largest lead.
    const float top = p.bias ? warp_max(score[0].lead) : __shfl_sync(kAllLanes, score[0].lead, 0);
    const float share = score[0].value(fmaxf(top, -FLT_MAX));
    return share * fast_reciprocal(fmaxf(lanes_sum(share, p.k), FLT_MIN));
}

template <int kHeld>
__global__
__launch_bounds__(kManyWarps *kWarp) void route_kernel(const __grid_constant__ RouteParams p) {
    extern __shared__ int shared_words[];
    const int warp = __shfl_sync(kAllLanes, warp_id(), 0); // tells the compiler that it is uniform
    const unsigned token = blockIdx.x * block_warps() + warp;
    const char *row = p.logits + token * p.stride;
    const int lane = lane_id();
    await_predecessor();
    if (token >= p.tokens) return;

    float logits[kHeld], bias[kHeld];
    if (p.bias) load_held<F32>(p.bias, p.experts, p.bias_in_fours, bias);
    if (p.type == TKS_F32)
        load_held<F32>(row, p.experts, p.logits_in_fours, logits);
    else if (p.type == TKS_F16)
        load_held<F16>(row, p.experts, p.logits_in_fours, logits);
    else
        load_held<BF16>(row, p.experts, p.logits_in_fours, logits);

    float largest = logits[0];
#pragma unroll
    for (int i = 1; i < kHeld; i++) largest = larger_or_nan(largest, logits[i]);
    const bool is_broken = __any_sync(kAllLanes, !(largest < INFINITY));
    Scorer scorer = {p.score};
    if (p.needs_sum) sum_softmax(scorer, logits, largest, is_broken);

    if (p.bias) {
        Score scores[kHeld];
        scorer.score(logits, scores);
#pragma unroll
        for (int i = 0; i < kHeld; i++) logits[i] = scores[i].value() + bias[i];
    }
    // Places past the last expert rank as -inf, and lose even those ties.
    int keys[kHeld];
#pragma unroll
    for (int i = 0; i < kHeld; i++) keys[i] = rank_key(logits[i]);
    if (p.grouping.groups > 1)
        keep_best_groups(p.grouping, scorer, keys, shared_words + warp * p.grouping.words(kHeld));
    const Choice choice = choose_experts(keys, p.k);

    float logit = -INFINITY, expert_scale = 1;
    if (lane < p.k) {
        logit = p.bias ? load_float(row, p.type, choice.expert) : value_of<F32>(choice.key);
        if (p.expert_scales) expert_scale = p.expert_scales[choice.expert];
    }
    const float weight = weight_of(p, scorer, logit) * p.scale * expert_scale;
    if (lane >= p.k) return;
    const int64_t at = int64_t{token} * p.k + lane;
    p.indices[at] = choice.expert, p.weights[at] = is_broken ? NAN : weight;
}

// By the experts that a lane holds: 4, 8, 16 and 32.
constexpr void (*kKernels[])(RouteParams) = {route_kernel<4>, route_kernel<8>, route_kernel<16>,
                                             route_kernel<32>};

tks_status run_route(const tks_exec *exec, const tks_route_args *args) {
    const Grouping grouping(*args);
    const bool has_groups = grouping.groups > 1;
    const bool ranks_scores = args->bias || (has_groups && grouping.sums_two);
    const RouteParams p = {
        static_cast<const char *>(args->logits),
        args->logits_stride * tks_element_bytes(args->type),
        args->bias,
        args->expert_scales,
        args->indices,
        args->weights,
        static_cast<unsigned>(args->tokens),
        static_cast<int>(args->experts),
        static_cast<int>(args->k),
        args->type,
        args->score,
        args->scale,
        args->renormalize != 0,
        args->score == TKS_SCORE_SOFTMAX && (ranks_scores || !args->renormalize),
        is_in_fours(args->logits, args->type, args->logits_stride | args->experts),
        is_in_fours(args->bias, TKS_F32, args->experts),
        grouping};
    const int size = std::max(ceil_log2(args->experts) - ceil_log2(4 * kWarp), 0);
    const bool is_crowded = args->tokens > kManyWarps * gpu_of(exec->device).multiprocessors;
    const int warps = is_crowded && !has_groups ? kManyWarps : kFewWarps;
    const size_t shared_bytes = has_groups ? sizeof(int) * warps * grouping.words(4 << size) : 0;
    return launch(exec, kKernels[size],
                  {ceil_div<int64_t>(args->tokens, warps), warps * kWarp, shared_bytes}, p);
}

} // namespace

tks_status install_route(Gpu &gpu, tks_kernels &kernels) {
    kernels.route = run_route;
    for (const auto kernel : kKernels) TKS_TRY(load_for_overlap(gpu, kernel));
    return TKS_OK;
}

} // namespace tks
