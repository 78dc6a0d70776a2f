#include "ops/arguments.h"

static const tks_logprobs_args defaults = {.rows = 1,
                                           .type = TKS_F32,
                                           .targets_type = TKS_I32,
                                           .logits_stride = TKS_DENSE,
                                           .temperature = 1.0f};
static const tks_layout layout = {"tks_logprobs_args", &defaults, sizeof defaults,
                                  offsetof(tks_logprobs_args, ranks)};

void tks_logprobs_init(tks_logprobs_args *args, size_t size) {
    tks_struct_init(&layout, args, size);
}

static tks_status read_args(const tks_logprobs_args *given, tks_logprobs_args *args) {
    TKS_TRY(tks_struct_read(&layout, given, args));
    TKS_TRY(tks_check_type("type", args->type));
    TKS_TRY(tks_check_id_type("targets_type", args->targets_type));
    TKS_TRY(tks_check_shape(args->rows, args->vocab));
    TKS_TRY(tks_check_temperature(args->temperature));
    TKS_TRY(tks_check_range("reserved", args->reserved, 0, 0));
    return tks_resolve_stride("logits_stride", &args->logits_stride, args->rows, args->vocab);
}

static tks_status check_pointers(const tks_logprobs_args *args) {
    const tks_operand operands[] = {
        {"logits", args->logits, tks_type_size(args->type), true},
        {"targets", args->targets, tks_type_size(args->targets_type), true},
        TKS_OPERAND(args, logprobs, false),
        TKS_OPERAND(args, ranks, false),
        TKS_OPERAND(args, entropies, false),
        TKS_OPERAND(args, temperatures, false),
    };
    return TKS_CHECK_OPERANDS(operands);
}

tks_status tks_logprobs_workspace(const tks_device *device, const tks_logprobs_args *args,
                                  size_t *bytes) {
    tks_logprobs_args checked;
    TKS_TRY(tks_check_query(device, bytes));
    TKS_TRY(TKS_CHECK_KERNEL(device, logprobs));
    TKS_TRY(read_args(args, &checked));
    *bytes = checked.rows ? device->kernels.logprobs_workspace(device, &checked) : 0;
    return TKS_OK;
}

TKS_DEFINE_CALL(logprobs)

tks_status tks_logprobs(const tks_exec *exec, const tks_logprobs_args *args) {
    tks_exec on;
    tks_logprobs_args checked;
    TKS_TRY(tks_exec_read(exec, &on));
    TKS_TRY(TKS_CHECK_KERNEL(on.device, logprobs));
    TKS_TRY(read_args(args, &checked));
    if (checked.rows == 0) return TKS_OK;
    TKS_TRY(check_pointers(&checked));
    TKS_TRY(tks_check_workspace(&on, on.device->kernels.logprobs_workspace(on.device, &checked)));
    return tks_submit(&on, call_logprobs, &checked, sizeof checked);
}
