/* The SIMD back ends as the rest of the library sees them. */
#ifndef TKS_CPU_BACKEND_H
#define TKS_CPU_BACKEND_H

#include <stdbool.h>

#include "core/device.h"

bool tks_cpu_has_avx2(void);
bool tks_cpu_has_avx512(void);

/* Whether it also has dot products of bytes, in vectors of that width. */
bool tks_cpu_has_dots_avx2(void);
bool tks_cpu_has_dots_avx512(void);
bool tks_cpu_has_dots_neon(void);

bool tks_cpu_prefers_one_stream(void);

void tks_cpu_install_avx2(tks_kernels *kernels);
void tks_cpu_install_avx512(tks_kernels *kernels);
void tks_cpu_install_neon(tks_kernels *kernels);

#endif
