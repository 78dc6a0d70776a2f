#include <math.h>

#include "reference/backend.h"

static void merge_row(const void *opaque, int64_t row) {
    const tks_attention_merge_args *args = opaque;
    const float *lses = args->lses + row * args->lses_stride;
    double top = -INFINITY, total = 0, sums[TKS_MAX_HEAD_DIM] = {0};
    for (int64_t part = 0; part < args->parts; part++) {
        const float lse = lses[part * args->lses_part_stride];
        if (lse > top) top = lse; /* GCC 12 for Arm crashes when it vectorizes an fmax here */
    }
    for (int64_t part = 0; part < args->parts; part++) {
        const double lse = lses[part * args->lses_part_stride];
        if (lse == -INFINITY) continue;
        const double weight = exp(lse - top);
        const int64_t start = part * args->outs_part_stride + row * args->outs_stride;
        total += weight;
        for (int64_t i = 0; i < args->dim; i++)
            sums[i] += weight * tks_load(args->outs, args->outs_type, start + i);
    }
    for (int64_t i = 0; i < args->dim; i++)
        tks_store(args->out, args->out_type, row * args->out_stride + i,
                  total == 0 ? 0 : (float)(sums[i] / total));
    if (args->lse) args->lse[row * args->lse_stride] = (float)(top + log(total));
}

tks_status tks_reference_attention_merge(const tks_exec *exec,
                                         const tks_attention_merge_args *args) {
    tks_reference_rows(exec, args->rows, args->parts * args->dim, merge_row, args);
    return TKS_OK;
}
