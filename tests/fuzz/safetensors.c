#include "harness.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size <= 8 || data[8] != '{') return 0;
    read_both_ways(data, size, (tks_tensor_options){0});
    read_both_ways(data, size, (tks_tensor_options){.name = "x"});
    return 0;
}
