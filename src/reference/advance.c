#include "core/advance.h"
#include "reference/backend.h"

tks_status tks_reference_advance(const tks_exec *exec, const tks_advance_args *args) {
    for (int32_t row = 0; row < args->rows && args->query_offsets; row++) tks_clear_row(args, row);
    for (int32_t sequence = 0; sequence < args->batch; sequence++)
        tks_advance_sequence(args, sequence);
    return TKS_OK;
}
