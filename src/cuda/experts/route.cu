// Routing: a warp takes a token, and keeps its logits in registers. No step depends on the batch.
#include <cfloat>

#include "cuda/experts/groups.cuh"
#include "cuda/gpu.cuh"
#include "cuda/weights/float_rows.cuh"

namespace tks {
namespace {

constexpr int kWarps = 4, kLeastHeld = 4;

struct RouteParams {
    const char *logits;
    int64_t stride; // in bytes
    const float *bias, *expert_scales;
    int32_t *indices;
    float *weights;
    unsigned tokens;
    int experts, k;
    int warp_words; // of shared memory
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

// Lanes under k have the logit of a chosen expert, and the others -inf. `is_ordered` says that the
// first has the largest.
TKS_DEVICE float renormalized(tks_score_function function, float logit, int k, bool is_ordered) {
    const Score score = Scorer{function}.of(logit);
    const float top = is_ordered ? __shfl_sync(kAllLanes, score.lead, 0) : warp_max(score.lead);
    const float share = fast_exp(score.lead - fmaxf(top, -FLT_MAX)) * score.factor;
    constexpr int kUsualK = 8;
    const float sum = k <= kUsualK ? lanes_sum(share, kUsualK) : lanes_sum(share);
    return share * fast_reciprocal(fmaxf(sum, FLT_MIN));
}

// The plain form ranks the logits with no groups, and scores only the chosen.
template <int kHeld, bool kIsPlain>
__global__
__launch_bounds__(kWarps *kWarp) void route_kernel(const __grid_constant__ RouteParams p) {
    extern __shared__ int2 shared_pairs[];
    const int warp = uniform(warp_id());
    const unsigned token = blockIdx.x * block_warps() + warp;
    const char *row = p.logits + token * p.stride;
    int *const shared = reinterpret_cast<int *>(shared_pairs) + warp * p.warp_words;
    const int lane = lane_id();
    const int64_t first_slot = int64_t{token} * p.k;
    int32_t *const indices = pinned(p.indices + first_slot + lane);
    float *const weights = pinned(p.weights + first_slot + lane);
    const bool has_bias = !kIsPlain && p.bias;
    await_predecessor();
    if (token >= p.tokens) return;

    float logits[kHeld], bias[kHeld];
    if (has_bias) load_held<F32>(p.bias, p.experts, p.bias_in_fours, bias);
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
    if (!kIsPlain && p.needs_sum) sum_softmax(scorer, logits, largest, is_broken);

    if (has_bias) {
        scorer.apply(logits);
#pragma unroll
        for (int i = 0; i < kHeld; i++) logits[i] += bias[i];
    }
    // Places past the last expert rank as -inf, and lose even those ties.
    int keys[kHeld];
#pragma unroll
    for (int i = 0; i < kHeld; i++) keys[i] = rank_key(logits[i]);
    if (!kIsPlain && p.grouping.groups > 1) {
        // In a group's sum, -inf scores 0 but NaN has no score. The key below -inf's is a NaN's.
        const bool marks_nan = is_broken && p.grouping.sums_two;
        if (marks_nan) {
#pragma unroll
            for (int i = 0; i < kHeld; i++) keys[i] -= isnan(logits[i]);
        }
        keep_best_groups(p.grouping, scorer, keys, shared);
        if (marks_nan) {
#pragma unroll
            for (int &key : keys) key += key == rank_key(-INFINITY) - 1;
        }
    }
    const Choice choice = choose_experts(keys, p.k, shared);

    float logit = -INFINITY, expert_scale = 1;
    if (lane < p.k) {
        logit = has_bias ? load_float(row, p.type, choice.expert) : value_of<F32>(choice.key);
        if (!kIsPlain && p.expert_scales) expert_scale = p.expert_scales[choice.expert];
    }
    const float weight = kIsPlain || p.renormalizes ? renormalized(p.score, logit, p.k, !has_bias)
                                                    : scorer.of(logit).value;
    __builtin_assume(__isGlobal(indices)), __builtin_assume(__isGlobal(weights));
    if (lane < p.k)
        *indices = choice.expert, *weights = is_broken ? NAN : weight * p.scale * expert_scale;
}

// By the experts that a lane holds, and then whether plain.
constexpr void (*kKernels[][2])(RouteParams) = {{route_kernel<4, false>, route_kernel<4, true>},
                                                {route_kernel<8, false>, route_kernel<8, true>},
                                                {route_kernel<16, false>, route_kernel<16, true>},
                                                {route_kernel<32, false>, route_kernel<32, true>}};

tks_status run_route(const tks_exec *exec, const tks_route_args *args) {
    const int size = ceil_log2(ceil_div<int64_t>(args->experts, kLeastHeld * kWarp));
    const int held = kLeastHeld << size;
    const Grouping grouping(*args, held);
    const bool has_groups = grouping.groups > 1;
    const bool ranks_scores = args->bias || (has_groups && grouping.sums_two);
    const bool is_plain = !args->bias && !has_groups && args->renormalize && !args->expert_scales;
    const int words = std::max(choice_words(held), grouping.words(held));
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
        words + words % 2,
        args->type,
        args->score,
        args->scale,
        args->renormalize != 0,
        args->score == TKS_SCORE_SOFTMAX && (ranks_scores || !args->renormalize),
        is_in_fours(args->logits, args->type, args->logits_stride | args->experts),
        is_in_fours(args->bias, TKS_F32, args->experts),
        grouping};
    return launch(exec, kKernels[size][is_plain],
                  {ceil_div<int64_t>(args->tokens, kWarps), kWarps * kWarp,
                   sizeof(int) * kWarps * p.warp_words},
                  p);
}

} // namespace

tks_status install_route(Gpu &gpu, tks_kernels &kernels) {
    kernels.route = run_route;
    for (const auto &forms : kKernels)
        for (const auto kernel : forms) TKS_TRY(load_for_overlap(gpu, kernel));
    return TKS_OK;
}

} // namespace tks
