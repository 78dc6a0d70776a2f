#include "ops/kv_cache.h"

static const tks_attention_merge_args defaults = {.rows = 1,
                                                  .outs_type = TKS_F32,
                                                  .out_type = TKS_F32,
                                                  .outs_part_stride = TKS_DENSE,
                                                  .outs_stride = TKS_DENSE,
                                                  .lses_part_stride = TKS_DENSE,
                                                  .lses_stride = TKS_DENSE,
                                                  .out_stride = TKS_DENSE,
                                                  .lse_stride = TKS_DENSE};
static const tks_layout layout = {"tks_attention_merge_args", &defaults, sizeof defaults,
                                  offsetof(tks_attention_merge_args, rows)};

void tks_attention_merge_init(tks_attention_merge_args *args, size_t size) {
    tks_struct_init(&layout, args, size);
}

static tks_status read_args(const tks_attention_merge_args *given, tks_attention_merge_args *args) {
    TKS_TRY(tks_struct_read(&layout, given, args));
    TKS_TRY(tks_check_range("parts", args->parts, 1, TKS_ATTENTION_MAX_PARTS));
    TKS_TRY(tks_check_range("dim", args->dim, 1, TKS_MAX_HEAD_DIM));
    TKS_TRY(tks_check_range("rows", args->rows, 0, TKS_MAX_ROWS));
    TKS_TRY(tks_check_type("outs_type", args->outs_type));
    TKS_TRY(tks_check_type("out_type", args->out_type));
    const tks_axis outs[] = {{"outs_stride", &args->outs_stride, args->rows},
                             {"outs_part_stride", &args->outs_part_stride, args->parts}};
    const tks_axis lses[] = {{"lses_stride", &args->lses_stride, args->rows},
                             {"lses_part_stride", &args->lses_part_stride, args->parts}};
    TKS_TRY(tks_resolve_axes(outs, 2, args->dim));
    TKS_TRY(tks_resolve_axes(lses, 2, 1));
    TKS_TRY(tks_resolve_output_stride("out_stride", &args->out_stride, args->rows, args->dim));
    return tks_resolve_output_stride("lse_stride", &args->lse_stride, args->rows, 1);
}

tks_status tks_attention_merge_workspace(const tks_device *device,
                                         const tks_attention_merge_args *args, size_t *bytes) {
    tks_attention_merge_args checked;
    TKS_TRY(tks_check_query(device, bytes));
    TKS_TRY(TKS_CHECK_KERNEL(device, attention_merge));
    TKS_TRY(read_args(args, &checked));
    *bytes = 0;
    return TKS_OK;
}

TKS_DEFINE_CALL(attention_merge)

tks_status tks_attention_merge(const tks_exec *exec, const tks_attention_merge_args *args) {
    tks_exec on;
    tks_attention_merge_args checked;
    TKS_TRY(tks_exec_read(exec, &on));
    TKS_TRY(TKS_CHECK_KERNEL(on.device, attention_merge));
    TKS_TRY(read_args(args, &checked));
    if (checked.rows == 0) return TKS_OK;
    const tks_operand operands[] = {{"outs", checked.outs, tks_type_size(checked.outs_type), true},
                                    TKS_OPERAND(&checked, lses, true),
                                    {"out", checked.out, tks_type_size(checked.out_type), true},
                                    TKS_OPERAND(&checked, lse, false)};
    TKS_TRY(TKS_CHECK_OPERANDS(operands));
    TKS_TRY(tks_check_distinct("out", checked.out, "outs", checked.outs));
    TKS_TRY(tks_check_distinct("lse", checked.lse, "lses", checked.lses));
    TKS_TRY(tks_check_distinct("lse", checked.lse, "out", checked.out));
    return tks_submit(&on, call_attention_merge, &checked, sizeof checked);
}
