#include <inttypes.h>
#include <stdbool.h>

#include "ops/arguments.h"

static const tks_softmax_args defaults = {.rows = 1,
                                          .type = TKS_F32,
                                          .temperature = 1.0f,
                                          .input_stride = TKS_DENSE,
                                          .output_stride = TKS_DENSE};
static const tks_layout layout = {"tks_softmax_args", &defaults, sizeof defaults,
                                  offsetof(tks_softmax_args, type)};

void tks_softmax_init(tks_softmax_args *args, size_t size) { tks_struct_init(&layout, args, size); }

static tks_status read_args(const tks_softmax_args *given, tks_softmax_args *args) {
    TKS_TRY(tks_struct_read(&layout, given, args));
    TKS_TRY(tks_check_type("type", args->type));
    TKS_TRY(tks_check_range("rows", args->rows, 0, TKS_MAX_ROWS));
    TKS_TRY(tks_check_range("width", args->width, 1, TKS_SOFTMAX_MAX_WIDTH));
    TKS_TRY(tks_check_temperature(args->temperature));
    TKS_TRY(tks_check_range("log", args->log, 0, 1));
    TKS_TRY(tks_check_range("reserved", args->reserved, 0, 0));
    TKS_TRY(tks_resolve_stride("input_stride", &args->input_stride, args->rows, args->width));
    return tks_resolve_output_stride("output_stride", &args->output_stride, args->rows,
                                     args->width);
}

/* Whether a row that starts `offset` elements from an array's first shares an element with it. */
static bool row_meets(int64_t offset, int64_t stride, int64_t rows, int64_t width) {
    const int64_t near = stride == 0 ? 0 : offset / stride;
    for (int64_t row = near - 1; row <= near + 1; row++) {
        const int64_t inside = row < 0 ? 0 : row < rows ? row : rows - 1;
        if (imaxabs(offset - inside * stride) < width) return true;
    }
    return false;
}

/* Rows of the two may interleave without touching. Testing each one's first row against the other
 * finds every overlap when the strides are equal or the input's is 0. */
static tks_status check_overlap(const tks_softmax_args *args) {
    const uintptr_t input = (uintptr_t)args->input, output = (uintptr_t)args->output;
    const bool same_stride = args->rows == 1 || args->input_stride == args->output_stride;
    if (input == output && !same_stride)
        return TKS_FAIL(TKS_INVALID_ARGUMENT,
                        "output is input, but output_stride is %" PRId64
                        " and input_stride is %" PRId64,
                        args->output_stride, args->input_stride);
    const int64_t distance = (int64_t)(output - input);
    const int64_t offset = distance / (int64_t)tks_type_size(args->type);
    if (distance != 0 && (row_meets(offset, args->input_stride, args->rows, args->width) ||
                          row_meets(-offset, args->output_stride, args->rows, args->width)))
        return TKS_FAIL(TKS_INVALID_ARGUMENT,
                        "output overlaps input, %" PRIdMAX
                        " bytes away; it must be input itself or apart",
                        imaxabs(distance));
    return TKS_OK;
}

static tks_status check_pointers(const tks_softmax_args *args) {
    TKS_TRY(tks_check_array("input", args->input, tks_type_size(args->type)));
    TKS_TRY(tks_check_array("output", args->output, tks_type_size(args->type)));
    TKS_TRY(tks_check_aligned("temperatures", args->temperatures, sizeof(float)));
    TKS_TRY(tks_check_aligned("lengths", args->lengths, sizeof(int32_t)));
    return check_overlap(args);
}

tks_status tks_softmax_workspace(const tks_device *device, const tks_softmax_args *args,
                                 size_t *bytes) {
    tks_softmax_args checked;
    TKS_TRY(tks_check_query(device, bytes));
    TKS_TRY(TKS_CHECK_KERNEL(device, softmax));
    TKS_TRY(read_args(args, &checked));
    *bytes = checked.rows ? device->kernels.softmax_workspace(device, &checked) : 0;
    return TKS_OK;
}

TKS_DEFINE_CALL(softmax)

tks_status tks_softmax(const tks_exec *exec, const tks_softmax_args *args) {
    tks_exec on;
    tks_softmax_args checked;
    TKS_TRY(tks_exec_read(exec, &on));
    TKS_TRY(TKS_CHECK_KERNEL(on.device, softmax));
    TKS_TRY(read_args(args, &checked));
    if (checked.rows == 0) return TKS_OK;
    TKS_TRY(check_pointers(&checked));
    TKS_TRY(tks_check_workspace(&on, on.device->kernels.softmax_workspace(on.device, &checked)));
    return tks_submit(&on, call_softmax, &checked, sizeof checked);
}
