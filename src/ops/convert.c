#include "core/types.h"
#include "ops/arguments.h"

tks_status tks_convert(void *output, tks_type output_type, const void *input, tks_type input_type,
                       int64_t count) {
    TKS_TRY(tks_check_type("output_type", output_type));
    TKS_TRY(tks_check_type("input_type", input_type));
    TKS_TRY(tks_check_range("count", count, 0, INT64_MAX / 8));
    if (count == 0) return TKS_OK;
    TKS_TRY(tks_check_array("output", output, tks_type_size(output_type)));
    TKS_TRY(tks_check_array("input", input, tks_type_size(input_type)));
    if (output_type == input_type) {
        memcpy(output, input, (size_t)count * tks_type_size(input_type));
        return TKS_OK;
    }
    for (int64_t i = 0; i < count; i++)
        tks_store(output, output_type, i, tks_load(input, input_type, i));
    return TKS_OK;
}
