/* Hides the processor's dot-product instructions, so that the kernels of older ones are checked.
 * It also turns round the order in which weights are read, so that every machine checks both. */
#include <stdbool.h>

bool __wrap_tks_cpu_has_dots_avx2(void) { return false; }
bool __wrap_tks_cpu_has_dots_avx512(void) { return false; }
bool __wrap_tks_cpu_has_dots_neon(void) { return false; }

bool __real_tks_cpu_prefers_one_stream(void);
bool __wrap_tks_cpu_prefers_one_stream(void) { return !__real_tks_cpu_prefers_one_stream(); }
