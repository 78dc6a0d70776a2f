/* Attention and its stages. Leaves are merged in the binary tree of their absolute numbers, in
 * which an empty one changes nothing, so no schedule, window or other token changes the bits. */
#include "cpu/attention/plan.h"
#include "cpu/attention/weights.h"
#include "cpu/kernels.h"

/* The greater top's factor is exactly 1, and an empty side's is 0. */
static void merge_partials(const band *of, partial_sums *left, const partial_sums *right) {
    float left_factors[BAND_QUERIES], right_factors[BAND_QUERIES];
    for (int64_t i = 0; i < of->queries; i += LANES) {
        const vf tops[2] = {vf_load(left->tops + i, TKS_F32), vf_load(right->tops + i, TKS_F32)};
        const vf top = vf_max(tops[0], tops[1]), finite = vf_max(top, vf_set(-FLT_MAX));
        const vf own = weight_of(tops[0] - finite), other = weight_of(tops[1] - finite);
        vf_store(left->tops + i, TKS_F32, top);
        vf_store(left->totals + i, TKS_F32,
                 vf_fma(vf_load(left->totals + i, TKS_F32), own,
                        vf_load(right->totals + i, TKS_F32) * other));
        vf_store(left_factors + i, TKS_F32, own), vf_store(right_factors + i, TKS_F32, other);
    }
    const int64_t dim = padded(of->job->cache.values.dim);
    for (int64_t i = 0; i < of->queries; i++) {
        const vf own = vf_set(left_factors[i]), other = vf_set(right_factors[i]);
        for (int64_t at = i * dim; at < (i + 1) * dim; at += LANES)
            vf_store(left->sums + at, TKS_F32,
                     vf_fma(vf_load(left->sums + at, TKS_F32), own,
                            vf_load(right->sums + at, TKS_F32) * other));
    }
}

/* Where the lowest node over two or more leaves divides them. */
INLINE int64_t middle_of(int64_t first, int64_t end) {
    return (end - 1) & -(INT64_C(1) << (63 - __builtin_clzll(first ^ (end - 1))));
}

/* `spare` has a partial for each level below. */
static void sum_subtree(band *of, const band_tree *tree, int64_t first, int64_t end,
                        partial_sums *to, char *spare) {
    if (end - first == 1) {
        PER_ISA(sum_leaf)(of, first, to);
        return;
    }
    const int64_t middle = middle_of(first, end);
    sum_subtree(of, tree, first, middle, to, spare);
    sum_subtree(of, tree, middle, end, (partial_sums *)spare, spare + tree->partial_bytes);
    merge_partials(of, to, (const partial_sums *)spare);
}

INLINE int64_t piece_of(const band_tree *tree, int64_t leaf) {
    return (leaf >> tree->piece_shift) - (tree->first_leaf >> tree->piece_shift);
}

INLINE partial_sums *slot_of(const band_tree *tree, int64_t leaf) {
    return (partial_sums *)(tree->slots + piece_of(tree, leaf) * tree->partial_bytes);
}

/* Does this thread's share of a subtree. Of two threads that finish a node's halves, the later one
 * merges them, so none waits. True if this one has completed it, in the slot of `first`. */
static bool sum_share(band *of, const band_tree *tree, int64_t first, int64_t end) {
    if (end <= of->first_leaf || first >= of->end_leaf) return false;
    if (first >= of->first_leaf && end <= of->end_leaf) {
        sum_subtree(of, tree, first, end, slot_of(tree, first), tree->own);
        return true;
    }
    const int64_t middle = middle_of(first, end);
    const bool has_left = sum_share(of, tree, first, middle);
    const bool has_right = sum_share(of, tree, middle, end);
    if (!has_left && !has_right) return false;
    if (has_left != has_right && !atomic_exchange(&tree->arrivals[piece_of(tree, middle)], true))
        return false;
    merge_partials(of, slot_of(tree, first), slot_of(tree, middle));
    return true;
}

/* Writes the log-sum-exp, and returns what turns the sums into the output. */
static double normalize(const tks_attention_job *job, const band_query *query, double top,
                        double total) {
    const double sink = job->sinks ? job->sinks[query->head] : -INFINITY;
    double factor = 1;
    if (sink != -INFINITY) {
        if (sink > top) factor = exp(top - sink), top = sink;
        total = total * factor + exp(sink - top);
    }
    if (job->lse.data) *floats_of(&job->lse, query) = (float)(top + log(total));
    return total == 0 ? 0 : factor / total;
}

static void write_results(const band *of, partial_sums *whole) {
    const tks_attention_job *job = of->job;
    const int64_t dim = job->cache.values.dim;
    for (int64_t i = 0; i < of->queries; i++) {
        const band_query *query = &of->each[i];
        const double factor =
            of->stages == FUSED ? normalize(job, query, whole->tops[i], whole->totals[i]) : 1;
        float *sums = whole->sums + i * padded(dim);
        /* An empty leaf turns -0 into 0, so that is done to all. */
        for (int64_t at = 0; at < dim; at++) sums[at] = (float)(sums[at] * factor + 0.0);
        void *out = tks_head_address(&job->out, query->row, query->head);
        for (int64_t at = 0; at < dim; at += LANES)
            WITH_TYPE(job->out.type, store_rounded, out, at, vf_load(sums + at, TKS_F32),
                      min_i64(LANES, dim - at));
    }
}

static void sum_band(band *of, const band_tree *tree) {
    if (of->first_leaf == tree->first_leaf && of->end_leaf == tree->end_leaf) {
        partial_sums *root = (partial_sums *)tree->own;
        sum_subtree(of, tree, of->first_leaf, of->end_leaf, root, tree->own + tree->partial_bytes);
        write_results(of, root);
    } else if (sum_share(of, tree, tree->first_leaf, tree->end_leaf)) {
        write_results(of, slot_of(tree, tree->first_leaf));
    }
}

/* Masks as large a part of the positions from `first` to `end` as this thread has of the leaves. */
static void mask_share(const band *of, const band_tree *tree, int64_t first, int64_t end) {
    const int64_t leaves = tree->end_leaf - tree->first_leaf;
    const int64_t start = first + (end - first) * (of->first_leaf - tree->first_leaf) / leaves;
    const int64_t stop = first + (end - first) * (of->end_leaf - tree->first_leaf) / leaves;
    for (int64_t i = 0; i < of->queries; i++) {
        float *scores = floats_of(&of->job->scores, &of->each[i]);
        for (int64_t at = start; at < stop; at++) scores[at] = -INFINITY;
    }
}

static void score_band(band *of, const band_tree *tree) {
    const int64_t capacity = of->job->capacity;
    mask_share(of, tree, 0, tree->first_leaf * LEAF);
    for (int64_t leaf = of->first_leaf; leaf < of->end_leaf; leaf++) PER_ISA(score_leaf)(of, leaf);
    mask_share(of, tree, min_i64(tree->end_leaf * LEAF, capacity), capacity);
}

tks_status PER_ISA(attention)(const tks_exec *exec, const tks_attention_job *job) {
    PER_ISA(run_bands)(exec, job, FUSED, sum_band);
    return TKS_OK;
}

tks_status PER_ISA(attention_scores)(const tks_exec *exec, const tks_attention_job *job) {
    PER_ISA(run_bands)(exec, job, SCORES, score_band);
    return TKS_OK;
}

tks_status PER_ISA(attention_apply)(const tks_exec *exec, const tks_attention_job *job) {
    PER_ISA(run_bands)(exec, job, APPLY, sum_band);
    return TKS_OK;
}
