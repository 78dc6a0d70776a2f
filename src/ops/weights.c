/* Makes and destroys packed weights. */
#include "core/weights.h"

#include <inttypes.h>
#include <stdlib.h>

#include "core/blocks.h"
#include "ops/arguments.h"

/* Far above any memory, and low enough that no size overflows. */
#define MAX_WEIGHTS (INT64_C(1) << 48)

static const tks_weights_args defaults = {.type = TKS_F32, .experts = 1};
static const tks_layout layout = {"tks_weights_args", &defaults, sizeof defaults,
                                  offsetof(tks_weights_args, experts)};

void tks_weights_init(tks_weights_args *args, size_t size) { tks_struct_init(&layout, args, size); }

/* Fills all of `weights` but its memory. */
static tks_status describe(const tks_device *device, const tks_weights_args *given,
                           tks_weights_args *args, tks_weights *weights) {
    TKS_TRY(tks_check_kernel(device, "tks_weights_create", device->kernels.pack != NULL));
    TKS_TRY(tks_struct_read(&layout, given, args));
    TKS_TRY(tks_check_weight_row("type", args->type, args->width));
    TKS_TRY(tks_check_device_has_type(device, "type", args->type));
    TKS_TRY(tks_check_range("rows", args->rows, 1, TKS_MAX_ROWS));
    TKS_TRY(tks_check_range("experts", args->experts, 1, TKS_MAX_EXPERTS));
    TKS_TRY(tks_check_range("reserved", args->reserved, 0, 0));
    if (args->rows * args->experts > MAX_WEIGHTS / args->width)
        return TKS_FAIL(TKS_INVALID_ARGUMENT,
                        "experts x rows x width is %" PRId64 " x %" PRId64 " x %" PRId64
                        ", but must be at most 2^48",
                        args->experts, args->rows, args->width);
    if (args->scales && args->type != TKS_Q2_0)
        return TKS_FAIL(TKS_INVALID_ARGUMENT, "scales is for q2_0 alone, but type is %s",
                        tks_type_name(args->type));
    *weights = (tks_weights){.device = device,
                             .rows = args->rows,
                             .width = args->width,
                             .experts = args->experts,
                             .type = args->type,
                             .has_f32_scales = args->scales != NULL};
    weights->matrix_bytes = device->kernels.matrix_bytes(weights);
    return TKS_OK;
}

static size_t packed_bytes(const tks_weights *weights) {
    return weights->matrix_bytes * (size_t)weights->experts;
}

tks_status tks_weights_bytes(const tks_device *device, const tks_weights_args *args,
                             size_t *bytes) {
    tks_weights_args checked;
    tks_weights described;
    TKS_TRY(tks_check_query(device, bytes));
    TKS_TRY(describe(device, args, &checked, &described));
    *bytes = packed_bytes(&described);
    return TKS_OK;
}

static tks_status check_apart(const char *name, const void *source, size_t source_bytes,
                              const void *memory, size_t bytes) {
    const uintptr_t from = (uintptr_t)source, to = (uintptr_t)memory;
    if (!source || from >= to + bytes || to >= from + source_bytes) return TKS_OK;
    return TKS_FAIL(TKS_INVALID_ARGUMENT, "memory overlaps %s", name);
}

static tks_status check_memory(const tks_device *device, const tks_weights_args *args,
                               size_t bytes) {
    TKS_TRY(tks_check_aligned("memory", args->memory, TKS_WEIGHTS_ALIGNMENT));
    if (args->memory_bytes < bytes)
        return TKS_FAIL(TKS_INVALID_ARGUMENT, "memory_bytes is %zu, but these weights need %zu",
                        args->memory_bytes, bytes);
    /* The device's addresses may then equal the source's by chance. */
    if (device->kernels.packs_from_host) return TKS_OK;
    const int64_t rows = args->experts * args->rows;
    const tks_source source = tks_dense_source(args->type, args->width, NULL, args->scales);
    TKS_TRY(check_apart("blocks", args->blocks, (size_t)(rows * source.row_bytes), args->memory,
                        bytes));
    return check_apart("scales", args->scales, (size_t)(rows * args->width / 64) * sizeof(float),
                       args->memory, bytes);
}

tks_status tks_weights_create(const tks_exec *exec, const tks_weights_args *args,
                              tks_weights **weights) {
    tks_exec on;
    tks_weights_args checked;
    tks_weights described;
    TKS_TRY(tks_exec_read(exec, &on));
    TKS_TRY(tks_check_not_recording(&on));
    TKS_TRY(tks_check_present("weights", weights));
    TKS_TRY(describe(on.device, args, &checked, &described));
    TKS_TRY(tks_check_present("blocks", checked.blocks));
    TKS_TRY(tks_check_aligned("scales", checked.scales, sizeof(float)));
    const size_t bytes = packed_bytes(&described);
    if (checked.memory) TKS_TRY(check_memory(on.device, &checked, bytes));

    tks_weights *made = malloc(sizeof *made);
    if (!made) return TKS_FAIL(TKS_DEVICE_FAILURE, "out of host memory");
    *made = described;
    void *data = checked.memory;
    tks_status status = data ? TKS_OK : on.device->runtime->allocate(on.device, bytes, &data);
    if (status == TKS_OK) {
        made->data = data, made->owns_data = !checked.memory;
        status = on.device->kernels.pack(&on, made, &checked);
    }
    if (status == TKS_OK)
        *weights = made;
    else
        tks_weights_destroy(made);
    return status;
}

void tks_weights_destroy(tks_weights *weights) {
    if (weights && weights->owns_data)
        weights->device->runtime->release(weights->device, weights->data);
    free(weights);
}

tks_status tks_weights_get_info(const tks_weights *weights, tks_weights_info *info, size_t size) {
    TKS_TRY(tks_check_present("weights", weights));
    const tks_weights_info whole = {.rows = weights->rows,
                                    .width = weights->width,
                                    .experts = weights->experts,
                                    .bytes = packed_bytes(weights),
                                    .type = weights->type};
    return tks_struct_report(&whole, sizeof whole, info, size);
}
