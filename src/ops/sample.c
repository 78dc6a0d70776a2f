#include <float.h>
#include <inttypes.h>
#include <stdlib.h>

#include "core/types.h"
#include "ops/arguments.h"

static const tks_sample_args defaults = {.rows = 1,
                                         .type = TKS_F32,
                                         .temperature = 1.0f,
                                         .logits_stride = TKS_DENSE,
                                         .top_p = 1.0f,
                                         .mask_stride = TKS_DENSE,
                                         .bias_stride = TKS_DENSE,
                                         .history_stride = TKS_DENSE,
                                         .history_type = TKS_I32,
                                         .repetition_penalty = 1.0f};
static const tks_layout layout = {"tks_sample_args", &defaults, sizeof defaults,
                                  offsetof(tks_sample_args, logprobs)};

void tks_sample_init(tks_sample_args *args, size_t size) { tks_struct_init(&layout, args, size); }

static tks_status check_number(const char *name, float value, float low, float high,
                               const char *rule) {
    if (value >= low && value <= high) return TKS_OK;
    return TKS_FAIL(TKS_INVALID_ARGUMENT, "%s is %g, but must be %s", name, value, rule);
}

static tks_status check_filters(const tks_sample_args *args) {
    if (args->temperature != 0 && !tks_temperature_is_valid(args->temperature))
        return TKS_FAIL(TKS_INVALID_ARGUMENT,
                        "temperature is %g, but must be 0 (greedy), or from %.9g to %g",
                        args->temperature, TKS_MIN_TEMPERATURE, TKS_MAX_TEMPERATURE);
    if (args->top_k < 0)
        return TKS_FAIL(TKS_INVALID_ARGUMENT, "top_k is %" PRId64 ", but must be 0 (off) or more",
                        args->top_k);
    TKS_TRY(check_number("top_p", args->top_p, 0, 1, "from 0 to 1"));
    TKS_TRY(check_number("min_p", args->min_p, 0, 1, "from 0 to 1"));
    TKS_TRY(tks_check_range("temperature_last", args->temperature_last, 0, 1));
    return tks_check_range("filtered_logprobs", args->filtered_logprobs, 0, 1);
}

static tks_status read_history(tks_sample_args *args) {
    TKS_TRY(tks_check_range("append_history", args->append_history, 0, 1));
    TKS_TRY(tks_check_range("history_capacity", args->history_capacity, args->append_history,
                            TKS_SAMPLE_MAX_HISTORY));
    TKS_TRY(tks_check_id_type("history_type", args->history_type));
    TKS_TRY(check_number("repetition_penalty", args->repetition_penalty, FLT_TRUE_MIN, FLT_MAX,
                         "finite and above 0"));
    TKS_TRY(
        check_number("frequency_penalty", args->frequency_penalty, -FLT_MAX, FLT_MAX, "finite"));
    TKS_TRY(check_number("presence_penalty", args->presence_penalty, -FLT_MAX, FLT_MAX, "finite"));
    TKS_TRY(tks_resolve_stride("history_stride", &args->history_stride, args->rows,
                               args->history_capacity));
    if (args->append_history && args->rows > 1 &&
        llabs(args->history_stride) < args->history_capacity)
        return TKS_FAIL(TKS_INVALID_ARGUMENT,
                        "history_stride is %" PRId64 ", but to append, rows of %" PRId64
                        " must not overlap",
                        args->history_stride, args->history_capacity);
    return TKS_OK;
}

static tks_status read_args(const tks_sample_args *given, tks_sample_args *args) {
    TKS_TRY(tks_struct_read(&layout, given, args));
    TKS_TRY(tks_check_type("type", args->type));
    TKS_TRY(tks_check_shape(args->rows, args->vocab));
    TKS_TRY(check_filters(args));
    TKS_TRY(read_history(args));
    TKS_TRY(tks_check_range("advance_offsets", args->advance_offsets, 0, 1));
    TKS_TRY(tks_check_range("bias_count", args->bias_count, 0, TKS_SAMPLE_MAX_BIASES));
    TKS_TRY(tks_resolve_stride("bias_stride", &args->bias_stride, args->rows, args->bias_count));
    TKS_TRY(
        tks_resolve_stride("mask_stride", &args->mask_stride, args->rows, (args->vocab + 31) / 32));
    return tks_resolve_stride("logits_stride", &args->logits_stride, args->rows, args->vocab);
}

static tks_status check_pointers(const tks_sample_args *args) {
    if (args->advance_offsets && !args->offsets)
        return TKS_FAIL(TKS_INVALID_ARGUMENT, "offsets is null, but advance_offsets needs it");
    if (args->append_history && !args->history_lengths)
        return TKS_FAIL(TKS_INVALID_ARGUMENT,
                        "history_lengths is null, but append_history needs it");
    const tks_operand operands[] = {
        {"logits", args->logits, tks_type_size(args->type), true},
        {"history", args->history, tks_type_size(args->history_type), args->history_capacity > 0},
        TKS_OPERAND(args, tokens, true),
        TKS_OPERAND(args, logprobs, false),
        TKS_OPERAND(args, temperatures, false),
        TKS_OPERAND(args, top_ks, false),
        TKS_OPERAND(args, top_ps, false),
        TKS_OPERAND(args, min_ps, false),
        TKS_OPERAND(args, seeds, false),
        TKS_OPERAND(args, offsets, false),
        TKS_OPERAND(args, mask, false),
        TKS_OPERAND(args, bias_tokens, args->bias_count > 0),
        TKS_OPERAND(args, bias_values, args->bias_count > 0),
        TKS_OPERAND(args, history_lengths, false),
        TKS_OPERAND(args, prompt_lengths, false),
        TKS_OPERAND(args, repetition_penalties, false),
        TKS_OPERAND(args, frequency_penalties, false),
        TKS_OPERAND(args, presence_penalties, false),
    };
    return TKS_CHECK_OPERANDS(operands);
}

tks_status tks_sample_workspace(const tks_device *device, const tks_sample_args *args,
                                size_t *bytes) {
    tks_sample_args checked;
    TKS_TRY(tks_check_query(device, bytes));
    TKS_TRY(TKS_CHECK_KERNEL(device, sample));
    TKS_TRY(read_args(args, &checked));
    *bytes = checked.rows ? device->kernels.sample_workspace(device, &checked) : 0;
    return TKS_OK;
}

TKS_DEFINE_CALL(sample)

tks_status tks_sample(const tks_exec *exec, const tks_sample_args *args) {
    tks_exec on;
    tks_sample_args checked;
    TKS_TRY(tks_exec_read(exec, &on));
    TKS_TRY(TKS_CHECK_KERNEL(on.device, sample));
    TKS_TRY(read_args(args, &checked));
    if (checked.rows == 0) return TKS_OK;
    TKS_TRY(check_pointers(&checked));
    TKS_TRY(tks_check_workspace(&on, on.device->kernels.sample_workspace(on.device, &checked)));
    return tks_submit(&on, call_sample, &checked, sizeof checked);
}
