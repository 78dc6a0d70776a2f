/* Which instruction sets the processor has and the operating system saves the registers of. */
#include <cpuid.h>

#include "cpu/backend.h"

enum {
    STATE_AVX = 0x06,   /* XCR0: the XMM registers and the upper halves of YMM */
    STATE_AVX512 = 0xe0 /* the mask registers, the upper halves of ZMM, and ZMM16 to 31 */
};

static bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

static bool supports(unsigned leaf7_features, unsigned saved_state) {
    unsigned eax, ebx, ecx, edx;
    if (!__get_cpuid(1, &eax, &ebx, &ecx, &edx)) return false;
    if (!has_all(ecx, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C | bit_POPCNT)) return false;
    __asm__ volatile("xgetbv" : "=a"(eax), "=d"(edx) : "c"(0));
    if (!has_all(eax, saved_state)) return false;
    return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && has_all(ebx, leaf7_features);
}

bool tks_cpu_has_avx2(void) { return supports(bit_AVX2, STATE_AVX); }

bool tks_cpu_has_avx512(void) {
    return supports(bit_AVX2 | bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL,
                    STATE_AVX | STATE_AVX512);
}

bool tks_cpu_has_dots_avx2(void) {
    enum { AVX_VNNI = 1 << 4 }; /* which older compilers do not name */
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && has_all(eax, AVX_VNNI);
}

bool tks_cpu_has_dots_avx512(void) {
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && has_all(ecx, bit_AVX512VNNI);
}

/* Zen 5 does, unlike the Xeons and the Zen 3 that were timed. */
bool tks_cpu_prefers_one_stream(void) {
    enum { ZEN_5_FAMILY = 0x1a };
    unsigned eax, ebx, ecx, edx;
    if (!__get_cpuid(0, &eax, &ebx, &ecx, &edx) || ebx != signature_AMD_ebx) return false;
    if (!__get_cpuid(1, &eax, &ebx, &ecx, &edx)) return false;
    return (eax >> 8 & 0xf) + (eax >> 20 & 0xff) == ZEN_5_FAMILY;
}
