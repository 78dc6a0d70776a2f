/* Lists the first Vulkan device and then the CPU, as on a machine whose GPU has no CUDA. */
#include <stdio.h>

#include <tokstep/tokstep.h>

size_t __wrap_tks_device_list(char (*names)[TKS_DEVICE_NAME_BYTES], size_t capacity) {
    static const char *const listed[] = {"vulkan:0", "cpu"};
    const size_t count = sizeof listed / sizeof *listed;
    for (size_t i = 0; names && i < count && i < capacity; i++)
        snprintf(names[i], sizeof *names, "%s", listed[i]);
    return count;
}
