#include "ops/arguments.h"

static const tks_compare_args defaults = {.rows = 1,
                                          .base_type = TKS_F32,
                                          .other_type = TKS_F32,
                                          .base_stride = TKS_DENSE,
                                          .other_stride = TKS_DENSE};
static const tks_layout layout = {"tks_compare_args", &defaults, sizeof defaults,
                                  offsetof(tks_compare_args, same_top)};

void tks_compare_init(tks_compare_args *args, size_t size) { tks_struct_init(&layout, args, size); }

static tks_status read_args(const tks_compare_args *given, tks_compare_args *args) {
    TKS_TRY(tks_struct_read(&layout, given, args));
    TKS_TRY(tks_check_type("base_type", args->base_type));
    TKS_TRY(tks_check_type("other_type", args->other_type));
    TKS_TRY(tks_check_shape(args->rows, args->vocab));
    TKS_TRY(tks_resolve_stride("base_stride", &args->base_stride, args->rows, args->vocab));
    return tks_resolve_stride("other_stride", &args->other_stride, args->rows, args->vocab);
}

static tks_status check_pointers(const tks_compare_args *args) {
    const tks_operand operands[] = {
        {"base", args->base, tks_type_size(args->base_type), true},
        {"other", args->other, tks_type_size(args->other_type), true},
        TKS_OPERAND(args, kl, false),
    };
    return TKS_CHECK_OPERANDS(operands);
}

tks_status tks_compare_workspace(const tks_device *device, const tks_compare_args *args,
                                 size_t *bytes) {
    tks_compare_args checked;
    TKS_TRY(tks_check_query(device, bytes));
    TKS_TRY(TKS_CHECK_KERNEL(device, compare));
    TKS_TRY(read_args(args, &checked));
    *bytes = checked.rows ? device->kernels.compare_workspace(device, &checked) : 0;
    return TKS_OK;
}

TKS_DEFINE_CALL(compare)

tks_status tks_compare(const tks_exec *exec, const tks_compare_args *args) {
    tks_exec on;
    tks_compare_args checked;
    TKS_TRY(tks_exec_read(exec, &on));
    TKS_TRY(TKS_CHECK_KERNEL(on.device, compare));
    TKS_TRY(read_args(args, &checked));
    if (checked.rows == 0) return TKS_OK;
    TKS_TRY(check_pointers(&checked));
    TKS_TRY(tks_check_workspace(&on, on.device->kernels.compare_workspace(on.device, &checked)));
    return tks_submit(&on, call_compare, &checked, sizeof checked);
}
