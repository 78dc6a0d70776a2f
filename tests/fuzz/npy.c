#include "harness.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size > 0 && data[0] == 0x93) read_both_ways(data, size, (tks_tensor_options){0});
    return 0;
}
