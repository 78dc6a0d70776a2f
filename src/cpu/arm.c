/* Every AArch64 processor has NEON. Only the operating system can say what else it has. */
#ifdef __APPLE__
#define _DARWIN_C_SOURCE
#include <sys/sysctl.h>
#elif defined(__linux__)
#include <sys/auxv.h>
#endif

#include "cpu/backend.h"

bool tks_cpu_has_dots_neon(void) {
#ifdef __APPLE__
    int present = 0;
    size_t bytes = sizeof present;
    return sysctlbyname("hw.optional.arm.FEAT_DotProd", &present, &bytes, NULL, 0) == 0 && present;
#elif defined(__linux__)
    enum { DOT_PRODUCTS = 1 << 20 }; /* HWCAP_ASIMDDP, which older headers do not name */
    return getauxval(AT_HWCAP) & DOT_PRODUCTS;
#else
    return false;
#endif
}

bool tks_cpu_prefers_one_stream(void) { return false; }
