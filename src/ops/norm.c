#include <inttypes.h>

#include "core/types.h"
#include "ops/arguments.h"

static const tks_rms_norm_args defaults = {.rows = 1,
                                           .x_type = TKS_F32,
                                           .y_type = TKS_F32,
                                           .weight_type = TKS_F32,
                                           .epsilon = 1e-6F,
                                           .residual_type = TKS_F32,
                                           .x_stride = TKS_DENSE,
                                           .y_stride = TKS_DENSE,
                                           .residual_stride = TKS_DENSE,
                                           .sum_stride = TKS_DENSE};
static const tks_layout layout = {"tks_rms_norm_args", &defaults, sizeof defaults,
                                  offsetof(tks_rms_norm_args, rows)};

void tks_rms_norm_init(tks_rms_norm_args *args, size_t size) {
    tks_struct_init(&layout, args, size);
}

static tks_status read_args(const tks_rms_norm_args *given, tks_rms_norm_args *args) {
    TKS_TRY(tks_struct_read(&layout, given, args));
    const int64_t rows = args->rows, width = args->width;
    TKS_TRY(tks_check_range("rows", rows, 0, TKS_MAX_ROWS));
    TKS_TRY(tks_check_type("x_type", args->x_type));
    TKS_TRY(tks_check_type("residual_type", args->residual_type));
    TKS_TRY(tks_check_float_or_q8_0("y_type", args->y_type));
    TKS_TRY(tks_check_weight_row("y_type", args->y_type, width));
    TKS_TRY(tks_check_norm(args->weight_type, args->epsilon, args->weight_offset));
    TKS_TRY(tks_check_range("residual_after", args->residual_after, 0, 1));
    TKS_TRY(tks_check_range("reserved", args->reserved, 0, 0));
    TKS_TRY(tks_resolve_stride("x_stride", &args->x_stride, rows, width));
    TKS_TRY(tks_resolve_stride("residual_stride", &args->residual_stride, rows, width));
    TKS_TRY(tks_resolve_output_stride("sum_stride", &args->sum_stride, rows, width));
    return tks_resolve_output_stride("y_stride", &args->y_stride, rows,
                                     tks_row_length(args->y_type, width));
}

typedef struct named_rows {
    const char *name;
    const void *first;
    tks_type type;
    int64_t stride;
} named_rows;

static tks_status check_in_place(const named_rows *output, const named_rows *input, int64_t rows) {
    if (!output->first || output->first != input->first) return TKS_OK;
    if (output->type != input->type)
        return TKS_FAIL(TKS_INVALID_ARGUMENT, "%s is %s itself, but its type is %s, not %s",
                        output->name, input->name, tks_type_name(output->type),
                        tks_type_name(input->type));
    if (rows == 1 || output->stride == input->stride) return TKS_OK;
    return TKS_FAIL(TKS_INVALID_ARGUMENT,
                    "%s is %s itself, but its stride is %" PRId64 ", not %" PRId64, output->name,
                    input->name, output->stride, input->stride);
}

static tks_status check_form(const tks_rms_norm_args *args) {
    if (!args->residual && (args->sum || args->residual_after))
        return TKS_FAIL(TKS_INVALID_ARGUMENT, "%s needs a residual",
                        args->sum ? "sum" : "residual_after");
    if (!args->next_weight || args->residual_after) return TKS_OK;
    return TKS_FAIL(TKS_INVALID_ARGUMENT, "next_weight needs residual_after");
}

static tks_status check_pointers(const tks_rms_norm_args *args) {
    const size_t weight_bytes = tks_type_size(args->weight_type);
    const tks_operand operands[] = {
        {"x", args->x, tks_type_size(args->x_type), true},
        {"y", args->y, (size_t)tks_stride_unit(args->y_type), true},
        {"weight", args->weight, weight_bytes, false},
        {"next_weight", args->next_weight, weight_bytes, false},
        {"residual", args->residual, tks_type_size(args->residual_type), false},
        {"sum", args->sum, tks_type_size(args->residual_type), false},
    };
    TKS_TRY(TKS_CHECK_OPERANDS(operands));
    TKS_TRY(check_form(args));
    TKS_TRY(tks_check_distinct("y", args->y, "sum", args->sum));
    const named_rows inputs[] = {
        {"x", args->x, args->x_type, args->x_stride},
        {"residual", args->residual, args->residual_type, args->residual_stride}};
    const named_rows outputs[] = {{"y", args->y, args->y_type, args->y_stride},
                                  {"sum", args->sum, args->residual_type, args->sum_stride}};
    for (const named_rows *output = outputs; output < outputs + 2; output++) {
        TKS_TRY(check_in_place(output, &inputs[0], args->rows));
        TKS_TRY(check_in_place(output, &inputs[1], args->rows));
        TKS_TRY(tks_check_distinct(output->name, output->first, "weight", args->weight));
        TKS_TRY(tks_check_distinct(output->name, output->first, "next_weight", args->next_weight));
    }
    return TKS_OK;
}

tks_status tks_rms_norm_workspace(const tks_device *device, const tks_rms_norm_args *args,
                                  size_t *bytes) {
    tks_rms_norm_args checked;
    TKS_TRY(tks_check_query(device, bytes));
    TKS_TRY(TKS_CHECK_KERNEL(device, rms_norm));
    TKS_TRY(read_args(args, &checked));
    *bytes = 0;
    return TKS_OK;
}

TKS_DEFINE_CALL(rms_norm)

tks_status tks_rms_norm(const tks_exec *exec, const tks_rms_norm_args *args) {
    tks_exec on;
    tks_rms_norm_args checked;
    TKS_TRY(tks_exec_read(exec, &on));
    TKS_TRY(TKS_CHECK_KERNEL(on.device, rms_norm));
    TKS_TRY(read_args(args, &checked));
    if (checked.rows == 0) return TKS_OK;
    TKS_TRY(check_pointers(&checked));
    return tks_submit(&on, call_rms_norm, &checked, sizeof checked);
}
