/* Rows out of packed weights: tks_embed and tks_unpack. */
#include <inttypes.h>

#include "core/weights.h"
#include "ops/arguments.h"

static const tks_embed_args embed_defaults = {.tokens = 1,
                                              .ids_type = TKS_I32,
                                              .output_type = TKS_F32,
                                              .output_stride = TKS_DENSE,
                                              .scale = 1.0F};
static const tks_layout embed_layout = {"tks_embed_args", &embed_defaults, sizeof embed_defaults,
                                        offsetof(tks_embed_args, tokens)};

static const tks_unpack_args unpack_defaults = {.rows = 1, .output_stride = TKS_DENSE};
static const tks_layout unpack_layout = {"tks_unpack_args", &unpack_defaults,
                                         sizeof unpack_defaults, offsetof(tks_unpack_args, rows)};

void tks_embed_init(tks_embed_args *args, size_t size) {
    tks_struct_init(&embed_layout, args, size);
}

void tks_unpack_init(tks_unpack_args *args, size_t size) {
    tks_struct_init(&unpack_layout, args, size);
}

static tks_status read_embed(const tks_device *device, const tks_embed_args *given,
                             tks_embed_args *args) {
    TKS_TRY(tks_struct_read(&embed_layout, given, args));
    TKS_TRY(tks_check_weights("weights", args->weights, device));
    if (args->weights->experts > 1)
        return TKS_FAIL(TKS_INVALID_ARGUMENT,
                        "weights is a stack of %" PRId64 " experts, but must be one matrix",
                        args->weights->experts);
    TKS_TRY(tks_check_range("tokens", args->tokens, 0, TKS_MAX_ROWS));
    TKS_TRY(tks_check_id_type("ids_type", args->ids_type));
    TKS_TRY(tks_check_type("output_type", args->output_type));
    TKS_TRY(tks_check_range("reserved", args->reserved, 0, 0));
    TKS_TRY(tks_check_finite("scale", args->scale));
    return tks_resolve_output_stride("output_stride", &args->output_stride, args->tokens,
                                     args->weights->width);
}

static tks_status read_unpack(const tks_device *device, const tks_unpack_args *given,
                              tks_unpack_args *args) {
    TKS_TRY(tks_struct_read(&unpack_layout, given, args));
    TKS_TRY(tks_check_weights("weights", args->weights, device));
    TKS_TRY(tks_check_range("first_row", args->first_row, 0, args->weights->rows));
    TKS_TRY(tks_check_range("rows", args->rows, 0, args->weights->rows - args->first_row));
    TKS_TRY(tks_check_range("expert", args->expert, 0, args->weights->experts - 1));
    TKS_TRY(tks_check_type("output_type", args->output_type));
    TKS_TRY(tks_check_range("reserved", args->reserved, 0, 0));
    return tks_resolve_output_stride("output_stride", &args->output_stride, args->rows,
                                     args->weights->width);
}

tks_status tks_embed_workspace(const tks_device *device, const tks_embed_args *args,
                               size_t *bytes) {
    tks_embed_args checked;
    TKS_TRY(tks_check_query(device, bytes));
    TKS_TRY(TKS_CHECK_KERNEL(device, embed));
    TKS_TRY(read_embed(device, args, &checked));
    *bytes = 0;
    return TKS_OK;
}

tks_status tks_unpack_workspace(const tks_device *device, const tks_unpack_args *args,
                                size_t *bytes) {
    tks_unpack_args checked;
    TKS_TRY(tks_check_query(device, bytes));
    TKS_TRY(TKS_CHECK_KERNEL(device, unpack));
    TKS_TRY(read_unpack(device, args, &checked));
    *bytes = 0;
    return TKS_OK;
}

TKS_DEFINE_CALL(embed)

tks_status tks_embed(const tks_exec *exec, const tks_embed_args *args) {
    tks_exec on;
    tks_embed_args checked;
    TKS_TRY(tks_exec_read(exec, &on));
    TKS_TRY(TKS_CHECK_KERNEL(on.device, embed));
    TKS_TRY(read_embed(on.device, args, &checked));
    if (checked.tokens == 0) return TKS_OK;
    TKS_TRY(tks_check_array("ids", checked.ids, tks_type_size(checked.ids_type)));
    TKS_TRY(tks_check_array("output", checked.output, tks_type_size(checked.output_type)));
    return tks_submit(&on, call_embed, &checked, sizeof checked);
}

TKS_DEFINE_CALL(unpack)

tks_status tks_unpack(const tks_exec *exec, const tks_unpack_args *args) {
    tks_exec on;
    tks_unpack_args checked;
    TKS_TRY(tks_exec_read(exec, &on));
    TKS_TRY(TKS_CHECK_KERNEL(on.device, unpack));
    TKS_TRY(read_unpack(on.device, args, &checked));
    if (checked.rows == 0) return TKS_OK;
    TKS_TRY(tks_check_array("output", checked.output, tks_type_size(checked.output_type)));
    return tks_submit(&on, call_unpack, &checked, sizeof checked);
}
