#include "harness.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    read_both_ways(data, size, (tks_tensor_options){0});
    const tks_tensor_options told = {.decimal_mark = size % 2 ? ',' : '.',
                                     .first_line = (int64_t)(size % 3)};
    read_both_ways(data, size, told);
    return 0;
}
