/* The checks that operations share. Each names the argument in its message. */
#ifndef TKS_OPS_ARGUMENTS_H
#define TKS_OPS_ARGUMENTS_H

#include <stdbool.h>

#include "core/recording.h"

/* Describes a public struct that begins with its size and grows only at the end. */
typedef struct tks_layout {
    const char *name; /* "tks_topk_args" */
    const void *defaults;
    size_t size;     /* in this library */
    size_t min_size; /* up to the last field that a caller must set */
} tks_layout;

/* Writes the defaults into a caller's struct of `size` bytes. */
void tks_struct_init(const tks_layout *layout, void *target, size_t size);

/* Copies a caller's struct, which may be older and shorter, over the defaults. */
tks_status tks_struct_read(const tks_layout *layout, const void *given, void *whole);

/* Fills a caller's info struct of `size` bytes from the library's. */
tks_status tks_struct_report(const void *whole, size_t whole_size, void *info, size_t size);

tks_status tks_exec_read(const tks_exec *given, tks_exec *exec);

/* Refuses an operation whose entry in the device's table is null. It comes before the arguments are
 * read, so that any arguments tell a caller whether the device has the operation. */
#define TKS_CHECK_KERNEL(device, name)                                                             \
    tks_check_kernel(device, "tks_" #name, (device)->kernels.name != NULL)
tks_status tks_check_kernel(const tks_device *device, const char *operation, bool is_present);

/* Refuses a type of weights that the device's kernels do not read. */
tks_status tks_check_device_has_type(const tks_device *device, const char *name, tks_type type);

tks_status tks_check_present(const char *name, const void *pointer);
tks_status tks_check_aligned(const char *name, const void *pointer, size_t alignment);
/* Present and aligned. */
tks_status tks_check_array(const char *name, const void *pointer, size_t alignment);
/* Refuses an output that starts where another operand does. A null one is absent. */
tks_status tks_check_distinct(const char *name, const void *output, const char *other_name,
                              const void *other);
tks_status tks_check_range(const char *name, int64_t value, int64_t low, int64_t high);
tks_status tks_check_type(const char *name, tks_type type);
tks_status tks_check_float_or_q8_0(const char *name, tks_type type);
tks_status tks_check_id_type(const char *name, tks_type type);
/* A type that weights can have, and a width that is whole blocks of it. */
tks_status tks_check_weight_row(const char *name, tks_type type, int64_t width);
/* Present, and packed for this device. */
tks_status tks_check_weights(const char *name, const tks_weights *weights,
                             const tks_device *device);
tks_status tks_check_owner(const char *name, const tks_device *owner, const tks_device *device);
/* Of logits. */
tks_status tks_check_shape(int64_t rows, int64_t vocab);
/* The pointers of a workspace query. */
tks_status tks_check_query(const tks_device *device, const size_t *bytes);
tks_status tks_check_temperature(float temperature);
tks_status tks_check_finite(const char *name, float value);
/* The options of RMSNorm. */
tks_status tks_check_norm(tks_type weight_type, float epsilon, float weight_offset);
tks_status tks_check_workspace(const tks_exec *exec, size_t needed);

typedef struct tks_operand {
    const char *name;
    const void *pointer;
    size_t alignment;
    bool is_required;
} tks_operand;

tks_status tks_check_operands(const tks_operand *operands, size_t count);

/* For a typed pointer in an argument struct, and for an array of operands. */
#define TKS_OPERAND(args, field, is_required)                                                      \
    { #field, (args)->field, sizeof *(args)->field, is_required }
#define TKS_CHECK_OPERANDS(operands)                                                               \
    tks_check_operands(operands, sizeof(operands) / sizeof *(operands))

/* Replaces TKS_DENSE by `width`, and checks that every row's offset fits in an address. */
tks_status tks_resolve_stride(const char *name, int64_t *stride, int64_t rows, int64_t width);
/* The same, for rows that must not overlap. */
tks_status tks_resolve_output_stride(const char *name, int64_t *stride, int64_t rows,
                                     int64_t width);

/* The length of a checked row, in what its stride counts. */
int64_t tks_row_length(tks_type type, int64_t width);

#endif
