#include "ops/arguments.h"

#include <inttypes.h>
#include <math.h>

#include "core/types.h"
#include "core/weights.h"

_Static_assert(sizeof(void *) == 8 && sizeof(size_t) == 8, "tokstep needs a 64-bit host");

void tks_struct_init(const tks_layout *layout, void *target, size_t size) {
    if (!target || size < sizeof size) return;
    memset(target, 0, size);
    memcpy(target, layout->defaults, size < layout->size ? size : layout->size);
    memcpy(target, &size, sizeof size);
}

tks_status tks_struct_read(const tks_layout *layout, const void *given, void *whole) {
    TKS_TRY(tks_check_present(layout->name, given));
    size_t size;
    memcpy(&size, given, sizeof size);
    if (size < layout->min_size || size % sizeof size)
        return TKS_FAIL(TKS_INVALID_ARGUMENT,
                        "%s.size is %zu, but must be a multiple of 8 from %zu; call the struct's "
                        "init function first",
                        layout->name, size, layout->min_size);
    if (size > layout->size)
        return TKS_FAIL(
            TKS_UNSUPPORTED,
            "%s.size is %zu, but tokstep %s knows %zu bytes; the struct is from a newer "
            "header, or its init function was not called",
            layout->name, size, tks_version(), layout->size);
    memcpy(whole, layout->defaults, layout->size);
    memcpy(whole, given, size);
    return TKS_OK;
}

tks_status tks_struct_report(const void *whole, size_t whole_size, void *info, size_t size) {
    TKS_TRY(tks_check_present("info", info));
    TKS_TRY(tks_check_range("size", (int64_t)size, sizeof size, 1 << 16));
    const tks_layout layout = {.defaults = whole, .size = whole_size};
    tks_struct_init(&layout, info, size < whole_size ? size : whole_size);
    return TKS_OK;
}

static const tks_exec exec_defaults = {0};
static const tks_layout exec_layout = {"tks_exec", &exec_defaults, sizeof exec_defaults,
                                       offsetof(tks_exec, stream)};

void tks_exec_init(tks_exec *exec, size_t size) { tks_struct_init(&exec_layout, exec, size); }

tks_status tks_exec_read(const tks_exec *given, tks_exec *exec) {
    TKS_TRY(tks_struct_read(&exec_layout, given, exec));
    if (exec->flags & ~TKS_NO_DEPENDENT_LAUNCH)
        return TKS_FAIL(TKS_INVALID_ARGUMENT, "exec.flags is 0x%" PRIx64 ", which has unknown bits",
                        exec->flags);
    return tks_check_present("exec.device", exec->device);
}

tks_status tks_check_kernel(const tks_device *device, const char *operation, bool is_present) {
    if (is_present) return TKS_OK;
    return TKS_FAIL(TKS_UNSUPPORTED, "%s is not supported on %s", operation, device->info.name);
}

tks_status tks_check_device_has_type(const tks_device *device, const char *name, tks_type type) {
    if (!device->kernels.has_weight_type || device->kernels.has_weight_type(type)) return TKS_OK;
    return TKS_FAIL(TKS_UNSUPPORTED, "%s is %s, which is not supported for weights on %s", name,
                    tks_type_name(type), device->info.name);
}

tks_status tks_check_present(const char *name, const void *pointer) {
    return pointer ? TKS_OK : TKS_FAIL(TKS_INVALID_ARGUMENT, "%s is null", name);
}

tks_status tks_check_aligned(const char *name, const void *pointer, size_t alignment) {
    if (((uintptr_t)pointer & (alignment - 1)) == 0) return TKS_OK;
    return TKS_FAIL(TKS_INVALID_ARGUMENT, "%s is %p, but must be aligned to %zu bytes", name,
                    pointer, alignment);
}

tks_status tks_check_array(const char *name, const void *pointer, size_t alignment) {
    TKS_TRY(tks_check_present(name, pointer));
    return tks_check_aligned(name, pointer, alignment);
}

tks_status tks_check_distinct(const char *name, const void *output, const char *other_name,
                              const void *other) {
    if (!output || output != other) return TKS_OK;
    return TKS_FAIL(TKS_INVALID_ARGUMENT, "%s overlaps %s", name, other_name);
}

tks_status tks_check_operands(const tks_operand *operands, size_t count) {
    for (const tks_operand *one = operands; one < operands + count; one++) {
        if (one->is_required) TKS_TRY(tks_check_present(one->name, one->pointer));
        TKS_TRY(tks_check_aligned(one->name, one->pointer, one->alignment));
    }
    return TKS_OK;
}

tks_status tks_check_range(const char *name, int64_t value, int64_t low, int64_t high) {
    if (value >= low && value <= high) return TKS_OK;
    return TKS_FAIL(TKS_INVALID_ARGUMENT,
                    "%s is %" PRId64 ", but must be from %" PRId64 " to %" PRId64, name, value, low,
                    high);
}

tks_status tks_check_type(const char *name, tks_type type) {
    if (tks_type_is_float(type)) return TKS_OK;
    return TKS_FAIL(TKS_INVALID_ARGUMENT, "%s is %d, but must be TKS_F32, TKS_F16 or TKS_BF16",
                    name, type);
}

tks_status tks_check_float_or_q8_0(const char *name, tks_type type) {
    if (tks_type_is_float(type) || type == TKS_Q8_0) return TKS_OK;
    return TKS_FAIL(tks_type_name(type) ? TKS_UNSUPPORTED : TKS_INVALID_ARGUMENT,
                    "%s is %d, but must be TKS_F32, TKS_F16, TKS_BF16 or TKS_Q8_0", name, type);
}

tks_status tks_check_id_type(const char *name, tks_type type) {
    if (type == TKS_I32 || type == TKS_I64) return TKS_OK;
    return TKS_FAIL(TKS_INVALID_ARGUMENT, "%s is %d, but must be TKS_I32 or TKS_I64", name, type);
}

tks_status tks_check_weight_row(const char *name, tks_type type, int64_t width) {
    if (!tks_type_name(type))
        return TKS_FAIL(TKS_INVALID_ARGUMENT, "%s is %d, which is an unknown type", name, type);
    if (!tks_is_weight_type(type))
        return TKS_FAIL(TKS_UNSUPPORTED, "%s is %s, which is not supported for weights", name,
                        tks_type_name(type));
    size_t unused;
    TKS_TRY(tks_check_range("width", width, 1, TKS_MAX_WIDTH));
    return tks_row_bytes(type, width, &unused);
}

tks_status tks_check_owner(const char *name, const tks_device *owner, const tks_device *device) {
    if (owner == device) return TKS_OK;
    return TKS_FAIL(TKS_INVALID_ARGUMENT,
                    "%s was made on another device (%s) than exec.device (%s)", name,
                    owner->info.name, device->info.name);
}

tks_status tks_check_weights(const char *name, const tks_weights *weights,
                             const tks_device *device) {
    TKS_TRY(tks_check_present(name, weights));
    /* A CPU's packing depends on the instruction set alone, but a GPU's memory on the context. */
    const bool is_same_cpu = device->info.backend == TKS_BACKEND_CPU &&
                             strcmp(weights->device->info.name, device->info.name) == 0;
    return is_same_cpu ? TKS_OK : tks_check_owner(name, weights->device, device);
}

tks_status tks_check_shape(int64_t rows, int64_t vocab) {
    TKS_TRY(tks_check_range("rows", rows, 0, TKS_MAX_ROWS));
    return tks_check_range("vocab", vocab, 1, TKS_MAX_VOCAB);
}

tks_status tks_check_query(const tks_device *device, const size_t *bytes) {
    TKS_TRY(tks_check_present("device", device));
    return tks_check_present("bytes", bytes);
}

tks_status tks_check_temperature(float temperature) {
    if (tks_temperature_is_valid(temperature)) return TKS_OK;
    return TKS_FAIL(TKS_INVALID_ARGUMENT,
                    "temperature is %g, but must be positive, from %.9g to %g", temperature,
                    TKS_MIN_TEMPERATURE, TKS_MAX_TEMPERATURE);
}

tks_status tks_check_finite(const char *name, float value) {
    if (isfinite(value)) return TKS_OK;
    return TKS_FAIL(TKS_INVALID_ARGUMENT, "%s is %g, but must be finite", name, value);
}

tks_status tks_check_norm(tks_type weight_type, float epsilon, float weight_offset) {
    TKS_TRY(tks_check_type("weight_type", weight_type));
    TKS_TRY(tks_check_finite("weight_offset", weight_offset));
    if (epsilon >= TKS_MIN_EPSILON && epsilon <= TKS_MAX_EPSILON) return TKS_OK;
    return TKS_FAIL(TKS_INVALID_ARGUMENT, "epsilon is %g, but must be from %g to %g", epsilon,
                    TKS_MIN_EPSILON, TKS_MAX_EPSILON);
}

tks_status tks_check_workspace(const tks_exec *exec, size_t needed) {
    if (needed == 0) return TKS_OK;
    if (exec->workspace_bytes < needed)
        return TKS_FAIL(TKS_WORKSPACE_TOO_SMALL,
                        "exec.workspace_bytes is %zu, but this call needs %zu",
                        exec->workspace_bytes, needed);
    return tks_check_array("exec.workspace", exec->workspace, TKS_WORKSPACE_ALIGNMENT);
}

tks_status tks_resolve_stride(const char *name, int64_t *stride, int64_t rows, int64_t width) {
    if (*stride == TKS_DENSE) *stride = width;
    const int64_t limit = INT64_MAX / 8 / (rows > 1 ? rows : 1);
    return tks_check_range(name, *stride, -limit, limit);
}

tks_status tks_resolve_output_stride(const char *name, int64_t *stride, int64_t rows,
                                     int64_t width) {
    TKS_TRY(tks_resolve_stride(name, stride, rows, width));
    if (rows <= 1 || imaxabs(*stride) >= width) return TKS_OK;
    return TKS_FAIL(TKS_INVALID_ARGUMENT,
                    "%s is %" PRId64 ", so rows of width %" PRId64 " would overlap", name, *stride,
                    width);
}

int64_t tks_row_length(tks_type type, int64_t width) {
    if (tks_type_is_float(type)) return width;
    return width / tks_block_width(type) * (int64_t)tks_block_bytes(type);
}
