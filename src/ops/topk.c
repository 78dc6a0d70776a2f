#include <inttypes.h>

#include "ops/arguments.h"

static const tks_topk_args defaults = {
    .rows = 1, .type = TKS_F32, .temperature = 1.0f, .logits_stride = TKS_DENSE};
static const tks_layout layout = {"tks_topk_args", &defaults, sizeof defaults,
                                  offsetof(tks_topk_args, probs)};

void tks_topk_init(tks_topk_args *args, size_t size) { tks_struct_init(&layout, args, size); }

static tks_status read_args(const tks_topk_args *given, tks_topk_args *args) {
    TKS_TRY(tks_struct_read(&layout, given, args));
    TKS_TRY(tks_check_type("type", args->type));
    TKS_TRY(tks_check_shape(args->rows, args->vocab));
    if (args->k > args->vocab)
        return TKS_FAIL(TKS_INVALID_ARGUMENT, "k is %" PRId64 ", but vocab is only %" PRId64,
                        args->k, args->vocab);
    TKS_TRY(tks_check_range("k", args->k, 1, TKS_TOPK_MAX_K));
    TKS_TRY(tks_check_temperature(args->temperature));
    TKS_TRY(tks_check_range("log", args->log, 0, 1));
    TKS_TRY(tks_check_range("renormalize", args->renormalize, 0, 1));
    return tks_resolve_stride("logits_stride", &args->logits_stride, args->rows, args->vocab);
}

static tks_status check_pointers(const tks_topk_args *args) {
    const tks_operand operands[] = {
        {"logits", args->logits, tks_type_size(args->type), true},
        TKS_OPERAND(args, indices, true),
        TKS_OPERAND(args, probs, false),
        TKS_OPERAND(args, temperatures, false),
        TKS_OPERAND(args, lse, false),
        TKS_OPERAND(args, values, false),
        TKS_OPERAND(args, row_max, false),
        TKS_OPERAND(args, row_sum, false),
    };
    return TKS_CHECK_OPERANDS(operands);
}

tks_status tks_topk_workspace(const tks_device *device, const tks_topk_args *args, size_t *bytes) {
    tks_topk_args checked;
    TKS_TRY(tks_check_query(device, bytes));
    TKS_TRY(TKS_CHECK_KERNEL(device, topk));
    TKS_TRY(read_args(args, &checked));
    *bytes = checked.rows ? device->kernels.topk_workspace(device, &checked) : 0;
    return TKS_OK;
}

TKS_DEFINE_CALL(topk)

tks_status tks_topk(const tks_exec *exec, const tks_topk_args *args) {
    tks_exec on;
    tks_topk_args checked;
    TKS_TRY(tks_exec_read(exec, &on));
    TKS_TRY(TKS_CHECK_KERNEL(on.device, topk));
    TKS_TRY(read_args(args, &checked));
    if (checked.rows == 0) return TKS_OK;
    TKS_TRY(check_pointers(&checked));
    TKS_TRY(tks_check_workspace(&on, on.device->kernels.topk_workspace(on.device, &checked)));
    return tks_submit(&on, call_topk, &checked, sizeof checked);
}
