#include <inttypes.h>

#include "ops/arguments.h"

enum { VECTOR_BYTES = 16 };

static const tks_floor_args defaults = {0};
static const tks_layout layout = {"tks_floor_args", &defaults, sizeof defaults, sizeof defaults};

void tks_floor_init(tks_floor_args *args, size_t size) { tks_struct_init(&layout, args, size); }

static tks_status read_args(const tks_floor_args *given, tks_floor_args *args) {
    TKS_TRY(tks_struct_read(&layout, given, args));
    TKS_TRY(tks_check_range("bytes", args->bytes, 0, INT64_C(1) << 42));
    if (args->bytes % VECTOR_BYTES)
        return TKS_FAIL(TKS_INVALID_ARGUMENT, "bytes is %" PRId64 ", but must be a multiple of %d",
                        args->bytes, VECTOR_BYTES);
    return TKS_OK;
}

tks_status tks_floor_workspace(const tks_device *device, const tks_floor_args *args,
                               size_t *bytes) {
    tks_floor_args checked;
    TKS_TRY(tks_check_query(device, bytes));
    TKS_TRY(TKS_CHECK_KERNEL(device, floor));
    TKS_TRY(read_args(args, &checked));
    *bytes = 0;
    return TKS_OK;
}

TKS_DEFINE_CALL(floor)

tks_status tks_floor(const tks_exec *exec, const tks_floor_args *args) {
    tks_exec on;
    tks_floor_args checked;
    TKS_TRY(tks_exec_read(exec, &on));
    TKS_TRY(TKS_CHECK_KERNEL(on.device, floor));
    TKS_TRY(read_args(args, &checked));
    if (checked.bytes == 0) return TKS_OK;
    TKS_TRY(tks_check_array("input", checked.input, VECTOR_BYTES));
    TKS_TRY(tks_check_aligned("output", checked.output, VECTOR_BYTES));
    const int64_t distance = (int64_t)((uintptr_t)checked.output - (uintptr_t)checked.input);
    if (checked.output && imaxabs(distance) < checked.bytes)
        return TKS_FAIL(TKS_INVALID_ARGUMENT, "output overlaps input, %" PRIdMAX " bytes away",
                        imaxabs(distance));
    return tks_submit(&on, call_floor, &checked, sizeof checked);
}
