/* Hides the processor's dot-product instructions, so that the kernels of older ones are checked. */
#include <stdbool.h>

bool __wrap_tks_cpu_has_dots_avx2(void) { return false; }
bool __wrap_tks_cpu_has_dots_avx512(void) { return false; }
bool __wrap_tks_cpu_has_dots_neon(void) { return false; }
