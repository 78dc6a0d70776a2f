#include "core/types.h"
#include "ops/arguments.h"

static const tks_quantize_args quantize_defaults = {.rows = 1,
                                                    .input_type = TKS_F32,
                                                    .output_type = TKS_Q8_0,
                                                    .input_stride = TKS_DENSE,
                                                    .output_stride = TKS_DENSE};
static const tks_layout quantize_layout = {"tks_quantize_args", &quantize_defaults,
                                           sizeof quantize_defaults,
                                           offsetof(tks_quantize_args, input_type)};

static const tks_dequantize_args dequantize_defaults = {.rows = 1,
                                                        .input_type = TKS_Q8_0,
                                                        .output_type = TKS_F32,
                                                        .input_stride = TKS_DENSE,
                                                        .output_stride = TKS_DENSE};
static const tks_layout dequantize_layout = {"tks_dequantize_args", &dequantize_defaults,
                                             sizeof dequantize_defaults,
                                             offsetof(tks_dequantize_args, input_type)};

void tks_quantize_init(tks_quantize_args *args, size_t size) {
    tks_struct_init(&quantize_layout, args, size);
}

void tks_dequantize_init(tks_dequantize_args *args, size_t size) {
    tks_struct_init(&dequantize_layout, args, size);
}

static tks_status check_target(const tks_device *device, tks_type type) {
    const bool on_cpu_only = type == TKS_Q4_0 || type == TKS_Q2_0 || type == TKS_TQ2_0;
    if (type == TKS_Q8_0 || (on_cpu_only && device->info.backend == TKS_BACKEND_CPU)) return TKS_OK;
    return TKS_FAIL(TKS_UNSUPPORTED,
                    "output_type is %s, but %s cannot quantize to that: every device makes q8_0, "
                    "and a CPU also q4_0, q2_0 and tq2_0",
                    tks_type_name(type), device->info.name);
}

static tks_status resolve_strides(int64_t rows, int64_t width, tks_type input_type,
                                  int64_t *input_stride, tks_type output_type,
                                  int64_t *output_stride) {
    TKS_TRY(tks_check_range("rows", rows, 0, TKS_MAX_ROWS));
    TKS_TRY(
        tks_resolve_stride("input_stride", input_stride, rows, tks_row_length(input_type, width)));
    return tks_resolve_output_stride("output_stride", output_stride, rows,
                                     tks_row_length(output_type, width));
}

static tks_status check_pointers(const void *input, tks_type input_type, const void *output,
                                 tks_type output_type) {
    TKS_TRY(tks_check_array("input", input, (size_t)tks_stride_unit(input_type)));
    TKS_TRY(tks_check_array("output", output, (size_t)tks_stride_unit(output_type)));
    return tks_check_distinct("output", output, "input", input);
}

static tks_status read_quantize(const tks_device *device, const tks_quantize_args *given,
                                tks_quantize_args *args) {
    TKS_TRY(tks_struct_read(&quantize_layout, given, args));
    TKS_TRY(tks_check_type("input_type", args->input_type));
    TKS_TRY(tks_check_weight_row("output_type", args->output_type, args->width));
    TKS_TRY(check_target(device, args->output_type));
    return resolve_strides(args->rows, args->width, args->input_type, &args->input_stride,
                           args->output_type, &args->output_stride);
}

static tks_status read_dequantize(const tks_device *device, const tks_dequantize_args *given,
                                  tks_dequantize_args *args) {
    TKS_TRY(tks_struct_read(&dequantize_layout, given, args));
    TKS_TRY(tks_check_weight_row("input_type", args->input_type, args->width));
    TKS_TRY(tks_check_device_has_type(device, "input_type", args->input_type));
    TKS_TRY(tks_check_type("output_type", args->output_type));
    return resolve_strides(args->rows, args->width, args->input_type, &args->input_stride,
                           args->output_type, &args->output_stride);
}

tks_status tks_quantize_workspace(const tks_device *device, const tks_quantize_args *args,
                                  size_t *bytes) {
    tks_quantize_args checked;
    TKS_TRY(tks_check_query(device, bytes));
    TKS_TRY(TKS_CHECK_KERNEL(device, quantize));
    TKS_TRY(read_quantize(device, args, &checked));
    *bytes = 0;
    return TKS_OK;
}

tks_status tks_dequantize_workspace(const tks_device *device, const tks_dequantize_args *args,
                                    size_t *bytes) {
    tks_dequantize_args checked;
    TKS_TRY(tks_check_query(device, bytes));
    TKS_TRY(TKS_CHECK_KERNEL(device, dequantize));
    TKS_TRY(read_dequantize(device, args, &checked));
    *bytes = 0;
    return TKS_OK;
}

TKS_DEFINE_CALL(quantize_q8_0)
TKS_DEFINE_CALL(quantize)

tks_status tks_quantize(const tks_exec *exec, const tks_quantize_args *args) {
    tks_exec on;
    tks_quantize_args checked;
    TKS_TRY(tks_exec_read(exec, &on));
    TKS_TRY(TKS_CHECK_KERNEL(on.device, quantize));
    TKS_TRY(read_quantize(on.device, args, &checked));
    if (checked.rows == 0) return TKS_OK;
    TKS_TRY(check_pointers(checked.input, checked.input_type, checked.output, checked.output_type));
    const tks_kernels *kernels = &on.device->kernels;
    if (checked.output_type == TKS_Q8_0 && kernels->quantize_q8_0)
        return tks_submit(&on, call_quantize_q8_0, &checked, sizeof checked);
    return tks_submit(&on, call_quantize, &checked, sizeof checked);
}

TKS_DEFINE_CALL(dequantize)

tks_status tks_dequantize(const tks_exec *exec, const tks_dequantize_args *args) {
    tks_exec on;
    tks_dequantize_args checked;
    TKS_TRY(tks_exec_read(exec, &on));
    TKS_TRY(TKS_CHECK_KERNEL(on.device, dequantize));
    TKS_TRY(read_dequantize(on.device, args, &checked));
    if (checked.rows == 0) return TKS_OK;
    TKS_TRY(check_pointers(checked.input, checked.input_type, checked.output, checked.output_type));
    return tks_submit(&on, call_dequantize, &checked, sizeof checked);
}
