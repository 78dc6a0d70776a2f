/* Joins partial results. A lane adds its column's terms in the order of the parts that are not
 * empty, so neither those nor any schedule changes its bits. */
#include "cpu/attention/weights.h"
#include "cpu/kernels.h"
#include "cpu/schedule.h"

enum {
    RUN = 32, /* parts that are summed apart from the rest, to bound the error */
    TERMS_PER_LOGIT = 4,
    ROW_OVERHEAD = 128 /* in logits */
};

typedef struct row_parts {
    int64_t count;
    int16_t numbers[TKS_ATTENTION_MAX_PARTS];
    float weights[TKS_ATTENTION_MAX_PARTS + LANES];
} row_parts;

/* Also writes the row's log-sum-exp. */
static void weigh_parts(const tks_attention_merge_args *args, int64_t row, row_parts *to) {
    float top = -INFINITY;
    int64_t count = 0;
    for (int64_t part = 0; part < args->parts; part++) {
        const float lse = args->lses[row * args->lses_stride + part * args->lses_part_stride];
        if (lse == -INFINITY) continue;
        top = lse > top ? lse : top;
        to->numbers[count] = (int16_t)part, to->weights[count++] = lse;
    }
    vf_store(to->weights + count, TKS_F32, vf_set(-INFINITY));
    vd totals = vd_zero();
    for (int64_t i = 0; i < count; i += LANES) {
        const vf weights = weight_of(vf_load(to->weights + i, TKS_F32) - top);
        vf_store(to->weights + i, TKS_F32, weights);
        totals = vd_add_lanes(totals, weights);
    }
    const double total = vd_reduce_sum(totals);
    for (int64_t i = 0; i < count; i += LANES)
        vf_store(to->weights + i, TKS_F32, vf_load(to->weights + i, TKS_F32) / (float)total);
    to->count = count;
    if (args->lse) args->lse[row * args->lse_stride] = (float)(top + log(total));
}

INLINE void add_part(tks_type type, const void *part, int64_t dim, float weight, vf *sums) {
    for (int64_t at = 0; at < dim; at += LANES, sums++)
        *sums = vf_fma(vf_load_within(part, type, at, dim), vf_set(weight), *sums);
}

static void merge_row(const tks_attention_merge_args *args, int64_t row) {
    const int64_t dim = args->dim, vectors = divide_up(dim, LANES);
    row_parts parts;
    weigh_parts(args, row, &parts);
    vf sums[TKS_MAX_HEAD_DIM / LANES], earlier[TKS_MAX_HEAD_DIM / LANES];
    memset(sums, 0, vectors * sizeof(vf)), memset(earlier, 0, vectors * sizeof(vf));
    for (int64_t i = 0; i < parts.count; i++) {
        const int64_t start = parts.numbers[i] * args->outs_part_stride + row * args->outs_stride;
        WITH_TYPE(args->outs_type, add_part, tks_element(args->outs, args->outs_type, start), dim,
                  parts.weights[i], sums);
        if (i % RUN == RUN - 1)
            for (int64_t v = 0; v < vectors; v++) earlier[v] += sums[v], sums[v] = vf_set(0);
    }
    void *out = tks_element(args->out, args->out_type, row * args->out_stride);
    for (int64_t at = 0; at < dim; at += LANES)
        WITH_TYPE(args->out_type, store_rounded, out, at, earlier[at / LANES] + sums[at / LANES],
                  min_i64(LANES, dim - at));
}

static void merge_range(const void *args, int64_t first, int64_t end, int64_t worker) {
    for (int64_t row = first; row < end; row++) merge_row(args, row);
}

tks_status PER_ISA(attention_merge)(const tks_exec *exec, const tks_attention_merge_args *args) {
    run_ranges(exec->device, args->rows, args->parts * args->dim / TERMS_PER_LOGIT + ROW_OVERHEAD,
               merge_range, args);
    return TKS_OK;
}
