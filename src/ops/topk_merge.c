#include "ops/arguments.h"

static const tks_topk_merge_args defaults = {
    .rows = 1, .list_stride = TKS_DENSE, .total_stride = TKS_DENSE, .temperature = 1.0f};
static const tks_layout layout = {"tks_topk_merge_args", &defaults, sizeof defaults,
                                  offsetof(tks_topk_merge_args, probs)};

void tks_topk_merge_init(tks_topk_merge_args *args, size_t size) {
    tks_struct_init(&layout, args, size);
}

static tks_status read_args(const tks_topk_merge_args *given, tks_topk_merge_args *args) {
    TKS_TRY(tks_struct_read(&layout, given, args));
    TKS_TRY(tks_check_range("shards", args->shards, 1, TKS_TOPK_MAX_SHARDS));
    TKS_TRY(tks_check_range("rows", args->rows, 0, TKS_MAX_ROWS));
    TKS_TRY(tks_check_range("k", args->k, 1, TKS_TOPK_MAX_K));
    TKS_TRY(tks_check_range("shard_vocab", args->shard_vocab, 0, INT32_MAX / args->shards));
    TKS_TRY(tks_check_temperature(args->temperature));
    TKS_TRY(tks_check_range("log", args->log, 0, 1));
    TKS_TRY(tks_check_range("renormalize", args->renormalize, 0, 1));
    TKS_TRY(tks_check_range("reserved", args->reserved, 0, 0));
    TKS_TRY(
        tks_resolve_stride("list_stride", &args->list_stride, args->shards, args->rows * args->k));
    return tks_resolve_stride("total_stride", &args->total_stride, args->shards, args->rows);
}

static tks_status check_pointers(const tks_topk_merge_args *args) {
    const tks_operand operands[] = {
        TKS_OPERAND(args, shard_values, true),  TKS_OPERAND(args, shard_indices, true),
        TKS_OPERAND(args, shard_max, true),     TKS_OPERAND(args, shard_sum, true),
        TKS_OPERAND(args, indices, true),       TKS_OPERAND(args, probs, false),
        TKS_OPERAND(args, shard_starts, false), TKS_OPERAND(args, temperatures, false),
        TKS_OPERAND(args, lse, false),          TKS_OPERAND(args, values, false),
        TKS_OPERAND(args, row_max, false),      TKS_OPERAND(args, row_sum, false),
    };
    return TKS_CHECK_OPERANDS(operands);
}

tks_status tks_topk_merge_workspace(const tks_device *device, const tks_topk_merge_args *args,
                                    size_t *bytes) {
    tks_topk_merge_args checked;
    TKS_TRY(tks_check_query(device, bytes));
    TKS_TRY(TKS_CHECK_KERNEL(device, topk_merge));
    TKS_TRY(read_args(args, &checked));
    *bytes = 0;
    return TKS_OK;
}

TKS_DEFINE_CALL(topk_merge)

tks_status tks_topk_merge(const tks_exec *exec, const tks_topk_merge_args *args) {
    tks_exec on;
    tks_topk_merge_args checked;
    TKS_TRY(tks_exec_read(exec, &on));
    TKS_TRY(TKS_CHECK_KERNEL(on.device, topk_merge));
    TKS_TRY(read_args(args, &checked));
    if (checked.rows == 0) return TKS_OK;
    TKS_TRY(check_pointers(&checked));
    return tks_submit(&on, call_topk_merge, &checked, sizeof checked);
}
