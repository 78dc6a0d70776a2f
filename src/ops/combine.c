#include "ops/products.h"

static const tks_combine_args defaults = {.tokens = 1,
                                          .outputs_type = TKS_F32,
                                          .y_type = TKS_F32,
                                          .shared_type = TKS_F32,
                                          .shared_gate_type = TKS_F32,
                                          .indices_type = TKS_I32,
                                          .experts = TKS_MAX_EXPERTS,
                                          .outputs_stride = TKS_DENSE,
                                          .outputs_slot_stride = TKS_DENSE,
                                          .weights_stride = TKS_DENSE,
                                          .indices_stride = TKS_DENSE,
                                          .shared_stride = TKS_DENSE,
                                          .shared_gate_stride = TKS_DENSE,
                                          .residual_stride = TKS_DENSE,
                                          .y_stride = TKS_DENSE};
static const tks_layout layout = {"tks_combine_args", &defaults, sizeof defaults,
                                  offsetof(tks_combine_args, tokens)};

void tks_combine_init(tks_combine_args *args, size_t size) { tks_struct_init(&layout, args, size); }

tks_status tks_combine_workspace(const tks_device *device, const tks_combine_args *args,
                                 size_t *bytes) {
    tks_combine_args checked;
    TKS_TRY(tks_check_query(device, bytes));
    TKS_TRY(TKS_CHECK_KERNEL(device, combine));
    TKS_TRY(tks_struct_read(&layout, args, &checked));
    TKS_TRY(tks_check_combine(&checked));
    *bytes = 0;
    return TKS_OK;
}

TKS_DEFINE_CALL(combine)

tks_status tks_combine(const tks_exec *exec, const tks_combine_args *args) {
    tks_exec on;
    tks_combine_args checked;
    TKS_TRY(tks_exec_read(exec, &on));
    TKS_TRY(TKS_CHECK_KERNEL(on.device, combine));
    TKS_TRY(tks_struct_read(&layout, args, &checked));
    TKS_TRY(tks_check_combine(&checked));
    if (checked.tokens == 0) return TKS_OK;
    TKS_TRY(tks_check_array("outputs", checked.outputs, tks_type_size(checked.outputs_type)));
    TKS_TRY(tks_check_combine_pointers(&checked));
    TKS_TRY(tks_check_distinct("y", checked.y, "outputs", checked.outputs));
    return tks_submit(&on, call_combine, &checked, sizeof checked);
}
